"""The input streams, of six channels each."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.packed.segments import Segments
from mmskel_plugin.skeleton.layout import Layout

STREAMS = ("joint", "motion", "bone")
STREAM_CHANNELS = 6


class Features(nn.Module):
    """(rows, joints, channels) to (rows, joints, 6 x streams).

    joint: position, and position from the centre joint. motion: over 1 and 2 frames.
    bone: the vector from the parent joint, and its angles to the axes.
    In 2D the score, unchanged, replaces each z.
    """

    parents: Tensor

    def __init__(self, layout: Layout, streams: Sequence[str]) -> None:
        super().__init__()
        if not streams or not set(streams) <= set(STREAMS):
            raise InputError(f"streams={streams!r}: give a list of any of {', '.join(STREAMS)}")
        self.streams = list(streams)
        self.dims, self.center = layout.dims, layout.center
        self.register_buffer("parents", torch.tensor(layout.find_parents()), persistent=False)

    def forward(self, x: Tensor, bodies: Segments) -> Tensor:
        position = x[..., : self.dims]
        parts = [
            part
            for name in self.streams
            for part in getattr(self, f"compute_{name}")(position, bodies)
        ]
        if self.dims == 2:
            score = F.pad(x, (0, 1))[..., 2:3]  # zero where the data has no scores
            parts = [piece for part in parts for piece in (part, score)]
        return torch.cat(parts, -1)

    def compute_joint(self, position: Tensor, bodies: Segments) -> list[Tensor]:
        return [position, position - position[:, self.center, None]]

    def compute_motion(self, position: Tensor, bodies: Segments) -> list[Tensor]:
        rows = (bodies.find_rows(bodies.index, bodies.positions + step) for step in (1, 2))
        return [position.index_select(0, later) - position for later in rows]

    def compute_bone(self, position: Tensor, bodies: Segments) -> list[Tensor]:
        bone = position - position.index_select(1, self.parents)
        # The lower bound keeps rounding noise in a zero-length bone from becoming an angle,
        # and the factor keeps acos away from 1, where its slope is infinite.
        length = bone.square().sum(-1, keepdim=True).clamp_min(1e-4).sqrt()
        return [bone, torch.acos(bone / length * 0.9999)]
