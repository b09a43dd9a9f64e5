import copy

import numpy as np
import pytest
import torch
from mmaction.registry import MODELS
from mmaction.structures import ActionDataSample

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.graph import build_layout
from mmskel_plugin.models.layers.norm import Norm
from mmskel_plugin.models.packed.batch import Packed
from mmskel_plugin.models.packed.packing import pack_clips
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.helpers import (
    BACKBONES,
    build_recognizer,
    compute_logits,
    generate_random_clips,
    randomize_batch_norm,
)
from tests.models import dense

CLIPS = generate_random_clips([(2, 21), (1, 9), (3, 14), (1, 1)])


@pytest.mark.parametrize(
    ("backbone", "options", "millions"),
    [
        ("TGUAGCN", {}, 1.40),
        ("TGUAGCN", dict(gated_unit=False, se=False), 1.24),
        ("TGUAGCN", dict(attention=False, se=False), 1.01),
        ("TGUAGCN", dict(gated_unit=False, attention=False), 0.88),
        ("SARGCN", {}, 1.09),
    ],
)
def test_parameter_counts_are_the_published_ones(backbone, options, millions):
    model = build_recognizer(backbone, "nturgb+d", 60, **options)
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 2) == millions


@pytest.fixture(scope="module", params=BACKBONES)
def model(request):
    modern = dict(frames=16, align=True) if request.param == "LiteGCN" else None
    return randomize_batch_norm(build_recognizer(request.param, preprocessor=modern), CLIPS)


@torch.no_grad()
def test_scores_ignore_padding_other_clips_and_person_order(model):
    expected = torch.cat([compute_logits(model, [clip]) for clip in CLIPS])
    assert (expected[0] - expected[1]).abs().max() > 0.1  # the logits depend on the input
    padded = [np.pad(clip, [(1, 2), (3, 40), (0, 0), (0, 0)]) for clip in CLIPS]
    other_clips = [1000 * clip for clip in generate_random_clips([(2, 300), (1, 5)], seed=1)]
    other_clips[1][0, 2] = np.nan
    for changed in (
        compute_logits(model, CLIPS),
        compute_logits(model, padded),
        compute_logits(model, [clip[::-1].copy() for clip in CLIPS]),
        compute_logits(model, other_clips + CLIPS)[2:],
    ):
        torch.testing.assert_close(changed, expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_evaluation_follows_weights_changed_in_place(model):
    norm = model.backbone.layers[-1].get_submodule(
        "conv.norm" if type(model.backbone).__name__ == "LiteGCN" else "temporal_up.norm"
    )
    before = compute_logits(model, CLIPS)
    norm.bias.data += 1  # as MMEngine's EMAHook writes
    assert (compute_logits(model, CLIPS) - before).abs().max() > 0.01
    norm.bias.data -= 1


@pytest.mark.parametrize("training", [True, False])
def test_forward_hooks_fire_once_on_every_norm(model, training):
    model, calls = copy.deepcopy(model).train(training), []
    norms = [module for module in model.modules() if isinstance(module, Norm)]
    for norm in norms:
        norm.register_forward_hook(lambda module, *_: calls.append(module))
    compute_logits(model, CLIPS)
    assert sorted(map(id, calls)) == sorted(map(id, norms))


@pytest.mark.parametrize(("max_hop", "entry_count"), [(None, 25 + 2 * 24), (2, 131)])
def test_sargcn_adjacency_follows_the_bone_list(max_hop, entry_count):
    backbone = build_recognizer("SARGCN", "nturgb+d", max_hop=max_hop).backbone
    expected = sum(dense.build_hop_adjacency(backbone.layout, max_hop or 1))
    assert expected.count_nonzero() == entry_count
    for layer in backbone.layers:
        torch.testing.assert_close(layer.graph_conv.adjacency, expected.float())


@torch.no_grad()
def test_joint_norm_normalizes_each_joint_separately():
    model, outputs = build_recognizer("LiteGCN").train(), []
    model.backbone.layers.register_forward_pre_hook(lambda _, args: outputs.append(args[0].x))
    compute_logits(model, CLIPS)
    assert outputs[0].mean(0).abs().max() < 1e-4
    assert outputs[0][..., :3].std(0, correction=0).min() > 0.8


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("shapes", [[(1, 1)], [(1, 4)], [(0, 5)], [(1, 1), (0, 5), (2, 9)]])
def test_tiny_and_empty_clips_give_finite_losses(backbone, shapes):
    model = build_recognizer(backbone).train()
    clips = [
        c if len(c) else np.zeros((2, 5, 15, 3), np.float32) for c in generate_random_clips(shapes)
    ]
    samples = [ActionDataSample().set_gt_label(1) for _ in clips]
    batch = {"inputs": [torch.tensor(clip)[None] for clip in clips], "data_samples": samples}
    loss = model(**model.data_preprocessor(batch, True), mode="loss")["loss_cls"]
    loss.backward()
    tensors = [loss, *model.buffers(), *(p.grad for p in model.parameters())]
    assert all(tensor.isfinite().all() for tensor in tensors)


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        *(("TGUAGCN", {part: False}) for part in ("gated_unit", "se", "attention", "skip_padding")),
        *(("SARGCN", {part: False}) for part in ("attention", "residual")),
        *(("SARGCN", dict(num_blocks=depth)) for depth in (5, 7)),
        ("SARGCN", dict(similarity="gaussian", streams=["bone"])),
        ("LiteGCN", dict(streams=["motion"])),
    ],
)
def test_every_variant_uses_all_its_parameters(backbone, options):
    model = build_recognizer(backbone, **options).train()
    compute_logits(model, CLIPS[:2], training=True).sum().backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []


