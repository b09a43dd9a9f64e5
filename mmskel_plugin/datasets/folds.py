"""Cross-validation folds that keep each group of clips together."""

import numpy as np

from mmskel_plugin.datasets.store import Store
from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.text import format_count
from mmskel_plugin.skeleton.detections import group_indices_by_value


def assign_folds(store: Store, clip_indices: np.ndarray, fold_count: int) -> np.ndarray:
    """Return the fold of each of `clip_indices`: grouped, about stratified, and never empty.

    Clips of a single subject are grouped by recording. Unlike scikit-learn's splitters, this
    accepts a class with fewer clips than folds.
    """
    members = group_indices_by_value(store.get_groups(clip_indices))
    if len(members) == 1:
        members = group_indices_by_value(store.get_groups(clip_indices, by_subject=False))
    if not 2 <= fold_count <= len(members):
        raise InputError(
            f"{store.path}: cannot make {format_count(fold_count, 'fold')} from "
            f"{format_count(len(members), 'group')} (subjects or recordings); the fold count must "
            "be at least 2 and at most the group count"
        )
    labels = store.index["label"][clip_indices]
    class_sizes = np.bincount(labels)
    class_shares = np.zeros((fold_count, len(class_sizes)))
    fold_sizes = np.zeros(fold_count, int)
    folds = np.empty(len(labels), int)
    shuffled = [members[index] for index in np.random.default_rng(0).permutation(len(members))]
    for rows in sorted(shuffled, key=len, reverse=True):
        classes, counts = np.unique(labels[rows], return_counts=True)
        shares = counts / class_sizes[classes]
        # The fold with the least of these classes; of equal ones, the smallest.
        fold = np.lexsort((fold_sizes, (class_shares[:, classes] @ shares).round(12)))[0]
        class_shares[fold, classes] += shares
        fold_sizes[fold] += len(rows)
        folds[rows] = fold
    return folds
