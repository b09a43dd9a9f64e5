"""The features of a batch, with the body and the clip that each row belongs to."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mmskel_plugin.models.packed.packing import HostBatch
from mmskel_plugin.models.packed.segments import Segments, move_to_device


@dataclass
class Packed:
    x: Tensor  # (rows, joints, channels); a row is one frame of one body
    bodies: Segments  # of rows
    clips: Segments  # of bodies; in the padded form, the last clip holds the padding

    @classmethod
    def from_batch(cls, batch: HostBatch, device: torch.device) -> Packed:
        """The exact form of a batch on the host."""
        bodies, clips = (Segments.from_lengths(batch[key], device) for key in ("lengths", "people"))
        return cls(move_to_device(batch["keypoints"], device), bodies, clips)

    @classmethod
    def from_padded_batch(cls, batch: HostBatch) -> Packed:
        """The padded form, in which every shape follows from the shapes in `batch`."""
        bodies = Segments.from_valid_lengths(batch["lengths"], batch["keypoints"].shape[0])
        clips = Segments.from_valid_lengths(batch["people"], bodies.count)
        return cls(batch["keypoints"], bodies, clips)

    def restore_padding(self, rows: Tensor, frames: Tensor, people: Tensor) -> Packed:
        """Undo packing: `x` moves to `rows` among zeros, and every row counts as live."""
        device = self.x.device
        slots, clips = Segments.from_lengths(frames, device), Segments.from_lengths(people, device)
        x = self.x.new_zeros(slots.row_count, *self.x.shape[1:])
        return Packed(x.index_copy(0, move_to_device(rows, device), self.x), slots, clips)

    def average_by_clip(self, x: Tensor) -> Tensor:
        """(rows, ...) to (clips, ...), with equal weight for each body."""
        return self.clips.mean(self.bodies.mean(x))

    def broadcast_to_rows(self, x: Tensor) -> Tensor:
        """(clips, ...) to (rows, ...)."""
        return self.bodies.broadcast_to_rows(self.clips.broadcast_to_rows(x))

    def pool(self, x: Tensor) -> Tensor:
        """(rows, ...) to one entry for each real clip: the mean, times sqrt(people).

        A plain mean would hide the number of people, which is an interaction's best cue.
        """
        mean = self.average_by_clip(x)
        pooled = mean * self.clips.lengths.to(mean.dtype).sqrt().view(-1, *[1] * (x.dim() - 1))
        return pooled[:-1] if self.clips.is_padded else pooled
