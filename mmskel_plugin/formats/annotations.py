"""Reading and writing MMAction2's annotation pickle."""

import pickle
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mmskel_plugin.errors import MAX_CLASSES, MAX_IMAGE_SIDE, InputError, check_limit
from mmskel_plugin.formats.description import Description
from mmskel_plugin.formats.joints import resolve_layout
from mmskel_plugin.formats.sources import Source, get_natural_sort_key, list_file_sources
from mmskel_plugin.formats.text import cache_last_file, format_count, wrap_parse_errors
from mmskel_plugin.formats.unpickle import StoredArray, load_pickle, load_value
from mmskel_plugin.skeleton.channels import infer_dims
from mmskel_plugin.skeleton.clip import Clip, find_valid_joints
from mmskel_plugin.skeleton.detections import Detections, check_size
from mmskel_plugin.skeleton.layout import Layout

CONTENT_TYPE = "an MMAction2 annotation pickle"
DESCRIPTION_KEY = "mmskel"  # beside "split" and "annotations"; the stock PoseDataset ignores it
MIN_TYPICAL_SCORE = 0.6
_PARSED_KEYS = {"frame_dir", "label", "keypoint", "keypoint_score", "total_frames", "frame_inds"}


@dataclass(frozen=True, slots=True)
class Annotation:
    name: str
    label: int | str | None
    points: StoredArray
    scores: StoredArray | None
    shape: tuple[int, int, int, int]  # people, frames, joints, channels with the score
    image_shape: tuple[int, int] | None
    extra_fields: dict[Any, Any]  # the keys outside _PARSED_KEYS, with their arrays not yet read
    frame_indices: np.ndarray | None = None  # of each pose, if `points` is PYSKL's list of poses

    def load_keypoints(self) -> np.ndarray:
        parts = [self.points] if self.scores is None else [self.points, self.scores]
        if 0 in self.points.shape:
            return np.zeros(self.shape)
        if self.frame_indices is not None:
            return self._decompress(self.frame_indices, parts)
        return np.concatenate([part.load().reshape(*self.shape[:3], -1) for part in parts], 3)

    def _decompress(self, frame_indices: np.ndarray, parts: list[StoredArray]) -> np.ndarray:
        """Give the poses of each frame successive slots, as PYSKL's DecompressPose does."""
        poses = np.dstack([part.load() for part in parts])
        order = frame_indices.argsort(kind="stable")
        frames = frame_indices[order]
        keypoints = np.zeros(self.shape, poses.dtype)
        keypoints[np.arange(len(frames)) - np.searchsorted(frames, frames), frames] = poses[order]
        return keypoints

    @property
    def dims(self) -> int | None:
        if self.frame_indices is not None and self.shape[3] == 3:
            return 2
        return None if self.scores is None else self.shape[3] - 1


