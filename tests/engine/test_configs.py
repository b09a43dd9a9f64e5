"""Every shipped config takes a step, and refuses data that does not fit it."""

from dataclasses import replace

import numpy as np
import pytest
from mmengine.config import Config

from mmskel_plugin import config_path
from mmskel_plugin.cli.main import main
from mmskel_plugin.config_loader import CONFIG_DIRECTORY
from mmskel_plugin.datasets.store import write_data
from mmskel_plugin.engine.checkpoints import Checkpoint
from mmskel_plugin.engine.resolve import rescale_schedule, resolve_config
from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.helpers import TINY, build_config, generate_random_clips, run_training

DATA = {
    "ntu60_xsub": ("nturgb+d", 60, "xsub_train"),
    "ntu60_xview": ("nturgb+d", 60, "xview_train"),
    "ntu120_xsub": ("nturgb+d", 120, "xsub_train"),
    "ntu120_xset": ("nturgb+d", 120, "xset_train"),
    "kinetics400": ("openpose", 400, "train"),
    "ucla": ("ucla", 10, "train"),
    "sbu": ("sbu", 8, "train"),
    "custom": ("mediapipe", 3, "train"),
}


def write_test_data(path, layout, classes, split="train", channels=3, labels=None):
    layout = LAYOUTS.get(layout, layout)
    names = [f"class {number}" for number in range(classes)]
    arrays = generate_random_clips(2 * [(1, 6), (2, 5)], len(layout.joints), channels)
    labels = 2 * tuple(labels or (0, classes - 1))
    clips = [Clip(f"clip {n}", arrays[n], names[label]) for n, label in enumerate(labels)]
    held_out = "val" if split == "train" else split.replace("train", "val")
    splits = {split: ["clip 0", "clip 1"]} | dict.fromkeys([held_out, "test"], ["clip 2", "clip 3"])
    write_data(path, clips, layout, names, splits)
    return path


def test_all_configs_are_listed_here():
    expected = {f"{model}_{data}" for model in ("tguagcn", "sargcn", "litegcn") for data in DATA}
    assert {path.stem for path in CONFIG_DIRECTORY.glob("*.py")} == expected


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("model", ["tguagcn", "sargcn", "litegcn"])
def test_config_takes_a_training_step(model, data, tmp_path):
    layout, classes, split = DATA[data]
    path = write_test_data(tmp_path / "data", layout, classes, split, 4 if data == "custom" else 3)
    (row,) = run_training(f"{model}_{data}", path, tmp_path, epochs=1).message_hub.get_info(
        "history"
    )
    assert row["loss"] == pytest.approx(np.log(classes), abs=1) and "val_top1" in row


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("sargcn_ntu60_xsub", ("coco", 60), "coco .17 joints.*model takes nturgb.d .25 joints"),
        ("sargcn_ntu60_xsub", ("body25", 60), "25 joints of x, y, score.*25 joints of x, y, z"),
        ("sargcn_ucla", (replace(LAYOUTS["ucla"], dims=2), 10), "x, y, score.*x, y, z"),
        ("sargcn_ucla", ("ucla", 11), "label 10.*beyond the model's 10 classes"),
        ("sargcn_ucla", ("ucla", 11, "train", 3, (1, 10)), "Labels must count from 0"),
        ("sargcn_ucla", ("ucla", 4), "4 classes, but the model has 10"),
        ("sargcn_custom", ("ucla", 4, "train", 3, (2, 2)), "one class"),
        ("sargcn_ntu60_xview", ("nturgb+d", 60), "no split 'xview_train'.*train, val, test"),
    ],
)
def test_data_that_does_not_fit_is_refused_before_training(name, data, cause, tmp_path):
    path = write_test_data(tmp_path / "data", *data)
    with pytest.raises(InputError, match=f"{path}: .*{cause}"):
        run_training(name, path, tmp_path)


def test_openpose_joints_for_a_coco_model_are_refused(tmp_path):
    path = write_test_data(tmp_path / "data", "openpose", 3)
    with pytest.raises(InputError, match="openpose .18 joints.*coco .17 joints"):
        resolve_config(
            build_config(
                "sargcn_custom", path, tmp_path, {"model.backbone.graph_cfg.layout": "coco"}
            )
        )


def test_missing_data_says_where_to_get_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["train", "sargcn_ntu60_xview"]) == 1
    message = capsys.readouterr().err
    assert "ntu60_3d.pkl" in message and "mmskel convert ntu" in message
    assert list(tmp_path.iterdir()) == []


def test_a_mistake_in_a_config_gives_a_short_message(generated, tmp_path, capsys):
    (tmp_path / "broken.py").write_text("model = dict(")
    assert main(["train", str(tmp_path / "broken.py")]) == 1
    assert "broken.py: SyntaxError" in capsys.readouterr().err
    flags = ["--data", str(generated), "--work-dir", str(tmp_path), "--cfg-options"]
    assert main(["train", "sargcn_custom", *flags, "model.backbone.depth=3"]) == 1
    assert "cannot be built" in capsys.readouterr().err
    assert main(["train", "sargcn_custm"]) == 1
    assert "sargcn_custom" in capsys.readouterr().err


def test_counted_padding_pads_to_the_largest_clip(tmp_path):
    options = {"model.backbone.skip_padding": False}
    cfg = build_config(
        "sargcn_sbu", write_test_data(tmp_path / "data", "sbu", 8), tmp_path, options
    )
    resolve_config(cfg)
    assert cfg.train_dataloader.dataset.pipeline[0].pad_to == [2, 6]


def test_a_shortened_schedule_keeps_its_shape():
    cfg = Config.fromfile(config_path("sargcn_ntu60_xsub"))
    rescale_schedule(cfg, 14)
    warm_up, steps = cfg.param_scheduler
    assert (cfg.train_cfg.max_epochs, warm_up.end, steps.milestones) == (14, 2, [4, 10])


def test_epochs_rescales_a_single_scheduler():
    cfg = Config.fromfile(config_path("sargcn_ntu60_xsub"))
    cfg.param_scheduler = dict(type="MultiStepLR", milestones=[20, 50])
    rescale_schedule(cfg, 7)
    assert cfg.param_scheduler == [dict(type="MultiStepLR", milestones=[2, 5])]


def test_epochs_rescales_an_iteration_based_run_and_its_history_is_filled(generated, tmp_path):
    options = {
        **TINY,
        "train_cfg": dict(_delete_=True, type="IterBasedTrainLoop", max_iters=100, val_interval=10),
        "param_scheduler": [dict(type="MultiStepLR", milestones=[50], by_epoch=False)],
        "default_hooks.checkpoint": dict(by_epoch=False, interval=100),
        "log_processor.by_epoch": False,
    }
    run_training("litegcn_custom", generated, tmp_path, options, epochs=4)  # 5 steps an epoch
    checkpoint = Checkpoint.open(tmp_path)
    history = checkpoint.description["history"]
    assert checkpoint.path.name == "iter_20.pth" and history[-1]["epoch"] == 4
    assert [row["lr"] for row in history] == pytest.approx([0.008] * 5 + [0.0008] * 5)
    assert "val_top1" in history[4]
