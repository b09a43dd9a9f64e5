"""A checkpoint as a function from raw clips to scores."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from mmskel_plugin.engine.checkpoints import Checkpoint
from mmskel_plugin.engine.steps.evaluation import EvaluationStep
from mmskel_plugin.engine.steps.snapshot import ModelSnapshot
from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.models import FrameRecognizer
from mmskel_plugin.models.head import pool_features


class TorchModel:
    def __init__(self, path: str | Path, device: str = "cpu", use_graphs: bool = False) -> None:
        checkpoint = Checkpoint.open(path)
        self.model = checkpoint.build_model().to(device)
        backbone, description = self.model.backbone, checkpoint.description
        steps = [step["type"] for step in description.get("test_dataset", {}).get("pipeline", [])]
        self.settings = (
            self.model.get_settings() if isinstance(self.model, FrameRecognizer) else None
        )
        transform = "PackRecording" if self.settings else "PackSkeleton"
        if steps != [transform] or not (self.settings or backbone.skip_padding):
            raise InputError(
                f"{checkpoint.path}: this model was trained on padded clips, or its test pipeline "
                f"is {steps} instead of {transform} alone, so raw keypoints would give other "
                "scores. Use it with its config"
            )
        classes = self.model.classes or list(map(str, range(self.model.cls_head.num_classes)))
        clips = description.get("clips", {})
        self.card = ModelCard.from_fields(
            checkpoint.path,
            backbone.layout,
            classes=classes,
            channels=backbone.in_channels,
            profile=description.get("profile"),
            novelty=description.get("novelty"),
            estimator=description.get("estimator"),
            **clips,
        )
        self.device, self.use_graphs = torch.device(device), use_graphs
        if self.settings is None:
            self._reset_step()

    def __call__(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        if not self.snapshot.is_current():
            self._reset_step()
        with torch.autocast(self.device.type, enabled=False):  # a caller's autocast does not apply
            logits = self.step.compute_logits(_build_batch(clips))
            return self.model.convert_to_scores(logits).cpu().numpy()

    @torch.no_grad()
    def compute_embeddings(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        with torch.autocast(self.device.type, enabled=False):
            inputs = self.model.data_preprocessor(_build_batch(clips))["inputs"]
            return pool_features(self.model.extract_feat(inputs)[0]).cpu().numpy()

    def run_step(self, keypoints: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A frame model's `StepFunction`."""
        return self.model.run_step(keypoints, state)  # type: ignore[operator]  # a frame model's

    def _reset_step(self) -> None:
        self.step = EvaluationStep(self.model, self.use_graphs, log=warnings.warn)
        self.snapshot = ModelSnapshot(self.model)


def _build_batch(clips: Sequence[np.ndarray]) -> dict[str, list[torch.Tensor]]:
    return {"inputs": [torch.tensor(np.ascontiguousarray(clip))[None] for clip in clips]}
