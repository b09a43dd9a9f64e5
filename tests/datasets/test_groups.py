import pickle
from itertools import product

import numpy as np
import pytest

from mmskel_plugin.datasets.clip_metadata import compute_fingerprint
from mmskel_plugin.datasets.folds import assign_folds
from mmskel_plugin.datasets.name_groups import infer_subjects
from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import build_layout

PEOPLE = ["anna", "ben", "carl", "dora"]


def generate_keypoints(seed, people=1):
    return np.random.default_rng(seed).uniform(1, 2, (people, 6, 17, 3)).astype(np.float32)


def write_clips(path, names, **keywords):
    clips = [Clip(name, generate_keypoints(n), name.split("/")[0]) for n, name in enumerate(names)]
    classes = sorted({clip.label for clip in clips})
    write_data(path, clips, build_layout("coco"), classes, {"train": names}, **keywords)
    return open_data(path)


def test_fingerprint_ignores_person_order_empty_slots_and_padding():
    keypoints = generate_keypoints(0, people=2)
    padded = -np.zeros((3, 9, 17, 3), np.float32)
    padded[[2, 0], :6] = keypoints
    assert compute_fingerprint(padded) == compute_fingerprint(keypoints) != 0
    assert compute_fingerprint(keypoints[:, ::-1]) != compute_fingerprint(keypoints)
    assert compute_fingerprint(padded[1:2]) == 0


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{person}_{take}",
        "{label}/{person}{take}@{take}0",
        "{label}/{person}/take{take}",
        "{label}/take{take}_{person}",
        "{label}/rec_{label}_{person}_cam{take}",
        "{label}/s0{number}_take{take}",
        "{label}/t{take}_p{number}",
        "{label}/a01s0{number}e0{take}",
        "{label}/{number}_{take}",
        "{label}/trial{take}_{number}",
        "{label}/{label}_{person}_{take}",
        "Subject {number}/{label}/0{take}",
        "S00{take}C001P00{number}R001A00{label_index}",
    ],
)
def test_names_give_subjects(template):
    labels = ["wave", "side kick", "front kick"]
    rows = list(product(range(3), range(4), (1, 2, 3)))
    names = [
        template.format(label=labels[c], label_index=c, person=PEOPLE[n], number=n, take=take)
        for c, n, take in rows
    ]
    subjects = infer_subjects(names, [labels[row[0]] for row in rows])
    assert len(set(subjects)) == len(set(zip(subjects, [r[1] for r in rows], strict=True))) == 4


def test_people_of_one_class_each_are_subjects_and_a_prefix_is_not():
    labels = ["ill"] * 4 + ["well"] * 4
    names = [f"{label}/{PEOPLE[n // 2]}_{n}" for n, label in enumerate(labels)]
    assert infer_subjects(names, labels) == np.repeat(PEOPLE, 2).tolist()
    assert len(set(infer_subjects([f"{c}/{c}ness_{n}" for n, c in enumerate(labels)], labels))) == 8


@pytest.mark.parametrize("file_name", ["data", "data.pkl"])
def test_subjects_spans_and_fingerprints_are_stored(tmp_path, file_name):
    store = write_clips(
        tmp_path / file_name,
        ["a/x", "b/y", "b/z"],
        subjects={"a/x": "Anna", "b/y": "Ben", "b/z": "anna"},
        spans={"a/x": [(3, 6, "a"), (0, 2, "b")], "b/z": [(1, 2, "b")]},
    )
    groups = store.get_groups([0, 1, 2])
    assert groups[0] == groups[2] != groups[1]
    spans = [store.get_spans(index)[["start", "end", "label"]].tolist() for index in range(3)]
    assert spans == [[(0, 2, 1), (3, 6, 0)], [], [(1, 2, 1)]]
    assert store.arrays["fingerprints"][2] == compute_fingerprint(generate_keypoints(2))
    with pytest.raises(InputError, match="out of range"):
        write_clips(tmp_path / file_name, ["a/x"], spans={"a/x": [(3, 7, "a")]})


def test_edited_and_foreign_pickles_keep_fingerprints(tmp_path):
    path = tmp_path / "a.pkl"
    expected = write_clips(path, ["a/x", "b/y", "b/z"]).get_fingerprints([2, 1])
    content = pickle.loads(path.read_bytes()) | {"split": {}}
    content["annotations"] = content["annotations"][:0:-1]
    for index, edited in enumerate([content, content["annotations"]]):
        (tmp_path / f"{index}.pkl").write_bytes(pickle.dumps(edited))
        assert (open_data(tmp_path / f"{index}.pkl").get_fingerprints([0, 1]) == expected).all()


def test_folds_keep_subjects_together_and_accept_a_rare_class(tmp_path):
    names = [f"{c}/{person}_{take}" for c, person, take in product("xy", PEOPLE, (1, 2))]
    store = write_clips(tmp_path / "data", [*names, "z/anna_1"])
    folds = assign_folds(store, np.arange(17), 4)
    assert sorted(np.bincount(folds)) == [4, 4, 4, 5]
    assert len({(store[n].name[2:5], fold) for n, fold in enumerate(folds)}) == 4
    with pytest.raises(InputError, match="5 folds from 4 groups"):
        assign_folds(store, np.arange(17), 5)
    assert set(assign_folds(store, np.array([0, 1, 8, 9]), 2)) == {0, 1}  # one subject


def test_folds_are_stratified(tmp_path):
    store = write_clips(tmp_path / "data", [f"{'xy'[n >= 9]}/{n}" for n in range(15)])
    folds = assign_folds(store, np.arange(15), 3)
    assert np.bincount(folds[:9]).tolist() == [3] * 3 and np.bincount(folds[9:]).tolist() == [2] * 3
