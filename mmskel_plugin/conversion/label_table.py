"""Parsing a labels table: which column has which role, and the values of its rows."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from mmskel_plugin.datasets.name_groups import SUBJECT_WORDS
from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.cells import parse_number, read_rows
from mmskel_plugin.formats.joints import split_words
from mmskel_plugin.formats.sources import normalize_name
from mmskel_plugin.formats.text import wrap_parse_errors

HEADER_SEARCH_ROWS = 30
_SPLIT_ALIASES = {
    "train": "train training",
    "val": "val valid validation dev",
    "test": "test testing",
}
SPLIT_BY_ALIAS = {
    word: split for split, aliases in _SPLIT_ALIASES.items() for word in aliases.split()
}
_START_WORDS, _END_WORDS = "start begin onset from", "end stop offset finish to"
_SECOND_SUFFIXES = "seconds second secs sec s time times timeseconds timesec"


def _combine_words(prefixes: str, suffixes: str) -> str:
    return " ".join(first + last for first in prefixes.split() for last in suffixes.split(" "))


# Each role uses the first of its titles that is in the table and not used by an earlier role.
_COLUMN_TITLES = {
    role: _combine_words(titles, " name id s")
    for role, titles in {
        "name": "clip file filename path filepath name input sample framedir folder video id "
        "recording",
        "label": "label class action activity category sign gesture gloss word event behavior "
        "behaviour exercise",
        "split": "split set subset partition",
        "subject": SUBJECT_WORDS.replace(" person", "") + " group",
        "person": "person",
        "recording": "recording source session video",
    }.items()
} | {
    "start": _combine_words(_START_WORDS, " frame frames") + " framestart",
    "end": _combine_words(_END_WORDS, " frame frames") + " frameend",
    "start_seconds": _combine_words(_START_WORDS, _SECOND_SUFFIXES),
    "end_seconds": _combine_words(_END_WORDS, _SECOND_SUFFIXES),
    "fps": "fps framerate",
    "size": "size resolution imagesize",
    "width": "width imagewidth",
    "height": "height imageheight",
}


@dataclass(frozen=True, slots=True)
class Row:
    location: str  # "labels.csv, line 3"
    cells: dict[str, str]  # by role

    def parse_fps(self) -> float | None:
        if not (text := self.cells.get("fps")):
            return None
        if not 0 < (fps := parse_number(text) or 0) < 1e6:
            raise InputError(f"{self.location}: fps must be in (0, 1e6), got {text!r}")
        return fps

    def parse_image_size(self) -> tuple[float, float] | None:
        sides = self.cells.get("width", ""), self.cells.get("height", "")
        text = self.cells.get("size") or "x".join(sides)
        if text == "x":
            return None
        side = r"([1-9]\d{0,5})(?:[.,]0{1,2})?"
        if not (match := re.fullmatch(rf"{side} ?[xX\N{{MULTIPLICATION SIGN}}] ?{side}", text)):
            raise InputError(f"{self.location}: the image size must be WxH, got {text!r}")
        return float(match[1]), float(match[2])


@dataclass
class LabelTable:
    rows: list[Row]
    has_spans: bool
    unused_titles: list[str]


def read_label_table(path: Path, is_recording_name: Callable[[str], bool]) -> LabelTable:
    """Read a table with a header, or a list of names and labels without one."""
    with wrap_parse_errors(path, "a table of labels"):
        lines = [(number, list(map(normalize_name, cells))) for number, cells in read_rows(path)]
        header, columns, first_row = _find_header([cells for _, cells in lines], is_recording_name)
    rows = []
    filled_columns: set[int] = set()
    for line_number, cells in lines[first_row:]:
        location = f"{path}, line {line_number}"
        if any(cells[len(header) :]):
            raise InputError(f"{location}: it has more cells than the header")
        if first_row and cells[: len(header)] == header:
            continue
        filled_columns.update(index for index, cell in enumerate(cells) if cell)
        padded = cells + [""] * len(header)
        rows.append(Row(location, {role: padded[index] for role, index in columns.items()}))
        _normalize_cells(rows[-1])
    has_spans = _select_span_columns(path, columns)
    _resolve_person_column(rows, columns, has_spans)
    if "size" in columns and not any(
        "x" in row.cells["size"].lower().replace("\N{MULTIPLICATION SIGN}", "x") for row in rows
    ):
        del columns["size"]  # such as a file's size
    for row in rows:
        for role in row.cells.keys() - columns.keys():
            del row.cells[role]
    unused_titles = [
        header[index] or f"column {index + 1}"
        for index in sorted(filled_columns - set(columns.values()))
    ]
    return LabelTable(rows, has_spans, unused_titles)


def _find_header(
    rows: Sequence[list[str]], is_recording_name: Callable[[str], bool]
) -> tuple[list[str], dict[str, int], int]:
    """Return the titles, each role's column index, and the index of the first row of values."""
    head_rows = [_strip_trailing_cells(row) for row in rows[:HEADER_SEARCH_ROWS]]
    for row_index, header in enumerate(head_rows):
        columns = _find_role_columns(header)
        if "name" in columns and len(columns) > 1:
            return header, columns, row_index + 1
    if max(map(len, head_rows), default=0) == 2 and any(
        is_recording_name(row[0]) for row in head_rows if row
    ):
        return ["name", "label"], {"name": 0, "label": 1}, 0
    raise ValueError('it has no header with "name", and "label", "split" or "subject"')


