"""Resuming exactly: the settings that must not change, the schedule, and pending gradients."""

import hashlib
import warnings
from collections.abc import Iterator
from typing import Any

from mmengine.dist import all_reduce
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from mmskel_plugin.datasets.dataset import iterate_built_datasets
from mmskel_plugin.engine.checkpoints import KEY, convert_to_plain_data
from mmskel_plugin.engine.hooks import unwrap_model
from mmskel_plugin.engine.resolve import get_process_count
from mmskel_plugin.errors import InputError

# A change to these applies from the resumed step on.
_SCHEDULE_KEYS = ("max_iters", "param_scheduler", "auto_scale_lr", "optim_wrapper.optimizer.lr")
_DATA_KEY = "the training data (--data)"
_OPTIONAL_KEYS = ("randomness.seed", "init_from")  # if not given, the checkpoint's values hold


def describe_settings(runner: Runner) -> dict[str, Any]:
    """Return the settings that decide the trained weights, by dotted config key."""
    cfg = runner.cfg
    loader, wrapper = cfg.get("train_dataloader") or {}, cfg.get("optim_wrapper") or {}
    settings = {
        "train_dataloader": {
            key: loader.get(key)
            for key in ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last")
        },
        _DATA_KEY: _describe_data(runner),
        "the process count": get_process_count() if runner.distributed else 1,
        "model": cfg.get("model"),
        "optim_wrapper": {
            key: wrapper.get(key)
            for key in ("optimizer", "paramwise_cfg", "constructor", "accumulative_counts")
        },
        "randomness.seed": (cfg.get("randomness") or {}).get("seed"),
        "init_from": cfg.get("init_from") and str(cfg.init_from),
        "max_iters": runner.max_iters,
        "param_scheduler": cfg.get("param_scheduler"),
        "auto_scale_lr": cfg.get("auto_scale_lr"),
    }
    return dict(_iterate_leaves(convert_to_plain_data(settings)))


def _iterate_leaves(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if key == "datasets":  # of a ConcatDataset
            value = {str(index): dataset for index, dataset in enumerate(value)}
        if isinstance(value, dict):
            yield from _iterate_leaves(value, f"{prefix}{key}.")
        elif value is not None and key not in ("ann_file", "hint"):  # the data may move
            yield prefix + key, value


def _describe_data(runner: Runner) -> str:
    digest, clip_count = hashlib.sha256(), 0
    for dataset in iterate_built_datasets(runner.train_dataloader.dataset):
        store, clip_indices = dataset.store, dataset.clip_indices
        clip_count += len(clip_indices)
        digest.update(store.get_fingerprints(clip_indices).tobytes())
        digest.update(store.index["label"][clip_indices].tobytes())
    return f"{clip_count} clips with the digest {digest.hexdigest()[:16]}"


def check_resumable(runner: Runner, checkpoint: dict[str, Any]) -> bool:
    """Refuse what a resumed run cannot apply. Return whether the schedule may have changed."""
    advice = "To start a new run from its weights, use --init and another --work-dir"
    if "optimizer" not in checkpoint:
        raise InputError(f"it holds no optimizer state, so it cannot be resumed. {advice}")
    stored, current = checkpoint.get(KEY, {}).get("settings"), describe_settings(runner)
    epoch, step = checkpoint["meta"]["epoch"], checkpoint["meta"]["iter"]
    if stored is None:  # version 1
        if epoch and step != epoch * len(runner.train_dataloader):
            raise InputError(
                f"its epochs had {step // epoch} steps, not {len(runner.train_dataloader)}: the "
                f"data, train_dataloader.batch_size or the process count has changed. {advice}"
            )
        changed_keys = ["param_scheduler"]
    else:
        stored = stored | {"randomness.seed": checkpoint["meta"]["seed"]}
        current = {key: stored[key] for key in _OPTIONAL_KEYS if key in stored} | current
        changed_keys = [key for key in current | stored if current.get(key) != stored.get(key)]
        if fixed_keys := [key for key in changed_keys if not key.startswith(_SCHEDULE_KEYS)]:
            changes = "; ".join(
                f"{key} was {stored.get(key)!r:.60}, now {current.get(key)!r:.60}"
                for key in fixed_keys[:4]
            )
            raise InputError(f"it cannot be resumed with other settings: {changes}. {advice}")
    if step > runner.max_iters:
        raise InputError(
            f"it is at step {step:,}, past this run's last step, {runner.max_iters:,}. Give the "
            "run's own --epochs, or more"
        )
    return bool(changed_keys)


def advance_schedule(runner: Runner) -> None:
    """Step new schedulers to the resumed iteration."""
    epoch_length = len(runner.train_dataloader)
    with warnings.catch_warnings(action="ignore"):  # that no optimizer step came first
        for step in range(1, runner.iter + 1):
            for scheduler in runner.param_schedulers or []:
                is_due = not scheduler.by_epoch or step % epoch_length == 0
                if is_due and not getattr(scheduler, "need_val_args", False):
                    scheduler.step()


class ResumeStateHook(Hook):
    """Saves the settings, and the gradients that are accumulated but not applied yet."""

    def __init__(self) -> None:
        self.gradients: dict[str, Any] = {}
        self.resumed_settings: dict[str, Any] = {}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if runner._resume:
            self.gradients = checkpoint.get("gradients", {})
            self.resumed_settings = checkpoint.get(KEY, {}).get("settings", {})

    def before_train(self, runner: Runner) -> None:
        self.settings = self.resumed_settings | describe_settings(runner)
        self.intervals = [
            hook.interval
            for hook in runner.hooks
            if isinstance(hook, CheckpointHook) and not hook.by_epoch
        ]
        for name, parameter in unwrap_model(runner).named_parameters():
            if name in self.gradients:
                parameter.grad = self.gradients.pop(name).to(parameter.device)

    def after_train_iter(self, runner: Runner, **step: Any) -> None:  # type: ignore[override]
        if any(self.every_n_train_iters(runner, interval) for interval in self.intervals):
            self.after_train_epoch(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        """Only rank 0 saves. Averaging the ranks' pending gradients early keeps their mean."""
        if runner.distributed:
            for gradient in _get_pending_gradients(runner).values():
                all_reduce(gradient, "mean")

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY]["settings"] = self.settings
        if "optimizer" in checkpoint and (gradients := _get_pending_gradients(runner)):
            checkpoint["gradients"] = {name: value.cpu() for name, value in gradients.items()}


def _get_pending_gradients(runner: Runner) -> dict[str, Any]:
    parameters = unwrap_model(runner).named_parameters()
    return {name: parameter.grad for name, parameter in parameters if parameter.grad is not None}
