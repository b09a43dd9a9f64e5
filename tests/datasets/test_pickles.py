import os
import pickle
import tracemalloc
from collections import OrderedDict, defaultdict

import numpy as np
import pytest
from mmaction.datasets import PoseDataset

from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.formats.samples import build_annotation, generate_person, write_file, write_pickle


def write_and_open(tmp_path, clips, split=None, protocol=2):
    content = {"split": split or {}, "annotations": clips}
    return open_data(write_pickle(tmp_path / "a.pkl", content, protocol))


@pytest.mark.parametrize("protocol", range(6))
def test_all_protocols_memory_orders_and_byte_orders_load(tmp_path, protocol):
    base = generate_person(25, dims=3, score=False)[None].repeat(2, 0) / 100
    shuffled = np.ascontiguousarray(base.transpose(3, 1, 2, 0)).transpose(3, 1, 2, 0)
    arrays = [base.astype("f2"), base.astype(">f4"), np.asfortranarray(base), shuffled, base[:, :1]]
    clips = [
        build_annotation(f"c{n}", np.int64(n), keypoint=array) for n, array in enumerate(arrays)
    ]
    clips[0] = OrderedDict(clips[0], img_shape=np.array([1080, 1920]))
    split = defaultdict(list, train=np.array(["c3", "c1"]), val=np.array(["c0"], object))
    store = write_and_open(tmp_path, clips, split, protocol)
    for clip_index, array in enumerate(arrays):
        np.testing.assert_array_equal(store[clip_index].keypoints, array.astype("f4"))
    assert [list(indices) for indices in store.splits.values()] == [[3, 1], [0]]
    assert (store.layout.name, store.guessed) == ("nturgb+d", {"layout", "classes"})


def test_numpy_1_pickle_loads(tmp_path):
    clip = build_annotation("a", np.int64(3))
    content = pickle.dumps([clip], 2).replace(b"numpy._core.", b"numpy.core.")
    assert b"numpy.core.multiarray" in content
    store = open_data(write_file(tmp_path / "a.pkl", content))
    np.testing.assert_array_equal(store[0].keypoints, clip["keypoint"])
    with pytest.raises(InputError, match="a.pkl: there is no split 'train'.*none"):
        store.split("train")


@pytest.mark.parametrize("protocol", [2, 4])
def test_opening_does_not_copy_arrays(tmp_path, protocol):
    clips = [
        build_annotation(f"c{n}", 0, keypoint=np.ones((2, 200, 25, 3), "f2")) for n in range(400)
    ]
    path = write_pickle(tmp_path / "a.pkl", clips, protocol)
    tracemalloc.start()
    store = open_data(path)
    allocated_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert store[399].keypoints.all() and allocated_bytes < path.stat().st_size / 10


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_pickle_with_forbidden_global_is_rejected(tmp_path, protocol):
    class CodeExecutionPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for label in (CodeExecutionPayload(), np.array([CodeExecutionPayload()])):
        with pytest.raises(InputError, match="a.pkl.*would run code.*mkdir"):
            write_and_open(tmp_path, [build_annotation("a", label)], protocol=protocol)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("labels", "classes", "indices"),
    [
        ([1, 4], ["0", "1", "2", "3", "4"], [1, 4]),
        (["2", 1.0], ["0", "1", "2"], [2, 1]),
        (["wave", "jump"], ["jump", "wave"], [1, 0]),
    ],
)
def test_one_based_sparse_and_text_labels_are_encoded(tmp_path, labels, classes, indices):
    store = write_and_open(
        tmp_path, [build_annotation(f"c{n}", label) for n, label in enumerate(labels)]
    )
    assert (store.classes, store.index["label"].tolist()) == (classes, indices)


def test_missing_joints_empty_clip_and_wrong_frame_count_load(tmp_path):
    poses = generate_person()[None]
    raw_poses = poses.copy()
    raw_poses[0, 1, 2, 0], raw_poses[0, 3, 4, 2] = np.nan, 0
    poses[0, 1, 2], poses[0, 3, 4] = 0, 0
    clips = [
        build_annotation(name, 0, keypoint=k[..., :2], keypoint_score=k[..., 2], img_shape=None)
        for name, k in [("a", raw_poses), (7, raw_poses[:0])]
    ]
    clips[0]["total_frames"], clips[1]["total_frames"] = None, 999
    store = write_and_open(tmp_path, clips)
    np.testing.assert_allclose(store[0].keypoints, poses, rtol=1e-6)
    np.testing.assert_array_equal(store[1].keypoints, np.zeros((1, 12, 17, 3)))
    assert store.layout == LAYOUTS["coco"] and store[1].name == "7"


@pytest.mark.parametrize(
    ("invalid_entry", "split", "expected_message"),
    [
        (build_annotation("c", 0), {"train": ["a", "x"]}, "'train' names 1 unknown clip.*'x'"),
        (build_annotation(None, 0), None, "annotation 2.*name"),
        (build_annotation("a", 0), None, "duplicate clip name 'a'"),
        (build_annotation("c", None), None, "'c'.*label is missing"),
        (build_annotation("c", -1), None, "'c'.*negative"),
        (build_annotation("c", [1, 2]), None, "label is not a single"),
        (build_annotation("c", 10**9), None, "classes exceeds the limit"),
        (build_annotation("c", 0, keypoint=None), None, "'c' is not an array"),
        (build_annotation("c", 0, keypoint=np.ones((1, 4, 17, 3))), None, "'c'.*17.*25"),
        (build_annotation("c", 0, keypoint_score=np.ones((1, 4, 25))), None, "keypoint_score"),
    ],
)
def test_invalid_entry_is_reported(tmp_path, invalid_entry, split, expected_message):
    with pytest.raises(InputError, match=f"a.pkl.*{expected_message}"):
        write_and_open(
            tmp_path, [build_annotation("a", 0), build_annotation("b", 1), invalid_entry], split
        )


def test_pose_dataset_reads_written_pickle(tmp_path):
    clips = [Clip(f"c{n}", generate_person(seed=n)[None], "ab"[n % 2]) for n in range(4)]
    write_data(tmp_path / "a.pkl", clips, LAYOUTS["coco"], ["a", "b"], {"val": ["c1", "c2"]})
    steps = [{"type": "mmaction.PoseDecode"}, {"type": "mmaction.FormatGCNInput", "num_person": 1}]
    dataset = PoseDataset(str(tmp_path / "a.pkl"), steps, split="val")
    assert [item["label"] for item in dataset] == [1, 0]
    np.testing.assert_allclose(dataset[0]["keypoint"][0], clips[1].keypoints, rtol=1e-6)
