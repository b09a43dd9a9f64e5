"""Loading the cells of a parquet file, or of a text table with any separator and decimal mark.

pandas and pyarrow are imported on first use: they take longer than a command's whole start-up.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice
from pathlib import Path
from statistics import median

import numpy as np

from mmskel_plugin.errors import MAX_VALUES, InputError, check_limit
from mmskel_plugin.formats.text import iterate_lines

HEADER_SEARCH_ROWS = 30
CHUNK_ROWS = 20_000
MAX_CELL_LINES = 100
_COMMENT_PATTERN = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error value
_SEPARATORS = "\t;|, "  # a comma may be a decimal mark, and a space part of a name
_BLANKS = {"", "na", "n/a", "#n/a", "none", "null", "-"}

Row = tuple[int, list[str]]  # line number, cells
ColumnValues = tuple[np.ndarray, np.ndarray]  # (rows, columns) of numbers, and of strings


def parse_number(cell: str) -> float | None:
    """Return the number in `cell`, NaN for a blank, or None for text."""
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan if cell.strip().lower() in _BLANKS else None


def open_cells(path: Path) -> Cells | ParquetCells:
    return ParquetCells(path) if path.suffix.lower() == ".parquet" else Cells(path)


def read_rows(path: Path) -> list[Row]:
    """Return (line number, cells) for each non-blank row of a table, header rows included."""
    return list(open_cells(path).iterate_rows())


class ParquetCells:
    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self._file = parquet.ParquetFile(path)
        self.head_rows = [self._file.schema_arrow.names]
        cell_count = self._file.metadata.num_rows * len(self.head_rows[0])
        check_limit(path, "cells", cell_count, MAX_VALUES)

    def iterate_rows(self) -> Iterator[Row]:
        _, texts = self.read_columns(1, [], range(len(self.head_rows[0])))
        return enumerate(self.head_rows + texts.tolist(), 1)

    def read_columns(
        self, first_row: int, numeric_columns: Sequence[int], text_columns: Sequence[int] = ()
    ) -> ColumnValues:
        # Threads are unsafe in a forked worker.
        frame = self._file.read(use_threads=False).to_pandas(
            use_threads=False, ignore_metadata=True
        )
        return (
            frame.iloc[:, list(numeric_columns)].to_numpy(float),
            frame.iloc[:, list(text_columns)].astype("str").fillna("").to_numpy(object),
        )


class Cells:
    """A text table. Only its first rows are read until `read_columns` is called."""

    def __init__(self, path: Path) -> None:
        self.path = path
        content_lines = filter(_has_content, iterate_lines(path))
        sample = list(islice(content_lines, HEADER_SEARCH_ROWS)) or [""]
        self._separator = next(
            (separator for separator in _SEPARATORS if _is_separator(sample, separator)), ","
        )
        head = list(islice(self.iterate_rows(), HEADER_SEARCH_ROWS))
        self._head_line_numbers = [0, *(line_number for line_number, _ in head)]
        self.head_rows = [row for _, row in head]

    def _iterate_lines(self) -> Iterator[str]:
        lines = iterate_lines(self.path)
        return (" ".join(line.split()) for line in lines) if self._separator == " " else lines

    def iterate_rows(self, first_row: int = 0) -> Iterator[Row]:
        """Yield each non-blank row from index `first_row` on. Rows may differ in length."""
        reader = csv.reader(self._iterate_lines(), delimiter=self._separator, skipinitialspace=True)
        try:
            for row in islice((row for row in reader if len(row) > 1 or any(row)), first_row, None):
                yield reader.line_num, row
        except csv.Error as error:
            raise InputError(f"{self.path}, line {reader.line_num}: {error}") from error

    def read_columns(
        self, first_row: int, numeric_columns: Sequence[int], text_columns: Sequence[int] = ()
    ) -> ColumnValues:
        """Read from row index `first_row` on. A blank cell is NaN or the empty string."""
        import pandas as pd

        min_width = max((*numeric_columns, *text_columns)) + 1
        header = self.head_rows[first_row - 1] if first_row else []
        width = max(len(header), min_width)
        if len(header) < min_width:
            width = max(width, count_columns(self.head_rows[first_row:]))
        value_chunks, text_chunks = [], []
        decimal_mark_lines: dict[str, int] = {}
        for chunk in batched(self._iterate_data_lines(first_row), CHUNK_ROWS, strict=False):
            line_numbers, lines = zip(*chunk, strict=True)
            # An upper bound: a quoted cell may contain the separator.
            cell_counts = np.array([line.count(self._separator) + 1 for line in lines])
            column_count = max(width, cell_counts.max())
            check_limit(self.path, "cells", column_count * line_numbers[-1], MAX_VALUES)
            frame = pd.read_csv(
                io.StringIO("\n".join(lines)),
                sep=self._separator,
                names=range(column_count),
                dtype=dict.fromkeys(text_columns, object) or None,
                keep_default_na=False,
                na_values=["", "nan", "NaN"],
                skipinitialspace=True,
                low_memory=False,
            )
            if len(frame) != len(lines):
                raise ValueError("a quotation mark is not closed")
            # A row may end before the first joint column (no detection), but not between joints.
            is_misaligned = (max(min(numeric_columns), 1) < cell_counts) & (cell_counts < min_width)
            if column_count > width:
                is_misaligned |= frame.iloc[:, width:].notna().to_numpy().any(1)
            for row in np.flatnonzero(is_misaligned):
                if lines[row].strip(self._separator + " "):
                    raise InputError(
                        f"{self.path}, line {line_numbers[row]}: it has {cell_counts[row]} cells "
                        f"where the table has {width}; the file is truncated, or its rows are "
                        "misaligned"
                    )
            cells = frame.take(list(numeric_columns), axis=1).to_numpy()
            value_chunks.append(self._parse_numbers(cells, line_numbers, decimal_mark_lines))
            text_chunks.append(frame.take(list(text_columns), axis=1).to_numpy(object, na_value=""))
        if len(decimal_mark_lines) > 1:
            raise InputError(
                f"{self.path}: its numbers have both a point (line {decimal_mark_lines['.']}) "
                f"and a comma (line {decimal_mark_lines[',']}); save them with one decimal mark "
                "and no thousands separator"
            )
        if not value_chunks:
            raise ValueError("it has no rows of numbers")
        return np.concatenate(value_chunks), np.concatenate(text_chunks)

    def _iterate_data_lines(self, first_row: int) -> Iterator[tuple[int, str]]:
        """Yield the numbered lines below the header, without comments and repeated headers."""
        lines = enumerate((line.rstrip("\n") for line in self._iterate_lines()), 1)
        header_lines = {line for _, line in islice(lines, self._head_line_numbers[first_row])}
        has_data = False
        for line_number, line in lines:
            has_content = bool(line.strip(self._separator + " \t"))
            if has_content and (line in header_lines or _COMMENT_PATTERN.match(line)):
                continue
            if line.count('"') % 2 and f'{self._separator}"' in self._separator + line:
                for _, continuation in islice(lines, MAX_CELL_LINES):  # a quoted line break
                    line += " " + continuation
                    if not line.count('"') % 2:
                        break
            has_data = has_data or any(map(str.isdigit, line))  # a row of units may come first
            if self._separator in line:
                if has_data:
                    yield line_number, line
            elif has_content and has_data:
                if parse_number(line.strip('"')) is None:
                    raise InputError(
                        f"{self.path}, line {line_number}: {line[:40]!r} is not a row of cells"
                    )
                yield line_number, line

    def _parse_numbers(
        self, cells: np.ndarray, line_numbers: Sequence[int], decimal_mark_lines: dict[str, int]
    ) -> np.ndarray:
        """Convert what pandas left as text, and record the first line of each decimal mark."""
        if cells.dtype.kind in "fiu":
            with np.errstate(invalid="ignore"):
                if len(rows := np.flatnonzero((cells % 1 > 0).any(1))):
                    decimal_mark_lines.setdefault(".", line_numbers[int(rows[0])])
            return cells.astype(float)
        values = []
        for line_number, row in zip(line_numbers, cells.tolist(), strict=True):
            texts = [str(cell).removesuffix(".0") for cell in row]
            numbers = list(map(parse_number, texts))
            if None in numbers:
                text = texts[numbers.index(None)]
                raise InputError(f"{self.path}, line {line_number}: {text[:40]!r} is not a number")
            for mark in {".", ","} & set("".join(texts)):
                decimal_mark_lines.setdefault(mark, line_number)
            values.append(numbers)
        return np.array(values, float)


def count_columns(rows: Iterable[Sequence[str]]) -> int:
    """Return the column count of `rows`, excluding trailing empty columns."""
    numbers = (number for row in rows for number, cell in enumerate(row, 1) if cell.strip())
    return max(numbers, default=0)


def find_first_numeric_row(head_rows: Sequence[Sequence[str]]) -> int:
    for row_index, row in enumerate(head_rows):
        values = [parse_number(cell) for cell in row if cell.strip()]
        if 2 * values.count(None) < len(values) and len(row) > 3:
            return row_index
    raise ValueError(
        f"none of its first {HEADER_SEARCH_ROWS} rows is a header of x and y columns, or numbers"
    )


def _has_content(line: str) -> bool:
    return bool(line.strip()) and not line.startswith(("# ", "sep="))


def _is_separator(lines: Sequence[str], separator: str) -> bool:
    """Return whether `separator` delimits cells, rather than occurring in a title or a name."""
    counts = [line.count(separator) for line in lines]
    return median(counts[len(counts) // 2 :]) > 0 or max(counts) > 20 and separator != " "
