"""Batches of clips, hands and holistic rows in arrays, and PYSKL's compressed pickles."""

import numpy as np
import pytest

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.annotations import read_annotations
from mmskel_plugin.formats.catalog import find_sources
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.formats.samples import (
    assert_close,
    generate_person,
    parse_sources,
    write_npy,
    write_pickle,
)

# (clips, people, frames, joints, channels)
CLIPS = np.float32(
    [
        [generate_person(25, 9, dims=3, score=False, seed=2 * clip + person) for person in range(2)]
        for clip in range(2)
    ]
)
PADDED_CLIPS = np.pad(CLIPS, [(0, 0), (0, 0), (0, 13), (0, 0), (0, 0)])


def assert_clips_equal(clips, expected):
    expected_poses = [clip.swapaxes(0, 1).reshape(-1, *clip.shape[2:]) for clip in expected]
    assert_close([detections.poses for _, detections in clips], expected_poses)


@pytest.mark.parametrize(
    "batch", [PADDED_CLIPS, CLIPS[:, :, np.arange(22) % 9]], ids=["zeros", "repeats"]
)
def test_stgcn_array_is_labelled_and_unpadded(tmp_path, batch):
    write_npy(tmp_path / "val_data_joint.npy", batch.transpose(0, 4, 2, 3, 1))
    write_pickle(tmp_path / "val_label.pkl", (["a.skeleton", "b.skeleton"], [22, 23]))
    clips = parse_sources("npy", tmp_path)
    assert_clips_equal(clips, CLIPS)
    assert [(source.name, source.label, source.split) for source, _ in clips] == [
        ("val_data_joint/a", "22", "val"),
        ("val_data_joint/b", "23", "val"),
    ]
    assert find_sources("npy", tmp_path)[1] == []
    with pytest.raises(InputError, match="bones or motion"):
        parse_sources("npy", write_npy(tmp_path / "val_data_bone.npy", batch))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_ctrgcn_archive_gives_labels_and_splits(tmp_path, save):
    rows, labels = PADDED_CLIPS.swapaxes(1, 2).reshape(2, -1, 150), np.eye(60)[[22, 23]]
    path = tmp_path / "NTU60_CS.npz"
    save(path, x_train=rows[:1], y_train=labels[:1], x_test=rows[1:], y_test=labels[1:], seed=0)
    clips = parse_sources("npy", path)
    assert_clips_equal(clips, CLIPS)
    assert [(source.label, source.split) for source, _ in clips] == [
        ("22", "train"),
        ("23", "test"),
    ]
    assert clips[0][1].notes == ["did not use 1 array: seed"]
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="NTU60_CS.npz.*truncated"):
        parse_sources("npy", path)


def test_bodies_at_one_position_require_batch_format(tmp_path):
    batch = np.stack([generate_person(seed=seed) for seed in range(5)])
    path = write_npy(tmp_path / "X.npy", batch)
    with pytest.raises(InputError, match="5 bodies.*may be clips.*npy_batch"):
        parse_sources("npy", path)
    assert_clips_equal(parse_sources("npy_batch", path), batch[:, None])
    write_npy(tmp_path / "y.npy", np.array([*"aabbc"]))
    assert [source.label for source, _ in parse_sources("npy", tmp_path)] == [*"aabbc"]
    batch[..., 0] += 100 * np.arange(5)[:, None, None]
    assert_clips_equal(parse_sources("npy", write_npy(tmp_path / "a.npy", batch)), batch[None])


def test_ambiguous_clip_takes_dims_from_its_batch(tmp_path):
    batch = CLIPS[:, 0] / 1000
    batch[1, ..., 2] -= 1
    clips = parse_sources("npy_batch", write_npy(tmp_path / "a.npy", batch))
    assert [detections.dims for _, detections in clips] == [3, 3]


def test_clips_named_x_and_y_are_not_batch_and_labels(tmp_path):
    for name in "xy":
        write_npy(tmp_path / f"{name}.npy", generate_person())
    assert [source.name for source, _ in parse_sources("npy", tmp_path)] == ["x", "y"]


def test_ntu_txt2npy_dict_is_read_without_running_code(tmp_path):
    content = {"njoints": 25, "skel_body0": CLIPS[0, 0], "skel_body1": CLIPS[0, 1]}
    path = write_npy(tmp_path / "a.skeleton.npy", content)
    assert_clips_equal(parse_sources("npy", path), CLIPS[:1])
    with pytest.raises(InputError, match="would run code"):
        parse_sources("npy", write_npy(path, content | {"function": print}))


@pytest.mark.parametrize(
    ("joint_count", "name"), [(21, "hand"), (42, "hands"), (75, "mediapipe_hands")]
)
def test_hand_rows_have_built_in_layout(tmp_path, joint_count, name):
    poses = generate_person(joint_count, dims=3, score=False)
    ((_, detections),) = parse_sources(
        "mediapipe", write_npy(tmp_path / "a.npy", poses.reshape(12, -1))
    )
    assert_close(detections.poses, poses)
    assert detections.layout == LAYOUTS[name]


def test_presence_channel_is_dropped_with_note(tmp_path):
    poses = generate_person(33, dims=3)
    path = write_npy(tmp_path / "a.npy", np.dstack([poses, np.ones((12, 33))]))
    ((_, detections),) = parse_sources("mediapipe", path)
    assert_close(detections.poses, poses)
    assert "presence" in detections.notes[0]


def test_holistic_frame_files_are_one_clip(tmp_path):
    poses = generate_person(75, dims=3)
    poses[:, 33:, 3], poses[1, 33:54] = 1, 0
    for frame, pose in enumerate(poses):
        row = np.concatenate([pose[:33].ravel(), np.ones(468 * 3), pose[33:, :3].ravel()])
        write_npy(tmp_path / "hello/0" / f"{frame}.npy", row)
    for layout, expected in [(None, poses), ("mediapipe", poses[:, :33]), ("hands", poses[:, 33:])]:
        ((source, detections),) = parse_sources("mediapipe", tmp_path, LAYOUTS.get(layout))
        assert_close(detections.poses, expected)
        assert (source.name, detections.layout.name) == ("hello/0", layout or "mediapipe_hands")


def test_compressed_pickle_matches_decompress_pose(tmp_path):
    from mmaction.datasets.transforms import DecompressPose

    entry = {
        "frame_dir": "a",
        "label": 0,
        "total_frames": 9,
        "keypoint": generate_person().astype(np.float16),
        "frame_inds": np.int16([0, 0, 1, 1, 2, 4, 4, 5, 5, 6, 7, 7]),
    }
    (clip,) = read_annotations(write_pickle(tmp_path / "a.pkl", [entry])).clips
    expected = DecompressPose(squeeze=False)(entry)
    assert_close(clip.load_keypoints()[..., :2], expected["keypoint"])
    assert_close(clip.load_keypoints()[..., 2], expected["keypoint_score"])
    assert clip.dims == 2


def test_pickle_with_score_like_third_channel_requires_layout(tmp_path):
    entry = {"frame_dir": "a", "label": 0, "keypoint": generate_person()[None] / (640, 480, 1)}
    annotations = read_annotations(write_pickle(tmp_path / "a.pkl", [entry]))
    with pytest.raises(InputError, match="may be z or a score"):
        annotations.infer_layout()
    assert annotations.infer_layout(LAYOUTS["coco"]).dims == 2
