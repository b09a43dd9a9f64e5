import json
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from mmskel_plugin.cli.main import main
from mmskel_plugin.conversion.spans import TableSpan, Timeline, resolve_spans
from mmskel_plugin.datasets.store import open_data
from tests.formats.samples import (
    build_annotation,
    generate_person,
    write_file,
    write_npy,
    write_pickle,
)

PEOPLE = ["anna", "ben", "carl", "dora", "emil"]


@pytest.fixture
def convert(tmp_path):
    """Write the clips `names` that are absent, and convert; return the store, or None on error."""

    def convert_clips(names, *options, table=None, out="out"):
        for seed, name in enumerate(names):
            if not (path := tmp_path / "clips" / f"{name}.npy").exists():
                write_npy(path, generate_person(frames=24, seed=seed))
        if table:
            options += ("--labels", write_file(tmp_path / "labels.csv", table))
        arguments = [tmp_path / "clips", "--out", tmp_path / out, "--jobs", 1, *options]
        exit_status = main(["convert", "npy", *map(str, arguments)])
        return None if exit_status else open_data(tmp_path / out)

    return convert_clips


def get_splits(store):
    return {store[i].name: split for split, indices in store.splits.items() for i in indices}


def get_spans(store):
    return {
        store[index].name: [
            (start, end, store.classes[label])
            for start, end, label in store.get_spans(index)[["start", "end", "label"]].tolist()
        ]
        for index in range(len(store))
    }


def test_people_in_names_are_held_out_and_clips_keep_their_split(convert, capsys):
    names = [f"{c}/{person}_{take}" for c, person, take in product("xy", PEOPLE, (1, 2))]
    before = get_splits(convert(names))
    assert len({(name[2:5], split) for name, split in before.items()}) == 5
    assert set(before.values()) == {"train", "test"}
    assert "grouped by the person" in capsys.readouterr().err
    names.append("x/anna_3")
    assert before.items() < get_splits(convert(names, out="other")).items()
    names += [f"y/{person}_1" for person in ("fay", "gus", "hal", "ida", "jo", "kim")]
    assert before.items() < get_splits(convert(names)).items()


def test_existing_output_keeps_splits_of_renamed_clips(convert, tmp_path):
    before = get_splits(convert([f"{'xy'[n % 2]}/{n}" for n in range(20)]))
    for path in list((tmp_path / "clips").rglob("*.npy")):
        path.rename(path.with_stem(f"9{path.stem}9"))
    assert {n[:2] + n[3:-1]: split for n, split in get_splits(convert([])).items()} == before


def test_subject_directories_are_not_classes(convert, tmp_path, capsys):
    names = [f"Subject {n}/{label}/0{take}" for n, label, take in product("123", "AB", "12")]
    store = convert(names)
    assert store.classes == ["A", "B"] and len(store.split("test")) == 4
    assert len({store[index].name[:9] for index in store.split("test")}) == 1
    shutil.rmtree(tmp_path / "clips")
    assert convert(["Subject 1/a", "Subject 2/a"]) is None
    assert "'Subject 2' is a subject" in capsys.readouterr().err


@pytest.mark.parametrize("title", ["person", "Performer", "participant_id"])
def test_subject_column_ignores_case_and_unused_columns_are_named(convert, title):
    subjects = ["Anna", "anna", "ANNA", "Ben", "ben", "ben "]
    rows = "".join(f"clips/{n}.npy,{subject},7,{n % 2}\n" for n, subject in enumerate(subjects))
    store = convert("012345", table=f"path,{title},sequence_id,sign\n{rows}")
    assert store.split("test").tolist() in ([0, 1, 2], [3, 4, 5]) and store.classes == ["0", "1"]
    assert store.notes[0].endswith("unused columns: sequence_id")


def test_frame_rate_and_size_differ_by_recording(convert, tmp_path):
    points = generate_person() / (640, 480, 1)
    for name in "ab":
        write_npy(tmp_path / f"clips/{name}.npy", points)
    store = convert(
        [], "--layout", "coco", table="name,label,fps,size\na,x,15,640x480\nb,y,,100x200\n"
    )
    np.testing.assert_array_equal(store.get_frame_rates([0, 1]), [15, np.nan])
    assert store.fps is None and store[1].image_shape == (200, 100)
    np.testing.assert_allclose(store[0].keypoints[0], generate_person(), rtol=1e-5)