def _strip_trailing_cells(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def _find_role_columns(header: list[str]) -> dict[str, int]:
    titles = ["".join(split_words(title)) for title in header]
    columns: dict[str, int] = {}
    for role, names in _COLUMN_TITLES.items():
        indices = (titles.index(title) for title in names.split() if title in titles)
        column_index = next((index for index in indices if index not in columns.values()), None)
        if column_index is not None:
            columns[role] = column_index
    if not {"width", "height"} <= columns.keys():  # such as a person's height
        columns = {role: i for role, i in columns.items() if role not in ("width", "height")}
    return columns


def _normalize_cells(row: Row) -> None:
    cells = row.cells
    for role in {"label", "subject", "person"} & set(cells):
        value = parse_number(cells[role])
        if value is not None and value.is_integer() and not cells[role].isdecimal():
            cells[role] = str(int(value))  # a spreadsheet's 3.0
    if cells.get("split") and cells["name"]:
        if cells["split"].lower() not in SPLIT_BY_ALIAS:
            raise InputError(f"{row.location}: {cells['split']!r} is not train, val or test")
        cells["split"] = SPLIT_BY_ALIAS[cells["split"].lower()]


def _select_span_columns(path: Path, columns: dict[str, int]) -> bool:
    """Keep one pair of start and end columns, and return whether there is one."""
    roles = columns.keys() & {"start", "end", "start_seconds", "end_seconds"}
    pairs = [pair for pair in ({"start", "end"}, {"start_seconds", "end_seconds"}) if pair <= roles]
    if roles and not pairs:
        raise InputError(
            f"{path}: spans need the columns start and end, or start_seconds and end_seconds; "
            f"it has only {' and '.join(sorted(roles))}"
        )
    for role in roles.difference(*pairs[:1]):
        del columns[role]
    return bool(pairs)


def _resolve_person_column(rows: Sequence[Row], columns: dict[str, int], has_spans: bool) -> None:
    """A column "person" names the subject, unless it numbers the people of a span's recording."""
    if "person" not in columns:
        return
    pairs = {(row.cells["name"], row.cells["person"]) for row in rows if row.cells["person"]}
    values = {person for _, person in pairs}
    varies_in_recording = len({name for name, _ in pairs}) < len(pairs)
    is_index = has_spans and all(map(str.isdecimal, values))
    if is_index and ("subject" in columns or varies_in_recording or values <= {"0"}):
        return
    column_index = columns.pop("person")
    if columns.setdefault("subject", column_index) == column_index:
        for row in rows:
            row.cells["subject"] = row.cells["person"]


def check_label_spelling(source: object, labels: Sequence[str]) -> None:
    """Single letters are exempt, because an alphabet may have both cases as classes."""
    words = {label for label in labels if len(label) > 1}
    normalized = {word: normalize("NFKC", word).casefold().rstrip(".") for word in words}
    counts = Counter(normalized.values())
    if similar_labels := sorted(label for label in normalized if counts[normalized[label]] > 1):
        raise InputError(
            f"{source}: the labels {similar_labels} differ only in case or punctuation; "
            "use one spelling"
        )
