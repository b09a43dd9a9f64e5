"""The config of `mmskel train` without CONFIG for uncut recordings."""

import math

import numpy as np
from mmengine.config import Config

from mmskel_plugin.config_loader import load_config
from mmskel_plugin.datasets.recordings import get_frame_rates
from mmskel_plugin.datasets.store import Store
from mmskel_plugin.errors import InputError
from mmskel_plugin.segmentation.settings import MAX_LOOKAHEAD_SECONDS

STEPS_PER_SPAN = 16  # the least that the median span keeps when frames are subsampled
MIN_RATE = 10.0  # steps per second, below which frames are not subsampled
LOOKAHEAD_SECONDS = 0.4
MAX_PEOPLE = 4  # in a training window
SAMPLED_FRAME_COUNT = 200  # of each recording, to count its people


def build_recording_config(store: Store, train_split: str) -> Config:
    """Return a frame model's config, sized from the recordings and spans of `train_split`."""
    clip_indices = store.split(train_split)
    spans = [store.get_spans(clip_index) for clip_index in clip_indices]
    if not any(map(len, spans)):
        raise InputError(f"{store.path}: the split {train_split!r} has no labelled span")
    frame_rates = get_frame_rates(store, clip_indices)
    labels = np.concatenate(spans)["label"]
    seconds = np.concatenate(
        [(part["end"] - part["start"]) / fps for part, fps in zip(spans, frame_rates, strict=True)]
    )
    median_seconds = float(np.median(seconds))
    span_seconds = [
        float(np.median(seconds[labels == label])) if label in labels else median_seconds
        for label in range(len(store.classes))
    ]
    rate = select_rate(float(np.percentile(frame_rates, 10, method="lower")), median_seconds)
    max_people = count_people(store, clip_indices)

    cfg = load_config("_base_/recipe_recordings")
    cfg.merge_from_dict(
        {
            "data": str(store.path),
            "model.rate": rate,
            "model.lookahead_steps": max(1, math.floor(LOOKAHEAD_SECONDS * rate + 0.01)),
            "model.span_seconds": span_seconds,
            "model.backbone.interactions": max_people > 1,
            "train_dataloader.dataset.split": train_split,
            "train_dataloader.dataset.rate": rate,
            "train_dataloader.dataset.max_people": max_people,
        }
    )
    return cfg


def select_rate(fps: float, span_seconds: float) -> float:
    """Return `fps` divided by an integer stride. Very slow sources have their frames repeated."""
    stride = math.floor(min(span_seconds * fps / STEPS_PER_SPAN, fps / MIN_RATE) + 0.01)
    return max(fps / max(stride, 1), 1 / MAX_LOOKAHEAD_SECONDS)


def count_people(store: Store, clip_indices: np.ndarray) -> int:
    """Return the 90th percentile of the number of people in a frame, at most MAX_PEOPLE."""
    counts = []
    for clip_index in clip_indices:
        keypoints = store.get_clip_view(clip_index).keypoints
        stride = max(1, keypoints.shape[1] // SAMPLED_FRAME_COUNT)
        counts.append(keypoints[:, ::stride].any((2, 3)).sum(0))
    return int(np.percentile(np.concatenate(counts).clip(1, MAX_PEOPLE), 90, method="lower"))
