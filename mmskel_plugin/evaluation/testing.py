"""Scoring a checkpoint on MMEngine's test loop, with no config."""

import copy
import tempfile
from pathlib import Path

from mmengine.config import Config

from mmskel_plugin.config_loader import load_config
from mmskel_plugin.engine.checkpoints import Checkpoint
from mmskel_plugin.engine.resolve import is_frame_recognizer, iterate_datasets
from mmskel_plugin.engine.runner import build_runner
from mmskel_plugin.errors import InputError
from mmskel_plugin.evaluation.recording_metric import RecordingScores
from mmskel_plugin.evaluation.scores import Scores
from mmskel_plugin.files import list_model_files


def build_test_config(checkpoint: Checkpoint) -> Config:
    """The shipped runtime, with the model and the test set that the checkpoint describes."""
    description = copy.deepcopy(checkpoint.description)
    if "test_dataset" not in description:
        raise InputError(f"{checkpoint.path}: it names no test set; give its config before it")
    cfg = load_config("_base_/runtime")
    loader = load_config("_base_/data_custom").test_dataloader
    if is_frame_recognizer(description["model"]):
        recipe = load_config("_base_/recipe_recordings")
        loader, cfg.test_evaluator = recipe.test_dataloader, recipe.test_evaluator
    cfg.merge_from_dict({"test_dataloader": {**loader, "dataset": description["test_dataset"]}})
    cfg.model, cfg.load_from = description["model"], str(checkpoint.path)
    cfg.val_cfg = cfg.val_evaluator = None
    cfg.log_level = "WARNING"
    return cfg


def select_test_data(cfg: Config, data: str | Path | None, split: str | None) -> None:
    if data is not None:
        cfg.data = str(data)
    for dataset in iterate_datasets(cfg, "test"):
        if split is not None:
            dataset["split"] = split
        elif data is not None and isinstance(dataset.get("split"), str):
            dataset["split"] = [dataset["split"], "test", "val"]


def list_test_inputs(cfg: Config) -> list[str | Path]:
    """Return the files that no output of a test may replace."""
    datasets = [dataset["ann_file"] for dataset in iterate_datasets(cfg)]
    return [*list_model_files(cfg.load_from), *datasets, cfg.get("data"), cfg.filename]


def run_test(cfg: Config) -> tuple[dict[str, float], Scores | RecordingScores | None]:
    """The metrics and, on the main process of a run with SkeletonMetric, the scores."""
    with tempfile.TemporaryDirectory() as logs:
        cfg.setdefault("work_dir", logs)
        runner = build_runner(cfg)
        metrics = runner.test()
    if excluded_count := (runner.test_evaluator.dataset_meta or {}).get("excluded_count"):
        metrics["excluded_clips"] = excluded_count
    scores = (getattr(metric, "scores", None) for metric in runner.test_evaluator.metrics)
    return metrics, next(filter(None, scores), None)
