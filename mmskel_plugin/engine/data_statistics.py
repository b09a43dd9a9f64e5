"""What a model takes from its training clips: preprocessor settings and the input profile."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from mmskel_plugin.datasets.store import Store
from mmskel_plugin.segmentation.novelty import build_novelty_filter, describe_motion
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.detections import group_indices_by_value
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.profile import build_profile, compute_score_range, find_vertical_axis

MAX_SAMPLED_CLIPS = 400
MAX_NOVELTY_CLIPS = 2000
DERIVED_DEFAULTS = {"vertical": 1, "score_range": None}  # as in SkeletonPreprocessor


def list_derived_keys(preprocessor: dict[str, Any]) -> list[str]:
    """Return the settings that `preprocessor` leaves to the data."""
    is_derived = {
        "vertical": preprocessor.get("vertical", 1) is None,
        "score_range": "score_range" not in preprocessor,
    }
    return [key for key in DERIVED_DEFAULTS if preprocessor and is_derived[key]]


def resolve_preprocessor(preprocessor: dict[str, Any], store: Store, split: str | None) -> None:
    """Set `vertical` if it is None, and `score_range` if it is absent and the data has scores."""
    if preprocessor.get("vertical", 1) is None:
        preprocessor["vertical"] = find_vertical_axis(_sample_clips(store, split), store.layout)
    if (
        preprocessor.get("type") == "SkeletonPreprocessor"
        and "score_range" not in preprocessor
        and store.channels > store.layout.dims
    ):
        clips = _sample_clips(store, split)
        preprocessor["score_range"] = compute_score_range(clips, store.layout.dims)


def describe_profile(store: Store, split: str | None, layout: Layout) -> dict[str, Any] | None:
    """Return the profile of `split` as plain data, for a model of `layout`."""
    profile = build_profile(_sample_clips(store, split), layout)
    return profile.to_dict() if profile else None


def describe_novelty_filter(
    store: Store, split: str | None, layout: Layout, class_count: int
) -> dict[str, Any]:
    """Return the `NoveltyFilter` of `split` as plain data, from equally many clips per class."""
    clip_indices = _shuffle_split(store, split)
    rows_by_class = group_indices_by_value(store.index["label"][clip_indices])
    clip_count = max(2, MAX_NOVELTY_CLIPS // len(rows_by_class))
    sampled_rows: list[int] = [row for rows in rows_by_class for row in rows[:clip_count].tolist()]
    clip_indices = clip_indices.take(sampled_rows)
    measurements = [describe_motion(store.get_clip_view(i).keypoints, layout) for i in clip_indices]
    labels, groups = store.index["label"][clip_indices], store.get_groups(clip_indices)
    return asdict(build_novelty_filter(measurements, labels, groups, class_count))


def _sample_clips(store: Store, split: str | None) -> Iterator[Clip]:
    """Yield a fixed random subset: a constant stride could skip classes."""
    sampled_indices = _shuffle_split(store, split)[:MAX_SAMPLED_CLIPS]
    return map(store.get_clip_view, np.sort(sampled_indices))


def _shuffle_split(store: Store, split: str | None) -> np.ndarray:
    clip_indices = store.splits.get(split or "", np.arange(len(store)))
    return np.random.default_rng(0).permutation(clip_indices)
