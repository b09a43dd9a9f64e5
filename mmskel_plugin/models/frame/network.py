"""An ensemble of causal temporal convolutional networks, computed as one grouped network.

Bai, Kolter, Koltun: An Empirical Evaluation of Generic Convolutional and Recurrent Networks for
Sequence Modeling, 2018. The members' channels lie side by side: (bodies, steps, members x width).
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from mmaction.registry import MODELS
from torch import Tensor, nn

from mmskel_plugin.models.frame.features import CausalFeatures
from mmskel_plugin.models.frame.history import History
from mmskel_plugin.skeleton.layouts import build_layout


class MemberLinear(nn.Module):
    """A separate linear layer for each member: (..., members, in) to (..., members, out)."""

    def __init__(self, member_count: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        weight, bound = torch.empty(member_count, in_channels, out_channels), in_channels**-0.5
        self.weight = nn.Parameter(weight.uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        y = torch.bmm(x.flatten(0, -3).transpose(0, 1), self.weight)
        return y.transpose(0, 1).unflatten(0, x.shape[:-2])


def _apply_norm(norm: nn.BatchNorm1d, x: Tensor) -> Tensor:
    return norm(x.reshape(-1, norm.num_features)).view_as(x)


def _drop_channels(x: Tensor, probability: float, training: bool) -> Tensor:
    """Dropout with one mask for all steps of a body."""
    return x * F.dropout(torch.ones_like(x[:, :1]), probability) if training else x


class CausalBlock(nn.Module):
    """A residual, dilated convolution over the current step and two preceding ones.

    It applies to the first `member_count` members; shallower ones pass through.
    """

    def __init__(self, member_count: int, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.member_count, self.dilation, self.dropout = member_count, dilation, dropout
        self.conv = MemberLinear(member_count, 3 * width, width)
        self.norm = nn.BatchNorm1d(member_count * width)

    def forward(self, x: Tensor, is_active: Tensor, history: History) -> Tensor:
        # The mask keeps the state at zero until the body appears.
        dilation, channel_count = self.dilation, self.norm.num_features
        padded = history.prepend(x[..., :channel_count] * is_active, 2 * dilation)
        padded = padded.unflatten(2, (self.member_count, -1))
        taps = padded[:, : -2 * dilation], padded[:, dilation:-dilation], padded[:, 2 * dilation :]
        y = _apply_norm(self.norm, self.conv(torch.cat(taps, 3)).flatten(2)).relu()
        y = _drop_channels(y, self.dropout, self.training)
        return x + (F.pad(y, (0, x.shape[2] - channel_count)) if channel_count < x.shape[2] else y)


@MODELS.register_module()
class CausalTCN(nn.Module):
    """A member's output depends on the last 2 ** (depth + 1) - 1 steps of features.

    Args:
        graph_cfg: dict(layout=...), as for the other backbones.
        in_channels: The coordinates of a joint, and its optional score.
        depths: Each member's number of blocks. Long contexts suit some data and overfit other.
        frozen: Train only the head.
        interactions: Add features of the nearest other person.
        vertical: The vertical axis of 3D data. The recognizer passes its preprocessor's.
    """

    joint_norm = True  # for fine-tuning: the input statistics belong to the layout

    def __init__(
        self,
        graph_cfg: dict[str, Any],
        in_channels: int = 3,
        width: int = 64,
        depths: Sequence[int] = (6, 5, 4),
        input_dropout: float = 0.1,
        dropout: float = 0.2,
        interactions: bool = False,
        vertical: int = 1,
        frozen: bool = False,
    ) -> None:
        super().__init__()
        self.layout = build_layout(graph_cfg["layout"]).adapt_to_channels(in_channels)
        self.in_channels, self.input_dropout = in_channels, input_dropout
        self.member_count, self.width, self.frozen = len(depths), width, frozen
        self.features = CausalFeatures(self.layout, vertical, interactions)
        self.input_norm = nn.BatchNorm1d(self.features.out_channels, affine=False)
        self.stem = nn.Linear(self.features.out_channels, len(depths) * width)
        self.blocks = nn.ModuleList(
            CausalBlock(sum(depth > index for depth in depths), width, 2**index, dropout)
            for index in range(max(depths))
        )
        self.requires_grad_(not frozen)

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(
        self, keypoints: Tensor, history: History, mix: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Map (scenes, people, steps, joints, channels) to (bodies, steps, members, width).

        Also returns the (bodies, steps, 1) presence. `mix` is applied to the stem's output.
        """
        with torch.autocast(keypoints.device.type, enabled=False):  # too coarse for velocities
            x, is_present, is_active = self.features(keypoints, history)
        x = _apply_norm(self.input_norm, x)
        x = self.stem(_drop_channels(x, self.input_dropout, self.training)) * is_present
        if mix:
            x = mix(x)
        for block in self.blocks:
            x = block(x, is_active, history)
        return x.unflatten(2, (self.member_count, self.width)), is_present


@MODELS.register_module()
class FrameHead(nn.Module):
    """Each member's logits for idle, in column 0, and for each class."""

    def __init__(
        self, num_classes: int, member_count: int, width: int, label_smoothing: float = 0.05
    ) -> None:
        super().__init__()
        self.num_classes, self.label_smoothing = num_classes, label_smoothing
        self.fc = MemberLinear(member_count, width, num_classes + 1)
        self.bias = nn.Parameter(torch.zeros(member_count, num_classes + 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(x).float() + self.bias

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy with soft `targets`, whose sum over the last dimension is a weight."""
        targets = torch.lerp(targets, targets.mean(-1, keepdim=True), self.label_smoothing)
        return -(logits.log_softmax(-1) * targets).sum() / targets.sum().clamp_min(1)
