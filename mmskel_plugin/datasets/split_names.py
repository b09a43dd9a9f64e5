"""Which of a data set's splits is the training split, and which the test split."""

import re

from mmskel_plugin.datasets.store import Store
from mmskel_plugin.errors import InputError

_HELD_OUT_PATTERN = re.compile(r"(?<![a-z])(?:test|val)[a-z]*", re.IGNORECASE)


def find_training_split(store: Store, held_out_split: str) -> str | None:
    """Return the split that `held_out_split` is paired with: "xsub_train" for "xsub_val"."""
    expected = [
        _HELD_OUT_PATTERN.sub(word, held_out_split).lower() for word in ("train", "training")
    ]
    others = (name for name in store.splits if name != held_out_split)
    return next((name for name in others if name.lower() in expected), None)


def select_split(store: Store, split: str | list[str]) -> str:
    """Return the first of the names `split` that `store` has.

    "train", "val" and "test" also select the splits of a store whose only pair has other names.
    """
    names = [split] if isinstance(split, str) else split
    if existing_names := [name for name in names if name in store.splits]:
        return existing_names[0]
    pairs = [
        (training_split, name)
        for name in store.splits
        if (training_split := find_training_split(store, name))
    ]
    if not pairs or "train" in store.splits or names[-1] not in ("train", "val", "test"):
        return names[0]
    if len({training_split for training_split, _ in pairs}) > 1:
        choices = ", or ".join(" ".join(pair) for pair in pairs)
        option = "--splits TRAIN TEST" if names == ["train"] else "--split TEST"
        raise InputError(f"{store.path}: it has several pairs of splits; give {option}: {choices}")
    if names == ["train"]:
        return pairs[0][0]
    preferred = (name for role in names for _, name in pairs if role in name.lower())
    return next(preferred, pairs[0][1])
