"""Finding the recordings under a path."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.text import wrap_parse_errors

# Video name, frame number, suffix. OpenPose appends the index of each camera after the first.
_FRAME_FILE_PATTERN = re.compile(r"(.*?)(\d{12}(?=_keypoints_\d+\D*$)|\d+(?=\D*$))(.*)")


@dataclass(frozen=True, slots=True)
class Source:
    """One recording: a file, a directory's frame files, or an entry of a file."""

    name: str
    path: Path
    directory_names: tuple[str, ...] = ()  # from the root down to the files
    frame_files: tuple[str, ...] = ()
    entry_index: int | None = None  # if the file holds several recordings
    is_uncut: bool = False  # `entry_index` counts a table's recordings, not its labelled clips
    array_name: str | None = None  # in a .npz file
    # What the file itself, or its companion `label_path`, states about this recording:
    label: str | None = None
    split: str | None = None  # as spelled in the file
    subject: str | None = None
    recording: str | None = None  # shared by the camera views or parts of one recording
    label_path: Path | None = None
    error: str | None = None  # why the file's recordings could not be listed; reading raises it

    def __str__(self) -> str:
        if self.frame_files:
            return f"{self.path / self.frame_files[0]} and its other frames"
        return str(self.path) if self.entry_index is None else f"{self.path}, clip {self.name!r}"


def get_natural_sort_key(text: str) -> tuple[list[Any], str]:
    """Return a key that sorts "2" before "10"."""
    parts = re.split(r"(\d{1,30})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], text


def normalize_name(text: str) -> str:
    """Normalize to NFC (macOS uses NFD), escape undecodable bytes and collapse whitespace."""
    text = unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())
    return " ".join(text.split())


def get_video_name(frame_file: str) -> str:
    """Return the part of the file name before the frame number."""
    match = _FRAME_FILE_PATTERN.fullmatch(frame_file)
    return normalize_name(match[1].rstrip("_-. ")) if match else ""


def get_frame_number(frame_file: str) -> float:
    match = _FRAME_FILE_PATTERN.fullmatch(frame_file)
    assert match
    return float(match[2])


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def walk_directories(
    root: Path, ignored: list[Path]
) -> Iterator[tuple[Path, tuple[str, ...], list[str]]]:
    """Yield each directory, its path parts below `root`, and its file names. Hidden paths are
    appended to `ignored`."""
    if not root.exists():
        raise InputError(f"{root}: no such file or directory")
    if not root.is_dir():
        yield root.parent, (), [root.name]
        return
    visited = set()
    for directory, subdirectories, files in os.walk(
        root, onerror=_raise_input_error, followlinks=True
    ):
        current = Path(directory)
        visited.add(current.resolve())
        ignored += [current / name for name in subdirectories + files if _is_hidden(name)]
        unvisited = (name for name in subdirectories if (current / name).resolve() not in visited)
        subdirectories[:] = sorted(
            (name for name in unvisited if not _is_hidden(name)), key=get_natural_sort_key
        )
        directory_names = tuple(map(normalize_name, current.relative_to(root).parts))
        yield (
            current,
            directory_names,
            sorted((name for name in files if not _is_hidden(name)), key=get_natural_sort_key),
        )


def _raise_input_error(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")


def list_file_sources(
    directory: Path, directory_names: tuple[str, ...], files: Sequence[str]
) -> list[Source]:
    stems = (normalize_name(file.rpartition(".")[0] or file) for file in files)
    return [
        Source("/".join((*directory_names, stem)), directory / file, directory_names)
        for stem, file in zip(stems, files, strict=True)
    ]


def list_series_sources(
    directory: Path,
    directory_names: tuple[str, ...],
    files: Sequence[str],
    is_recording: Callable[[Path], bool] | None = None,
) -> list[Source]:
    """Files whose names differ only in their last number are the frames of one recording.

    For a format in which clip_1 and clip_2 may also be two recordings, `is_recording` decides by
    the content of the first files.
    """
    series: dict[tuple[str, str], list[str]] = {}
    for file in files:
        if match := _FRAME_FILE_PATTERN.fullmatch(file):
            series.setdefault((match[1], match[3].lower()), []).append(file)
    if is_recording:
        series = {
            key: frames
            for key, frames in series.items()
            if len(frames) > 1
            and _are_frames([directory / file for file in frames[:3]], is_recording)
        }
    view_counts = Counter(prefix for prefix, suffix in series if suffix.startswith("_keypoints"))
    sources = []
    for (prefix, suffix), frames in series.items():
        video_names = [get_video_name(frames[0]) or "frames"] if len(series) > 1 else []
        name = "/".join((*directory_names, *video_names)) or normalize_name(
            directory.resolve().name
        )
        source = Source(name, directory, directory_names, tuple(frames))
        if view_counts[prefix] > 1:
            view_index = "".join(filter(str.isdecimal, suffix)) or "0"
            source = replace(source, name=f"{name}_view{view_index}", recording=name)
        sources.append(source)
    frame_files = {file for frames in series.values() for file in frames}
    other_files = [file for file in files if file not in frame_files]
    return sources + list_file_sources(directory, directory_names, other_files)


def _are_frames(paths: Sequence[Path], is_recording: Callable[[Path], bool]) -> bool:
    """Return whether some file is a valid frame and none is a recording."""
    results = []
    for path in paths:
        with suppress(InputError), wrap_parse_errors(path, "keypoints"):  # reported when it is read
            results.append(is_recording(path))
    return bool(results) and not any(results)


def expand_sources(
    sources: Sequence[Source], content_type: str, list_clips: Callable[[Source], list[Source]]
) -> list[Source]:
    """Replace each file by its clips. A file that cannot be listed keeps its error message."""
    clips = []
    for source in sources:
        try:
            with wrap_parse_errors(source, content_type):
                clips += list_clips(source)
        except InputError as error:
            clips.append(replace(source, error=str(error)))
    return clips
