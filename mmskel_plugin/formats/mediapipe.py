"""MediaPipe's pose, hand and holistic landmarks. MediaPipe has no file format, so this reads the
tables, arrays and JSON in which its users save the result objects."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats import npy, table
from mmskel_plugin.formats.frames import Pose, build_detections, read_series
from mmskel_plugin.formats.holistic import fill_hand_scores
from mmskel_plugin.formats.joints import order_joints, split_words
from mmskel_plugin.formats.rows import infer_time_unit
from mmskel_plugin.formats.sources import Source, list_series_sources
from mmskel_plugin.formats.text import describe_unused, read_json
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import HAND_JOINT_COUNT, build_layout

CONTENT_TYPE = "MediaPipe landmarks"
SUFFIXES = (*table.SUFFIXES, *npy.SUFFIXES, ".json")
_LAYOUT_BY_JOINT_COUNT = {33: "mediapipe", 21: "hand", 42: "hands", 75: "mediapipe_hands"}
# Keys of a frame, without the words in _KEY_SUFFIXES. The first that is present is used.
_BODY_KEYS = ("pose", "", "body", "poses", "hand", "multihand", "poseworld", "world")
_KEY_SUFFIXES = {"landmark", "landmarks", "keypoints", "id", "idx", "index", "number", "num"}
_TIME_KEYS = ("timestampms", "timestamp", "timems", "time")


def find_sources(
    directory: Path, directory_names: tuple[str, ...], files: Sequence[str]
) -> list[Source]:
    tables, arrays, json_files = (
        [file for file in files if file.lower().endswith(suffixes)]
        for suffixes in (table.SUFFIXES, npy.SUFFIXES, ".json")
    )
    return [
        *table.find_sources(directory, directory_names, tables),
        *npy.find_sources(directory, directory_names, arrays),
        *list_series_sources(directory, directory_names, json_files, _is_recording),
    ]


def read_detections(source: Source, layout: Layout | None) -> Detections:
    file_name = (source.frame_files or [source.path.name])[0].lower()
    if file_name.endswith(".json"):
        detections = _read_json(source)
    elif file_name.endswith(npy.SUFFIXES):
        detections = npy.read_detections(source, layout)
    else:
        try:
            detections = table.read_detections(source, layout)
        except InputError:
            if layout:
                raise
            # Joint names of the user's own are taken in the order of the body's landmarks.
            detections = table.read_detections(source, build_layout("mediapipe"))
    if not detections.layout:
        joint_count = detections.poses.shape[1] if detections.poses.ndim == 3 else 33
        if joint_count in _LAYOUT_BY_JOINT_COUNT:
            detections.layout = build_layout(_LAYOUT_BY_JOINT_COUNT[joint_count])
        elif not layout:
            raise InputError(
                f"{source}: it has {joint_count} joints, not MediaPipe's 33 (body), 21 (hand), "
                "42 (two hands) or 75 (body and hands); give --layout"
            )
    return detections


def _is_recording(path: Path) -> bool:
    return _find_frames(read_json(path)) is not None


def _find_frames(content: Any) -> list[Any] | None:
    """Return the frames of a recording, or None if `content` is a single frame."""
    if isinstance(content, dict):
        if content and all(key.removeprefix("frame_").isdecimal() for key in content):
            return [
                {"frame": int(key.removeprefix("frame_"))} | _wrap_landmarks(frame)
                for key, frame in content.items()
            ]
        content = next((content[key] for key in ("frames", "data") if key in content), None)
    return content if content and not _is_landmark(content[0]) else None


def _is_landmark(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], int | float)
    return isinstance(value, dict) and "x" in value


def _wrap_landmarks(frame: Any) -> dict[str, Any]:
    is_keyed_by_part = isinstance(frame, dict) and not any(map(_is_landmark, frame.values()))
    return frame if is_keyed_by_part else {"landmarks": frame}


def _normalize_keys(frame: Any) -> dict[str, Any]:
    return {
        "".join(word for word in split_words(key) if word not in _KEY_SUFFIXES): value
        for key, value in _wrap_landmarks(frame).items()
    }


def _read_json(source: Source) -> Detections:
    content = None if source.frame_files else read_json(source.path)
    if source.frame_files:
        entries = []

        def read_frame(path: Path) -> list[Pose]:
            entries.append(_normalize_keys(read_json(path)))
            return _parse_frame(source, entries[-1])

        detections = read_series(source, CONTENT_TYPE, read_frame)
    else:
        entries = list(map(_normalize_keys, _find_frames(content) or [content]))
        frame_numbers = [entry.get("frame", index) for index, entry in enumerate(entries)]
        frames = [_parse_frame(source, entry) for entry in entries]
        detections = build_detections(source, frames, frame_numbers, int(min(frame_numbers) == 1))
    keys = {key for entry in entries for key in entry}
    used_keys = {"frame", "lefthand", "righthand", *[key for key in _BODY_KEYS if key in keys][:1]}
    time_key = next((key for key in _TIME_KEYS if key in keys), "")
    times = np.array([entry.get(time_key) for entry in entries if time_key])
    is_numeric = times.dtype.kind in "if" and len(times) == detections.frame_count > 1
    title = "ms" if time_key.endswith("ms") else ""
    if is_numeric and (np.diff(times) > 0).all() and (unit := infer_time_unit(title, times)):
        detections.timestamps = (times - times[0]) * unit
        used_keys.add(time_key)
    detections.notes += describe_unused("key", sorted(keys - used_keys - {""}))
    if isinstance(content, dict) and isinstance(fps := content.get("fps"), int | float) and fps > 0:
        detections.fps = fps / detections.frame_step
    return _select_channels(detections) if len(detections.poses) else detections


def _parse_frame(source: Source, entry: dict[str, Any]) -> list[Pose]:
    body_key = next((key for key in _BODY_KEYS if key in entry), None)
    bodies = [] if body_key is None else _parse_landmark_lists(source, entry[body_key])
    if not {"lefthand", "righthand"} & entry.keys():
        if body_key is None and entry.keys() - {"frame", *_TIME_KEYS}:
            raise ValueError(f'a frame has no "landmarks", only {", ".join(entry)}')
        return list(map(Pose, bodies))
    parts = [] if body_key is None else bodies[:1] or [np.full((33, 4), np.nan)]
    for key in ("lefthand", "righthand"):
        hands = _parse_landmark_lists(source, entry.get(key))
        parts += hands[:1] or [np.full((HAND_JOINT_COUNT, 4), np.nan)]
    return [Pose(np.concatenate(parts))]


def _parse_landmark_lists(source: Source, value: Any) -> list[np.ndarray]:
    """Return a (joints, 4) array for each list of landmarks, with NaN for an absent channel."""
    if isinstance(value, dict) and "landmark" in value:  # a protobuf message
        value = value["landmark"]
    if not value:
        return []
    if isinstance(value, dict):  # by name or number
        order, _ = order_joints(source, list(value), None)
        value = [list(value.values())[index] for index in order]
    if not _is_landmark(value[0]):
        return [points for item in value for points in _parse_landmark_lists(source, item)]
    rows = [
        [point["x"], point["y"], point.get("z"), point.get("visibility")]
        if isinstance(point, dict)
        else [*point, None, None][:4]
        for point in value
    ]
    return [np.array(rows, float)]


def _select_channels(detections: Detections) -> Detections:
    poses = detections.poses
    has_z, has_score = ~np.isnan(poses[..., 2:]).all((0, 1))
    if has_score and poses.shape[1] == 75:
        fill_hand_scores(poses)
    return replace(
        detections, poses=poses[..., [True, True, has_z, has_score]], dims=2 + int(has_z)
    )
