import errno
import shutil

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.hooks import Hook

from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.engine import SkeletonRunner
from mmskel_plugin.engine.checkpoints import Checkpoint, list_checkpoints
from mmskel_plugin.engine.hooks import ReseedHook
from mmskel_plugin.errors import InputError
from tests.helpers import (
    TINY,
    build_config,
    compute_logits,
    format_options,
    have_same_weights,
    load_weights,
    run_training,
)


class InterruptHook(Hook):
    def __init__(self, at):
        self.at = at

    def after_train_iter(self, runner, **_):
        if runner.iter == self.at:
            raise KeyboardInterrupt


@pytest.mark.parametrize("workers", [0, 1])
def test_a_resumed_run_matches_an_uninterrupted_run(generated, tmp_path, workers):
    options = {
        **TINY,
        "epochs": 4,
        "train_cfg.val_interval": 1,
        "train_dataloader.num_workers": workers,
    }
    whole = run_training("litegcn_custom", generated, tmp_path / "whole", options)
    interrupted = SkeletonRunner.from_cfg(
        build_config("litegcn_custom", generated, tmp_path / "a", options)
    )
    interrupted.register_hook(InterruptHook(at=12))
    with pytest.raises(KeyboardInterrupt):
        interrupted.train()
    shutil.move(tmp_path / "a", tmp_path / "moved")
    options["randomness.seed"] = None  # it comes from the checkpoint
    resumed = run_training("litegcn_custom", generated, tmp_path / "moved", options, resume=True)
    assert have_same_weights(
        *(load_weights(tmp_path / run / "epoch_4.pth") for run in ("whole", "moved"))
    )
    losses = [[row["loss"] for row in r.message_hub.get_info("history")] for r in (whole, resumed)]
    assert losses[0] == losses[1]
    assert [path.stem for path in list_checkpoints(tmp_path / "whole")] == [
        "epoch_2",
        "epoch_3",
        "epoch_4",
    ]


def test_a_run_resumed_with_more_epochs_follows_the_longer_schedule(generated, tmp_path):
    whole = run_training("litegcn_custom", generated, tmp_path / "whole", TINY, epochs=4)
    run_training("litegcn_custom", generated, tmp_path / "longer", TINY, epochs=2)
    longer = run_training(
        "litegcn_custom", generated, tmp_path / "longer", TINY, epochs=4, resume=True
    )
    rates = [[row["lr"] for row in r.message_hub.get_info("history")[2:]] for r in (whole, longer)]
    assert rates[0] == rates[1] and len(rates[0]) == 2


def test_seed_flag_decides_the_result(generated, tmp_path):
    for run, seed in [("a", 1), ("b", 1), ("c", 2)]:
        flags = f"--data {generated} --epochs 1 --seed {seed} --work-dir {tmp_path / run}".split()
        options = format_options({**TINY, "log_level": "ERROR"})
        assert main(["train", "litegcn_custom", *flags, "--cfg-options", *options]) == 0
    a, b, c = (load_weights(tmp_path / run / "epoch_1.pth") for run in "abc")
    assert have_same_weights(a, b) and not have_same_weights(a, c)


def test_seed_step_and_rank_each_change_the_augmentation():
    def draw_random_number(seed, step, rank):
        runner = type("Runner", (), dict(seed=seed, iter=step, rank=rank))
        ReseedHook().before_train_iter(runner, 0)
        return torch.rand(1).item()

    assert (
        len(
            {
                draw_random_number(0, 0, 0),
                draw_random_number(1, 0, 0),
                draw_random_number(0, 1, 0),
                draw_random_number(0, 0, 1),
                draw_random_number(0, 0, 0),
            }
        )
        == 4
    )


def test_a_work_directory_with_checkpoints_is_refused_unchanged(generated, trained):
    before = (trained / "litegcn_custom.py").read_text()
    with pytest.raises(InputError, match="--resume.*--work-dir"):
        run_training("litegcn_custom", generated, trained, epochs=1)
    assert (trained / "litegcn_custom.py").read_text() == before


