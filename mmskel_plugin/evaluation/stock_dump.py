"""MMAction2's score dump format: a pickled list with one dict per clip."""

import pickle
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mmskel_plugin.formats.unpickle import load_pickle, load_value


def write_samples(file: BinaryIO, dump: dict[str, Any]) -> None:
    import torch  # MMAction2's tools expect tensors; reading does not need PyTorch

    metadata = {"version": dump["version"], "classes": dump["classes"]}
    samples = [
        {
            "frame_dir": str(name),
            "gt_label": torch.tensor([label]),
            "pred_score": torch.tensor(scores),
            "is_trained": bool(is_trained),
            "mmskel": metadata,
        }
        for name, label, scores, is_trained in zip(
            dump["names"], dump["labels"], dump["scores"], dump["is_trained"], strict=True
        )
    ]
    pickle.dump(samples, file)


def read_samples(path: Path) -> dict[str, Any]:
    """Read a dump. MMAction2's test.py stores no class names, so its classes are numbered."""
    samples = load_pickle(path)
    scores = np.stack([sample["pred_score"] for sample in samples])
    _, class_count = scores.shape
    metadata = samples[0].get("mmskel", {"version": 1, "classes": range(class_count)})
    return {
        "version": metadata["version"],
        "names": np.array([load_value(sample["frame_dir"]) for sample in samples]),
        "labels": np.array([sample["gt_label"].item() for sample in samples]),
        "scores": scores,
        "is_trained": np.array([sample.get("is_trained") is True for sample in samples]),
        "classes": np.array(list(map(load_value, metadata["classes"])), str),
    }
