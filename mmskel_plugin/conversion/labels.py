"""Labels and splits of custom data: from a table, from the files, or from directory names."""

from collections.abc import Sequence
from dataclasses import replace
from os.path import commonpath
from pathlib import Path, PurePosixPath

from mmskel_plugin.conversion.directory_levels import find_class_level
from mmskel_plugin.conversion.label_table import (
    SPLIT_BY_ALIAS,
    Row,
    check_label_spelling,
    read_label_table,
)
from mmskel_plugin.conversion.plan import Entry, Plan
from mmskel_plugin.conversion.sources import iterate_aliases
from mmskel_plugin.conversion.spans import parse_spans, uses_seconds
from mmskel_plugin.datasets.name_groups import (
    has_subject_marker,
    infer_recording,
    normalize_subject,
)
from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.text import format_count, format_examples

_SPAN_ROLES = {"label", "person", "start", "end", "start_seconds", "end_seconds"}


def build_custom_plan(
    sources: Sequence[Source],
    table: Path | None,
    has_embedded_labels: bool = False,
    class_level: int | None = None,
) -> Plan:
    """With `has_embedded_labels`, a source that gets no label here uses the one in its file.

    `class_level` counts the directories below the root from 1. None infers it.
    """
    plan = Plan()
    label_paths = {source.label_path for source in sources}
    if table and any(path and path.resolve() == table.resolve() for path in label_paths):
        table = None  # the reader has applied it
    rows_by_source = _match_rows(table, sources, plan) if table else {}
    is_in_seconds = plan.has_spans and any(map(uses_seconds, rows_by_source.values()))
    prefers_file_labels = len({source.label for source in sources} - {None}) > 1
    level, note = 0, None
    if class_level is None:
        directories = list(map(_list_unmarked_directories, sources))
        level, note = find_class_level(directories, [source.path.stem for source in sources])
    if note and not (table or prefers_file_labels):
        plan.notes.append(note)
    for source in sources:
        if source.error:
            plan.problems.append(f"skipped {source.error}")
            continue
        if table and source not in rows_by_source:
            plan.skip_source(source, f"{table} has no row for it")
            continue
        rows = rows_by_source.get(source, [])
        row = _merge_rows(rows, _SPAN_ROLES if plan.has_spans else set())
        class_names = _list_unmarked_directories(source)[level:] if level else None
        if class_level:
            class_names = list(source.directory_names[class_level - 1 :])
        entry = _build_entry(source, row, prefers_file_labels, class_names)
        if plan.has_spans:
            spans = parse_spans(rows, is_in_seconds, entry.label or "")
            entry = replace(entry, label=None, spans=tuple(spans))
        elif not entry.label and not has_embedded_labels:
            reason = f"its label in {table} is empty" if "label" in row.cells else "it has no label"
            if "label" not in row.cells and entry.subject in source.directory_names:
                reason += f" ({entry.subject!r} is a subject)"
            plan.skip_source(source, f"{reason}; use one subdirectory for each class, or --labels")
            continue
        plan.entries.append(entry)
    if plan.entries:
        root = commonpath(entry.source.path for entry in plan.entries)
        check_label_spelling(root or ".", [entry.label or "" for entry in plan.entries])
    _check_splits(plan)
    plan.has_official_splits = not (table or plan.needs_holdout) and all(
        source.split and (source.label_path or source.path.suffix == ".npz") for source in sources
    )
    return plan


def _list_unmarked_directories(source: Source) -> list[str]:
    names = (name for name in source.directory_names if name.lower() not in SPLIT_BY_ALIAS)
    return [name for name in names if not has_subject_marker(name, True)]


def _build_entry(
    source: Source, row: Row, prefers_file_label: bool, class_names: list[str] | None
) -> Entry:
    """The table's row overrides what the file states, and that overrides the directories."""
    split_names = [name for name in source.directory_names if name.lower() in SPLIT_BY_ALIAS]
    others = [name for name in source.directory_names if name not in split_names]
    subject_names = [name for name in others if has_subject_marker(name, len(others) > 1)]
    if others[1:] and subject_names == others:  # such as s1/p1
        subject_names = others[1:]
    if class_names is None:
        class_names = [name for name in others if name not in subject_names]
    label = next(iter(class_names), None)
    if source.label and (prefers_file_label or not label):
        label = source.label
    split = row.cells.get("split") or source.split or next(iter(split_names), None)
    return Entry(
        source,
        row.cells.get("label", label) or None,
        (SPLIT_BY_ALIAS.get(split.lower(), split),) if split else (),
        row.cells.get("subject") or source.subject or next(iter(subject_names), ""),
        row.cells.get("recording") or source.recording or "",
        row.parse_fps(),
        row.parse_image_size(),
    )


