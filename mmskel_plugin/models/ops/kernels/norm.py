"""Batch norm in training mode over the valid rows of a padded (rows, channels) tensor."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from mmskel_plugin.models.ops.kernels.composite import define_composite_operator
from mmskel_plugin.models.ops.kernels.launch import PROGRAM_COUNT, get_alignment


@triton.jit(do_not_specialize=["valid_count", "joints", "units"])
def _sum_moments_kernel(
    x: tl.tensor,
    grad: tl.tensor,
    center: tl.tensor,
    valid_count: tl.tensor,
    partial_sums: tl.tensor,
    joints: tl.tensor,
    units: tl.tensor,
    ALIGNMENT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sum f and f (x - center) by channel, where f is `grad` or, without it, x - center."""
    channels, size = units * ALIGNMENT, tl.load(valid_count) * joints
    channel, split = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    HEIGHT: tl.constexpr = 4096 // BLOCK
    offset = tl.load(center + channel, channel < channels, 0).to(tl.float32)
    first_sum = tl.zeros((HEIGHT, BLOCK), tl.float32)
    second_sum = tl.zeros((HEIGHT, BLOCK), tl.float32)
    for first in range(split * HEIGHT, size, tl.num_programs(1) * HEIGHT):
        row = first + tl.arange(0, HEIGHT)[:, None]
        index, mask = row * channels + channel, (row < size) & (channel < channels)
        centered = tl.where(mask, tl.load(x + index, mask, 0).to(tl.float32) - offset, 0)
        factor = centered if grad is None else tl.load(grad + index, mask, 0).to(tl.float32)
        first_sum += factor
        second_sum += factor * centered
    pointer = partial_sums + 2 * split * channels + channel
    tl.store(pointer, tl.sum(first_sum, 0), channel < channels)
    tl.store(pointer + channels, tl.sum(second_sum, 0), channel < channels)


@triton.jit
def _reduce_splits(partial_sums: tl.tensor, splits: tl.tensor, channels: tl.tensor) -> Any:
    channel, split = tl.program_id(0) * 8 + tl.arange(0, 8), tl.arange(0, 512)[:, None]
    pointer = partial_sums + 2 * split * channels + channel
    mask = (split < splits) & (channel < channels)
    first_sum = tl.sum(tl.load(pointer, mask, 0), 0)
    return channel, first_sum, tl.sum(tl.load(pointer + channels, mask, 0), 0)


@triton.jit(do_not_specialize=["valid_count", "joints", "splits", "channels"])
def _statistics_kernel(
    partial_sums: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    running_mean: tl.tensor,
    running_var: tl.tensor,
    valid_count: tl.tensor,
    statistics: tl.tensor,
    joints: tl.tensor,
    splits: tl.tensor,
    channels: tl.tensor,
    momentum: tl.tensor,
    eps: tl.tensor,
) -> None:
    channel, first_sum, second_sum = _reduce_splits(partial_sums, splits, channels)
    mask, count = channel < channels, (tl.load(valid_count) * joints).to(tl.float32)
    variance = tl.maximum(second_sum - first_sum * first_sum / count, 0, tl.PropagateNan.ALL)
    mean = tl.load(x + channel, mask).to(tl.float32) + first_sum / count
    inverse_std = tl.rsqrt(variance / count + eps)
    scale = tl.load(weight + channel, mask) * inverse_std
    tl.store(statistics + channel, mean, mask)
    tl.store(statistics + channels + channel, inverse_std, mask)
    tl.store(statistics + 2 * channels + channel, scale, mask)
    tl.store(
        statistics + 3 * channels + channel, tl.load(bias + channel, mask) - mean * scale, mask
    )
    old_mean, old_var = tl.load(running_mean + channel, mask), tl.load(running_var + channel, mask)
    tl.store(running_mean + channel, old_mean + momentum * (mean - old_mean), mask)
    tl.store(running_var + channel, old_var + momentum * (variance / (count - 1) - old_var), mask)


@triton.jit(do_not_specialize=["splits", "channels"])
def _parameter_gradient_kernel(
    partial_sums: tl.tensor,
    statistics: tl.tensor,
    gradients: tl.tensor,
    splits: tl.tensor,
    channels: tl.tensor,
) -> None:
    channel, first_sum, second_sum = _reduce_splits(partial_sums, splits, channels)
    mask = channel < channels
    tl.store(gradients + channel, second_sum * tl.load(statistics + channels + channel, mask), mask)
    tl.store(gradients + channels + channel, first_sum, mask)


