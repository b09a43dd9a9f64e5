"""Choosing splits, and MMEngine's data set wrappers."""

import pytest

from mmskel_plugin.engine import SkeletonRunner
from mmskel_plugin.engine.resolve import iterate_datasets, resolve_config
from mmskel_plugin.errors import InputError
from tests.helpers import MINIMAL, build_config, run_training, write_clips


@pytest.mark.parametrize(
    ("names", "splits", "expected"),
    [
        ("xsub_train xsub_val", None, "xsub_train xsub_val xsub_val"),
        ("test1 train1", None, "train1 test1 test1"),
        ("Training Validation Testing", None, "Training Validation Testing"),
        ("a_train a_val b_train b_val", ["b_train", "b_val"], "b_train b_val b_val"),
        ("train val other", ["train", "other"], "train val other"),
        (
            "a_train a_val b_train b_val",
            None,
            "--splits TRAIN TEST: a_train a_val, or b_train b_val",
        ),
    ],
)
def test_splits_are_selected(tmp_path, names, splits, expected):
    numbers = {name: [2 * index, 2 * index + 1] for index, name in enumerate(names.split())}
    cfg = build_config("litegcn_custom", write_clips(tmp_path / "a.pkl", numbers), tmp_path)
    cfg.splits = splits
    if expected.startswith("--"):
        with pytest.raises(InputError, match=expected):
            resolve_config(cfg)
    else:
        resolve_config(cfg)
        assert [dataset["split"] for dataset in iterate_datasets(cfg)] == expected.split()


def test_single_class_is_refused_whatever_the_head(tmp_path):
    data = write_clips(tmp_path / "data", {"train": [0, 2], "test": [4]})
    with pytest.raises(InputError, match="of one class, 'a'"):
        resolve_config(
            build_config("litegcn_custom", data, tmp_path, {"model.cls_head.num_classes": 1})
        )


def test_wrappers_repeat_and_concatenate(tmp_path):
    data = write_clips(tmp_path / "data", {"train": [0, 2, 4, 6, 8, 10, 12, 1], "test": [3, 14]})
    cfg = build_config("litegcn_custom", data, tmp_path / "run", MINIMAL, epochs=1)
    inner = cfg.train_dataloader.dataset
    balanced = dict(type="ClassBalancedDataset", dataset=inner, oversample_thr=0.5)
    other = {**inner, "split": "test", "indices": 1}
    cfg.train_dataloader.dataset = dict(type="RepeatDataset", times=2, dataset=balanced)
    runner = SkeletonRunner.from_cfg(cfg)
    # The rare class's repeat factor is sqrt(0.5 / (1 / 8)) = 2.
    assert len(runner.train_dataloader.dataset) == 2 * (7 + 2)
    cfg.train_dataloader.dataset = dict(type="ConcatDataset", datasets=[inner, other])
    runner = SkeletonRunner.from_cfg(cfg)
    runner.train()
    assert runner.val_evaluator.metrics[0].scores.names.tolist() == ["test14"]
    cfg.train_dataloader.dataset = {**inner, "unknown_option": 1}
    with pytest.raises(InputError, match="unknown_option"):
        SkeletonRunner.from_cfg(cfg).build_dataloader(cfg.train_dataloader)


def test_config_on_other_data_keeps_the_models_vertical_axis(tmp_path):
    data = write_clips(tmp_path / "data", {"train": range(4), "test": [4, 5]})
    options = {**MINIMAL, "epochs": 1}
    derived = SkeletonRunner.from_cfg(build_config("litegcn_custom", data, tmp_path, options))
    vertical = (derived.model.data_preprocessor.vertical + 1) % 3
    run_training(
        "litegcn_custom", data, tmp_path, options | {"model.data_preprocessor.vertical": vertical}
    )
    derived._load_from = str(tmp_path)
    derived.test()
    assert derived.model.data_preprocessor.vertical == vertical
