"""A recording's poses as read from its source, before tracking."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from mmskel_plugin.errors import MAX_FRAMES, MAX_JOINTS, MAX_PEOPLE, MAX_VALUES, check_limit
from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.layout import Layout

MAX_FRAME_NUMBER = 10**8  # a larger number is a date or a time
# An array with a longer first axis and at most this second one has its frames first.
MAX_PEOPLE_FIRST = 10
MAX_PEOPLE_SECOND = 6


@dataclass
class Detections:
    poses: np.ndarray  # (poses, joints, channels), in frame order
    frames: np.ndarray  # each pose's zero-based frame index
    frame_count: int  # including empty frames
    ids: np.ndarray | None = None  # each pose's person id, if the source has ids
    slots: np.ndarray | None = None  # each pose's person index in the source array
    # Optional metadata from the source:
    layout: Layout | None = None
    dims: int | None = None
    label: str | None = None
    image_shape: tuple[int, int] | None = None  # (height, width)
    problems: list[str] = field(default_factory=list)  # recoverable read errors
    notes: list[str] = field(default_factory=list)  # such as unused columns; without the file name
    timestamps: np.ndarray | None = None  # (frame_count,) in seconds; NaN for a frame without one
    fps: float | None = None
    first_frame: int = 0  # the video's zero-based frame number of frame index 0
    frame_step: int = 1  # video frames per frame index, if only every n-th frame was saved
    boxes: np.ndarray | None = None  # (poses, 4): left, top, right, bottom; NaN if absent
    box_scores: np.ndarray | None = None  # (poses,); NaN if absent
    imputed_joints: tuple[int, ...] = ()  # filled from a model's median pose, in some track

    @classmethod
    def from_array(cls, source: object, keypoints: np.ndarray, **metadata: Any) -> Detections:
        """Build from (people, frames, joints, channels)."""
        person_count, frame_count, joint_count, channel_count = keypoints.shape
        check_size(source, keypoints.shape)
        frames, slots = np.divmod(np.arange(frame_count * person_count), person_count)
        poses = keypoints.swapaxes(0, 1).reshape(
            frame_count * person_count, joint_count, channel_count
        )
        return cls(
            poses, frames, frame_count, slots if person_count == 1 else None, slots, **metadata
        )

    @classmethod
    def from_frames(
        cls,
        source: object,
        poses_by_frame: Sequence[Sequence[Any]],
        frame_numbers: Sequence[float] | np.ndarray,
        ids: Sequence[Any] = (),
        **metadata: Any,
    ) -> Detections:
        """Build from each frame's poses and number. `ids` has an id or None for every pose."""
        frame_indices = compute_frame_indices(source, np.array(frame_numbers, float))
        if len(np.unique(frame_indices)) < len(frame_indices):
            raise ValueError("a frame number occurs twice")
        pose_counts = [len(frame) for frame in poses_by_frame]
        check_limit(source, "people in a frame", max(pose_counts), MAX_PEOPLE)
        frames = np.repeat(frame_indices, pose_counts)
        order = frames.argsort(kind="stable")
        poses = np.array([pose for frame in poses_by_frame for pose in frame], float)[order]
        person_ids = (
            np.unique(ids, return_inverse=True)[1][order] if ids and None not in ids else None
        )
        return cls(poses, frames[order], int(frame_indices.max()) + 1, person_ids, **metadata)

    def set_frame_origin(self, frame_numbers: np.ndarray, first_number: int) -> None:
        """Set `first_frame` and `frame_step` from the source's frame numbers, which count a
        video's frames from `first_number`. Numbers that cannot be such a count are ignored."""
        numbers = np.unique(frame_numbers)
        if not (numbers % 1).any() and numbers[-1] < MAX_FRAME_NUMBER:
            self.first_frame = max(int(numbers[0]) - first_number, 0)
            self.frame_step = int(_compute_stride(np.diff(numbers)))

    def select_poses(self, indices: np.ndarray | slice) -> Detections:
        return replace(
            self,
            poses=self.poses[indices],
            frames=self.frames[indices],
            ids=None if self.ids is None else self.ids[indices],
            slots=None if self.slots is None else self.slots[indices],
            boxes=None if self.boxes is None else self.boxes[indices],
            box_scores=None if self.box_scores is None else self.box_scores[indices],
        )

    def drop_empty_poses(self, dims: int) -> Detections:
        is_kept = find_valid_joints(self.poses, dims).any(1)
        return self if is_kept.all() else self.select_poses(np.flatnonzero(is_kept))

    def slice_frames(self, start: int, stop: int) -> Detections:
        """Return the frames in [start, stop), reindexed from 0."""
        part = self.select_poses(slice(*np.searchsorted(self.frames, [start, stop])))
        return replace(
            part,
            frames=part.frames - start,
            frame_count=min(stop, self.frame_count) - start,
            timestamps=None if self.timestamps is None else self.timestamps[start:stop],
            first_frame=self.first_frame + start * self.frame_step,
        )


def move_people_first(keypoints: np.ndarray, notes: list[str]) -> np.ndarray:
    """Transpose (frames, people, joints, channels), as stacked frames are, and add a note."""
    if len(keypoints) <= MAX_PEOPLE_FIRST or not 0 < keypoints.shape[1] <= MAX_PEOPLE_SECOND:
        return keypoints
    notes.append("took the axes for (frames, people, joints, channels)")
    return keypoints.swapaxes(0, 1)


def check_size(source: object, shape: Sequence[int]) -> None:
    """Raise InputError if a (people, frames, joints, channels) shape exceeds a limit."""
    person_count, frame_count, joint_count, channel_count = shape
    check_limit(source, "frames", frame_count, MAX_FRAMES)
    check_limit(source, "people", person_count, MAX_PEOPLE)
    check_limit(source, "joints", joint_count, MAX_JOINTS)
    check_limit(
        source,
        "values in a clip",
        person_count * frame_count * joint_count * channel_count,
        MAX_VALUES,
    )


def compute_frame_indices(source: object, frame_numbers: np.ndarray) -> np.ndarray:
    """Map frame numbers to zero-based indices, dividing out a constant stride but keeping gaps."""
    if not len(frame_numbers):
        raise ValueError("it has no frames")
    if not np.isfinite(frame_numbers).all():
        raise ValueError("a frame number is missing")
    unique_numbers, inverse = np.unique(frame_numbers, return_inverse=True)
    steps = np.diff(unique_numbers)
    stride = _compute_stride(steps)
    frame_indices = np.concatenate([[0], np.maximum(np.round(steps / stride), 1).cumsum()])
    check_limit(source, "frames", int(frame_indices[-1]) + 1, MAX_FRAMES)
    return frame_indices.astype(np.int64)[inverse]


def _compute_stride(steps: np.ndarray) -> float:
    return steps.min() if len(steps) > 2 else 1


def group_indices_by_value(values: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each distinct value, in ascending order of value."""
    if (values == values[:1]).all():
        return [np.arange(len(values))] if len(values) else []
    order = values.argsort(kind="stable")
    ordered = values[order]
    starts = ((ordered[1:] != ordered[:-1]).nonzero()[0] + 1).tolist()
    return [order[start:stop] for start, stop in pairwise([0, *starts, len(values)])]
