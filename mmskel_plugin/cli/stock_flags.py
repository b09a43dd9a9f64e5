"""The flags that train and test share with MMAction2's scripts."""

import argparse
import os
from typing import Any


class _LazyDictAction(argparse.Action):
    """MMEngine's DictAction, imported only when it is used."""

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        from mmengine.config import DictAction

        DictAction(self.option_strings, self.dest)(*args, **kwargs)


def add_shared_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", help="a store or an annotation pickle, instead of the default")
    parser.add_argument("--work-dir", help="the directory for logs and results")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=_LazyDictAction,
        metavar="KEY=VALUE",
        help="config overrides",
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help=argparse.SUPPRESS)


def apply_shared_flags(cfg: Any, args: argparse.Namespace) -> None:
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    cfg.launcher = args.launcher
    if args.data is not None:
        cfg.data = args.data
    cfg.merge_from_dict(args.cfg_options or {})
    if args.work_dir is not None:
        cfg.work_dir = args.work_dir