def _merge_rows(rows: Sequence[Row], varying_roles: set[str]) -> Row:
    """Return what one recording's rows agree on. An empty cell agrees with any value."""
    cells: dict[str, str] = {}
    for row in rows:
        for role in row.cells.keys() - varying_roles - {"name"}:
            values = cells.get(role, ""), row.cells[role]
            keys = set(map(normalize_subject, values) if role == "subject" else values)
            if len(keys - {""}) > 1:
                raise InputError(
                    f"{row.location}: an earlier row differs on {row.cells['name']!r}: its {role} "
                    f"is {values[0]!r}, not {values[1]!r}"
                )
            cells[role] = values[0] or values[1]
    return Row(rows[0].location if rows else "", cells)


def _check_splits(plan: Plan) -> None:
    plan.needs_holdout = all(entry.splits in ((), ("train",)) for entry in plan.entries)
    if plan.needs_holdout:
        ungrouped_names = [entry.source.name for entry in plan.entries if not entry.subject]
        if 0 < len(ungrouped_names) < len(plan.entries):
            plan.problems.append(
                f"no subject is given for {format_examples(ungrouped_names)}, so the split may leak"
            )
        return
    splits_by_group: dict[str, set[str]] = {}
    spellings: dict[str, str] = {}
    for entry in plan.entries:
        if not entry.splits:
            raise InputError(
                f"{entry.source}: it is in no split, though others are; give every recording "
                "one of train, val and test, or none"
            )
        groups = [f"recording {entry.recording or infer_recording(entry.source.name)}"]
        if entry.subject:
            subject = spellings.setdefault(normalize_subject(entry.subject), entry.subject)
            groups.append(f"subject {subject}")
        for group in groups:
            splits_by_group.setdefault(group, set()).update(entry.splits)
    for group, splits in splits_by_group.items():
        if "train" in splits and len(splits) > 1:
            message = f"{group} is in more than one split: {', '.join(sorted(splits))}"
            if plan.has_spans:
                raise InputError(f"{message}; keep it in one, or give no splits")
            plan.problems.append(message)


def _match_rows(path: Path, sources: Sequence[Source], plan: Plan) -> dict[Source, list[Row]]:
    sources_by_alias: dict[str, list[Source]] = {}
    for source in sources:
        for alias in set(iterate_aliases(source)):
            sources_by_alias.setdefault(alias, []).append(source)
    # A full name is never ambiguous.
    sources_by_alias |= {source.name: [source] for source in sources}
    table = read_label_table(
        path, lambda name: bool(_find_matching_sources(name, sources_by_alias))
    )
    plan.has_spans = table.has_spans
    if table.unused_titles:
        plan.notes.append(f"{path}: unused columns: {', '.join(table.unused_titles)}")
    rows: dict[Source, list[Row]] = {}
    unknown_names = []
    for row in table.rows:
        if not (name := row.cells["name"]):
            if table.has_spans and row.cells.get("label"):
                raise InputError(f"{row.location}: the span has no recording name")
            continue
        matches = _find_matching_sources(name, sources_by_alias)
        if len(matches) > 1:
            raise InputError(
                f"{row.location}: {name!r} could be {matches[0].name} or {matches[1].name}; "
                "include its directory"
            )
        if matches:
            rows.setdefault(matches[0], []).append(row)
        else:
            unknown_names.append(name)
    if not rows:
        raise InputError(
            f"{path}: none of its rows matches a recording, such as {sources[0].name!r}"
        )
    if unknown_names:
        plan.problems.append(
            f"{path}: no recording for {format_count(len(unknown_names), 'row')}: "
            f"{format_examples(unknown_names)}"
        )
    labels = [row.cells.get("label", "") for matched in rows.values() for row in matched]
    check_label_spelling(path, labels)
    return rows


def _find_matching_sources(name: str, sources_by_alias: dict[str, list[Source]]) -> list[Source]:
    """Match `name`, which may have extra leading directories or a video file's suffix."""
    parts = PurePosixPath(name.replace("\\", "/")).parts
    for start in range(len(parts)):
        path_suffix = "/".join(parts[start:])
        if matches := sources_by_alias.get(path_suffix) or sources_by_alias.get(
            path_suffix.rpartition(".")[0] or path_suffix
        ):
            # After dropping directories, only a source's full name may match.
            return [
                source
                for source in matches
                if not start or source.name.count("/") == path_suffix.count("/")
            ]
    return []
