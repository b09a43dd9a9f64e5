"""mmskel demo."""

import argparse
import itertools
from pathlib import Path

from mmskel_plugin import register


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, help="default: a new work_dirs/demo_N")
    parser.add_argument("--epochs", type=int, default=12, help="default %(default)s")


def run(args: argparse.Namespace) -> None:
    register()
    from mmskel_plugin.datasets.generated import CLASSES, write_generated_data
    from mmskel_plugin.datasets.store import open_data
    from mmskel_plugin.engine import SkeletonRunner
    from mmskel_plugin.engine.defaults import build_default_config

    candidates = (Path(f"work_dirs/demo_{number}") for number in itertools.count(1))
    directory = args.work_dir or next(path for path in candidates if not path.exists())
    print(f"Generating skeleton clips ({', '.join(CLASSES)}) and training a model on them.")
    write_generated_data(directory / "data", per_class=40)
    cfg = build_default_config(open_data(directory / "data"), "train")
    settings = {"work_dir": str(directory), "epochs": args.epochs}
    cfg.merge_from_dict({**settings, "log_level": "ERROR", "randomness.seed": 0})
    runner = SkeletonRunner.from_cfg(cfg)
    runner.train()
    top1 = runner.message_hub.get_info("history")[-1]["val_top1"]
    clip_count = len(runner.val_dataloader.dataset)
    chance_accuracy = 1 / len(CLASSES)
    print(
        f"Held-out accuracy on {clip_count} generated clips: {top1:.1%} (chance is "
        f"{chance_accuracy:.1%})."
    )
    print(f"Next, try: mmskel report {directory} --out report.html")
