"""OpenPose's --write_json output: one file for each frame and camera."""

from functools import partial
from pathlib import Path

import numpy as np

from mmskel_plugin.formats.frames import Pose, read_series
from mmskel_plugin.formats.holistic import HANDS_JOINT_COUNT
from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.text import describe_unused, read_json
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import HAND_JOINT_COUNT, LAYOUTS

CONTENT_TYPE = "OpenPose output"
_LAYOUT_BY_JOINT_COUNT = {15: "mpi", 18: "openpose", 25: "body25"}
_HAND_KEYS = ("hand_left_keypoints", "hand_right_keypoints")


def read_detections(source: Source, layout: Layout | None) -> Detections:
    keys: set[str] = set()
    detections = read_series(source, CONTENT_TYPE, partial(_read_frame, layout=layout, keys=keys))
    detections.dims = 2
    if not len(detections.poses):
        return detections
    name = _LAYOUT_BY_JOINT_COUNT.get(detections.poses.shape[1] - HANDS_JOINT_COUNT, "")
    used_keys = {"person_id", "pose_keypoints"}
    if keys.intersection(_HAND_KEYS) and f"{name}_hands" in LAYOUTS:
        name += "_hands"
        used_keys.update(_HAND_KEYS)
    else:
        detections.poses = detections.poses[:, :-HANDS_JOINT_COUNT]
    detections.layout = LAYOUTS.get(name)
    detections.notes += describe_unused("key", sorted(keys - used_keys))
    return detections


def _read_frame(path: Path, layout: Layout | None, keys: set[str]) -> list[Pose]:
    """Return each body followed by its two hands, and add the non-empty keys to `keys`."""
    poses = []
    for entry in read_json(path)["people"]:
        # Releases before 1.3 have no "_2d" suffix.
        person = {key.removesuffix("_2d"): value for key, value in entry.items()}
        keys.update(key for key, value in person.items() if value)
        if not (body := person["pose_keypoints"]):
            continue
        joint_counts = [len(layout.joints)] if layout else _LAYOUT_BY_JOINT_COUNT
        channel_count = 2 if len(body) / 2 in joint_counts else 3  # some ports write no scores
        hands = [person.get(key) or [0] * HAND_JOINT_COUNT * channel_count for key in _HAND_KEYS]
        keypoints = np.array(body + hands[0] + hands[1], float).reshape(-1, channel_count)
        person_id = int(np.ravel(person.get("person_id", -1))[0])
        poses.append(Pose(keypoints, person_id if person_id >= 0 else None))
    return poses
