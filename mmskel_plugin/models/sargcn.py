"""SARGCN: spatially adaptive residual graph convs and frame attention.

Equation numbers are the paper's. Eq. 14 is in layers/attention.py, and docs/papers.md gives our
reading of each unclear passage.
"""

from functools import partial
from typing import Any

import torch
from mmaction.registry import MODELS
from torch import Tensor, nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.backbone import PackedBackbone
from mmskel_plugin.models.layers.conv import Pointwise
from mmskel_plugin.models.layers.features import STREAM_CHANNELS
from mmskel_plugin.models.ops.graph import apply_graphs, average_products
from mmskel_plugin.models.packed.segments import Segments
from mmskel_plugin.models.trunk import STEM_CHANNELS, build_trunk


class ResidualGraphConv(nn.Module):
    """Eq. 9 to 12. Its input is W f already: W is the block's 1x1 conv down."""

    adjacency: Tensor

    def __init__(
        self,
        adjacency: Tensor,
        gaussian: bool,
        residual: bool,
        channels: int,
        groups: int,
        out_channels: int | None = None,
    ) -> None:
        super().__init__()
        self.groups, self.gaussian, self.residual = groups, gaussian, residual
        self.register_buffer("adjacency", adjacency.clone(), persistent=False)
        self.mask = nn.Parameter(torch.ones(groups, *adjacency.shape))
        self.conv = Pointwise(2 * channels, out_channels or channels, groups, relu=False)
        self.activation = nn.Softmax(-1)  # Eq. 12, whose ReLU changes nothing after a softmax

    def compute_graphs(self) -> Tensor:
        """Omega of Eq. 9, as (groups, joints, 1, neighbors)."""
        return (self.adjacency * self.mask).unsqueeze(2)

    def compute_similarity(self, x: Tensor, bodies: Segments) -> Tensor:
        """Delta of Eq. 8, or of Eq. 7 with sigma = 1, averaged over channels and frames."""
        products = average_products(x, x, bodies, self.groups)
        if self.gaussian:  # -|a - b|^2 / 2, without the term that the softmax cancels
            products = products - products.diagonal(dim1=2, dim2=3).unsqueeze(2) / 2
        return products.softmax(-1).unsqueeze(3)

    def forward(self, x: Tensor, bodies: Segments) -> Tensor:
        delta = self.compute_similarity(x, bodies)
        graphs = torch.cat([self.compute_graphs().expand_as(delta), delta], 3)
        y = self.conv(apply_graphs(graphs.flatten(2, 3), x, bodies), bodies)  # Eq. 9 to 11
        y = self.activation(y.unflatten(2, (self.groups, -1))).flatten(2).to(y.dtype)
        return y + x if self.residual else y


@MODELS.register_module()
class SARGCN(PackedBackbone):
    """`num_blocks` is the paper's K. `similarity` is "dot" (Eq. 8) or "gaussian" (Eq. 7).

    `max_hop` is the reach of the adjacency. By default it is 1, as in Eq. 2, or that of the
    loaded weights.
    """

    out_channels = 256
    VERSION_1_OPTIONS = PackedBackbone.VERSION_1_OPTIONS | {"max_hop": 2}

    def __init__(
        self,
        graph_cfg: dict[str, Any],
        num_blocks: int = 6,
        attention: bool = True,
        residual: bool = True,
        similarity: str = "dot",
        max_hop: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(graph_cfg, **kwargs)
        if similarity not in ("dot", "gaussian"):
            raise InputError(f'similarity must be "dot" or "gaussian", got {similarity!r}')
        if max_hop is not None and (not isinstance(max_hop, int) or max_hop < 1):
            raise InputError(f"max_hop must be an integer >= 1, got {max_hop!r}")
        self.configured_max_hop, self.max_hop = max_hop, max_hop or 1
        graph_conv = partial(ResidualGraphConv, self._build_adjacency(), similarity == "gaussian")
        branches = len(self.features.streams)
        stem = graph_conv(False, STREAM_CHANNELS, branches, STEM_CHANNELS)
        block_graph_conv = partial(graph_conv, residual)
        self.layers = build_trunk(stem, block_graph_conv, branches, num_blocks, attention)

    def _build_adjacency(self) -> Tensor:
        return torch.tensor(self.layout.build_adjacency(self.max_hop).sum(0)).float()

    def restore_options(self, options: dict[str, int]) -> None:
        if self.configured_max_hop not in (None, options["max_hop"]):
            raise InputError(
                f"the checkpoint has max_hop={options['max_hop']}, but the config has "
                f"max_hop={self.configured_max_hop}"
            )
        if options["max_hop"] != self.max_hop:
            self.max_hop = options["max_hop"]
            for module in self.modules():
                if isinstance(module, ResidualGraphConv):
                    module.adjacency.copy_(self._build_adjacency())
        super().restore_options(options)
