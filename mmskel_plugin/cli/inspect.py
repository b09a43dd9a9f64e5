"""mmskel inspect"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table

from mmskel_plugin.conversion.inspection import inspect_data
from mmskel_plugin.datasets.store import Store, open_data
from mmskel_plugin.errors import InputError
from mmskel_plugin.files import check_output
from mmskel_plugin.formats.text import format_count

MAX_PRINTED_PROBLEMS = 40
MAX_SPLIT_COLUMNS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("data", type=Path, metavar="DATA", help="a store, or a .pkl")
    add_argument("--json", action="store_true", help="print everything as one JSON value")
    add_argument("--draw", type=Path, metavar="FILE.gif", help="also draw a clip as an animation")
    add_argument(
        "--clip", metavar="NAME", help="the clip to draw, by name or class (default: the first)"
    )


def run(args: argparse.Namespace) -> None:
    if args.clip and not args.draw:
        raise InputError("--clip needs --draw FILE.gif")
    store = open_data(args.data)
    if args.draw:
        check_output(args.draw, [args.data])
        from mmskel_plugin.conversion.animation import draw_clip  # matplotlib is slow to import

        draw_clip(store[_find_clip_index(store, args.clip)], store.layout, args.draw, store.fps)
        print(f"Drew {args.draw}", file=sys.stderr)
    summary = inspect_data(store)
    if args.json:
        print(json.dumps(summary))
        return
    print_summary(args.data, summary)
    _print_classes(summary)
    for note in summary["notes"]:
        print(f"Note: {note}")
    print_problems(summary["problems"], sys.stdout)


def _find_clip_index(store: Store, name: str | None) -> int:
    if name is None:
        return 0
    matches = store.names == name.encode(errors="backslashreplace")
    if not matches.any() and name in store.classes:
        matches = store.index["label"] == store.classes.index(name)
    if not matches.any():
        raise InputError(f"{store.path}: it has no clip {name!r}; its first is {store[0].name!r}")
    return int(matches.argmax())


def print_summary(path: Path, summary: dict[str, Any]) -> None:
    classes, frames = summary["classes"], summary["frames"]
    spans = summary["spans"]
    noun = "recording" if spans else "clip"
    print(f"{path}: {format_count(summary['clips'], noun)}")
    print(f"Layout:  {summary['layout']}{', guessed' if 'layout' in summary['guessed'] else ''}")
    print(f"Classes: {len(classes)} ({', '.join(classes[:8])}{', ...' if classes[8:] else ''})")
    print(
        "Splits: ",
        ", ".join(f"{name} {count:,}" for name, count in summary["splits"].items()) or "none",
    )
    print(f"Frames:  {frames['min']} to {frames['max']}, median {frames['median']:g}")
    if spans:
        print(
            "Spans:   {count:,} of {frames[min]} to {frames[max]} frames, median "
            "{frames[median]:g}; {idle_share:.0%} of the frames are idle".format(**spans)
        )
    print(
        "People: ",
        ", ".join(
            f"{people} in {format_count(count, noun)}"
            for people, count in summary["people"].items()
        ),
    )


def _print_classes(summary: dict[str, Any]) -> None:
    splits = list(summary["splits"])[:MAX_SPLIT_COLUMNS]
    table = Table("spans of class" if summary["spans"] else "class", box=None)
    for split in splits:
        table.add_column(split, justify="right", no_wrap=True)
    for class_index, name in enumerate(summary["classes"]):
        table.add_row(
            name, *(f"{summary['class_counts'][split][class_index]:,}" for split in splits)
        )
    Console(markup=False, emoji=False, highlight=False).print("", table, "")


def print_problems(problems: list[str], file: TextIO) -> None:
    for problem in problems[:MAX_PRINTED_PROBLEMS]:
        print(f"Problem: {problem}", file=file)
    if omitted_count := len(problems[MAX_PRINTED_PROBLEMS:]):
        print(f"... and {omitted_count:,} more; mmskel inspect --json lists them all", file=file)
    if not problems:
        print("No problems found.")
