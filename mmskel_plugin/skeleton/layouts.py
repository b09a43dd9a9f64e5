"""The built-in layouts. A body part has one name in all of them, so joints map by name."""

from itertools import pairwise
from typing import Any

from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.layout import Layout


def _define_layout(name: str, dims: int, center: str, joints: str, chains: str) -> Layout:
    """`chains` is a comma-separated list of joint paths; `*` expands to "left" and "right"."""
    expanded_chains = (
        chain.replace("*", side) for chain in chains.split(",") for side in ("left", "right")
    )
    bones = dict.fromkeys(bone for chain in expanded_chains for bone in pairwise(chain.split()))
    return Layout.from_dict(
        {"name": name, "joints": joints.split(), "bones": bones, "center": center, "dims": dims}
    )


_KINECT_LIMBS = """
    left_shoulder left_elbow left_wrist left_hand right_shoulder right_elbow right_wrist right_hand
    left_hip left_knee left_ankle left_foot right_hip right_knee right_ankle right_foot"""
_KINECT_CHAINS = """
    pelvis spine neck, neck *_shoulder *_elbow *_wrist *_hand, pelvis *_hip *_knee *_ankle *_foot"""
_OPENPOSE_ARMS = "right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist"
_OPENPOSE_LEGS_AND_FACE = """
    right_hip right_knee right_ankle left_hip left_knee left_ankle
    right_eye left_eye right_ear left_ear"""

_COCO_JOINTS = """
    nose left_eye right_eye left_ear right_ear left_shoulder right_shoulder left_elbow right_elbow
    left_wrist right_wrist left_hip right_hip left_knee right_knee left_ankle right_ankle"""
_FINGERS = [
    "thumb_cmc thumb_mcp thumb_ip thumb_tip",
    *(
        f"{name}_mcp {name}_pip {name}_dip {name}_tip"
        for name in ("index", "middle", "ring", "pinky")
    ),
]
HAND_JOINT_COUNT = 21  # in the order that MediaPipe and OpenPose share

_HAND = _define_layout(
    "hand",
    3,
    "wrist",
    " ".join(["wrist", *_FINGERS]),
    ",".join(f"wrist {finger}" for finger in _FINGERS),
)


def _append_hands(spec: dict[str, Any], links: list[tuple[str, str]]) -> Layout:
    """Append the left hand, then the right, to a layout's dict, with `links` as extra bones."""
    joints, bones = list(spec["joints"]), [*spec["bones"], *links]
    for side in ("left", "right"):
        names = [f"{side}_hand_wrist", *(f"{side}_{joint}" for joint in _HAND.joints[1:])]
        joints += names
        bones += [(names[start], names[end]) for start, end in _HAND.bones]
    spec = {key: value for key, value in spec.items() if key != "mirror"}
    return Layout.from_dict(spec | {"joints": joints, "bones": bones})


