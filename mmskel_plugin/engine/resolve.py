"""Completing a config from its data, and checking that the two fit."""

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from mmaction.registry import DATASETS, MODELS
from mmengine.config import Config
from mmengine.registry import DefaultScope, Registry

from mmskel_plugin.datasets.dataset import SkeletonDataset, get_clip_indices, get_shared_store
from mmskel_plugin.datasets.split_names import select_split
from mmskel_plugin.datasets.store import Store
from mmskel_plugin.engine.data_statistics import resolve_preprocessor
from mmskel_plugin.errors import InputError
from mmskel_plugin.models import FrameRecognizer, PackedRecognizer
from mmskel_plugin.skeleton.layouts import build_layout

Settings = dict[str, Any]


def resolve_config(cfg: Config) -> None:
    """Apply the top-level keys `data`, `splits` and `epochs`, and fill in what is None."""
    data = cfg._cfg_dict.pop("data", None)
    if cfg.get("data_preprocessor"):
        cfg.model.setdefault("data_preprocessor", cfg._cfg_dict.pop("data_preprocessor"))
    checkpoint_hook = (cfg.get("default_hooks") or {}).get("checkpoint") or {}
    if checkpoint_hook.get("max_keep_ckpts") == 1:
        checkpoint_hook["max_keep_ckpts"] = (
            2  # MMEngine deletes the oldest before it writes the next
        )
    for dataset in iterate_datasets(cfg) if data is not None else ():
        dataset["ann_file"] = str(data)
    if splits := cfg._cfg_dict.pop("splits", None):
        _apply_splits(cfg, *splits)
    for dataset in iterate_datasets(cfg):
        store = get_shared_store(dataset["ann_file"], dataset.get("hint", ""))
        if dataset.get("split") is not None:
            dataset["split"] = select_split(store, dataset["split"])
        _insert_pose_decode(dataset.get("pipeline") or [])
        _check_label_kind(cfg.model, store)
        _resolve_classes(cfg.model, store, dataset.get("split"))
        if is_own_recognizer(cfg.model):
            _resolve_layout(cfg.model["backbone"], store)
            if not cfg.model["backbone"].get("skip_padding", True):
                _resolve_padding(dataset["pipeline"], store)
            preprocessor = cfg.model.get("data_preprocessor") or {}
            resolve_preprocessor(preprocessor, store, dataset.get("split"))
    _check_class_count(cfg)
    if (epochs := cfg._cfg_dict.pop("epochs", None)) is not None:
        rescale_schedule(cfg, epochs)


def _apply_splits(cfg: Config, training_split: str, test_split: str) -> None:
    for stage in ("train", "val", "test"):
        for dataset in iterate_datasets(cfg, stage):
            store = get_shared_store(dataset["ann_file"], dataset.get("hint", ""))
            dataset["split"] = training_split if stage == "train" else test_split
            store.split(dataset["split"])
            if stage == "val" and training_split == "train" and "val" in store.splits:
                dataset["split"] = "val"


def _check_class_count(cfg: Config) -> None:
    labels: set[int] = set()
    for dataset in iterate_datasets(cfg, "train"):
        store = get_shared_store(dataset["ann_file"])
        if store.has_spans:  # idle is the second class
            return
        labels.update(store.index["label"][get_clip_indices(store, dataset.get("split"))].tolist())
    if len(labels) == 1:
        raise InputError(
            f"{store.path}: all training clips are of one class, {store.classes[labels.pop()]!r}; "
            "training needs two or more"
        )


def is_packed_recognizer(model: Settings) -> bool:
    """Whether the config `model` builds a PackedRecognizer or a subclass."""
    return _builds_subclass(model, PackedRecognizer)


def is_frame_recognizer(model: Settings) -> bool:
    return _builds_subclass(model, FrameRecognizer)


def is_own_recognizer(model: Settings) -> bool:
    """Whether `model` takes raw keypoints, and knows its layout and classes."""
    return is_packed_recognizer(model) or is_frame_recognizer(model)


def _check_label_kind(model: Settings, store: Store) -> None:
    if store.has_spans and not is_frame_recognizer(model):
        raise InputError(
            f"{store.path}: it holds uncut recordings with spans, but the model labels whole "
            "clips. `mmskel train --data DATA`, without a config, trains a frame model"
        )
    if is_frame_recognizer(model) and not store.has_spans:
        raise InputError(
            f"{store.path}: it has no spans, which a frame model needs. Convert it with a spans "
            "table as --labels"
        )


def _builds_subclass(settings: Settings, base: type, registry: Registry = MODELS) -> bool:
    built_type = settings.get("type")
    if isinstance(built_type, str):
        built_type = registry.module_dict.get(built_type)
    return isinstance(built_type, type) and issubclass(built_type, base)


def get_process_count() -> int:
    """Of a distributed run, known before its process group has started."""
    return int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_NTASKS") or 1)


def iterate_datasets(cfg: Config, stages: str = "train val test") -> Iterator[Settings]:
    for stage in stages.split():
        yield from _iterate_wrapped_datasets(cfg.get(f"{stage}_dataloader") or {})


def _iterate_wrapped_datasets(settings: Settings) -> Iterator[Settings]:
    """Through wrappers such as RepeatDataset and ConcatDataset."""
    for inner in [settings["dataset"]] if "dataset" in settings else settings.get("datasets", []):
        if isinstance(inner, dict):
            yield from _iterate_wrapped_datasets(inner)
    if _builds_subclass(settings, SkeletonDataset, DATASETS):
        yield settings


