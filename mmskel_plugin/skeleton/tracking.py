"""Tracking people across frames, for sources without person ids."""

from itertools import pairwise

import numpy as np

from mmskel_plugin.skeleton.clip import compute_box_size, find_valid_joints, zero_missing_joints
from mmskel_plugin.skeleton.detections import Detections, group_indices_by_value

OFFLINE_TIMEOUT_FRAMES = 300  # a person who returns within this time keeps their slot
MAX_EXTRAPOLATION_FRAMES = 5  # a lost track moves at constant velocity for this long


class Tracker:
    """Assigns persistent ids to the people of successive frames.

    `dims` is the layout's. A track expires after more than `timeout_frames` frames without a match,
    and ids are never reused. `trust_order` halves the matching distance between equal row indices,
    which suits arrays that may already be tracked.
    """

    def __init__(self, dims: int, timeout_frames: int = 30, trust_order: bool = False) -> None:
        self.dims, self.timeout_frames, self.trust_order = dims, timeout_frames, trust_order
        self._tracks = np.zeros(0, _build_record_dtype(0, dims))
        self._frame_index = self._next_id = 0

    @property
    def ids(self) -> list[int]:
        """The ids of the tracks that have not expired."""
        return self._tracks["id"].tolist()

    def update(self, frame: np.ndarray) -> np.ndarray:
        """Return the id of each person in (people, joints, channels), or -1 for an empty row."""
        ids = np.full(len(frame), -1)
        if len(frame):
            records = _build_records(zero_missing_joints(frame, self.dims), self.dims)
            records["row"] = np.arange(len(records))
            records = records[records["size"] >= 0]
            ids[records["row"]] = self._update_tracks(records, self._frame_index + 1)
        else:
            self._update_tracks(self._tracks[:0], self._frame_index + 1)
        return ids

    def _update_tracks(self, records: np.ndarray, frame_index: int) -> np.ndarray:
        self._frame_index = frame_index
        tracks = self._tracks
        records["frame"], records["id"] = frame_index, -1
        is_retained = frame_index - tracks["frame"] <= self.timeout_frames
        if len(tracks) and len(records):
            gaps = frame_index - tracks["frame"]
            track_indices, record_indices = self._match_tracks(tracks, records, gaps)
            previous, current = tracks.take(track_indices), records.take(record_indices)
            both_valid = previous["valid"] * current["valid"]
            displacement = (both_valid[:, None] @ (current["points"] - previous["points"]))[:, 0]
            velocity = (
                displacement / (np.maximum(both_valid.sum(1), 1) * gaps[track_indices])[:, None]
            )
            records["velocity"][record_indices] = (previous["velocity"] + velocity) / 2
            records["id"][record_indices] = previous["id"]
            is_retained[track_indices] = False
        ids = records["id"]
        for index in np.flatnonzero(ids < 0):
            ids[index] = self._next_id
            self._next_id += 1
        if is_retained.any():
            # Concatenating raw bytes skips NumPy's slow comparison of structured dtypes.
            raw_dtype = f"V{records.itemsize}"
            records = np.concatenate(
                [tracks.view(raw_dtype)[is_retained], records.view(raw_dtype)]
            ).view(records.dtype)
        self._tracks = records
        return ids

    def _match_tracks(
        self, tracks: np.ndarray, records: np.ndarray, gaps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        extrapolation = tracks["velocity"] * np.minimum(gaps, MAX_EXTRAPOLATION_FRAMES)[:, None]
        distances = _compute_distances(tracks, records, extrapolation)
        if self.trust_order:
            distances[tracks["row"][:, None] == records["row"]] /= 2
        # The concave cost prefers one close match to two moderate ones. So a new person does not
        # shift adjacent ids, and a lost track does not capture the pose of an active one.
        weighted_distances = distances * np.where(gaps > 1, 1.5, 1)[:, None]
        cost = np.log((weighted_distances + 0.02) / (weighted_distances + 1))
        max_distances = np.minimum(0.75 + gaps / 60, 2)  # in body sizes
        cost[(distances > max_distances[:, None]) | (gaps > self.timeout_frames + 1)[:, None]] = 0
        return solve_assignment(cost)


def solve_assignment(cost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a minimum-cost matching's rows and columns. `cost` is negative, or 0 if forbidden."""
    rows, columns = cost.argmin(0), np.arange(cost.shape[1])
    if len(set(rows.tolist())) < len(rows):  # otherwise every column has its minimum
        from scipy.optimize import linear_sum_assignment  # slow to import

        rows, columns = linear_sum_assignment(cost)
    is_matched = cost[rows, columns] < 0
    return rows[is_matched], columns[is_matched]


def assign_track_ids(detections: Detections, dims: int) -> np.ndarray:
    """Return each pose's person id: the source's, unless absent or duplicated within a frame."""
    ids, frames = detections.ids, detections.frames
    if ids is not None and (
        ((frames[1:] > frames[:-1]) | (frames[1:] == frames[:-1]) & (ids[1:] > ids[:-1])).all()
        or np.diff(np.sort(ids * detections.frame_count + frames)).all()
    ):
        return ids
    tracker = Tracker(dims, OFFLINE_TIMEOUT_FRAMES, trust_order=detections.slots is not None)
    records = _build_records(detections.poses, dims)
    if detections.slots is not None:
        records["row"] = detections.slots
    starts = np.flatnonzero(np.diff(frames, prepend=-1)).tolist()
    for start, stop in pairwise([*starts, len(frames)]):
        tracker._update_tracks(records[start:stop], int(frames[start]))
    return records["id"].copy()


def merge_track_fragments(
    poses: np.ndarray, frames: np.ndarray, ids: np.ndarray, dims: int, max_gap: float = np.inf
) -> np.ndarray:
    """Give a track the id of one that ended within `max_gap` frames and one body size of it."""
    ids = ids.copy()
    last_rows: dict[int, int] = {}  # id: index of its last pose
    for rows in sorted(group_indices_by_value(ids), key=lambda rows: rows[0]):
        last_rows = {
            track_id: row
            for track_id, row in last_rows.items()
            if frames[rows[0]] - frames[row] <= max_gap
        }
        ended_rows = [row for row in last_rows.values() if frames[row] < frames[rows[0]]]
        if ended_rows:
            distances = _compute_distances(
                _build_records(poses[ended_rows], dims), _build_records(poses[rows[:1]], dims)
            )
            if distances.min() < 1:
                ids[rows] = ids[ended_rows[distances.argmin()]]
        last_rows[ids[rows[0]]] = rows[-1]
    return ids


def _build_record_dtype(joint_count: int, dims: int) -> np.dtype:
    float_fields = {
        "points": (joint_count, dims),
        "valid": (joint_count,),
        "velocity": (dims,),
        "size": (),
    }
    integer_fields = [(name, "i8") for name in ("id", "frame", "row")]
    return np.dtype(
        [*integer_fields, *((name, "f8", shape) for name, shape in float_fields.items())]
    )


def _build_records(poses: np.ndarray, dims: int) -> np.ndarray:
    """Return one record per pose. "size" is its bounding box diagonal, or -1 if it is empty."""
    records = np.zeros(len(poses), _build_record_dtype(poses.shape[1], dims))
    points, is_valid = poses[..., :dims], find_valid_joints(poses, dims)
    records["points"], records["valid"] = points, is_valid
    records["size"] = np.where(
        is_valid.any(1), np.linalg.norm(compute_box_size(poses, dims), axis=1), -1
    )
    return records


def _compute_distances(
    old: np.ndarray, new: np.ndarray, extrapolation: np.ndarray | None = None
) -> np.ndarray:
    """Return the (old, new) mean distance between joints valid in both, in body sizes."""
    expected = old["points"] if extrapolation is None else old["points"] + extrapolation[:, None]
    offsets = expected[:, None] - new["points"]
    both_valid = old["valid"][:, None] * new["valid"]
    shared_counts = both_valid.sum(2)
    lengths = np.sqrt(np.einsum("onjd,onjd->onj", offsets, offsets))
    distances = (lengths * both_valid).sum(2) / np.maximum(shared_counts, 1)
    if not shared_counts.all():  # disjoint joints, such as only a head and then only legs
        centroid_offsets = _compute_centroids(old)[:, None] - _compute_centroids(new)
        distances = np.where(shared_counts, distances, np.linalg.norm(centroid_offsets, axis=2))
    size = np.maximum(old["size"][:, None], new["size"])
    if not size.all():  # a single joint has size 0
        size[size == 0] = distances.max() or 1
    return distances / size


def _compute_centroids(records: np.ndarray) -> np.ndarray:
    return records["points"].sum(1) / np.maximum(records["valid"].sum(1, keepdims=True), 1)
