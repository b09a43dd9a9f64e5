"""From raw keypoints to a packed batch. Training, prediction and ONNX share this one copy."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from mmaction.models.utils import MixupBlending
from mmaction.registry import MODELS
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.augmentation import Augmentation, build_rotation
from mmskel_plugin.models.backbone import PackedBackbone
from mmskel_plugin.models.packed.batch import Packed
from mmskel_plugin.models.packed.packing import HostBatch, pack_clips
from mmskel_plugin.models.packed.segments import Segments, move_to_device


@MODELS.register_module()
class SkeletonPreprocessor(BaseDataPreprocessor):
    """Packs, fills missing joints, centers and scales each clip, and augments in training.

    `prepare` does the part that runs on the host, and `transform` the part on the device.

    Args:
        frames: Resample every body to this many frames. None keeps them all.
        align: Rotate a single 3D person about the vertical axis to a fixed heading.
        vertical: The vertical axis of 3D data.
        score_range: The (minimum, maximum) that scores are clamped to: the training data's, since
            batch normalization amplifies any value outside a narrow range. None does not clamp.
        blending: The config of MMAction2's `MixupBlending`.
        augmentation: The options of `Augmentation`.
    """

    bones: Tensor
    sides: Tensor
    mirrored_order: Tensor
    margin = 0.0  # the fraction of a clip that even resampling omits at each end

    def __init__(
        self,
        frames: int | None = None,
        align: bool = False,
        vertical: int | None = 1,
        blending: dict[str, Any] | None = None,
        score_range: tuple[float, float] | None = None,
        **augmentation: float,
    ) -> None:
        super().__init__()
        self.frames, self.align, self.score_range = frames, align, score_range
        self.vertical = 1 if vertical is None else vertical  # the runner finds it in the data
        self.augmentation = Augmentation(**augmentation)
        self.blending: Any = blending and MODELS.build(blending)
        if blending and type(self.blending) is not MixupBlending:
            raise InputError(f"blending must be of type MixupBlending, got {blending['type']}")

    def attach_backbone(self, backbone: PackedBackbone) -> None:
        """Take the layout from the backbone, so that a config states it once."""
        layout = backbone.layout
        self.dims, self.skip_padding = layout.dims, backbone.skip_padding
        sides = torch.zeros(len(layout.joints))
        for left, right in layout.mirror:
            sides[left], sides[right] = 1, -1
        self.register_buffer("sides", sides, persistent=False)
        self.register_buffer("bones", torch.tensor(layout.bones).T.contiguous(), persistent=False)
        mirrored_order = torch.tensor(layout.get_mirrored_order())
        self.register_buffer("mirrored_order", mirrored_order, persistent=False)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        """`inputs` holds a (views, people, frames, joints, channels) tensor for each clip."""
        return {**data, "inputs": self.transform(self.prepare(data, training))}

    @torch.autocast("cpu", enabled=False)
    def prepare(self, data: dict[str, Any], training: bool) -> HostBatch:
        """Pack, unless a loader's worker has, and draw the random parameters."""
        inputs = data["inputs"]
        is_packed = isinstance(inputs, dict)
        batch = dict(inputs) if is_packed else pack_clips(inputs, self.dims, self.skip_padding)
        if training:
            clip_count = batch["people"].shape[0]
            batch |= self.augmentation.draw_parameters(
                clip_count, self.dims, self.vertical, self.frames
            )
            if self.blending:
                batch |= self._draw_mixup(data["data_samples"], clip_count)
        return batch

    def transform(self, batch: HostBatch, padded: bool = False) -> Packed:
        """With `padded`, `batch` is on the device already, and the result has static shapes."""
        device = self.sides.device
        packed = Packed.from_padded_batch(batch) if padded else Packed.from_batch(batch, device)
        valid_joints = move_to_device(batch["valid_joints"], device)
        draws = {
            key: self._move_draw(value, padded)
            for key, value in batch.items()
            if key in ("view", "is_mirrored", "times", "noise_scale", "partner", "partner_weight")
        }
        with torch.autocast(device.type, enabled=False):  # bfloat16 is too coarse for motion
            packed = self._normalize(packed, valid_joints, draws.get("view"))
            if "is_mirrored" in draws:
                packed = self._mirror(packed, draws["is_mirrored"])
            if not self.skip_padding:
                padding = batch["rows"], batch["padded_frames"], batch["padded_people"]
                packed = packed.restore_padding(*padding)
            if self.frames:
                packed = self._resample(packed, self.frames, draws.get("times"))
            if "partner" in draws:
                packed = _mix_clips(packed, draws["partner"], draws["partner_weight"])
            if "noise_scale" in draws:
                position = packed.x[..., : self.dims]
                scale = packed.broadcast_to_rows(draws["noise_scale"])
                position.addcmul_(torch.randn_like(position), scale)
        return packed

    def _move_draw(self, value: Tensor, padded: bool) -> Tensor:
        """Move one entry a clip to the device. With `padded`, the padding clip gets one too."""
        return move_to_device(torch.cat([value, value[:1]]) if padded else value, self.sides.device)

    def _normalize(
        self, packed: Packed, valid_joints: Tensor, random_view: Tensor | None
    ) -> Packed:
        """One origin, scale and view for each clip, whatever the order of its people."""
        # As (rows, dims, joints): operators are slow along a last dimension of 2 or 3.
        position = packed.x[..., : self.dims].mT.contiguous()
        for _ in range(2):  # the second pass removes the rounding error of a long sum of pixels
            origin = packed.average_by_clip(position.mean(2, keepdim=True))
            position = position - packed.broadcast_to_rows(origin)

        starts, ends = (position.index_select(2, joints) for joints in self.bones)
        has_start, has_end = (valid_joints.index_select(1, joints) for joints in self.bones)
        lengths, is_valid = (starts - ends).square().sum(1).sqrt(), (has_start & has_end).float()
        sums = torch.stack([lengths * is_valid, is_valid], 1).sum(2)
        total, count = packed.average_by_clip(sums).unbind(1)
        bone_length = torch.where(total > 0, total / count.clamp_min(1e-12), torch.inf)

        view = torch.eye(self.dims, device=total.device) / bone_length[:, None, None]
        if self.align and self.dims == 3:
            view = view @ self._compute_alignment(packed, position)
        if random_view is not None:
            view = view @ random_view
        position = (position[:, :, None] * packed.broadcast_to_rows(view)[..., None]).sum(1)
        scores = packed.x[..., self.dims :]
        if self.score_range:
            scores = scores.clamp(*self.score_range)
        return replace(packed, x=torch.cat([position.mT, scores], -1))

    def _compute_alignment(self, packed: Packed, position: Tensor) -> Tensor:
        """The rotation that puts a single person's left side on a fixed horizontal axis."""
        left = packed.average_by_clip((position * self.sides).sum(2))
        cos, sin = left[:, (self.vertical + 2) % 3], left[:, (self.vertical + 1) % 3]
        size = (cos.square() + sin.square()).sqrt()
        # Several people have no common heading, so they keep the camera's view.
        is_aligned, size = (packed.clips.lengths == 1) & (size > 0), size.clamp_min(1e-30)
        cos, sin = torch.where(is_aligned, cos / size, 1), torch.where(is_aligned, sin / size, 0)
        return build_rotation(cos, sin, self.vertical, 3)

    def _mirror(self, packed: Packed, is_mirrored: Tensor) -> Packed:
        mirrored = packed.x.index_select(1, self.mirrored_order)
        mirrored[..., 0 if self.dims == 2 else (self.vertical + 2) % 3].neg_()
        x = torch.where(packed.broadcast_to_rows(is_mirrored), mirrored, packed.x)
        return replace(packed, x=x)

    def _resample(self, packed: Packed, frames: int, times: Tensor | None) -> Packed:
        """Sample each body at `frames` even times, or at its clip's `times`."""
        device, count = packed.x.device, packed.bodies.count
        if packed.bodies.is_padded:
            lengths = (packed.bodies.lengths[:-1] > 0).long() * frames
            bodies = Segments.from_valid_lengths(lengths, (count - 1) * frames)
        else:
            bodies = Segments.from_lengths(torch.full((count,), frames), device)
        steps = bodies.positions.clamp_max(frames - 1)
        if times is None:
            times = torch.linspace(self.margin, 1 - self.margin, frames, device=device)
            row_times = times.index_select(0, steps)
        else:
            row_times = times[packed.clips.index[bodies.index], steps]
        return Packed(_interpolate(packed, bodies.index, row_times), bodies, packed.clips)

    def _draw_mixup(self, samples: list[Any], clip_count: int) -> HostBatch:
        """Also makes the labels soft. A clip keeps its length and people, and the larger weight."""
        if clip_count != len(samples):
            raise InputError(f"blending needs num_clips=1, got {clip_count // len(samples)}")
        weight, partner = self.blending.beta.sample(), torch.randperm(clip_count)
        weight = torch.minimum(weight, 1 - weight)
        labels = torch.stack([sample.gt_label for sample in samples])
        if labels.shape[1] == 1:
            labels = F.one_hot(labels[:, 0], self.blending.num_classes)
        labels = torch.lerp(labels.float(), labels[partner].float(), weight)
        for sample, label in zip(samples, labels, strict=True):
            sample.gt_label = label
        return {"partner": partner, "partner_weight": weight.repeat(clip_count, 1, 1)}


def _interpolate(packed: Packed, body_indices: Tensor, times: Tensor) -> Tensor:
    """One row for each of `body_indices`, at `times` between 0 and 1."""
    positions = times * (packed.bodies.lengths.index_select(0, body_indices) - 1).clamp_min(0)
    before = positions.long()
    first, second = (
        packed.x.index_select(0, packed.bodies.find_rows(body_indices, position))
        for position in (before, before + 1)
    )
    return first + (positions - before).view(-1, 1, 1) * (second - first)


def _mix_clips(packed: Packed, partner: Tensor, partner_weight: Tensor) -> Packed:
    """Blend each body with a body of its clip's partner, stretched to the same length."""
    bodies, clips = packed.bodies, packed.clips
    partner_bodies = clips.find_rows(clips.broadcast_to_rows(partner), clips.positions)
    times = bodies.positions / bodies.broadcast_to_rows(bodies.lengths - 1).clamp_min(1)
    other = _interpolate(packed, bodies.broadcast_to_rows(partner_bodies), times)
    return replace(packed, x=torch.lerp(packed.x, other, packed.broadcast_to_rows(partner_weight)))
