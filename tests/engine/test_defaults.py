"""`mmskel train` without a config."""

import shutil

import numpy as np
import pytest
import torch

from mmskel_plugin import Predictor
from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.engine.checkpoints import list_checkpoints
from mmskel_plugin.engine.defaults import build_default_config
from mmskel_plugin.inference.export import export_onnx
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.helpers import generate_random_clips, have_same_weights, load_weights


def train_default(data, work_directory, *flags, options=()):
    options = ["log_level=ERROR", "default_hooks.checkpoint.interval=15", *options]
    arguments = ["--data", data, "--work-dir", work_directory, "--seed", 0, *flags]
    main(["train", *map(str, arguments), "--cfg-options", *options])
    return list_checkpoints(work_directory)[-1]


def train_narrow(data, work_directory, *flags):
    options = ["model.backbone.width=16", "model.backbone.uses_validity=True"]
    return train_default(data, work_directory, "--epochs", 10, *flags, options=options)


@pytest.fixture(scope="module")
def checkpoint(generated, tmp_path_factory):
    return train_narrow(generated, tmp_path_factory.mktemp("default"))


def write_store(path, arrays, train_count=None):
    clips = [Clip(str(index), array, "ab"[index % 2]) for index, array in enumerate(arrays)]
    splits = {"train": [clip.name for clip in clips[:train_count]]}
    write_data(path, clips, LAYOUTS["sbu"], ["a", "b"], splits)
    return open_data(path)


def test_default_learns_the_generated_classes(checkpoint, generated):
    store = open_data(generated)
    clips = [store[index] for index in store.split("test")]
    results = Predictor.load(checkpoint).predict([clip.keypoints for clip in clips])
    assert np.mean([r.label == clip.label for r, clip in zip(results, clips, strict=True)]) > 0.7


def test_short_run_keeps_no_initial_norm_statistics(generated, tmp_path):
    flags, options = ("--epochs", 1, "--no-validate"), ["model.backbone.width=16"]
    weights = load_weights(train_default(generated, tmp_path, *flags, options=options))
    # A momentum of 0.1 would leave 0.9 ** 3 of the initial variance of 1.
    assert weights["backbone.output_norm.running_var"].min() < 0.2


def test_resumed_run_equals_the_uninterrupted_one(checkpoint, generated, tmp_path):
    shutil.copy(checkpoint.with_name("iter_15.pth"), tmp_path)
    resumed = train_narrow(generated, tmp_path, "--resume")
    assert have_same_weights(load_weights(resumed), load_weights(checkpoint))


def test_freeze_adopts_the_initial_network(checkpoint, tmp_path):
    store = write_store(tmp_path / "data", generate_random_clips([(1, 6)] * 4))
    flags = "--init", checkpoint, "--freeze", "--epochs", 2, "--no-validate"
    weights = load_weights(train_default(store.path, tmp_path / "run", *flags))
    for name, expected in load_weights(checkpoint).items():
        assert not name.startswith("backbone") or torch.equal(weights[name], expected)
    assert weights["cls_head.fc.weight"].shape[-1] == 2


def test_onnx_file_agrees_on_other_shapes(checkpoint, tmp_path):
    assert export_onnx(checkpoint, tmp_path / "model.onnx") < 1e-4


def test_sizing_reads_the_training_clips_alone(tmp_path):
    single = generate_random_clips([(1, 20)] * 4)
    pairs = generate_random_clips([(2, 20)] * 12, seed=1)
    for clip in pairs:
        clip[:, ::2, :9] = 0
    for train_count, expected in ((4, False), (16, True)):
        store = write_store(tmp_path / str(train_count), single + pairs, train_count)
        backbone = build_default_config(store, "train").model.backbone
        assert backbone.uses_validity is expected
        assert any("partner" in branch.features for branch in backbone.branches) is expected


@pytest.mark.parametrize(("noise", "expected"), [(0.01, True), (1, False)])
def test_alignment_needs_a_rigid_left_right_pair(noise, expected, tmp_path):
    random = np.random.default_rng(0)
    arrays = random.normal(size=(4, 1, 1, 15, 3)) + random.normal(0, noise, (4, 1, 30, 15, 3))
    cfg = build_default_config(write_store(tmp_path / "data", arrays), "train")
    assert cfg.model.data_preprocessor.align is expected


def test_large_set_gets_a_larger_network_and_more_steps(tmp_path):
    store = write_store(tmp_path / "data", generate_random_clips([(1, 2)] * 4))
    small = build_default_config(store, "train")
    store.splits["train"] = np.tile(store.split("train"), 10_000)
    large = build_default_config(store, "train")
    assert large.model.backbone.width > small.model.backbone.width
    assert large.train_cfg.max_iters * large.train_dataloader.batch_size >= 30 * 40_000
