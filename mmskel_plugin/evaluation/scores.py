"""A model's scores on a set of clips, their metrics, and the score dump file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from mmskel_plugin.errors import InputError, check_format_version
from mmskel_plugin.evaluation.stock_dump import read_samples, write_samples
from mmskel_plugin.files import write_atomically

VERSION = 1


@dataclass
class Scores:
    names: np.ndarray  # (clips,) text
    labels: np.ndarray  # (clips,)
    scores: np.ndarray  # (clips, classes)
    classes: list[str]
    is_trained: np.ndarray | None = None  # (clips,) whether the model was trained on the clip

    def select_clips(self, rows: np.ndarray) -> Scores:
        is_trained = None if self.is_trained is None else self.is_trained[rows]
        return Scores(
            self.names[rows], self.labels[rows], self.scores[rows], self.classes, is_trained
        )

    def get_predictions(self) -> np.ndarray:
        """Return each clip's predicted class index, or -1 if its scores are not finite."""
        return np.where(np.isfinite(self.scores).all(1), self.scores.argmax(1), -1)

    def compute_top_k_accuracy(self, k: int) -> float:
        top_indices = np.argsort(-self.scores, axis=1, kind="stable")[:, :k]
        return float(
            ((top_indices == self.labels[:, None]).any(1) & (self.get_predictions() >= 0)).mean()
        )

    def compute_confusion_matrix(self) -> np.ndarray:
        """Return counts by true class (rows) and predicted class (columns)."""
        counts = np.zeros((len(self.classes),) * 2, int)
        predictions = self.get_predictions()
        np.add.at(counts, (self.labels[predictions >= 0], predictions[predictions >= 0]), 1)
        return counts

    def compute_class_metrics(self) -> dict[str, np.ndarray]:
        confusion = self.compute_confusion_matrix()
        clip_counts = np.bincount(self.labels, minlength=len(self.classes))
        correct_counts, predicted_counts = confusion.diagonal(), confusion.sum(0)
        return {
            "clips": clip_counts,
            "precision": correct_counts / predicted_counts.clip(1),
            "recall": correct_counts / clip_counts.clip(1),
            "f1": 2 * correct_counts / (clip_counts + predicted_counts).clip(1),
        }

    def compute_metrics(self) -> dict[str, Any]:
        """Return all metrics. `mean1`, the mean class accuracy, excludes classes with no clips.

        If training clips are scored, `trained_clips` counts them and `clean` has the metrics of the
        other clips.
        """
        class_metrics = self.compute_class_metrics()
        metrics = {
            "top1": self.compute_top_k_accuracy(1),
            "top5": self.compute_top_k_accuracy(5),
            "mean1": float(class_metrics["recall"][class_metrics["clips"] > 0].mean()),
            "clips": len(self.labels),
            "classes": {
                name: {metric: values[label].item() for metric, values in class_metrics.items()}
                for label, name in enumerate(self.classes)
            },
        }
        if self.is_trained is not None and self.is_trained.any():
            metrics["trained_clips"] = int(self.is_trained.sum())
            if not self.is_trained.all():
                metrics["clean"] = self.select_clips(~self.is_trained).compute_metrics()
        return metrics

    def save(self, path: str | Path) -> None:
        """Write a NumPy .npz archive or, if `path` ends in .pkl, MMAction2's list of samples."""
        dump: dict[str, Any] = {"version": VERSION, **vars(self)}
        if self.is_trained is None:
            dump["is_trained"] = np.zeros(len(self.names), bool)
        with write_atomically(path) as staged_path, staged_path.open("wb") as file:
            if _is_pickle(path):
                write_samples(file, dump)
            else:
                np.savez(file, **dump)

    @classmethod
    def load(cls, path: str | Path) -> Scores:
        with open(path, "rb") as file:
            try:
                dump: Any = read_samples(Path(path)) if _is_pickle(path) else NpzFile(file)
                check_format_version(path, "score dump", int(dump["version"]), VERSION)
                arrays = dump["names"], dump["labels"], dump["scores"]
                return cls(*arrays, dump["classes"].tolist(), dump.get("is_trained"))
            except InputError:
                raise
            except Exception as error:  # a corrupt archive or pickle raises many types
                raise InputError(
                    f"{path}: it is truncated, or is not a score dump with clip names, as "
                    "`mmskel test MODEL --dump FILE` writes"
                ) from error


def _is_pickle(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".pkl", ".pickle")
