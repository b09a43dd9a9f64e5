"""The recognizer that keeps a batch packed from the preprocessor to the head."""

import inspect
from typing import Any

import torch
from mmaction.models.recognizers import RecognizerGCN
from mmaction.registry import MODELS
from torch import Tensor, nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.backbone import PackedBackbone
from mmskel_plugin.models.identity import IDENTITY, IdentityMixin
from mmskel_plugin.models.packed.batch import Packed


@MODELS.register_module()
class PackedRecognizer(IdentityMixin, RecognizerGCN):
    """A clip's scores do not depend on its padding, its batch mates or the order of its people.

    `classes` are the class names in label order; the runner takes them from the data.

    A neck or head whose `accepts_packed` is true gets `Packed` features. Any other gets
    (N, 1, C, 1, V): each joint's features, pooled over the clip's live frames.
    """

    def __init__(
        self,
        backbone: dict[str, Any],
        cls_head: dict[str, Any],
        data_preprocessor: dict[str, Any] | None = None,
        classes: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        data_preprocessor = data_preprocessor or {"type": "SkeletonPreprocessor"}
        super().__init__(backbone, data_preprocessor=data_preprocessor, **kwargs)
        if not isinstance(self.backbone, PackedBackbone):
            raise InputError(f"{backbone['type']} is not a packed backbone: use RecognizerGCN")
        self.cls_head = MODELS.build({"in_channels": self.backbone.out_channels, **cls_head})
        self.classes = None if classes is None else list(classes)
        self.data_preprocessor.attach_backbone(self.backbone)
        blending, class_count = self.data_preprocessor.blending, self.cls_head.num_classes
        if blending and blending.num_classes != class_count:
            raise InputError(
                f"blending has num_classes={blending.num_classes}, but the head has {class_count}"
            )

    def extract_feat(
        self, inputs: Packed | Tensor, stage: str = "backbone", **kwargs: Any
    ) -> tuple[Any, dict[str, Any]]:
        """`inputs` is the preprocessor's batch, or raw (N, [views,] M, T, V, C) keypoints."""
        self.backbone.check_shape((inputs.x if isinstance(inputs, Packed) else inputs).shape)
        packed = inputs
        if isinstance(inputs, Tensor):
            clips = list(inputs if inputs.dim() == 6 else inputs[:, None])
            packed = self.data_preprocessor({"inputs": clips}, self.training)["inputs"]
        x, loss_kwargs = self.backbone.forward_packed(packed), {}
        if self.with_neck:
            takes_samples = "data_samples" in inspect.signature(self.neck.forward).parameters
            options = {"data_samples": kwargs.get("data_samples")} if takes_samples else {}
            x = self.neck(_adapt_features(x, self.neck), **options)
            if isinstance(x, tuple):  # as MMAction2's necks return an auxiliary loss
                x, loss_kwargs["loss_aux"] = x
        if stage == "head":
            return self.cls_head(_adapt_features(x, self.cls_head)), {}
        return _adapt_features(x, self.cls_head if packed is inputs else None), loss_kwargs

    def compute_logits(self, inputs: Packed | Tensor) -> Tensor:
        return self.extract_feat(inputs, stage="head")[0]

    def convert_to_scores(self, logits: Tensor) -> Tensor:
        """(clips, classes) probabilities, which are independent for a multi-label head."""
        return logits.sigmoid() if self.cls_head.multi_class else logits.softmax(1)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if prefix + IDENTITY in state_dict:
            # This recognizer never used the dense adapter, so version 1 implies nothing about it.
            state_dict.setdefault(f"{prefix}backbone.fill_padding", torch.tensor(1))
        super()._load_from_state_dict(state_dict, prefix, *args)


def _adapt_features(x: Packed | Tensor, consumer: nn.Module | None) -> Packed | Tensor:
    if isinstance(x, Packed) and not getattr(consumer, "accepts_packed", False):
        return x.pool(x.x).mT[:, None, :, None].contiguous()
    return x