def test_input_pickle_is_not_overwritten(tmp_path, capsys):
    paths = [write_pickle(tmp_path / f"{name}.pkl", [build_annotation(name, 0)]) for name in "ab"]
    expected = paths[0].read_bytes()
    assert main(["convert", "pickle", str(tmp_path), "--out", str(paths[0])]) == 1
    assert "overwrite the input" in capsys.readouterr().err and paths[0].read_bytes() == expected


@pytest.mark.parametrize(
    "table",
    [
        "name,start,end,label\na,8,16,kick\na,16,20,fall\nb,0,5,kick\nb,3,10,kick\nc,,,\n",
        "Spans\n\nInput;Label;Start (s);End (s)\na.mp4;fall;1,6;2\na;kick;0,8;1,6\nb;kick;0;1\nc",
        "name\tfrom\tto\tevent\na\t0:00.8\t0:01.6\tkick\na\t1.6\t0:02\tfall\nb\t0\t1s\tkick\nc\t\t\t",
    ],
)
def test_spans_table_stores_whole_recordings(convert, table, tmp_path, capsys):
    store = convert("abc", "--fps", 10, table=table, out="a.pkl")
    expected = {"a": [(8, 16, "kick"), (16, 20, "fall")], "b": [(0, 10, "kick")], "c": []}
    assert get_spans(store) == expected and store.index["frames"].tolist() == [24] * 3
    assert main(["convert", "pickle", str(tmp_path / "a.pkl"), "--out", str(tmp_path / "b")]) == 0
    assert get_spans(open_data(tmp_path / "b")) == expected
    capsys.readouterr()
    assert main(["inspect", str(tmp_path / "b"), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)["spans"]
    assert summary["count"] == 3 and summary["idle_share"] == pytest.approx(50 / 72)


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ("a,0,9,x\na,8,12,y", "line 3: 'y' overlaps 'x' of line 2"),
        ("a,24,30,x", "line 2: start 24 is past the end of a"),
        ("a,5,5,x", "line 2: end 5 must be after"),
        ("a,1.5,3,x", "line 2: expected a frame number"),
        ("a,0:01,0:02,x", "frame rate of a is unknown"),
        ("a,1,,x", "needs a start and an end"),
        ("a,1,2,", "the span has no label"),
        ("a,,,", "no converted recording has a labelled span"),
        ("a,1,2,x,train\na,3,4,x,test", "line 3: an earlier row differs"),
        ("a,1,2,x,train,Ann\nb,3,4,x,test,ann", "subject Ann is in more than one split"),
    ],
)
def test_invalid_span_is_refused(convert, rows, expected_message, capsys, tmp_path):
    assert convert("ab", table=f"name,start,end,label,split,subject\n{rows}\n") is None
    assert expected_message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_span_end_is_clamped_and_named(convert):
    store = convert("a", table="name,start,end,label\na,20,30,x\n")
    assert get_spans(store) == {"a": [(20, 24, "x")]}
    assert "line 2: end 30 is past the end of a" in store.problems[0]


def test_spans_of_different_people_may_overlap(convert, tmp_path):
    people = [generate_person(frames=24), generate_person(frames=24, seed=1, center=(900, 240))]
    write_npy(tmp_path / "clips/a.npy", people)
    store = convert([], table="input,start,end,person,label\na,0,9,0,x\na,4,12,1,y\n")
    assert store.get_spans(0)["person"].tolist() == [0, 1]


def test_span_without_its_person_is_named(convert, tmp_path):
    people = [generate_person(frames=24), generate_person(frames=24, seed=1, center=(900, 240))]
    people[0][20:] = people[1][12:] = 0
    write_npy(tmp_path / "clips/a.npy", people)
    rows = "a,0,9,1,x\na,14,18,0,x\na,14,18,1,y\na,21,23,,y\n"
    assert convert([], table=f"input,start,end,person,label\n{rows}").problems[:2] == [
        "a: the span 'y' at frames 14 to 18 has no pose of person 1",
        "a: the span 'y' at frames 21 to 23 has no pose",
    ]


