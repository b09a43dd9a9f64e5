"""Opening and writing a data set: a directory of memory-mapped clips, or MMAction2's pickle."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from mmskel_plugin.datasets.clip_metadata import (
    ARRAY_DTYPES,
    SPAN_DTYPE,
    ClipMetadata,
    Span,
    build_arrays,
    compute_fingerprint,
    decode_strings,
    encode_strings,
    export_arrays,
    import_arrays,
    validate_arrays,
)
from mmskel_plugin.datasets.groups import find_connected_groups
from mmskel_plugin.datasets.name_groups import (
    PUBLISHED_NAME_PATTERN,
    infer_recording,
    infer_subjects,
    normalize_subject,
)
from mmskel_plugin.errors import MAX_CLASSES, MAX_IMAGE_SIDE, InputError, check_limit
from mmskel_plugin.files import recover_interrupted_writes, write_atomically
from mmskel_plugin.formats.annotations import Annotation, read_annotations, write_annotations
from mmskel_plugin.formats.arrays import map_array
from mmskel_plugin.formats.description import Description
from mmskel_plugin.formats.text import read_json, wrap_parse_errors
from mmskel_plugin.formats.unpickle import load_nested_values
from mmskel_plugin.skeleton.clip import Clip, zero_missing_joints
from mmskel_plugin.skeleton.detections import check_size
from mmskel_plugin.skeleton.layout import Layout

INDEX_DTYPE = np.dtype([("start", "<i8"), ("people", "<i4"), ("frames", "<i4"), ("label", "<i4")])
_STORE_FILE_PATTERN = re.compile(
    rf"meta\.json|frames\.f32|(index|names|image_shapes|split\d+|{'|'.join(ARRAY_DTYPES)})\.npy"
)
type ClipIndices = Sequence[int] | np.ndarray


@dataclass
class PickledFrames:
    """A substitute for a store's frame array that reads slices from a pickle on access."""

    path: Path
    clips: list[Annotation]
    starts: np.ndarray
    shape: tuple[int, int, int]
    dims: int

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, step = rows.indices(len(self))
        first = int(self.starts.searchsorted(start, "right")) - 1
        last = max(int(self.starts.searchsorted(stop)), first + 1)
        with wrap_parse_errors(self.path, "a pickle"):
            parts = [
                clip.load_keypoints().reshape(-1, *self.shape[1:])
                for clip in self.clips[first:last]
            ]
        offset = self.starts[first]
        return zero_missing_joints(
            np.concatenate(parts)[start - offset : stop - offset : step], self.dims
        )


