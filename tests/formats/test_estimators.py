"""The variants of the pose estimators' JSON and text output."""

import numpy as np
import pytest

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.catalog import guess_format
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.formats import samples
from tests.formats.samples import assert_close, generate_person, parse_sources, write_file

POSES = generate_person()
OTHER_POSES = generate_person(center=(900, 200), seed=1)


def parse_single_clip(format, path, layout=None):
    assert guess_format(path) == format
    ((_, detections),) = parse_sources(format, path, layout)
    return detections


@pytest.mark.parametrize(
    ("joint_count", "score", "name"), [(15, True, "mpi"), (18, False, "openpose")]
)
def test_openpose_layout_follows_value_count(tmp_path, joint_count, score, name):
    poses = generate_person(joint_count, score=score)
    detections = parse_single_clip("openpose", samples.write_openpose(tmp_path, poses[:, None]))
    assert_close(detections.poses, poses)
    assert detections.layout.name == name


def test_openpose_hands_follow_body(tmp_path):
    poses = generate_person(67)
    poses[3, 25:46] = 0
    for frame, pose in enumerate(poses):
        parts = {"pose": pose[:25], "hand_left": pose[25:46], "hand_right": pose[46:], "face": pose}
        person = {
            f"{key}_keypoints_2d": part[part.any(1)].ravel().tolist() for key, part in parts.items()
        }
        write_file(tmp_path / f"v_{frame:012}_keypoints.json", {"people": [person]})
    detections = parse_single_clip("openpose", tmp_path)
    assert_close(detections.poses, poses)
    assert detections.layout.name == "body25_hands"
    assert detections.notes == ["did not use 1 key: face_keypoints"]
    assert_close(parse_single_clip("openpose", tmp_path, LAYOUTS["body25"]).poses, poses[:, :25])


def test_openpose_views_are_clips_of_one_recording(tmp_path):
    views = [generate_person(25, seed=seed) for seed in range(3)]
    for suffix, poses in zip(("", "_1", "_2"), views, strict=True):
        samples.write_openpose(tmp_path, poses[:, None], f"v_{{:012}}_keypoints{suffix}.json")
    clips = parse_sources("openpose", tmp_path)
    assert_close([detections.poses for _, detections in clips], views)
    assert [(source.name, source.recording) for source, _ in clips] == [
        (f"v_view{index}", "v") for index in range(3)
    ]


def test_mmpose_image_files_are_one_clip_with_boxes(tmp_path):
    for frame, entry in enumerate(samples.build_mmpose_json(POSES[:, None])):
        box = {"bbox": [[frame, 0, 640, 480]], "bbox_score": 0.5}
        write_file(tmp_path / f"{frame:06}.json", [entry["instances"][0] | box])
    detections = parse_single_clip("mmpose", tmp_path)
    assert_close(detections.poses, POSES)
    assert_close([*detections.boxes[7], detections.box_scores[7]], [7, 0, 640, 480, 0.5])


def test_mmpose_layout_is_connected_and_uses_flip_pairs(tmp_path):
    joints = ["nose", "left_wrist", "face-0", "face-1", "left_hand_root", "left_thumb1"]
    meta = {
        "dataset_name": "coco_wholebody",
        "keypoint_id2name": dict(enumerate(joints)),
        "skeleton_links": [[0, 1], [4, 5]],
        "flip_pairs": [[3, 2], [2, 3]],
    }
    content = samples.build_mmpose_json(generate_person(6)[:, None], meta)
    layout = parse_single_clip("mmpose", write_file(tmp_path / "a.json", content)).layout
    assert (layout.center, layout.mirror) == (0, ((2, 3),))
    assert layout.find_parents() == [0, 0, 0, 0, 1, 4]


