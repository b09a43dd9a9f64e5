"""Kinetics-Skeleton, as ST-GCN's authors published it: one JSON file a clip."""

import numpy as np

from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.text import read_json
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout


def read_detections(source: Source, layout: Layout | None) -> Detections:
    content = read_json(source.path)
    frames = content["data"] or [{"frame_index": 1, "skeleton": []}]
    poses_by_frame = [[_parse_pose(person) for person in frame["skeleton"]] for frame in frames]
    frame_numbers = [frame["frame_index"] for frame in frames]
    label = content.get("label")
    return Detections.from_frames(
        source,
        poses_by_frame,
        frame_numbers,
        dims=2,
        label=label if isinstance(label, str) else None,
    )


def _parse_pose(person: dict[str, list[float]]) -> np.ndarray:
    return np.array([person["pose"][0::2], person["pose"][1::2], person["score"]], float).T
