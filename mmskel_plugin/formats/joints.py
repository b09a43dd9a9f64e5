"""Resolving a source's layout: its joints and the meaning of its channels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from mmskel_plugin.errors import MAX_JOINTS, InputError, check_limit
from mmskel_plugin.formats.holistic import ROW_WIDTHS, order_numbered_parts, split_holistic_rows
from mmskel_plugin.formats.text import read_json, wrap_parse_errors
from mmskel_plugin.skeleton.channels import infer_dims
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import LAYOUTS, build_layout, find_layouts_by_joint_count

LAYOUT_HINT = f"give --layout, as a layout file or one of {', '.join(LAYOUTS)}"
_SYNONYMS = {"footindex": "bigtoe", "midhip": "pelvis"}
# The names that a tool uses instead of a layout's own.
_ALTERNATIVE_NAMES = {
    "nturgb+d": {  # Kinect SDK 2
        "pelvis": "spine_base",
        "spine": "spine_mid",
        "upper_neck": "neck",
        "neck": "spine_shoulder",
    },
    "ucla": {"pelvis": "hip_center", "neck": "shoulder_center"},  # Kinect SDK 1
    "h36m": {  # MMPose
        "pelvis": "root",
        "left_ankle": "left_foot",
        "right_ankle": "right_foot",
        "neck": "thorax",
        "upper_neck": "neck_base",
    },
    "hands": {"left_hand_wrist": "left_wrist", "right_hand_wrist": "right_wrist"},
}
# MediaPipe's rows: the body with 2 to 5 channels, one hand, two hands, and the body with both.
_SHAPE_BY_ROW_WIDTH = {
    joint_count * channel_count: (joint_count, channel_count)
    for joint_count, channel_count in [
        (33, 2),
        (33, 3),
        (33, 4),
        (33, 5),
        (21, 3),
        (42, 3),
        (75, 3),
    ]
}
_SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}


def load_layout(name_or_file: str | Path) -> Layout:
    if name_or_file in LAYOUTS:
        return build_layout(str(name_or_file))
    path = Path(name_or_file)
    if not path.is_file():
        raise InputError(f"{path}: no such layout; {LAYOUT_HINT}")
    with wrap_parse_errors(path, "a layout"):
        return Layout.from_dict(read_json(path), path)


def resolve_layout(
    source: object,
    poses: np.ndarray,
    declared: Layout | None,
    requested: Layout | None,
    dims: int | None,
) -> Layout:
    """Return the layout of (poses, joints, channels). The source states `declared`, and the user
    `requested`."""
    joint_count, channel_count = poses.shape[1:]
    if channel_count not in (2, 3, 4):
        raise InputError(
            f"{source}: a joint has {channel_count} values, not 2 or 3 coordinates and "
            "at most one score"
        )
    if dims and channel_count - dims not in (0, 1):
        raise InputError(
            f"{source}: a joint has {channel_count} values, which does not fit {dims}D"
        )
    if (
        declared
        and requested
        and declared.name != requested.name
        and {declared.name, requested.name} <= {*LAYOUTS}
    ):
        raise InputError(
            f"{source}: its joints are those of {declared.name}, not of {requested.name}"
        )
    candidate = requested or declared or next(iter(find_layouts_by_joint_count(joint_count)), None)
    dims = dims or {2: 2, 4: 3}.get(channel_count) or infer_dims(poses, candidate)
    layout = requested or declared or _guess_layout(source, joint_count, dims)
    if len(layout.joints) != joint_count:
        raise InputError(
            f"{source}: it has {joint_count} joints, but the layout {layout.name} has "
            f"{len(layout.joints)}"
        )
    return replace(layout, dims=dims or layout.dims)


def _guess_layout(source: object, joint_count: int, dims: int | None) -> Layout:
    candidates = find_layouts_by_joint_count(joint_count)
    if len(candidates) > 1 and dims:
        candidates = [layout for layout in candidates if layout.dims == dims]
    if len(candidates) != 1:
        names = " or ".join(layout.name for layout in candidates)
        reason = "fit no built-in layout"
        if candidates:
            reason = f"could be {names}, because the third channel may be z or a score"
        raise InputError(f"{source}: its {joint_count} joints {reason}; {LAYOUT_HINT}")
    return candidates[0]


def find_row_shape(width: int, layout: Layout | None) -> tuple[int, int] | None:
    """Return the (joints, channels) shape of a row of `width` unnamed values, if it is known."""
    if layout and width / len(layout.joints) in (2, 3, 4):
        return len(layout.joints), width // len(layout.joints)
    if width in ROW_WIDTHS:
        return 75, 4
    shape = _SHAPE_BY_ROW_WIDTH.get(width)
    return shape if shape and (not layout or len(layout.joints) == shape[0]) else None


def split_rows(
    source: object, rows: np.ndarray, layout: Layout | None
) -> tuple[np.ndarray, Layout | None, list[str]]:
    """Convert (frames, unnamed values) to poses. Return them, the layout if the width identifies
    it, and notes."""
    width = rows.shape[1]
    if not (shape := find_row_shape(width, layout)):
        if layout is None:
            raise InputError(f"{source}: its rows of {width} values name no joints; {LAYOUT_HINT}")
        raise InputError(
            f"{source}: a row has {width} values, not 2, 3 or 4 for each of the "
            f"{len(layout.joints)} joints of {layout.name}"
        )
    if shape[0] * shape[1] != width:
        notes = ["did not use the face landmarks"] if width > min(ROW_WIDTHS) else []
        return split_holistic_rows(rows), build_layout("mediapipe_hands"), notes
    poses, notes = remove_presence(rows.reshape(len(rows), *shape))
    return poses, None, notes


def remove_presence(array: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Reduce MediaPipe's (x, y, z, visibility, presence) to four channels, with a note."""
    if array.shape[-2:] not in ((33, 5), (21, 5)):
        return array, []
    return array[..., :4], ["did not use the fifth channel, MediaPipe's presence"]


