"""A resumed run continues exactly, applies a change, or refuses it."""

import shutil

import pytest
from mmengine.config import Config

from mmskel_plugin import config_path
from mmskel_plugin.cli.main import main
from mmskel_plugin.engine.checkpoints import Checkpoint, list_checkpoints
from mmskel_plugin.engine.work_directory import lock_work_directory
from tests.helpers import have_same_weights, load_weights, run_train_command, write_clips

SPLITS = {"train": range(12), "test": range(12, 16)}
# An epoch has 3 steps, so each checkpoint falls between two optimizer updates.
OPTIONS = {
    "optim_wrapper.accumulative_counts": 4,
    "default_hooks.checkpoint.save_best": "acc/top5",  # constant, so the first is the best
    "default_hooks.checkpoint.max_keep_ckpts": 5,
    "train_cfg.val_interval": 2,
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    data = write_clips(directory / "data", SPLITS)
    assert run_train_command(data, directory / "run", "--epochs=4", options=OPTIONS) == 0
    return directory


@pytest.fixture
def resume_run(reference, tmp_path):
    shutil.copytree(reference / "run", tmp_path / "run")

    def resume(name, *flags, options=None):
        flags = "--epochs=4", "--resume", tmp_path / "run" / name, *flags
        options = OPTIONS | (options or {})
        return run_train_command(reference / "data", tmp_path / "run", *flags, options=options)

    return resume


@pytest.mark.parametrize("name", ["epoch_1.pth", "best_acc_top5_epoch_2.pth"])
def test_resume_with_pending_gradients_is_exact(reference, resume_run, tmp_path, name):
    assert resume_run(name) == 0
    expected = load_weights(reference / "run/epoch_4.pth")
    assert have_same_weights(load_weights(tmp_path / "run/epoch_4.pth"), expected)
    assert (reference / "run/best_acc_top5_epoch_2.pth").exists()
    config = tmp_path / "run/litegcn_custom.py"
    assert "resume" not in Config.fromfile(config)
    assert main(["test", str(config), str(tmp_path / "run"), "--cfg-options", "resume=True"]) == 0


def test_new_learning_rate_applies_and_abandoned_checkpoints_are_kept(resume_run, tmp_path):
    before = Checkpoint.open(tmp_path / "run")
    assert resume_run("epoch_1.pth", options={"optim_wrapper.optimizer.lr": 0.004}) == 0
    rates = [
        [row["lr"] for row in checkpoint.description["history"]]
        for checkpoint in (before, Checkpoint.open(tmp_path / "run"))
    ]
    assert rates[1] == pytest.approx([rates[0][0], *(rate / 2 for rate in rates[0][1:])])
    (abandoned,) = tmp_path.glob("run/abandoned_*/epoch_4.pth")
    assert have_same_weights(load_weights(abandoned), before.weights)


def test_work_directory_resolves_to_the_resumed_run(resume_run, tmp_path):
    assert resume_run("epoch_1.pth", "--epochs=2") == 0
    assert list_checkpoints(tmp_path / "run")[-1].name == "epoch_2.pth"


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        ([], {"train_dataloader.batch_size": 6}, "train_dataloader.batch_size was 4, now 6"),
        ([], {"optim_wrapper.optimizer.weight_decay": 0.5}, "weight_decay was 0.1, now 0.5"),
        (["--splits", "test", "train"], {}, "train_dataloader.dataset.split was 'train'"),
        (["--data", "OTHER"], {}, "the training data (--data) was '12 clips"),
        (["--seed=1"], {}, "randomness.seed was 0, now 1"),
        (["--epochs=1"], {}, "past this run's last step"),
    ],
)
def test_changed_setting_is_refused(resume_run, tmp_path, capsys, flags, options, message):
    other_data = write_clips(tmp_path / "other", SPLITS, seed=1)
    before = {path: path.read_bytes() for path in tmp_path.glob("run/*.*")}
    flags = [other_data if flag == "OTHER" else flag for flag in flags]
    assert resume_run("epoch_2.pth", *flags, options=options) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.glob("run/*.*")} == before


def test_second_run_in_a_work_directory_is_refused(reference, tmp_path, capsys):
    with lock_work_directory(tmp_path):
        assert run_train_command(reference / "data", tmp_path) == 1
    assert "another run is training in it" in capsys.readouterr().err
    assert not list(tmp_path.glob("*.*"))


def test_users_config_in_the_work_directory_is_kept(reference, tmp_path, capsys):
    config, text = tmp_path / "litegcn_custom.py", f"_base_ = [{config_path('litegcn_custom')!r}]"
    config.write_text(text)
    assert run_train_command(reference / "data", tmp_path, config=config) == 1
    assert "would overwrite the input" in capsys.readouterr().err
    assert run_train_command(reference / "data", tmp_path) == 0
    assert config.read_text() == text
    assert Config.fromfile(tmp_path / "litegcn_custom_resolved.py").model.classes == ["a", "b"]
