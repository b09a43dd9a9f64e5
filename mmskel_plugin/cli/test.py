"""mmskel test, and tools/test.py."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import Any

from mmskel_plugin import register
from mmskel_plugin.cli.stock_flags import add_shared_flags, apply_shared_flags
from mmskel_plugin.config_loader import load_config
from mmskel_plugin.errors import InputError
from mmskel_plugin.files import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="not needed for a checkpoint that mmskel wrote")
    parser.add_argument("model", help="a checkpoint, or a work directory")
    add_shared_flags(parser)
    parser.add_argument("--split", help="the split to score, instead of the test split")
    parser.add_argument(
        "--include-trained", action="store_true", help="also score clips that it was trained on"
    )
    parser.add_argument("--dump", metavar="FILE", help="write each clip's name, label and scores")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    # The stock script's flags for drawing on video frames, which skeleton data does not have.
    parser.add_argument("--show", action="store_true", help=argparse.SUPPRESS)
    for flag in ("--show-dir", "--interval", "--wait-time"):
        parser.add_argument(flag, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> None:
    if args.show or args.show_dir:
        raise InputError("skeleton data has no video to show; `mmskel report` draws a model")
    with redirect_stdout(sys.stderr):  # MMEngine logs to standard output
        register()
        from mmengine.dist import is_main_process

        from mmskel_plugin.engine.checkpoints import Checkpoint
        from mmskel_plugin.evaluation.testing import (
            build_test_config,
            list_test_inputs,
            run_test,
            select_test_data,
        )

        if args.config:
            cfg = load_config(args.config)
            cfg.load_from = args.model
        else:
            cfg = build_test_config(Checkpoint.open(args.model))
        select_test_data(cfg, args.data, args.split)
        apply_shared_flags(cfg, args)
        if args.include_trained:
            cfg.include_trained = True
        check_output(args.dump, list_test_inputs(cfg))
        metrics, scores = run_test(cfg)
    if not is_main_process():
        return
    if args.dump:
        if scores is None:
            raise InputError("--dump needs SkeletonMetric as the config's test_evaluator")
        scores.save(args.dump)
    metrics = {key.removeprefix("acc/"): value for key, value in metrics.items()}
    print_metrics(metrics | (scores.compute_metrics() if scores else {}), args.json)


def print_metrics(metrics: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(metrics))
        return
    titles = {"top1": "top-1", "top5": "top-5", "mean1": "mean class accuracy"}
    text = ", ".join(
        f"{title} {metrics[key]:.2%}" for key, title in titles.items() if key in metrics
    )
    if "recordings" in metrics:
        from mmskel_plugin.segmentation.metrics import format_summary

        text = format_summary(metrics)
    print(f"{metrics['clips']:,} clips: {text}" if "clips" in metrics else text or metrics)
    if "excluded_clips" in metrics:
        print(f"Not scored: {metrics['excluded_clips']:,} more that the model was trained on.")
    if "trained_clips" in metrics:
        print(f"The model was trained on {metrics['trained_clips']:,} of them, or on their copies.")
    if "clean" in metrics:
        print("Clean, without those: ", end="")
        print_metrics(metrics["clean"], as_json=False)
