"""Writing files without losing any: atomic replacement, and outputs that are not inputs."""

import csv
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mmskel_plugin.errors import InputError

STAGING_PREFIX = ".partial-"
LOCK_NAME = ".mmskel.lock"
_BACKUP_SUFFIX = ".old"
_LOCK_GRACE_SECONDS = 60  # an empty staging directory this new may be about to be locked


def check_output(output: str | Path | None, inputs: Iterable[str | Path | None]) -> None:
    """Refuse an existing `output` that is, contains or lies in one of `inputs`, links included."""
    if output is None or not Path(output).exists():
        return
    resolved_output = Path(output).resolve()
    for path in map(Path, filter(None, inputs)):
        if path.exists() and (
            path.samefile(output)
            or resolved_output.is_relative_to(path.resolve())
            or path.resolve().is_relative_to(resolved_output)
        ):
            raise InputError(f"{output}: writing it would overwrite the input {path}")


def list_model_files(model: str | Path) -> list[Path]:
    """Return the `check_output` inputs of a model file or a work directory."""
    path = Path(model)
    if not path.is_dir() and path.suffix != ".pth":
        return [path]
    directory = path if path.is_dir() else path.parent
    return [*directory.glob("*.pth"), *directory.glob("*.py"), *directory.glob("last_checkpoint")]


@contextmanager
def write_atomically(target: str | Path) -> Iterator[Path]:
    """Yield a staging path for a file or directory; on success, rename it to `target`."""
    from filelock import FileLock  # slow to import

    target = Path(target).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    recover_interrupted_writes(target.parent)
    staging_directory = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=target.parent))
    staged_path = staging_directory / target.name
    try:
        with FileLock(staging_directory / LOCK_NAME):
            (staging_directory / f"{LOCK_NAME}.held").touch()  # ends the grace period
            yield staged_path
            for path in staged_path.iterdir() if staged_path.is_dir() else [staged_path]:
                if path.is_file():
                    with path.open("rb+") as file:
                        os.fsync(file.fileno())
            if staged_path.is_dir() and target.is_dir():  # rename cannot replace a directory
                target.rename(staging_directory / f"{target.name}{_BACKUP_SUFFIX}")
            staged_path.replace(target)
    finally:
        _discard_staging_directory(staging_directory)


def recover_interrupted_writes(directory: Path) -> None:
    """Delete the staging directories of killed processes, and restore what they had moved aside."""
    from filelock import FileLock

    for staging_directory in directory.glob(f"{STAGING_PREFIX}*/"):
        # Timeout, an OSError, means that its writer is alive.
        with suppress(OSError):
            age = time.time() - staging_directory.stat().st_mtime
            if age > _LOCK_GRACE_SECONDS or set(os.listdir(staging_directory)) - {LOCK_NAME}:
                with FileLock(staging_directory / LOCK_NAME, blocking=False):
                    _discard_staging_directory(staging_directory)


def _discard_staging_directory(staging_directory: Path) -> None:
    for backup in staging_directory.glob(f"*{_BACKUP_SUFFIX}/"):
        # While the staged copy exists, the second rename has not happened.
        if backup.with_suffix("").exists():
            backup.rename(staging_directory.with_name(backup.stem))
    shutil.rmtree(staging_directory, ignore_errors=True)


def write_csv(
    target: str | Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]
) -> None:
    """Write atomically. Strings that a spreadsheet would evaluate get a leading apostrophe."""

    def escape_formula(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    with write_atomically(target) as path, path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(escape_formula, columns))
        writer.writerows([escape_formula(row.get(column)) for column in columns] for row in rows)
