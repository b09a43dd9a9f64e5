"""Ultralytics pose output: the text of save_txt, and the JSON of to_json."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.frames import Pose, build_detections, read_series
from mmskel_plugin.formats.sources import Source, list_series_sources
from mmskel_plugin.formats.text import read_json, read_lines
from mmskel_plugin.skeleton.clip import MAX_MAGNITUDE, find_valid_joints
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout

PREFIX_COLUMNS = 5  # a line starts with the class and the box
CONTENT_TYPE = "Ultralytics pose output"


def find_sources(
    directory: Path, directory_names: tuple[str, ...], files: Sequence[str]
) -> list[Source]:
    return list_series_sources(directory, directory_names, files, _is_recording)


def read_detections(source: Source, layout: Layout | None) -> Detections:
    joint_count = len(layout.joints) if layout else 17
    if source.frame_files or not _is_recording(source.path):
        read_frame = partial(_read_frame, joint_count=joint_count)
        detections = read_series(source, CONTENT_TYPE, read_frame, first_number=1)
    else:
        frames = _read_recording(source.path, joint_count)
        detections = build_detections(source, frames, range(len(frames)))
    if len(detections.poses):
        # Some releases move a low-confidence joint to (0, 0) but keep its score.
        detections.poses[~find_valid_joints(detections.poses[..., :2], 2)] = 0
    detections.dims = 2
    return detections


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _is_recording(path: Path) -> bool:
    if not path.stat().st_size:  # a frame with no detection
        return False
    if not _is_json(path):
        return _find_repeat_period(read_lines(path)) is not None
    # A frame is a list of dicts, or of (joints, channels) lists. A recording is one level deeper.
    content = read_json(path)
    if not isinstance(content, list) or not all(isinstance(item, list) for item in content):
        return False
    first_item = next((frame[0] for frame in content if frame), None)
    is_joint = isinstance(first_item, list) and first_item and not isinstance(first_item[0], list)
    return bool(content) and not is_joint


def _find_repeat_period(lines: Sequence[str]) -> int | None:
    """Return the number of lines after which poses nearly repeat, or None.

    Given one file name, save_txt appends frames without a delimiter. Successive frames have nearly
    equal poses, whereas the people of one image do not.
    """
    rows = [line.split() for line in lines[:200]]
    width = min(map(len, rows), default=0)
    if width <= PREFIX_COLUMNS:
        return None
    values = np.nan_to_num(np.array([row[1:width] for row in rows], float)).clip(
        -MAX_MAGNITUDE, MAX_MAGNITUDE
    )
    for period in range(1, min(len(rows) // 3, 8) + 1):
        change = np.abs(values[period:] - values[:-period])
        shift = np.maximum(change[:, :2].max(1), np.median(change[:, PREFIX_COLUMNS - 1 :], axis=1))
        if np.median(shift / np.maximum(values[period:, 2:4].max(1), 1e-9)) < 0.1:
            return period
    return None


def _read_recording(path: Path, joint_count: int) -> list[list[Pose]]:
    if _is_json(path):
        return [_parse_summary(frame) for frame in read_json(path)]
    lines = read_lines(path)
    if _find_repeat_period(lines) != 1:
        raise InputError(
            f"{path}: it holds multiple frames of several people with no frame "
            "delimiter; save one file for each frame"
        )
    return [[pose] for pose in _parse_lines(lines, joint_count)]


def _read_frame(path: Path, joint_count: int) -> list[Pose]:
    if _is_json(path):
        return _parse_summary(read_json(path))
    return _parse_lines(read_lines(path) if path.stat().st_size else [], joint_count)


def _parse_lines(lines: Sequence[str], joint_count: int) -> list[Pose]:
    """Parse lines of class, box, (x, y[, score]) per joint, optional confidence and optional id."""
    poses: list[Pose] = []
    for line_number, line in enumerate(lines, 1):
        values = np.array(line.split()[1:], float)
        box, values = values[:4], values[4:]
        channel_count = min(len(values) // joint_count, 3)
        extra = values[joint_count * channel_count :]
        if (
            channel_count < 2
            or len(extra) > 2
            or (len(extra) == 2 and not extra[1].is_integer())
            or (poses and channel_count != poses[0].keypoints.shape[1])
            or _fits_other_channel_count(values, box, channel_count)
        ):
            raise ValueError(
                f"line {line_number} has {len(values)} values after the box, which is not a pose "
                f"of {joint_count} joints; it is truncated, or needs another --layout"
            )
        keypoints = values[: joint_count * channel_count].reshape(joint_count, channel_count)
        poses.append(Pose(keypoints, extra[-1] if len(extra) and extra[-1].is_integer() else None))
    return poses


def _fits_other_channel_count(values: np.ndarray, box: np.ndarray, channel_count: int) -> bool:
    """Return whether the joints are in the box only if read with the other of 2 and 3 channels:
    36 values may be 17 x (x, y), a confidence and an id, or 12 x (x, y, score)."""

    def compute_share_in_box(count: int) -> float:
        points = values[: len(values) // count * count].reshape(-1, count)[:, :2]
        offsets: np.ndarray = abs(points - box[:2])
        is_inside: np.ndarray = offsets <= 0.6 * box[2:]
        is_missing: np.ndarray = points == 0
        return float(np.count_nonzero(is_inside.all(1) | is_missing.all(1)) / len(points))

    return (
        compute_share_in_box(channel_count) < 0.7 and compute_share_in_box(5 - channel_count) > 0.9
    )


def _parse_summary(people: Any) -> list[Pose]:
    """Parse a frame of `Results.to_json()`, or of `keypoints.data.tolist()`."""
    if not isinstance(people, list):
        raise ValueError("a frame is not a list of detections")
    poses = []
    for person in filter(None, people):  # some releases give one empty pose for an empty frame
        if isinstance(person, list):
            poses.append(Pose(np.array(person, float).reshape(len(person), -1)))
            continue
        points = person["keypoints"]
        scores = [points["visible"]] if "visible" in points else []
        keypoints = np.array([points["x"], points["y"], *scores], float).T
        poses.append(Pose(keypoints, person.get("track_id")))
    return poses
