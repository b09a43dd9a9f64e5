"""A loss for data with some wrong labels."""

import torch.nn.functional as F
from mmaction.models.losses import BaseWeightedLoss
from mmaction.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class TolerantCrossEntropy(BaseWeightedLoss):
    """Cross-entropy that weights each sample by `p(label) ** doubt`.

    That is the gradient of Zhang and Sabuncu's generalized cross-entropy (2018). A batch's weights
    are scaled to a sum of 1, so that the steps do not shrink while every probability is low.
    """

    def __init__(self, doubt: float = 0.7, loss_weight: float = 1.0) -> None:
        super().__init__(loss_weight)
        self.doubt = doubt

    def _forward(self, scores: Tensor, target: Tensor) -> Tensor:
        """`target` holds labels, or a probability for each class."""
        labels = target if target.dim() == 1 else target.argmax(1)
        label_losses = F.cross_entropy(scores.detach(), labels, reduction="none")
        weights = (-self.doubt * label_losses).softmax(0)
        return (weights * F.cross_entropy(scores, target, reduction="none")).sum()
