"""Grouped temporal convolution over packed rows, as an implicit matrix product.

The left matrix has a row for each output (row, joint), and a column for each (tap, channel).
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from mmskel_plugin.models.ops.kernels.launch import PROGRAM_COUNT, get_alignment, get_dot_precision

SIZES = ["size", "groups", "taps", "in_units", "out_units"]


class Tiling(NamedTuple):
    """A tile's sizes and launch options. The choices below were timed on an H100."""

    positions: int
    inputs: int
    outputs: int
    warps: int
    stages: int


@triton.jit
def _load_windows(
    windows: tl.tensor, position: tl.tensor, size: tl.tensor, JOINTS: tl.constexpr
) -> Any:
    pointer, mask = windows + position // JOINTS * 3, position < size
    center, start = tl.load(pointer, mask, 0), tl.load(pointer + 1, mask, 0)
    return center[:, None], start[:, None], tl.load(pointer + 2, mask, 0)[:, None]


@triton.jit
def _split_columns(
    column: tl.tensor, windows: tl.tensor, units: tl.tensor, ALIGNMENT: tl.constexpr
) -> Any:
    """The tap and the channel of each column."""
    if windows is None:
        return 0, column
    else:
        unit = column // ALIGNMENT
        return unit // units, unit % units * ALIGNMENT + column % ALIGNMENT


