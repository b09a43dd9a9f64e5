"""The input of `PoseEnsemble`."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from mmaction.registry import MODELS
from torch import Tensor

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.packed.batch import Packed
from mmskel_plugin.models.packed.packing import HostBatch
from mmskel_plugin.models.preprocessor import SkeletonPreprocessor

VARIANTS = ("plain", "offset", "mirror")


@dataclass
class EnsembleBatch(Packed):
    """Each of `poses` is (rows, joints, dims + 1): coordinates, then 1 if observed and 0 if filled.

    Evaluation has only "plain". Training adds "offset", with a constant offset for each joint, and
    "mirror", with a random half of the clips mirrored.
    """

    poses: dict[str, Tensor]


@MODELS.register_module()
class EnsemblePreprocessor(SkeletonPreprocessor):
    """Always resamples, and returns an `EnsembleBatch`.

    Args:
        margin: The fraction of a clip that evaluation omits at each end, to match `crop`.
        joint_offset: The standard deviation in the "offset" variant, in bone lengths.
    """

    def __init__(
        self, frames: int, margin: float = 0.0, joint_offset: float = 0.0, **kwargs: Any
    ) -> None:
        if not frames or frames < 2 or not 0 <= margin < 0.5:
            raise InputError(
                f"frames must be >= 2 and margin in [0, 0.5), got {frames} and {margin}"
            )
        super().__init__(frames, **kwargs)
        self.margin, self.joint_offset = margin, joint_offset

    def prepare(self, data: dict[str, Any], training: bool) -> HostBatch:
        batch = super().prepare(data, training)
        if training:
            clip_count = batch["people"].shape[0]
            offsets = torch.randn(clip_count, self.sides.shape[0], self.dims)
            batch["joint_offsets"] = self.joint_offset * offsets
            batch["is_copy_mirrored"] = torch.rand(clip_count, 1, 1) < 0.5
        return batch

    def transform(self, batch: HostBatch, padded: bool = False) -> EnsembleBatch:
        keypoints = torch.cat([batch["keypoints"], batch["valid_joints"][..., None].float()], 2)
        packed = super().transform(batch | {"keypoints": keypoints}, padded)
        x, position, validity = packed.x[..., :-1], packed.x[..., : self.dims], packed.x[..., -1:]
        poses = {"plain": torch.cat([position, validity], 2)}
        if "joint_offsets" in batch:
            offsets, is_mirrored = (
                self._move_draw(batch[key], padded) for key in ("joint_offsets", "is_copy_mirrored")
            )
            poses["offset"] = torch.cat([position + packed.broadcast_to_rows(offsets), validity], 2)
            poses["mirror"] = self._mirror(replace(packed, x=poses["plain"]), is_mirrored).x
        return EnsembleBatch(x, packed.bodies, packed.clips, poses)
