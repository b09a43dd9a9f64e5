"""The branches of `PoseEnsemble`. Each maps a resampled body to one vector.

Joint distances as features follow Yang et al., "Make Skeleton-based Action Recognition Model
Smaller, Faster and Better" (2019). Products over time follow Hussein et al., "Human Action
Recognition Using a Temporal Hierarchy of Covariance Descriptors on 3D Joint Locations" (2013).
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmskel_plugin.models.layers.conv import Pointwise
from mmskel_plugin.models.layers.pose_features import PoseFeatures
from mmskel_plugin.models.packed.segments import Segments
from mmskel_plugin.skeleton.layout import Layout

MIN_DEVIATION = 0.02  # bounds the gain of a channel that is constant in training
MIN_MOMENTUM = 0.01
POOLED_STATISTIC_COUNT = 3
PRODUCT_CHANNELS = 24  # on one side of the outer product
PRODUCT_LAG = 2  # in frames
PRODUCT_OFFSET = 0.1  # bounds the slope of the signed square root


class BodyInputs(NamedTuple):
    x: Tensor  # (bodies, frames, dims, joints)
    partner: Tensor  # the mean of the clip's other bodies
    validity: Tensor  # (bodies, frames, 1, joints)
    bodies: Segments
    body_weights: Tensor  # with a sum of 1, and 0 for padding


class FeatureNorm(nn.Module):
    """Subtracts each item's running mean, and divides by one running deviation for each channel.

    A deviation for each item would amplify the joints that barely move, which identify the person.
    """

    mean: Tensor
    variance: Tensor
    batch_count: Tensor

    def __init__(self, channel_count: int, item_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channel_count, item_count))
        self.register_buffer("variance", torch.ones(channel_count, 1))
        self.register_buffer("batch_count", torch.zeros(1))

    def forward(self, x: Tensor, body_weights: Tensor) -> Tensor:
        """`body_weights` has a sum of 1, and is 0 for padding."""
        if self.training:
            momentum = self.batch_count.add_(1).reciprocal().clamp_min(MIN_MOMENTUM)
            self.mean.lerp_(torch.tensordot(body_weights, x.detach().mean(1), 1), momentum)
        x = x - self.mean
        if self.training:
            variance = body_weights @ x.detach().square().mean((1, 3))
            self.variance.lerp_(variance[:, None], momentum)
        return x / (self.variance.sqrt() + MIN_DEVIATION)


class JointLayer(nn.Module):
    """One linear layer for all joints, plus a learned vector for each joint."""

    def __init__(self, joint_count: int, in_channels: int, channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, channels, bias=False)
        self.embedding = nn.Parameter(torch.randn(joint_count, channels) * 0.3)
        self.activation = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.linear(x.mT) + self.embedding)


def _build_projection(in_channels: int, out_channels: int, relu: bool = True) -> Pointwise:
    layer = Pointwise(in_channels, out_channels, relu=relu, bias=False)
    # Before a norm, the initial scale sets the effective learning rate.
    nn.init.normal_(layer.weight, std=(3 * in_channels) ** -0.5)
    return layer


def _project_frames(layer: nn.Module, x: Tensor, bodies: Segments) -> Tensor:
    """Apply a `Pointwise` layer to (bodies, frames, channels)."""
    return layer(x.flatten(0, 1)[:, None], bodies).view(x.shape[0], x.shape[1], -1)


def _build_ramp(x: Tensor) -> Tensor:
    """(frames, 1), from -1 to 1."""
    return torch.linspace(-1, 1, x.shape[1], device=x.device)[:, None]


class FrameEncoder(nn.Module):
    """Normalized features, as one vector of `out_channels` a frame."""

    def __init__(
        self,
        layout: Layout,
        dropout: float,
        uses_validity: bool,
        features: Sequence[str],
        joint_channels: int | None = None,
    ) -> None:
        super().__init__()
        self.features, self.uses_validity = PoseFeatures(layout, features), uses_validity
        channel_count = self.features.channel_count + uses_validity
        item_count = self.features.item_count
        self.input_norm = FeatureNorm(channel_count, item_count)
        self.dropout = nn.Dropout(dropout)
        self.joint_layer: nn.Module = nn.Identity()
        if joint_channels:
            self.joint_layer = JointLayer(item_count, channel_count, joint_channels)
        self.out_channels = (joint_channels or channel_count) * item_count

    def forward(self, inputs: BodyInputs) -> Tensor:
        with torch.autocast(inputs.x.device.type, enabled=False):  # too coarse for motion
            x = self.features(inputs.x, inputs.partner)
            if self.uses_validity:
                validity = self.features.compute_item_validity(inputs.validity)
                x = torch.cat([x * validity, validity], 2)
            x = self.input_norm(x, inputs.body_weights)
        if self.training:  # the same mask in every frame, since neighboring frames are redundant
            x = x * self.dropout(torch.ones_like(x[:, :1]))
        return self.joint_layer(x).flatten(2)


class ConvBranch(nn.Module):
    """Dilated residual blocks, pooled by mean, maximum and linear trend to (bodies, 3 x width)."""

    def __init__(self, encoder: FrameEncoder, width: int, block_count: int) -> None:
        super().__init__()
        self.encoder, self.join = encoder, _build_projection(encoder.out_channels, width)
        self.blocks = nn.ModuleList(_build_projection(3 * width, width) for _ in range(block_count))

    def forward(self, inputs: BodyInputs) -> Tensor:
        x = _project_frames(self.join, self.encoder(inputs), inputs.bodies)
        for index, block in enumerate(self.blocks):
            dilation = 2**index
            padded = F.pad(x, (0, 0, dilation, dilation))
            taps = torch.cat([padded[:, : -2 * dilation], x, padded[:, 2 * dilation :]], 2)
            x = x + _project_frames(block, taps, inputs.bodies)
        return torch.cat([x.mean(1), x.max(1).values, (x * _build_ramp(x)).mean(1)], 1)


class ProductBranch(nn.Module):
    """(bodies, 3 x width) means of products of linear projections.

    A projection is multiplied with others, with others of an earlier frame, with time and with 1.
    """

    def __init__(self, encoder: FrameEncoder, width: int) -> None:
        super().__init__()
        self.encoder, self.out_channels = encoder, POOLED_STATISTIC_COUNT * width
        count = max((self.out_channels - 1) // (2 * PRODUCT_CHANNELS), 1)
        self.sizes = [PRODUCT_CHANNELS, count, count]
        self.join = _build_projection(encoder.out_channels, sum(self.sizes), relu=False)

    def forward(self, inputs: BodyInputs) -> Tensor:
        x = _project_frames(self.join, self.encoder(inputs), inputs.bodies)
        x, current, earlier = x.split(self.sizes, 2)
        earlier = F.pad(earlier, (0, 0, PRODUCT_LAG, 0))[:, :-PRODUCT_LAG]
        ones = torch.ones_like(x[..., :1])
        ramp = ones * 3**0.5 * _build_ramp(x)  # with the unit variance of the projections
        factors = torch.cat([ones, ramp, current, earlier], 2)
        means = (factors.mT @ x).flatten(1)[:, : self.out_channels] / x.shape[1]
        return means * (means.abs() + PRODUCT_OFFSET).rsqrt()
