"""The padded, compiled and replayed steps against eager ones. A CPU runs all but capture."""

import copy
import random
import shutil
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch
from mmaction.structures import ActionDataSample
from mmengine.hooks import Hook
from mmengine.logging import MessageHub
from mmengine.optim import OptimWrapper
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from mmskel_plugin.engine import SkeletonRunner
from mmskel_plugin.engine.steps import compiler
from mmskel_plugin.engine.steps.evaluation import EvaluationStep
from mmskel_plugin.engine.steps.replay import pad_to_bucket
from mmskel_plugin.engine.steps.training import TrainingStep
from mmskel_plugin.models import ops
from mmskel_plugin.models.head import SkeletonHead
from mmskel_plugin.models.tguagcn import AdaptiveGraphConv
from mmskel_plugin.models.trunk import Block
from tests.helpers import (
    BACKBONES,
    TINY,
    build_config,
    build_recognizer,
    compute_logits,
    generate_random_clips,
    randomize_batch_norm,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="needs CUDA")
AUGMENTED = dict(frames=12, align=True, turn=30, stretch=0.2, mirror=0.5, crop=0.7, warp=1)
SHAPES = [[(2, 21), (1, 9), (1, 1)], [(1, 30), (3, 7), (1, 2)], [(1, 90), (2, 33), (1, 5)]]


@pytest.fixture(autouse=True)
def disable_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def build_batch(shapes, seed=0):
    clips = generate_random_clips(shapes, seed=seed)
    clips[0][0, 2:4, 5] = 0
    samples = [ActionDataSample().set_gt_label(index % 8) for index in range(len(clips))]
    return {"inputs": [torch.tensor(clip)[None] for clip in clips], "data_samples": samples}


def build_model(backbone, **options):
    preprocessor = AUGMENTED if backbone == "LiteGCN" else None
    depth = {} if backbone == "LiteGCN" else {"num_blocks": 4}
    model = build_recognizer(
        backbone, preprocessor=options.pop("preprocessor", preprocessor), **depth
    )
    # Rounding flips a ReLU, which moves the gradients by percents and would hide a small error.
    for module in model.modules():
        if isinstance(getattr(module, "activation", None), nn.ReLU):
            module.activation = nn.SiLU()
    return randomize_batch_norm(model, generate_random_clips(SHAPES[0])).train().to(DEVICE)


def compare_with_eager(model, compile_options=None, shapes=3 * SHAPES):
    """Checks each step's loss, gradients and statistics. Returns the step and its log."""
    reference, messages = copy.deepcopy(model), []
    wrappers = [OptimWrapper(torch.optim.SGD(m.parameters(), 0)) for m in (reference, model)]
    step = TrainingStep(model, wrappers[1], compile_options, messages.append)
    for index, clip_shapes in enumerate(shapes):
        results = []
        for function, wrapper in zip((reference.train_step, step), wrappers, strict=True):
            torch.manual_seed(index)
            random.seed(index)
            wrapper.optimizer.zero_grad()
            wrapper.zero_grad = lambda: None  # keep the gradients
            loss = function(build_batch(clip_shapes, index), wrapper)["loss"]
            parameters = wrapper.optimizer.param_groups[0]["params"]
            results.append((loss.detach(), torch.cat([p.grad.flatten() for p in parameters])))
        (expected_loss, expected), (loss, gradients) = results
        torch.testing.assert_close(loss, expected_loss, atol=1e-3, rtol=1e-3)
        assert (gradients - expected).norm() < 1e-3 * expected.norm()
    for (name, actual), expected in zip(model.named_buffers(), reference.buffers(), strict=True):
        if "running" in name:
            torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
    return step, messages


@pytest.mark.parametrize("backbone", BACKBONES)
def test_padded_step_matches_eager_step(backbone):
    step, messages = compare_with_eager(build_model(backbone))
    assert messages == [] and (DEVICE == "cpu" or step.replay.graphs)


def test_padded_step_matches_eager_step_with_mixup():
    blending = dict(type="MixupBlending", num_classes=8, alpha=2)
    _, messages = compare_with_eager(build_model("LiteGCN", preprocessor=dict(blending=blending)))
    assert messages == []


