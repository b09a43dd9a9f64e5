"""Poses that consist of a body and two hands. The joint order is body, left hand, right hand."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import HAND_JOINT_COUNT, build_layout

HANDS_JOINT_COUNT = 2 * HAND_JOINT_COUNT
# MediaPipe Holistic as one row: 33 x (x, y, z, visibility), optionally 468 or 478 face landmarks
# x (x, y, z), and two hands of 21 x (x, y, z).
ROW_WIDTHS = (258, 1662, 1692)
_PART_PATTERN = re.compile(
    r"(?:(?P<body>pose|body)|(?P<face>face)|(?P<left>lefthand|handleft|lhand|left|lh|l)"
    r"|(?P<right>righthand|handright|rhand|right|rh|r))(?:landmarks?|lm)?(?P<number>\d{1,3})"
)
_LAYOUT_BY_BODY_COUNT = {18: "openpose_hands", 25: "body25_hands", 33: "mediapipe_hands"}


def split_holistic_rows(rows: np.ndarray) -> np.ndarray:
    """Convert (frames, one of ROW_WIDTHS) to (frames, 75, 4), without the face."""
    poses = np.zeros((len(rows), 33 + HANDS_JOINT_COUNT, 4))
    poses[:, :33] = rows[:, : 33 * 4].reshape(-1, 33, 4)
    poses[:, 33:, :3] = rows[:, -HANDS_JOINT_COUNT * 3 :].reshape(-1, HANDS_JOINT_COUNT, 3)
    fill_hand_scores(poses)
    return poses


def fill_hand_scores(poses: np.ndarray) -> None:
    """MediaPipe scores the body but not the hands. Give each detected hand joint a score of 1."""
    hands = poses[:, -HANDS_JOINT_COUNT:]
    if not (hands[..., -1] > 0).any():
        hands[..., -1] = np.nan_to_num(hands[..., :-1]).any(-1)


def order_numbered_parts(names: Sequence[str]) -> tuple[list[int], Layout] | None:
    """For names such as "pose11" and "lefthand0", return the index in `names` of each layout joint
    (-1 if absent) and the layout. Return None unless all names are such, of several parts."""
    indices: dict[str, dict[int, int]] = {}  # by part and landmark number
    for index, name in enumerate(names):
        if not (match := _PART_PATTERN.fullmatch(name)):
            return None
        part = next(part for part, text in match.groupdict().items() if text)
        indices.setdefault(part, {})[int(match["number"])] = index
    if len(indices) < 2:
        return None
    first_number = min(min(numbers) for numbers in indices.values())
    body_count = len(indices.get("body", ()))
    if body_count and body_count not in _LAYOUT_BY_BODY_COUNT:
        body_count = 33
    counts = {"body": body_count, "left": HAND_JOINT_COUNT, "right": HAND_JOINT_COUNT}
    layout_name = _LAYOUT_BY_BODY_COUNT.get(body_count, "hands")
    if not {"left", "right"} & indices.keys():
        counts, layout_name = {"body": body_count}, layout_name.removesuffix("_hands")
    order = [
        indices.get(part, {}).get(first_number + joint, -1)
        for part, count in counts.items()
        for joint in range(count)
    ]
    return order, build_layout(layout_name)


def select_requested_part(detections: Detections, requested: Layout | None) -> Detections:
    """Keep only the body, or only the hands, if `requested` has that number of joints."""
    declared = detections.layout
    if not (requested and declared and declared.name.endswith("_hands") and len(detections.poses)):
        return detections
    body_count = len(declared.joints) - HANDS_JOINT_COUNT
    if len(requested.joints) == body_count:
        joints, name = slice(body_count), declared.name.removesuffix("_hands")
    elif len(requested.joints) == HANDS_JOINT_COUNT:
        joints, name = slice(body_count, None), "hands"
    else:
        return detections
    return replace(detections, poses=detections.poses[:, joints], layout=build_layout(name))
