import pytest
import torch

from mmskel_plugin.engine.muon import MuonAdamW, orthogonalize


@pytest.mark.parametrize("shape", [(2, 16, 48), (2, 48, 16)])
def test_orthogonalize_keeps_singular_vectors_and_equalizes_values(shape):
    torch.manual_seed(0)
    matrices = 100 * torch.randn(shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-3, rtol=0)
    assert values.min() > 0.3 and values.max() < 1.4


def test_only_the_group_with_muon_gain_differs_from_adamw():
    torch.manual_seed(0)
    initial = [torch.randn(shape) for shape in [(1, 8, 4), (4,), (1, 8, 4)]]
    actual, expected = ([value.clone() for value in initial] for _ in range(2))
    groups = [dict(params=actual[:1], muon_gain=4), dict(params=actual[1:])]
    optimizers = MuonAdamW(groups, 0.01, 0.1), torch.optim.AdamW(expected, 0.01, weight_decay=0.1)
    for first, second in zip(actual, expected, strict=True):
        first.grad = second.grad = torch.randn_like(first)
    for optimizer in optimizers * 2:
        optimizer.step()
    torch.testing.assert_close(actual[1:], expected[1:])
    update = 0.04 * orthogonalize(actual[0].grad)
    torch.testing.assert_close(actual[0], (initial[0] * 0.999 - update) * 0.999 - update)
