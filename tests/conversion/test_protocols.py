import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from mmskel_plugin.cli.main import main
from mmskel_plugin.conversion.inspection import inspect_data
from mmskel_plugin.conversion.protocols import build_ntu_plan
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.formats.sources import Source
from tests.formats.samples import build_kinetics_json, format_ntu, generate_person, write_file


def convert_and_open(format, source, output_path, *options):
    assert main(["convert", format, *map(str, [source, "--out", output_path, *options])]) == 0
    return open_data(output_path)


def get_split_members(store):
    return {name: [store[n].name for n in clips] for name, clips in store.splits.items()}


@pytest.mark.parametrize(
    ("only_60", "sizes"),
    [
        (True, {"xsub": (40091, 16487), "xview": (37646, 18932)}),
        (False, {"xsub": (63026, 50919), "xview": (37646, 18932), "xset": (54468, 59477)}),
    ],
)
def test_ntu_splits_have_published_sizes(shared_data, only_60, sizes):
    names = [line[:20] for line in (shared_data / "ntu/clip_lengths.csv").read_text().split()[1:]]
    plan = build_ntu_plan([Source(name, Path(f"{name}.skeleton")) for name in names], only_60)
    counts = Counter(split for entry in plan.entries for split in entry.splits)
    assert counts == plan.published_sizes and len(counts) == 2 * len(sizes)
    assert {name: (counts[f"{name}_train"], counts[f"{name}_val"]) for name in sizes} == sizes


def test_ntu_labels_splits_and_skip_list(tmp_path):
    first, second, ntu120_name = (
        "S001C001P001R001A001",
        "S002C002P003R001A060",
        "S018C001P045R001A120",
    )
    skipped_name, empty, invalid_name = (
        "S001C002P005R002A008",
        "S001C003P001R001A002",
        "S001C001P001R001A121",
    )
    for seed, name in enumerate([first, second, ntu120_name, skipped_name, invalid_name]):
        poses = generate_person(25, seed=seed, dims=3, score=False) / 100
        write_file(tmp_path / "raw" / f"{name}.skeleton", format_ntu([{1: pose} for pose in poses]))
    write_file(tmp_path / "raw" / f"{empty}.skeleton", format_ntu([{}, {}]))
    skip = write_file(
        tmp_path / "skip.txt", f"302 of the samples are faulty.\r\n\r\n{skipped_name}\r\n"
    )
    store = convert_and_open("ntu", tmp_path / "raw", tmp_path / "out", "--skip", skip)
    assert get_split_members(store) == {
        "xsub_train": [first, ntu120_name],
        "xsub_val": [second],
        "xview_train": [second],
        "xview_val": [first],
        "xset_train": [second, ntu120_name],
        "xset_val": [first],
    }
    assert store.index["label"].tolist() == [0, 59, 119] and len(set(store.classes)) == 120
    assert store[1].label == "walking apart from each other"
    problems = "\n".join(store.problems)
    assert (
        "xsub_train has 2, not 63,026" in problems
        and empty in problems
        and invalid_name in problems
    )
    store = convert_and_open("ntu", tmp_path / "raw", tmp_path / "out", "--skip", skip, "--ntu60")
    assert (len(store), len(store.classes), len(store.splits)) == (2, 60, 4)


def test_kinetics_uses_split_directories_and_label_files(tmp_path):
    for split, clips in {"train": {"a": "zumba", "b": "archery"}, "val": {"c": "zumba"}}.items():
        table = {"empty": {"has_skeleton": True, "label": "yoga", "label_index": 0}}
        for name, label in clips.items():
            table[name] = {"has_skeleton": True, "label": label, "label_index": len(label)}
            content = build_kinetics_json(generate_person(18, seed=ord(name))[:, None], "unknown")
            write_file(tmp_path / f"raw/kinetics_{split}/{name}.json", content)
        write_file(tmp_path / f"raw/kinetics_{split}/empty.json", build_kinetics_json([]))
        write_file(tmp_path / f"raw/kinetics_{split}_label.json", table)
    store = convert_and_open("kinetics", tmp_path / "raw", tmp_path / "out")
    assert store.classes == ["yoga", "zumba", "archery"]
    assert store.index["label"].tolist() == [1, 2, 1]
    assert {name: list(clips) for name, clips in store.splits.items()} == {
        "train": [0, 1],
        "val": [2],
    }
    assert len(store.problems) == 2 and "empty.json: no valid pose" in store.problems[0]


def test_real_kinetics_clip_is_converted(shared_data, tmp_path):
    store = convert_and_open("kinetics", shared_data / "kinetics/kinetics_val", tmp_path / "out")
    assert (len(store.classes), list(store.splits), store.index["label"][0]) == (400, ["val"], 129)
    assert store[0].keypoints.shape == (2, 189, 18, 3)
    np.testing.assert_allclose(store[0].keypoints[0, 0, 0], [0.491, 0.22, 0.641])


def test_real_ucla_has_95_leaked_clips(shared_data, tmp_path):
    store = convert_and_open("ucla", shared_data / "nw-ucla", tmp_path / "out")
    summary = inspect_data(store)
    assert [summary["splits"][name] for name in ("train", "test", "test_clean")] == [1020, 464, 369]
    splits = get_split_members(store)
    leaked = [name for name in splits["test"] if name.startswith(("a02", "a03"))]
    assert summary["twins"] == {"test": leaked} and "95 clips identical" in summary["problems"][0]
    assert set(splits["test_clean"]) == set(splits["test"]) - set(leaked)
    content = json.loads((shared_data / f"nw-ucla/all_sqe/{store[700].name}.json").read_text())
    np.testing.assert_allclose(store[700].keypoints[0], content["skeletons"], rtol=1e-6)
    assert store.index["label"][700] == content["label"] - 1


def test_real_sbu_folds_match_published_pairs(shared_data, tmp_path):
    store = convert_and_open("sbu", shared_data / "sbu", tmp_path / "out")
    splits = get_split_members(store)
    for fold, pairs in enumerate(json.loads((shared_data / "sbu/folds.json").read_text()), 1):
        train, test = splits[f"fold{fold}_train"], splits[f"fold{fold}_test"]
        assert {name[:6] for name in test} == set(pairs) and len({*train, *test}) == 282
        assert {name[:6] for name in train}.isdisjoint(pairs)
    assert splits["test"] == splits["fold1_test"] and not store.problems
