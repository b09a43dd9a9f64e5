"""Studies: training a list of config overrides and tabulating the results."""

import copy
import hashlib
import json
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dist import barrier, is_main_process

from mmskel_plugin.config_loader import CONFIG_DIRECTORY, load_config
from mmskel_plugin.conversion.protocols import NTU60_SIZES, NTU120_SIZES
from mmskel_plugin.datasets.dataset import get_shared_store
from mmskel_plugin.datasets.split_names import select_split
from mmskel_plugin.datasets.store import Store
from mmskel_plugin.engine.checkpoints import Checkpoint, list_checkpoints
from mmskel_plugin.engine.held_out import iterate_initial_checkpoints
from mmskel_plugin.engine.resolve import get_process_count, iterate_datasets, resolve_config
from mmskel_plugin.engine.runner import build_runner, retain_freed_memory
from mmskel_plugin.errors import InputError
from mmskel_plugin.evaluation import cost
from mmskel_plugin.evaluation.code_digest import compute_code_digest
from mmskel_plugin.evaluation.scores import Scores
from mmskel_plugin.evaluation.testing import run_test

Row = dict[str, Any]
_DATA_DEPENDENT_OPTIONS = {
    "model.backbone.graph_cfg.layout": None,
    "model.backbone.in_channels": None,
    "model.cls_head.num_classes": None,
}


