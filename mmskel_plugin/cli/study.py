"""mmskel study."""

import argparse
import os
from pathlib import Path

from mmskel_plugin import register
from mmskel_plugin.cli.stock_flags import add_shared_flags
from mmskel_plugin.config_loader import CONFIG_DIRECTORY
from mmskel_plugin.files import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    built_in_names = ", ".join(
        sorted(file.stem for file in (CONFIG_DIRECTORY / "studies").glob("*.py"))
    )
    parser.add_argument("name", metavar="NAME", help=f"a study file, or one of {built_in_names}")
    add_shared_flags(parser)
    parser.add_argument("--epochs", type=int, help="override the epoch count of every run")
    parser.add_argument("--seeds", nargs="+", type=int, help="override the study's seeds")


def run(args: argparse.Namespace) -> None:
    register()
    from mmengine.dist import is_main_process

    from mmskel_plugin.evaluation.study import Study
    from mmskel_plugin.evaluation.tables import write_table

    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    directory = Path(args.work_dir or "work_dirs/studies")
    options = args.cfg_options or {}
    study = Study(args.name, directory, args.data, args.epochs, args.seeds, options, args.launcher)
    stem = directory / study.file.stem
    for suffix in ("md", "csv"):
        check_output(f"{stem}.{suffix}", [study.file, args.data])
    rows = study.run_experiments()
    if is_main_process():
        print(write_table(stem, study.config.get("title", study.file.stem), rows))
        print(f"Wrote {stem}.md and {stem}.csv.")