@dataclass
class Store:
    path: Path
    layout: Layout
    classes: list[str]
    names: np.ndarray  # UTF-8 bytes, one per clip
    index: np.ndarray  # INDEX_DTYPE, one per clip; "start" counts rows of `frames`
    frames: np.ndarray | PickledFrames  # (all clips' people x frames, joints, channels)
    splits: dict[str, np.ndarray]  # clip indices
    fps: float | None = None
    # The inferred fields: any of "layout" and "classes".
    guessed: frozenset[str] = field(default_factory=frozenset)
    problems: list[str] = field(default_factory=list)  # messages from the conversion
    image_shapes: np.ndarray | None = None  # (clips, 2): height and width, or zeros if unknown
    notes: list[str] = field(default_factory=list)  # what the conversion changed or chose
    has_official_splits: bool = False  # the data set's makers defined the splits
    holdout: dict[str, float] | None = None  # "test_share" and "seed" of an automatic split
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # any of ARRAY_DTYPES
    estimator: dict[str, str] | None = None  # the pose model, if converted from video
    _computed_fingerprints: dict[int, int] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, clip_index: int) -> Clip:
        clip = self.get_clip_view(clip_index)
        clip.keypoints = np.array(clip.keypoints, np.float32)
        return clip

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker maps the files again instead of receiving a copy of them.
        return open_data, (self.path,)

    def get_clip_view(self, clip_index: int) -> Clip:
        """Return a clip without copying its keypoints. The caller must not modify them."""
        start, person_count, frame_count, label = self.index[clip_index].tolist()
        rows = self.frames[start : start + person_count * frame_count]
        keypoints = rows.reshape(person_count, frame_count, *rows.shape[1:])
        name = self.names[clip_index].decode()
        return Clip(name, keypoints, self.classes[label], self._get_image_shape(clip_index))

    def _get_image_shape(self, clip_index: int) -> tuple[int, int] | None:
        if self.image_shapes is None:
            return None
        height, width = self.image_shapes[clip_index].tolist()
        return (height, width) if height else None

    def load_extra_fields(self, clip_index: int) -> dict[str, Any]:
        """Return a copy of the clip's other annotation keys, such as "img_shape"."""
        if isinstance(self.frames, PickledFrames):
            with wrap_parse_errors(self.path, "a pickle"):
                return load_nested_values(self.frames.clips[clip_index].extra_fields)
        image_shape = self._get_image_shape(clip_index)
        return {"img_shape": image_shape, "original_shape": image_shape} if image_shape else {}

    def get_fingerprints(self, clip_indices: ClipIndices) -> np.ndarray:
        """Return a uint64 hash of each clip's content; 0 for a clip with no valid pose."""
        indices = np.asarray(clip_indices, np.int64)
        if "fingerprints" in self.arrays:
            return np.array(self.arrays["fingerprints"][indices])
        cache = self._computed_fingerprints
        for index in sorted(set(indices.tolist()) - cache.keys()):
            cache[index] = compute_fingerprint(self.get_clip_view(index).keypoints)
        return np.array([cache[index] for index in indices.tolist()], np.uint64)

    def get_groups(self, clip_indices: ClipIndices, by_subject: bool = True) -> np.ndarray:
        """Return a group index for each clip, comparable within one call. Clips of one subject,
        recording or content share one. If the data set states none, the names decide."""
        indices = np.asarray(clip_indices, np.int64)
        if "recordings" in self.arrays and "subjects" in self.arrays:
            recordings = decode_strings(self.arrays["recordings"][indices])
            subjects = list(
                map(normalize_subject, decode_strings(self.arrays["subjects"][indices]))
            )
        else:
            names = decode_strings(self.names)
            labels = ["" if self.has_spans else self.classes[i] for i in self.index["label"]]
            recordings = [infer_recording(names[index]) for index in indices]
            subjects = np.array(infer_subjects(names, labels), object)[indices].tolist()
        columns = [self.get_fingerprints(indices).tolist(), recordings]
        return find_connected_groups([*columns, subjects] if by_subject else columns, len(indices))

    def get_frame_rates(self, clip_indices: ClipIndices) -> np.ndarray:
        """Return each clip's frames a second, or NaN where unknown."""
        rates = self.arrays.get("frame_rates", np.zeros(len(self)))[np.asarray(clip_indices, int)]
        return np.where(rates > 0, rates, self.fps or np.nan)

    @property
    def has_spans(self) -> bool:
        """Whether the clips are uncut recordings, labelled by `get_spans` and not by `label`."""
        return "spans" in self.arrays

    def get_spans(self, clip_index: int) -> np.ndarray:
        """Return a recording's spans in order of start, as records with the fields `start`, `end`
        (one past the last frame), `label` (a class index) and `person` (-1: every person)."""
        spans = self.arrays.get("spans", np.empty(0, SPAN_DTYPE))
        first, last = spans["clip"].searchsorted([clip_index, clip_index + 1])
        return np.array(spans[first:last])

    @property
    def channels(self) -> int:
        return self.frames.shape[2]

    def split(self, name: str) -> np.ndarray:
        if name not in self.splits:
            split_names = ", ".join(self.splits) or "none (mmskel convert makes some)"
            raise InputError(
                f"{self.path}: there is no split {name!r}; its splits are: {split_names}"
            )
        return self.splits[name]


def open_data(path: str | Path) -> Store:
    """Open a store, or MMAction2's annotation pickle if the path ends in .pkl."""
    path = Path(path)
    if not path.exists():
        recover_interrupted_writes(path.resolve().parent)
    if not path.exists():
        raise InputError(f"{path}: no such data set; mmskel convert makes one")
    if _is_pickle(path):
        return _open_pickle(path)
    if not (path / "meta.json").is_file():
        raise InputError(f"{path}: it is neither a store nor a .pkl file; mmskel convert makes one")
    return _open_store(path)


def _is_pickle(path: Path) -> bool:
    return path.suffix.lower() == ".pkl"