@dataclass
class Study:
    name: str  # a built-in study's name, or a file
    work_dir: Path
    data: str | None = None
    epochs: int | None = None
    seeds: list[int] | None = None
    options: dict[str, Any] = field(default_factory=dict)  # for every run
    launcher: str = "none"

    def __post_init__(self) -> None:
        self.config = load_config(self.name, CONFIG_DIRECTORY / "studies")
        self.file = Path(self.config.filename)
        rows = self.config.get("rows")
        if not rows or not all("name" in row and "config" in row for row in rows):
            raise InputError(f"{self.file}: a study needs `rows`, each with a name and a config")

    def run_experiments(self) -> list[Row]:
        """Return the table's rows. Every config is validated against its data before any run."""
        rows = list(self.iterate_rows())
        if self.config.get("measure") == "cost":
            return self._measure_costs(rows)
        table, start = [], time.monotonic()
        for completed_count, (row, cfg) in enumerate(rows, 1):
            table.append(self._summarize_runs(row, cfg, list(self._iterate_scores(cfg))))
            remaining_time = timedelta(
                seconds=round(
                    (time.monotonic() - start) / completed_count * (len(rows) - completed_count)
                )
            )
            if is_main_process():
                print(
                    f"Row {completed_count} of {len(rows)} is done; about {remaining_time} left.",
                    file=sys.stderr,
                )
        return table

    def iterate_rows(self) -> Iterator[tuple[Row, Config]]:
        """Yield each row with its config. With `data`, rows that differ only in data are merged."""
        seen_keys, last_error = set(), None
        for row in self.config.rows:
            cfg = self._build_config(row)
            try:
                for dataset in iterate_datasets(cfg):
                    get_shared_store(dataset["ann_file"]).split(dataset["split"])
            except InputError as error:
                last_error = error  # such as NTU 120's xset, on NTU 60
                continue
            if (key := (row["name"], self._compute_cache_key(cfg))) not in seen_keys:
                seen_keys.add(key)
                yield row, cfg
        if last_error and not seen_keys:
            raise last_error

    def _build_config(self, row: Row) -> Config:
        relative_path = self.file.parent / row["config"]
        cfg = load_config(relative_path if relative_path.is_file() else row["config"])
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        if self.data is not None:
            cfg.merge_from_dict({"data": self.data, **_DATA_DEPENDENT_OPTIONS})
            store = get_shared_store(self.data)
            for stage, default_splits in (("train", ["train"]), ("test", ["test", "val"])):
                for dataset in iterate_datasets(cfg, stage):
                    configured_split = select_split(store, dataset["split"])
                    # Kinetics' configs test on "val", but on other data "test" comes first.
                    dataset["split"] = (
                        default_splits
                        if configured_split in default_splits
                        else [configured_split, *default_splits]
                    )
        cfg.merge_from_dict({**row.get("options", {}), **self.options})
        cfg.epochs = self.epochs or cfg.get("epochs")
        resolve_config(cfg)
        return cfg

    def _compute_cache_key(self, cfg: Config) -> str:
        """Hash the settings, the code, the process count, and the input files' sizes and mtimes."""
        settings = copy.deepcopy(cfg.to_dict())
        file_stamps = []
        for dataset in iterate_datasets(settings):
            path = Path(dataset.pop("ann_file")).resolve()
            dataset.pop("hint", None)
            files = sorted(path.iterdir()) if path.is_dir() else [path]
            file_stamps += [
                (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files
            ]
        for path in filter(Path.is_file, iterate_initial_checkpoints(settings)):
            file_stamps.append((path.name, path.stat().st_size, path.stat().st_mtime_ns))
        text = json.dumps(
            [settings, file_stamps, get_process_count(), compute_code_digest(settings)],
            sort_keys=True,
            default=str,
        )
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _iterate_scores(self, base: Config) -> Iterator[tuple[Scores, Path]]:
        fold_count = self.config.get("folds")
        for seed in self.seeds or self.config.get("seeds", [0, 1, 2]):
            for index in range(fold_count or 1):
                cfg = copy.deepcopy(base)
                cfg.randomness = {"seed": seed}
                for stage in ("train", "test") if fold_count else ():
                    fold = {"count": fold_count, "index": index, "held_out": stage == "test"}
                    next(iterate_datasets(cfg, stage)).update(split=None, fold=fold)
                directory = self.work_dir / "runs" / self._compute_cache_key(cfg)
                if not (directory / "scores.npz").exists():
                    self._train_and_test(cfg, directory)
                yield Scores.load(directory / "scores.npz"), directory

    def _train_and_test(self, cfg: Config, directory: Path) -> None:
        cfg.work_dir, cfg.launcher = str(directory), self.launcher
        resuming = {"resume": True, "load_from": None} if list_checkpoints(directory) else {}
        build_runner(Config({**cfg.to_dict(), **resuming})).train()
        barrier()
        cfg.load_from = str(directory)
        _, scores = run_test(cfg)
        if is_main_process():
            if scores is None:
                raise InputError(f"{self.file}: a study needs SkeletonMetric as the test_evaluator")
            scores.save(directory / "scores.npz")
        barrier()

    def _summarize_runs(self, row: Row, cfg: Config, runs: list[tuple[Scores, Path]]) -> Row:
        run_metrics = [scores.compute_metrics() for scores, _ in runs]
        top1 = [100 * run["top1"] for run in run_metrics]
        train, test = iterate_datasets(cfg)
        store = get_shared_store(test["ann_file"])
        fold_count = self.config.get("folds")
        protocol = f"{fold_count} folds" if fold_count else f"{train['split']} to {test['split']}"
        model = Checkpoint.open(runs[0][1]).build_model()
        summary = {
            "Model": row["name"],
            "Data": f"{store.path.stem}, {protocol}",
            "Epochs": cfg.train_cfg.max_epochs,
            "Parameters": sum(parameter.numel() for parameter in model.parameters()),
            "Top-1 %": statistics.mean(top1),
            "Standard error": statistics.stdev(top1) / len(top1) ** 0.5 if len(top1) > 1 else None,
            "Runs": " ".join(f"{value:.1f}" for value in top1),
            "Top-5 %": statistics.mean(100 * run["top5"] for run in run_metrics),
        }
        if all("clean" in run for run in run_metrics):
            clean_top1 = (100 * run["clean"]["top1"] for run in run_metrics)
            summary["Clean top-1 %"] = statistics.mean(clean_top1)
        if selector := self.config.get("one_class"):
            name = _find_class_name(selector, runs[0][0].classes)
            for metric, title in (("precision", "Precision"), ("recall", "Recall"), ("f1", "F1")):
                values = [100 * run["classes"][name][metric] for run in run_metrics]
                summary[f"{title} % ({name})"] = statistics.mean(values)
        if not (self.epochs or self.options or fold_count):
            benchmark = identify_benchmark(store, train["split"], test["split"])
            for title, value in row.get("paper", {}).get(benchmark, {}).items():
                summary[f"Paper's {title}"] = value
        return summary

    def _measure_costs(self, rows: list[tuple[Row, Config]]) -> list[Row]:
        retain_freed_memory()
        cfg = rows[0][1]
        store = get_shared_store(next(iterate_datasets(cfg))["ann_file"])
        device = "cuda" if torch.cuda.is_available() else "cpu"
        models = {row["name"]: cost.BenchmarkModel(cfg.model, device=device) for row, cfg in rows}
        for name in cost.STOCK_BACKBONES:
            classes = cfg.model.cls_head.num_classes
            settings = cost.build_stock_config(name, store.layout, store.channels, classes)
            models[f"{name} (stock)"] = cost.BenchmarkModel(
                settings, cost.format_stock_input, device
            )
        batch_indices = np.random.default_rng(0).integers(
            len(store), size=(self.config.batches, 16)
        )
        batches = [
            [store[clip_index].keypoints for clip_index in clip_indices]
            for clip_indices in batch_indices
        ]
        times = {
            step: cost.measure_seconds_per_batch(models, step, batches)
            for step in ("train", "infer")
        }
        return [
            {
                "Model": name,
                "Data": f"{store.path.stem}, batches of 16 on the {device.upper()}",
                "Parameters": model.count_parameters(),
                "G multiply-adds a clip": model.count_multiply_adds(batches[0]) / 1e9,
                "Training, clips a second": 16 / times["train"][name],
                "Inference, clips a second": 16 / times["infer"][name],
            }
            for name, model in models.items()
        ]


def identify_benchmark(store: Store, train: str, test: str) -> str | None:
    """Return the published benchmark whose split names and sizes match, if any."""
    sizes = {split: len(store.split(split)) for split in (train, test)}
    for name, published_sizes in (("ntu60", NTU60_SIZES), ("ntu120", NTU120_SIZES)):
        protocol = train.removesuffix("_train")
        if test == f"{protocol}_val" and sizes.items() <= published_sizes.items():
            return f"{name}_{protocol}"
    # The paper rounds these sizes, and copies of Kinetics differ in their empty clips.
    has_kinetics_sizes = np.allclose([sizes[train], sizes[test]], [240_000, 20_000], rtol=0.03)
    return "kinetics400" if has_kinetics_sizes and len(store.classes) == 400 else None


def _find_class_name(selector: dict[str, Any], classes: list[str]) -> str:
    """Return the class matching `selector["name"]`, or else the one at `selector["label"]`."""
    matches = sorted((name for name in classes if name.startswith(selector["name"])), key=len)
    return matches[0] if matches else classes[min(selector["label"], len(classes) - 1)]
