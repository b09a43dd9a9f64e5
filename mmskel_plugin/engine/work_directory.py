"""A run's work directory: one run at a time, and no file of the user's overwritten."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine.config import Config
from mmengine.dist import broadcast_object_list, is_main_process, master_only
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from mmskel_plugin.engine.checkpoints import list_checkpoints
from mmskel_plugin.errors import InputError
from mmskel_plugin.files import LOCK_NAME, check_output, write_atomically

_NUMBERED_CHECKPOINT_PATTERN = re.compile(r"(?:best_.*_)?(epoch|iter)_(\d+)\.pth")


@contextmanager
def lock_work_directory(directory: str | Path) -> Iterator[None]:
    """The operating system releases the lock of a killed process."""
    path = Path(directory) / LOCK_NAME
    lock, is_busy = FileLock(path, blocking=False), [False]
    if is_main_process():
        try:
            lock.acquire()
        except Timeout:
            is_busy = [True]
    broadcast_object_list(is_busy)
    if is_busy[0]:
        raise InputError(f"{directory}: another run is training in it; choose another --work-dir")
    try:
        yield
    finally:
        if lock.is_locked:
            path.unlink(missing_ok=True)
            lock.release()


class WorkDirHook(Hook):
    """Once a run has passed its checks, makes the work directory describe this run."""

    @master_only
    def before_train(self, runner: Runner) -> None:
        _save_resolved_config(runner)
        if runner._resume:
            _move_abandoned_checkpoints(runner, Path(runner._load_from or "").resolve())
            # CheckpointHook deletes the previous best checkpoint, which may be another run's.
            for key, value in runner.message_hub.runtime_info.items():
                if key.startswith("best_ckpt"):
                    runner.message_hub.update_info(key, _rebase_path(runner, value))


def _rebase_path(runner: Runner, path: str) -> str:
    hooks = (hook for hook in runner.hooks if isinstance(hook, CheckpointHook) and hook.out_dir)
    has_own_directory = any(hook.out_dir != runner.work_dir for hook in hooks)
    return path if has_own_directory else str(Path(runner.work_dir) / Path(path).name)


def _save_resolved_config(runner: Runner) -> None:
    """Replace only a file that an earlier run wrote and that nobody has edited."""
    settings = runner.cfg.to_dict()
    if settings.pop("resume", False):  # MMAction2's test.py would try to resume too
        settings["load_from"] = None
    source = runner.cfg.filename
    path = Path(runner.work_dir) / f"{Path(source or 'config').stem}.py"
    if not runner._resume and not _is_replaceable(path):
        check_output(path, [source])
    while not _is_replaceable(path):
        path = path.with_stem(f"{path.stem}_resolved")
    text = Config(settings, format_python_code=False).pretty_text  # yapf would take a second
    with write_atomically(path) as staged_path:
        staged_path.write_text(f"{_format_header(text)}\n{text}", encoding="utf-8")


def _format_header(text: str) -> str:
    return f"# Resolved by mmskel. Checksum: {hashlib.sha256(text.encode()).hexdigest()[:16]}"


def _is_replaceable(path: Path) -> bool:
    if not path.exists():
        return True
    header, _, text = path.read_text(encoding="utf-8", errors="replace").partition("\n")
    return header == _format_header(text) and not path.is_symlink()


def _move_abandoned_checkpoints(runner: Runner, resumed_path: Path) -> None:
    """Make the resumed state the directory's last checkpoint, and keep what it supersedes."""
    directory = Path(runner.work_dir).resolve()
    steps = {"epoch": runner.epoch, "iter": runner.iter}
    abandoned_paths = [
        path
        for path in directory.iterdir()
        if (match := _NUMBERED_CHECKPOINT_PATTERN.fullmatch(path.name))
        and path.resolve() != resumed_path
        and (resumed_path.parent != directory or int(match[2]) > steps[match[1]])
    ]
    if abandoned_paths:
        archive = Path(tempfile.mkdtemp(prefix="abandoned_", dir=directory))
        shutil.copymode(directory, archive)
        for path in abandoned_paths:
            path.rename(archive / path.name)
        runner.logger.warning(f"Moved the abandoned run's checkpoints to {archive}.")
    hooks = (hook for hook in runner.hooks if isinstance(hook, CheckpointHook))
    unit = "epoch" if all(hook.by_epoch for hook in hooks) else "iter"
    last_path = directory / f"{unit}_{steps[unit]}.pth"
    if last_path not in list_checkpoints(directory):
        with write_atomically(last_path) as staged_path:
            shutil.copyfile(resumed_path, staged_path)
    with write_atomically(directory / "last_checkpoint") as staged_path:  # MMEngine's pointer
        staged_path.write_text(str(last_path), encoding="utf-8")