def _open_store(path: Path) -> Store:
    with wrap_parse_errors(path / "meta.json", "a store's description"):
        meta = read_json(path / "meta.json")
        description = Description.from_dict(meta, path)
        row_shape = (len(description.layout.joints), int(meta["channels"]))
        if row_shape[1] - description.layout.dims not in (0, 1):
            raise ValueError(f"{row_shape[1]} channels do not fit its layout")
        split_names = list(map(str, meta["splits"]))
        array_names = [name for name in ARRAY_DTYPES if name in meta.get("arrays", ())]
    index, names = _map_store_array(path / "index.npy"), _map_store_array(path / "names.npy")
    splits = {
        name: np.array(_map_store_array(path / f"split{split_index}.npy"))
        for split_index, name in enumerate(split_names)
    }
    if not _is_consistent(index, names, splits.values(), len(description.classes)):
        raise InputError(f"{path}: its index, names and splits are inconsistent; convert it again")
    row_count = int(index["start"][-1]) + int(index["people"][-1]) * int(index["frames"][-1])
    with wrap_parse_errors(path / "frames.f32", "a store's frames"):
        size, expected_size = (
            (path / "frames.f32").stat().st_size,
            4 * row_count * row_shape[0] * row_shape[1],
        )
        if size != expected_size:
            raise ValueError(
                f"it is truncated or damaged, with {size:,} bytes instead of {expected_size:,}"
            )
        frames = np.asarray(
            np.memmap(path / "frames.f32", "<f4", "r", shape=(row_count, *row_shape))
        )
    store = _build_store(path, description, names, index, frames, splits)
    if meta.get("has_image_shapes"):
        store.image_shapes = _map_store_array(path / "image_shapes.npy")
        if (store.image_shapes.shape, store.image_shapes.dtype) != ((len(index), 2), "<i4"):
            raise InputError(f"{path}: image_shapes.npy is not an int32 array of ({len(index)}, 2)")
    store.arrays = {name: _map_store_array(path / f"{name}.npy") for name in array_names}
    with wrap_parse_errors(path, "a store"):
        validate_arrays(store.arrays, index, len(store.classes))
    return store


def _map_store_array(path: Path) -> np.ndarray:
    with wrap_parse_errors(path, "a store's array"):
        return map_array(path)


def _is_consistent(
    index: np.ndarray, names: np.ndarray, splits: Iterable[np.ndarray], class_count: int
) -> bool:
    def is_in_range(indices: np.ndarray, count: int) -> bool:
        is_integer_vector = indices.ndim == 1 and indices.dtype.kind == "i"
        return is_integer_vector and bool(((indices >= 0) & (indices < count)).all())

    return (
        index.dtype == INDEX_DTYPE
        and names.dtype.kind == "S"
        and index.ndim == 1
        and index.shape == names.shape != (0,)
        and min(index["people"].min(), index["frames"].min()) > 0
        and np.array_equal(index["start"], _compute_start_rows(index))
        and is_in_range(index["label"], class_count)
        and all(is_in_range(split, len(index)) for split in splits)
    )


def _compute_start_rows(index: np.ndarray) -> np.ndarray:
    row_counts = index["people"].astype(np.int64) * index["frames"]
    return row_counts.cumsum() - row_counts


def _build_index(shapes: Sequence[Sequence[int]], labels: Sequence[int]) -> np.ndarray:
    index = np.zeros(len(shapes), INDEX_DTYPE)
    index["people"], index["frames"] = np.transpose(shapes)
    index["start"], index["label"] = _compute_start_rows(index), labels
    return index


def _build_store(path: Path, description: Description, *arrays: Any) -> Store:
    store = Store(path, description.layout, description.classes, *arrays)
    store.fps, store.guessed, store.problems = (
        description.fps,
        description.guessed,
        description.problems,
    )
    store.notes, store.holdout = description.notes, description.holdout
    store.estimator = description.estimator
    if description.has_official_splits is None:
        store.has_official_splits = infer_official_splits(
            store.splits, decode_strings(store.names[:1])[0]
        )
    else:
        store.has_official_splits = bool(description.has_official_splits)
    return store


