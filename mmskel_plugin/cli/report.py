"""mmskel report."""

import argparse
from pathlib import Path

from mmskel_plugin import register


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, or a work directory")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.html")
    parser.add_argument("--data", help="data set to evaluate (default: the model's)")
    parser.add_argument("--split", help="split to evaluate (default: the test split)")


def run(args: argparse.Namespace) -> None:
    register()
    from mmskel_plugin.evaluation.report import write_report

    directory = write_report(args.model, args.out, args.data, args.split)
    print(f"Wrote {args.out}, and its figures in {directory}.")
