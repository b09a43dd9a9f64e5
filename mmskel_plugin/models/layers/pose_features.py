"""Named features of resampled bodies, each of shape (bodies, frames, channels, items).

The items are joints or pairs of joints. They are the last axis because operators are slow along
a last axis of 2 or 3.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.layout import Layout

JOINT_FEATURES = ("relative", "bone", "bone_velocity", "velocity", "deviation", "partner")
PAIR_FEATURES = ("distance", "partner_distance")
MAX_PAIRS = 300
MIN_SQUARED_LENGTH = 1e-4  # in bone lengths; keeps rounding noise from becoming a direction
DISTANCE_OFFSET = 0.3  # in bone lengths; bounds the slope of the logarithm


def compute_length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-2, keepdim=True).clamp_min(MIN_SQUARED_LENGTH).sqrt()


def compress_length(vectors: Tensor) -> Tensor:
    """Replace each length by its square root, so that small movements count beside large ones."""
    return vectors * compute_length(vectors).rsqrt()


def subtract_previous_frame(x: Tensor) -> Tensor:
    return x - torch.cat([x[:, :1], x[:, :-1]], 1)


def select_pairs(joint_count: int) -> Tensor:
    """(2, pairs): every pair of joints, or MAX_PAIRS evenly spaced ones."""
    pairs = torch.triu_indices(joint_count, joint_count, 1)
    pair_count = pairs.shape[1]
    return pairs[:, np.linspace(0, pair_count - 1, min(pair_count, MAX_PAIRS), dtype=int)]


class PoseFeatures(nn.Module):
    """The features `names`, concatenated along the channels. Missing items get zeros.

    relative: the position from the body's mean in that frame.
    bone: the unit vector from the parent joint. bone_velocity: its change from the previous frame.
    velocity: the change of position. deviation: from the joint's mean over the clip.
    partner: the vector to the same joint of the other people's mean pose.
    distance: the logarithm of the distance within each pair of joints.
    partner_distance: the same, with the pair's second joint taken from the other people.
    """

    first: Tensor
    second: Tensor

    def __init__(self, layout: Layout, names: Sequence[str]) -> None:
        super().__init__()
        self.names, self.is_per_joint = list(names), set(names) <= set(JOINT_FEATURES)
        if not names or not (self.is_per_joint or set(names) <= set(PAIR_FEATURES)):
            raise InputError(
                f"a branch must list features of {JOINT_FEATURES} or of {PAIR_FEATURES}, "
                f"got {names!r}"
            )
        joint_count = len(layout.joints)
        bones = torch.arange(joint_count), torch.tensor(layout.find_parents())
        first, second = bones if self.is_per_joint else select_pairs(joint_count)
        self.item_count = len(first)
        self.channel_count = len(names) * (layout.dims if self.is_per_joint else 1)
        # One-hot matrices: a product is faster than an index along the last axis.
        for name, indices in (("first", first), ("second", second)):
            matrix = (torch.arange(joint_count)[:, None] == indices).float()
            self.register_buffer(name, matrix, persistent=False)

    def forward(self, x: Tensor, partner: Tensor | None) -> Tensor:
        """`x` and `partner` are (bodies, frames, dims, joints)."""
        return torch.cat([getattr(self, f"compute_{n}")(x, partner) for n in self.names], 2)

    def compute_item_validity(self, validity: Tensor) -> Tensor:
        """From (bodies, frames, 1, joints) to the items."""
        if self.is_per_joint:
            return validity
        return (validity @ self.first) * (validity @ self.second)

    def compute_relative(self, x: Tensor, partner: Tensor) -> Tensor:
        return x - x.mean(3, keepdim=True)

    def compute_bone(self, x: Tensor, partner: Tensor) -> Tensor:
        bone = x @ (self.first - self.second)
        return bone / compute_length(bone)

    def compute_bone_velocity(self, x: Tensor, partner: Tensor) -> Tensor:
        return subtract_previous_frame(self.compute_bone(x, partner))

    def compute_velocity(self, x: Tensor, partner: Tensor) -> Tensor:
        return compress_length(subtract_previous_frame(x))

    def compute_deviation(self, x: Tensor, partner: Tensor) -> Tensor:
        return x - x.mean(1, keepdim=True)

    def compute_partner(self, x: Tensor, partner: Tensor) -> Tensor:
        return partner - x

    def compute_distance(self, x: Tensor, partner: Tensor) -> Tensor:
        return (compute_length(x @ (self.first - self.second)) + DISTANCE_OFFSET).log()

    def compute_partner_distance(self, x: Tensor, partner: Tensor) -> Tensor:
        return (compute_length(x @ self.first - partner @ self.second) + DISTANCE_OFFSET).log()