@triton.jit(do_not_specialize=[*SIZES, "bias_size", "direction", "shift"])
def _convolve_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    windows: tl.tensor,
    y: tl.tensor,
    size: tl.tensor,
    groups: tl.tensor,
    taps: tl.tensor,
    in_units: tl.tensor,
    out_units: tl.tensor,
    bias_size: tl.tensor,
    direction: tl.tensor,
    shift: tl.tensor,
    JOINTS: tl.constexpr,
    IN_ALIGNMENT: tl.constexpr,
    OUT_ALIGNMENT: tl.constexpr,
    PRECISION: tl.constexpr,
    POSITIONS: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    in_channels, out_channels = in_units * IN_ALIGNMENT, out_units * OUT_ALIGNMENT
    tile, out_tiles, depth = tl.program_id(0), tl.cdiv(out_channels, OUTPUTS), taps * in_channels
    group = tile // out_tiles % groups
    positions = tile // (out_tiles * groups) * POSITIONS + tl.arange(0, POSITIONS)
    position, out_channel = positions[:, None], tile % out_tiles * OUTPUTS + tl.arange(0, OUTPUTS)
    channel, out_mask = group * out_channels + out_channel, out_channel < out_channels
    if windows is not None:
        center, start, end = _load_windows(windows, positions, size, JOINTS)
    total = tl.zeros((POSITIONS, OUTPUTS), tl.float32)
    for step in range(tl.cdiv(depth, INPUTS)):
        column = step * INPUTS + tl.arange(0, INPUTS)
        tap, in_channel = _split_columns(column[None], windows, in_units, IN_ALIGNMENT)
        source, mask = position, position < size
        if windows is not None:
            frame = center + direction * (tap - taps // 2)
            row = frame >> shift
            source = row * JOINTS + position % JOINTS
            mask = (row >= start) & (row < end) & (frame & shift == 0)
        offset = (source.to(tl.int64) * groups + group) * in_channels + in_channel
        values = tl.load(x + offset, mask & (column < depth)[None], 0)
        weights = tl.load(
            weight + channel * depth + column[:, None], out_mask & (column < depth)[:, None], 0
        )
        total = tl.dot(values, weights, total, input_precision=PRECISION)
    total += tl.load(bias + channel, channel < bias_size, 0)
    pointer = y + position.to(tl.int64) * (groups * out_channels) + channel
    tl.store(pointer, total.to(y.dtype.element_ty), (position < size) & out_mask)


@triton.jit(do_not_specialize=SIZES)
def _weight_gradient_kernel(
    x: tl.tensor,
    grad: tl.tensor,
    windows: tl.tensor,
    partial_sums: tl.tensor,
    size: tl.tensor,
    groups: tl.tensor,
    taps: tl.tensor,
    in_units: tl.tensor,
    out_units: tl.tensor,
    JOINTS: tl.constexpr,
    IN_ALIGNMENT: tl.constexpr,
    OUT_ALIGNMENT: tl.constexpr,
    PRECISION: tl.constexpr,
    POSITIONS: tl.constexpr,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    """The last tile along the inputs sums the gradient of the bias.

    It has programs of its own because an operand of `tl.dot` must have no second use: Triton 3.6
    to 3.9 then allocate one buffer too few, and overwrite it while Hopper's product still reads it.
    """
    in_channels, out_channels = in_units * IN_ALIGNMENT, out_units * OUT_ALIGNMENT
    tile, split, depth = tl.program_id(0), tl.program_id(1), taps * in_channels
    out_tiles, in_tiles = tl.cdiv(out_channels, OUTPUTS), tl.cdiv(depth, INPUTS) + 1
    in_tile, group = tile // out_tiles % in_tiles, tile // (out_tiles * in_tiles)
    out_channel = tile % out_tiles * OUTPUTS + tl.arange(0, OUTPUTS)
    column, out_mask = in_tile * INPUTS + tl.arange(0, INPUTS), out_channel < out_channels
    step, grad_stride = tl.num_programs(1) * POSITIONS, groups * out_channels
    grad += group * out_channels + out_channel
    partial_sums += split * (depth + 1) * grad_stride + out_channel
    if in_tile == in_tiles - 1:
        bias_total = tl.zeros((POSITIONS, OUTPUTS), tl.float32)
        for first in tl.range(split * POSITIONS, size, step, num_stages=3):
            position = first + tl.arange(0, POSITIONS)[:, None]
            mask = (position < size) & out_mask
            bias_total += tl.load(grad + position.to(tl.int64) * grad_stride, mask, 0)
        bias_offset = depth * grad_stride + group * out_channels
        tl.store(partial_sums + bias_offset, tl.sum(bias_total, 0), out_mask)
    else:
        tap, in_channel = _split_columns(column[None], windows, in_units, IN_ALIGNMENT)
        total = tl.zeros((INPUTS, OUTPUTS), tl.float32)
        for first in range(split * POSITIONS, size, step):
            positions = first + tl.arange(0, POSITIONS)
            position = positions[:, None]
            source, is_valid = position, position < size
            grads = tl.load(grad + position.to(tl.int64) * grad_stride, is_valid & out_mask, 0)
            if windows is not None:
                center, start, end = _load_windows(windows, positions, size, JOINTS)
                row = center + tap - taps // 2
                source, is_valid = row * JOINTS + position % JOINTS, (row >= start) & (row < end)
            offset = (source.to(tl.int64) * groups + group) * in_channels + in_channel
            values = tl.load(x + offset, is_valid & (column < depth)[None], 0)
            total = tl.dot(tl.trans(values), grads, total, input_precision=PRECISION)
        pointer = partial_sums + (group * depth + column[:, None]) * out_channels
        tl.store(pointer, total, (column < depth)[:, None] & out_mask)


def _get_arguments(
    x: Tensor, windows: Tensor | None, in_channels: int, out_channels: int, tiling: Tiling
) -> tuple[list[int], tuple[Any, ...]]:
    """The channel units and the constants of both kernels."""
    alignments = get_alignment(in_channels), get_alignment(out_channels)
    units = [in_channels // alignments[0], out_channels // alignments[1]]
    joints = 1 if windows is None else x.shape[1]
    return units, (joints, *alignments, get_dot_precision(x), *tiling[:3])


def _allocate_output(
    x: Tensor, weight: Tensor, bias: Tensor | None, windows: Tensor | None, *_: Any
) -> Tensor:
    row_count = (x if windows is None else windows).shape[0]
    return x.new_empty(row_count, x.shape[1], weight.shape[0] * weight.shape[3])


def _select_tiling(x: Tensor, depth: int, out_channels: int) -> Tiling:
    if x.shape[1] == 1:
        return Tiling(64, 64, 32, 4, 3)
    outputs = min(max(triton.next_power_of_2(out_channels), 16), 64)
    return Tiling(128, 16 if depth <= 16 else 32, outputs, 4, 2 if depth <= 32 else 3)


def _select_gradient_tiling(x: Tensor, taps: int, out_channels: int) -> Tiling:
    outputs = 32 if out_channels <= 32 else 64
    if x.dtype != torch.float32:
        return Tiling(128 if taps > 1 else 64, 64, outputs, 4, 3)
    # These avoid Hopper's warp-group product, which loads transposed TF32 one element at a time.
    return Tiling(32, 64, outputs, 2, 3) if taps > 1 else Tiling(32, 32, outputs, 4, 3)


@torch.library.custom_op("mmskel::convolve", mutates_args=())
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    windows: Tensor | None,
    inverse_windows: Tensor | None,
    stride: int,
    transposed: bool,
) -> Tensor:
    """`weight` is (groups, taps, in, out). Without `windows`, each row reads only itself."""
    y = _allocate_output(x, weight, bias, windows)
    groups, taps, in_channels, out_channels = weight.shape
    size = y.shape[0] * y.shape[1]
    tiling = _select_tiling(x, taps * in_channels, out_channels)
    units, constants = _get_arguments(x, windows, in_channels, out_channels, tiling)
    weight = weight.permute(0, 3, 1, 2).to(x.dtype, memory_format=torch.contiguous_format)
    bias = x.new_empty(0, dtype=torch.float32) if bias is None else bias.float().contiguous()
    tiles = triton.cdiv(size, tiling.positions) * groups * triton.cdiv(out_channels, tiling.outputs)
    _convolve_kernel[(tiles,)](
        x.contiguous(), weight.contiguous(), bias,
        windows if windows is None else windows.contiguous(), y, size, groups, taps, *units,
        bias.shape[0], -1 if transposed else 1, stride - 1 if transposed else 0, *constants,
        num_warps=tiling.warps, num_stages=tiling.stages,
    )  # fmt: skip
    return y


def _allocate_gradients(x: Tensor, grad: Tensor, windows: Any, groups: int, taps: int) -> Tensor:
    return x.new_empty((taps * (x.shape[2] // groups) + 1) * grad.shape[2], dtype=torch.float32)


@torch.library.custom_op("mmskel::compute_weight_gradients", mutates_args=())
def _compute_weight_gradients(
    x: Tensor, grad: Tensor, windows: Tensor | None, groups: int, taps: int
) -> Tensor:
    """The flattened gradient of the weight, followed by that of the bias."""
    in_channels, out_channels = x.shape[2] // groups, grad.shape[2] // groups
    size, depth = grad.shape[0] * grad.shape[1], taps * in_channels
    tiling = _select_gradient_tiling(x, taps, out_channels)
    units, constants = _get_arguments(x, windows, in_channels, out_channels, tiling)
    in_tiles = triton.cdiv(depth, tiling.inputs) + 1
    tiles = groups * in_tiles * triton.cdiv(out_channels, tiling.outputs)
    splits = max(1, min(PROGRAM_COUNT // tiles, size // 128))
    gradients = _allocate_gradients(x, grad, windows, groups, taps)
    partial_sums = gradients.new_empty(splits, gradients.shape[0]) if splits > 1 else gradients
    _weight_gradient_kernel[(tiles, splits)](
        x.contiguous(), grad.contiguous(), windows if windows is None else windows.contiguous(),
        partial_sums, size, groups, taps, *units, *constants,
        num_warps=tiling.warps, num_stages=tiling.stages,
    )  # fmt: skip
    return torch.sum(partial_sums, 0, out=gradients) if splits > 1 else gradients


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, windows, inverse_windows, ctx.stride, _ = inputs
    ctx.save_for_backward(x, weight, windows, inverse_windows)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, windows, inverse_windows = ctx.saved_tensors
    grad_x = None
    if ctx.needs_input_grad[0]:
        grad_x = convolve(grad, weight.mT, None, inverse_windows, None, ctx.stride, True)
    gradients = _compute_weight_gradients(x, grad, windows, *weight.shape[:2])
    grad_bias = gradients[weight.numel() :] if ctx.needs_input_grad[2] else None
    return grad_x, gradients[: weight.numel()].view(weight.shape), grad_bias, None, None, None, None


convolve.register_fake(_allocate_output)
convolve.register_autograd(_differentiate, setup_context=_save_inputs)
_compute_weight_gradients.register_fake(_allocate_gradients)