def infer_official_splits(split_names: Iterable[str], clip_name: str) -> bool:
    """Return whether splits of unknown origin are a published protocol, such as "xsub_train"."""
    has_protocol = any(re.search(r"train.*\d|._train", name) for name in split_names)
    return has_protocol or bool(PUBLISHED_NAME_PATTERN.search(clip_name))


def _open_pickle(path: Path) -> Store:
    content = read_annotations(path)
    clips = content.clips
    index_by_name = {clip.name: clip_index for clip_index, clip in enumerate(clips)}
    if errors := content.errors + content.report_unknown_names():
        raise InputError(f"{errors[0]} (mmskel convert pickle skips such clips)")
    classes, labels = content.encode_labels()
    try:
        layout = content.infer_layout()
    except InputError as error:
        raise InputError(f"{error} (the options are those of mmskel convert pickle)") from error
    description = content.description or Description(
        layout, classes, guessed=content.get_guessed_fields()
    )
    index = _build_index([clip.shape[:2] for clip in clips], labels)
    row_count = sum(clip.shape[0] * clip.shape[1] for clip in clips)
    shape = (row_count, *clips[0].shape[2:])
    frames = PickledFrames(path, clips, index["start"].copy(), shape, layout.dims)
    splits = {
        split: np.array([index_by_name[name] for name in names], np.int64)
        for split, names in content.splits.items()
    }
    names = encode_strings(list(index_by_name))
    store = _build_store(path, description, names, index, frames, splits)
    store.image_shapes = np.array([clip.image_shape or (0, 0) for clip in clips], "<i4")
    with wrap_parse_errors(path, "a pickle"):
        store.arrays = import_arrays(description.clip_lists, list(index_by_name))
        validate_arrays(store.arrays, index, len(store.classes))
    return store


class StoreWriter:
    """Appends clips one at a time. Classes and splits are needed only by `write_metadata`."""

    def __init__(self, path: Path, directory: Path, file: BinaryIO) -> None:
        self._path, self._directory, self._file = path, directory, file
        self._index_by_name: dict[str, int] = {}
        self._shapes: list[tuple[int, int]] = []
        self._labels: list[str] = []
        self._image_shapes: list[tuple[int, int]] = []
        self._row_shape: tuple[int, ...] = ()
        self.fingerprints: list[int] = []  # of the clips added so far

    def add_clip(self, clip: Clip, layout: Layout) -> None:
        source, shape = f"{self._path}, clip {clip.name!r}", clip.keypoints.shape
        self._row_shape = self._row_shape or shape[2:]
        valid_shapes = [(len(layout.joints), layout.dims + score) for score in (0, 1)]
        if shape[2:] != self._row_shape or self._row_shape not in valid_shapes or 0 in shape:
            raise InputError(
                f"{source}: its shape {shape} is not a (people, frames, joints, channels) that "
                f"matches the layout {layout.name} and the preceding clips"
            )
        check_size(source, shape)
        if clip.image_shape and not all(1 <= side <= MAX_IMAGE_SIDE for side in clip.image_shape):
            raise InputError(
                f"{source}: image_shape must be in [1, {MAX_IMAGE_SIDE:,}], got {clip.image_shape}"
            )
        if self._index_by_name.setdefault(clip.name, len(self._shapes)) < len(self._shapes):
            raise InputError(f"{source}: an earlier clip has the same name")
        keypoints = zero_missing_joints(clip.keypoints, layout.dims).astype("<f4", copy=False)
        self._file.write(keypoints.tobytes())
        self.fingerprints.append(compute_fingerprint(keypoints))
        self._shapes.append(shape[:2])
        self._labels.append(str(clip.label))
        self._image_shapes.append(clip.image_shape or (0, 0))

    def write_metadata(
        self,
        description: Description,
        splits: Mapping[str, Sequence[str]],
        metadata: Sequence[ClipMetadata] = (),
    ) -> None:
        """Write everything except the frames. `splits` lists clip names, and `metadata` is empty or
        has an item for each clip."""
        if not self._shapes:
            raise InputError(f"{self._path}: there are no clips to write")
        check_limit(self._path, "classes", len(description.classes), MAX_CLASSES)
        class_indices = {name: label for label, name in enumerate(description.classes)}
        try:
            arrays = build_arrays(metadata, class_indices)
            arrays["fingerprints"] = np.array(self.fingerprints, "<u8")
            array_names = list(arrays)
            if "spans" in arrays:  # for programs that read one label: that of the first span
                labels = [
                    class_indices[min(clip.spans)[2]] if clip.spans else 0 for clip in metadata
                ]
            else:
                labels = [class_indices[label] for label in self._labels]
            index = _build_index(self._shapes, labels)
            with wrap_parse_errors(self._path, "a data set"):
                validate_arrays(arrays, index, len(class_indices))
            arrays["index"] = index
            for split_index, names in enumerate(splits.values()):
                arrays[f"split{split_index}"] = np.array(
                    [self._index_by_name[name] for name in names], "<i8"
                )
        except KeyError as error:
            raise InputError(f"{self._path}: there is no class or clip named {error}") from error
        arrays["names"] = encode_strings(list(self._index_by_name))
        meta = description.to_dict() | {"channels": self._row_shape[1], "splits": list(splits)}
        meta["arrays"] = array_names
        if any(map(any, self._image_shapes)):
            arrays["image_shapes"] = np.array(self._image_shapes, "<i4")
            meta["has_image_shapes"] = True
        for name, array in arrays.items():
            np.save(self._directory / f"{name}.npy", array)
        (self._directory / "meta.json").write_text(json.dumps(meta, indent=1), encoding="utf-8")


