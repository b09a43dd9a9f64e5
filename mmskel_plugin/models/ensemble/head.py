"""The classifiers of `PoseEnsemble`."""

from typing import Any

from mmaction.registry import MODELS
from torch import Tensor, nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.head import SkeletonHead, pool_features
from mmskel_plugin.models.layers.conv import Linear
from mmskel_plugin.models.packed.batch import Packed


@MODELS.register_module()
class EnsembleHead(SkeletonHead):
    """One classifier and one loss for each branch. The logits are their mean over `temperature`."""

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        branch_count: int,
        temperature: float = 1.0,
        **kwargs: Any,
    ) -> None:
        if branch_count < 1 or in_channels % branch_count or not temperature > 0:
            raise InputError(
                f"branch_count must divide in_channels={in_channels}, and temperature must be "
                f"> 0, got {branch_count} and {temperature}"
            )
        super().__init__(num_classes, in_channels, **kwargs)
        self.temperature = temperature
        self.fc = Linear(in_channels // branch_count, num_classes, branch_count)  # type: ignore[assignment]
        nn.init.normal_(self.fc.weight, std=0.01)

    def compute_branch_logits(self, x: Packed | Tensor) -> Tensor:
        """(clips, branches, classes)."""
        features = self.dropout(pool_features(x))[:, None]
        return self.fc(features)[:, 0].unflatten(1, (-1, self.num_classes)).float()

    def forward(self, x: Packed | Tensor, **kwargs: Any) -> Tensor:
        return self.compute_branch_logits(x).mean(1) / self.temperature

    def loss(self, feats: Packed | Tensor, data_samples: list[Any], **kwargs: Any) -> Any:
        """`loss_by_feat` treats the branches as views of a clip."""
        return self.loss_by_feat(self.compute_branch_logits(feats).flatten(0, 1), data_samples)
