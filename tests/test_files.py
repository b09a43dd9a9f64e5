"""Atomic replacement survives interrupts and kills, and an output never replaces an input."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from mmskel_plugin.errors import InputError
from mmskel_plugin.files import check_output, recover_interrupted_writes, write_atomically

KILLED_WRITER = """
import os, pathlib, sys, mmskel_command
from mmskel_plugin.files import write_atomically
pathlib.Path.replace = lambda *_: os._exit(9)
with write_atomically(sys.argv[1]) as path:
    path.mkdir()
    (path / "content").write_text("new")
"""


def write_directory(target, text):
    with write_atomically(target) as path:
        path.mkdir()
        (path / "content").write_text(text)


def test_interrupt_between_renames_keeps_old_directory(tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    write_directory(tmp_path / "my.data", "old")
    monkeypatch.setattr(Path, "replace", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_directory(tmp_path / "my.data", "new")
    assert os.listdir(tmp_path) == ["my.data"]
    assert (tmp_path / "my.data/content").read_text() == "old"


def test_next_write_restores_and_cleans_after_kill(tmp_path):
    write_directory(tmp_path / "data", "old")
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "data"]).returncode == 9
    assert not (tmp_path / "data").exists()
    write_directory(tmp_path / "other", "other")
    assert sorted(os.listdir(tmp_path)) == ["data", "other"]
    assert (tmp_path / "data/content").read_text() == "old"


def test_recovery_skips_active_writer(tmp_path):
    with write_atomically(tmp_path / "file") as path:
        path.write_text("text")
        recover_interrupted_writes(tmp_path)
    assert (tmp_path / "file").read_text() == "text"


@pytest.mark.parametrize("output", ["data/content", "data", "symlink", "hardlink", "."])
def test_check_output_refuses_input(tmp_path, output):
    write_directory(tmp_path / "data", "text")
    (tmp_path / "symlink").symlink_to(tmp_path / "data/content")
    (tmp_path / "hardlink").hardlink_to(tmp_path / "data/content")
    with pytest.raises(InputError, match="would overwrite the input"):
        check_output(tmp_path / output, [None, tmp_path / "data/content"])
    check_output(tmp_path / "data/new", [tmp_path / "data"])
    with pytest.raises(InputError, match="would overwrite the input"):
        check_output(tmp_path / "symlink", [tmp_path / "data"])
