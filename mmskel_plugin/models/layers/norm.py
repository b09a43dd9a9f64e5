"""Batch norm on packed rows."""

import torch.nn.functional as F
from torch import Tensor, nn

from mmskel_plugin.models.ops.norm import normalize_valid_rows
from mmskel_plugin.models.packed.segments import Segments


class Norm(nn.BatchNorm1d):
    """`BatchNorm1d` on (rows, channels), which can leave padding rows out of its statistics."""

    def __init__(self, channels: int, gain: float = 1.0, eps: float = 1e-5) -> None:
        super().__init__(channels, eps)
        nn.init.constant_(self.weight, gain)

    def forward(self, x: Tensor, valid_count: Tensor | None = None, joints: int = 1) -> Tensor:
        if valid_count is not None:
            return normalize_valid_rows(x, self, valid_count, joints)
        if self.momentum is None or not self.track_running_stats:
            return super().forward(x)
        use_batch = self.training and x.shape[0] > 1  # one row has no variance
        statistics = self.running_mean, self.running_var
        return F.batch_norm(
            x, *statistics, self.weight, self.bias, use_batch, self.momentum, self.eps
        )


def apply_norm(norm: nn.Module, x: Tensor, bodies: Segments) -> Tensor:
    """Apply any module that takes (N, channels), such as `SyncBatchNorm` or `LayerNorm`."""
    rows = x.flatten(0, 1)
    if bodies.is_padded and norm.training and isinstance(norm, Norm):
        return norm(rows, bodies.starts[-1], x.shape[1]).view_as(x)
    return norm(rows).view_as(x)
