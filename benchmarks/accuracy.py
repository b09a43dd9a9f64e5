"""Last-epoch accuracy of a config on NW-UCLA or SBU, over seeds. Finished runs are not repeated.

python benchmarks/accuracy.py litegcn_ucla data/ucla
python benchmarks/accuracy.py litegcn_ucla data/ucla --fuse
python benchmarks/accuracy.py litegcn_sbu data/sbu
python benchmarks/accuracy.py litegcn_ucla data/ucla --stock --tune --cfg-options epochs=30
"""

import argparse
import hashlib
import json
import time
from pathlib import Path

import numpy as np
import stock_backbone
import torch
from mmengine.config import DictAction

from mmskel_plugin.config_loader import load_config
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.engine import SkeletonRunner
from mmskel_plugin.evaluation.fusion import fuse_scores
from mmskel_plugin.evaluation.testing import run_test
from mmskel_plugin.models.layers.features import STREAMS


def train_and_dump(args: argparse.Namespace, options: dict, train: str, test: str) -> Path:
    """Return the run's directory, which has its score dump and its training time in CPU seconds."""
    cfg = load_config(args.config)
    if args.stock:
        backbone = {"type": stock_backbone.StockSTGCNPP.__name__, "_delete_": True}
        cfg.merge_from_dict(
            {"model.backbone": backbone | {"graph_cfg": cfg.model.backbone.graph_cfg}}
        )
    splits = {"train_dataloader.dataset.split": train, "test_dataloader.dataset.split": test}
    cfg.merge_from_dict(
        {"data": args.data, "log_level": "ERROR", **splits, **args.cfg_options, **options}
    )
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    key = hashlib.sha256(json.dumps(cfg.to_dict(), sort_keys=True).encode()).hexdigest()[:16]
    directory = args.work_dir / key
    if not (directory / "scores.npz").exists():
        cfg.work_dir, start = str(directory), time.process_time()
        SkeletonRunner.from_cfg(cfg).train()
        (directory / "seconds").write_text(str(time.process_time() - start))
        cfg.load_from = str(directory)
        run_test(cfg)[1].save(directory / "scores.npz")
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("data")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--tune", action="store_true", help="NW-UCLA's view 1 against view 2")
    parser.add_argument("--stock", action="store_true", help="ST-GCN++ as the config's backbone")
    parser.add_argument("--fuse", action="store_true", help="also one model per input feature")
    parser.add_argument("--cfg-options", nargs="+", action=DictAction, default={})
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/accuracy"))
    args = parser.parse_args()
    torch.set_num_threads(1)

    store = open_data(args.data)
    if "fold1_train" in store.splits:
        folds = [
            (f"fold{fold_number}_train", f"fold{fold_number}_test") for fold_number in range(1, 6)
        ]
    else:
        folds = [("view1", "view2") if args.tune else ("train", "test")]
    variants = [{}, *({"model.backbone.streams": [s]} for s in STREAMS if args.fuse)]
    results: dict[str, list[float]] = {}
    for seed in args.seeds:
        by_fold: dict[str, list[float]] = {}
        for train, test in folds:
            runs = [
                train_and_dump(args, v | {"randomness.seed": seed}, train, test) for v in variants
            ]
            scores = fuse_scores([run / "scores.npz" for run in runs])
            correct_percent = 100 * (scores.get_predictions() == scores.labels)
            metrics = {"top-1 %": correct_percent.mean()}
            if test == "test" and "test_clean" in store.splits:
                clean_names = [name.decode() for name in store.names[store.split("test_clean")]]
                metrics["clean top-1 %"] = correct_percent[
                    np.isin(scores.names, clean_names)
                ].mean()
            metrics["minutes"] = sum(float((run / "seconds").read_text()) for run in runs) / 60
            for name, value in metrics.items():
                by_fold.setdefault(name, []).append(value)
        for name, values in by_fold.items():
            results.setdefault(name, []).append(np.mean(values))
    for name, values in results.items():
        deviation_text = f" +- {np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
        print(
            f"{name}: {np.mean(values):.1f}{deviation_text} "
            f"({', '.join(f'{v:.1f}' for v in values)})"
        )


if __name__ == "__main__":
    main()