_BUILT_IN_LAYOUTS = [
    _define_layout(
        "nturgb+d",
        3,
        "neck",
        f"""pelvis spine upper_neck head {_KINECT_LIMBS} neck
        left_hand_tip left_thumb right_hand_tip right_thumb""",
        f"{_KINECT_CHAINS}, neck upper_neck head, *_hand *_hand_tip, *_hand *_thumb",
    ),
    _define_layout(
        "ucla",
        3,
        "spine",
        f"pelvis spine neck head {_KINECT_LIMBS}",
        f"{_KINECT_CHAINS}, neck head",
    ),
    _define_layout(
        "sbu",
        3,
        "spine",
        """head neck spine left_shoulder left_elbow left_hand right_shoulder right_elbow right_hand
        left_hip left_knee left_foot right_hip right_knee right_foot""",
        "spine neck head, neck *_shoulder *_elbow *_hand, spine *_hip *_knee *_foot",
    ),
    _define_layout(
        "openpose",
        2,
        "neck",
        f"nose neck {_OPENPOSE_ARMS} {_OPENPOSE_LEGS_AND_FACE}",
        """neck nose *_eye *_ear, neck *_shoulder *_elbow *_wrist,
        *_shoulder *_hip *_knee *_ankle""",
    ),
    _define_layout(
        "body25",
        2,
        "neck",
        f"""nose neck {_OPENPOSE_ARMS} pelvis {_OPENPOSE_LEGS_AND_FACE}
        left_big_toe left_small_toe left_heel right_big_toe right_small_toe right_heel""",
        """neck nose *_eye *_ear, neck *_shoulder *_elbow *_wrist,
        neck pelvis *_hip *_knee *_ankle *_big_toe *_small_toe, *_ankle *_heel""",
    ),
    _define_layout(
        "coco",
        2,
        "nose",
        _COCO_JOINTS,
        """nose *_eye *_ear, nose *_shoulder *_elbow *_wrist,
        *_shoulder *_hip *_knee *_ankle""",
    ),
    _define_layout(
        "h36m",
        3,
        "pelvis",
        """pelvis right_hip right_knee right_ankle left_hip left_knee left_ankle spine neck
        upper_neck head left_shoulder left_elbow left_wrist right_shoulder right_elbow
        right_wrist""",
        """pelvis spine neck upper_neck head, neck *_shoulder *_elbow *_wrist,
        pelvis *_hip *_knee *_ankle""",
    ),
    _define_layout(
        "mediapipe",
        3,
        "nose",
        """nose left_eye_inner left_eye left_eye_outer right_eye_inner right_eye right_eye_outer
        left_ear right_ear left_mouth right_mouth left_shoulder right_shoulder left_elbow
        right_elbow left_wrist right_wrist left_pinky right_pinky left_index right_index
        left_thumb right_thumb left_hip right_hip left_knee right_knee left_ankle right_ankle
        left_heel right_heel left_big_toe right_big_toe""",
        """nose *_eye_inner *_eye *_eye_outer *_ear, nose *_mouth, left_shoulder right_shoulder,
        nose *_shoulder *_elbow *_wrist *_pinky, *_wrist *_index, *_wrist *_thumb,
        left_hip right_hip, *_shoulder *_hip *_knee *_ankle *_heel, *_ankle *_big_toe""",
    ),
    _define_layout(
        "mpi",
        2,
        "chest",
        f"""head neck {_OPENPOSE_ARMS} right_hip right_knee right_ankle
        left_hip left_knee left_ankle chest""",
        "chest neck head, neck *_shoulder *_elbow *_wrist, chest *_hip *_knee *_ankle",
    ),
    _define_layout(
        "halpe26",
        2,
        "hip",
        f"""{_COCO_JOINTS} head neck hip left_big_toe right_big_toe left_small_toe right_small_toe
        left_heel right_heel""",
        """hip neck head, neck nose *_eye *_ear, neck *_shoulder *_elbow *_wrist,
        hip *_hip *_knee *_ankle *_big_toe, *_ankle *_small_toe, *_ankle *_heel""",
    ),
    _HAND,
    _append_hands(
        {"name": "hands", "joints": [], "bones": [], "center": "right_hand_wrist"},
        [("left_hand_wrist", "right_hand_wrist")],
    ),
]
_BUILT_IN_LAYOUTS += [
    _append_hands(
        body.to_dict() | {"name": f"{body.name}_hands"},
        [(f"{side}_wrist", f"{side}_hand_wrist") for side in ("left", "right")],
    )
    for body in _BUILT_IN_LAYOUTS
    if body.name in ("openpose", "body25", "mediapipe")
]

LAYOUTS = {layout.name: layout for layout in _BUILT_IN_LAYOUTS}


def find_layouts_by_joint_count(joint_count: int) -> list[Layout]:
    """Return the built-in layouts with `joint_count` joints. Their `dims` are all different."""
    return [layout for layout in _BUILT_IN_LAYOUTS if len(layout.joints) == joint_count]


def register_layout(layout: Layout) -> None:
    """Make `layout.name` valid wherever a layout is named, as in `graph_cfg=dict(layout=...)`."""
    if LAYOUTS.setdefault(layout.name, layout) != layout:
        raise InputError(f"another layout is already registered as {layout.name!r}")


def build_layout(layout: str | dict[str, Any] | Layout) -> Layout:
    """Build from a registered name, a layout file's content, or MMAction2's layout dict."""
    if isinstance(layout, Layout):
        return layout
    if not isinstance(layout, str):
        return Layout.from_dict(layout)
    if layout not in LAYOUTS:
        raise InputError(f"no layout is named {layout!r}; registered are: {', '.join(LAYOUTS)}")
    return LAYOUTS[layout]
