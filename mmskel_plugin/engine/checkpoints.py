"""Checkpoints that describe their own model, as plain data."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmaction.registry import MODELS, TRANSFORMS
from mmengine.config import Config
from mmengine.registry import DefaultScope, Registry
from torch import Tensor, nn

from mmskel_plugin import register
from mmskel_plugin.compat import load_from_local
from mmskel_plugin.datasets.dataset import get_shared_store
from mmskel_plugin.engine.data_statistics import describe_novelty_filter, describe_profile
from mmskel_plugin.engine.resolve import is_own_recognizer, iterate_datasets
from mmskel_plugin.errors import InputError, check_format_version
from mmskel_plugin.models import SARGCN, FrameRecognizer, PackedRecognizer

VERSION = 2  # the state dict migrates version 1: see PackedBackbone.VERSION_1_OPTIONS
KEY = "mmskel"
_FREE_TEXT = ("classes", "name", "joints", "bones", "center", "mirror")  # users' own names


def list_checkpoints(work_dir: str | Path) -> list[Path]:
    """Oldest first. Found by name, so the directory can move."""
    found = (re.fullmatch(r"(?:epoch|iter)_(\d+)\.pth", p.name) for p in Path(work_dir).glob("*"))
    numbered = sorted((int(match[1]), match[0]) for match in found if match)
    return [Path(work_dir) / name for _, name in numbered]


def find_checkpoint(model: str | Path) -> Path:
    """A checkpoint file as it is, or a work directory's last."""
    if not Path(model).is_dir():
        return Path(model)
    checkpoints = list_checkpoints(model)
    if not checkpoints:
        raise InputError(f"{model}: this directory holds no checkpoint")
    return checkpoints[-1]


def check_version(checkpoint: dict[str, Any], path: str | Path) -> None:
    check_format_version(path, "checkpoint", checkpoint.get(KEY, {}).get("version", 1), VERSION)


def describe_run(cfg: Config, model: nn.Module) -> dict[str, Any]:
    """All that is needed to use the weights, with no config and no data set."""
    description: dict[str, Any] = {"version": VERSION, "model": convert_to_plain_data(cfg.model)}
    description["model"].pop("init_cfg", None)
    description["model"]["backbone"].pop("init_cfg", None)
    if isinstance(model, PackedRecognizer | FrameRecognizer):
        description["model"]["backbone"]["graph_cfg"] = {"layout": model.backbone.layout.to_dict()}
        if isinstance(model.backbone, SARGCN):
            description["model"]["backbone"]["max_hop"] = model.backbone.max_hop
    for dataset in iterate_datasets(cfg, "test"):
        path = str(Path(dataset["ann_file"]).resolve())
        description["test_dataset"] = {**convert_to_plain_data(dataset), "ann_file": path}
    for dataset in iterate_datasets(cfg, "train"):
        store = get_shared_store(dataset["ann_file"])
        split = dataset.get("split")
        clips = store.index if split is None else store.index[store.split(split)]
        description["clips"] = {
            "frames": int(np.median(clips["frames"])),
            "people": int(clips["people"].max()),
            "share_with_company": float((clips["people"] > 1).mean()),
            "fps": store.fps,
        }
        if isinstance(model, PackedRecognizer | FrameRecognizer):
            description["profile"] = describe_profile(store, split, model.backbone.layout)
        if isinstance(model, PackedRecognizer):
            sizes = model.backbone.layout, model.cls_head.num_classes
            description["novelty"] = describe_novelty_filter(store, split, *sizes)
    return description


def convert_to_plain_data(settings: Any) -> Any:
    """Lists, dicts, numbers and text. A class given as a `type` becomes its name."""
    return json.loads(json.dumps(settings, default=lambda value: getattr(value, "__name__", None)))


@dataclass
class Checkpoint:
    path: Path
    weights: dict[str, Tensor]
    description: dict[str, Any]

    @classmethod
    def open(cls, model: str | Path) -> Checkpoint:
        register()
        path = find_checkpoint(model)
        content = load_from_local(path)
        if not isinstance(content.get(KEY), dict) or "state_dict" not in content:
            raise InputError(f"{path}: not an mmskel checkpoint: it does not describe its model")
        check_version(content, path)
        checkpoint = cls(path, content["state_dict"], content[KEY])
        checkpoint._validate_stored_config(content[KEY].get("model"), MODELS)
        if dataset := content[KEY].get("test_dataset"):
            # The stock datasets unpickle their files.
            if dataset.get("type") not in ("SkeletonDataset", "RecordingDataset"):
                raise InputError(f"{path}: refused: its test set is not a SkeletonDataset")
            checkpoint._validate_stored_config(dataset.get("pipeline"), TRANSFORMS)
        return checkpoint

    def _validate_stored_config(self, settings: Any, registry: Registry, key: str = "") -> None:
        """A registry imports and calls any dotted name, so stored settings may hold none."""
        if key in ("_scope_", "init_cfg", "pretrained") and settings:
            raise InputError(f"{self.path}: refused: its stored {key!r} could load other code")
        if key == "type" and not _is_registered(settings, registry):
            raise InputError(
                f"{self.path}: refused: its type {settings!r} is not registered. If it comes from "
                "your own project, import its module first (--import MODULE)"
            )
        if isinstance(settings, str) and key not in _FREE_TEXT and re.search("[./:]", settings):
            raise InputError(f"{self.path}: refused: {key}={settings!r} could name code or a file")
        if isinstance(settings, dict):
            for inner, value in settings.items():
                self._validate_stored_config(value, registry, inner)
        elif isinstance(settings, list | tuple):
            for value in settings:
                self._validate_stored_config(value, registry, key)

    def build_model(self) -> PackedRecognizer:
        """The trained model, on the CPU and in evaluation mode."""
        if not is_own_recognizer(self.description["model"]):
            raise InputError(f"{self.path}: this needs a model trained as a PackedRecognizer")
        with DefaultScope.overwrite_default_scope("mmaction"):
            model = MODELS.build(convert_to_plain_data(self.description["model"]))
        try:
            model.load_state_dict(self.weights)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error
        return model.eval()


def _is_registered(name: Any, registry: Registry) -> bool:
    if not isinstance(name, str):
        return False
    if name not in registry.module_dict:
        registry.import_from_location()  # slow: it imports all of MMAction2's transforms
    return name in registry.root.module_dict | registry.module_dict