class HostReadDetector(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        is_index = operator is torch.ops.aten.index.Tensor
        if is_index:
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        assert is_index or not tags & set(operator.tags), operator
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_padded_step_reads_no_value_on_the_host(backbone):
    model = build_model(backbone)
    wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), 0.1))
    step = TrainingStep(model, wrapper, None, pytest.fail)
    step(build_batch(SHAPES[0]), wrapper)
    batch = {k: v.to(DEVICE) for k, v in step._prepare_batch(build_batch(SHAPES[1])).items()}
    with HostReadDetector():
        step.replay.function(batch)
        with pytest.raises(AssertionError, match="_local_scalar_dense"):
            batch["lengths"].sum().item()


@pytest.mark.parametrize("backbone", ["LiteGCN", "TGUAGCN"])
def test_new_clip_lengths_do_not_recompile(backbone, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # PyTorch selects it by size
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    model, shapes = build_model(backbone), [*SHAPES, [(2, 130)] * 5]
    if backbone == "TGUAGCN":  # tracing time grows with depth, and these blocks repeat others
        del model.backbone.layers[4:6], model.backbone.layers[1]
    _, messages = compare_with_eager(model, {"backend": record_graph}, shapes)
    assert len(graphs) == 1 and len(messages) == 1 and messages[0].startswith("Compiling")


def test_edited_operator_changes_the_key_of_the_compiler_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(
        compiler, "OPS_DIRECTORY", shutil.copytree(ops.__path__[0], tmp_path / "ops")
    )
    model, tags = build_model("LiteGCN"), []
    packed = model.data_preprocessor(build_batch(SHAPES[0]), False)["inputs"]
    model.backbone.forward_packed = lambda packed: packed.x + 1

    def record_tag(graph, inputs):
        tags.append(torch.compiler.config.cache_key_tag)
        return graph.forward

    for edit in ("", "", "SCALE = 2"):
        with (tmp_path / "ops/kernels/norm.py").open("a") as file:
            file.write(edit)
        torch.compiler.reset()
        compiler.CompiledBackbone(model.backbone, {"backend": record_tag}, str)(packed)
    assert tags[0] == tags[1] != tags[2]


@pytest.mark.parametrize("backbone", BACKBONES if DEVICE == "cuda" else ["TGUAGCN"])
def test_compiled_step_with_the_kernels_gives_the_eager_gradients(backbone, monkeypatch):
    model, shapes = build_model(backbone), 3 * SHAPES
    if DEVICE == "cpu":  # Triton interprets the kernels, so keep the stem, one block and one batch
        pytest.importorskip("triton")
        import_module("mmskel_plugin.models.ops.kernels")
        model = build_recognizer(backbone, streams=["joint"])
        model.backbone.layers, shapes = model.backbone.layers[:1], [[(1, 7), (2, 3)]]
        graph_conv = partial(AdaptiveGraphConv, model.backbone.layout)
        block = Block(graph_conv, 64, 32, stride=2, gated=True, se=True, attention=True)
        model.backbone.layers.append(block)
        model.cls_head.fc = nn.Linear(32, 8)
        randomize_batch_norm(model, generate_random_clips(shapes[0])).train()
        monkeypatch.setattr(ops, "uses_triton", lambda x: torch.compiler.is_compiling())
    torch.compiler.reset()
    # On a CPU, Inductor would add a minute of C++ compilation that a GPU never runs.
    options = {"backend": "aot_eager"} if DEVICE == "cpu" else {}
    _, messages = compare_with_eager(model, options, shapes)
    assert len(messages) == 1, messages


class Edit(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.count = function, 0
        self.generator = np.random.default_rng(0)
        self.register_buffer("mean", torch.zeros((), device=DEVICE))

    def forward(self, x):
        return self.function(self, x.relu())


def track_mean(module, x):
    module.mean.lerp_(x.detach().mean(), 0.1)
    return x


def count_calls(module, x):
    module.count += 1
    return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda _, x: x - 5 * x.mean(0), "the output depends on padding rows"),
        (lambda _, x: x * (1 + random.random()), "random numbers on the host"),
        (lambda edit, x: x - 50 * edit.mean * x.mean(0), "the output depends on padding rows"),
        (lambda edit, x: x * (1 + edit.generator.random()), "changes an attribute"),
        (track_mean, "activation.mean depends on padding rows"),
        (count_calls, "changes an attribute"),
        (lambda _, x: x * MessageHub.get_current_instance().get_info("scale", 1), "MessageHub"),
        pytest.param(lambda _, x: x * x.max().sign().item(), "synchroniz", marks=needs_cuda),
    ],
)
def test_uncapturable_edit_runs_eagerly_with_one_message(function, reason):
    model = build_model("LiteGCN")
    model.backbone.layers[1].temporal.activation = Edit(function)
    _, (message,) = compare_with_eager(model, shapes=SHAPES)
    assert message.startswith("Training runs eagerly") and reason in message


