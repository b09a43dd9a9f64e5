"""Each Triton kernel against its plain form in float64. Without a GPU, Triton interprets them."""

import copy
from importlib import import_module

import pytest
import torch

from mmskel_plugin.models import ops
from mmskel_plugin.models.layers.norm import Norm, apply_norm
from mmskel_plugin.models.ops.convolution import convolve_frames
from mmskel_plugin.models.ops.graph import apply_graphs, average_products
from mmskel_plugin.models.packed.segments import Segments

pytest.importorskip("triton")
import_module("mmskel_plugin.models.ops.kernels")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LENGTHS, ROWS = [7, 1, 18, 2, 0], 32  # the last four rows are padding
TOLERANCES = {"ieee": 2e-5} | ({"tf32": 3e-3, "bfloat16": 2e-2} if DEVICE == "cuda" else {})


@pytest.fixture(params=TOLERANCES)
def check_kernel(request, monkeypatch):
    """Compares the values and gradients of `function(bodies, *tensors)`. x is the first tensor."""
    precision = request.param
    monkeypatch.setattr(ops, "uses_triton", lambda x: x.dtype != torch.float64)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", precision != "ieee")

    def check(function, *shapes):
        torch.manual_seed(0)
        tensors, results = [torch.randn(shape) + 0.5 for shape in shapes], []
        for device, dtype in (("cpu", torch.float64), (DEVICE, torch.float32)):
            bodies = Segments.from_valid_lengths(torch.tensor(LENGTHS, device=device), ROWS)
            inputs = [tensor.to(device, dtype, copy=True).requires_grad_() for tensor in tensors]
            is_bfloat16 = precision == "bfloat16" and device == "cuda"
            y = function(bodies, inputs[0].bfloat16() if is_bfloat16 else inputs[0], *inputs[1:])
            direction = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
            results.append([y, *torch.autograd.grad(y, inputs, direction)])
        for index, (expected, actual) in enumerate(zip(*results, strict=True)):
            error = (actual.cpu() - expected).norm() / expected.norm()
            assert error < TOLERANCES[precision], f"result {index}"

    return check


@pytest.mark.parametrize(
    ("groups", "taps", "in_channels", "out_channels", "stride", "joints"),
    [(3, 1, 21, 64, 1, 5), (1, 1, 72, 80, 2, 5), (3, 9, 8, 16, 1, 25), (1, 5, 40, 4, 2, 1)],
)
def test_convolution(check_kernel, groups, taps, in_channels, out_channels, stride, joints):
    def convolve(bodies, x, weight, bias):
        valid_count = bodies.subsample(stride).starts[-1]
        return convolve_frames(x, weight, bias, bodies, stride)[:valid_count]

    weight_shape = (groups, taps, in_channels, out_channels)
    check_kernel(
        convolve, (ROWS, joints, groups * in_channels), weight_shape, groups * out_channels
    )


@pytest.mark.skipif(DEVICE != "cuda", reason="needs CUDA")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("taps", [1, 9])
def test_large_convolution_gives_the_same_gradients_every_time(taps, dtype):
    """A race between a kernel's pipeline stages shows only on a fully occupied GPU."""
    bodies = Segments.from_valid_lengths(torch.full((40,), 99, device=DEVICE), 4096)
    x = torch.randn(4096, 25, 128, device=DEVICE, dtype=dtype, requires_grad=True)
    weight = torch.randn(1, taps, 128, 64, device=DEVICE, requires_grad=True)
    with ops.enable_kernels():
        y = convolve_frames(x, weight, None, bodies, 1)
    runs = [torch.autograd.grad(y, (x, weight), y.detach(), retain_graph=True) for _ in range(20)]
    for gradients in runs[1:]:
        torch.testing.assert_close(gradients, runs[0], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("graph_shape", "joints", "channels"),
    [((6, 3, 25, 75), 25, 3 * 3 * 8), ((3, 75, 25), 25, 3 * 7), ((6, 1, 66, 33), 33, 32)],
)
def test_apply_graphs(check_kernel, graph_shape, joints, channels):
    check_kernel(
        lambda bodies, x, graphs: apply_graphs(graphs, x, bodies),
        (ROWS, joints, channels),
        graph_shape,
    )


@pytest.mark.parametrize(("groups", "hops", "channels"), [(3, 3, 8), (1, 1, 6)])
def test_average_products(check_kernel, groups, hops, channels):
    check_kernel(
        lambda bodies, queries, keys: average_products(queries, keys.to(queries), bodies, groups),
        (ROWS, 25, groups * hops * channels),
        (ROWS, 25, groups * channels),
    )


def test_graph_products_with_several_bodies_in_a_chunk(check_kernel, monkeypatch):
    monkeypatch.setattr(ops.kernels.graph, "PROGRAM_COUNT", 6)
    check_kernel(
        lambda bodies, x: apply_graphs(average_products(x, x, bodies, 1), x, bodies), (ROWS, 5, 24)
    )


def test_segment_reductions(check_kernel):
    check_kernel(lambda bodies, x: bodies.mean(x), (ROWS, 2, 21))
    check_kernel(lambda bodies, x: bodies.softmax(x), (ROWS, 40))


@pytest.mark.parametrize("channels", [18, 128])
def test_batch_norm(check_kernel, channels):
    template, norms = Norm(channels), []

    def normalize(bodies, x, weight, bias):
        norms.append(copy.deepcopy(template).to(weight))
        del norms[-1].weight, norms[-1].bias
        norms[-1].weight, norms[-1].bias = weight, bias
        return apply_norm(norms[-1], x, bodies)[: sum(LENGTHS)]

    check_kernel(normalize, (ROWS, 15, channels), channels, channels)
    for expected, actual in zip(*(norm.buffers() for norm in norms), strict=True):
        torch.testing.assert_close(actual.cpu(), expected, atol=1e-3, rtol=0, check_dtype=False)
