"""Interpreting the identifying columns of a table: clips, labels, frames and times."""

from collections.abc import Sequence

import numpy as np

from mmskel_plugin.formats.cells import parse_number
from mmskel_plugin.formats.columns import SECONDS_BY_UNIT
from mmskel_plugin.formats.joints import split_words
from mmskel_plugin.formats.sources import normalize_name
from mmskel_plugin.skeleton.detections import group_indices_by_value

TYPICAL_FRAME_SECONDS = 1 / 30
SAMPLE_ROW_COUNT = 1000
MAX_INTERLEAVED_PEOPLE = 8
MIN_INTERLEAVED_DISTANCE_RATIO = 5  # between adjacent rows, over that between one person's
_CLOCK_UNITS = np.array([1, 1e-3, 1e-6, 1e-7, 1e-9])  # Kinect counts ticks of 100 ns

CellsByRole = dict[str, np.ndarray]  # each an object array with a string for each row


def factorize(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's index among the distinct cells, and those in order of appearance."""
    import pandas as pd

    return pd.factorize(cells)


def normalize_cells(cells: np.ndarray) -> np.ndarray:
    """Normalize the text of the cells, and write a spreadsheet's 3.0 as 3."""
    indices, texts = factorize(cells)
    normalized = []
    for text in map(normalize_name, texts):
        integer, _, fraction = text.replace(",", ".").partition(".")
        is_integer = integer.removeprefix("-").isdecimal() and fraction and not fraction.strip("0")
        normalized.append(integer if is_integer else text)
    return np.array(normalized, object)[indices]


def parse_numbers(cells: np.ndarray, quantity: str) -> np.ndarray | None:
    """Return the cells as floats, or None if they are all text."""
    indices, texts = factorize(cells)
    numbers = list(map(parse_number, texts))
    if None not in numbers:
        return np.array(numbers, float)[indices]
    if any(number is not None and not np.isnan(number) for number in numbers):
        raise ValueError(f"{texts[numbers.index(None)]!r} is not {quantity}")
    return None


def parse_times(cells: np.ndarray) -> np.ndarray | None:
    """Return numbers as they are and clock times as seconds, or None if any cell is neither."""
    import pandas as pd

    indices, texts = factorize(cells)
    times = np.array(list(map(parse_number, texts)), float)
    if np.isnan(times).all():
        dates = pd.to_datetime(texts, errors="coerce", format="mixed", utc=True)
        times = (dates - dates[0]).total_seconds().to_numpy()
    return times[indices] if np.isfinite(times).all() else None


def infer_time_unit(title: str, times: np.ndarray) -> float | None:
    """Return the seconds per unit of increasing `times`: the unit in `title`, else the one that
    gives the most plausible frame rate. Return None if they are a frame counter."""
    step = np.median(np.diff(times))
    if units := SECONDS_BY_UNIT.keys() & split_words(title):
        return SECONDS_BY_UNIT[min(units)]
    if step == 1:
        return None
    return float(_CLOCK_UNITS[np.abs(np.log(step * _CLOCK_UNITS / TYPICAL_FRAME_SECONDS)).argmin()])


def has_several_people(values: np.ndarray, keys: np.ndarray) -> bool:
    """Return whether adjacent rows with equal `keys` are different people, not successive frames:
    they differ much more than a row does from its closest match under the next key."""
    values = np.nan_to_num(values[:SAMPLE_ROW_COUNT], posinf=0, neginf=0)
    groups = np.split(values, np.flatnonzero(np.diff(keys[:SAMPLE_ROW_COUNT])) + 1)
    within = [np.abs(np.diff(group, axis=0)).mean(1) for group in groups if len(group) > 1]
    across = [
        np.abs(group - previous[-1]).mean(1).min()
        for previous, group in zip(groups, groups[1:], strict=False)
    ]
    return bool(within and across and np.median(np.concatenate(within)) > 2 * np.median(across))


def has_interleaved_people(values: np.ndarray) -> bool:
    """Return whether most rows are much closer to a following row than to the next one."""
    values = np.nan_to_num(values[:SAMPLE_ROW_COUNT], posinf=0, neginf=0)
    values = values[(values > 0).any(1)]
    max_lag = min(MAX_INTERLEAVED_PEOPLE, len(values) // 2)
    if max_lag < 3:
        return False
    row_count = len(values) - max_lag
    # The upper quartile includes the x columns, and excludes briefly missing joints.
    quartile_index = 3 * values.shape[1] // 4
    distances = np.array(
        [
            np.sort(np.abs(values[lag : lag + row_count] - values[:row_count]))[:, quartile_index]
            for lag in range(1, max_lag + 1)
        ]
    )
    nearest = distances.min(0)  # 0 is a repeated row, which is no evidence
    is_interleaved = (nearest > 0) & (distances[0] > MIN_INTERLEAVED_DISTANCE_RATIO * nearest)
    return bool(is_interleaved.mean() > 0.5)


def infer_interleaving_role(values: np.ndarray, cells: np.ndarray) -> str | None:
    """Return "frame" or "person" if `cells` separate the interleaved people of `values`."""
    keys, names = factorize(cells)
    if (np.diff(keys) >= 0).all():
        return "frame" if has_several_people(values, keys) else None
    is_person = 3 * len(names) <= len(cells) and np.mean(np.diff(keys) != 0) > 0.5
    order = keys.argsort(kind="stable")
    return "person" if is_person and not has_interleaved_people(values[order]) else None


def has_successive_people(cells: CellsByRole) -> bool:
    """Return whether each label of a table without clip names is performed by at least three
    people in turn, each from the same first frame. They are subjects, not one scene."""
    keys = factorize(cells["label"])[0] * len(cells["label"]) + factorize(cells["person"])[0]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return (
        3 * len(set(cells["label"])) <= len(set(keys[starts]))
        and 2 * len(starts) < len(keys)
        and ("frame" not in cells or len(set(cells["frame"][starts])) == 1)
    )


def join_label_runs(clips: list[np.ndarray], cells: CellsByRole) -> list[np.ndarray]:
    """Join adjacent clips that differ only in their label and whose frames do not repeat."""
    counters = cells.get("frame", cells.get("time"))
    columns = [cells[role] for role in ("clip", "subject", "split") if role in cells]
    groups: list[list[np.ndarray]] = []
    seen_counters: set[str] = set()
    for rows in clips:
        clip_counters: set[str] = set() if counters is None else set(counters.take(rows).tolist())
        if not (
            groups
            and seen_counters.isdisjoint(clip_counters)
            and all(column[rows[0]] == column[groups[-1][0][0]] for column in columns)
        ):
            groups.append([])
            seen_counters.clear()
        groups[-1].append(rows)
        seen_counters |= clip_counters
    return list(map(np.concatenate, groups))


def is_label_column(title: str, cells: np.ndarray) -> bool:
    """Distinguish class names and numbers from a measurement, or from the index of a pose."""
    numbers = [parse_number(text) for text in factorize(cells)[1]]
    if None in numbers:
        return True
    return split_words(title) != ["pose"] and not any(
        number and number % 1 > 0 for number in numbers
    )


def is_clip_column(cells: np.ndarray, frame_cells: np.ndarray | None) -> bool:
    """Distinguish a column of clip names from one that names each frame's image."""
    indices, names = factorize(cells)
    if frame_cells is None:
        return 2 * len(names) <= len(cells) or len(names) == 1
    frame_count = len(np.unique(factorize(frame_cells)[0] * len(names) + indices))
    return 2 * len(names) <= frame_count or len(names) == 1


def split_clips(cells: CellsByRole, row_count: int) -> list[np.ndarray]:
    """Return the row indices of each clip. A clip has one name, subject, split and label."""
    columns = [cells[role] for role in ("clip", "subject", "split") if role in cells]
    groups = _group_rows(columns, row_count)
    if "label" not in cells:
        return groups
    counters = cells.get("frame", cells.get("time"))
    clips = []
    for rows in groups:
        labels = cells["label"][rows]
        is_boundary = labels[1:] != labels[:-1]
        if not any(labels[1:]):  # a merged cell
            is_boundary[:] = False
        if counters is not None:
            keys = counters[rows]
            if (is_boundary & (keys[1:] == keys[:-1])).any():  # simultaneous actions
                clips += [rows[indices] for indices in _group_rows([labels], len(rows))]
                continue
            if "person" not in cells and "joint" not in cells:  # the counter restarts
                is_boundary |= (keys[1:] == keys[0]) & (keys[:-1] != keys[0])
        clips += np.split(rows, np.flatnonzero(is_boundary) + 1)
    return clips


def _group_rows(columns: Sequence[np.ndarray], row_count: int) -> list[np.ndarray]:
    keys = np.zeros(row_count, int)
    for cells in columns:
        keys = factorize(keys * row_count + factorize(cells)[0])[0]
    return group_indices_by_value(keys)
