"""Reductions over runs of consecutive rows, without atomic operations."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from mmskel_plugin.models.ops.kernels.composite import define_composite_operator


@triton.jit(do_not_specialize=["channels"])
def _reduce_kernel(
    x: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    y: tl.tensor,
    channels: tl.tensor,
    MAXIMUM: tl.constexpr,
) -> None:
    segment, channel = tl.program_id(0), tl.program_id(1) * 32 + tl.arange(0, 32)
    start, length = tl.load(starts + segment), tl.load(lengths + segment)
    IDENTITY: tl.constexpr = float("-inf") if MAXIMUM else 0.0
    total = tl.full((64, 32), IDENTITY, tl.float32)
    for first in range(0, length, 64):
        row = first + tl.arange(0, 64)[:, None]
        mask = (row < length) & (channel < channels)
        values = tl.load(x + (start + row) * channels + channel, mask, IDENTITY).to(tl.float32)
        total = tl.maximum(total, values) if MAXIMUM else total + values
    result = tl.max(total, 0) if MAXIMUM else tl.sum(total, 0)
    tl.store(y + segment * channels + channel, result, channel < channels)


def _allocate_output(x: Tensor, index: Tensor, starts: Tensor, *_: Any) -> Tensor:
    return x.new_empty(starts.shape[0], *x.shape[1:], dtype=torch.float32)


@torch.library.custom_op("mmskel::reduce_rows", mutates_args=())
def reduce_rows(x: Tensor, index: Tensor, starts: Tensor, lengths: Tensor, maximum: bool) -> Tensor:
    """The sum or, for an `x` that needs no gradient, the maximum of each segment."""
    y, channels = _allocate_output(x, index, starts), x.shape[1:].numel()
    grid = (starts.shape[0], triton.cdiv(channels, 32))
    _reduce_kernel[grid](x.contiguous(), starts, lengths, y, channels, maximum)
    return y


reduce_rows.register_fake(_allocate_output)
reduce_rows.register_autograd(
    lambda ctx, grad: (grad.index_select(0, *ctx.saved_tensors), None, None, None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
)


class _BroadcastRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
        ctx.save_for_backward(index, starts, lengths)
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return reduce_rows(grad, *ctx.saved_tensors, False).to(grad.dtype), None, None, None


@define_composite_operator()
def broadcast_rows(x: Tensor, index: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
    """`x[index]`, whose gradient is a sum by segment."""
    return _BroadcastRows.apply(x, index, starts, lengths)