@contextmanager
def open_writer(path: str | Path) -> Iterator[StoreWriter]:
    """Yield a writer. `path` is replaced atomically when the block exits without an error."""
    path = Path(path)
    _check_replaceable(path)
    with write_atomically(path) as staged_path:
        directory = (
            staged_path.with_name(f"{staged_path.name}.store") if _is_pickle(path) else staged_path
        )
        directory.mkdir()
        with (directory / "frames.f32").open("wb") as file:
            yield StoreWriter(path, directory, file)
        store = _open_store(directory)
        if _is_pickle(path):  # via a store, so that the clips need not fit in memory
            splits = {
                split: [name.decode() for name in store.names[indices]]
                for split, indices in store.splits.items()
            }
            description = replace(
                Description.from_dict(read_json(directory / "meta.json"), path),
                clip_lists=export_arrays(store.arrays, store.names),
            )
            write_annotations(
                staged_path, map(store.get_clip_view, range(len(store))), splits, description
            )


def _check_replaceable(path: Path) -> None:
    if path.is_dir():
        names = [file.name for file in path.iterdir() if file.name != ".DS_Store"]
        is_store = "frames.f32" in names and all(map(_STORE_FILE_PATTERN.fullmatch, names))
        is_replaceable = not _is_pickle(path) and (is_store or not names)
    else:
        is_replaceable = not path.exists() or _is_pickle(path) and _is_own_pickle(path)
    if not is_replaceable:
        raise InputError(
            f"{path}: it exists and is not a store or a pickle that mmskel wrote, or holds other "
            "files too, so it is not replaced"
        )


def _is_own_pickle(path: Path) -> bool:
    try:
        return read_annotations(path).description is not None
    except InputError:
        return False


def write_data(
    path: str | Path,
    clips: Iterable[Clip],
    layout: Layout,
    classes: Sequence[str],
    splits: Mapping[str, Sequence[str]],
    fps: float | None = None,
    subjects: Mapping[str, str] | None = None,
    spans: Mapping[str, Sequence[Span | tuple[int, int, str]]] | None = None,
    has_official_splits: bool = False,
) -> None:
    """Write a store, or MMAction2's pickle if the path ends in .pkl.

    `splits` lists clip names, and `subjects` and `spans` are keyed by them. With `spans`, each a
    (start, end, class name), the clips are uncut recordings and need no label.
    """
    metadata = []
    with open_writer(path) as writer:
        for clip in clips:
            writer.add_clip(clip, layout)
            metadata.append(
                ClipMetadata(
                    "" if subjects is None else str(subjects.get(clip.name, "")),
                    "" if subjects is None else infer_recording(clip.name),
                    spans=None if spans is None else [Span(*s) for s in spans.get(clip.name, ())],
                )
            )
        description = Description(
            layout, list(classes), fps, has_official_splits=has_official_splits
        )
        writer.write_metadata(description, splits, metadata)