@dataclass
class Annotations:
    path: Path
    clips: list[Annotation]
    errors: list[str]  # one message per invalid entry
    splits: dict[str, list[str]]
    description: Description | None  # present if mmskel wrote the file

    def encode_labels(self) -> tuple[list[str], list[int]]:
        """Return the class names and each clip's class index. Integer labels are preserved."""
        for clip in self.clips:
            if clip.label is None:
                raise InputError(
                    f"{self.path}, clip {clip.name!r}: its label is missing or negative"
                )
        labels = [str(clip.label) for clip in self.clips]
        if not all(isinstance(clip.label, int) for clip in self.clips):
            classes = sorted(set(labels), key=get_natural_sort_key)
            check_limit(self.path, "classes", len(classes), MAX_CLASSES)
            class_indices = {name: index for index, name in enumerate(classes)}
            return classes, [class_indices[label] for label in labels]
        label_indices = list(map(int, labels))
        check_limit(self.path, "classes", max(label_indices) + 1, MAX_CLASSES)
        if self.description is None:
            return [str(index) for index in range(max(label_indices) + 1)], label_indices
        if max(label_indices) >= len(self.description.classes):
            raise InputError(
                f"{self.path}: label {max(label_indices)} is out of range for its classes"
            )
        return self.description.classes, label_indices

    def infer_layout(self, requested: Layout | None = None, dims: int | None = None) -> Layout:
        """Infer one layout for all clips from a sample spread over the file."""
        declared = self.description.layout if self.description else None
        first_clip = self.clips[0]
        sample = self.clips[:: len(self.clips) // 20 + 1]
        with wrap_parse_errors(self.path, CONTENT_TYPE):
            poses = np.concatenate(
                [clip.load_keypoints().reshape(-1, *first_clip.shape[2:]) for clip in sample]
            )
        dims = dims or (declared.dims if declared else first_clip.dims)
        if not (dims or requested) and first_clip.shape[3] == 3:
            dims = infer_dims(poses) or (None if _resembles_scores(poses) else 3)
        return resolve_layout(self.path, poses, declared, requested, dims)

    def report_unknown_names(self) -> list[str]:
        """Return a message for each split that names clips absent from the file."""
        clip_names = {clip.name for clip in self.clips}
        unknown_names = {
            split: [name for name in names if name not in clip_names]
            for split, names in self.splits.items()
        }
        return [
            f"{self.path}: split {split!r} names {format_count(len(names), 'unknown clip')}, "
            f"such as {names[0]!r}"
            for split, names in unknown_names.items()
            if names
        ]

    def get_guessed_fields(self) -> frozenset[str]:
        if self.description:
            return self.description.guessed
        has_integer_labels = not any(isinstance(clip.label, str) for clip in self.clips)
        return frozenset({"layout", "classes"} if has_integer_labels else {"layout"})


def _resembles_scores(poses: np.ndarray) -> bool:
    """Scores belong in "keypoint_score", so an ambiguous third channel of "keypoint" is z, unless
    it is as high as the scores of detected joints, and higher than x or y."""
    joints = poses[find_valid_joints(poses, 3)]
    x, y, third_channel = np.median(joints, axis=0) if len(joints) else (0, 0, 0)
    return bool(third_channel > max(MIN_TYPICAL_SCORE, min(x, y)))


def read_annotations(path: Path) -> Annotations:
    with wrap_parse_errors(path, CONTENT_TYPE):
        return _load_annotations(path)


@cache_last_file  # a run opens its data once for each split
def _load_annotations(path: Path) -> Annotations:
    content = load_pickle(path)
    if isinstance(content, dict) and "keypoint" in content:  # a single extracted clip
        content = [{"frame_dir": path.stem} | content]
    if isinstance(content, list):
        content = {"annotations": content}
    if not isinstance(content, dict) or not isinstance(content.get("annotations"), list):
        raise ValueError(
            'it is neither a list of clips nor a dict with such a list as "annotations"'
        )
    description = (
        Description.from_dict(content[DESCRIPTION_KEY], path)
        if DESCRIPTION_KEY in content
        else None
    )
    clips: dict[str, Annotation] = {}
    errors = []
    for index, entry in enumerate(content["annotations"]):
        try:
            with wrap_parse_errors(f"{path}, annotation {index}", "a clip"):
                clip = _parse_annotation(path, entry)
                if clips.setdefault(clip.name, clip) is not clip:
                    raise ValueError(f"duplicate clip name {clip.name!r}")
        except InputError as error:
            errors.append(str(error))
    if not clips:
        raise InputError(errors[0] if errors else f"{path}: it has no clips")
    majority_shape = Counter((clip.shape[2:], clip.dims) for clip in clips.values()).most_common(1)[
        0
    ][0]
    for clip in [clip for clip in clips.values() if (clip.shape[2:], clip.dims) != majority_shape]:
        errors.append(
            f"{path}, clip {clip.name!r}: its joints, coordinates and score "
            f"{clip.shape[2:]} differ "
            f"from those of the other clips {majority_shape[0]}"
        )
        del clips[clip.name]
    splits = {}
    for split, names in (content.get("split") or {}).items():
        if not isinstance(load_value(names), list | tuple | set):
            raise ValueError(f"split {split!r} is not a list of names")
        splits[str(split)] = list(
            dict.fromkeys(str(load_value(name)) for name in load_value(names))
        )
    return Annotations(path, list(clips.values()), errors, splits, description)


def _parse_annotation(path: Path, entry: dict[str, Any]) -> Annotation:
    """Parse one entry. The frame count is the array's, because "total_frames" is often wrong."""
    names = [load_value(entry.get(key)) for key in ("filename", "frame_dir")]
    name = next((str(name) for name in names if isinstance(name, str | int) and name != ""), None)
    if name is None:
        raise ValueError('its name ("frame_dir") is missing')
    points, scores = entry["keypoint"], entry.get("keypoint_score")
    if not _is_numeric_array(points) or len(points.shape) not in (3, 4):
        raise ValueError(
            f'"keypoint" of {name!r} is not an array of (people, frames, joints, channels)'
        )
    if scores is not None and not (_is_numeric_array(scores) and scores.shape == points.shape[:-1]):
        raise ValueError(f'"keypoint_score" of {name!r} is not an array of {points.shape[:-1]}')
    people, frames, joints, channels = (1, *points.shape)[-4:]
    frame_indices = None
    if len(points.shape) == 3 and entry.get("frame_inds") is not None:
        frame_indices = np.array(load_value(entry["frame_inds"]), int)
        if frame_indices.shape != points.shape[:1] or frame_indices.min(initial=0) < 0:
            raise ValueError(f'"frame_inds" of {name!r} is not a frame index for each pose')
        people = int(np.unique_counts(frame_indices).counts.max(initial=0))
        frames = max(int(entry.get("total_frames", 0)), int(frame_indices.max(initial=0)) + 1)
    shape = (max(people, 1), max(frames, 1), joints, channels + (scores is not None))
    check_size(f"{path}, clip {name!r}", shape)
    label, image_shape = (
        _parse_label(entry.get("label")),
        _parse_image_shape(entry.get("img_shape")),
    )
    extra_fields = {key: value for key, value in entry.items() if key not in _PARSED_KEYS}
    return Annotation(name, label, points, scores, shape, image_shape, extra_fields, frame_indices)


def _parse_image_shape(value: Any) -> tuple[int, int] | None:
    """Return (height, width), or None unless `value` starts with two positive numbers."""
    match load_value(value):
        case [int() | float() as height, int() | float() as width, *_]:
            if 1 <= height <= MAX_IMAGE_SIDE and 1 <= width <= MAX_IMAGE_SIDE:
                return round(height), round(width)
    return None


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, StoredArray) and value.dtype.kind in "fiu"


