"""Random sequences of a user's commands, some of them killed, leak no clip and lose no file."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.engine.checkpoints import Checkpoint, list_checkpoints
from mmskel_plugin.evaluation.scores import Scores
from tests.helpers import generate_random_clips, run_train_command

KILLED = 137
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


def run_until_killed(command, rename_count):
    """Run `command` in a child that dies, with no cleanup, before its `rename_count`-th rename."""
    if rename_count is None:
        return command()
    if (pid := os.fork()) == 0:
        replace, calls = Path.replace, iter(range(rename_count))
        Path.replace = lambda *paths: (
            os._exit(KILLED) if next(calls, None) is None else replace(*paths)
        )
        status = 2
        try:
            status = command()
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class Workflow(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.temporary_directory = tempfile.TemporaryDirectory()
        self.root = Path(self.temporary_directory.name)
        self.data, self.model = self.root / "data", self.root / "model"
        self.user_files, self.clip_names, self.trained_names = {}, set(), set()

    def teardown(self):
        self.temporary_directory.cleanup()

    @initialize()
    def create_project(self):
        self.model.mkdir()
        self.write_user_file(self.model / "litegcn_custom.py", b"# the user's own config")
        for index in range(12):
            self.add_clip("ab"[index % 2])
        self.convert_clips(0, None)
        self.train_model(None)

    def write_user_file(self, path, content):
        path.write_bytes(content)
        self.user_files[path] = content

    @rule(label=st.sampled_from("ab"))
    def add_clip(self, label):
        index = len(self.user_files)
        path = self.root / "clips" / label / f"{index}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, generate_random_clips([(1, 6)], seed=index)[0])
        self.write_user_file(path, path.read_bytes())

    @rule(seed=st.integers(0, 3), kill_at=st.none() | st.just(0))
    def convert_clips(self, seed, kill_at):
        arguments = ["convert", "npy", self.root / "clips", "--out", self.data, "--layout=sbu"]
        arguments += ["--jobs=1", f"--seed={seed}"]
        status = run_until_killed(lambda: main(list(map(str, arguments))), kill_at)
        assert status == (0 if kill_at is None else KILLED)
        if status == 0:
            paths = (path for path in self.user_files if path.suffix == ".npy")
            self.clip_names = {f"{path.parent.name}/{path.stem}" for path in paths}

    @rule(kill_at=st.none() | st.integers(0, 3))
    def train_model(self, kill_at):
        """Start or resume. A resume on changed training data is refused."""
        store, saved = open_data(self.data), list_checkpoints(self.model)
        names = {name.decode() for name in store.names[store.split("train")]}
        flags = ["--resume", f"--epochs={int(saved[-1].stem[6:]) + 1 if saved else 1}"]
        status = run_until_killed(lambda: run_train_command(self.data, self.model, *flags), kill_at)
        assert status in ((1,) if saved and names != self.trained_names else (0, KILLED))
        if not saved:
            self.trained_names = names

    @precondition(lambda self: list_checkpoints(self.model))
    @rule(seed=st.integers(0, 3))
    def test_on_other_split(self, seed):
        data, dump = self.root / f"data{seed}", self.root / "dump.npz"
        arguments = [self.root / "clips", "--out", data, "--layout=sbu", f"--seed={seed}"]
        assert main(["convert", "npy", *map(str, arguments), "--test-share=0.5", "--jobs=1"]) == 0
        store = open_data(data)
        expected = {n.decode() for n in store.names[store.split("test")]} - self.trained_names
        status = main(["test", str(self.model), "--data", str(data), "--dump", str(dump)])
        assert status == (0 if expected else 1)
        assert not expected or set(Scores.load(dump).names) == expected

    @invariant()
    def check_files_are_whole(self):
        assert all(path.read_bytes() == content for path, content in self.user_files.items())
        assert {name.decode() for name in open_data(self.data).names} == self.clip_names
        assert Checkpoint.open(self.model).weights


TestWorkflow = Workflow.TestCase
TestWorkflow.settings = settings(max_examples=4, stateful_step_count=8)