@pytest.mark.parametrize(
    "read_weight",
    [
        lambda sample: sample.get("weight", 1),
        lambda sample: 3 if "weight" in sample else 1,
        lambda sample: sample.metainfo.get("weight", 1),
    ],
)
def test_head_that_reads_an_optional_sample_field_gets_it(read_weight):
    class WeightedHead(SkeletonHead):
        def loss_by_feat(self, logits, samples):
            return {"loss": read_weight(samples[0]) * logits.square().mean()}

    model, messages = build_model("LiteGCN"), []
    model.cls_head.__class__ = WeightedHead
    wrapper = OptimWrapper(torch.optim.SGD(model.parameters(), 0))
    step, losses = TrainingStep(model, wrapper, None, messages.append), []
    for weight in ({}, {"weight": 3}):
        batch = build_batch(SHAPES[0])
        batch["data_samples"][0].set_metainfo(weight)
        torch.manual_seed(0)
        losses.append(step(batch, wrapper)["loss"].item())
    assert losses[1] == pytest.approx(3 * losses[0], rel=1e-3)
    assert len(messages) == 1 and "data sample" in messages[0]


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_reentrant_checkpoint_gives_the_eager_gradients():
    model = build_model("LiteGCN")
    recompute = Edit(lambda _, x: checkpoint(torch.tanh, x, use_reentrant=True))
    model.backbone.layers[1].temporal.activation = recompute
    _, (message,) = compare_with_eager(model, shapes=SHAPES[:1])
    assert message.startswith("Training runs eagerly")


def test_accumulation_hook_added_during_training_takes_effect():
    model, norms = build_model("LiteGCN"), []
    step, _ = compare_with_eager(model, shapes=3 * SHAPES[:1])
    model.cls_head.fc.weight.register_post_accumulate_grad_hook(
        lambda weight: norms.append(weight.grad.norm())
    )
    step(build_batch(SHAPES[0]), step.optim_wrapper)
    assert len(norms) == 1 and norms[0] > 0


def test_auxiliary_loss_that_counts_padding_runs_eagerly():
    class Neck(nn.Module):
        accepts_packed = True

        def forward(self, packed):
            return packed, {"loss_aux": packed.bodies.mean(packed.x).square().mean()}

    model = build_model("TGUAGCN")
    model.neck = Neck()
    _, (message,) = compare_with_eager(model, shapes=SHAPES[:1])
    assert "loss_aux depends on padding rows" in message


def test_optimizer_of_the_head_alone_gives_the_eager_weights():
    model = build_model("LiteGCN")
    reference = copy.deepcopy(model)
    wrappers = [
        OptimWrapper(torch.optim.SGD(m.cls_head.parameters(), 0.1)) for m in (reference, model)
    ]
    steps = reference.train_step, TrainingStep(model, wrappers[1], None, pytest.fail)
    for step, wrapper in zip(steps, wrappers, strict=True):
        for index in range(4):
            torch.manual_seed(index)
            step(build_batch(SHAPES[0], index), wrapper)
    torch.testing.assert_close(
        model.cls_head.fc.weight, reference.cls_head.fc.weight, atol=1e-3, rtol=0
    )