def _parse_label(value: Any) -> int | str | None:
    value = load_value(value)
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if isinstance(value, str) and not value.removeprefix("-").isdecimal():
        return value.strip() or None
    if value is None:
        return None
    if not isinstance(value, int | float | str) or not float(value).is_integer():
        raise ValueError("its label is not a single integer or string")
    return int(value) if int(value) >= 0 else None


def find_sources(
    directory: Path, directory_names: tuple[str, ...], files: Sequence[str]
) -> list[Source]:
    """Return a source per clip, then one per invalid entry, which raises its error when read."""
    sources = []
    for file in list_file_sources(directory, directory_names, files):
        try:
            content = read_annotations(file.path)
        except InputError:
            sources.append(file)
            continue
        names = [clip.name for clip in content.clips] + [file.name] * len(content.errors)
        sources += [
            replace(file, name="/".join((*directory_names, name)), entry_index=entry_index)
            for entry_index, name in enumerate(names)
        ]
    return sources


def read_detections(source: Source, layout: Layout | None) -> Detections:
    annotations = read_annotations(source.path)
    entry_index = source.entry_index or 0
    if entry_index >= len(annotations.clips):
        raise InputError(annotations.errors[entry_index - len(annotations.clips)])
    clip = annotations.clips[entry_index]
    declared = annotations.description.layout if annotations.description else None
    dims = declared.dims if declared else clip.dims
    label = None if clip.label is None else str(clip.label)
    return Detections.from_array(
        source,
        clip.load_keypoints(),
        layout=declared,
        dims=dims,
        label=label,
        image_shape=clip.image_shape,
    )


def write_annotations(
    path: Path, clips: Iterable[Clip], splits: Mapping[str, Sequence[str]], description: Description
) -> None:
    """Write the pickle. Memory use is constant if the clips are views of a mapped file."""
    dims = description.layout.dims
    class_indices = {name: index for index, name in enumerate(description.classes)}
    entries = []
    for clip in clips:
        entry = {
            "frame_dir": clip.name,
            "label": class_indices[str(clip.label)],
            "total_frames": clip.keypoints.shape[1],
            "keypoint": clip.keypoints[..., :dims],
        }
        if clip.keypoints.shape[3] > dims:
            entry["keypoint_score"] = clip.keypoints[..., dims]
        if clip.image_shape:
            entry["img_shape"] = entry["original_shape"] = clip.image_shape
        entries.append(entry)
    with path.open("wb") as file:
        pickler = pickle.Pickler(file, protocol=4)
        pickler.fast = True  # no memo, which would keep a copy of every array
        pickler.dump(
            {"split": dict(splits), "annotations": entries, DESCRIPTION_KEY: description.to_dict()}
        )
