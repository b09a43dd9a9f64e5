"""Labelled spans of uncut recordings: from a table's rows to frames, and to labels of windows."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmskel_plugin.conversion.label_table import Row
from mmskel_plugin.datasets.clip_metadata import EVERY_PERSON, Span
from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.cells import parse_number

IDLE_LABEL = "idle"
_BLANKS = {"-", "n/a", "na", "nan"}
_IDLE_LABELS = {"", IDLE_LABEL, "nobody", "background", "none", "no action"}
_TIME_PATTERN = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d*[.,]?\d+(?:e[-+]?\d\d?)?) ?(?:s|sec)?")


@dataclass(frozen=True, slots=True)
class TableSpan:
    location: str
    start: float
    end: float
    is_in_seconds: bool
    label: str
    person: int = EVERY_PERSON


@dataclass(frozen=True, slots=True)
class Timeline:
    """How a recording's stored frames lie in its video."""

    frame_count: int
    fps: float | None = None  # stored frames a second
    first_frame: int = 0
    frame_step: int = 1


def uses_seconds(rows: Sequence[Row]) -> bool:
    """Return whether the titles say seconds, or a value is written like 0:12."""
    return any("start_seconds" in row.cells or ":" in row.cells["end"] for row in rows)


def parse_spans(rows: Sequence[Row], is_in_seconds: bool, default_label: str) -> list[TableSpan]:
    """Return one recording's spans. Those of one class that overlap are merged."""
    spans = []
    for row in rows:
        label = row.cells.get("label", default_label)
        cells = [
            row.cells.get(key, row.cells.get(f"{key}_seconds", "")) for key in ("start", "end")
        ]
        label, *texts = ("" if cell.casefold() in _BLANKS else cell for cell in (label, *cells))
        if any(texts) and not label:
            raise InputError(f"{row.location}: the span has no label")
        if label.casefold() in _IDLE_LABELS or not any(texts) and "label" not in row.cells:
            continue
        if not all(texts):
            raise InputError(
                f"{row.location}: {label!r} needs a start and an end; a recording in which "
                "nothing happens has an empty label"
            )
        parse_value = _parse_seconds if is_in_seconds else _parse_frame
        start, end = (parse_value(row.location, text) for text in texts)
        if end <= start:
            raise InputError(f"{row.location}: end {texts[1]} must be after start {texts[0]}")
        person = int(row.cells.get("person") or EVERY_PERSON)
        spans.append(TableSpan(row.location, start, end, is_in_seconds, label, person))
    return _merge_overlaps(spans)


def _parse_seconds(location: str, text: str) -> float:
    if len(text) > 30 or not (match := _TIME_PATTERN.fullmatch(text.lower())):
        raise InputError(f"{location}: expected a time such as 12.5 or 0:12.5, got {text!r}")
    return 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3].replace(",", "."))


def _parse_frame(location: str, text: str) -> float:
    value = parse_number(text)
    has_thousands_separator = re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text)
    if value is None or not value.is_integer() or value < 0 or has_thousands_separator:
        raise InputError(
            f"{location}: expected a frame number of plain digits, got {text!r}; for seconds, "
            "name the columns start_seconds and end_seconds"
        )
    return value


def _merge_overlaps(spans: Sequence[TableSpan]) -> list[TableSpan]:
    merged: list[TableSpan] = []
    last_index_by_person: dict[int, int] = {}
    for span in sorted(spans, key=lambda span: span.start):
        for person, index in last_index_by_person.items():
            other = merged[index]
            shares_person = person == span.person or EVERY_PERSON in (person, span.person)
            if shares_person and span.start < other.end and span.label != other.label:
                raise InputError(
                    f"{span.location}: {span.label!r} overlaps {other.label!r} of "
                    f"{other.location.rpartition(', ')[2]}"
                )
        last_index = last_index_by_person.get(span.person)
        if last_index is not None and span.start < merged[last_index].end:
            end = max(span.end, merged[last_index].end)
            merged[last_index] = replace(merged[last_index], end=end)
        else:
            last_index_by_person[span.person] = len(merged)
            merged.append(span)
    return merged


def resolve_spans(
    spans: Sequence[TableSpan], name: str, timeline: Timeline, problems: list[str]
) -> list[Span]:
    """Return `spans` in stored frames, and append a message to `problems` for each clamped one."""
    resolved = []
    for span in spans:
        if span.is_in_seconds and not timeline.fps:
            raise InputError(
                f"{span.location}: the span is in seconds, but the frame rate of {name} is "
                "unknown; give --fps, or a column fps"
            )
        scale = (timeline.fps or 1) if span.is_in_seconds else 1 / timeline.frame_step
        offset = timeline.first_frame / timeline.frame_step
        start, end = (math.floor(time * scale - offset + 0.5) for time in (span.start, span.end))
        limit = f"{(timeline.frame_count + offset) / scale:g} "
        limit += "seconds" if span.is_in_seconds else "frames"
        if start >= timeline.frame_count:
            raise InputError(
                f"{span.location}: start {span.start:g} is past the end of {name} ({limit})"
            )
        if end > timeline.frame_count:
            problems.append(
                f"{span.location}: end {span.end:g} is past the end of {name}; clamped to {limit}"
            )
        start, end = max(start, 0), min(end, timeline.frame_count)
        if start < end:
            resolved.append(Span(start, end, span.label, span.person))
        else:
            problems.append(f"{span.location}: skipped; the span covers no frame of {name}")
    return resolved


def describe_empty_spans(spans: Sequence[Span], name: str, keypoints: np.ndarray) -> Iterator[str]:
    """Yield a message for each span in which its person, or else every person, has no pose."""
    for span in spans:
        is_scene = span.person == EVERY_PERSON
        if not keypoints[slice(None) if is_scene else span.person, span.start : span.end].any():
            owner = "" if is_scene else f" of person {span.person}"
            frames = f"frames {span.start} to {span.end}"
            yield f"{name}: the span {span.label!r} at {frames} has no pose{owner}"


def label_window(spans: Sequence[Span], start: int, end: int) -> str | None:
    """Return the class of the span that shares most with the window [start, end), if that is half
    of either; IDLE_LABEL if no span touches it; else None."""
    overlaps = [(min(end, span.end) - max(start, span.start), span) for span in spans]
    overlap, span = max(overlaps, default=(0, None))
    if span is None or overlap <= 0:
        return IDLE_LABEL
    return span.label if 2 * overlap >= min(end - start, span.end - span.start) else None
