"""Assigning the converted clips to subjects and splits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mmskel_plugin.conversion.plan import Entry, Plan
from mmskel_plugin.conversion.splits import Group, select_test_groups
from mmskel_plugin.datasets.clip_metadata import ClipMetadata, decode_strings
from mmskel_plugin.datasets.groups import find_connected_groups
from mmskel_plugin.datasets.name_groups import infer_recording, infer_subjects, normalize_subject
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.sources import get_natural_sort_key
from mmskel_plugin.formats.text import format_count, format_examples
from mmskel_plugin.skeleton.detections import group_indices_by_value

DEFAULT_HOLDOUT = {"test_share": 0.2, "seed": 0}


@dataclass(slots=True)
class ClipRecord:
    name: str
    classes: frozenset[str]  # its label, or those of its spans
    entry: Entry
    fingerprint: int
    metadata: ClipMetadata


def assign_inferred_subjects(clips: Sequence[ClipRecord]) -> None:
    """Set each clip's subject to what the names show."""
    classes_by_name: dict[str, set[str]] = {}
    for clip in clips:
        classes_by_name.setdefault(clip.entry.source.name, set()).update(clip.classes)
    labels = ["*" if len(classes) > 1 else "".join(classes) for classes in classes_by_name.values()]
    names = list(classes_by_name)
    subject_by_name = dict(zip(names, infer_subjects(names, labels), strict=True))
    for clip in clips:
        clip.metadata = replace(clip.metadata, subject=subject_by_name[clip.entry.source.name])


def build_stated_splits(plan: Plan, clips: Sequence[ClipRecord]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {name: [] for name in plan.published_sizes}
    for clip in clips:
        for split in clip.entry.splits:
            splits.setdefault(split, []).append(clip.name)
    if set(splits) <= {"train", "val", "test"}:
        splits = {name: splits[name] for name in ("train", "val", "test") if name in splits}
    if plan.adds_clean_test:
        train_fingerprints = {clip.fingerprint for clip in clips if "train" in clip.entry.splits}
        test_clips = (clip for clip in clips if "test" in clip.entry.splits)
        splits["test_clean"] = [
            clip.name for clip in test_clips if clip.fingerprint not in train_fingerprints
        ]
    return splits


def build_automatic_splits(
    plan: Plan, clips: Sequence[ClipRecord], output: Path, holdout: dict[str, float]
) -> dict[str, list[str]]:
    """Hold out whole groups, and say in `plan.notes` which."""
    previous_splits = _read_previous_splits(output, holdout)
    _scope_recordings_to_subjects(clips)
    has_stated_subjects = any(clip.entry.subject for clip in clips)
    # Where no group can be held out, inferred subjects are dropped, and then duplicates, which
    # `inspect` reports.
    for by_subject, by_content in (
        (True, True),
        (has_stated_subjects, True),
        (has_stated_subjects, False),
    ):
        members = _group_clips(clips, by_subject, by_content)
        groups = [_build_group(group, by_subject, previous_splits) for group in members]
        is_test = select_test_groups(groups, holdout["test_share"], int(holdout["seed"]))
        if any(is_test):
            break
    else:
        plan.problems.append(
            "there is no test split: no class has two recordings (or subjects) to split"
        )
        return {"train": [clip.name for clip in clips]}
    test_indices = np.flatnonzero(is_test)
    subjects = {clip.metadata.subject for clip in clips}
    if not by_subject:
        for clip in clips:
            clip.metadata = replace(clip.metadata, subject="")
    if has_stated_subjects:
        criterion = "subject"
    elif by_subject and len(subjects) < len({clip.metadata.recording for clip in clips}):
        criterion = "the person or take in the names (a column subject in --labels overrides it)"
    else:
        criterion = "recording, as the names show no person who can be held out"
    test_keys = sorted((groups[index].key for index in test_indices), key=get_natural_sort_key)
    plan.notes.append(
        f"the split is grouped by {criterion}; test has {len(test_keys):,} of "
        f"{format_count(len(groups), 'group')}: {format_examples(test_keys)}"
    )
    test_names = {clip.name for index in test_indices for clip in members[index]}
    if moved_names := [
        clip.name
        for clip in clips
        if _get_previous_split(clip, previous_splits)
        == ("train" if clip.name in test_names else "test")
    ]:
        plan.notes.append(
            f"{format_count(len(moved_names), 'clip')} changed split, to keep groups whole and "
            f"every class in train: {format_examples(moved_names)}"
        )
    return {
        "train": [clip.name for clip in clips if clip.name not in test_names],
        "test": [clip.name for clip in clips if clip.name in test_names],
    }


def _scope_recordings_to_subjects(clips: Sequence[ClipRecord]) -> None:
    """Stated recordings that would join every subject are sessions, numbered for each subject."""
    subjects = [normalize_subject(clip.metadata.subject) for clip in clips]
    if not (all(subjects) and any(clip.entry.recording for clip in clips)):
        return
    recordings = [clip.metadata.recording for clip in clips]
    is_connected = not find_connected_groups([subjects, recordings], len(clips)).any()
    if is_connected and (len(set(subjects)) > len(set(recordings)) or clips[0].entry.subject):
        for clip, subject in zip(clips, subjects, strict=True):
            clip.metadata = replace(clip.metadata, recording=f"{subject}/{clip.metadata.recording}")


def _group_clips(
    clips: Sequence[ClipRecord], by_subject: bool, by_content: bool
) -> list[list[ClipRecord]]:
    columns: list[list] = [[clip.metadata.recording for clip in clips]]
    if by_subject:
        columns.append([normalize_subject(clip.metadata.subject) for clip in clips])
    if by_content:
        columns.append([clip.fingerprint for clip in clips])
    members = group_indices_by_value(find_connected_groups(columns, len(clips)))
    return [[clips[index] for index in indices] for indices in members]


def _build_group(
    clips: Sequence[ClipRecord], by_subject: bool, previous_splits: dict[int | str, str]
) -> Group:
    subjects = {normalize_subject(clip.metadata.subject) for clip in clips if by_subject} - {""}
    keys = subjects or {clip.metadata.recording for clip in clips}
    return Group(
        min(keys, key=lambda key: (len(key), key)),  # a copy has the longer name
        {label for clip in clips for label in clip.classes or [""]},
        len(clips),
        {_get_previous_split(clip, previous_splits) for clip in clips} - {""},
    )


def _get_previous_split(clip: ClipRecord, previous_splits: dict[int | str, str]) -> str:
    if not previous_splits:
        return ""
    by_name = previous_splits.get(infer_recording(clip.name), "")
    return previous_splits.get(clip.fingerprint, by_name)


def _read_previous_splits(output: Path, holdout: dict[str, float]) -> dict[int | str, str]:
    """Return the split of each fingerprint and recording in `output`, unless it was drawn with
    another test share or seed."""
    previous_splits: dict[int | str, str] = {}
    with suppress(InputError):  # absent or damaged
        store = open_data(output)
        is_same_draw = (store.holdout or DEFAULT_HOLDOUT) == holdout
        if is_same_draw and set(store.splits) == {"train", "test"}:
            for split in ("test", "train"):
                indices = store.split(split)
                recordings = map(infer_recording, decode_strings(store.names[indices]))
                keys = [*store.get_fingerprints(indices).tolist(), *recordings]
                previous_splits |= dict.fromkeys(keys, split)
    return previous_splits
