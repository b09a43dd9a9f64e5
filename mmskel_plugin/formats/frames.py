"""Building detections from a list of frames, or from a file for each frame."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.sources import Source, get_frame_number
from mmskel_plugin.formats.text import wrap_parse_errors
from mmskel_plugin.skeleton.detections import Detections


class Pose(NamedTuple):
    keypoints: np.ndarray  # (joints, channels)
    track_id: Any = None
    box: Sequence[float] = (np.nan,) * 4  # left, top, right, bottom
    box_score: float = np.nan


def build_detections(
    source: Source,
    frames: Sequence[Sequence[Pose]],
    frame_numbers: Sequence[float],
    first_number: int = 0,
    **metadata: Any,
) -> Detections:
    """`first_number` is the number that the tool gives to a video's first frame."""
    order = sorted(range(len(frames)), key=frame_numbers.__getitem__)
    poses = [pose for index in order for pose in frames[index]]
    if len(shapes := {pose.keypoints.shape for pose in poses}) > 1:
        raise InputError(f"{source}: the poses differ in (joints, channels): {sorted(shapes)}")
    detections = Detections.from_frames(
        source,
        [[pose.keypoints for pose in frames[index]] for index in order],
        sorted(frame_numbers),
        [pose.track_id for pose in poses],
        **metadata,
    )
    detections.set_frame_origin(np.array(frame_numbers, float), first_number)
    boxes = np.array([pose.box for pose in poses], float)
    if not np.isnan(boxes).all():
        detections.boxes = boxes
        detections.box_scores = np.array([pose.box_score for pose in poses], float)
    return detections


def read_series(
    source: Source,
    content_type: str,
    read_frame: Callable[[Path], list[Pose]],
    first_number: int = 0,
) -> Detections:
    """Read frame files. An invalid file is an empty frame."""
    paths = [source.path / file for file in source.frame_files] or [source.path]
    frames, problems = [], []
    for path in paths:
        try:
            with wrap_parse_errors(path, content_type):
                frames.append(read_frame(path))
        except InputError as error:
            frames.append([])
            problems.append(str(error))
    if 2 * len(problems) > len(paths):
        raise InputError(problems[0])
    frame_numbers = list(map(get_frame_number, source.frame_files)) or [0]
    problems = [f"{problem} (treated as an empty frame)" for problem in problems]
    return build_detections(source, frames, frame_numbers, first_number, problems=problems)
