"""TGU-AGCN: adaptive graph convs, a temporal gated unit, SE and frame attention.

Equation numbers are the paper's. Eq. 5 is in `TemporalConv`, sections 3.3 and 3.4 are in
layers/attention.py, and docs/papers.md gives our reading of each unclear passage.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmaction.registry import MODELS
from torch import Tensor, nn

from mmskel_plugin.models.backbone import PackedBackbone
from mmskel_plugin.models.layers.conv import Pointwise, create_weight
from mmskel_plugin.models.layers.features import STREAM_CHANNELS
from mmskel_plugin.models.layers.norm import Norm, apply_norm
from mmskel_plugin.models.ops.convolution import multiply_grouped
from mmskel_plugin.models.ops.graph import apply_graphs, average_products
from mmskel_plugin.models.packed.segments import Segments
from mmskel_plugin.models.trunk import STEM_CHANNELS, build_trunk
from mmskel_plugin.skeleton.layout import Layout

HOPS = 3


class LearnedGraphs(nn.Module):
    """The part of Eq. 4 that all clips share: per hop, adjacency x mask + a learned matrix."""

    adjacency: Tensor

    def __init__(self, layout: Layout, groups: int) -> None:
        super().__init__()
        joints = len(layout.joints)
        self.groups = groups
        adjacency = torch.tensor(layout.build_adjacency(HOPS - 1)).float().transpose(0, 1)
        self.register_buffer("adjacency", adjacency.contiguous(), persistent=False)
        self.mask = nn.Parameter(torch.ones(groups, joints, HOPS, joints))
        self.matrix = nn.Parameter(torch.zeros(groups, joints, 1, joints))

    def compute_graphs(self) -> Tensor:
        """(groups, joints, hops, neighbors)."""
        return self.adjacency * self.mask + self.matrix


class StemGraphConv(LearnedGraphs):
    """Eq. 4 with no similarity and no residual.

    The graph comes first, while the features are narrow. Each hop's bias is then the last row of
    its weight, which multiplies a channel of ones.
    """

    def __init__(self, layout: Layout, in_channels: int, out_channels: int, groups: int) -> None:
        super().__init__(layout, groups)
        self.conv = Pointwise(HOPS * (in_channels + 1), out_channels, groups, bias=False)

    def forward(self, x: Tensor, bodies: Segments) -> Tensor:
        x = F.pad(x.unflatten(2, (self.groups, -1)), (0, 1), value=1.0).flatten(2)
        return self.conv(apply_graphs(self.compute_graphs().flatten(1, 2), x, bodies), bodies)


class AdaptiveGraphConv(LearnedGraphs):
    """Eq. 4: the sum over hops of (learned graph + similarity) x W, then BN and a residual."""

    def __init__(self, layout: Layout, channels: int, groups: int) -> None:
        super().__init__(layout, groups)
        self.weight = create_weight(groups, channels, HOPS * channels)
        self.bias = nn.Parameter(torch.zeros(groups, 1, HOPS * channels))
        # The two parallel 1x1 convs of each hop. Their last rows are their biases.
        self.query = create_weight(groups, HOPS, channels + 1, channels)
        self.key = create_weight(groups, HOPS, channels + 1, channels)
        self.norm = Norm(groups * channels)
        self.activation = nn.ReLU()

    def compute_similarity(self, x: Tensor, bodies: Segments) -> Tensor:
        """(bodies, groups, joints, hops, neighbors): softmax of query(x) . key(x)."""
        # (x Q) . (x K) = (x Q K^T) . x. The key's bias is the same for all neighbors, so the
        # softmax cancels it.
        weight = (self.query @ self.key[:, :, :-1].mT).transpose(1, 2).flatten(2)
        weight, bias = weight.split(weight.shape[1] - 1, 1)
        queries = multiply_grouped(x, weight, bias.flatten())
        products = average_products(queries, x, bodies, self.groups)
        return products.softmax(-1).unflatten(2, (-1, HOPS))

    def forward(self, x: Tensor, bodies: Segments) -> Tensor:
        graphs = self.compute_graphs() + self.compute_similarity(x, bodies)
        values = multiply_grouped(x, self.weight, self.bias.flatten())
        y = apply_graphs(graphs.mT.flatten(3), values, bodies)
        return self.activation(apply_norm(self.norm, y, bodies) + x)


@MODELS.register_module()
class TGUAGCN(PackedBackbone):
    """`gated_unit`, `se` and `attention` are the parts that the paper's Table 4 ablates."""

    out_channels = 256

    def __init__(
        self,
        graph_cfg: dict[str, Any],
        gated_unit: bool = True,
        se: bool = True,
        attention: bool = True,
        num_blocks: int = 6,
        **kwargs: Any,
    ) -> None:
        super().__init__(graph_cfg, **kwargs)
        graph_conv = partial(AdaptiveGraphConv, self.layout)
        branches = len(self.features.streams)
        stem = StemGraphConv(self.layout, STREAM_CHANNELS, STEM_CHANNELS, branches)
        self.layers = build_trunk(stem, graph_conv, branches, num_blocks, attention, gated_unit, se)
