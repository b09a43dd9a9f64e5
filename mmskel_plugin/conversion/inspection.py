"""Counting a data set's clips and finding its problems."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mmskel_plugin.datasets.clip_metadata import decode_strings
from mmskel_plugin.datasets.store import Store
from mmskel_plugin.formats.text import format_count, format_examples
from mmskel_plugin.skeleton.detections import group_indices_by_value

IMBALANCE_RATIO = 10  # largest class size / smallest class size


def inspect_data(store: Store) -> dict[str, Any]:
    """Return the summary that `mmskel inspect --json` prints."""
    fingerprints = store.get_fingerprints(np.arange(len(store)))
    # Identical clips share a content id. The id of an empty clip is 0.
    content_ids = np.unique(np.append(fingerprints, np.uint64(0)), return_inverse=True)[1][:-1]
    frame_counts = store.index["frames"]
    labels, label_clips = _get_labels(store)
    counts = {
        name: np.bincount(labels[np.isin(label_clips, clips)], minlength=len(store.classes))
        for name, clips in store.splits.items()
    }
    people_histogram = np.bincount(np.where(content_ids, store.index["people"], 0))
    leaked_clips = _find_leaked_clips(store, content_ids)
    return {
        "clips": len(store),
        "splits": {name: len(clips) for name, clips in store.splits.items()},
        "classes": store.classes,
        "class_counts": {name: class_counts.tolist() for name, class_counts in counts.items()},
        "layout": store.layout.describe(store.channels),
        "guessed": sorted(store.guessed),
        "fps": store.fps,
        "frames": {
            "min": int(frame_counts.min()),
            "median": float(np.median(frame_counts)),
            "max": int(frame_counts.max()),
        },
        "people": {
            str(person_count): int(clips)
            for person_count, clips in enumerate(people_histogram)
            if clips
        },
        "spans": _summarize_spans(store) if store.has_spans else None,
        "has_official_splits": store.has_official_splits,
        "notes": store.notes,
        "twins": leaked_clips,
        "problems": [
            *(
                f"{split} has {format_count(len(names), 'clip')} identical to training clips: "
                f"{format_examples(names)}"
                for split, names in leaked_clips.items()
            ),
            *_find_clip_problems(store, content_ids),
            *_find_class_problems(store, counts),
            *store.problems,
        ],
    }


def _get_labels(store: Store) -> tuple[np.ndarray, np.ndarray]:
    """Return the class and the clip index of each span, or else of each clip."""
    if store.has_spans:
        return store.arrays["spans"]["label"], store.arrays["spans"]["clip"]
    return store.index["label"], np.arange(len(store))


def _summarize_spans(store: Store) -> dict[str, Any]:
    spans = store.arrays["spans"]
    lengths = (spans["end"] - spans["start"]).tolist() or [0]
    labelled_count = 0
    for clip_index in np.unique(spans["clip"]):
        is_labelled = np.zeros(store.index["frames"][clip_index], bool)
        for start, end in store.get_spans(clip_index)[["start", "end"]].tolist():
            is_labelled[start:end] = True
        labelled_count += int(is_labelled.sum())
    return {
        "count": len(spans),
        "frames": {"min": min(lengths), "median": float(np.median(lengths)), "max": max(lengths)},
        "idle_share": 1 - labelled_count / int(store.index["frames"].sum()),
        "idle_recordings": len(store) - len(np.unique(spans["clip"])),
    }


def _find_leaked_clips(store: Store, content_ids: np.ndarray) -> dict[str, list[str]]:
    """Return the held-out clips that duplicate training clips. xsub_val pairs with xsub_train."""
    leaked_clips = {}
    for name, clip_indices in store.splits.items():
        for kind in ("val", "test"):
            prefix, separator, _ = name.rpartition(kind)
            for train_split in (f"{prefix}train", f"{prefix}train{name[len(prefix + kind) :]}"):
                if separator and train_split in store.splits:
                    is_leaked = np.isin(
                        content_ids[clip_indices], content_ids[store.splits[train_split]]
                    )
                    leaked_clips[name] = _get_clip_names(
                        store, clip_indices[is_leaked & (content_ids[clip_indices] > 0)]
                    )
    return {name: names for name, names in leaked_clips.items() if names}


def _find_clip_problems(store: Store, content_ids: np.ndarray) -> Iterator[str]:
    masks = {
        "with no valid pose": content_ids == 0,
        "of only one frame": (store.index["frames"] == 1) & (content_ids > 0),
        "identical to a clip of another class": np.zeros(len(store), bool),
        "in no split": np.ones(len(store), bool),
    }
    for clip_indices in group_indices_by_value(content_ids):
        if (
            len(clip_indices) > 1
            and content_ids[clip_indices[0]]
            and np.ptp(store.index["label"][clip_indices])
        ):
            masks["identical to a clip of another class"][clip_indices] = True
    for clip_indices in store.splits.values():
        masks["in no split"][clip_indices] = False
    for problem, mask in masks.items():
        if names := _get_clip_names(store, np.flatnonzero(mask)):
            yield f"{format_count(len(names), 'clip')} {problem}: {format_examples(names)}"


def _find_class_problems(store: Store, counts: dict[str, np.ndarray]) -> Iterator[str]:
    used_labels = np.unique(_get_labels(store)[0])
    noun = "span" if store.has_spans else "clip"
    if len(used_labels) == 1 and not store.has_spans:
        yield (
            f"there is only one class, {store.classes[used_labels[0]]!r}; training needs "
            "two or more"
        )
    if unused := [
        store.classes[index] for index in np.setdiff1d(range(len(store.classes)), used_labels)
    ]:
        yield f"{format_count(len(unused), 'class')} with no {noun}: {format_examples(unused)}"
    for name, class_counts in counts.items():
        if not class_counts.any():
            yield f"{name} has no {noun}s"
            continue
        if missing := [store.classes[index] for index in used_labels if not class_counts[index]]:
            yield f"{name} lacks {format_count(len(missing), 'class')}: {format_examples(missing)}"
        largest, smallest = (
            class_counts.argmax(),
            np.where(class_counts, class_counts, np.inf).argmin(),
        )
        if class_counts[largest] >= IMBALANCE_RATIO * class_counts[smallest]:
            yield (
                f"{name} is strongly imbalanced: {class_counts[largest]:,} {noun}s of "
                f"{store.classes[largest]!r}, "
                f"{class_counts[smallest]:,} of {store.classes[smallest]!r}"
            )


def _get_clip_names(store: Store, clip_indices: np.ndarray) -> list[str]:
    return decode_strings(store.names[clip_indices])
