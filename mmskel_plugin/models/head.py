"""The classification head."""

from typing import Any

import torch
import torch.nn.functional as F
from mmaction.models.heads import BaseHead
from mmaction.models.losses import CBFocalLoss, NLLLoss
from mmaction.registry import MODELS
from torch import Tensor, nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.packed.batch import Packed
from mmskel_plugin.models.packed.segments import move_to_device


@MODELS.register_module()
class SkeletonHead(BaseHead):
    """Mean, dropout, linear. It takes packed features, or a stock backbone's (N, M, C, T, V).

    With `multi_class`, each class has its own sigmoid score.
    """

    accepts_packed = True

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        dropout: float = 0.25,
        average_clips: str = "prob",
        **kwargs: Any,
    ) -> None:
        if kwargs.get("multi_class"):
            kwargs.setdefault("loss_cls", {"type": "BCELossWithLogits"})
        super().__init__(num_classes, in_channels, average_clips=average_clips, **kwargs)
        for name in ("class_weight", "samples_per_cls"):
            values = getattr(self.loss_cls, name, None)
            if values is not None and len(values) != num_classes:
                raise InputError(f"{name} has {len(values)} entries, but num_classes={num_classes}")
        # As a buffer it moves with the model; the stock losses would copy it at every step.
        if isinstance(class_weight := vars(self.loss_cls).get("class_weight"), Tensor):
            del self.loss_cls.class_weight
            self.loss_cls.register_buffer("class_weight", class_weight, persistent=False)
        self.dropout = nn.Dropout(dropout)
        self.fc = nn.Linear(in_channels, num_classes)
        nn.init.normal_(self.fc.weight, std=0.01)
        nn.init.zeros_(self.fc.bias)

    def forward(self, x: Packed | Tensor, **kwargs: Any) -> Tensor:
        return self.fc(self.dropout(pool_features(x))).to(self.fc.weight.dtype)

    def average_clip(self, cls_scores: Tensor, num_segs: int = 1) -> Tensor:
        if self.multi_class and self.average_clips == "prob":
            return cls_scores.sigmoid().unflatten(0, (-1, num_segs)).mean(1)
        return super().average_clip(cls_scores, num_segs)

    def loss_by_feat(self, cls_scores: Tensor, data_samples: list[Any]) -> dict[str, Tensor]:
        """As the stock head's, but without reading the scores back from the device."""
        labels = torch.stack([sample.gt_label for sample in data_samples])
        view_count = cls_scores.shape[0] // len(data_samples)
        labels = move_to_device(labels, cls_scores.device).repeat_interleave(view_count, 0)
        is_soft = labels.shape[1] > 1
        target = labels if is_soft else labels[:, 0]
        indices = labels.argmax(1) if is_soft else target
        accuracy = (cls_scores.argmax(1) == indices).float().mean()

        smoothing = self.label_smooth_eps
        if isinstance(self.loss_cls, CBFocalLoss | NLLLoss):  # these take class indices only
            if is_soft:
                raise InputError(f"{type(self.loss_cls).__name__} cannot take soft labels or mixup")
            loss = self.loss_cls(cls_scores, target)
            if smoothing:  # the expected loss under the smoothed distribution
                every_class = torch.arange(self.num_classes, device=target.device)
                repeated = cls_scores.repeat_interleave(self.num_classes, 0)
                uniform_loss = self.loss_cls(repeated, every_class.repeat(target.shape[0]))
                loss = torch.lerp(loss, uniform_loss, smoothing)
        else:
            if smoothing or self.multi_class:
                target = target if is_soft else F.one_hot(target, self.num_classes)
                target = target * (1.0 - smoothing) + smoothing / self.num_classes
            loss = self.loss_cls(cls_scores, target)
        return (loss if isinstance(loss, dict) else {"loss_cls": loss}) | {"top1_acc": accuracy}


def pool_features(x: Packed | Tensor) -> Tensor:
    """(clips, channels), from packed features or from (N, M, C, T, V)."""
    return x.pool(x.x.mean(1)) if isinstance(x, Packed) else x.mean((1, 3, 4))
