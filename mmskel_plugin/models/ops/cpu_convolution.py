"""A convolution along the rows of (rows, joints, channels), tuned for a CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_GROUP_CHANNELS = 12  # products with fewer are slower than one block-diagonal product


def apply_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """The plain form. `weight` is (groups, taps, in, out)."""
    groups, taps = weight.shape[:2]
    filters, image = _convert_to_filters(weight), _convert_to_image(x)
    y = F.conv2d(image, filters, bias, (stride, 1), (taps // 2, 0), groups=groups)
    return y.permute(0, 2, 3, 1).squeeze(0)


class CpuConvolution(torch.autograd.Function):
    """`apply_conv2d`, with matrix products for the weight gradient and the 1x1 case."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return _convolve(x, weight, bias, stride)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x, weight), stride, grad = ctx.saved_tensors, ctx.stride, grad.contiguous()
        groups, taps = weight.shape[:2]
        grad_x = grad_bias = None
        if ctx.needs_input_grad[0] and stride == 1:
            grad_x = _convolve(grad, weight.flip(1).mT, None, 1)
        elif ctx.needs_input_grad[0]:
            filters, image = _convert_to_filters(weight), _convert_to_image(grad)
            padding = (taps // 2, 0)
            image = F.conv_transpose2d(image, filters, None, (2, 1), padding, (1, 0), groups)
            grad_x = image[0].permute(1, 2, 0)
        if ctx.needs_input_grad[2]:
            grad_bias = grad.sum((0, 1))
        x = x if taps == 1 else F.pad(x, (0, 0, 0, 0, taps // 2, taps // 2))
        phases = [x[phase::stride].contiguous() for phase in range(stride)]
        inputs = (phases[tap % stride][tap // stride :][: len(grad)] for tap in range(taps))
        products = [_sum_outer_products(tap, grad, groups) for tap in inputs]
        return grad_x, torch.stack(products, 1), grad_bias, None


def _convert_to_filters(weight: Tensor) -> Tensor:
    return weight.permute(0, 3, 2, 1).flatten(0, 1)[..., None]


def _convert_to_image(x: Tensor) -> Tensor:
    return x[None].permute(0, 3, 1, 2)  # channels-last


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    if weight.shape[1] == 1:
        return _multiply_groups(x, weight[:, 0], bias)
    return apply_conv2d(x, weight, bias, stride)


def _split_groups(x: Tensor, groups: int) -> Tensor:
    return x.flatten(0, 1).unflatten(1, (groups, -1)).transpose(0, 1)


def _sum_outer_products(x: Tensor, y: Tensor, groups: int) -> Tensor:
    """(groups, in, out)."""
    if min(x.shape[2], y.shape[2]) >= groups * MIN_GROUP_CHANNELS:
        return _split_groups(x, groups).mT @ _split_groups(y, groups)
    blocks = (x.flatten(0, 1).T @ y.flatten(0, 1)).view(groups, -1, groups, y.shape[2] // groups)
    return blocks.diagonal(dim1=0, dim2=2).permute(2, 0, 1)


def _multiply_groups(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Each group writes its own columns of the result."""
    if weight.shape[2] < MIN_GROUP_CHANNELS:
        return F.linear(x, torch.block_diag(*weight).T, bias)
    groups = weight.shape[0]
    y = x.new_empty(*x.shape[:2], groups * weight.shape[2])
    factors, output = (_split_groups(x, groups), weight), _split_groups(y, groups)
    if bias is None:
        torch.bmm(*factors, out=output)
    else:
        torch.baddbmm(bias.view(groups, 1, -1), *factors, out=output)
    return y
