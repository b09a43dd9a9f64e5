"""mmskel export."""

import argparse

from mmskel_plugin.cli.convert import parse_positive_int
from mmskel_plugin.errors import InputError
from mmskel_plugin.files import check_output, list_model_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, or a work directory")
    parser.add_argument("--out", required=True, metavar="FILE.onnx")
    group = parser.add_argument_group("fixed shapes, for runtimes such as OpenCV's DNN module")
    group.add_argument("--frames", type=parse_positive_int, metavar="N", help="the input's length")
    group.add_argument("--people", type=parse_positive_int, metavar="M", help="its person count")


def run(args: argparse.Namespace) -> None:
    if (args.frames is None) != (args.people is None):
        raise InputError("a file with fixed shapes needs both --frames and --people")
    check_output(args.out, list_model_files(args.model))
    from mmskel_plugin.inference.export import export_onnx

    fixed_shape = (args.people, args.frames) if args.frames else None
    difference = export_onnx(args.model, args.out, fixed_shape)
    print(f"Wrote {args.out}. Its scores are within {difference:.0e} of PyTorch's.")
