import os
import subprocess
import sys
import unicodedata
import zipfile

import numpy as np
import pytest

from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data
from tests.formats import samples
from tests.formats.samples import (
    build_annotation,
    format_csv,
    generate_person,
    write_classes,
    write_file,
    write_npy,
)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "clips"


@pytest.fixture
def run_convert(tmp_path, source):
    def run_command(*options, format="npy", source=source):
        return main(["convert", format, *map(str, [source, "--out", tmp_path / "out", *options])])

    return run_command


@pytest.fixture
def convert_and_open(run_convert, tmp_path):
    def open_converted(*options, **keywords):
        assert run_convert(*options, **keywords) == 0
        return open_data(tmp_path / "out")

    return open_converted


def get_split_names(store, split):
    return {store[clip_index].name for clip_index in store.split(split)}


def get_labels(store):
    return {store[clip_index].name: store[clip_index].label for clip_index in range(len(store))}


def test_class_directories_give_labels_and_seeded_stratified_split(source, convert_and_open):
    arrays = write_classes(source, ["2", "10", "挥手", unicodedata.normalize("NFD", "é")], clips=10)
    store = convert_and_open()
    assert store.classes == ["2", "10", "é", "挥手"]
    for clip in map(store.__getitem__, range(40)):
        assert clip.name.startswith(f"{clip.label}/")
        expected = arrays[unicodedata.normalize("NFD", clip.name)]
        np.testing.assert_allclose(clip.keypoints, [expected], rtol=1e-6)
    assert list(store.splits) == ["train", "test"]
    test_counts = np.bincount(store.index["label"][store.split("test")], minlength=4)
    assert test_counts.min() >= 1 and test_counts.max() <= 4
    assert sorted([*store.split("train"), *store.split("test")]) == list(range(40))
    assert (
        get_split_names(store, "test")
        == get_split_names(convert_and_open(), "test")
        != get_split_names(convert_and_open("--seed", 1), "test")
    )


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such a name")
def test_non_utf8_file_name_is_converted(source, convert_and_open):
    write_classes(source)
    write_npy(source / "wave" / os.fsdecode(b"caf\xe9.npy"), generate_person(seed=99))
    assert len(convert_and_open()) == 11


def test_split_directories_define_splits(source, convert_and_open, run_convert, capsys):
    write_classes(source / "Train", clips=2)
    write_npy(source / "validation/wave/v.npy", generate_person(seed=50))
    write_npy(source / "jump/test/t.npy", generate_person(seed=51))
    store = convert_and_open()
    assert store.classes == ["jump", "wave"] and len(store.split("train")) == 4
    assert (get_split_names(store, "val"), get_split_names(store, "test")) == (
        {"validation/wave/v"},
        {"jump/test/t"},
    )
    write_npy(source / "wave/stray.npy", generate_person())
    assert run_convert() == 1 and "stray.npy: it is in no split" in capsys.readouterr().err


@pytest.mark.parametrize(
    "table",
    [
        "name,label,split\na,1,train\nb,5,test\nc,10,val\n",
        "Labels, 2024\n\n;FILE NAME;Class ID;SET\n0;a.npy;1,0;Training\n1;b.mp4;5;TEST\n2;c;10;val",
        "split\tlabel\tpath\ntrain\t1\tC:\\clips\\a.npy\ntest\t5\t./b.npy\nval\t10\tclips/c.npy\n",
    ],
)
def test_labels_table_defines_labels_and_splits(source, convert_and_open, table):
    for seed, name in enumerate("abc"):
        write_npy(source / f"{name}.npy", generate_person(seed=seed))
    store = convert_and_open("--labels", write_file(source / "labels.csv", table))
    assert store.classes == ["1", "5", "10"] and get_labels(store) == {
        "a": "1",
        "b": "5",
        "c": "10",
    }
    assert [get_split_names(store, split) for split in ("train", "test", "val")] == [
        {"a"},
        {"b"},
        {"c"},
    ]


