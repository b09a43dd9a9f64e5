"""NumPy arrays: ([people,] frames, joints, channels), or (frames, joints x channels)."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mmskel_plugin.formats import batches
from mmskel_plugin.formats.arrays import map_archive, map_array, read_header
from mmskel_plugin.formats.companions import find_label_file
from mmskel_plugin.formats.frames import Pose, read_series
from mmskel_plugin.formats.joints import remove_presence, split_rows
from mmskel_plugin.formats.sources import Source, expand_sources, list_series_sources
from mmskel_plugin.formats.unpickle import load_nested_values, load_pickle
from mmskel_plugin.skeleton.detections import MAX_PEOPLE_FIRST, Detections, move_people_first
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import build_layout

CONTENT_TYPE = "an array of keypoints"
SUFFIXES = (".npy", ".npz")
SHAPE_HINT = "save (frames, joints, channels) or (people, frames, joints, channels)"
BATCH_HINT = "if its first axis is clips, use the format npy_batch"
OVERLAP_DISTANCE = 0.15  # between two bodies' centers, relative to their size


def find_sources(
    directory: Path, directory_names: tuple[str, ...], files: Sequence[str], is_batch: bool = False
) -> list[Source]:
    """With `is_batch`, the first axis of every array is the clip."""
    sources = list_series_sources(directory, directory_names, files, _is_recording)
    return expand_sources(sources, CONTENT_TYPE, partial(_list_clips, is_batch=is_batch))


def _read_shape(path: Path) -> tuple[int, ...]:
    with path.open("rb") as file:
        return read_header(file)[0]


def _is_recording(path: Path) -> bool:
    """A frame file is one row of values, or (joints, channels)."""
    if path.suffix.lower() == ".npz":
        return True
    shape = _read_shape(path)
    return not (len(shape) == 1 and shape[0] > 5 or len(shape) == 2 and shape[1] <= 5)


def _list_clips(source: Source, is_batch: bool) -> list[Source]:
    if source.frame_files or not source.path.stat().st_size:
        return [source]
    if source.path.suffix.lower() == ".npz":
        return batches.list_archive_clips(source, is_batch)
    label_path = find_label_file(source.path)
    shape = _read_shape(source.path)
    if is_batch or label_path or len(shape) == 5 and shape[1:3] != (1, 1):
        return batches.list_array_clips(source, label_path)
    return [source]


def read_detections(source: Source, layout: Layout | None) -> Detections:
    if source.frame_files:
        detections = read_series(
            source, CONTENT_TYPE, lambda path: [Pose(np.array(map_array(path)))]
        )
        poses, detections.layout, detections.notes = _split_joints(source, detections.poses, layout)
        detections.poses = poses
        return detections
    if source.path.name.lower().endswith(".skeleton.npy") and not _read_shape(source.path):
        return _read_ntu_dict(source)
    array = (
        map_archive(source.path)[source.array_name] if source.array_name else map_array(source.path)
    )
    assert array is not None
    if array.dtype.kind not in "fiu":
        raise ValueError(f"it holds {array.dtype}, not numbers")
    shape, batch = array.shape, array
    if source.entry_index is not None:
        array = batches.extract_clip(source, array, layout)
    elif array.ndim == 5:  # MoveNet's (1, 1, joints, channels) for each frame
        array = array[:, 0, 0]
    if scores_name := batches.find_scores_name(source):
        scores = map_archive(source.path)[scores_name]
        array = np.concatenate([array, np.expand_dims(scores, -1)], -1)
    array, declared, notes = _split_joints(source, array, layout)
    if array.ndim == 3:
        array = array[None]
    if array.ndim != 4 or array.shape[3] not in (2, 3, 4) or not array.shape[1]:
        hint = f", or, {BATCH_HINT}" if len(shape) > 2 and source.entry_index is None else ""
        raise ValueError(f"its shape is {shape}; {SHAPE_HINT}{hint}")
    dims = array.shape[3] - 1 if scores_name else None
    if source.entry_index is None:
        array = move_people_first(array, notes)
        _check_people_axis(array)
    elif not layout and array.shape[3] == 3:
        dims = batches.infer_batch_dims(source, batch, array)
    notes += batches.describe_unused_arrays(source)
    return Detections.from_array(source, array, layout=declared, dims=dims, notes=notes)


def _split_joints(
    source: Source, array: np.ndarray, layout: Layout | None
) -> tuple[np.ndarray, Layout | None, list[str]]:
    if array.ndim == 2:
        return split_rows(source, array, layout)
    poses, notes = remove_presence(array)
    return poses, None, notes


def _read_ntu_dict(source: Source) -> Detections:
    """Read what the NTU authors' txt2npy.py saves: a pickled dict with an array for each body."""
    with source.path.open("rb") as file:
        read_header(file)
        content = load_nested_values(load_pickle(source.path, file.tell())).item()
    bodies = [content[key] for key in sorted(content) if key.startswith("skel_body")]
    if not bodies:
        raise ValueError('it has no "skel_body0"; convert the .skeleton files with the format ntu')
    return Detections.from_array(source, np.stack(bodies), layout=build_layout("nturgb+d"), dims=3)


def _check_people_axis(array: np.ndarray) -> None:
    shape = array.shape
    if len(array) > max(shape[1], MAX_PEOPLE_FIRST):
        raise ValueError(f"its shape {shape} has more people than frames; {BATCH_HINT}")
    if _has_channels_first(array):
        raise ValueError(
            f"{shape} looks like ST-GCN's (channels, frames, joints, people); {SHAPE_HINT}"
        )
    if len(array) > 2 and (body_count := _count_overlapping_bodies(array)) > max(2, len(array) / 4):
        raise ValueError(
            f"{body_count} bodies of its shape {shape} are at one position, so they may be "
            f"clips, not people; {BATCH_HINT}"
        )


def _count_overlapping_bodies(array: np.ndarray) -> int:
    """Count the bodies that coincide with another in most of the sampled frames."""
    points = np.ma.masked_invalid(array[:100, :: array.shape[1] // 20 + 1, :, :2].astype(float))
    points = np.ma.masked_equal(points, 0)
    centers, sizes = points.mean(2), (points.max(2) - points.min(2)).max(2)
    is_near = np.abs(centers[:, None] - centers).max(3) < OVERLAP_DISTANCE * sizes
    overlaps = is_near.mean(2).filled(0) > 0.5
    np.fill_diagonal(overlaps, False)
    return int(overlaps.any(1).sum())


def _has_channels_first(array: np.ndarray) -> bool:
    """Distinguish ST-GCN's (3, frames, joints, 2) from three people in 2D.

    Image coordinates have nonzero y, no large negative values, and no person entirely within [0, 1]
    while the others are in pixels.
    """
    if (array.shape[0], array.shape[3]) != (3, 2):
        return False
    values = np.nan_to_num(array[:, :1000])
    has_score_plane = 0 < values[2].max() <= 1.1 and values[:2].max() > 20
    has_negative_values = values.min() < -0.25 * values.max()
    return bool(
        values[..., 0].any()
        and (not values[..., 1].any() or has_score_plane or has_negative_values)
    )