def test_model_that_cannot_be_copied_is_evaluated():
    model, batch = build_model("LiteGCN").eval(), build_batch(SHAPES[0])
    expected = compute_logits(model, [clip[0] for clip in batch["inputs"]])
    model.backbone.last_attention = 2 * torch.ones(1, requires_grad=True)
    actual = EvaluationStep(model, use_graphs=True, log=pytest.fail).compute_logits(batch)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_hook_added_during_training_takes_effect():
    model, calls = build_model("LiteGCN"), []
    step, messages = compare_with_eager(model, shapes=3 * SHAPES[:1])
    model.backbone.layers[1].register_forward_hook(lambda *_: calls.append(1))
    for _ in range(3):
        step(build_batch(SHAPES[0]), step.optim_wrapper)
    assert len(calls) == 3 and "backbone.layers.1 has a hook" in messages[0]


def test_attribute_changed_during_training_takes_effect():
    model = build_model("LiteGCN")
    step, _ = compare_with_eager(model, shapes=3 * SHAPES[:1])
    model.cls_head.loss_cls.loss_weight = 0.0
    assert step(build_batch(SHAPES[0]), step.optim_wrapper)["loss"] == 0


@pytest.mark.parametrize(
    "options",
    [
        {"optim_wrapper.accumulative_counts": 2, "optim_wrapper.clip_grad": dict(max_norm=0.5)},
        {"custom_hooks": [dict(type="EMAHook", momentum=0.1)], "train_cfg.val_interval": 1},
        {"train_dataloader.num_workers": 1, "val_dataloader.num_workers": 1},
    ],
)
def test_runner_gives_the_same_run_with_graphs(options, generated, tmp_path):
    class CopyModel(Hook):
        def after_train_iter(self, runner, **_):
            clone = copy.deepcopy(runner.model)
            assert clone.train_step.__self__ is clone

    optimizer = dict(_delete_=True, type="SGD", lr=0.02, momentum=0.9)
    runners = []
    for setting in (False, "graphs"):
        cfg = build_config("litegcn_custom", generated, tmp_path / str(setting), TINY | options)
        cfg.merge_from_dict({"compile": setting, "epochs": 3, "optim_wrapper.optimizer": optimizer})
        runners.append(SkeletonRunner.from_cfg(cfg))
        runners[-1].register_hook(CopyModel())
        runners[-1].train()
    torch.testing.assert_close(
        *(r.message_hub.get_info("history") for r in runners), atol=2e-3, rtol=0
    )
    expected, actual = (dict(runner.model.named_parameters()) for runner in runners)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)
    logs = [runner.message_hub.log_scalars for runner in runners]
    assert logs[0].keys() == logs[1].keys()


@pytest.mark.parametrize("backbone", BACKBONES)
def test_evaluation_step_matches_the_model(backbone, monkeypatch):
    monkeypatch.setattr("mmskel_plugin.engine.steps.evaluation.CHUNK_ROWS", 20)
    model = build_model(backbone).eval()
    step = EvaluationStep(model, use_graphs=True, log=pytest.fail)
    for index, shapes in enumerate((6 if DEVICE == "cuda" else 1) * SHAPES):
        batch = build_batch(shapes, index)
        expected = compute_logits(model, [clip[0] for clip in batch["inputs"]])
        torch.testing.assert_close(step.compute_logits(batch), expected, atol=1e-3, rtol=1e-3)
    assert step.model is not model and (DEVICE == "cpu" or step.replay.graphs)


@pytest.mark.parametrize("is_resampled", [False, True])
@pytest.mark.parametrize("data", ["ntu", "kinetics"])
def test_bucket_count_and_padding_are_bounded(data, is_resampled):
    generator, shapes, used, padded = np.random.default_rng(0), set(), 0, 0
    for _ in range(2000):
        people = 1 + (generator.random(16) < (0.18 if data == "ntu" else 0.7))
        frames = (
            generator.lognormal(4.36, 0.35, 16) if data == "ntu" else generator.normal(280, 80, 16)
        )
        lengths = torch.tensor(frames.clip(30, 300).astype(int).repeat(people))
        rows = torch.empty(int(lengths.sum()), 0)
        batch = dict(
            keypoints=rows, valid_joints=rows, lengths=lengths, people=torch.tensor(people)
        )
        bucket = pad_to_bucket(batch, is_resampled)
        shapes.add((len(bucket["keypoints"]), len(bucket["lengths"])))
        key = "lengths" if is_resampled else "keypoints"
        used, padded = used + len(batch[key]), padded + len(bucket[key])
    assert len(shapes) <= 12 and padded < 1.07 * used
