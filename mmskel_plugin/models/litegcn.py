"""LiteGCN: a thin stem, graph blocks on the joints, and perhaps blocks on the whole pose."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from mmaction.registry import MODELS
from torch import Tensor, nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.backbone import PackedBackbone
from mmskel_plugin.models.layers.conv import Pointwise, Shortcut, TemporalConv
from mmskel_plugin.models.layers.norm import Norm
from mmskel_plugin.models.ops.graph import apply_graphs
from mmskel_plugin.models.packed.batch import Packed
from mmskel_plugin.skeleton.layout import Layout

JOINT_CHANNELS = 16  # per joint, in the pose vector
# Bounds the gain of a channel that was constant in training, such as a score of 1.
JOINT_NORM_EPS = 0.01


class JointEmbedding(nn.Module):
    """A 1x1 conv of all streams together, plus a learned vector for each joint."""

    def __init__(self, joints: int, in_channels: int, channels: int) -> None:
        super().__init__()
        self.conv = Pointwise(in_channels, channels, relu=False, bias=False)
        self.embedding = nn.Parameter(torch.randn(joints, channels) * 0.5)
        self.activation = nn.ReLU()

    def forward(self, packed: Packed) -> Packed:
        x = self.conv(packed.x, packed.bodies)
        return replace(packed, x=self.activation(x + self.embedding.to(x.dtype)))


class LiteBlock(nn.Module):
    """A temporal conv to half the width, then three freely learned graphs back to the full."""

    def __init__(
        self, layout: Layout, in_channels: int, channels: int, stride: int, kernel: int
    ) -> None:
        super().__init__()
        narrow = channels // 2
        self.stride = stride
        self.temporal = TemporalConv(in_channels, narrow, kernel, stride)
        hops = torch.tensor(layout.build_adjacency(max_hop=2)).float().transpose(0, 1)
        self.graphs = nn.Parameter(
            (hops / hops.sum(2, keepdim=True).clamp_min(1e-6))[None].contiguous()
        )
        self.conv = Pointwise(3 * narrow, channels, bias=False)
        self.shortcut = Shortcut(in_channels, channels, stride)

    def compute_graphs(self) -> Tensor:
        """(1, joints, hops, neighbors)."""
        return self.graphs

    def forward(self, packed: Packed) -> Packed:
        x, bodies = packed.x, packed.bodies
        y, shortcut = self.temporal(x, bodies), self.shortcut(x, bodies)
        bodies = bodies.subsample(self.stride)
        y = apply_graphs(self.compute_graphs().flatten(1, 2), y, bodies)
        return Packed(self.conv(y, bodies, shortcut), bodies, packed.clips)


class PoseEmbedding(nn.Module):
    """All joints into one vector a frame. Unlike a mean, it preserves joint identity."""

    def __init__(self, joints: int, in_channels: int, channels: int) -> None:
        super().__init__()
        self.narrow = Pointwise(in_channels, JOINT_CHANNELS, bias=False)
        self.join = Pointwise(joints * JOINT_CHANNELS, channels, bias=False)

    def forward(self, packed: Packed) -> Packed:
        pose = self.narrow(packed.x, packed.bodies).flatten(1)[:, None]
        return replace(packed, x=self.join(pose, packed.bodies))


class PoseBlock(nn.Module):
    """A temporal conv and a 1x1 conv, with a residual."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.temporal = TemporalConv(channels, channels, kernel)
        self.conv = Pointwise(channels, channels, bias=False)

    def forward(self, packed: Packed) -> Packed:
        x, bodies = packed.x, packed.bodies
        return replace(packed, x=self.conv(self.temporal(x, bodies), bodies, x))


@MODELS.register_module()
class LiteGCN(PackedBackbone):
    """Checkpoints do not store the defaults, so these are part of the format.

    Args:
        widths: Of the graph blocks, one each.
        strides: Their temporal strides, 1 or 2.
        kernel: Of every temporal conv.
        joint_norm: Normalise the input joint by joint, which subtracts the mean pose.
        pose_blocks: How many blocks on the whole pose follow.
        pose_width: Their width.
    """

    def __init__(
        self,
        graph_cfg: dict[str, Any],
        widths: Sequence[int] = (64, 64, 128, 128),
        strides: Sequence[int] = (2, 2, 2, 1),
        kernel: int = 5,
        joint_norm: bool = False,
        pose_blocks: int = 0,
        pose_width: int = 128,
        **kwargs: Any,
    ) -> None:
        super().__init__(graph_cfg, **kwargs)
        if not widths or min(widths) < 2 or len(strides) != len(widths):
            raise InputError(
                f"widths={widths} and strides={strides} must have the same nonzero length, and "
                "each width must be >= 2"
            )
        joints, features = len(self.layout.joints), self.input_norm.num_features
        self.joint_norm = joint_norm
        if joint_norm:
            self.input_norm = Norm(joints * features, eps=JOINT_NORM_EPS)
        self.layers.append(JointEmbedding(joints, features, widths[0]))
        for in_width, width, stride in zip([widths[0], *widths[:-1]], widths, strides, strict=True):
            self.layers.append(LiteBlock(self.layout, in_width, width, stride, kernel))
        if pose_blocks:
            self.layers.append(PoseEmbedding(joints, widths[-1], pose_width))
            self.layers.extend(PoseBlock(pose_width, kernel) for _ in range(pose_blocks))
        self.out_channels = pose_width if pose_blocks else widths[-1]
