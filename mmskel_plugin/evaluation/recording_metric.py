"""The registered metric for uncut recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmaction.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmskel_plugin.errors import InputError
from mmskel_plugin.segmentation.comparison import LabelledRecording, evaluate_recordings
from mmskel_plugin.segmentation.settings import FrameSettings


@dataclass(frozen=True)
class RecordingScores:
    recordings: list[LabelledRecording]
    settings: FrameSettings
    trained_count: int  # of `recordings`: those that the model was trained on

    def compute_metrics(self) -> dict[str, Any]:
        metrics = evaluate_recordings(self.recordings, self.settings)
        metrics["threshold"] = self.settings.threshold
        return metrics | ({"trained_clips": self.trained_count} if self.trained_count else {})

    def save(self, path: object) -> None:
        raise InputError(
            f"{path}: --dump is for clips; `mmskel predict --segments --out FILE` writes segments"
        )


@METRICS.register_module()
class RecordingMetric(BaseMetric):
    """The metrics of `segmentation.metrics.compute_metrics`, for a `FrameRecognizer`."""

    default_prefix = "acc"
    scores: RecordingScores | None = None  # of the last evaluation, on the main process

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            self.settings = sample["settings"]
            self.results.append(
                LabelledRecording(sample["frame_dir"], sample["spans"], sample["recording"])
            )

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        trained_count = len((self.dataset_meta or {}).get("trained_clips", []))
        self.scores = RecordingScores(list(results), self.settings, trained_count)
        metrics = self.scores.compute_metrics()
        return {name: value for name, value in metrics.items() if value is not None}