def test_headerless_labels_report_extra_and_missing_rows(source, convert_and_open, tmp_path):
    write_classes(source, clips=2)
    store = convert_and_open(
        "--labels", write_file(tmp_path / "l.txt", "wave0 a\nwave1 a\njump0 b\ngone b\n")
    )
    assert get_labels(store) == {"jump/jump0": "b", "wave/wave0": "a", "wave/wave1": "a"}
    assert "gone" in store.problems[0] and "jump1.npy" in store.problems[1]


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ("name,label\nx,a\n", "could be p/x or q/x"),
        ("name,label\np/x,a\np/x,b\n", "line 3: an earlier row differs"),
        ("name,label,split\np/x,a,later\n", "'later' is not train"),
        ("name,label\np/x,Wave\nq/x,wave\n", "differ only in case"),
        ("name,label\nr/x,a\n", "none of its rows"),
        ("what,ever,else\np/x,a,b\n", "no header"),
    ],
)
def test_ambiguous_labels_table_is_rejected(
    source, run_convert, tmp_path, capsys, table, expected_message
):
    for directory in "pq":
        write_npy(source / directory / "x.npy", generate_person())
    assert run_convert("--labels", write_file(tmp_path / "labels.csv", table)) == 1
    message = capsys.readouterr().err
    assert "labels.csv" in message and expected_message in message


def test_possible_subject_leak_is_reported(source, convert_and_open, tmp_path):
    write_classes(source, clips=1)
    for rows, problem in [
        ("name,subject\nwave0,Ann\njump0,\n", "no subject is given for jump/jump0"),
        ("name,subject,split\nwave0,Ann,train\njump0,Ann,test\n", "Ann is in more than one split"),
    ]:
        assert (
            problem
            in convert_and_open("--labels", write_file(tmp_path / "l.csv", rows)).problems[0]
        )


