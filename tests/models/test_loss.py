import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmskel_plugin.models import TolerantCrossEntropy

LABELS = torch.tensor([0, 2, 1, 2])


@pytest.fixture
def scores():
    return (3 * torch.randn(4, 3, generator=torch.Generator().manual_seed(0))).requires_grad_()


def test_the_gradient_is_along_that_of_the_generalised_cross_entropy(scores):
    believed = scores.softmax(1)[range(4), LABELS]
    (expected,) = torch.autograd.grad(((1 - believed**0.7) / 0.7).sum(), scores)
    (actual,) = torch.autograd.grad(TolerantCrossEntropy()(scores, LABELS), scores)
    torch.testing.assert_close(actual, expected / (believed**0.7).sum())


def test_zero_doubt_equals_cross_entropy_of_smoothed_labels(scores):
    smoothed = 0.9 * F.one_hot(LABELS) + 0.1 / 3
    expected = F.cross_entropy(scores, LABELS, label_smoothing=0.1)
    torch.testing.assert_close(TolerantCrossEntropy(doubt=0)(scores, smoothed), expected)


def test_loss_is_finite_when_every_label_probability_underflows():
    scores = -1e4 * F.one_hot(LABELS).float()
    assert TolerantCrossEntropy()(scores, LABELS).item() == pytest.approx(1e4 + np.log(2))
