"""The registered dataset and transform for uncut recordings."""

from functools import cached_property
from typing import Any

import numpy as np
from mmaction.registry import DATASETS, TRANSFORMS
from mmengine.dataset import force_full_init

from mmskel_plugin.datasets.dataset import SkeletonDataset
from mmskel_plugin.datasets.folds import assign_folds
from mmskel_plugin.datasets.store import Store
from mmskel_plugin.datasets.transforms import PackSkeleton
from mmskel_plugin.errors import InputError
from mmskel_plugin.segmentation.settings import DEFAULT_FPS
from mmskel_plugin.skeleton.actors import compute_activity

SPAN_WINDOW_SHARE = 0.5  # of the windows; the others are drawn uniformly in time
WARP_STEPS = 8  # between the knots of the random speed curve


def get_frame_rates(store: Store, clip_indices: np.ndarray) -> np.ndarray:
    """If any recording's rate is unknown, all are taken as equal."""
    if store.fps is None:
        return np.full(len(clip_indices), DEFAULT_FPS)
    return store.get_frame_rates(clip_indices)


@DATASETS.register_module()
class RecordingDataset(SkeletonDataset):
    """Whole recordings with their spans or, in training, random windows with a label per step.

    Half of the windows are centered near a span of a uniformly drawn class, so that rare events
    occur in every batch.

    Args:
        rate: Time steps per second.
        window_steps: The length of a window.
        window_count: The number of windows in an epoch.
        max_people: The most active people of a window are kept.
        speed: The largest absolute logarithm of a window's speed.
        warp: The standard deviation of the logarithm of the speed within a window.
        fold_count: The number of grouped folds. An item's `fold` is -1 if there is one group.
    """

    def __init__(
        self,
        ann_file: str,
        rate: float = 15.0,
        window_steps: int = 64,
        window_count: int = 1200,
        max_people: int = 1,
        speed: float = 0.0,
        warp: float = 0.0,
        fold_count: int = 3,
        **kwargs: Any,
    ) -> None:
        self.rate, self.window_steps, self.window_count = rate, window_steps, window_count
        self.max_people, self.fold_count = max_people, fold_count
        self.speed, self.warp = speed, warp
        super().__init__(ann_file, **kwargs)

    @cached_property
    def folds(self) -> np.ndarray:
        for fold_count in range(self.fold_count, 1, -1):
            try:
                return assign_folds(self.store, self.clip_indices, fold_count)
            except InputError:  # fewer groups than folds
                continue
        return np.full(len(self.clip_indices), -1)

    @cached_property
    def _frame_rates(self) -> np.ndarray:
        return get_frame_rates(self.store, self.clip_indices)

    @cached_property
    def _intervals(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows of (index, start, end) in which to center a window, and cumulative probabilities."""
        frame_counts = self.store.index["frames"][self.clip_indices]
        spans = [self.store.get_spans(clip_index) for clip_index in self.clip_indices]
        labels = np.concatenate(spans)["label"]
        rows = [(index, 0, frame_count) for index, frame_count in enumerate(frame_counts)]
        rows += [(i, span["start"], span["end"]) for i, part in enumerate(spans) for span in part]
        seconds, span_weights = frame_counts / self._frame_rates, 1 / np.bincount(labels)[labels]
        weights = np.concatenate(
            [
                (1 - SPAN_WINDOW_SHARE) * seconds / seconds.sum(),
                SPAN_WINDOW_SHARE * span_weights / span_weights.sum(),
            ]
        )
        return np.array(rows), weights.cumsum() / weights.sum()

    @force_full_init
    def __len__(self) -> int:
        return len(self.clip_indices) if self.test_mode else self.window_count

    @force_full_init
    def get_data_info(self, idx: int) -> dict[str, Any]:
        info = self.load_recording(idx) if self.test_mode else self._draw_window()
        keypoints, dims = info.pop("keypoints"), self.store.layout.dims
        info["keypoint"] = keypoints[..., :dims]
        if self.store.channels > dims:
            info["keypoint_score"] = keypoints[..., dims]
        return info

    def load_recording(self, index: int) -> dict[str, Any]:
        """Return the recording `clip_indices[index]`. Its keypoints are a read-only view."""
        clip = self.store.get_clip_view(self.clip_indices[index])
        return {
            "frame_dir": clip.name,
            "keypoints": clip.keypoints,
            "spans": self.store.get_spans(self.clip_indices[index]),
            "fps": float(self._frame_rates[index]),
        }

    def _draw_window(self) -> dict[str, Any]:
        rows, probabilities = self._intervals
        index, start, end = rows[probabilities[:-1].searchsorted(np.random.random())]
        recording = self.load_recording(index)
        keypoints, spans = recording["keypoints"], recording["spans"]
        frame_count = keypoints.shape[1]
        frames = self._draw_frames(np.random.uniform(start, end), recording["fps"], frame_count)
        keypoints = keypoints[:, frames.clip(0, frame_count - 1)]
        keypoints[:, (frames < 0) | (frames >= frame_count)] = 0

        labels = np.zeros(keypoints.shape[:2], np.int64)  # 0 is idle
        for span in spans[(spans["start"] <= frames[-1]) & (spans["end"] > frames[0])]:
            steps = slice(*frames.searchsorted([span["start"], span["end"]]))
            labels[span["person"] if span["person"] >= 0 else ..., steps] = span["label"] + 1
        people = np.flatnonzero(keypoints.any((1, 2, 3)))
        is_pooled = not (spans["person"] >= 0).any()
        people = self._select_people(keypoints, people, is_pooled)
        return {
            "frame_dir": recording["frame_dir"],
            "keypoints": keypoints[people],
            "step_labels": labels[people],
            "is_pooled": is_pooled,  # the labels apply to the scene, not to each person
            "fold": int(self.folds[index]),
        }

    def _select_people(
        self, keypoints: np.ndarray, people: np.ndarray, is_pooled: bool
    ) -> np.ndarray:
        if len(people) <= self.max_people:
            return people if len(people) else np.zeros(1, int)
        if not is_pooled:
            return np.random.permutation(people)[: self.max_people]
        dims = self.store.layout.dims
        activity = np.array([compute_activity(keypoints[person], dims) for person in people])
        return people[np.argsort(-activity, kind="stable")[: self.max_people]]

    def _draw_frames(self, center: float, fps: float, frame_count: int) -> np.ndarray:
        """Return increasing frame indices, of which up to an eighth lie beyond either end."""
        step_count = self.window_steps
        knots = np.random.normal(0, self.warp, step_count // WARP_STEPS + 2)
        log_speeds = np.interp(np.linspace(0, len(knots) - 1, step_count), range(len(knots)), knots)
        log_speeds += np.random.uniform(-self.speed, self.speed)
        times = (fps / self.rate * np.exp(log_speeds)).cumsum()
        length = times[-1]
        # A random offset, so that a span's position in the window does not reveal its boundaries.
        start = center - length * np.random.uniform(0.2, 0.8)
        start = max(min(start, frame_count - length * 7 / 8), -length / 8)
        return np.floor(start + times).astype(int)


@TRANSFORMS.register_module()
class PackRecording(PackSkeleton):
    """`PackSkeleton`, keeping the keys that `RecordingDataset` adds."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = super().transform(results)
        for key in {"step_labels", "is_pooled", "fold", "spans", "fps"} & results.keys():
            packed["data_samples"].set_field(results[key], key, field_type="metainfo")
        return packed
