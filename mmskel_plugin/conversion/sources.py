"""Selecting the recordings to convert, and matching them to names in user-supplied lists."""

from collections.abc import Collection, Iterator
from pathlib import Path

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.catalog import find_sources
from mmskel_plugin.formats.sources import Source, get_video_name, normalize_name
from mmskel_plugin.formats.text import format_count, read_lines, wrap_parse_errors


def select_sources(
    format: str, root: Path, exclude: Collection[Path], skip_file: Path | None
) -> tuple[list[Source], list[str]]:
    """Return the recordings under `root` that `skip_file` does not list, and notes for the user."""
    notes = []
    sources, ignored = find_sources(format, root, exclude)
    if ignored:
        names = ", ".join(map(str, ignored[:10])) + (", ..." if len(ignored) > 10 else "")
        notes.append(f"ignored {format_count(len(ignored), 'hidden or other file')}: {names}")
    if skip_file:
        with wrap_parse_errors(skip_file, "a list of names"):
            skipped_names = set(map(normalize_name, read_lines(skip_file)))
        kept = [source for source in sources if skipped_names.isdisjoint(iterate_aliases(source))]
        skipped_count = len(sources) - len(kept)
        notes.append(f"skipped {format_count(skipped_count, 'recording')} that {skip_file} lists")
        sources = kept
    if not sources:
        raise InputError(f"{root}: {skip_file} lists all of its recordings")
    return sources, notes


def iterate_aliases(source: Source) -> Iterator[str]:
    """Yield the names by which a list may refer to `source`: every trailing part of its path,
    with and without the file extension, and the video name of its frame files."""
    parts = source.name.split("/")
    if source.frame_files:
        yield get_video_name(source.frame_files[0])
    for start in range(len(parts)):
        yield "/".join(parts[start:])
        if not source.frame_files:
            yield "/".join(parts[start:]) + source.path.suffix
