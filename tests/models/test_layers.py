"""Each packed layer against its dense reference, in values, gradients and BN statistics."""

import copy
from functools import partial

import pytest
import torch

from mmskel_plugin.models.layers.attention import FrameAttention, SqueezeExcite
from mmskel_plugin.models.layers.conv import Pointwise, TemporalConv
from mmskel_plugin.models.layers.norm import Norm
from mmskel_plugin.models.litegcn import LiteBlock, PoseBlock, PoseEmbedding
from mmskel_plugin.models.packed.batch import Packed
from mmskel_plugin.models.packed.segments import Segments
from mmskel_plugin.models.sargcn import ResidualGraphConv
from mmskel_plugin.models.tguagcn import AdaptiveGraphConv, StemGraphConv
from mmskel_plugin.models.trunk import Block
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.models import dense

LAYOUT = LAYOUTS["sbu"]
LENGTHS = [7, 1, 57, 2, 12]
apply_tgu = lambda layer, bodies: dense.apply_tgu_graph_conv(layer, LAYOUT, bodies)  # noqa: E731
apply_sar = lambda layer, bodies: dense.apply_sar_graph_conv(layer, LAYOUT, bodies)  # noqa: E731
apply_conv_bn_relu = lambda layer, bodies: dense.apply_relu(dense.apply_conv_bn(layer, bodies))  # noqa: E731
ONE_HOP = sum(dense.build_hop_adjacency(LAYOUT, max_hop=1)).float()
TGU, SAR = partial(AdaptiveGraphConv, LAYOUT), partial(ResidualGraphConv, ONE_HOP, False, True)

# name: input channels, the layer, its reference
CASES = {
    "1x1 down": (48, partial(Pointwise, 16, 4, 3), apply_conv_bn_relu),
    "1x1 up": (12, partial(Pointwise, 4, 16, 3), apply_conv_bn_relu),
    "1x1 in wide groups": (48, partial(Pointwise, 16, 48, 3), apply_conv_bn_relu),
    "temporal": (8, partial(TemporalConv, 8, 8, 9), dense.apply_temporal_conv),
    "temporal, strided": (8, partial(TemporalConv, 8, 4, 9, 2), dense.apply_temporal_conv),
    "temporal in groups": (
        64,
        partial(TemporalConv, 32, 8, 9, groups=2),
        dense.apply_temporal_conv,
    ),
    "gated": (32, partial(TemporalConv, 32, 8, 9, gated=True), dense.apply_temporal_conv),
    "kernel 11": (8, partial(TemporalConv, 8, 4, 11, 2), dense.apply_temporal_conv),
    "kernel 1": (8, partial(TemporalConv, 8, 4, 1, 2), dense.apply_temporal_conv),
    "gated, strided": (12, partial(TemporalConv, 4, 4, 9, 2, 3, True), dense.apply_temporal_conv),
    "SE": (24, partial(SqueezeExcite, 8, 3), dense.apply_squeeze_excite),
    "attention": (16, partial(FrameAttention, 16), dense.apply_attention),
    "TGU stem": (18, partial(StemGraphConv, LAYOUT, 6, 64, 3), apply_tgu),
    "TGU graph": (24, partial(TGU, 8, 3), apply_tgu),
    "SAR stem": (18, partial(ResidualGraphConv, ONE_HOP, False, False, 6, 3, 64), apply_sar),
    "SAR graph": (24, partial(SAR, 8, 3), apply_sar),
    "SAR Eq. 7": (8, partial(ResidualGraphConv, ONE_HOP, True, True, 8, 1), apply_sar),
    "TGU block": (
        24,
        partial(Block, TGU, 24, 32, 2, gated=True, se=True, attention=True),
        lambda layer, bodies: dense.apply_block(layer, apply_tgu, bodies),
    ),
    "wide branch block": (
        128,
        partial(Block, TGU, 64, 64, groups=2),
        lambda layer, bodies: dense.apply_block(layer, apply_tgu, bodies),
    ),
    "SAR branch block": (
        96,
        partial(Block, SAR, 32, 16, groups=3),
        lambda layer, bodies: dense.apply_block(layer, apply_sar, bodies),
    ),
    "Lite block": (8, partial(LiteBlock, LAYOUT, 8, 16, 2, 5), dense.apply_lite_block),
    "pose embedding": (
        8,
        partial(PoseEmbedding, len(LAYOUT.joints), 8, 12),
        dense.apply_pose_embedding,
    ),
    "pose block": (8, partial(PoseBlock, 8, 5), dense.apply_pose_block),
}


def run_packed(layer, x, padded):
    """With `padded`, two empty bodies and 13 rows of noise follow the bodies."""
    lengths = torch.tensor(LENGTHS)
    bodies = Segments.from_lengths(lengths, x.device)
    if padded:
        x = torch.cat([x, torch.randn_like(x[:13])])
        bodies = Segments.from_valid_lengths(torch.tensor([*LENGTHS, 0, 0]).to(x.device), len(x))
    if isinstance(layer, Block | LiteBlock | PoseBlock | PoseEmbedding):
        y = layer(Packed(x, bodies, None)).x
    else:
        y = layer(x, bodies)
    return y[: (-(-lengths // getattr(layer, "stride", 1))).sum()]


def assert_close(actual, expected, name):
    actual = actual.detach().cpu().double()
    assert (actual - expected).abs().max() <= 2e-4 * max(1, expected.abs().max()), name


@pytest.mark.parametrize("training", [True, False], ids=["training", "evaluation"])
@pytest.mark.parametrize("padded", [False, True], ids=["exact", "padded"])
@pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
@pytest.mark.parametrize("case", CASES)
def test_layer_matches_dense(case, device, padded, training, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    channels, build_layer, reference = CASES[case]
    torch.manual_seed(1)
    layer = build_layer().train(training)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
        for norm in (module for module in layer.modules() if isinstance(module, Norm)):
            norm.running_mean.normal_(0, 0.3)
            norm.running_var.uniform_(0.5, 2)
    dense_layer = copy.deepcopy(layer).double()
    x = torch.randn(sum(LENGTHS), len(LAYOUT.joints), channels) + 0.5
    dense_x, x = x.double().requires_grad_(), x.to(device).requires_grad_()

    y = run_packed(layer.to(device), x, padded)
    bodies = [body.permute(2, 0, 1) for body in dense_x.split(LENGTHS)]
    dense_y = torch.cat([body.permute(1, 2, 0) for body in reference(dense_layer, bodies)])
    assert_close(y, dense_y, "output")

    direction = torch.randn_like(dense_y)
    y.backward(direction.float().to(device))
    dense_y.backward(direction)
    assert_close(x.grad, dense_x.grad, "input gradient")
    for (name, actual), expected in zip(
        layer.named_parameters(), dense_layer.parameters(), strict=True
    ):
        if expected.grad.abs().max() > 1e-9:
            assert_close(actual.grad, expected.grad, name)
        else:  # a bias before BN has no gradient, so all that is left of it is rounding
            assert actual.grad.abs().max() < 5e-3, name
    for (name, actual), expected in zip(layer.named_buffers(), dense_layer.buffers(), strict=True):
        if name.endswith(("running_mean", "running_var")):
            assert_close(actual, expected, name)


def test_attention_is_capped_on_a_long_clip():
    torch.manual_seed(0)
    layer = FrameAttention(8).eval()
    x = torch.randn(300, 15, 8)
    x[150] *= 500
    weights = layer.compute_weights(x, Segments.from_lengths(torch.tensor([300])))
    assert weights.max() == 4