@pytest.mark.parametrize("track_ids", [([0.0], [0.0]), (2, 1)])
def test_alphapose_results(tmp_path, track_ids):
    results = [
        {"image_id": f"{frame}.jpg", "keypoints": poses[frame].ravel().tolist(), "idx": track_id}
        for frame in sorted({*range(12)} - {5}, key=str)
        for poses, track_id in zip((POSES, OTHER_POSES), track_ids, strict=True)
    ]
    detections = parse_single_clip("alphapose", write_file(tmp_path / "a.json", results))
    assert_close(detections.poses[1::2], np.delete(OTHER_POSES, 5, 0))
    assert detections.frame_count == 12
    assert (detections.ids is None) == (track_ids[0] == track_ids[1])


def test_mmskeleton_clip(tmp_path):
    info = {"resolution": [1280, 720], "num_frame": 15, "keypoint_channels": ["y", "x", "score"]}
    annotations = [
        {"frame_index": frame, "id": 0, "person_id": None, "keypoints": pose[:, [1, 0, 2]].tolist()}
        for frame, pose in enumerate(POSES, 2)
    ]
    path = write_file(
        tmp_path / "a.json", {"info": info, "annotations": annotations, "category_id": 4}
    )
    detections = parse_single_clip("mmskeleton", path)
    assert_close(detections.poses, POSES)
    assert (detections.frames[0], detections.frame_count, detections.image_shape) == (
        2,
        15,
        (720, 1280),
    )
    assert parse_sources("mmskeleton", path)[0][0].label == "4"


def build_landmarks(pose):
    return [
        dict(zip(("x", "y", "z", "visibility"), joint, strict=False)) for joint in pose.tolist()
    ]


MEDIAPIPE_CONTAINERS = {
    "frames": lambda frames: [
        {"frame": index, "landmarks": frame} for index, frame in enumerate(frames)
    ],
    "lists": lambda frames: frames,
    "tasks": lambda frames: {"frames": [{"poseLandmarks": [frame]} for frame in frames]},
    "keyed": lambda frames: {str(index): frame or None for index, frame in enumerate(frames)},
}


@pytest.mark.parametrize("container", MEDIAPIPE_CONTAINERS)
def test_mediapipe_json(tmp_path, container):
    poses = generate_person(33, dims=3)
    frames = [build_landmarks(pose) if index != 3 else [] for index, pose in enumerate(poses)]
    path = write_file(tmp_path / "a.json", MEDIAPIPE_CONTAINERS[container](frames))
    detections = parse_single_clip("mediapipe", path)
    assert_close(detections.poses, np.delete(poses, 3, 0))
    assert (detections.frame_count, detections.layout.name) == (12, "mediapipe")


def test_mediapipe_holistic_json_frames(tmp_path):
    poses = generate_person(75, dims=3)
    poses[:, 33:54], poses[:, 54:, 3] = np.nan, 1
    for frame, pose in enumerate(poses):
        content = {
            "pose_landmarks": build_landmarks(pose[:33]),
            "left_hand_landmarks": None,
            "right_hand_landmarks": build_landmarks(pose[54:, :3]),
        }
        write_file(tmp_path / f"{frame}.json", content)
    detections = parse_single_clip("mediapipe", tmp_path)
    assert_close(np.nan_to_num(detections.poses), np.nan_to_num(poses))


def test_yolo_nested_lists(tmp_path):
    frames = [[pose.tolist()] for pose in POSES]
    frames[0], frames[4] = [], [[]]
    detections = parse_single_clip("yolo", write_file(tmp_path / "a.json", frames))
    assert_close(detections.poses, np.delete(POSES, [0, 4], 0))
    assert detections.frame_count == 12


@pytest.mark.parametrize("last_score", [0.8, 1])  # an integer could be a track id
def test_yolo_other_joint_count_requires_layout(tmp_path, last_score):
    poses = generate_person(12)
    poses[:, -1, 2] = last_score
    for frame, pose in enumerate(poses, 101):
        write_file(tmp_path / f"v_{frame}.txt", samples.format_yolo_line(pose))
    with pytest.raises(InputError, match="36 values.*--layout"):
        parse_single_clip("yolo", tmp_path)
    layout = Layout.from_dict({"num_node": 12, "inward": [(0, 1)], "center": 0})
    detections = parse_single_clip("yolo", tmp_path, layout)
    assert_close(detections.poses, poses)
    assert detections.first_frame == 100