def test_spans_label_windows(convert):
    store = convert("ab", "--window", 8, table="name,start,end,label\na,8,17,x\nb,2,5,y\n")
    labels = {store[index].name: store[index].label for index in range(len(store))}
    assert labels == {"a@0": "idle", "a@8": "x", "b@0": "y", "b@8": "idle", "b@16": "idle"}
    assert not store.has_spans and "only partly in a span" in store.notes[0]


def test_cleaning_notes_reach_convert_and_inspect(convert, tmp_path, capsys):
    for seed, name in enumerate("ab"):
        points = generate_person(seed=seed)[..., :2].round()
        points[3:6, 9] = -1
        write_npy(tmp_path / f"clips/x/{name}.npy", points)
    note = convert([]).notes[0]
    assert "-1" in note and "[2 recordings: x/a, x/b]" in note and note in capsys.readouterr().err
    assert main(["inspect", str(tmp_path / "out")]) == 0 and note in capsys.readouterr().out


def test_spans_count_the_frames_of_the_video():
    span = TableSpan("line 2", 110, 120, False, "x")
    timeline = Timeline(frame_count=20, fps=15, first_frame=100, frame_step=2)
    in_seconds = replace(span, start=110 / 30, end=4, is_in_seconds=True)
    assert resolve_spans([span, in_seconds], "a", timeline, []) == [(5, 10, "x", -1)] * 2


def test_axes_option_swaps_coordinates(convert):
    expected = generate_person(frames=24)[..., [1, 0, 2]]
    np.testing.assert_allclose(convert(["x/a"], "--axes", "yx")[0].keypoints[0], expected, 1e-6)


def assert_people_are_held_out(store):
    train, test = (
        {person for person in PEOPLE for index in store.split(split) if person in store[index].name}
        for split in ("train", "test")
    )
    assert test and not train & test


@pytest.mark.parametrize(
    "pattern",
    [
        "{person}/{action}/{take}",
        "{action}/{person}/{take}",
        "day{take}/{action}/{person}",
        "cam{take}/{action}/{person}",
        "{person}/day{take}/{action}/clip",
        "{action}/s{take}_{person}",
        "{action}/{person}{action}{take}",
    ],
)
def test_classes_and_people_are_found_in_any_order(convert, pattern):
    triples = product(PEOPLE, ["sitting", "wave"], "12")
    store = convert([pattern.format(person=p, action=a, take=t) for p, a, t in triples])
    assert store.classes == ["sitting", "wave"]
    assert_people_are_held_out(store)


def test_class_level_selects_the_directories(convert):
    names = [f"{person}/{action}/1" for person, action in product(PEOPLE, ["serve", "volley"])]
    store = convert(names, "--class-level=2")
    assert store.classes == ["serve", "volley"]
    assert_people_are_held_out(store)


@pytest.mark.parametrize("title", ["subject", "remark"])
def test_session_numbers_do_not_join_people(convert, title):
    triples = list(product("ab", PEOPLE, "12"))
    rows = "".join(f"{a}/{p}_{t},{p},{t}\n" for a, p, t in triples)
    names = [f"{a}/{p}_{t}" for a, p, t in triples]
    assert_people_are_held_out(convert(names, table=f"name,{title},session\n{rows}"))


def test_foreign_pickle_is_not_replaced(convert, tmp_path):
    content = write_pickle(tmp_path / "mine.pkl", {"my": "results"}).read_bytes()
    assert convert(["a/1", "b/1"], out="mine.pkl") is None
    assert (tmp_path / "mine.pkl").read_bytes() == content
    assert convert(["a/1", "b/1"], out="own.pkl") and convert(["a/1", "b/1"], out="own.pkl")


@pytest.mark.parametrize("outer_name", ["dataset/poses", "cam{}"])
def test_container_directories_are_not_classes(convert, outer_name):
    names = product((1, 2), ("forehand", "backhand"))
    store = convert([f"{outer_name.format(index)}/{label}/{index}" for index, label in names])
    assert list(store.classes) == ["backhand", "forehand"]


def test_class_directories_that_differ_in_case_are_refused(convert, capsys):
    assert convert(["train/Wave/a", "train/kick/b", "test/wave/c"]) is None
    assert "['Wave', 'wave'] differ only in case" in capsys.readouterr().err
