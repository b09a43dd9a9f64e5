"""Tables: wide, with a row for each pose, or long, with a row for each joint."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from mmskel_plugin.errors import MAX_JOINTS, MAX_VALUES, InputError, check_limit
from mmskel_plugin.formats.cells import open_cells
from mmskel_plugin.formats.columns import Columns, find_columns
from mmskel_plugin.formats.companions import find_label_file, find_split_word, load_labels
from mmskel_plugin.formats.holistic import fill_hand_scores
from mmskel_plugin.formats.joints import find_row_shape, order_joints, split_rows, split_words
from mmskel_plugin.formats.rows import (
    CellsByRole,
    factorize,
    has_interleaved_people,
    has_several_people,
    has_successive_people,
    infer_interleaving_role,
    infer_time_unit,
    is_clip_column,
    is_label_column,
    join_label_runs,
    normalize_cells,
    parse_numbers,
    parse_times,
    split_clips,
)
from mmskel_plugin.formats.sources import (
    Source,
    expand_sources,
    get_natural_sort_key,
    list_file_sources,
)
from mmskel_plugin.formats.text import cache_last_file, describe_unused
from mmskel_plugin.skeleton.detections import (
    Detections,
    compute_frame_indices,
    group_indices_by_value,
)
from mmskel_plugin.skeleton.layout import Layout

CONTENT_TYPE = "a table of keypoints"
SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
MULTIPLE_CLIPS_HINT = 'if it holds several clips, name them in a "clip" column'
_CLIP_ROLES = {"clip", "label", "subject", "split"}


@dataclass
class _Table:
    columns: Columns
    values: np.ndarray  # (rows, value columns)
    cells: CellsByRole
    unused_titles: list[str]
    clips: list[np.ndarray]  # row indices
    recordings: list[np.ndarray]  # row indices, not split where only the label changes


def find_sources(
    directory: Path, directory_names: tuple[str, ...], files: Sequence[str]
) -> list[Source]:
    sources = list_file_sources(directory, directory_names, files)
    return expand_sources(sources, CONTENT_TYPE, _list_clips)


def _list_clips(file: Source) -> list[Source]:
    label_path = find_label_file(file.path)
    if not label_path and _CLIP_ROLES.isdisjoint(
        find_columns(open_cells(file.path).head_rows).roles
    ):
        return [file]
    table = _load_table(file.path)
    fields = [
        {role: table.cells[role].item(rows.item(0)) for role in _CLIP_ROLES & {*table.cells}}
        for rows in table.clips
    ]
    names = ["/".join(filter(None, map(clip.get, ("subject", "clip")))) for clip in fields]
    has_unique_names = all(names) and len(set(names)) == len(names)
    # A name that recurs under another label is one recording only if its frames run on.
    counters = table.cells.get("frame", table.cells.get("time"))
    is_continuous = counters is not None and len(
        {(name, counters.item(rows.item(0))) for name, rows in zip(names, table.clips, strict=True)}
    ) == len(names)
    sources = []
    for index, (name, clip) in enumerate(zip(names, fields, strict=True)):
        recording = f"{file.name}/{name}".removesuffix("/")
        source = replace(
            file,
            label=clip.get("label") or None,
            split=clip.get("split") or (find_split_word(file.path.stem) if label_path else None),
            subject=clip.get("subject") or None,
            label_path=label_path,
        )
        if len(names) > 1:
            source = replace(
                source,
                name=recording if has_unique_names else f"{recording}/{index}",
                entry_index=index,
                recording=recording if is_continuous and not has_unique_names else None,
            )
        sources.append(source)
    return sources


def join_sources(sources: Iterable[Source]) -> Iterator[Source]:
    """Replace the clips of each table by its recordings, which may have several labels."""
    for _, group in groupby(sources, lambda source: source.path):
        clips = list(group)
        if clips[0].entry_index is None or clips[0].path.suffix.lower() not in SUFFIXES:
            yield from clips
            continue
        table = _load_table(clips[0].path)
        clip_by_row = {rows[0]: clip for rows, clip in zip(table.clips, clips, strict=True)}
        for index, rows in enumerate(table.recordings):
            clip = replace(clip_by_row[rows[0]], entry_index=index, label=None, is_uncut=True)
            if len(table.recordings) == 1:
                clip = replace(clip, name=clip.name.rpartition("/")[0], entry_index=None)
            yield clip


@cache_last_file
def _load_table(path: Path) -> _Table:
    file = open_cells(path)
    columns = find_columns(file.head_rows)
    value_columns = columns.list_value_columns()
    role_columns = [column for group in columns.roles.values() for column in group]
    values, texts = file.read_columns(columns.first_row, value_columns, role_columns)
    # Without an identifying column, a row of empty cells between others is a frame.
    rows = np.flatnonzero(~np.isnan(values).all(1) | (texts != "").any(1))
    if not len(rows):
        raise ValueError("it has no rows of numbers")
    selection = rows if role_columns else slice(rows[-1] + 1)
    values = values[selection]
    cells_by_column = dict(zip(role_columns, map(normalize_cells, texts[selection].T), strict=True))
    cells, used_columns = _assign_roles(columns, cells_by_column)
    if "label" not in cells and (label_path := find_label_file(path)):
        cells |= _read_window_labels(label_path, len(values))
    used_columns.update(value_columns)
    unused_columns = [column for column in range(len(columns.titles)) if column not in used_columns]
    clips = split_clips(cells, len(values))
    if (
        not (columns.is_long or columns.unnamed)
        and cells.keys().isdisjoint(("frame", "time", "person"))
        and has_interleaved_people(values[clips[0]])
    ):
        # Reading is repeated, because few tables need their unused columns.
        texts = file.read_columns(columns.first_row, value_columns, unused_columns)[1][selection]
        role, index = _find_interleaving_column(values[clips[0]], texts[clips[0]])
        cells[role] = normalize_cells(texts[:, index])
        del unused_columns[index]
    unused_titles = [columns.titles[column] for column in unused_columns if columns.titles[column]]
    return _Table(columns, values, cells, unused_titles, clips, join_label_runs(clips, cells))


def _find_interleaving_column(values: np.ndarray, texts: np.ndarray) -> tuple[str, int]:
    """Return the role and the index of the first column of `texts` that separates the people."""
    for index, cells in enumerate(texts.T):
        if role := infer_interleaving_role(values, cells):
            return role, index
    raise ValueError('its rows alternate between people; add a "frame" or a "person" column')


def _assign_roles(
    columns: Columns, cells_by_column: dict[int, np.ndarray]
) -> tuple[CellsByRole, set[int]]:
    """Return the cells of each role, and the indices of the columns that they come from."""
    roles = {role: group[:1] for role, group in columns.roles.items() if role != "clip"}
    for column in roles.get("label", []):
        if not is_label_column(columns.titles[column], cells_by_column[column]):
            del roles["label"]
    cells = {role: cells_by_column[group[0]] for role, group in roles.items()}
    counters = cells.get("frame", cells.get("time"))
    for column in columns.roles.get("clip", []):
        names = cells_by_column[column]
        if is_clip_column(names, counters):
            cells["clip"] = cells["clip"] + "/" + names if "clip" in cells else names
            roles.setdefault("clip", []).append(column)
    if "subject" in cells and "person" not in cells:
        is_boundary = cells["subject"][1:] != cells["subject"][:-1]
        is_simultaneous = (
            counters is not None and (counters[1:] == counters[:-1])[is_boundary].any()
        )
        if is_simultaneous or is_boundary.any() and not {"clip", "label"} & cells.keys():
            cells["person"] = cells.pop("subject")
    elif (
        {"person", "label"} <= cells.keys()
        and cells.keys().isdisjoint(("subject", "clip"))
        and split_words(columns.titles[roles["person"][0]])[0] == "person"
        and has_successive_people(cells)
    ):
        cells["subject"] = cells.pop("person")
    return cells, {column for group in roles.values() for column in group}


def _read_window_labels(label_path: Path, row_count: int) -> CellsByRole:
    """Apply a label for each row, or for each of equally long windows stacked in the table."""
    labels = np.array(load_labels(label_path)[0], object)
    window_length, remainder = divmod(row_count, len(labels))
    if remainder:
        raise ValueError(
            f"its {row_count:,} rows are not a multiple of the {len(labels):,} labels "
            f"in {label_path.name}"
        )
    cells = {"label": labels.repeat(window_length)}
    if window_length > 1:
        cells["clip"] = np.arange(len(labels)).astype(str).astype(object).repeat(window_length)
    return cells


def read_detections(source: Source, layout: Layout | None) -> Detections:
    table = _load_table(source.path)
    row_groups = table.recordings if source.is_uncut else table.clips
    columns, rows = table.columns, row_groups[source.entry_index or 0]
    values = table.values[rows]
    cells = {role: column[rows] for role, column in table.cells.items()}
    if columns.unnamed:
        values = _remove_counter_columns(source, values, cells, layout)
    detections = _assign_frames(source, values, cells, columns)
    if columns.unnamed:
        poses, detections.layout, notes = split_rows(source, values, layout)
        detections.poses = poses
        detections.notes += notes
    else:
        _assign_joints(source, detections, cells, columns, layout)
    detections.notes += describe_unused("column", table.unused_titles)
    detections = detections.select_poses(np.flatnonzero(~np.isnan(detections.poses).all((1, 2))))
    _check_person_ids(source, detections)
    return detections.select_poses(detections.frames.argsort(kind="stable"))


def _remove_counter_columns(
    source: Source, values: np.ndarray, cells: CellsByRole, layout: Layout | None
) -> np.ndarray:
    """Remove up to two leading counters from unnamed columns. The first is the frame number."""
    width = values.shape[1]
    count = next((count for count in range(3) if find_row_shape(width - count, layout)), 0)
    if not count:
        return values
    counters, values = values[:, :count], values[:, count:]
    steps = np.diff(counters, axis=0)
    if (
        (steps < 0).any()
        or (steps[:, 0] == 0).any()
        and not has_several_people(values, counters[:, 0])
    ):
        raise InputError(
            f"{source}: its first column does not increase, so it may be a frame number or a "
            'class; add a header row, such as "label,x0,y0,x1,y1,..." or "frame,x0,y0,x1,y1,..."'
        )
    cells.setdefault("frame", counters[:, 0].astype(str).astype(object))
    return values


def _assign_frames(
    source: Source, values: np.ndarray, cells: CellsByRole, columns: Columns
) -> Detections:
    """Return detections with one entry for each row."""
    ids = factorize(cells["person"])[0] if "person" in cells else None
    times = parse_times(cells["time"]) if "time" in cells else None
    frame_numbers = parse_numbers(cells["frame"], "a frame number") if "frame" in cells else None
    if frame_numbers is not None:
        frames = compute_frame_indices(source, frame_numbers)
    elif "frame" in cells:  # image file names
        frames = _rank_cells(cells["frame"])
    elif times is not None and (
        columns.is_long or ids is not None or has_several_people(values, times)
    ):
        frames = np.unique(times, return_inverse=True)[1]
    elif "time" in cells and (columns.is_long or ids is not None):
        if parse_numbers(cells["time"], "a time") is not None or "" in cells["time"]:
            raise ValueError("a time is missing, and there is no frame column")
        frames = _rank_cells(cells["time"])
    elif columns.is_long:
        raise ValueError('it has a row for each joint, but no "frame" column')
    else:
        frames = np.arange(len(values))
        for person_rows in group_indices_by_value(ids) if ids is not None else []:
            frames[person_rows] = range(len(person_rows))
    if ids is not None and not columns.is_long:
        is_unknown = np.isin(cells["person"], ["", "-1"]) & ~np.isnan(values).all(1)
        ids = None if is_unknown.any() else ids
    detections = Detections(values, frames, int(frames.max()) + 1, ids)
    if frame_numbers is not None:
        detections.set_frame_origin(frame_numbers, first_number=int(frame_numbers.min() == 1))
    if "time" in cells:
        _assign_timestamps(detections, times, columns.titles[columns.roles["time"][0]])
    return detections


def _rank_cells(cells: np.ndarray) -> np.ndarray:
    indices, texts = factorize(cells)
    order = sorted(range(len(texts)), key=lambda index: get_natural_sort_key(texts[index]))
    return np.argsort(order)[indices]


def _assign_timestamps(detections: Detections, times: np.ndarray | None, title: str) -> None:
    frames, first_rows = np.unique(detections.frames, return_index=True)
    if len(frames) < 2:
        return
    if times is None or (np.diff(times[first_rows]) <= 0).any():
        detections.notes.append(f"did not use the column {title!r}: its times do not increase")
        return
    times = times[first_rows] - times[first_rows[0]]
    if unit := infer_time_unit(title, times):
        detections.timestamps = np.full(detections.frame_count, np.nan)
        detections.timestamps[frames] = times * unit
    elif detections.frame_count == len(frames):
        frame_indices = compute_frame_indices(title, times)
        detections.frames = frame_indices[detections.frames]
        detections.frame_count = int(frame_indices[-1]) + 1


def _assign_joints(
    source: Source,
    detections: Detections,
    cells: CellsByRole,
    columns: Columns,
    layout: Layout | None,
) -> None:
    """Convert the rows of `detections` to poses in the layout's joint order, in place."""
    joints = columns.people[0]
    present_channels = {channel for channels in joints.values() for channel in channels}
    channels = [channel for channel in ("x", "y", "z", "score") if channel in present_channels]
    value_indices = {column: index for index, column in enumerate(columns.list_value_columns())}
    indices = np.array(
        [
            [
                [value_indices.get(person[name].get(key, -1), -1) for key in channels]
                for name in joints
            ]
            for person in columns.people
        ]
    )
    poses = np.pad(detections.poses, ((0, 0), (0, 1)))[:, indices].reshape(-1, *indices.shape[1:])
    if len(indices) > 1:
        detections.ids = np.tile(np.arange(len(indices)), len(detections.frames))
        detections.frames = detections.frames.repeat(len(indices))
    names = list(joints)
    if columns.is_long:
        names, poses = _gather_joints(source, detections, poses[:, 0], cells)
    order, detections.layout = order_joints(source, names, layout, allow_gaps=columns.is_long)
    check_limit(source, "values in a clip", len(poses) * len(order) * len(channels), MAX_VALUES)
    detections.poses = poses[:, order]
    detections.poses[:, np.equal(order, -1)] = np.nan
    detections.dims = 2 + ("z" in channels)
    has_hands = bool(detections.layout and detections.layout.name.endswith("_hands"))
    if has_hands and "score" in channels:
        fill_hand_scores(detections.poses)
    for index in [] if columns.is_long else set(order) - {-1}:
        if (
            missing := present_channels
            - joints[names[index]].keys()
            - ({"score"} if has_hands else set())
        ):
            raise ValueError(f"joint {names[index]!r} has no {min(missing)} column")
    unused_indices = sorted(set(range(len(names))) - set(order))
    detections.notes += describe_unused("joint", [names[index] for index in unused_indices])


