"""What MMAction2 users do with a model: edit it, and combine it with stock parts."""

import copy
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmaction.datasets.transforms import PoseDecode, UniformSampleFrames
from mmaction.registry import MODELS
from mmaction.structures import ActionDataSample
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import init_default_scope
from torch import nn

from mmskel_plugin import Predictor
from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.datasets.transforms import PackSkeleton
from mmskel_plugin.engine import SkeletonRunner
from mmskel_plugin.engine.checkpoints import Checkpoint
from mmskel_plugin.errors import InputError
from mmskel_plugin.models import LiteGCN, PackedRecognizer
from mmskel_plugin.models.folding import fold_batch_norms
from mmskel_plugin.models.graph import register_layout
from mmskel_plugin.models.layers.conv import Pointwise
from mmskel_plugin.models.layers.norm import Norm
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.engine.test_scripts import DOWNSTREAM
from tests.helpers import (
    BACKBONES,
    TINY,
    build_config,
    build_recognizer,
    compute_logits,
    generate_random_clips,
    randomize_batch_norm,
    run_training,
)

CLIPS = generate_random_clips([(2, 21), (1, 9), (1, 14)])
SHORT_RUN = {"train_dataloader.dataset.indices": 4, "val_dataloader.dataset.indices": 2}


def build_batch(clips, labels):
    samples = [ActionDataSample().set_gt_label(label) for label in labels]
    return {"inputs": [torch.tensor(clip)[None] for clip in clips], "data_samples": samples}


def build_tiny_model(head=None, **options):
    init_default_scope("mmaction")
    torch.manual_seed(0)
    backbone = dict(type="LiteGCN", graph_cfg=dict(layout="sbu"), widths=[16], strides=[2])
    head = {"type": "SkeletonHead", "num_classes": 3, "dropout": 0, **(head or {})}
    settings = dict(type="PackedRecognizer", backbone=backbone, cls_head=head, **options)
    return randomize_batch_norm(MODELS.build(settings), CLIPS)


def compute_loss(model, labels):
    return model(**model.data_preprocessor(build_batch(CLIPS, labels)), mode="loss")