@triton.jit(do_not_specialize=["valid_count", "row_count", "joints", "units"])
def _input_gradient_kernel(
    x: tl.tensor,
    grad: tl.tensor,
    statistics: tl.tensor,
    gradients: tl.tensor,
    valid_count: tl.tensor,
    grad_x: tl.tensor,
    row_count: tl.tensor,
    joints: tl.tensor,
    units: tl.tensor,
    ALIGNMENT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    channels, size = units * ALIGNMENT, tl.load(valid_count) * joints
    HEIGHT: tl.constexpr = 4096 // BLOCK
    tile, tiles = tl.program_id(0), tl.cdiv(channels, BLOCK)
    channel = tile % tiles * BLOCK + tl.arange(0, BLOCK)[None]
    row = (tile // tiles).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)[:, None]
    mask, index = channel < channels, row * channels + channel
    mean = tl.load(statistics + channel, mask)
    inverse_std = tl.load(statistics + channels + channel, mask)
    scale = tl.load(statistics + 2 * channels + channel, mask)
    slope = tl.load(gradients + channel, mask) * inverse_std / size
    mean_grad = tl.load(gradients + channels + channel, mask) / size
    valid = mask & (row < size)
    centered = tl.load(x + index, valid).to(tl.float32) - mean
    result = scale * (tl.load(grad + index, valid).to(tl.float32) - mean_grad - centered * slope)
    result = tl.where(valid, result, 0).to(grad_x.dtype.element_ty)
    tl.store(grad_x + index, result, mask & (row < row_count))


def _get_tiling(x: Tensor) -> tuple[int, int, int, int, int]:
    """Tiles along the channels and the rows, and the kernels' `units`, `ALIGNMENT` and `BLOCK`."""
    rows, channels = x.shape
    alignment, block = get_alignment(channels), 32 if channels % 64 else 64
    tiles = triton.cdiv(channels, block), triton.cdiv(rows * block, 4096)
    return *tiles, channels // alignment, alignment, block


def _sum_moments(
    x: Tensor, grad: Tensor | None, center: Tensor, valid_count: Tensor, joints: int
) -> Tensor:
    channel_tiles, row_tiles, *tiling = _get_tiling(x)
    splits = max(1, min(PROGRAM_COUNT // channel_tiles, row_tiles))
    partial_sums = x.new_empty(splits, 2, x.shape[1], dtype=torch.float32)
    _sum_moments_kernel[(channel_tiles, splits)](
        x, grad, center, valid_count, partial_sums, joints, *tiling
    )
    return partial_sums


def _allocate_statistics(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(4, x.shape[1], dtype=torch.float32)


@torch.library.custom_op("mmskel::update_statistics", mutates_args=("running_mean", "running_var"))
def _update_statistics(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    valid_count: Tensor,
    joints: int,
    momentum: float,
    eps: float,
) -> Tensor:
    """(4, channels): the mean, the inverse standard deviation, the scale and the shift."""
    x, statistics = x.contiguous(), _allocate_statistics(x)
    # Moments about the first row lose no precision where the mean dwarfs the variance.
    partial_sums = _sum_moments(x, None, x, valid_count, joints)
    _statistics_kernel[(triton.cdiv(x.shape[1], 8),)](
        partial_sums, x, weight, bias, running_mean, running_var, valid_count, statistics,
        joints, partial_sums.shape[0], x.shape[1], momentum, eps,
    )  # fmt: skip
    return statistics


def _allocate_gradients(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(2, x.shape[1], dtype=torch.float32)


@torch.library.custom_op("mmskel::compute_norm_gradients", mutates_args=())
def _compute_gradients(
    x: Tensor, grad: Tensor, statistics: Tensor, valid_count: Tensor, joints: int
) -> tuple[Tensor, Tensor]:
    """The gradient of `x`, and those of the weight and the bias, stacked."""
    x, grad, (grad_x, gradients) = x.contiguous(), grad.contiguous(), _allocate_gradients(x)
    partial_sums = _sum_moments(x, grad, statistics, valid_count, joints)
    _parameter_gradient_kernel[(triton.cdiv(x.shape[1], 8),)](
        partial_sums, statistics, gradients, partial_sums.shape[0], x.shape[1]
    )
    channel_tiles, row_tiles, *tiling = _get_tiling(x)
    _input_gradient_kernel[(channel_tiles * row_tiles,)](
        x, grad, statistics, gradients, valid_count, grad_x, x.shape[0], joints, *tiling
    )
    return grad_x, gradients


_update_statistics.register_fake(_allocate_statistics)
_compute_gradients.register_fake(_allocate_gradients)


class _Normalize(torch.autograd.Function):
    """The forward pass is left to the compiler, which fuses it with the operators that follow."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        statistics: Tensor,
        valid_count: Tensor,
        joints: int,
    ) -> Tensor:
        ctx.save_for_backward(x, statistics, valid_count)
        ctx.joints = joints
        is_valid = torch.arange(x.shape[0], device=x.device)[:, None] < valid_count * joints
        return torch.where(is_valid, torch.addcmul(statistics[3], x, statistics[2]).to(x.dtype), 0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, statistics, valid_count = ctx.saved_tensors
        grad_x, gradients = _compute_gradients(x, grad, statistics, valid_count, ctx.joints)
        return grad_x, gradients[0], gradients[1], None, None, None


@define_composite_operator(mutates_args=("running_mean", "running_var"))
def normalize(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    valid_count: Tensor,
    joints: int,
    momentum: float,
    eps: float,
) -> Tensor:
    statistics = _update_statistics(
        x.detach(), weight.detach(), bias.detach(), running_mean, running_var,
        valid_count, joints, momentum, eps,
    )  # fmt: skip
    return _Normalize.apply(x, weight, bias, statistics, valid_count, joints)
