"""Write the stores of uncut recordings that benchmarks/recordings.py trains on.

python benchmarks/recording_data.py data/recordings NAME.npz ...

An archive is as for benchmarks/suite_data.py, with `frame_labels` (-1 for idle) instead of
`labels`. Each store gains the split `quarter_train`: every fourth training recording.
"""

import argparse
import json
from itertools import groupby
from pathlib import Path

import numpy as np

from mmskel_plugin.datasets.store import write_data
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layout import Layout


def list_spans(frame_labels: np.ndarray, classes: list[str]) -> list[tuple[int, int, str]]:
    spans, start = [], 0
    for label, frames in groupby(frame_labels.tolist()):
        end = start + len(list(frames))
        if label >= 0:
            spans.append((start, end, classes[label]))
        start = end
    return spans


def convert_archive(path: Path, output_path: Path) -> None:
    archive, spec = dict(np.load(path)), json.loads(path.with_suffix(".json").read_text())
    names, is_test, classes = archive["names"], archive["test"], archive["classes"].tolist()
    offsets = archive["lengths"].cumsum()[:-1]
    arrays = np.split((archive["frames"] * archive["scale"]).astype(np.float32), offsets)
    spans = [list_spans(labels, classes) for labels in np.split(archive["frame_labels"], offsets)]
    write_data(
        output_path,
        [Clip(name, array.swapaxes(0, 1)) for name, array in zip(names, arrays, strict=True)],
        Layout.from_dict(spec | {"name": path.stem}),
        classes,
        {"train": names[~is_test], "quarter_train": names[~is_test][::4], "test": names[is_test]},
        spec["fps"],
        subjects=dict(zip(names, archive["subjects"], strict=True)),
        spans=dict(zip(names, spans, strict=True)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("archives", nargs="+", type=Path)
    args = parser.parse_args()
    for path in args.archives:
        convert_archive(path, args.output_directory / path.stem)


if __name__ == "__main__":
    main()
