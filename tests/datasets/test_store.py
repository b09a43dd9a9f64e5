import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.formats.samples import write_file

STORED = Path(__file__).parents[1] / "stored"
COCO = LAYOUTS["coco"]
CLASSES = ["wave", "跳ぶ"]
CLIPS = [
    Clip("a", np.arange(1, 307, dtype=np.float32).reshape(2, 3, 17, 3) / 8, "跳ぶ"),
    Clip("β/2", np.arange(1, 103, dtype=np.float32).reshape(1, 2, 17, 3) / 4, "wave"),
]
SPLITS = {"train": ["β/2", "a"], "val": [], "test": ["a"]}


def write_sample_data(path, clips=CLIPS):
    write_data(path, clips, COCO, CLASSES, SPLITS, fps=25)
    return path


def assert_matches_sample_data(store):
    assert (store.layout, store.classes, store.fps, store.channels) == (COCO, CLASSES, 25, 3)
    assert not store.guessed and len(store) == 2
    assert {name: [store[n].name for n in clips] for name, clips in store.splits.items()} == SPLITS
    for clip_index, clip in enumerate(CLIPS):
        assert store[clip_index].label == clip.label
        np.testing.assert_array_equal(store[clip_index].keypoints, clip.keypoints, strict=True)
    rows = np.concatenate([clip.keypoints.reshape(-1, 17, 3) for clip in CLIPS])
    np.testing.assert_array_equal(store.frames[4:7], rows[4:7])


@pytest.mark.parametrize("name", ["data", "data.pkl"])
def test_round_trip_and_store_pickling(tmp_path, name):
    store = open_data(write_sample_data(tmp_path / name))
    assert_matches_sample_data(store)
    serialized = pickle.dumps(store)
    assert len(serialized) < 400
    assert_matches_sample_data(pickle.loads(serialized))
    with pytest.raises(InputError, match="no split 'dev'.*train, val, test"):
        store.split("dev")


@pytest.mark.parametrize("name", ["store_v1", "annotations_v1.pkl"])
def test_version_1_files_open(name):
    assert_matches_sample_data(open_data(STORED / name))


@pytest.mark.parametrize(
    "file", ["frames.f32", "index.npy", "names.npy", "split0.npy", "meta.json"]
)
def test_truncated_or_missing_file_is_reported(tmp_path, file):
    path = write_sample_data(tmp_path / "data") / file
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(InputError, match=f"{file}.*truncated"):
        open_data(path.parent)
    path.unlink()
    with pytest.raises(InputError, match=f"{file}|neither a store"):
        open_data(path.parent)


def test_invalid_version_label_and_path_are_rejected(tmp_path):
    meta = write_sample_data(tmp_path / "data") / "meta.json"
    content = json.loads(meta.read_text())
    for change, expected_message in [
        ({"version": 3}, "format 3 is newer.*upgrade"),
        ({"version": "1"}, "must be an integer"),
        ({"classes": ["a"]}, "inconsistent"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            open_data(write_file(meta, content | change).parent)
    with pytest.raises(InputError, match="no such data set"):
        open_data(tmp_path / "nothing.pkl")


@pytest.mark.parametrize("name", ["data", "data.pkl"])
@pytest.mark.parametrize(
    ("clip", "expected_message"),
    [
        (Clip("c", np.ones((1, 2, 25, 3)), "wave"), "shape"),
        (Clip("c", np.ones((1, 2, 17, 2)), "wave"), "shape"),
        (Clip("a", np.ones((1, 2, 17, 3)), "wave"), "same name"),
        (Clip("c", np.ones((1, 2, 17, 3)), "run"), "'run'"),
    ],
)
def test_failed_write_preserves_existing_data(tmp_path, name, clip, expected_message):
    path = write_sample_data(tmp_path / name)
    with pytest.raises(InputError, match=expected_message):
        write_sample_data(path, [*CLIPS, clip])
    assert_matches_sample_data(open_data(path))
    assert list(tmp_path.iterdir()) == [path]


def test_only_store_directory_is_replaced(tmp_path):
    path = write_sample_data(write_sample_data(tmp_path / "data", CLIPS[::-1]))
    assert_matches_sample_data(open_data(path))
    unrelated_file = write_file(path / "thesis.tex", "user content")
    for target in (path, tmp_path, unrelated_file):
        with pytest.raises(InputError, match="not replaced"):
            write_sample_data(target)
    assert unrelated_file.read_text() == "user content"