@torch.no_grad()
def test_counted_padding_changes_the_scores():
    model = randomize_batch_norm(build_recognizer("SARGCN", skip_padding=False), CLIPS)
    padded = np.pad(CLIPS[1], [(0, 1), (0, 30), (0, 0), (0, 0)])
    assert (compute_logits(model, [padded]) - compute_logits(model, [CLIPS[1]])).abs().max() > 0.01


@torch.no_grad()
def test_dense_adapter_keeps_frame_positions_and_fills_padding_with_the_mean():
    backbone = randomize_batch_norm(build_recognizer("SARGCN"), CLIPS).backbone
    body = torch.tensor(CLIPS[1])  # 9 frames, so 3 after two strides
    batch = torch.zeros(2, 2, 30, 15, 3)
    batch[1, 1, 8:17] = body
    features = backbone(batch)
    assert features.shape == (2, 2, 256, 8, 15) and features.is_contiguous()
    torch.testing.assert_close(
        features[1, 1, :, 2:5], backbone(body[None])[0, 0], atol=1e-4, rtol=1e-4
    )
    # The stock head's mean over all positions is the mean over the live ones.
    torch.testing.assert_close(features[1].mean((0, 2)), features[1, 1, :, 2:5].mean(1))


@torch.no_grad()
def test_dense_adapter_gives_the_features_of_the_pose_to_every_joint():
    model = randomize_batch_norm(build_recognizer("LiteGCN"), CLIPS)
    body = torch.tensor(CLIPS[1])
    packed = Packed.from_batch(pack_clips([body[None]], 3), body.device)
    pose = model.backbone.forward_packed(packed).x.permute(2, 0, 1)
    torch.testing.assert_close(model.backbone(body[None])[0, 0], pose.repeat(1, 1, 15))


@torch.no_grad()
def test_joint_missing_only_at_inference_keeps_logits_bounded():
    clips = generate_random_clips([(1, 20)] * 8, joints=17)
    for clip in clips:
        clip[..., 2] = 1
    model = randomize_batch_norm(build_recognizer("LiteGCN", "coco"), clips * 2)
    model.backbone.input_norm.running_var[2::3] = 0  # where a long training leaves it
    model.backbone.input_norm.running_mean[2::3] = 1
    complete = compute_logits(model, clips)
    for clip in clips:
        clip[:, 5:8, 4] = 0
    assert (compute_logits(model, clips) - complete).abs().max() < complete.abs().max()


def test_wrong_joint_count_is_named():
    with pytest.raises(InputError, match="15 joints.*got 17 joints"):
        build_recognizer("LiteGCN")(torch.ones(1, 1, 1, 5, 17, 3), mode="tensor")


@pytest.mark.parametrize("name", ["nturgb+d", "openpose", "coco"])
def test_stock_layout_names_have_the_stock_bones(name):
    from mmaction.models.utils import Graph

    graph = Graph(**LAYOUTS[name].graph_cfg("spatial"))
    assert set(map(frozenset, graph.inward)) == set(map(frozenset, Graph(name).inward))
    assert graph.center == Graph(name).center


@pytest.mark.parametrize("name", LAYOUTS)
def test_stock_backbone_takes_our_layouts_and_our_head(name):
    layout = build_layout(name)
    backbone = MODELS.build(dict(type="STGCN", graph_cfg=layout.graph_cfg(), num_stages=2))
    head = MODELS.build(dict(type="SkeletonHead", num_classes=3, in_channels=64)).eval()
    features = backbone(torch.randn(2, 2, 8, len(layout.joints), 3))
    expected = features.permute(0, 2, 1, 3, 4).flatten(2).mean(2) @ head.fc.weight.T + head.fc.bias
    torch.testing.assert_close(head(features), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("backbone", BACKBONES)
def test_cuda_agrees_with_the_cpu_and_never_synchronises(backbone, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = randomize_batch_norm(
        build_recognizer(backbone, preprocessor=dict(align=True, turn=30)), CLIPS
    )
    expected = compute_logits(model, CLIPS)
    torch.testing.assert_close(
        compute_logits(model.cuda(), CLIPS).cpu(), expected, atol=1e-3, rtol=1e-3
    )
    torch.cuda.set_sync_debug_mode("error")
    try:
        compute_logits(model.train(), CLIPS, training=True)
    finally:
        torch.cuda.set_sync_debug_mode("default")
