from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mmskel_plugin.conversion.splits import Group, select_test_groups

CLASS_SETS = st.lists(st.sets(st.sampled_from("abc"), min_size=1), min_size=1, max_size=25)


def build_groups(class_sets):
    return [Group(f"g{index}", classes) for index, classes in enumerate(class_sets)]


@settings(derandomize=True)
@given(CLASS_SETS, st.integers(0, 9))
def test_every_class_has_a_training_group(class_sets, seed):
    is_test = select_test_groups(build_groups(class_sets), 0.2, seed)
    training = [classes for classes, held in zip(class_sets, is_test, strict=True) if not held]
    assert set().union(*training) == set().union(*class_sets)


@settings(derandomize=True)
@given(CLASS_SETS, CLASS_SETS, st.integers(0, 9))
def test_previous_splits_survive_added_groups(class_sets, added_sets, seed):
    groups = build_groups(class_sets + added_sets)
    before = select_test_groups(groups[: len(class_sets)], 0.2, seed)
    for index, is_held_out in enumerate(before):
        groups[index] = replace(groups[index], previous_splits=["test" if is_held_out else "train"])
    assert not any(before) or select_test_groups(groups, 0.2, seed)[: len(before)] == before


def test_large_set_is_stable_without_previous_splits():
    groups = build_groups(["a", "b"] * 200)
    expected = select_test_groups(groups, 0.2, 0)
    assert 0.15 < np.mean(expected) < 0.25
    assert select_test_groups(groups[:301], 0.2, 0) == expected[:301]
    assert select_test_groups(groups[:99:-1], 0.2, 0) == expected[:99:-1]


def test_small_classes_are_tested_and_a_singleton_class_trains():
    labels = np.repeat(list("abcd"), [40, 10, 2, 1])
    for seed in range(20):
        is_test = np.array(select_test_groups(build_groups(labels.tolist()), 0.2, seed))
        counts = [is_test[labels == label].sum() for label in "abcd"]
        assert 4 <= counts[0] <= 16 and 1 <= counts[1] <= 4 and counts[2:] == [1, 0]


def test_dominant_subject_trains():
    groups = [Group("ann", "ab", 100), Group("bob", "ab", 10)]
    assert all(select_test_groups(groups, 0.2, seed) == [False, True] for seed in range(20))
