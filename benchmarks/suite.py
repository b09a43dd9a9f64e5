"""Last-epoch top-1 and calibration of configs on several sets. Finished runs are not repeated.

python benchmarks/suite.py data/suite/* --configs litegcn_custom default          # for decisions
python benchmarks/suite.py data/suite/* --configs litegcn_custom default --test   # once frozen

benchmarks/suite_data.py writes the stores. Without --test, `tune_train` trains and `tune_test` is
scored, so that no decision depends on a test split. Besides a config's name or path, --configs
takes `default`, the model of `mmskel train` without a config, and `stgcnpp`, stock ST-GCN++ with
the augmentation of `litegcn_custom`. Error ratios are relative to the first config.
"""

import argparse
import hashlib
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import stock_backbone
import torch
from mmengine.config import Config, DictAction

from mmskel_plugin.config_loader import load_config
from mmskel_plugin.datasets.store import Store, open_data
from mmskel_plugin.engine import SkeletonRunner
from mmskel_plugin.engine.defaults import build_default_config
from mmskel_plugin.evaluation.scores import Scores
from mmskel_plugin.evaluation.testing import run_test

CALIBRATION_BIN_COUNT = 10
MIN_ERROR_PERCENT = 0.1  # keeps the ratio defined for a set without errors


def build_config(name: str, store: Store, train_split: str) -> Config:
    if name == "default":
        return build_default_config(store, train_split)
    if name != "stgcnpp":
        return load_config(name)
    cfg = load_config("litegcn_custom")
    cfg.model.backbone.type = stock_backbone.StockSTGCNPP.__name__
    # The frame count and the learning rate were tuned between NW-UCLA's training views.
    cfg.model.data_preprocessor.frames, cfg.optim_wrapper.optimizer.lr = 16, 0.002
    return cfg


def train_and_score(cfg: Config, work_directory: Path) -> tuple[Scores, float]:
    """Return the scores of the test split, and the training time in CPU seconds."""
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    key = hashlib.sha256(json.dumps(cfg.to_dict(), sort_keys=True).encode()).hexdigest()[:16]
    directory = work_directory / key
    if not (directory / "scores.npz").exists():
        cfg.work_dir, cfg.resume, start = str(directory), True, time.process_time()
        SkeletonRunner.from_cfg(cfg).train()
        (directory / "seconds").write_text(str(time.process_time() - start))
        cfg.resume, cfg.load_from = False, str(directory)
        run_test(cfg)[1].save(directory / "scores.npz")
    return Scores.load(directory / "scores.npz"), float((directory / "seconds").read_text())


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """The expected calibration error, over bins of equal width."""
    bins = np.minimum(confidence * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    return np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(bins)


def measure_seed(args: argparse.Namespace, name: str, store: Store, seed: int) -> list[float]:
    """Return top-1 in per cent, the calibration error and CPU seconds, over all folds' clips."""
    prefixes = ["tune_"]
    if args.test:
        prefixes = [s.removesuffix("train") for s in store.splits if s.startswith("fold")]
        prefixes = [prefix for prefix in prefixes if f"{prefix}train" in store.splits] or [""]
    confidence, is_correct, seconds = [], [], []
    for prefix in prefixes:
        test_split = f"{prefix}test"
        if f"{test_split}_clean" in store.splits:  # without NW-UCLA's copies of training clips
            test_split += "_clean"
        cfg = build_config(name, store, f"{prefix}train")
        options = {
            "data": str(store.path),
            "log_level": "ERROR",
            "randomness.seed": seed,
            "train_dataloader.dataset.split": f"{prefix}train",
            "test_dataloader.dataset.split": test_split,
        }
        cfg.merge_from_dict(options | args.cfg_options)
        scores, training_seconds = train_and_score(cfg, args.work_dir)
        confidence.extend(scores.scores.max(1))
        is_correct.extend(scores.get_predictions() == scores.labels)
        seconds.append(training_seconds)
    error = compute_calibration_error(np.array(confidence), np.array(is_correct))
    return [100 * np.mean(is_correct), error, np.mean(seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="+", type=Path)
    parser.add_argument("--configs", nargs="+", default=["default"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--test", action="store_true", help="score the test splits")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/suite"))
    args = parser.parse_args()
    if args.device == "cpu":  # MMEngine selected its device on import, so only a restart changes it
        if torch.cuda.is_available():
            os.execve(sys.executable, sys.orig_argv, os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    elif not torch.cuda.is_available():
        parser.error("--device cuda: PyTorch finds no CUDA device")
    torch.set_num_threads(1)

    print("| Config | Set | Top-1 | Seeds | ECE | CPU seconds |\n|---|---|---|---|---|---|")
    reference_errors = None
    for name in args.configs:
        means = []
        for path in args.stores:
            runs = np.array([measure_seed(args, name, open_data(path), s) for s in args.seeds])
            means.append(runs.mean(0))
            top1, calibration_error, seconds = means[-1]
            spread = f" ± {runs[:, 0].std(ddof=1):.1f}" if len(runs) > 1 else ""
            cells = f"{top1:.1f}{spread} | {len(runs)} | {calibration_error:.3f} | {seconds:.0f}"
            print(f"| {name} | {path.name} | {cells} |", flush=True)
        top1, calibration_error, seconds = np.mean(means, 0)
        errors = (100 - np.array(means)[:, 0]).clip(MIN_ERROR_PERCENT)
        reference_errors = errors if reference_errors is None else reference_errors
        ratio = np.prod(errors / reference_errors) ** (1 / len(errors))
        cells = f"{top1:.1f} | | {calibration_error:.3f} | {seconds:.0f}"
        print(f"| {name} | Mean; error ratio {ratio:.2f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
