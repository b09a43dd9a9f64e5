"""Ranking people by activity and assigning each a slot in the keypoint array."""

from collections.abc import Iterator

import numpy as np

from mmskel_plugin.errors import MAX_VALUES, check_limit
from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.detections import Detections, check_size, group_indices_by_value
from mmskel_plugin.skeleton.tracking import assign_track_ids

TRANSLATION_WEIGHT = 0.2  # whole-body translation counts less than limb motion


def compute_activity(poses: np.ndarray, dims: int) -> float:
    """Return the motion of one person's (frames, joints, channels), weighted by score and summed
    over the valid frames. Motion is the offset from the mean pose, which jitter barely affects."""
    is_valid = find_valid_joints(poses, dims)
    # (dims, frames, joints), because NumPy broadcasts and reduces a short last axis slowly.
    points = poses[..., :dims].transpose(2, 0, 1).astype(float, order="C")
    points = np.where(is_valid, points, 0)
    offsets = (points - points.sum(1, keepdims=True) / np.maximum(is_valid.sum(0), 1)) * is_valid
    translation = offsets.sum(2, keepdims=True) / np.maximum(is_valid.sum(1, keepdims=True), 1)
    limb_lengths = np.sqrt(np.square(offsets - translation).sum(0))
    displacement = limb_lengths + TRANSLATION_WEIGHT * np.sqrt(np.square(translation).sum(0))
    weights = poses[..., dims] if poses.shape[2] > dims else 1
    # The epsilon ranks motionless people by their number of valid joints.
    return float(((displacement + 1e-9) * weights).sum(where=is_valid))


def select_actors(keypoints: np.ndarray, dims: int, max_people: int) -> np.ndarray:
    """Return at most `max_people` of (people, frames, joints, channels), the most active ones."""
    if len(keypoints) <= max_people:
        return keypoints
    order = np.argsort([-compute_activity(person, dims) for person in keypoints], kind="stable")
    return keypoints[order[:max_people]]


def list_tracks(
    detections: Detections, dims: int, max_people: int | None = None
) -> tuple[dict[int, np.ndarray], int]:
    """Return the pose indices of each person number, and the number of tracks before selection.

    People are numbered by activity. If tracking confirms the input's slots and none is dropped,
    they keep those numbers.
    """
    tracks = group_indices_by_value(assign_track_ids(detections, dims))
    track_count, slots = len(tracks), detections.slots
    if slots is not None and track_count <= (max_people or track_count):
        tracks_by_slot = {int(slots[rows[0]]): rows for rows in tracks if not np.ptp(slots[rows])}
        if len(tracks_by_slot) == track_count:
            return dict(sorted(tracks_by_slot.items())), track_count
    if track_count > 1:
        tracks.sort(key=lambda rows: -compute_activity(detections.poses[rows], dims))
    return dict(enumerate(tracks[:max_people])), track_count


def assemble_keypoints(
    source: object, detections: Detections, dims: int, max_people: int | None
) -> tuple[np.ndarray, int]:
    """Return (people, frames, joints, channels) in the order of `list_tracks`, and the number of
    tracks before selection. With no detections, the array has one all-zero slot."""
    tracks, track_count = list_tracks(detections, dims, max_people)
    return _build_array(source, detections, list(tracks.values())), track_count


def iterate_tracks(detections: Detections, dims: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield each person's number, first frame, and (frames, joints, channels) up to the last."""
    tracks = list_tracks(detections, dims)[0]
    frame_count = sum(int(np.ptp(detections.frames[rows])) + 1 for rows in tracks.values())
    check_limit("the tracks", "values", frame_count * detections.poses[:1].size, MAX_VALUES)
    for person, rows in tracks.items():
        frames = detections.frames[rows]
        keypoints = np.zeros((np.ptp(frames) + 1, *detections.poses.shape[1:]), np.float32)
        keypoints[frames - frames[0]] = detections.poses[rows]
        yield person, int(frames[0]), keypoints


def pack_tracks(source: object, detections: Detections, dims: int, min_gap: int) -> np.ndarray:
    """Return (slots, frames, joints, channels). A slot is reused after `min_gap` empty frames."""
    slots: list[list[np.ndarray]] = []
    frames = detections.frames
    for rows in sorted(list_tracks(detections, dims)[0].values(), key=lambda rows: rows[0]):
        free_slots = (slot for slot in slots if frames[rows[0]] - frames[slot[-1][-1]] > min_gap)
        if (slot := next(free_slots, None)) is None:
            slots.append(slot := [])
        slot.append(rows)
    return _build_array(source, detections, [np.concatenate(slot) for slot in slots])


def _build_array(source: object, detections: Detections, slots: list[np.ndarray]) -> np.ndarray:
    shape = (max(len(slots), 1), detections.frame_count, *detections.poses.shape[1:])
    check_size(source, shape)
    keypoints = np.zeros(shape, np.float32)
    for person, rows in zip(keypoints, slots, strict=False):
        person[detections.frames[rows]] = detections.poses[rows]
    return keypoints