@pytest.mark.parametrize("backbone", BACKBONES)
def test_edited_block_scores_alike_in_every_interface(backbone, generated, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(DOWNSTREAM)
    import_module("edited_models")
    options = {**SHORT_RUN, "model.backbone.type": f"Edited{backbone}"}
    if backbone == "LiteGCN":
        options |= {
            **TINY,
            "model.backbone.widths": [16, 32, 32],
            "model.backbone.strides": [2, 1, 2],
        }
    else:
        options |= {"model.backbone.num_blocks": 4, "model.data_preprocessor.frames": None}
    model = run_training(f"{backbone.lower()}_custom", generated, tmp_path, options, epochs=1).model
    clips = generate_random_clips([(1 + index % 2, 3 + index % 13) for index in range(64)])
    content = torch.load(tmp_path / "epoch_1.pth")
    content["state_dict"] = randomize_batch_norm(model, clips[:4]).state_dict()
    torch.save(content, tmp_path / "epoch_1.pth")

    with torch.no_grad():
        expected = compute_logits(model, clips).softmax(1).numpy()
        single = torch.cat([compute_logits(model, [clip]) for clip in clips]).softmax(1)
        model.backbone.layers[2].temporal.norm._forward_hooks.clear()
        assert abs(compute_logits(model, clips).softmax(1).numpy() - expected).max() > 2e-3
    np.testing.assert_allclose(single, expected, atol=1e-4)
    assert main(["export", str(tmp_path), "--out", str(tmp_path / "model.onnx")]) == 0
    for source in (tmp_path, tmp_path / "model.onnx"):
        results = Predictor.load(source, check=False).predict(clips)  # random poses
        np.testing.assert_allclose([result.scores for result in results], expected, atol=1e-4)


def test_overridden_type_loads_only_with_its_module(generated, tmp_path, monkeypatch):
    (tmp_path / "override.py").write_text(
        "from mmaction.registry import MODELS\n"
        "from mmskel_plugin import models\n"
        "@MODELS.register_module(force=True)\n"
        "class LiteGCN(models.LiteGCN):\n"
        "    pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patch:
        patch.setitem(MODELS.module_dict, "LiteGCN", LiteGCN)  # restored on exit
        import_module("override")
        run_training("litegcn_custom", generated, tmp_path / "run", TINY | SHORT_RUN, epochs=1)
    with pytest.raises(InputError, match="backbone is override.LiteGCN.*--import MODULE"):
        Predictor.load(tmp_path / "run")
    command = [sys.executable, "-m", "mmskel_plugin", "test", "run", "--import", "override"]
    assert b"top-1" in subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout


def test_subclassed_recognizer_resolves_its_config_and_reloads(generated, tmp_path, monkeypatch):
    class ScaledRecognizer(PackedRecognizer):
        def compute_logits(self, inputs):
            return 3 * super().compute_logits(inputs)

    monkeypatch.setitem(MODELS.module_dict, "ScaledRecognizer", ScaledRecognizer)
    options = {**TINY, "model.type": "ScaledRecognizer"}
    model = run_training("litegcn_custom", generated, tmp_path, options, epochs=1).model.eval()
    scores = [result.scores for result in Predictor.load(tmp_path).predict(CLIPS)]
    np.testing.assert_allclose(scores, compute_logits(model, CLIPS).softmax(1).detach(), atol=1e-5)


@pytest.mark.parametrize("backbone", BACKBONES)
@torch.no_grad()
def test_folding_preserves_logits_and_skips_unknown_modules(backbone):
    class DoubledPointwise(Pointwise):
        def forward(self, x, bodies, residual=None):
            return super().forward(x, bodies, residual) + self.norm.bias

    model = randomize_batch_norm(build_recognizer(backbone), CLIPS)
    edited_path = next(path for path, m in model.named_modules() if type(m) is Pointwise)
    model.get_submodule(edited_path).__class__ = DoubledPointwise
    folded = fold_batch_norms(model)
    norm_counts = [sum(isinstance(m, Norm) for m in each.modules()) for each in (model, folded)]
    assert norm_counts[1] < 0.4 * norm_counts[0]
    assert isinstance(folded.get_submodule(edited_path).norm, Norm)
    torch.testing.assert_close(
        *(compute_logits(m, CLIPS) for m in (model, folded)), atol=1e-4, rtol=0
    )


def test_predictor_uses_the_unfolded_model_if_folding_changes_the_scores(trained):
    predictor = Predictor.load(trained)
    block = predictor.model.model.backbone.layers[1]

    class WeightReadingBlock(type(block)):
        def forward(self, packed):
            packed.x = packed.x * self.conv.weight.std() * 5
            return super().forward(packed)

    block.__class__ = WeightReadingBlock
    expected = compute_logits(predictor.model.model, CLIPS).softmax(1).detach()
    np.testing.assert_allclose([r.scores for r in predictor.predict(CLIPS)], expected, atol=1e-5)


def test_norms_follow_momentum_and_convert_to_sync_batch_norm():
    model = build_tiny_model().train()
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    torch.testing.assert_close(compute_logits(converted, CLIPS), compute_logits(model, CLIPS))
    model.load_state_dict(converted.state_dict())
    norm, inputs = model.backbone.input_norm, []
    norm.momentum, before = 0.5, norm.running_mean.clone()
    norm.register_forward_pre_hook(lambda _, args: inputs.append(args[0]))
    compute_logits(model, CLIPS[:1])
    torch.testing.assert_close(norm.running_mean, (before + inputs[0].mean(0)) / 2)


def test_neck_is_called_and_its_auxiliary_loss_is_returned(monkeypatch):
    class DoublingNeck(nn.Module):
        def forward(self, x, data_samples=None):
            return 2 * x, {"loss_aux": x.sum() * 0 + len(data_samples or [])}

    monkeypatch.setitem(MODELS.module_dict, "DoublingNeck", DoublingNeck)
    plain, with_neck = build_tiny_model(), build_tiny_model(neck=dict(type="DoublingNeck"))
    torch.testing.assert_close(compute_logits(with_neck, CLIPS), 2 * compute_logits(plain, CLIPS))
    assert compute_loss(with_neck, [0, 1, 2])["loss_aux"] == 3


def test_stock_head_gives_the_logits_of_ours(generated, tmp_path):
    reference, model = build_tiny_model(), build_tiny_model(dict(type="GCNHead"))
    model.cls_head.load_state_dict(reference.cls_head.state_dict())
    model.backbone = reference.backbone
    torch.testing.assert_close(compute_logits(model, CLIPS), compute_logits(reference, CLIPS))
    options = {**TINY, "model.cls_head.type": "GCNHead"}
    run_training("litegcn_custom", generated, tmp_path, options, epochs=1)
    assert Predictor.load(tmp_path).predict(CLIPS[0]).scores.sum() == pytest.approx(1)


def test_multi_label_head_gives_sigmoid_scores_and_a_binary_loss():
    model = build_tiny_model(dict(multi_class=True))
    logits, target = compute_logits(model, CLIPS), torch.tensor([[1.0, 1, 0], [0, 0, 1], [1, 0, 1]])
    samples = model.test_step(build_batch(CLIPS, [0, 1, 2]))
    torch.testing.assert_close(torch.stack([s.pred_score for s in samples]), logits.sigmoid())
    torch.testing.assert_close(model.convert_to_scores(logits), logits.sigmoid())
    expected = F.binary_cross_entropy_with_logits(logits, target)
    torch.testing.assert_close(compute_loss(model, target)["loss_cls"], expected)


def test_index_only_loss_takes_label_smoothing():
    settings = dict(type="CBFocalLoss", samples_per_cls=[5, 9, 20])
    model, labels = build_tiny_model(dict(loss_cls=settings, label_smooth_eps=0.3)), [0, 2, 2]
    logits, loss = compute_logits(model, CLIPS), MODELS.build(settings)
    uniform = sum(loss(logits, torch.full((3,), label)) for label in range(3)) / 3
    expected = 0.7 * loss(logits, torch.tensor(labels)) + 0.3 * uniform
    torch.testing.assert_close(compute_loss(model, labels)["loss_cls"], expected)


def test_class_weights_match_pytorchs():
    model = build_tiny_model(dict(loss_cls=dict(type="CrossEntropyLoss", class_weight=[1, 2, 5])))
    weights = torch.tensor([1.0, 2, 5])
    expected = F.cross_entropy(compute_logits(model, CLIPS), torch.tensor([0, 2, 1]), weights)
    torch.testing.assert_close(compute_loss(model, [0, 2, 1])["loss_cls"], expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            {"model.cls_head.loss_cls": dict(type="CrossEntropyLoss", class_weight=[1, 2, 3])},
            "3 entries, but num_classes=8",
        ),
        ({"model.backbone.kernel": 4}, "kernel must be a positive odd integer, got 4"),
        ({"model.backbone.strides": [2, 3]}, "stride must be 1 or 2, got 3"),
        ({"model.backbone.strides": [2]}, "must have the same nonzero length"),
        (
            {"model.data_preprocessor.blending": dict(type="CutmixBlending", num_classes=8)},
            "got Cutmix",
        ),
        (
            {"model.data_preprocessor.blending": dict(type="MixupBlending", num_classes=5)},
            "num_classes=5, but the head has 8",
        ),
        ({"compile": "fast"}, "compile must be"),
    ],
)
def test_invalid_option_is_named(options, cause, generated, tmp_path):
    with pytest.raises(InputError, match=cause):
        run_training("litegcn_custom", generated, tmp_path, TINY | options)


