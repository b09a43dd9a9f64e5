"""The recognizer that labels every time step of a recording."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmaction.registry import MODELS
from mmengine.model import BaseModel
from torch import Tensor
from torch.distributions import Beta

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.frame.history import History
from mmskel_plugin.models.identity import IdentityMixin
from mmskel_plugin.segmentation.scoring import ScoredRecording, list_frame_tracks, score_recording
from mmskel_plugin.segmentation.settings import MAX_LOOKAHEAD_SECONDS, FrameSettings

ABSENT_LOGIT = -1e4


@MODELS.register_module()
class FrameRecognizer(IdentityMixin, BaseModel):
    """Scores idle and each class for every person and step, from the past and a short look-ahead.

    Where spans do not name a person, the loss is on the scene: each class's highest log-odds
    against idle among the people present.

    Args:
        rate: Time steps per second.
        lookahead_steps: The delay of the output.
        span_seconds: Each class's median span, from which the decoder takes its limits.
        mixup: The concentration of the Beta distribution of the mixup weights; 0 disables it.
    """

    threshold: Tensor
    per_person: Tensor

    def __init__(
        self,
        backbone: dict[str, Any],
        cls_head: dict[str, Any],
        rate: float,
        lookahead_steps: int,
        span_seconds: list[float],
        classes: list[str] | None = None,
        mixup: float = 0.0,
        data_preprocessor: dict[str, Any] | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        if not 1 <= lookahead_steps <= MAX_LOOKAHEAD_SECONDS * rate:
            raise InputError(
                f"lookahead_steps must be in [1, {MAX_LOOKAHEAD_SECONDS} * rate], got "
                f"lookahead_steps={lookahead_steps}, rate={rate}"
            )
        super().__init__(data_preprocessor or {"type": "WindowPreprocessor"}, init_cfg)
        self.backbone = MODELS.build({"vertical": self.data_preprocessor.vertical, **backbone})
        sizes = {"member_count": self.backbone.member_count, "width": self.backbone.width}
        self.cls_head = MODELS.build(sizes | dict(cls_head))
        self.data_preprocessor.layout = self.backbone.layout
        self.classes = list(classes or map(str, range(self.cls_head.num_classes)))
        self.rate, self.lookahead_steps, self.mixup = rate, lookahead_steps, mixup
        self.span_seconds = list(span_seconds)
        # CalibrationHook sets these three. While `holds_out`, member k does not train on fold k.
        self.holds_out = False
        self.register_buffer("threshold", torch.tensor(0.5, dtype=torch.float64))
        self.register_buffer("per_person", torch.tensor(1))

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = "tensor") -> Any:
        """In "tensor" mode, map (people, steps, joints, channels) to the delayed scores."""
        if mode == "loss":
            return self.compute_losses(inputs, data_samples)
        if mode == "tensor":
            return self.compute_step(inputs, History())
        settings = self.get_settings()
        return [
            sample.to_dict()
            | {"recording": self.score_keypoints(x[0].numpy(), sample.fps), "settings": settings}
            for x, sample in zip(inputs, data_samples, strict=True)
        ]

    def compute_step(
        self, keypoints: Tensor, history: History, member: int | None = None
    ) -> Tensor:
        """Return (people, steps, 1 + classes): the ensemble's scores, or one member's.

        They are delayed by `lookahead_steps`, and are zeros where the person was absent.
        """
        features, is_present = self.backbone(keypoints[None], history)
        logits = self.cls_head(features)
        logits = logits.mean(2) if member is None else logits[:, :, member]
        was_present = history.prepend(is_present, self.lookahead_steps)[:, : -self.lookahead_steps]
        return logits.softmax(2) * was_present

    @torch.inference_mode()
    def run_step(
        self, keypoints: np.ndarray, state: np.ndarray, member: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`compute_step` as a `StepFunction`."""
        device = self.threshold.device
        history = History(torch.from_numpy(state).to(device))
        with torch.autocast(device.type, enabled=False):
            scores = self.compute_step(torch.from_numpy(keypoints).to(device), history, member)
        return scores.cpu().numpy(), history.get_next_state().cpu().numpy()

    def score_keypoints(
        self, keypoints: np.ndarray, fps: float, member: int | None = None
    ) -> ScoredRecording:
        """Score a recording of (people, frames, joints, channels), one track per row."""
        step_function, tracks = partial(self.run_step, member=member), list_frame_tracks(keypoints)
        dims, frame_count = self.backbone.layout.dims, keypoints.shape[1]
        return score_recording(step_function, self.get_settings(), tracks, dims, frame_count, fps)

    def get_settings(self) -> FrameSettings:
        """The model must be in evaluation mode."""
        return FrameSettings(
            self.rate,
            self.lookahead_steps,
            self._state_size,
            self.span_seconds,
            float(self.threshold),
            bool(self.per_person),
        )

    @cached_property
    @torch.no_grad()
    def _state_size(self) -> int:
        shape = 1, 2, len(self.backbone.layout.joints), self.backbone.in_channels
        history = History()
        self.compute_step(torch.zeros(shape, device=self.threshold.device), history)
        return history.get_next_state().shape[1]

    def compute_losses(self, keypoints: Tensor, samples: list[Any]) -> dict[str, Tensor]:
        device, scene_shape, delay = keypoints.device, keypoints.shape[:2], self.lookahead_steps
        labels = torch.zeros(keypoints.shape[:3], dtype=torch.long)
        for rows, sample in zip(labels, samples, strict=True):
            rows[: len(sample.step_labels)] = torch.from_numpy(sample.step_labels)
        is_pooled = torch.tensor([sample.is_pooled for sample in samples], device=device)
        is_used, mixup_weights = (x.to(device) for x in self._draw_member_weights(samples))

        def mix_scenes(x: Tensor) -> Tensor:
            """Blend (scenes, people, steps, members, channels) with the preceding scene."""
            return torch.lerp(x, x.roll(1, 0), mixup_weights.to(x.dtype))

        def mix_features(x: Tensor) -> Tensor:
            return mix_scenes(x.view(*keypoints.shape[:3], is_used.shape[3], -1)).view_as(x)

        features, is_present = self.backbone(keypoints, History(), mix_features)
        logits = self.cls_head(features[:, delay:]).unflatten(0, scene_shape)
        is_present = is_present[:, :-delay, None].unflatten(0, scene_shape)
        labels = labels[:, :, :-delay, None].to(device)
        targets = mix_scenes((F.one_hot(labels, logits.shape[4]) * is_present).expand_as(logits))
        if scene_shape[1] > 1:
            log_odds = torch.where(is_present > 0, logits - logits[..., :1], ABSENT_LOGIT)
            logits = torch.where(is_pooled.view(-1, 1, 1, 1, 1), log_odds.amax(1, True), logits)
        is_correct = (logits.argmax(4) == labels) * is_present[..., 0]
        return {
            "loss_cls": self.cls_head.compute_loss(logits, targets * is_used * is_present),
            "top1_acc": is_correct.mean(3).sum() / is_present.sum().clamp_min(1),
        }

    def _draw_member_weights(self, samples: list[Any]) -> tuple[Tensor, Tensor]:
        """Return each member's use of each scene, and the weight of the scene's mixup partner.

        Both are (scenes, 1, 1, members, 1).
        """
        folds = torch.tensor([sample.fold if self.holds_out else -1 for sample in samples])
        is_used = (folds[:, None] != torch.arange(self.backbone.member_count)).float()
        weights = torch.zeros_like(is_used)
        if self.mixup:
            weights = Beta(self.mixup, self.mixup).sample(is_used.shape)
            weights = torch.minimum(weights, 1 - weights) * is_used.roll(1, 0)
        return is_used[:, None, None, :, None], weights[:, None, None, :, None]
