"""mmskel train, and tools/train.py."""

import argparse
from pathlib import Path
from typing import Any

from mmskel_plugin import register
from mmskel_plugin.cli.stock_flags import add_shared_flags, apply_shared_flags
from mmskel_plugin.config_loader import load_config
from mmskel_plugin.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config",
        nargs="?",
        help="a config file or a shipped config's name (default: sized from --data)",
    )
    add_shared_flags(parser)
    parser.add_argument(
        "--splits", nargs=2, metavar=("TRAIN", "TEST"), help="the data's splits to use"
    )
    parser.add_argument("--epochs", type=int, help="stretch or shrink the schedule to this length")
    parser.add_argument(
        "--init", metavar="MODEL", help="fine-tune this checkpoint or work directory"
    )
    parser.add_argument("--freeze", action="store_true", help="with --init: train only the head")
    parser.add_argument(
        "--resume", nargs="?", const="auto", help="continue from this checkpoint, or from the last"
    )
    parser.add_argument("--amp", action="store_true", help="train in mixed precision")
    parser.add_argument("--no-validate", action="store_true", help="do not validate")
    parser.add_argument("--auto-scale-lr", action="store_true", help="follow the total batch size")
    parser.add_argument("--seed", type=int, help="the random seed")
    parser.add_argument("--diff-rank-seed", action="store_true", help="a seed per rank")
    parser.add_argument("--deterministic", action="store_true", help="deterministic CUDA kernels")


def _build_default_config(args: argparse.Namespace) -> Any:
    from mmskel_plugin.datasets.dataset import get_shared_store
    from mmskel_plugin.datasets.split_names import select_split
    from mmskel_plugin.engine.defaults import adopt_network, build_default_config

    store = get_shared_store(args.data, "Make a data set with `mmskel convert`.")
    train_split = args.splits[0] if args.splits else select_split(store, "train")
    cfg = build_default_config(store, train_split)
    if args.init:
        adopt_network(cfg, args.init)
    return cfg


def run(args: argparse.Namespace) -> None:
    if args.freeze and not args.init:
        raise InputError("--freeze needs --init: a frozen backbone must have been trained")
    if not (args.config or args.data):
        raise InputError("give --data DATA, or a config")
    register()
    cfg = load_config(args.config) if args.config else _build_default_config(args)
    from mmskel_plugin.engine.checkpoints import list_checkpoints
    from mmskel_plugin.engine.runner import build_runner

    cfg.setdefault("work_dir", f"work_dirs/{Path(args.config or args.data).absolute().stem}")
    cfg.randomness = {"seed": None, **cfg.get("randomness", {})}
    flags = {
        "splits": args.splits,
        "epochs": args.epochs,
        "init_from": args.init,
        "model.backbone.frozen": args.freeze or None,
        "optim_wrapper.type": "AmpOptimWrapper" if args.amp else None,
        "auto_scale_lr.enable": args.auto_scale_lr or None,
        "randomness.seed": args.seed,
        "randomness.diff_rank_seed": args.diff_rank_seed or None,
        "randomness.deterministic": args.deterministic or None,
    }
    cfg.merge_from_dict({key: value for key, value in flags.items() if value is not None})
    if args.no_validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    apply_shared_flags(cfg, args)
    # With nothing to resume, the config's own load_from still applies.
    if args.resume and (args.resume != "auto" or list_checkpoints(cfg.work_dir)):
        cfg.resume, cfg.load_from = True, None if args.resume == "auto" else args.resume

    runner = build_runner(cfg)
    runner.train()
    if runner.rank == 0:
        history = runner.message_hub.get_info("history")
        if history and "val_top1" in history[-1]:
            split = runner.cfg.val_dataloader.dataset.get("split", "validation")
            print(f"Last epoch: top-1 {history[-1]['val_top1']:.1%} on the {split} split.")
        if history and "val_recordings" in history[-1]:
            from mmskel_plugin.segmentation.metrics import format_summary

            split = runner.cfg.val_dataloader.dataset.get("split", "validation")
            print(f"Last epoch, {split} split: {format_summary(history[-1]['val_recordings'])}.")
        print(f"The model is in {cfg.work_dir}.")
