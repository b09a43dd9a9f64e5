"""Grouped 1x1 and temporal convolutions. Groups lie side by side in the channels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmskel_plugin.models import ops
from mmskel_plugin.models.ops.cpu_convolution import CpuConvolution, apply_conv2d
from mmskel_plugin.models.packed.segments import Segments


def multiply_grouped(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """(rows, joints, groups x in) times a (groups, in, out) `weight`, plus `bias`."""
    if ops.uses_triton(x):
        x = ops.apply_autocast(x)
        return ops.kernels.convolution.convolve(x, weight[:, None], bias, None, None, 1, False)
    if weight.shape[0] == 1:  # unlike that of an index, the gradient of a squeeze copies nothing
        return F.linear(x, weight.squeeze(0).T, bias)
    if not x.is_cpu:  # one block-diagonal product; cuDNN would plan anew for each row count
        eye = torch.eye(weight.shape[0], dtype=weight.dtype, device=weight.device)
        return F.linear(
            x, (weight[:, :, None] * eye[:, None, :, None]).flatten(2).flatten(0, 1).T, bias
        )
    return _convolve_rows(x, weight[:, None], bias, stride=1)


def convolve_frames(
    x: Tensor, weight: Tensor, bias: Tensor | None, bodies: Segments, stride: int
) -> Tensor:
    """Convolve each body along time, zero-padded, with a (groups, taps, in, out) `weight`."""
    taps, output_bodies = weight.shape[1], bodies.subsample(stride)
    if taps == 1 and stride == 1:
        return multiply_grouped(x, weight.squeeze(1), bias)
    if ops.uses_triton(x):
        x, windows = ops.apply_autocast(x), bodies.get_windows(stride)
        return ops.kernels.convolution.convolve(x, weight, bias, *windows, stride, False)
    if taps == 1:
        rows = bodies.find_rows(output_bodies.index, stride * output_bodies.positions)
        return multiply_grouped(x.index_select(0, rows), weight.squeeze(1), bias)
    # One convolution over all bodies, with zero rows between them.
    size, rows, output_rows = bodies.get_gapped_rows(taps // 2, stride)
    if not _is_traced():  # oneDNN and cuDNN build a plan for each size: offer 16 an octave
        size += -size % 2 ** max(size.bit_length() - 5, 3)
    gapped = x.new_zeros(size, *x.shape[1:]).index_copy_(0, rows, x)
    return _convolve_rows(gapped, weight, bias, stride).index_select(0, output_rows)


def _is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def _suits_cpu_convolution(x: Tensor) -> bool:
    """oneDNN works along the joints, and a compiler or a tracer needs the plain form."""
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return x.is_cpu and is_float32 and x.shape[1] > 1 and not _is_traced()


def _convolve_rows(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    convolve = CpuConvolution.apply if _suits_cpu_convolution(x) else apply_conv2d
    return convolve(x, weight, bias, stride)
