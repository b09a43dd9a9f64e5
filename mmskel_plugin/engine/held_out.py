"""Keeping the clips that a model was trained on out of its held-out figures."""

import copy
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmskel_plugin.compat import load_from_local
from mmskel_plugin.datasets.dataset import SkeletonDataset, iterate_built_datasets
from mmskel_plugin.datasets.split_names import find_training_split
from mmskel_plugin.engine.checkpoints import KEY, find_checkpoint
from mmskel_plugin.engine.resolve import iterate_datasets
from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.text import format_count

SAMPLED_FRAME_COUNT = 8


class HeldOutHook(Hook):
    """Stores the fingerprints of the training clips in checkpoints, and drops those clips from
    validation and testing. The config key `include_trained` scores them nonetheless.

    The evaluator's `dataset_meta` gets `trained_clips`, the names of the training clips that are
    still scored, and `excluded_count`.
    """

    def __init__(self) -> None:
        self.fingerprints = np.empty(0, np.uint64)
        self.filtered_stages: set[str] = set()

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if (stored := checkpoint.get(KEY, {}).get("fingerprints")) is not None:
            self._add_fingerprints(stored.cpu().numpy().view(np.uint64))

    def before_train(self, runner: Runner) -> None:
        if runner.iter == 0:
            for path in iterate_initial_checkpoints(runner.cfg):
                self.after_load_checkpoint(runner, load_from_local(path))
        for dataset in iterate_built_datasets(runner.train_dataloader.dataset):
            self._add_fingerprints(dataset.store.get_fingerprints(dataset.clip_indices))
            self._add_fingerprints(_compute_scale_free_fingerprints(dataset))
        if runner.val_loop is not None and not self._drop_trained_clips(runner, "val"):
            runner.logger.warning("No validation: the model is trained on every validation clip.")
            runner._val_loop = None

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY]["fingerprints"] = torch.from_numpy(self.fingerprints.view(np.int64))

    def before_val(self, runner: Runner) -> None:
        self._require_held_out_clips(runner, "val")

    def before_test(self, runner: Runner) -> None:
        self._require_held_out_clips(runner, "test")

    def _add_fingerprints(self, fingerprints: np.ndarray) -> None:
        # 0 is the fingerprint of every recording with no pose.
        self.fingerprints = np.union1d(self.fingerprints, fingerprints[fingerprints != 0])

    def _require_held_out_clips(self, runner: Runner, stage: str) -> None:
        if stage not in self.filtered_stages and not self._drop_trained_clips(runner, stage):
            dataset = next(iterate_datasets(runner.cfg, stage))
            raise InputError(
                f"{dataset['ann_file']}: the model was trained on every clip of the split "
                f"{dataset.get('split')!r}; --include-trained scores them nonetheless"
            )

    def _drop_trained_clips(self, runner: Runner, stage: str) -> bool:
        """Rebuild the stage's loader without them. Return False if a data set would be empty."""
        self.filtered_stages.add(stage)
        if not len(self.fingerprints):
            return True
        loop, key = getattr(runner, f"{stage}_loop"), f"{stage}_dataloader"
        trained_names, exclusions = [], []
        for dataset in iterate_built_datasets(loop.dataloader.dataset):
            fingerprints = dataset.store.get_fingerprints(dataset.clip_indices)
            is_trained = np.isin(fingerprints, self.fingerprints)
            if not dataset.store.has_official_splits:
                is_trained |= np.isin(_compute_scale_free_fingerprints(dataset), self.fingerprints)
            is_excluded = is_trained.copy()
            if runner.cfg.get("include_trained") or _is_training_split(dataset.split):
                is_excluded[:] = False
            elif is_trained.any():
                is_excluded &= ~np.isin(fingerprints, _get_official_training_fingerprints(dataset))
            if is_excluded.all():
                return False
            names = dataset.store.names[dataset.clip_indices[is_trained & ~is_excluded]]
            trained_names += [name.decode() for name in names]
            exclusions.append(dataset.clip_indices[is_excluded].tolist())
        if excluded_count := sum(map(len, exclusions)):
            runner.logger.warning(
                f"{stage}: excluded {format_count(excluded_count, 'clip')} that the model was "
                "trained on."
            )
            settings = {key: copy.deepcopy(runner.cfg[key])}
            for options, excluded in zip(
                iterate_datasets(settings, stage), exclusions, strict=True
            ):
                options["exclude"] = excluded
            loop.dataloader = runner.build_dataloader(settings[key], seed=runner.seed)
        loop.evaluator.dataset_meta = {
            **(loop.evaluator.dataset_meta or {}),
            "trained_clips": trained_names,
            "excluded_count": excluded_count,
        }
        return True


def _compute_scale_free_fingerprints(dataset: SkeletonDataset) -> np.ndarray:
    """Hash each clip's name, shape and direction of motion, which `convert --size` preserves.

    A published data set has none: its splits are fixed.
    """
    store, digests = dataset.store, []
    for clip_index in () if store.has_official_splits else dataset.clip_indices:
        clip = store.get_clip_view(clip_index)
        x = clip.keypoints[0, :, :, 0]
        frames = x[:: -(-len(x) // SAMPLED_FRAME_COUNT)]
        directions = frames[1:] > frames[:-1]
        motion = directions if directions.any() else frames
        content = repr((clip.name, x.shape)).encode() + motion.tobytes()
        digests.append(hashlib.sha256(content).digest()[:8])
    return np.frombuffer(b"".join(digests), "<u8")


def _is_training_split(split: Any) -> bool:
    """Naming a training split for evaluation is an explicit request for training accuracy."""
    return isinstance(split, str) and split.lower().rpartition("_")[2] == "train"


def _get_official_training_fingerprints(dataset: SkeletonDataset) -> np.ndarray:
    """A published protocol's figure counts the copies that its own training split contains."""
    store, split = dataset.store, dataset.split
    is_official = store.has_official_splits and isinstance(split, str)
    if is_official and (training_split := find_training_split(store, str(split))):
        return store.get_fingerprints(store.split(training_split))
    return np.empty(0, np.uint64)


def iterate_initial_checkpoints(cfg: Any) -> Iterator[Path]:
    """Yield the local files from which `cfg` takes its initial weights."""
    yield from (find_checkpoint(cfg[key]) for key in ("init_from", "load_from") if cfg.get(key))
    yield from _iterate_pretrained_files(cfg["model"])


def _iterate_pretrained_files(settings: Any) -> Iterator[Path]:
    if isinstance(settings, dict):
        if settings.get("type") == "Pretrained" and Path(settings["checkpoint"]).is_file():
            yield Path(settings["checkpoint"])
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        for value in settings:
            yield from _iterate_pretrained_files(value)