def split_words(name: str) -> list[str]:
    """Split a name into lower-case tokens: 'LShoulder_2 X' gives l, shoulder, 2, x."""
    spaced_name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"\d+|[^\W\d_]+", spaced_name.lower())


def order_joints(
    source: object, names: Sequence[str], layout: Layout | None, allow_gaps: bool = False
) -> tuple[list[int], Layout | None]:
    """Return the index in `names` of each layout joint, and the layout if the names identify it.
    With `allow_gaps`, an absent joint has index -1."""
    index_by_name = {_normalize_joint_name(name): index for index, name in enumerate(names)}
    for candidate in [layout] if layout else find_layouts_by_joint_count(len(names)):
        for aliases in ({}, _ALTERNATIVE_NAMES.get(candidate.name, {})):
            order = [
                _find_joint(index_by_name, aliases.get(joint, joint)) for joint in candidate.joints
            ]
            match_count = len(set(order) - {-1})
            if len(index_by_name) == len(names) and (
                match_count == len(order) or allow_gaps and match_count == len(names)
            ):
                return order, candidate
    is_custom = layout and layout.name not in LAYOUTS and len(layout.joints) == len(names)
    if not is_custom and (
        parts := order_numbered_parts(["".join(split_words(name)) for name in names])
    ):
        return parts
    matches = [match for name in names if (match := re.fullmatch(r"(\D*)(\d+)(\D*)", name))]
    index_by_number = {int(match[2]): index for index, match in enumerate(matches)}
    if len(index_by_number) == len(names) and len({(match[1], match[3]) for match in matches}) == 1:
        numbers: Sequence[int] = sorted(index_by_number)
        if allow_gaps and not (layout and len(layout.joints) == len(names)):
            check_limit(source, "joints", numbers[-1] - numbers[0], MAX_JOINTS)
            numbers = range(numbers[0], numbers[-1] + 1)
        return [index_by_number.get(number, -1) for number in numbers], None
    if layout is None:
        raise InputError(
            f"{source}: its {len(names)} joints ({', '.join(names[:3])}, ...) are not those of a "
            f"built-in layout; {LAYOUT_HINT}"
        )
    # Unknown names are taken in file order, unless a known name is at a different index.
    for index, joint in enumerate(layout.joints):
        if len(names) == len(layout.joints) and _find_joint(index_by_name, joint) not in (
            index,
            -1,
        ):
            raise InputError(
                f"{source}: its joints have neither the names nor the order of {layout.name}: "
                f"{joint} should be at index {index}, where the file has {names[index]}"
            )
    return list(range(len(names))), None


def _find_joint(index_by_name: dict[str, int], joint: str) -> int:
    """Return the index of `joint` or -1. A name in one letter case, such as "rwrist", has no word
    boundary, so each spelling of the side is tried."""
    side, body_part = _split_side(joint)
    spellings = (side + body_part, side[:1] + body_part, body_part + side, body_part + side[:1])
    return next((index_by_name[name] for name in spellings if name in index_by_name), -1)


def _normalize_joint_name(name: str) -> str:
    return "".join(_split_side(name))


@lru_cache(maxsize=4096)
def _split_side(name: str) -> tuple[str, str]:
    words = [word for word in split_words(name) if word != "finger"]
    body_part = "".join(word for word in words if word not in _SIDES)
    side = "".join(_SIDES[word] for word in words if word in _SIDES)
    return side, _SYNONYMS.get(body_part, body_part)
