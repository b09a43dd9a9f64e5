"""The registered metric."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmaction.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmskel_plugin.evaluation.scores import Scores


@METRICS.register_module()
class SkeletonMetric(BaseMetric):
    """Top-1, top-5 and mean class accuracy, under the names that the stock `AccMetric` uses.

    Args:
        by_class: Also give each class's precision, recall and F1.
        dump: A file to write every clip's name, label and scores to.
    """

    default_prefix = "acc"

    def __init__(self, by_class: bool = False, dump: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.by_class, self.dump = by_class, dump
        self.pending: list[torch.Tensor] = []
        self.scores: Scores | None = None  # of the last evaluation, on the main process

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        """The scores stay on their device until `evaluate`, so that no batch waits for it."""
        self.pending.append(torch.stack([sample["pred_score"] for sample in data_samples]))
        self.results += [(s.get("frame_dir", ""), int(s["gt_label"])) for s in data_samples]

    def evaluate(self, size: int) -> dict[str, float]:
        scores: Any = torch.cat(self.pending).float().cpu().numpy() if self.pending else []
        self.results[:] = [(*row, score) for row, score in zip(self.results, scores, strict=True)]
        self.pending.clear()
        return super().evaluate(size)

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        names, labels, scores = (np.array(column) for column in zip(*results, strict=True))
        count = scores.shape[1]
        meta = self.dataset_meta or {}
        classes = list(meta.get("classes", []))[:count]
        classes += map(str, range(len(classes), count))
        is_trained = np.isin(names, meta.get("trained_clips", []))
        self.scores = Scores(names, labels, scores, classes, is_trained)
        if self.dump:
            self.scores.save(self.dump)
        summary = self.scores.compute_metrics()
        metrics = {name: summary[name] for name in ("top1", "top5", "mean1")}
        if "clean" in summary:
            metrics["clean_top1"] = summary["clean"]["top1"]
        for name, row in summary["classes"].items() if self.by_class else ():
            metrics |= {f"{key}/{name}": row[key] for key in ("precision", "recall", "f1")}
        return metrics
