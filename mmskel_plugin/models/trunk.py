"""The trunk of both papers' models: the bottleneck ResGCN of Song et al. (ACM Multimedia 2020)."""

from collections.abc import Callable
from dataclasses import replace

from torch import nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.layers.attention import FrameAttention, SqueezeExcite
from mmskel_plugin.models.layers.conv import Pointwise, Shortcut, TemporalConv
from mmskel_plugin.models.packed.batch import Packed

KERNEL = 9
STEM_CHANNELS = 64
type GraphConvFactory = Callable[[int, int], nn.Module]  # of channels and groups


class Stem(nn.Module):
    """A graph conv and a plain temporal conv at full width."""

    def __init__(self, graph_conv: nn.Module, channels: int, groups: int) -> None:
        super().__init__()
        self.graph_conv = graph_conv
        self.temporal = TemporalConv(channels, channels, KERNEL, groups=groups)

    def forward(self, packed: Packed) -> Packed:
        x = self.graph_conv(packed.x, packed.bodies)
        return replace(packed, x=self.temporal(x, packed.bodies))


class Block(nn.Module):
    """A spatial and a temporal bottleneck, each at a quarter of the width, then attention."""

    def __init__(
        self,
        graph_conv: GraphConvFactory,
        in_channels: int,
        channels: int,
        stride: int = 1,
        groups: int = 1,
        gated: bool = False,
        se: bool = False,
        attention: bool = False,
    ) -> None:
        super().__init__()
        narrow = channels // 4
        self.stride = stride
        self.spatial_down = Pointwise(in_channels, narrow, groups)
        self.graph_conv = graph_conv(narrow, groups)
        self.spatial_up = Pointwise(narrow, channels, groups, gain=0.0)
        self.spatial_shortcut = Shortcut(in_channels, channels, 1, groups)
        self.temporal_down = Pointwise(channels, narrow, groups)
        self.temporal = TemporalConv(narrow, narrow, KERNEL, stride, groups, gated)
        self.se = SqueezeExcite(narrow, groups) if se else None
        self.temporal_up = Pointwise(narrow, channels, groups, gain=0.0)
        self.temporal_shortcut = Shortcut(channels, channels, stride, groups)
        self.attention = FrameAttention(channels) if attention else None

    def forward(self, packed: Packed) -> Packed:
        x, bodies = packed.x, packed.bodies
        y = self.graph_conv(self.spatial_down(x, bodies), bodies)
        x = self.spatial_up(y, bodies, self.spatial_shortcut(x, bodies))

        y = self.temporal(self.temporal_down(x, bodies), bodies)
        shortcut = self.temporal_shortcut(x, bodies)
        bodies = bodies.subsample(self.stride)
        x = self.temporal_up(self.se(y, bodies) if self.se else y, bodies, shortcut)
        return Packed(self.attention(x, bodies) if self.attention else x, bodies, packed.clips)


def build_trunk(
    stem_graph_conv: nn.Module,
    graph_conv: GraphConvFactory,
    branches: int,
    num_blocks: int,
    attention: bool,
    gated: bool = False,
    se: bool = False,
) -> nn.Sequential:
    """One branch for each input stream, then three blocks of 128 channels and the rest of 256."""
    if num_blocks < 4:
        raise InputError(f"num_blocks must be >= 4, got {num_blocks}")
    layers = nn.Sequential(
        Stem(stem_graph_conv, STEM_CHANNELS, branches),
        Block(graph_conv, STEM_CHANNELS, 64, 1, branches, gated, se),
        Block(graph_conv, 64, 32, 1, branches, gated, se),
    )
    in_channels = 32 * branches
    for index in range(num_blocks):
        channels = 128 if index < 3 else 256
        stride = 2 if index in (0, 3) else 1
        layers.append(Block(graph_conv, in_channels, channels, stride, 1, gated, se, attention))
        in_channels = channels
    return layers
