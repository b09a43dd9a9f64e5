"""The statistics of a model's training poses, as plain data for checkpoints and ONNX files."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton import geometry
from mmskel_plugin.skeleton.channels import infer_units, is_mediapipe_layout
from mmskel_plugin.skeleton.clip import Clip, compute_box_size, find_valid_joints
from mmskel_plugin.skeleton.layout import Layout


@dataclass(frozen=True)
class Profile:
    joint_shares: list[float]  # the share of the tracks in which each joint occurs
    bone_lengths: list[float]  # medians, over their mean; -1 if unknown
    max_proportion_error: float  # see `compute_proportion_error`; the 99th percentile of tracks
    median_pose: list[list[float]]  # (joints, dims), centered, in the units of `bone_lengths`
    vertical: int
    orientation_shares: list[list[float]]  # (direction, handedness + 1) at the start of a track
    median_score: float | None
    units: str | None  # see `infer_units`
    image_shape: list[int] | None  # the most common (height, width)

    @classmethod
    def from_dict(cls, content: Any, layout: Layout, source: object) -> Profile:
        joint_count = len(layout.joints)
        shapes = {
            "joint_shares": (joint_count,),
            "bone_lengths": (len(layout.bones),),
            "median_pose": (joint_count, layout.dims),
            "orientation_shares": (2 * layout.dims, 3),
        }
        try:
            for name, shape in shapes.items():
                if np.array(content[name], float).shape != shape:
                    raise ValueError(f"{name} must have shape {shape}")
            return cls(**{field.name: content[field.name] for field in fields(cls)})
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{source}: its training profile is invalid: {error}") from error

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def get_bone_lengths(self) -> np.ndarray:
        """Return `bone_lengths`, with NaN for an unknown one."""
        return np.where(np.less(self.bone_lengths, 0), np.nan, self.bone_lengths)

    def get_heights(self) -> np.ndarray:
        """Return the median pose's vertical coordinates, with NaN for a joint that never occurs."""
        heights = np.array(self.median_pose)[:, self.vertical]
        return np.where(np.greater(self.joint_shares, 0), heights, np.nan)


def build_profile(clips: Iterable[Clip], layout: Layout) -> Profile | None:
    """Measure training clips. Returns None if no pose has a bone."""
    dims, tracks, joint_masks = layout.dims, [], []
    image_shapes: Counter[tuple[int, int]] = Counter()
    for clip in clips:
        image_shapes.update([clip.image_shape] if clip.image_shape else [])
        for person in clip.keypoints:
            is_valid = find_valid_joints(person, dims)
            if is_valid.any():
                joint_masks.append(is_valid.any(0))
                tracks.append(geometry.sample_poses(person[is_valid.any(1)]))
    if not tracks:
        return None
    poses = np.concatenate(tracks)
    points = geometry.extract_points(poses, dims)
    lengths = geometry.compute_bone_lengths(points, layout)
    bone_lengths = np.ones(len(layout.bones))
    for _ in range(2):  # the second pass corrects the scale of poses with missing bones
        scales = geometry.estimate_scales(lengths, bone_lengths)
        bone_lengths = geometry.compute_median(lengths / scales[:, None])
        if not (bone_lengths > 0).any():
            return None
        bone_lengths /= np.nanmean(bone_lengths)
    normalized_points = geometry.center_points(points) / scales[:, None, None]
    vertical = (
        1 if image_shapes else find_vertical_axis((Clip("", t[None]) for t in tracks), layout)
    )
    median_pose = geometry.compute_median(
        geometry.align_headings(normalized_points, layout, vertical)
    )
    errors, orientation_counts = [], np.zeros((2 * dims, 3))
    for track in np.split(points, np.cumsum([len(track) for track in tracks])[:-1]):
        errors.append(geometry.compute_proportion_error(track, layout, bone_lengths))
        orientations = geometry.classify_orientations(track, layout, median_pose[:, vertical])
        directions, handedness = select_start(orientations).T
        np.add.at(orientation_counts, (directions, handedness + 1), 1)
    errors = [error for error in errors if not np.isnan(error)] or [1.0]
    scores = poses[..., dims:][find_valid_joints(poses, dims)]
    is_image = dims == 2 or is_mediapipe_layout(layout) or image_shapes
    return Profile(
        joint_shares=np.mean(joint_masks, 0).round(4).tolist(),
        bone_lengths=np.nan_to_num(bone_lengths, nan=-1).round(4).tolist(),
        max_proportion_error=round(float(np.quantile(errors, 0.99)), 4),
        median_pose=np.nan_to_num(median_pose).round(4).tolist(),
        vertical=vertical,
        orientation_shares=(orientation_counts / max(orientation_counts.sum(), 1)).tolist(),
        median_score=float(np.median(scores)) if scores.size else None,
        units=infer_units(poses, dims) if is_image else None,
        image_shape=list(image_shapes.most_common(1)[0][0]) if image_shapes else None,
    )


def select_start(values: np.ndarray) -> np.ndarray:
    """Return the first quarter of a track's values: an action, such as a fall, comes later."""
    return values[: (len(values) + 3) // 4]


def find_vertical_axis(clips: Iterable[Clip], layout: Layout) -> int:
    """Return y for coordinates from an image, whose z is exaggerated, and otherwise the axis of
    the largest extent, since people mostly stand."""
    if layout.dims == 2 or is_mediapipe_layout(layout):
        return 1
    extent = np.zeros(layout.dims)
    for clip in clips:
        size = compute_box_size(clip.keypoints[:, ::10], layout.dims).sum((0, 1))
        is_image = clip.image_shape or (
            layout.name in ("hand", "hands")  # MediaPipe's, unless the units show another source
            and infer_units(clip.keypoints[:, ::10], layout.dims) == "normalized"
        )
        extent += np.eye(3)[1] if is_image else size / max(size.sum(), 1e-12)
    return int(extent.argmax())


def compute_score_range(clips: Iterable[Clip], dims: int) -> list[float] | None:
    """Return the minimum and maximum score that a model receives, or None without scores.

    A joint that is missing between a person's first and last pose has a score of 0.
    """
    bounds = []
    for clip in clips:
        for person in clip.keypoints if clip.keypoints.shape[3] > dims else ():
            is_valid = find_valid_joints(person, dims)
            if len(frames := np.flatnonzero(is_valid.any(1))):
                scores = np.where(is_valid, person[..., dims], 0)[frames[0] : frames[-1] + 1]
                bounds += [float(scores.min()), float(scores.max())]
    return [min(bounds), max(bounds)] if bounds else None
