"""mmskel convert"""

import argparse
import re
import sys
from dataclasses import fields
from pathlib import Path

from mmskel_plugin.cli.inspect import print_problems, print_summary
from mmskel_plugin.conversion.convert import ConversionOptions, convert_dataset
from mmskel_plugin.conversion.inspection import inspect_data
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.formats.catalog import FORMATS
from mmskel_plugin.skeleton.layouts import LAYOUTS
from mmskel_plugin.video.estimator import POSE_MODEL_VARIABLE


def parse_image_size(text: str) -> tuple[float, float]:
    if not (match := re.fullmatch(r"([1-9]\d{0,5})[xX]([1-9]\d{0,5})", text)):
        raise argparse.ArgumentTypeError(f"expected WxH, such as 1920x1080, got {text!r}")
    return float(match[1]), float(match[2])


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be >= 1, got {text}")
    return int(text)


def add_pose_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pose-model",
        type=Path,
        metavar="FILE",
        help=f"for videos: a MediaPipe .task file (default: ${POSE_MODEL_VARIABLE})",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("format", choices=FORMATS, metavar="FORMAT", help=", ".join(FORMATS))
    add_argument("source", type=Path, metavar="SOURCE", help="a directory, or one file")
    add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DATA",
        help="a directory, or a .pkl for MMAction2",
    )
    add_argument(
        "--layout", metavar="NAME|FILE", help=f"a layout file, or one of {', '.join(LAYOUTS)}"
    )
    add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="a table: name, label, split, subject; with start and end, spans",
    )
    add_pose_model_argument(parser)
    add_argument("--skip", type=Path, metavar="FILE", help="names to skip, one per line")
    add_argument(
        "--dims", type=int, choices=(2, 3), help="2 if a third channel is a score, 3 if it is z"
    )
    add_argument("--axes", help="the input's axes for x, y and z, such as yx or xz-y")
    add_argument(
        "--size", type=parse_image_size, metavar="WxH", help="image size, to scale 0-1 coordinates"
    )
    add_argument(
        "--people",
        type=parse_positive_int,
        metavar="N",
        help="keep the N most active people (default %(default)s)",
    )
    add_argument(
        "--window",
        type=parse_positive_int,
        metavar="FRAMES",
        help="split recordings into clips of this length",
    )
    add_argument(
        "--stride",
        type=parse_positive_int,
        metavar="FRAMES",
        help="window step (default: the window length)",
    )
    add_argument("--fps", type=float, help="the frame rate, stored with the data")
    add_argument(
        "--test-share",
        type=float,
        metavar="SHARE",
        help="fraction of the subjects or recordings to test on (default %(default)s)",
    )
    add_argument("--seed", type=int, help="seed of the automatic split (default %(default)s)")
    add_argument(
        "--class-level",
        type=parse_positive_int,
        metavar="N",
        help="the classes are the directories N levels below SOURCE",
    )
    add_argument("--ntu60", action="store_true", help="keep only the clips of NTU 60")
    add_argument(
        "--jobs",
        type=parse_positive_int,
        metavar="N",
        help="worker processes (default: one per CPU)",
    )
    parser.set_defaults(
        **{name: getattr(ConversionOptions, name) for name in ("people", "test_share", "seed")}
    )


def run(args: argparse.Namespace) -> None:
    options = ConversionOptions(
        **{field.name: getattr(args, field.name) for field in fields(ConversionOptions)}
    )
    for note in convert_dataset(options):
        print(f"Note: {note}", file=sys.stderr)
    summary = inspect_data(open_data(options.out))
    print_summary(options.out, summary)
    print_problems(summary["problems"], sys.stderr)