def rescale_schedule(cfg: Config, epochs: int) -> None:
    """Shorten or lengthen the run, keeping the shape of its learning-rate schedule."""
    if epochs < 1:
        raise InputError(f"epochs={epochs}: a run needs at least one epoch")
    is_iteration_based = "max_iters" in cfg.train_cfg
    key, length = "max_epochs", epochs
    if is_iteration_based:
        with DefaultScope.overwrite_default_scope("mmaction"):
            clip_count = len(DATASETS.build(cfg.train_dataloader.dataset))
        batch_size = cfg.train_dataloader.batch_size * get_process_count()
        key, length = "max_iters", epochs * math.ceil(clip_count / batch_size)
    ratio = length / cfg.train_cfg[key]
    cfg.train_cfg[key] = length
    schedulers = cfg.get("param_scheduler") or []
    cfg.param_scheduler = [
        scheduler
        for scheduler in ([schedulers] if isinstance(schedulers, dict) else schedulers)
        # In an epoch-based run, a warm-up given in iterations keeps its length.
        if not (is_iteration_based or scheduler.get("by_epoch", True))
        or _rescale_scheduler(scheduler, ratio, length)
    ] or None


def _rescale_scheduler(scheduler: Settings, ratio: float, length: int) -> bool:
    """Returns whether any step is left to it."""
    for key in {"begin", "end"} & scheduler.keys():
        scheduler[key] = round(scheduler[key] * ratio)
    for key in {"T_max", "step_size", "total_steps"} & scheduler.keys():
        scheduler[key] = max(1, round(scheduler[key] * ratio))
    if "milestones" in scheduler:
        scheduler["milestones"] = [max(1, round(step * ratio)) for step in scheduler["milestones"]]
    span = scheduler.get("end", length) - scheduler.get("begin", 0)
    if span == 1 and scheduler["type"] == "LinearLR":  # one step would never warm up
        if not scheduler.get("by_epoch", True):
            return False
        scheduler["convert_to_iter_based"] = True
    return span > 0


def _insert_pose_decode(pipeline: list[Settings]) -> None:
    """A stock sampler only chooses frame indices, and PoseDecode applies them."""
    types = [str(getattr(step["type"], "__name__", step["type"])) for step in pipeline]
    samplers = [index for index, name in enumerate(types) if "SampleFrames" in name]
    if samplers and "PackSkeleton" in types and "PoseDecode" not in types:
        pipeline.insert(samplers[-1] + 1, {"type": "PoseDecode"})


def _resolve_classes(model: Settings, store: Store, split: str | None) -> None:
    head = model["cls_head"]
    if head.get("num_classes") is None:
        head["num_classes"] = len(store.classes)
    count = head["num_classes"]
    labels = store.index["label"]
    if split is not None:
        labels = labels[store.splits.get(split, np.empty(0, int))]
    if labels.max(initial=0) >= count:
        from_one = (
            " Labels must count from 0." if labels.min() > 0 and labels.max() == count else ""
        )
        raise InputError(
            f"{store.path}: it has the label {labels.max()} ({store.classes[labels.max()]!r}), "
            f"beyond the model's {count} classes.{from_one} With no config, or a *_custom "
            "one, the classes come from the data"
        )
    if not is_own_recognizer(model) or "classes" in store.guessed:
        return
    if len(store.classes) < count:
        raise InputError(
            f"{store.path}: it has {len(store.classes)} classes, but the model has {count}. "
            "With no config, or a *_custom one, the classes come from the data"
        )
    model["classes"] = model.get("classes") or list(store.classes[:count])
    for label, (expected, actual) in enumerate(zip(model["classes"], store.classes, strict=False)):
        if expected != actual:
            raise InputError(
                f"{store.path}: it has other classes, or another class order, than the model: "
                f"label {label} is {actual!r}, not {expected!r}"
            )


def _resolve_layout(backbone: Settings, store: Store) -> None:
    if backbone["graph_cfg"].get("layout") is None:
        backbone["graph_cfg"]["layout"] = store.layout.to_dict()
    if backbone.get("in_channels", 3) is None:
        backbone["in_channels"] = store.channels
    channels = backbone.get("in_channels", 3)
    model_layout, data_layout = (
        build_layout(backbone["graph_cfg"]["layout"]).adapt_to_channels(channels),
        store.layout,
    )
    # A pickle from elsewhere, like MMAction2's layout dict, does not name its joints.
    named = "layout" not in store.guessed and not model_layout.joints[0].isdigit()
    same_joints = (
        model_layout.joints == data_layout.joints
        if named
        else len(model_layout.joints) == len(data_layout.joints)
    )
    if not same_joints or (model_layout.dims, channels) != (data_layout.dims, store.channels):
        raise InputError(
            f"{store.path}: its layout is {data_layout.describe(store.channels)}, but the model "
            f"takes {model_layout.describe(channels)}. With no config, or a *_custom one, the "
            "layout comes from the data"
        )


def _resolve_padding(pipeline: list[Settings], store: Store) -> None:
    """Pad to the data's largest clip, which for NTU is the papers' 2 people x 300 frames."""
    for step in pipeline:
        if step["type"] == "PackSkeleton":
            step.setdefault("pad_to", [int(store.index[key].max()) for key in ("people", "frames")])
