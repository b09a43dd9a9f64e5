"""mmskel fuse."""

import argparse

from mmskel_plugin.cli.test import print_metrics
from mmskel_plugin.evaluation.fusion import fuse_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dumps", nargs="+", metavar="DUMP", help="from `mmskel test --dump`")
    parser.add_argument("--weights", nargs="+", type=float, help="one per dump (default: equal)")
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")


def run(args: argparse.Namespace) -> None:
    print_metrics(fuse_scores(args.dumps, args.weights).compute_metrics(), args.json)
