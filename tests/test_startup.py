"""The shortened start-up neither loses a user's output nor prints warnings."""

import subprocess
import sys

import numpy as np
import pytest

from mmskel_plugin.datasets.store import open_data
from tests.test_stored_files import STORED, STORED_CLIPS

PREDICT_PROGRAM = """
import gc, sys, mmskel_command
assert mmskel_command.main() == 0
print(gc.isenabled(), gc.get_freeze_count() > 10_000, "scipy.sparse" in sys.modules)
"""
TRITON_PROGRAM = """
import gc, mmskel_command
from mmskel_plugin.cli.startup import freeze_imported_objects
with freeze_imported_objects(False):
    import triton
print(gc.isenabled(), gc.get_freeze_count() > 10_000)
"""


def run_program(program, directory, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)


def test_predict_freezes_its_imports_and_skips_scipy(trained, generated, tmp_path):
    person = open_data(generated)[0].keypoints[:1]
    np.save(tmp_path / "clip.npy", np.concatenate([person, person + np.array([2, 0, 0])]))
    result = run_program(PREDICT_PROGRAM, tmp_path, "predict", trained, "clip.npy")
    assert result.stdout.splitlines()[-1] == "True True False"


@pytest.mark.parametrize("prefix", ["", "import sys; sys.modules['mmaction'] = None"])
def test_user_module_flushes_its_open_file(prefix, tmp_path):
    (tmp_path / "user_module.py").write_text(
        "log = open('user.log', 'w')\ndef write_line(): log.write('line')\nwrite_line()\n"
    )
    np.save(tmp_path / "clip.npy", STORED_CLIPS[0])
    arguments = "predict", STORED / "litegcn_v1.onnx", "clip.npy", "--import", "user_module"
    result = run_program(prefix + PREDICT_PROGRAM, tmp_path, *arguments)
    assert result.stdout.splitlines()[-1].split()[:2] == ["True", "False"]
    assert (tmp_path / "user.log").read_text() == "line"


def test_triton_reports_no_leaks(tmp_path):
    pytest.importorskip("triton")
    result = run_program(TRITON_PROGRAM, tmp_path)
    assert (result.stdout, result.stderr) == ("True True\n", "")