def test_sampled_views_are_scored_separately_and_averaged(generated, trained):
    keypoint, predictor = open_data(generated)[5].keypoints, Predictor.load(trained)
    item = dict(keypoint=keypoint, total_frames=keypoint.shape[1], start_index=0, label=5)
    item = Compose([UniformSampleFrames(8, num_clips=10, test_mode=True), PoseDecode()])(item)
    views = predictor.predict(np.split(item["keypoint"], 10, axis=1))
    (sample,) = predictor.model.model.test_step(pseudo_collate([PackSkeleton()(item)]))
    expected = np.mean([view.scores for view in views], 0)
    np.testing.assert_allclose(sample.pred_score.detach(), expected, atol=1e-5)


def test_sampler_without_pose_decode_is_applied_or_refused(generated, tmp_path):
    sampler = dict(type="UniformSampleFrames", clip_len=7, num_clips=3, test_mode=True)
    options = {**TINY, "test_dataloader.dataset.pipeline": [sampler, dict(type="PackSkeleton")]}
    runner = SkeletonRunner.from_cfg(build_config("litegcn_custom", generated, tmp_path, options))
    assert runner.test_dataloader.dataset[0]["inputs"].shape == (3, 1, 7, 15, 3)
    item = dict(keypoint=CLIPS[1], total_frames=9, start_index=0)
    with pytest.raises(InputError, match="PoseDecode must precede"):
        PackSkeleton()(UniformSampleFrames(7, num_clips=3)(item))


def test_subclassed_backbone_is_fine_tuned_from_its_base(generated, trained, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS.module_dict, "Derived", type("Derived", (LiteGCN,), {}))
    options = {**TINY, "model.backbone.type": "Derived", "model.backbone.frozen": True}
    runner = run_training(
        "litegcn_custom", generated, tmp_path, options, epochs=1, init_from=str(trained)
    )
    expected = Checkpoint.open(trained).weights["backbone.layers.1.graphs"]
    assert torch.equal(runner.model.backbone.layers[1].graphs, expected)


def test_embedding_is_the_input_of_the_head(trained):
    predictor, weights = Predictor.load(trained), Checkpoint.open(trained).weights
    vectors = predictor.embed([*CLIPS, np.zeros((4, 15, 3))])
    logits = F.linear(
        torch.tensor(vectors[:3]), weights["cls_head.fc.weight"], weights["cls_head.fc.bias"]
    )
    np.testing.assert_allclose(
        [r.scores for r in predictor.predict(CLIPS)], logits.softmax(1), atol=1e-5
    )
    np.testing.assert_allclose(predictor.embed(CLIPS[1][0]), vectors[1], atol=1e-5)
    assert not vectors[3].any()


def test_predictor_takes_a_registered_layout(trained, request):
    spec = LAYOUTS["sbu"].to_dict()
    register_layout(Layout.from_dict({**spec, "name": "reversed", "joints": spec["joints"][::-1]}))
    request.addfinalizer(lambda: LAYOUTS.pop("reversed"))
    predictor = Predictor.load(trained)
    scores = predictor.predict(CLIPS[0][:, :, ::-1], layout="reversed").scores
    np.testing.assert_allclose(scores, predictor.predict(CLIPS[0]).scores, atol=1e-6)
