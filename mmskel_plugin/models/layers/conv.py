"""Convolutions with their norms and activations.

A layer with `groups` is that many independent layers side by side in the channels, which is how
the papers' three input branches run as one. Channel counts are per group.
"""

import torch
from torch import Tensor, nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.layers.norm import Norm, apply_norm
from mmskel_plugin.models.ops.convolution import convolve_frames, multiply_grouped
from mmskel_plugin.models.packed.segments import Segments


def create_weight(*shape: int) -> nn.Parameter:
    """(..., in, out), with He's variance by fan-out."""
    return nn.Parameter(torch.randn(shape) * (2 / shape[-1]) ** 0.5)


class Linear(nn.Module):
    """A grouped linear layer, with no norm."""

    def __init__(self, in_channels: int, out_channels: int, groups: int = 1) -> None:
        super().__init__()
        bound = in_channels**-0.5
        weight = torch.empty(groups, in_channels, out_channels).uniform_(-bound, bound)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(groups * out_channels))

    def forward(self, x: Tensor) -> Tensor:
        return multiply_grouped(x, self.weight, self.bias)


class Pointwise(nn.Module):
    """1x1 conv, BN with the initial weight `gain`, an optional residual, ReLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        groups: int = 1,
        relu: bool = True,
        bias: bool = True,
        gain: float = 1.0,
        stride: int = 1,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.weight = create_weight(groups, in_channels, out_channels)
        self.bias = nn.Parameter(torch.zeros(groups * out_channels)) if bias else None
        self.norm: nn.Module = Norm(groups * out_channels, gain)
        self.activation = nn.ReLU() if relu else nn.Identity()

    def forward(self, x: Tensor, bodies: Segments, residual: Tensor | None = None) -> Tensor:
        y = convolve_frames(x, self.weight[:, None], self.bias, bodies, self.stride)
        y = apply_norm(self.norm, y, bodies.subsample(self.stride))
        return self.activation(y if residual is None else y + residual)


class Shortcut(nn.Module):
    """A residual path: a 1x1 conv with BN where the width or the stride changes."""

    def __init__(self, in_channels: int, out_channels: int, stride: int, groups: int = 1) -> None:
        super().__init__()
        self.conv = None
        if stride != 1 or in_channels != out_channels:
            self.conv = Pointwise(in_channels, out_channels, groups, relu=False, stride=stride)

    def forward(self, x: Tensor, bodies: Segments) -> Tensor:
        return x if self.conv is None else self.conv(x, bodies)


class TemporalConv(nn.Module):
    """A temporal conv within each body, BN, ReLU.

    `gated` makes it TGU-AGCN's temporal gated unit, Eq. 5: conv(x) * sigmoid(second conv(x)).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int,
        stride: int = 1,
        groups: int = 1,
        gated: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(kernel, int) or kernel < 1 or kernel % 2 == 0:
            raise InputError(f"kernel must be a positive odd integer, got {kernel!r}")
        if stride not in (1, 2):
            raise InputError(f"stride must be 1 or 2, got {stride!r}")
        self.stride, self.groups = stride, groups
        filters = groups * out_channels * (2 if gated else 1)
        weight = torch.randn(filters, in_channels, kernel, 1) * (in_channels * kernel) ** -0.5
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(filters))
        self.gate = nn.GLU() if gated else None
        self.norm: nn.Module = Norm(groups * out_channels)
        self.activation = nn.ReLU()

    def forward(self, x: Tensor, bodies: Segments) -> Tensor:
        weight = self.weight.squeeze(3).unflatten(0, (self.groups, -1)).permute(0, 3, 2, 1)
        y = convolve_frames(x, weight, self.bias, bodies, self.stride)
        if self.gate is not None:
            y = self.gate(y.unflatten(2, (self.groups, -1))).flatten(2)
        return self.activation(apply_norm(self.norm, y, bodies.subsample(self.stride)))
