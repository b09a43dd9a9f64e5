"""The mmskel command. Each sub-command is a module here with `add_arguments` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

from mmskel_plugin import register
from mmskel_plugin.errors import InputError

COMMANDS = {
    "demo": "generate a small data set, train on it and print held-out accuracy",
    "convert": "turn videos or skeleton files into a data set",
    "inspect": "count a data set's clips and find its problems",
    "train": "train a model",
    "test": "score a trained model",
    "report": "write one HTML page of metrics and plots about a trained model",
    "study": "run a set of experiments and write their table",
    "fuse": "average the score dumps of several models",
    "predict": "label files or long recordings",
    "watch": "print the events in a camera's or a file's video, in real time",
    "export": "write a model as one ONNX file",
}


def import_user_modules(names: Sequence[str]) -> None:
    """The current directory is searched too, as under `python -m`."""
    if not names:
        return
    if find_spec("mmaction"):
        register()
    sys.path.append(os.getcwd())
    for name in names:
        try:
            import_module(name)
        except Exception as error:  # a module is a program, and can raise anything
            raise InputError(f"--import {name}: {type(error).__name__}: {error}") from error


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="mmskel", description="Skeleton action recognition.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # import only the command that runs
            command = import_module(f"mmskel_plugin.cli.{name}")
            command.add_arguments(subparser)
            subparser.add_argument(
                "--import",
                dest="modules",
                action="append",
                default=[],
                metavar="MODULE",
                help="a module that registers your own types or layouts; may be repeated",
            )
    args = parser.parse_args(argv)
    try:
        import_user_modules(args.modules)
        return command.run(args) or 0
    except (InputError, OSError) as error:
        print(f"mmskel {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        for note in getattr(interrupt, "__notes__", ()):
            print(note, file=sys.stderr)
        return 130