def test_a_full_disk_keeps_the_last_good_checkpoint(generated, tmp_path, monkeypatch):
    from mmengine.fileio import LocalBackend

    put = LocalBackend.put

    def write_until_full(self, content, path):
        full = str(path).endswith("epoch_2.pth")
        put(self, content[: len(content) // 2] if full else content, path)
        if full:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(LocalBackend, "put", write_until_full)
    options = {**TINY, "default_hooks.checkpoint.max_keep_ckpts": 1}
    with pytest.raises(OSError, match="No space"):
        run_training("litegcn_custom", generated, tmp_path, options, epochs=3)
    assert Checkpoint.open(tmp_path).path.name == "epoch_1.pth"
    assert not list(tmp_path.glob(".partial*"))


def test_a_loss_that_is_not_finite_names_its_clips(generated, tmp_path):
    options = {**TINY, "optim_wrapper.optimizer.lr": 1e30}
    with pytest.raises(InputError, match=r"not finite.*on the clips .*/\d+, "):
        run_training("litegcn_custom", generated, tmp_path, options, epochs=2)
    assert list_checkpoints(tmp_path) == []


def test_non_finite_weights_of_the_last_step_are_not_saved(generated, tmp_path):
    class CorruptWeightsHook(Hook):
        def after_train_epoch(self, runner):
            runner.model.cls_head.fc.bias.data.fill_(torch.nan)

    runner = SkeletonRunner.from_cfg(
        build_config("litegcn_custom", generated, tmp_path, TINY, epochs=1)
    )
    runner.register_hook(CorruptWeightsHook())
    with pytest.raises(InputError, match="fc.bias is not finite"):
        runner.train()
    assert list_checkpoints(tmp_path) == []


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("litegcn_custom", "GCNHead"),
        *((f"{m}_custom", "SkeletonHead") for m in ("litegcn", "tguagcn", "sargcn")),
    ],
)
def test_amp_trains(name, head, generated, tmp_path):
    small = {"model.data_preprocessor.frames": 4, "train_dataloader.dataset.indices": 4}
    options = {
        **small,
        "model.cls_head.type": head,
        "optim_wrapper.type": "AmpOptimWrapper",
        "val_dataloader.dataset.indices": 2,
    }
    runner = run_training(name, generated, tmp_path, options, epochs=2)
    assert runner.message_hub.get_info("history")[-1]["loss"] < 3


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sargcn", [0.01 * n for n in range(1, 11)] + [0.1] * 10 + [0.01] * 30 + [0.001] * 20),
        (
            "tguagcn",
            [0.01 * n for n in range(1, 11)]
            + list(0.05 + 0.05 * np.cos(np.pi * np.arange(60) / 60)),
        ),
    ],
)
def test_each_epoch_runs_at_the_papers_learning_rate(name, expected, generated, tmp_path):
    options = {
        "model.backbone": dict(
            type="LiteGCN", widths=[8], strides=[2], graph_cfg=dict(layout="sbu")
        ),
        "model.cls_head.num_classes": 8,
        "train_dataloader.dataset": dict(split="train", indices=2),
        "default_hooks.checkpoint.interval": 70,
    }
    none = dict.fromkeys(["val_cfg", "val_dataloader", "val_evaluator"])
    run_training(f"{name}_ntu60_xsub", generated, tmp_path, options, **none)
    history = Checkpoint.open(tmp_path).description["history"]
    np.testing.assert_allclose([row["lr"] for row in history], expected, rtol=1e-6)


def test_logits_stay_bounded_on_much_longer_clips(generated, tmp_path):
    options = {"model.data_preprocessor.frames": None, "model.backbone.streams": ["joint"]}
    store = open_data(generated)
    clips = [store[n] for n in range(32)]
    for clip in clips:
        clip.keypoints = clip.keypoints[:, :: -(-clip.keypoints.shape[1] // 8)]
    names = [clip.name for clip in clips]
    write_data(
        tmp_path / "short", clips, store.layout, store.classes, {"train": names, "test": names}
    )
    model = run_training(
        "tguagcn_custom", tmp_path / "short", tmp_path, options, epochs=15
    ).model.eval()
    with torch.no_grad():
        short = compute_logits(model, [clip.keypoints for clip in clips[:8]])
        long = compute_logits(model, [np.tile(clip.keypoints, (1, 10, 1, 1)) for clip in clips[:8]])
    assert short.abs().max() > 1
    assert long.abs().max() < 5 * short.abs().max()


def test_the_work_directory_holds_the_resolved_config(trained):
    model = Config.fromfile(trained / "litegcn_custom.py").model
    assert (model.backbone.in_channels, model.cls_head.num_classes) == (3, 8)
    assert model.backbone.graph_cfg.layout.name == "sbu"
    assert (model.classes[2], model.data_preprocessor.vertical) == ("kick", 1)
