"""The published labels and splits of public data sets."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmskel_plugin.conversion.label_table import SPLIT_BY_ALIAS
from mmskel_plugin.conversion.labels import build_custom_plan
from mmskel_plugin.conversion.ntu_classes import NTU_CLASSES
from mmskel_plugin.conversion.plan import Entry, Plan
from mmskel_plugin.conversion.spans import TableSpan
from mmskel_plugin.datasets.clip_metadata import decode_strings, import_arrays
from mmskel_plugin.datasets.store import infer_official_splits
from mmskel_plugin.formats import ucla
from mmskel_plugin.formats.annotations import Annotations
from mmskel_plugin.formats.description import Description
from mmskel_plugin.formats.joints import split_words
from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.text import read_json, wrap_parse_errors

NTU_TRAINING_SUBJECTS = {
    *(1, 2, 4, 5, 8, 9, 13, 14, 15, 16, 17, 18, 19, 25, 27, 28, 31, 34, 35, 38),
    *(45, 46, 47, 49, 50, 52, 53, 54, 55, 56, 57, 58, 59, 70, 74, 78, 80, 81, 82, 83, 84, 85),
    *(86, 89, 91, 92, 93, 94, 95, 97, 98, 100, 103),
}
NTU60_SIZES = {"xsub_train": 40091, "xsub_val": 16487, "xview_train": 37646, "xview_val": 18932}
NTU120_SIZES = {"xsub_train": 63026, "xsub_val": 50919, "xset_train": 54468, "xset_val": 59477}
UCLA_SIZES = {"train": 1020, "test": 464, "test_clean": 369, "view1": 516, "view2": 504}
SBU_CLASSES = ["approach", "depart", "kick", "push", "shake hands", "hug", "exchange", "punch"]
SBU_FOLDS = {  # each fold's test subject pairs: its clip count
    ("s01s02", "s03s04", "s05s02", "s06s04"): 55,
    ("s02s03", "s02s07", "s03s05", "s05s03"): 52,
    ("s01s03", "s01s07", "s07s01", "s07s03"): 56,
    ("s02s01", "s02s06", "s03s02", "s03s06"): 54,
    ("s04s02", "s04s03", "s04s06", "s06s02", "s06s03"): 65,
}


def build_ntu_plan(sources: Sequence[Source], only_60: bool) -> Plan:
    plan = Plan(fps=30, has_official_splits=True)
    clips = []
    for source in sources:
        match = re.fullmatch(r"S(\d{3})C(\d{3})P(\d{3})R\d{3}A(\d{3})", source.path.stem)
        if not match or not 1 <= int(match[4]) <= len(NTU_CLASSES):
            plan.skip_source(source, "its name does not match S001C001P001R001A001, up to A120")
            continue
        setup, camera, subject, action = map(int, match.groups())
        in_60 = setup <= 17 and action <= 60
        if in_60 or not only_60:
            clips.append((replace(source, name=match[0]), setup, camera, subject, action, in_60))
    is_120 = not all(in_60 for *_, in_60 in clips)
    plan.classes = NTU_CLASSES[: 120 if is_120 else 60]
    plan.published_sizes = NTU60_SIZES | (NTU120_SIZES if is_120 else {})
    for source, setup, camera, subject, action, in_60 in clips:
        is_train_by_protocol = {"xsub": subject in NTU_TRAINING_SUBJECTS}
        if in_60:
            is_train_by_protocol["xview"] = camera != 1
        if is_120:
            is_train_by_protocol["xset"] = setup % 2 == 0
        splits = tuple(
            f"{name}_{'train' if is_train else 'val'}"
            for name, is_train in is_train_by_protocol.items()
        )
        plan.entries.append(Entry(source, NTU_CLASSES[action - 1], splits))
    return plan


def build_ucla_plan(sources: Sequence[Source]) -> Plan:
    plan = Plan(
        classes=ucla.CLASSES,
        published_sizes=UCLA_SIZES,
        adds_clean_test=True,
        has_official_splits=True,
    )
    for source in sources:
        if match := re.fullmatch(r"a\d+_s\d+_e\d+_v0([123])", source.path.stem):
            splits = ("test",) if match[1] == "3" else ("train", f"view{match[1]}")
            plan.entries.append(Entry(replace(source, name=match[0]), None, splits))
        else:
            plan.skip_source(source, "its name does not match a01_s01_e00_v01")
    return plan


def build_sbu_plan(sources: Sequence[Source]) -> Plan:
    folds = {f"fold{fold_number}_": pairs for fold_number, pairs in enumerate(SBU_FOLDS, 1)}
    folds = {"": folds["fold1_"]} | folds
    plan = Plan(classes=SBU_CLASSES, has_official_splits=True)
    for prefix, pairs in folds.items():
        plan.published_sizes[f"{prefix}train"] = sum(SBU_FOLDS.values()) - SBU_FOLDS[pairs]
        plan.published_sizes[f"{prefix}test"] = SBU_FOLDS[pairs]
    for source in sources:
        path = source.path.absolute().as_posix()
        if match := re.search(r"((s\d\ds\d\d)/0([1-8])/\d+)/skeleton_pos\.txt$", path):
            splits = tuple(
                prefix + ("test" if match[2] in pairs else "train")
                for prefix, pairs in folds.items()
            )
            label = SBU_CLASSES[int(match[3]) - 1]
            plan.entries.append(Entry(replace(source, name=match[1]), label, splits))
        else:
            plan.skip_source(source, "its path does not match s01s02/01/001/skeleton_pos.txt")
    return plan


def build_kinetics_plan(sources: Sequence[Source], labels: Path | None) -> Plan:
    """The clips of kinetics_val/ are the split "val", and kinetics_val_label.json labels them."""
    sources = [source for source in sources if not source.path.name.endswith("_label.json")]
    directories = {
        path: path.resolve() for path in dict.fromkeys(source.path.parent for source in sources)
    }
    files = {
        key: labels or Path(f"{directory}_label.json") for key, directory in directories.items()
    }
    if (
        labels
        and labels.suffix != ".json"
        or not labels
        and not any(map(Path.exists, files.values()))
    ):
        plan = build_custom_plan(sources, labels, has_embedded_labels=True)
    else:
        plan = _build_plan_from_label_files(sources, files)
    split_by_directory = {
        key: SPLIT_BY_ALIAS.get(["", *split_words(resolved.name)][-1])
        for key, resolved in directories.items()
    }
    if all(split_by_directory.values()) and not any(entry.splits for entry in plan.entries):
        plan.entries = [
            replace(entry, splits=(str(split_by_directory[entry.source.path.parent]),))
            for entry in plan.entries
        ]
        plan.needs_holdout, plan.has_official_splits = False, True
    plan.fps = 30
    return plan


def _build_plan_from_label_files(sources: Sequence[Source], files: dict[Path, Path]) -> Plan:
    plan = Plan(needs_holdout=True)
    tables: dict[Path, dict[str, str]] = {}
    class_indices: dict[str, int] = {}
    for file in dict.fromkeys(files.values()):
        with wrap_parse_errors(file, "a Kinetics label file"):
            content = read_json(file)
            tables[file] = {name: str(row["label"]) for name, row in content.items()}
            class_indices |= {
                str(row["label"]): int(row["label_index"]) for row in content.values()
            }
    plan.classes = sorted(class_indices, key=class_indices.__getitem__)
    for source in sources:
        file = files[source.path.parent]
        if label := tables[file].pop(source.path.stem, None):
            plan.entries.append(Entry(source, label))
        else:
            plan.skip_source(source, f"{file} has no label for it")
    for file, unmatched_labels in tables.items():
        if unmatched_labels:
            plan.problems.append(f"{file}: {len(unmatched_labels):,} of its clips have no file")
    return plan


def build_pickle_plan(sources: Sequence[Source], content: Annotations) -> Plan:
    """Use the labels and splits in the pickle."""
    plan = Plan(needs_holdout=not content.splits, guessed=content.get_guessed_fields())
    plan.problems = content.report_unknown_names()
    labelled = replace(content, clips=[clip for clip in content.clips if clip.label is not None])
    plan.classes, label_indices = (labelled if labelled.clips else content).encode_labels()
    label_by_name = {
        clip.name: label_index
        for clip, label_index in zip(labelled.clips, label_indices, strict=True)
    }
    members = {split: set(names) for split, names in content.splits.items()}
    for source in sources:
        if (source.entry_index or 0) >= len(content.clips):
            plan.entries.append(Entry(source))  # an invalid entry; reading it reports the error
        elif source.name in label_by_name:
            splits = tuple(split for split, names in members.items() if source.name in names)
            plan.entries.append(Entry(source, plan.classes[label_by_name[source.name]], splits))
        else:
            plan.skip_source(source, "its label is missing or negative")
    plan.has_official_splits = bool(content.splits) and infer_official_splits(
        content.splits, content.clips[0].name
    )
    if content.description:
        with wrap_parse_errors(content.path, "a pickle"):
            _restore_metadata(plan, content.description)
    return plan


def _restore_metadata(plan: Plan, description: Description) -> None:
    """Copy what a pickle of ours records about its clips into `plan`."""
    plan.fps = description.fps
    if description.has_official_splits is not None:
        plan.has_official_splits = description.has_official_splits
    arrays = import_arrays(description.clip_lists, [entry.source.name for entry in plan.entries])
    columns: dict[str, list[Any]] = {}
    if "subjects" in arrays:
        columns["subject"] = decode_strings(arrays["subjects"])
        columns["recording"] = decode_strings(arrays["recordings"])
    if "frame_rates" in arrays:
        columns["fps"] = [fps or None for fps in arrays["frame_rates"].tolist()]
    if "spans" in arrays:
        plan.has_spans = True
        spans: list[list[TableSpan]] = [[] for _ in plan.entries]
        for index, start, end, label, person in arrays["spans"].tolist():
            location, name = str(plan.entries[index].source), description.classes[label]
            spans[index].append(TableSpan(location, start, end, False, name, person))
        columns["spans"] = list(map(tuple, spans))
    plan.entries = [
        replace(entry, **{name: values[index] for name, values in columns.items()})
        for index, entry in enumerate(plan.entries)
    ]
