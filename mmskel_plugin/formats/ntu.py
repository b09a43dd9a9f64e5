"""NTU RGB+D's .skeleton files."""

import struct
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import replace

import numpy as np
import orjson

from mmskel_plugin.errors import MAX_FRAMES, MAX_PEOPLE, check_limit
from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.text import read_bytes
from mmskel_plugin.skeleton.clip import zero_missing_joints
from mmskel_plugin.skeleton.detections import Detections, group_indices_by_value
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import build_layout
from mmskel_plugin.skeleton.tracking import merge_track_fragments

JOINT_COUNT = 25
LINES_PER_BODY = 2 + JOINT_COUNT  # its id and state, its joint count, its joints
PREFIX_BYTES = 44  # the part of a joint line that contains x, y and z
SHORT_TRACK_FRAMES = 10
_TAIL_MASKS = 1 - np.tri(PREFIX_BYTES, dtype=np.uint8)  # row i marks the bytes after index i


class _Lines:
    """The non-blank lines of a file as offsets, which is faster than an object for each line."""

    def __init__(self, content: bytes) -> None:
        if b"\n" not in content:
            content = content.replace(b"\r", b"\n")
        self._content = content + b"\n".ljust(PREFIX_BYTES + 1, b"\0")
        self._buffer = np.frombuffer(self._content, np.uint8)
        ends = np.flatnonzero(self._buffer == ord("\n"))
        starts = np.concatenate([[0], ends[:-1] + 1])
        has_content = self._buffer[starts] > ord(" ")
        for index in np.flatnonzero(~has_content):
            has_content[index] = bool(content[starts[index] : ends[index]].strip())
        self.starts, self.ends = starts[has_content], ends[has_content]
        self._start_view, self._end_view = self.starts.data, self.ends.data  # fast scalar access

    def __getitem__(self, index: int) -> bytes:
        return self._content[self._start_view[index] : self._end_view[index]]

    def copy_prefixes(self, indices: np.ndarray) -> np.ndarray:
        """Return PREFIX_BYTES bytes from the start of each line. They may run into the next."""
        shape = (len(self._buffer) - PREFIX_BYTES + 1,)
        windows = np.ndarray(shape, f"V{PREFIX_BYTES}", self._content, strides=(1,))
        return windows[self.starts[indices]].view(np.uint8).reshape(-1, PREFIX_BYTES)


def read_detections(source: Source, layout: Layout | None) -> Detections:
    lines = _Lines(read_bytes(source.path).removeprefix(BOM_UTF8))
    line_count, frame_count = len(lines.starts), int(lines[0])
    check_limit(source, "frames", frame_count, MAX_FRAMES)
    if frame_count < 1:
        raise ValueError("it has no frames")
    body_starts, frames, ids = [], [], []
    id_by_text: dict[bytes, int] = {}  # keyed by text: Kinect's ids exceed float precision
    line_index = 1
    for frame in range(frame_count):
        body_count = int(lines[line_index]) if line_index < line_count else 1
        check_limit(source, "people in a frame", body_count, MAX_PEOPLE)
        line_index += 1
        if line_index + body_count * LINES_PER_BODY > line_count:
            raise ValueError(f"it is truncated in frame {frame + 1} of {frame_count}")
        for _ in range(body_count):
            if int(lines[line_index + 1]) != JOINT_COUNT:
                raise ValueError(f"a body in frame {frame + 1} does not have {JOINT_COUNT} joints")
            ids.append(id_by_text.setdefault(lines[line_index].split(None, 1)[0], len(id_by_text)))
            frames.append(frame)
            body_starts.append(line_index)
            line_index += LINES_PER_BODY
    if line_index < line_count:
        raise ValueError(f"it has extra lines after its {frame_count} declared frames")
    if not body_starts:
        return Detections(
            np.zeros(0), np.zeros(0, int), frame_count, layout=build_layout("nturgb+d"), dims=3
        )
    joint_lines = np.add.outer(body_starts, np.arange(2, LINES_PER_BODY)).ravel()
    if len(lines[int(joint_lines[-1])].split()) < len(lines[int(joint_lines[0])].split()):
        raise ValueError("it is truncated in its last line")
    check_limit(source, "body ids", len(id_by_text), MAX_PEOPLE)
    poses = _parse_coordinates(lines, joint_lines).reshape(-1, JOINT_COUNT, 3)
    detections = Detections(
        poses, np.array(frames), frame_count, np.array(ids), layout=build_layout("nturgb+d"), dims=3
    )
    return detections if len(id_by_text) == 1 else _remove_false_tracks(detections)


def _parse_coordinates(lines: _Lines, indices: np.ndarray) -> np.ndarray:
    """Parse the first three of each line's twelve numbers. Rewriting the line prefixes as one JSON
    list is much faster than np.loadtxt, the fallback for other number formats."""
    prefixes = lines.copy_prefixes(indices)
    is_space, row_starts = prefixes == ord(" "), np.arange(0, prefixes.size, PREFIX_BYTES)
    for _ in range(3):
        end = is_space.argmax(1)
        offsets = row_starts + end
        is_space.ravel()[offsets], prefixes.ravel()[offsets] = False, ord(",")
    is_tail = _TAIL_MASKS.take(end, 0)
    prefixes = prefixes * (1 - is_tail) + is_tail * ord(" ")
    if ((end > 0) & (end < (lines.ends - lines.starts)[indices])).all():
        with suppress(ValueError, struct.error):  # struct.pack is twice as fast as np.array
            numbers = orjson.loads(b"[" + prefixes.tobytes() + b"0]")
            return np.frombuffer(struct.pack(f"{3 * len(indices) + 1}d", *numbers))[:-1]
    return np.loadtxt([lines[index] for index in indices], usecols=(0, 1, 2), comments=None)


def _remove_false_tracks(detections: Detections) -> Detections:
    """Merge fragmented Kinect tracks and drop false ones. The label is not used, so that the number
    of people cannot leak it."""
    poses = zero_missing_joints(detections.poses, 3)
    detections = replace(detections, poses=poses).drop_empty_poses(3)
    assert detections.ids is not None
    # The data set authors' heuristic: furniture is too wide for its height.
    extent = np.ptp(np.ascontiguousarray(detections.poses.swapaxes(1, 2)), axis=2)
    is_wide = extent[:, 0] > 0.8 * extent[:, 1]
    detections = _select_tracks(
        detections,
        [rows for rows in group_indices_by_value(detections.ids) if is_wide[rows].mean() < 0.7],
    )
    assert detections.ids is not None
    ids = merge_track_fragments(
        detections.poses, detections.frames, detections.ids, 3
    )  # Kinect re-detects with a new id
    short_track_frames = min(SHORT_TRACK_FRAMES, detections.frame_count // 4)
    long_tracks = [rows for rows in group_indices_by_value(ids) if len(rows) > short_track_frames]
    return _select_tracks(replace(detections, ids=ids), long_tracks)


def _select_tracks(detections: Detections, tracks: list[np.ndarray]) -> Detections:
    """Select `tracks`. If there are none, keep all: the actor may be lying down."""
    return detections.select_poses(np.sort(np.concatenate(tracks))) if tracks else detections
