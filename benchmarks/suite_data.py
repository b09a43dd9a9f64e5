"""Write the stores that benchmarks/suite.py trains on.

python benchmarks/suite_data.py data/suite --ucla data/ucla --sbu data/sbu --archives NAME.npz ...

An archive has `frames` (all clips concatenated, as integers to multiply by `scale`), `classes`, and
for each clip `lengths`, `labels`, `subjects`, `names` and `test`. NAME.json beside it is its
layout, with `fps`. Each store gains the splits `tune_train` and `tune_test`, which partition its
training clips: by camera view, by subject, or else by position in the class.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layout import Layout

TUNE_TEST_SHARE = 0.4


def split_for_tuning(names: np.ndarray, labels: np.ndarray, subjects: np.ndarray) -> dict:
    """Hold out the last subjects or, if there is only one, the last clips of each class."""
    unique_subjects, subject_indices = np.unique(subjects, return_inverse=True)
    position = subject_indices / len(unique_subjects)
    if len(unique_subjects) == 1:
        for label in np.unique(labels):
            clip_count = (labels == label).sum()
            position[labels == label] = np.arange(clip_count) / clip_count
    is_held_out = position >= 1 - TUNE_TEST_SHARE
    return {"tune_train": names[~is_held_out], "tune_test": names[is_held_out]}


def convert_archive(path: Path, output_path: Path) -> None:
    archive, spec = dict(np.load(path)), json.loads(path.with_suffix(".json").read_text())
    frames = (archive["frames"] * archive["scale"]).astype(np.float32)
    names, labels, is_test = archive["names"], archive["labels"], archive["test"]
    arrays = np.split(frames, archive["lengths"].cumsum()[:-1])
    clips = [
        Clip(name, array.swapaxes(0, 1), archive["classes"][label])
        for name, array, label in zip(names, arrays, labels, strict=True)
    ]
    splits = {"train": names[~is_test], "test": names[is_test]}
    splits |= split_for_tuning(names[~is_test], labels[~is_test], archive["subjects"][~is_test])
    layout = Layout.from_dict(spec | {"name": path.stem, "dims": frames.shape[-1]})
    write_data(output_path, clips, layout, archive["classes"].tolist(), splits, spec["fps"])


def convert_store(path: Path, output_path: Path) -> None:
    """Copy the store of NW-UCLA or of SBU, whose clip names start with the pair of subjects."""
    store = open_data(path)
    names = np.char.decode(store.names)
    splits = {split: names[indices] for split, indices in store.splits.items()}
    if "view1" in splits:
        splits |= {"tune_train": splits["view1"], "tune_test": splits["view2"]}
    else:
        pairs = np.array([name.split("/")[0] for name in splits["train"]])
        splits |= split_for_tuning(
            splits["train"], store.index["label"][store.split("train")], pairs
        )
    clips = map(store.get_clip_view, range(len(store)))
    write_data(output_path, clips, store.layout, store.classes, splits, store.fps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--ucla", type=Path, help="the store from `mmskel convert ucla`")
    parser.add_argument("--sbu", type=Path, help="the store from `mmskel convert sbu`")
    parser.add_argument("--archives", nargs="+", type=Path, default=[])
    args = parser.parse_args()
    for name in ("ucla", "sbu"):
        if path := getattr(args, name):
            convert_store(path, args.output_directory / name)
    for path in args.archives:
        convert_archive(path, args.output_directory / path.stem)


if __name__ == "__main__":
    main()
