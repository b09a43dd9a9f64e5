"""Stock ST-GCN++ behind our data preprocessor, so that it gets exactly the same augmentation."""

from typing import Any

import torch
from mmaction.registry import MODELS

from mmskel_plugin.models.backbone import PackedBackbone
from mmskel_plugin.models.packed.batch import Packed
from mmskel_plugin.models.packed.segments import Segments


@MODELS.register_module()
class StockSTGCNPP(PackedBackbone):
    """Needs the preprocessor's `frames`, so that the bodies stack into one dense tensor."""

    out_channels = 256

    def __init__(self, graph_cfg: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(graph_cfg, **kwargs)
        del self.input_norm
        self.stock = MODELS.build(
            dict(
                type="STGCN",
                gcn_adaptive="init",
                gcn_with_res=True,
                tcn_type="mstcn",
                graph_cfg=self.layout.graph_cfg("spatial"),
                in_channels=self.in_channels,
            )
        )

    def forward_packed(self, packed: Packed) -> Packed:
        count = packed.bodies.count
        y = self.stock(packed.x.unflatten(0, (count, 1, -1)))[:, 0].permute(0, 2, 3, 1)
        bodies = Segments.from_lengths(torch.full((count,), y.shape[1]), y.device)
        return Packed(y.flatten(0, 1), bodies, packed.clips)