@pytest.mark.parametrize("column", ["subject", "recording"])
def test_subject_stays_in_one_split(source, convert_and_open, tmp_path, column):
    rows = [[name, int(name[-1]) // 2] for name in write_classes(source, clips=10)]
    store = convert_and_open(
        "--labels", write_file(tmp_path / "l.csv", format_csv([["clip", column], *rows]))
    )
    assert len(store.split("test")) == 4
    assert len({int(name[-1]) // 2 for name in get_split_names(store, "test")}) == 1


def test_windows_and_duplicates_stay_in_one_split(source, convert_and_open):
    arrays = write_classes(source, clips=3, frames=45)
    for name, array in arrays.items():
        write_npy(source / f"{name} copy.npy", array)
    for seed in range(3):
        store = convert_and_open("--window", 20, "--stride", 10, "--seed", seed)
        train, test = (
            {name[:10] for name in get_split_names(store, split)} for split in ("train", "test")
        )
        assert len(test) == 2 and train.isdisjoint(test)
    windows = {store[n].name: store[n].keypoints for n in range(len(store))}
    assert len(windows) == 12 * 4
    for start in (0, 10, 20, 30):
        expected = arrays["wave/wave1"][start : start + 20]
        np.testing.assert_allclose(windows[f"wave/wave1@{start}"], [expected], rtol=1e-6)


def test_single_recording_per_class_gives_no_test_split(source, convert_and_open):
    write_classes(source, clips=1, frames=100)
    store = convert_and_open("--window", 10)
    assert list(store.splits) == ["train"] and "no test split" in store.problems[0]


@pytest.mark.parametrize("jobs", [1, 2])
def test_invalid_files_are_reported_and_skipped(source, convert_and_open, capsys, jobs):
    arrays = write_classes(source, clips=40)
    write_npy(source / "jump/aaa_first.npy", generate_person(25))
    write_npy(source / "jump/no_pose.npy", np.zeros((9, 17, 3)))
    write_file(source / "notes/readme.npy", "not an array")
    write_file(source / "wave/zzz_cut.npy", (source / "wave/wave0.npy").read_bytes()[:-9])
    write_file(source / "wave/._wave0.npy", b"\0\5\26\7")
    zipfile.ZipFile(source / "backup.zip", "w").close()
    store = convert_and_open("--jobs", jobs)
    assert set(get_labels(store)) == set(arrays) and store.classes == ["jump", "wave"]
    for clip_index in range(80):
        np.testing.assert_allclose(
            store[clip_index].keypoints[0], arrays[store[clip_index].name], rtol=1e-6
        )
    message = capsys.readouterr().err
    for name in ("aaa_first", "no_pose", "readme", "zzz_cut", "._wave0", "backup.zip"):
        assert name in message
    assert len(store.problems) == 4


def test_failed_conversion_preserves_output(
    source, convert_and_open, run_convert, tmp_path, capsys
):
    write_classes(source)
    before = get_labels(convert_and_open())
    for path in list(source.rglob("*.npy"))[1:]:
        write_file(path, "")
    assert run_convert() == 1 and "9 of 10 recordings failed" in capsys.readouterr().err
    assert get_labels(open_data(tmp_path / "out")) == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clips", "out"]


def test_archived_or_unlabelled_source_is_rejected(source, run_convert, capsys):
    write_file(source / "clips.zip", "PK")
    assert run_convert() == 1 and "unpack" in capsys.readouterr().err
    write_npy(source / "a.npy", generate_person())
    assert run_convert() == 1 and "subdirectory for each class" in capsys.readouterr().err


def test_output_inside_source_is_excluded(source):
    write_classes(source)
    for _ in range(2):
        assert main(["convert", "npy", str(source), "--out", str(source / "out")]) == 0
    assert not open_data(source / "out").problems


def test_layout_dims_people_and_fps_options_apply(source, convert_and_open, tmp_path):
    spec = {"joints": ["a", "b", "c"], "bones": [["a", "b"], ["b", "c"]], "center": "b"}
    actor, stationary = (
        generate_person(3) / (640, 480, 1),
        generate_person(3, amplitude=0, center=(0, 0)) / (640, 480, 1),
    )
    write_npy(source / "wave/a.npy", [stationary, 0 * stationary, 0 * stationary, actor])
    layout = write_file(tmp_path / "layout.json", spec)
    store = convert_and_open("--layout", layout, "--dims", 2, "--people", 1, "--fps", 25)
    assert (store.layout.joints, store.layout.dims, store.fps) == (("a", "b", "c"), 2, 25)
    np.testing.assert_allclose(store[0].keypoints, [actor], rtol=1e-6)


def test_frame_directories_are_named_and_labelled(source, convert_and_open, tmp_path):
    samples.write_openpose(source / "wave/take", generate_person(18)[:, None])
    samples.write_openpose(source / "jump", generate_person(18, seed=1)[:, None])
    write_file(source / "wave/take/settings.json", {"fps": 30})
    store = convert_and_open(format="openpose")
    assert get_labels(store) == {"jump": "jump", "wave/take": "wave"}
    assert "settings.json" in store.problems[0]
    table = write_file(tmp_path / "l.csv", "name,label\ntake,a\njump,b\n")
    assert get_labels(convert_and_open("--labels", table, format="openpose")) == {
        "jump": "b",
        "wave/take": "a",
    }


def test_pickle_keeps_labels_and_splits_and_skips_invalid_entries(convert_and_open, tmp_path):
    clips = [build_annotation(f"c{n}", 1 + n % 2, seed=n) for n in range(10)]
    split = {"xsub_train": ["c0", "c1", "gone"], "xsub_val": ["c2"]}
    content = {
        "split": split,
        "annotations": [build_annotation(None, 0), build_annotation("x", None), *clips],
    }
    store = convert_and_open(
        format="pickle", source=samples.write_pickle(tmp_path / "a.pkl", content)
    )
    assert store.index["label"].tolist() == [1, 2] * 5 and store.guessed == {"layout", "classes"}
    assert get_split_names(store, "xsub_train") == {"c0", "c1"} and len(store.problems) == 3
    np.testing.assert_array_equal(store[3].keypoints, clips[3]["keypoint"])
    list_store = convert_and_open(
        format="pickle", source=samples.write_pickle(tmp_path / "b.pkl", clips)
    )
    assert store.has_official_splits and not list_store.has_official_splits
    assert 2 <= len(list_store.split("test")) == 10 - len(list_store.split("train")) <= 4


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms require a __main__ guard")
def test_parallel_conversion_runs_unguarded_script_once(source, tmp_path):
    expected = write_classes(source, clips=40)
    script = write_file(
        tmp_path / "script.py",
        "import sys, mmskel_command\n"
        "from mmskel_plugin.cli.main import main\n"
        "print('script started', flush=True)\n"
        "sys.exit(main(['convert', 'npy', 'clips', '--out', 'out', '--jobs', '2']))\n",
    )
    process = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("script started") == 1
    assert set(get_labels(open_data(tmp_path / "out"))) == set(expected)
