"""The registered dataset and transform."""

import copy
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from mmaction.registry import DATASETS
from mmengine.dataset import BaseDataset, force_full_init

from mmskel_plugin.datasets.folds import assign_folds
from mmskel_plugin.datasets.split_names import select_split
from mmskel_plugin.datasets.store import Store, open_data
from mmskel_plugin.errors import InputError


def get_shared_store(path: str | Path, hint: str = "") -> Store:
    """Open a data set, cached across a run's loaders: indexing a pickle takes seconds."""
    if not path or not Path(path).exists():
        raise InputError(f"{path or 'no data was given'}: the data is not there. {hint}".strip())
    return _open_cached_store(Path(path).resolve(), Path(path).stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _open_cached_store(path: Path, mtime_ns: int) -> Store:
    return open_data(path)


@DATASETS.register_module()
class SkeletonDataset(BaseDataset):
    """A split of a store or an annotation pickle. Its items have `PoseDataset`'s keys.

    Args:
        ann_file: The store or pickle.
        split: A split's name, or a list of names of which the first that exists is used.
            None is every clip.
        fold: For cross-validation, dict(count=5, index=0, held_out=False).
        exclude: Indices of the store's clips to omit.
        hint: Where to get the data, appended to the error if `ann_file` does not exist.
    """

    _fully_initialized: bool

    def __init__(
        self,
        ann_file: str,
        split: str | list[str] | None = None,
        fold: dict[str, Any] | None = None,
        hint: str = "",
        exclude: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        self.split, self.fold, self.hint, self.exclude = split, fold, hint, exclude
        super().__init__(ann_file, serialize_data=False, **kwargs)

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        self.store = get_shared_store(self.ann_file, self.hint)
        clip_indices = get_clip_indices(self.store, self.split)
        if self.fold:
            clip_indices = self._select_fold(clip_indices, **self.fold)
        if self._indices is not None:
            clip_indices = _select_subset(clip_indices, self._indices)
        clip_indices = clip_indices[~np.isin(clip_indices, self.exclude)]
        if not len(clip_indices):
            raise InputError(f"{self.ann_file}: the split {self.split!r} has no clips")
        self.clip_indices = clip_indices
        self._metainfo.setdefault("classes", list(self.store.classes))
        self._fully_initialized = True

    def _select_fold(
        self, clip_indices: np.ndarray, count: int, index: int, held_out: bool
    ) -> np.ndarray:
        return clip_indices[(assign_folds(self.store, clip_indices, count) == index) == held_out]

    @force_full_init
    def __len__(self) -> int:
        return len(self.clip_indices)

    @force_full_init
    def get_cat_ids(self, idx: int) -> list[int]:
        return [int(self.store.index["label"][self.clip_indices[idx]])]

    @force_full_init
    def get_subset_(self, indices: int | Sequence[int]) -> None:
        self.clip_indices = _select_subset(self.clip_indices, indices)

    @force_full_init
    def get_subset(self, indices: int | Sequence[int]) -> SkeletonDataset:
        subset = copy.copy(self)
        subset.get_subset_(indices)
        return subset

    @force_full_init
    def get_data_info(self, idx: int) -> dict[str, Any]:
        clip_index = self.clip_indices[idx]
        clip, dims = self.store[clip_index], self.store.layout.dims
        info = self.store.load_extra_fields(clip_index) | {
            "frame_dir": clip.name,
            "label": int(self.store.index["label"][clip_index]),
            "keypoint": clip.keypoints[..., :dims],
            "total_frames": clip.keypoints.shape[1],
            "start_index": 0,
            "modality": "Pose",
            "sample_idx": idx if idx >= 0 else len(self) + idx,
        }
        if self.store.channels > dims:
            info["keypoint_score"] = clip.keypoints[..., dims]
        return info


def _select_subset(clip_indices: np.ndarray, indices: int | Sequence[int]) -> np.ndarray:
    """As in MMEngine, a count selects the first clips, or the last if it is negative."""
    if isinstance(indices, int):
        return clip_indices[:indices] if indices >= 0 else clip_indices[indices:]
    return clip_indices[list(indices)]


def get_clip_indices(store: Store, split: str | list[str] | None) -> np.ndarray:
    return np.arange(len(store)) if split is None else store.split(select_split(store, split))


def iterate_built_datasets(dataset: Any) -> Iterator[SkeletonDataset]:
    """Yield `dataset`, or those that it wraps."""
    if isinstance(dataset, SkeletonDataset):
        dataset.full_init()
        yield dataset
    elif hasattr(dataset, "dataset"):
        yield from iterate_built_datasets(dataset.dataset)
    else:
        for inner in getattr(dataset, "datasets", []):
            yield from iterate_built_datasets(inner)