def _gather_joints(
    source: Source, detections: Detections, values: np.ndarray, cells: CellsByRole
) -> tuple[list[str], np.ndarray]:
    """Return the joint names of a long table in the file's order, and its poses. Set the frames
    and ids of `detections` to those of the poses. A joint without a row is missing."""
    joint_cells = cells["joint"]
    if "part" in cells and len(factorize(cells["part"])[1]) > 1:
        joint_cells = cells["part"] + " " + joint_cells
    rows = np.flatnonzero(cells["joint"] != "")
    ids = np.zeros(len(values), int) if detections.ids is None else detections.ids
    id_count = ids.max() + 1
    pose_keys, pose_indices = np.unique(
        (detections.frames * id_count + ids)[rows], return_inverse=True
    )
    if not len(rows):
        raise ValueError('its "joint" column is empty')
    # The most complete pose gives the order, because others may omit joints.
    order = np.argsort(pose_indices != np.bincount(pose_indices).argmax(), kind="stable")
    rows, pose_indices = rows[order], pose_indices[order]
    joint_indices, names = factorize(joint_cells[rows])
    check_limit(source, "joints", len(names), MAX_JOINTS)
    if len(np.unique(pose_indices * len(names) + joint_indices)) < len(rows):
        raise InputError(
            f'{source}: a joint occurs twice in one frame; add a "person" column or, '
            f"{MULTIPLE_CLIPS_HINT}"
        )
    shape = (len(pose_keys), len(names), values.shape[1])
    check_limit(source, "values in a clip", int(np.prod(shape)), MAX_VALUES)
    poses = np.full(shape, np.nan)
    poses[pose_indices, joint_indices] = values[rows]
    detections.frames, detections.ids = np.divmod(pose_keys, id_count)
    return list(names), poses


def _check_person_ids(source: Source, detections: Detections) -> None:
    frames = detections.frames
    if len(np.unique(frames)) == len(frames):
        if detections.ids is None:
            detections.ids = np.zeros(len(frames), int)
        return
    if detections.ids is None:
        has_repeated_frames = np.diff(frames).min() < 0
    else:
        has_repeated_frames = len(np.unique([frames, detections.ids], axis=1).T) < len(frames)
    if has_repeated_frames:
        raise InputError(f"{source}: its frame numbers repeat; {MULTIPLE_CLIPS_HINT}")
