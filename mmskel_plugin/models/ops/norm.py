"""Batch norm in training mode, for a tensor whose last rows are padding."""

from typing import Any

import torch
from torch import Tensor

from mmskel_plugin.models import ops


def normalize_valid_rows(x: Tensor, norm: Any, valid_count: Tensor, joints: int) -> Tensor:
    """Normalize (rows, channels) by its first `valid_count * joints` rows, and update `norm`.

    The other rows of the result are finite, and pass no gradient on.
    """
    if ops.uses_triton(x):
        state = norm.weight, norm.bias, norm.running_mean, norm.running_var
        return ops.kernels.norm.normalize(x, *state, valid_count, joints, norm.momentum, norm.eps)
    count = valid_count * joints
    mask = (torch.arange(x.shape[0], device=x.device) < count)[:, None]
    mean = torch.where(mask, x, 0).sum(0, dtype=norm.weight.dtype) / count
    centered = torch.where(mask, x - mean, 0)
    variance = centered.square().sum(0) / count
    norm.running_mean.lerp_(mean.detach(), norm.momentum)
    norm.running_var.lerp_(variance.detach() * count / (count - 1), norm.momentum)
    return (centered * (norm.weight * torch.rsqrt(variance + norm.eps)) + norm.bias).to(x.dtype)
