"""Arrays whose first axis is the clip: ST-GCN's .npy, CTR-GCN's .npz, and X.npy with y.npy."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from mmskel_plugin.formats.arrays import map_archive, map_array
from mmskel_plugin.formats.companions import (
    find_split_word,
    format_labels,
    iterate_label_names,
    load_labels,
)
from mmskel_plugin.formats.sources import Source, normalize_name
from mmskel_plugin.formats.text import describe_unused
from mmskel_plugin.skeleton.channels import infer_dims
from mmskel_plugin.skeleton.detections import check_size
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import find_layouts_by_joint_count

MAX_CLIPS = 10_000_000
NTU_ROW_SHAPE = (2, 25, 3)  # CTR-GCN's rows of 150 values: people, joints, channels
_SCORES_PATTERN = re.compile("score|conf|visib", re.IGNORECASE)


def list_array_clips(file: Source, label_path: Path | None) -> list[Source]:
    if re.search(r"_data_(bone|\w*motion)$", file.path.stem):
        raise ValueError("it holds bones or motion, not joints; the models derive those themselves")
    labels, names = load_labels(label_path) if label_path else (None, None)
    file = replace(file, label_path=label_path, split=find_split_word(file.path.stem))
    return _list_clips(file, map_array(file.path), labels, names)


def list_archive_clips(file: Source, is_batch: bool) -> list[Source]:
    """List the clips of each labelled array. Without labels, list the one array of keypoints."""
    arrays = {name: array for name, array in map_archive(file.path).items() if array is not None}
    sources = []
    for name, label_name in _pair_arrays(arrays).items():
        part = replace(
            file,
            name=f"{file.name}/{name}",
            array_name=name,
            split=find_split_word(name) or find_split_word(file.path.stem),
        )
        sources += _list_clips(part, arrays[name], format_labels(arrays[label_name]), None)
    if sources:
        return sources
    names = [
        name
        for name, array in arrays.items()
        if array.ndim > 1 and not _SCORES_PATTERN.search(name)
    ]
    if len(names) != 1 and "keypoints" not in names:
        raise ValueError(
            f"its arrays ({', '.join(arrays)}) are neither a pair such as x_train and y_train, "
            'nor a single one or "keypoints"'
        )
    name = "keypoints" if "keypoints" in names else names[0]
    file = replace(file, array_name=name)
    is_batch |= arrays[name].ndim == 5
    return _list_clips(file, arrays[name], None, None) if is_batch else [file]


def _pair_arrays(names: Collection[str]) -> dict[str, str]:
    """Return the name of each labelled array's labels."""
    return {
        name: label_name
        for name in names
        for label_name in iterate_label_names(name)
        if label_name in names
    }


def find_scores_name(source: Source) -> str | None:
    """Return the name of the array of joint scores beside a .npz file's one clip, if any."""
    if not source.array_name or source.entry_index is not None:
        return None
    shapes = {
        name: () if array is None else array.shape
        for name, array in map_archive(source.path).items()
    }
    joints_shape = shapes[source.array_name][:-1]
    names = (name for name, shape in shapes.items() if shape == joints_shape and len(shape) > 1)
    return next(filter(_SCORES_PATTERN.search, names), None)


def describe_unused_arrays(source: Source) -> list[str]:
    if not source.array_name:
        return []
    arrays = map_archive(source.path)
    pairs = _pair_arrays(arrays)
    used_names = {source.array_name, find_scores_name(source), *pairs, *pairs.values()}
    return describe_unused("array", [name for name in arrays if name not in used_names])


def _list_clips(
    file: Source, array: np.ndarray, labels: Sequence[str] | None, names: Sequence[str] | None
) -> list[Source]:
    if array.ndim not in (3, 4, 5) or not array.size or len(array) > MAX_CLIPS:
        raise ValueError(
            f"its shape is {array.shape}; a batch is (clips, [people,] frames, joints, channels) "
            "or (clips, frames, joints x channels)"
        )
    if labels and len(labels) != len(array):
        raise ValueError(f"it has {len(array):,} clips, but {len(labels):,} labels")
    clip_names = [f"{file.name}/{index}" for index in range(len(array))]
    if names and len(set(names)) == len(names):
        stems = (re.sub(r"\.(skeleton|json)$", "", normalize_name(name)) for name in names)
        clip_names = [f"{file.name}/{stem}" for stem in stems]
    return [
        replace(file, name=name, entry_index=index, label=labels[index] if labels else None)
        for index, name in enumerate(clip_names)
    ]


def extract_clip(source: Source, batch: np.ndarray, layout: Layout | None) -> np.ndarray:
    """Return one clip without its padding, as ([people,] frames, joints, channels) or rows."""
    clip = batch[source.entry_index]
    if (
        clip.ndim == 2
        and clip.shape[1] == math.prod(NTU_ROW_SHAPE)
        and (not layout or len(layout.joints) == 25)
    ):
        clip = clip.reshape(-1, *NTU_ROW_SHAPE).swapaxes(0, 1)
    elif clip.ndim == 4 and _has_channels_first(source, batch):
        check_size(source, clip.transpose(3, 1, 2, 0).shape)
        clip = _remove_repeats(clip.transpose(3, 1, 2, 0))
    frame_axis = int(clip.ndim == 4)
    frames = np.moveaxis(clip, frame_axis, 0)
    is_filled = np.nan_to_num(frames).reshape(len(frames), -1).any(1)
    return np.moveaxis(frames[: len(frames) - is_filled[::-1].argmax()], 0, frame_axis)


def infer_batch_dims(source: Source, batch: np.ndarray, clip: np.ndarray) -> int | None:
    """Decide between z and a score by other clips, if the choice of layout depends on it and
    `clip` is ambiguous."""
    joint_count = clip.shape[2]
    if batch.shape[2:] == (math.prod(NTU_ROW_SHAPE),):
        return 3
    if len(find_layouts_by_joint_count(joint_count)) < 2:
        return None
    indices = range(0, len(batch), len(batch) // 20 + 1)
    others = (extract_clip(replace(source, entry_index=index), batch, None) for index in indices)
    return next(filter(None, map(infer_dims, chain([clip], others))), None)


def _has_channels_first(source: Source, batch: np.ndarray) -> bool:
    """Distinguish (clips, channels, frames, joints, people) from (clips, people, ..., channels)."""
    if batch.shape[1] not in (2, 3):
        return False
    if batch.shape[4] not in (2, 3, 4) or source.label_path and source.label_path.suffix == ".pkl":
        return True
    if batch.shape[1] == batch.shape[4]:
        # An absent person is a plane of zeros; a coordinate is not.
        sample = batch[:: len(batch) // 20 + 1]
        is_last_empty = not sample[..., -1].any((1, 2, 3)).all()
        if is_last_empty == (not sample[:, -1].any((1, 2, 3)).all()):
            raise ValueError(
                f"its shape {batch.shape} may have the people or the channels second; save "
                "(people, frames, joints, channels) in a file for each clip"
            )
        return is_last_empty
    return batch.shape[1] == 3 and batch.shape[4] == 2


def _remove_repeats(clip: np.ndarray) -> np.ndarray:
    """Undo 2s-AGCN's padding, which repeats a clip up to the length of the array."""
    is_first_frame = (clip == clip[:, :1]).all((0, 2, 3))
    for period in np.flatnonzero(is_first_frame[1:] & ~is_first_frame[:-1])[:10] + 1:
        if np.array_equal(clip[:, period:], clip[:, :-period]):
            return clip[:, :period]
    return clip
