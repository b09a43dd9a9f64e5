"""The config of `mmskel train` without CONFIG, sized from the training clips."""

import math
from pathlib import Path

import numpy as np
from mmengine.config import Config

from mmskel_plugin.config_loader import load_config
from mmskel_plugin.datasets.store import Store
from mmskel_plugin.engine.checkpoints import Checkpoint
from mmskel_plugin.engine.recording_defaults import build_recording_config
from mmskel_plugin.engine.resolve import is_frame_recognizer
from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.layout import Layout

SAMPLE_CLIP_COUNT = 200
SAMPLE_FRAME_COUNT = 50
STEP_COUNT = 700  # unless that is fewer or more epochs than these
MIN_EPOCHS, MAX_EPOCHS = 40, 200
MIN_STEP_COUNT = 50
WARMUP_SHARE = 0.08
CHECKPOINT_COUNT = 4
LARGE_CLIP_COUNT = 5000
MAX_POSE_CHANNELS = 512  # joint_channels x joints
MIN_JOINT_CHANNELS = 4
MIN_MULTI_PERSON_SHARE = 0.05
MIN_MISSING_SHARE = 0.05
MAX_RIGID_VARIATION = 0.15


def build_default_config(store: Store, train_split: str) -> Config:
    """Return a config that trains on `train_split`. docs/models.md lists the sizing rules."""
    clip_indices = store.split(train_split)
    if not len(clip_indices):
        raise InputError(f"{store.path}: the split {train_split!r} has no clips")
    if store.has_spans:
        return build_recording_config(store, train_split)
    cfg = load_config("_base_/default")
    cfg.merge_from_dict({"data": str(store.path), "train_dataloader.dataset.split": train_split})
    _size_model(cfg, store, clip_indices)
    epoch_steps = len(clip_indices) / cfg.train_dataloader.batch_size
    step_count = np.clip(STEP_COUNT, MIN_EPOCHS * epoch_steps, MAX_EPOCHS * epoch_steps)
    _set_schedule(cfg, max(round(step_count), MIN_STEP_COUNT))
    return cfg


def adopt_network(cfg: Config, source: str | Path) -> None:
    """Size a default config as the checkpoint `source` is sized, so that its weights fit."""
    stored = Checkpoint.open(source).description["model"]
    if stored["backbone"]["type"] != cfg.model.backbone.type:
        return  # `load_initial_weights` refuses it
    own_keys = ("graph_cfg", "in_channels", "frozen")
    cfg.model.backbone.update({k: v for k, v in stored["backbone"].items() if k not in own_keys})
    if is_frame_recognizer(stored):
        cfg.model.update({key: stored[key] for key in ("rate", "lookahead_steps")})
        cfg.train_dataloader.dataset.rate = stored["rate"]
        return
    cfg.model.cls_head.branch_count = len(stored["backbone"]["branches"])
    for key in stored["data_preprocessor"].keys() & {"frames", "align", "margin"}:
        cfg.model.data_preprocessor[key] = stored["data_preprocessor"][key]


def _size_model(cfg: Config, store: Store, clip_indices: np.ndarray) -> None:
    backbone, preprocessor, layout = cfg.model.backbone, cfg.model.data_preprocessor, store.layout
    head, bodies = cfg.model.cls_head, _sample_bodies(store, clip_indices)
    is_valid = [find_valid_joints(body, layout.dims) for body in bodies]
    missing_share = np.mean([1 - mask.mean() for mask in is_valid] or [0])
    backbone.uses_validity = bool(missing_share >= MIN_MISSING_SHARE)
    preprocessor.align = _has_rigid_pair(bodies, layout)
    is_multi_person = (store.index["people"][clip_indices] > 1).mean() >= MIN_MULTI_PERSON_SHARE
    for branch in backbone.branches:
        if not is_multi_person:
            branch.features = [name for name in branch.features if not name.startswith("partner")]
        if "joint_channels" in branch:
            limit = max(MAX_POSE_CHANNELS // len(layout.joints), MIN_JOINT_CHANNELS)
            branch.joint_channels = min(branch.joint_channels, limit)
    head.branch_count = len(backbone.branches)
    # Label smoothing and averaging make the logits underconfident. Fitted on held-out subjects.
    class_count = len(np.unique(store.index["label"][clip_indices]))
    head.temperature = round(0.2 + 0.12 * math.log(class_count), 3)
    median_frames = np.median(store.index["frames"][clip_indices])
    preprocessor.frames = int(np.clip(8 * round(median_frames / 24), 16, 32))
    if len(clip_indices) >= LARGE_CLIP_COUNT:
        backbone.width, preprocessor.frames, cfg.train_dataloader.batch_size = 192, 32, 64
    backbone.block_count = 2 if preprocessor.frames < 32 else 3


def _set_schedule(cfg: Config, step_count: int) -> None:
    interval = -(-step_count // CHECKPOINT_COUNT)
    cfg.train_cfg.update(max_iters=step_count, val_interval=interval)
    cfg.default_hooks.checkpoint.interval = interval
    warmup_end = round(WARMUP_SHARE * step_count)
    cfg.param_scheduler = [
        {"type": "LinearLR", "start_factor": 0.02, "by_epoch": False, "end": warmup_end},
        {"type": "CosineAnnealingLR", "eta_min": 0, "by_epoch": False},
    ]


def _sample_bodies(store: Store, clip_indices: np.ndarray) -> list[np.ndarray]:
    """Return (frames, joints, channels) arrays of evenly spaced clips and live frames."""
    bodies = []
    for clip_index in clip_indices[:: -(-len(clip_indices) // SAMPLE_CLIP_COUNT)]:
        for body in store.get_clip_view(clip_index).keypoints:
            body = body[:: -(-len(body) // SAMPLE_FRAME_COUNT)]
            bodies.append(body[find_valid_joints(body, store.layout.dims).any(1)])
    return [body for body in bodies if len(body)]


def _has_rigid_pair(bodies: list[np.ndarray], layout: Layout) -> bool:
    """Whether a left and a right joint keep their distance in most bodies, as hips do.

    Two separate hands have no such pair, and so no heading to align.
    """
    if not (layout.mirror and bodies):
        return False
    is_rigid = []
    for body in bodies:
        pairs = body[:, np.array(layout.mirror)]
        is_valid = find_valid_joints(pairs, layout.dims).all(2)
        vectors = (pairs[:, :, 0] - pairs[:, :, 1])[..., : layout.dims]
        distances = np.ma.array(np.linalg.norm(vectors, axis=2), mask=~is_valid)
        is_constant = distances.std(0) < MAX_RIGID_VARIATION * distances.mean(0)
        is_rigid.append(is_constant.filled(False) & (is_valid.mean(0) > 0.5))
    return bool(np.mean(is_rigid, 0).max() > 0.5)
