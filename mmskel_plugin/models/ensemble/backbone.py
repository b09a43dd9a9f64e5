"""PoseEnsemble: small networks on different pose features, each with its own loss."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmaction.registry import MODELS
from torch import Tensor, nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.backbone import PackedBackbone
from mmskel_plugin.models.ensemble.branches import (
    POOLED_STATISTIC_COUNT,
    BodyInputs,
    ConvBranch,
    FrameEncoder,
    ProductBranch,
)
from mmskel_plugin.models.ensemble.preprocessor import VARIANTS, EnsembleBatch
from mmskel_plugin.models.layers.norm import Norm, apply_norm
from mmskel_plugin.models.packed.batch import Packed
from mmskel_plugin.models.packed.segments import Segments


@MODELS.register_module()
class PoseEnsemble(PackedBackbone):
    """Needs `EnsemblePreprocessor`. Its output has one row a body, with the branches side by side.

    Args:
        branches: For each branch, `features`, the names of its `PoseFeatures`. Optional keys:
            `joint_channels`, the width of a `JointLayer` before the joints are concatenated;
            `products`, for a `ProductBranch`; `variant`, its training input (see `EnsembleBatch`).
        width: The channels of each branch.
        block_count: The temporal blocks of each branch, with dilations 1, 2, 4 and so on.
        dropout: Of the input features.
        uses_validity: Zero the features of missing joints, and add a channel that marks them.
    """

    def __init__(
        self,
        graph_cfg: dict[str, Any],
        branches: Sequence[dict[str, Any]],
        width: int = 128,
        block_count: int = 2,
        dropout: float = 0.1,
        uses_validity: bool = False,
        in_channels: int = 3,
        frozen: bool = False,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(graph_cfg, in_channels, frozen=frozen, init_cfg=init_cfg)
        if not branches or width < 1:
            raise InputError(
                f"branches must not be empty and width must be >= 1, got {branches} and {width}"
            )
        del self.features, self.input_norm, self.layers
        self.joint_norm = True
        self.branches, self.variants = nn.ModuleList(), []
        for options in map(dict, branches):
            self.variants.append(variant := options.pop("variant", "plain"))
            if variant not in VARIANTS:
                raise InputError(f"a branch's variant must be one of {VARIANTS}, got {variant!r}")
            has_products = options.pop("products", False)
            encoder = FrameEncoder(self.layout, dropout, uses_validity, **options)
            self.branches.append(
                ProductBranch(encoder, width)
                if has_products
                else ConvBranch(encoder, width, block_count)
            )
        self.out_channels = len(branches) * POOLED_STATISTIC_COUNT * width
        self.output_norm = Norm(self.out_channels)

    def forward_packed(self, packed: Packed) -> Packed:
        if not isinstance(packed, EnsembleBatch):
            raise InputError("PoseEnsemble needs PackedRecognizer with an EnsemblePreprocessor")
        variants = {name: _split_bodies(rows, packed) for name, rows in packed.poses.items()}
        inputs = variants["plain"]
        outputs = [
            branch(variants.get(name, inputs))
            for branch, name in zip(self.branches, self.variants, strict=True)
        ]
        pooled, body_count = torch.cat(outputs, 1)[:, None], inputs.x.shape[0]
        if packed.bodies.is_padded:
            bodies = Segments.from_valid_lengths((inputs.body_weights > 0).long(), body_count)
        else:
            bodies = Segments.from_lengths(torch.ones(body_count, dtype=torch.long), pooled.device)
        return Packed(apply_norm(self.output_norm, pooled, bodies), bodies, packed.clips)


def _split_bodies(rows: Tensor, packed: Packed) -> BodyInputs:
    """`rows` is one of `EnsembleBatch.poses`."""
    body_count = packed.bodies.count - packed.bodies.is_padded
    is_body = packed.bodies.lengths[:body_count] > 0
    x, validity = (
        part.mT.reshape(body_count, -1, part.shape[2], part.shape[1]).contiguous()
        for part in (rows[..., :-1], rows[..., -1:])
    )
    partner = _average_other_bodies(x, packed.clips)
    return BodyInputs(x, partner, validity, packed.bodies, is_body / is_body.sum())


def _average_other_bodies(x: Tensor, clips: Segments) -> Tensor:
    """For each body, the mean of the others in its clip, or the body itself if it is alone."""
    rows = F.pad(x.flatten(1), (0, 0, 0, int(clips.is_padded)))
    other_count = clips.broadcast_to_rows(clips.lengths - 1)[:, None]
    mean = (clips.broadcast_to_rows(clips.sum(rows)) - rows) / other_count.clamp_min(1)
    return torch.where(other_count > 0, mean, rows)[: x.shape[0]].view_as(x)
