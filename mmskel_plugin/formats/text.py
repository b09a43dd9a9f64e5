"""Size-limited reading of text and JSON, and conversion of parse errors to InputError."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from mmskel_plugin.errors import MAX_TEXT_BYTES, InputError, check_limit

_PARSE_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


@contextmanager
def wrap_parse_errors(path: object, content_type: str) -> Iterator[None]:
    """Re-raise parse and I/O errors as an InputError that names `path` and `content_type`."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: it is not UTF-8 text; save it as UTF-8") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: it is truncated, or is not JSON: {error}") from error
    except KeyError as error:
        raise InputError(
            f"{path}: cannot be read as {content_type}: missing key {error}"
        ) from error
    except MemoryError as error:
        raise InputError(f"{path}: out of memory while reading it") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except _PARSE_ERRORS as error:
        raise InputError(f"{path}: cannot be read as {content_type}: {error}") from error


def read_lines(path: Path) -> list[str]:
    """Return the non-blank lines."""
    return list(filter(str.strip, read_text(path).split("\n")))


def read_text(path: Path) -> str:
    _check_file_size(path)
    return path.read_text(encoding="utf-8-sig")


def iterate_lines(path: Path) -> Iterator[str]:
    _check_file_size(path)
    with path.open(encoding="utf-8-sig") as file:
        yield from file


def cache_last_file[T](load: Callable[[Path], T]) -> Callable[[Path], T]:
    """Cache the latest result of `load` until its file changes, for files with several clips."""
    load_cached = lru_cache(maxsize=1)(lambda path, *file_identity: load(path))

    def load_current(path: Path) -> T:
        status = path.stat()
        return load_cached(path, status.st_ino, status.st_mtime_ns, status.st_size)

    return load_current


def read_bytes(path: Path) -> bytes:
    _check_file_size(path)
    return path.read_bytes()


def read_json(path: Path) -> Any:
    return json.loads(read_bytes(path))  # unlike orjson, json accepts NaN


def _check_file_size(path: Path) -> None:
    size = path.stat().st_size
    check_limit(path, "bytes", size, MAX_TEXT_BYTES)
    if not size:
        raise InputError(f"{path}: the file is empty")


def format_count(count: int | np.integer, noun: str) -> str:
    """Format a count with its noun: 1 clip, 2,000 clips, 3 classes."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def format_examples(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:3])) + (", ..." if len(names) > 3 else "")


def describe_unused(noun: str, names: Sequence[str]) -> list[str]:
    """Return a note that lists `names`, or no note if there are none."""
    listed = ", ".join(name[:40] for name in names[:10]) + (", ..." if len(names) > 10 else "")
    return [f"did not use {format_count(len(names), noun)}: {listed}"] if names else []
