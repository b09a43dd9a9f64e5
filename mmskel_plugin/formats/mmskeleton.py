"""MMSkeleton's custom data set: one JSON file a clip, with "info", "annotations", "category_id"."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmskel_plugin.errors import MAX_FRAMES, check_limit
from mmskel_plugin.formats.frames import Pose, build_detections
from mmskel_plugin.formats.sources import Source, expand_sources, list_file_sources
from mmskel_plugin.formats.text import read_bytes, read_json
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout

CONTENT_TYPE = "an MMSkeleton clip"
_CHANNEL_ORDER = ("x", "y", "z", "score", "visibility")


def find_sources(
    directory: Path, directory_names: tuple[str, ...], files: Sequence[str]
) -> list[Source]:
    return expand_sources(
        list_file_sources(directory, directory_names, files), CONTENT_TYPE, _add_label
    )


def _add_label(source: Source) -> list[Source]:
    match = re.search(rb'"category_id"\s*:\s*(\d+)', read_bytes(source.path))  # -1 is unlabelled
    return [replace(source, label=match[1].decode()) if match else source]


def read_detections(source: Source, layout: Layout | None) -> Detections:
    content = read_json(source.path)
    info, annotations = content["info"], content["annotations"]
    channels = info["keypoint_channels"]
    channel_indices = [channels.index(name) for name in _CHANNEL_ORDER if name in channels]
    frame_indices = [int(annotation["frame_index"]) for annotation in annotations]
    if min(frame_indices, default=0) < 0:
        raise ValueError(f'"frame_index" must be >= 0, got {min(frame_indices)}')
    frame_count = max(int(info["num_frame"]), max(frame_indices, default=0) + 1)
    check_limit(source, "frames", frame_count, MAX_FRAMES)
    frames: list[list[Pose]] = [[] for _ in range(frame_count)]
    # "id" only numbers the people within a frame.
    for frame_index, annotation in zip(frame_indices, annotations, strict=True):
        keypoints = np.array(annotation["keypoints"], float)[:, channel_indices]
        frames[frame_index].append(Pose(keypoints, annotation.get("person_id")))
    width, height = map(int, info["resolution"])
    return build_detections(
        source,
        frames,
        range(frame_count),
        dims=2 + ("z" in channels),
        image_shape=(height, width) if min(height, width) > 0 else None,
    )
