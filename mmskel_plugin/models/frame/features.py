"""Input features that depend only on the current and preceding time steps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmskel_plugin.models.frame.history import History
from mmskel_plugin.models.layers.pose_features import select_pairs
from mmskel_plugin.models.packed.packing import find_valid_joints
from mmskel_plugin.skeleton.layout import Layout

HOLD_STEPS = 4  # a missing joint keeps its last position for this long
AVERAGE_STEPS = 32  # the window of the moving averages of body size and position
MAX_SPEED = 3.0  # bone lengths per step; tracking errors are clipped to it
MAX_OFFSET = 20.0  # bone lengths
EPSILON = 1e-12


class CausalFeatures(nn.Module):
    """Pose, joint velocity and whole-body displacement, invariant to translation and scale.

    A 3D body with left and right joints also has its pose relative to its average heading. With
    `interactions`, there is the proximity of the nearest other person. Features of a missing joint
    are zero.
    """

    bone_lengths: Tensor
    pair_matrix: Tensor

    def __init__(self, layout: Layout, vertical: int, interactions: bool) -> None:
        super().__init__()
        self.dims, self.center, self.interactions = layout.dims, layout.center, interactions
        joint_count, bone_count = len(layout.joints), len(layout.bones)
        side_pairs = _find_side_pairs(layout)
        self.side_pair_count = len(side_pairs)
        pairs = torch.tensor([*layout.bones, *side_pairs])
        pairs = torch.cat([pairs, select_pairs(joint_count).T])
        first, second = F.one_hot(pairs, joint_count).float().unbind(1)
        # (joints, pairs), bones and side pairs first: a product with it gives their differences.
        self.register_buffer("pair_matrix", (first - second).T.contiguous(), persistent=False)
        # Relative lengths, so that the body size does not depend on which bones are visible.
        self.register_buffer("bone_lengths", torch.ones(bone_count))
        has_heading = layout.dims == 3 and bool(layout.mirror)
        self.horizontal_axes = [(vertical + 1) % 3, (vertical + 2) % 3] if has_heading else []
        self.out_channels = (
            self.dims * (2 * joint_count + bone_count + 1)
            + len(pairs)
            + 2 * joint_count * (has_heading + interactions)
        )

    def forward(self, keypoints: Tensor, history: History) -> tuple[Tensor, Tensor, Tensor]:
        """Map (scenes, people, steps, joints, channels) to (bodies, steps, out_channels).

        Also returns two (bodies, steps, 1) masks: whether the body is present at that step, and
        whether it was in the last AVERAGE_STEPS.
        """
        dims, bone_count = self.dims, self.bone_lengths.shape[0]
        x = keypoints.flatten(0, 1)
        is_valid = find_valid_joints(x, dims)[:, :, None]
        # As (bodies, steps, dims, joints): operators are slow along a last dimension of 2 or 3.
        position = torch.where(is_valid, x[..., :dims].mT, 0)
        is_present = is_valid.float().amax(3)
        joints = _hold_missing_joints(torch.cat([position, is_valid.float()], 2), history)
        previous = history.prepend(joints.flatten(2), 1)[:, :-1].view_as(joints)
        position, is_known = joints.split([dims, 1], 2)

        mean = position.sum(3, keepdim=True) / is_known.sum(3, keepdim=True).clamp_min(1)
        center = joints[..., self.center, None]
        center = torch.where(center[:, :, dims:] > 0, center[:, :, :dims], mean)
        offsets = (position - center) * is_known
        has_pair = (is_known @ self.pair_matrix.abs() - 1).clamp_min(0)
        differences = (offsets @ self.pair_matrix) * has_pair
        lengths = differences.square().sum(2).sqrt()
        bone_lengths, has_bone = lengths[..., :bone_count], has_pair[:, :, 0, :bone_count]
        if self.training:
            self._update_bone_lengths(bone_lengths, has_bone)

        sums = [bone_lengths.sum(2, keepdim=True), has_bone @ self.bone_lengths[:, None]]
        sums += [is_present, center[..., 0] * is_present]
        if self.horizontal_axes:
            sums.append(differences[..., bone_count : bone_count + self.side_pair_count].sum(3))
        terms = history.prepend(torch.cat(sums, 2), AVERAGE_STEPS - 1)
        averages = F.avg_pool2d(terms[:, None], (AVERAGE_STEPS, 1), 1)[:, 0]
        length, reference, presence, mean_center, *left = averages.split(
            [tensor.shape[2] for tensor in sums], 2
        )
        scale = torch.where(length > 0, reference / length.clamp_min(EPSILON), 0)

        velocity = (position - previous[:, :, :dims]) * is_known * previous[:, :, dims:]
        displacement = (center[..., 0] - mean_center / presence.clamp_min(EPSILON)) * is_present
        directions = differences[..., :bone_count] / bone_lengths[:, :, None].clamp_min(EPSILON)
        aligned = self._align_heading(offsets, *left) if left else []
        pose = torch.cat([offsets.flatten(2), lengths, displacement, *aligned], 2)
        features = [
            (pose * scale).clamp(-MAX_OFFSET, MAX_OFFSET),
            (velocity.flatten(2) * scale).clamp(-MAX_SPEED, MAX_SPEED),
            directions.flatten(2),
        ]
        if self.interactions:
            tensors = (joints, center, scale, is_present)
            by_scene = (tensor.unflatten(0, keypoints.shape[:2]) for tensor in tensors)
            features.append(_compute_proximity(*by_scene).flatten(0, 1))
        return torch.cat(features, 2), is_present, (presence > 0).float()

    def _align_heading(self, offsets: Tensor, left: Tensor) -> list[Tensor]:
        """Return the horizontal offsets along and across the (bodies, steps, 3) vector `left`."""
        cos, sin = (left[..., axis, None] for axis in self.horizontal_axes)
        size = (cos.square() + sin.square()).sqrt().clamp_min(EPSILON)
        cos, sin = cos / size, sin / size
        first, second = (offsets[:, :, axis] for axis in self.horizontal_axes)
        return [cos * first + sin * second, cos * second - sin * first]

    def _update_bone_lengths(self, lengths: Tensor, has_bone: Tensor) -> None:
        relative = lengths / lengths.sum(2, keepdim=True).clamp_min(EPSILON)
        relative = relative * (has_bone @ self.bone_lengths[:, None])
        counts = has_bone.sum((0, 1))
        estimate = torch.where(counts > 0, relative.sum((0, 1)) / counts, self.bone_lengths)
        self.bone_lengths.lerp_(estimate, 0.1)


def _find_side_pairs(layout: Layout) -> list[tuple[int, int]]:
    """Return the (left, right) joints that are rigid to each other, such as shoulders and hips."""
    hops = layout.compute_hop_distances()
    return [pair for pair in layout.mirror if hops[pair] <= 2] or list(layout.mirror)


def _hold_missing_joints(joints: Tensor, history: History) -> Tensor:
    """Fill (bodies, steps, dims + 1, joints), whose last row is the validity, from the past."""
    joints = history.prepend(joints.flatten(2), HOLD_STEPS).unflatten(2, joints.shape[2:])
    step_numbers = torch.arange(1, joints.shape[1] + 1, device=joints.device)[:, None]
    # In 2D, because exporting max_pool1d fixes the number of steps.
    latest = F.max_pool2d(joints[:, None, :, -1] * step_numbers, (HOLD_STEPS + 1, 1), 1)
    latest = latest.transpose(1, 2)
    indices = (latest.long() - 1).clamp_min(0).expand(-1, -1, joints.shape[2], -1)
    return joints.gather(1, indices) * (latest > 0)


def _compute_proximity(joints: Tensor, center: Tensor, scale: Tensor, is_present: Tensor) -> Tensor:
    """Return the proximity of each joint to the nearest person's center, and the converse.

    The arguments are (scenes, people, steps, ...). Proximity is in (0, 1], or 0 for a lone person.
    """
    indices = torch.arange(joints.shape[1], device=joints.device)
    is_other = (indices[:, None] != indices)[..., None] & (is_present[:, None, :, :, 0] > 0)
    distances = (center[:, :, None] - center[:, None]).square().sum((4, 5))
    nearest = torch.where(is_other, distances, torch.inf).argmin(2)[..., None, None]
    other_joints, other_center = (x.gather(1, nearest.expand_as(x)) for x in (joints, center))
    proximities = [
        x[..., -1, :] / (1 + 0.25 * scale * (x[..., :-1, :] - origin).square().sum(3).sqrt())
        for x, origin in ((joints, other_center), (other_joints, center))
    ]
    return torch.cat(proximities, 3) * is_other.float().amax(2)[..., None] * is_present
