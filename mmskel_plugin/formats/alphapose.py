"""AlphaPose's alphapose-results.json: COCO's result format, one list of poses with image ids."""

import re
from typing import Any

import numpy as np

from mmskel_plugin.formats.frames import Pose, build_detections
from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.text import read_json
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout


def read_detections(source: Source, layout: Layout | None) -> Detections:
    return parse_results(source, read_json(source.path))


def parse_results(source: Source, results: list[dict[str, Any]]) -> Detections:
    poses_by_image: dict[str, list[Pose]] = {}
    for result in results:
        poses_by_image.setdefault(str(result["image_id"]), []).append(_parse_pose(result))
    frames = list(poses_by_image.values())
    # Without a tracker, "idx" is 0 for everybody.
    if any(len({pose.track_id for pose in poses}) < len(poses) for poses in frames):
        frames = [[pose._replace(track_id=None) for pose in poses] for poses in frames]
    matches = [re.search(r"(\d+)\D*$", image) for image in poses_by_image]
    frame_numbers = [int(match[1]) for match in matches if match]
    if len(frame_numbers) < len(frames):
        raise ValueError('an "image_id" has no frame number')
    return build_detections(source, frames, frame_numbers, dims=2)


def _parse_pose(result: dict[str, Any]) -> Pose:
    keypoints = np.array(result["keypoints"], float).reshape(-1, 3)
    track_ids = np.ravel(result.get("idx", [])).tolist()
    return Pose(keypoints, track_ids[0] if track_ids else None)
