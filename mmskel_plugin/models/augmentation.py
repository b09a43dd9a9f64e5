"""The random draws of the preprocessor. They are made on the host, before the step."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mmskel_plugin.models.packed.packing import HostBatch

WARP_INTERVALS = 15  # each has its own random speed


def build_rotation(cos: Tensor, sin: Tensor, axis: int, dims: int) -> Tensor:
    """(clips, dims, dims), for row vectors. In 2D the axis is 2."""
    zero, one = torch.zeros_like(cos), torch.ones_like(cos)
    about_z = torch.stack([cos, sin, zero, -sin, cos, zero, zero, zero, one], 1).view(-1, 3, 3)
    return about_z.roll((axis + 1, axis + 1), (1, 2))[:, :dims, :dims]


@dataclass
class Augmentation:
    """
    Args:
        turn: Largest rotation about the vertical axis, in degrees (3D only).
        tilt: Largest rotation about the other axes; in 2D, within the image.
        stretch: Largest change of each axis's scale, as a fraction.
        shear: Largest fraction of one axis that is added to another.
        jitter: Mean standard deviation of the noise on each coordinate, in bone lengths.
        mirror: Probability of exchanging left and right.
        crop: Smallest fraction of a clip that is resampled.
        warp: Standard deviation of the logarithm of the speed in resampling.
    """

    turn: float = 0.0
    tilt: float = 0.0
    stretch: float = 0.0
    shear: float = 0.0
    jitter: float = 0.0
    mirror: float = 0.0
    crop: float = 1.0
    warp: float = 0.0

    def draw_parameters(
        self, clip_count: int, dims: int, vertical: int, frames: int | None
    ) -> HostBatch:
        """One entry for each clip, under the keys of the augmentations that are enabled."""
        draws = {}
        if self.turn or self.tilt or self.stretch or self.shear:
            draws["view"] = self._draw_view(clip_count, dims, vertical)
        if self.mirror:
            draws["is_mirrored"] = torch.rand(clip_count, 1, 1) < self.mirror
        if frames and (self.crop < 1 or self.warp):
            draws["times"] = self._draw_times(clip_count, frames)
        if self.jitter:  # some clips get almost none, so that clean input stays in distribution
            draws["noise_scale"] = 2 * self.jitter * torch.rand(clip_count, 1, 1)
        return draws

    def _draw_view(self, clip_count: int, dims: int, vertical: int) -> Tensor:
        view = torch.diag_embed(1 + self.stretch * (2 * torch.rand(clip_count, dims) - 1))
        limits = {vertical: self.turn, (vertical + 1) % 3: self.tilt, (vertical + 2) % 3: self.tilt}
        for axis, degrees in (limits if dims == 3 else {2: self.tilt}).items():
            if degrees:
                limit = math.radians(degrees)
                angle = torch.empty(clip_count).uniform_(-limit, limit)
                view = view @ build_rotation(angle.cos(), angle.sin(), axis, dims)
        if self.shear:
            view = view + torch.empty_like(view).uniform_(-self.shear, self.shear)
        return view

    def _draw_times(self, clip_count: int, frames: int) -> Tensor:
        """(clips, frames): increasing times in a subinterval of [0, 1]."""
        times = torch.linspace(0, 1, frames)
        if self.warp:
            ends = torch.exp(self.warp * torch.randn(clip_count, 1, WARP_INTERVALS)).cumsum(2)
            knots = F.pad(ends / ends[..., -1:], (1, 0))
            times = F.interpolate(knots, frames, mode="linear", align_corners=True)[:, 0]
        fraction = torch.empty(clip_count, 1).uniform_(self.crop, 1)
        return (torch.rand_like(fraction) * (1 - fraction) + fraction * times).clamp_max(1)
