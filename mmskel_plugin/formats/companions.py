"""Label files that accompany a batch of clips: y_train.txt for X_train.txt, and the like."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.text import read_lines, wrap_parse_errors
from mmskel_plugin.formats.unpickle import load_nested_values, load_pickle

_X_PATTERN = re.compile(r"^[xX](?![a-zA-Z])|(?<![a-zA-Z])[xX]$")
_DATA_PATTERN = re.compile(r"(?<![a-z])data(_joint)?$")


def iterate_label_names(data_name: str) -> Iterator[str]:
    """Yield the conventional names of the labels of the array or file stem `data_name`."""
    for pattern, replacements in ((_X_PATTERN, "yY"), (_DATA_PATTERN, ("label", "labels"))):
        if pattern.search(data_name):
            yield from (pattern.sub(replacement, data_name, 1) for replacement in replacements)


def find_label_file(path: Path) -> Path | None:
    """Return the file of labels beside `path`. A y.npy that holds keypoints is not one."""
    for name in iterate_label_names(path.stem):
        for suffix in (".pkl", ".npy", ".txt", ".csv"):
            if (candidate := path.with_name(name + suffix)).is_file():
                try:
                    load_labels(candidate)
                except InputError:
                    if suffix == ".pkl":
                        raise
                else:
                    return candidate
    return None


def find_split_word(name: str) -> str | None:
    match = re.search(r"(?<![a-z])(train|val|valid|validation|test)(?![a-z])", name.lower())
    return match[1] if match else None


def load_labels(path: Path) -> tuple[list[str], list[str] | None]:
    """Return the labels, and the clip names if the file is ST-GCN's pickle of (names, labels)."""
    with wrap_parse_errors(path, "a list of labels"):
        if path.suffix == ".pkl":
            names, labels = load_nested_values(load_pickle(path))
            if len(names) != len(labels):
                raise ValueError(f"it has {len(names)} names for {len(labels)} labels")
            return format_labels(np.array(labels)), list(map(str, names))
        if path.suffix == ".npy":
            return format_labels(np.lib.format.open_memmap(path, "r")), None
        lines = [line.strip() for line in read_lines(path)]
        if any(re.search(r"[,;\t]|\d \d", line) for line in lines):
            raise ValueError("it has several columns")
        has_header = lines[0].lower() in ("label", "class", "y")
        return format_labels(np.array(lines[has_header:])), None


def format_labels(array: np.ndarray) -> list[str]:
    """Return a string for each row of a vector of labels or of a one-hot matrix."""
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and ((array == 1).sum(1) == 1).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)
    if array.ndim != 1 or not len(array):
        raise ValueError(f"labels of shape {array.shape} are neither a vector nor one-hot")
    return [re.sub(r"^(\d+)\.0*(e\+00)?$", r"\1", label) for label in array.astype(str).tolist()]
