"""Check that killed and resumed runs end with the weights of uninterrupted ones. Loopback only.

python benchmarks/resilience.py kills [--kills 20]
python benchmarks/resilience.py nodes
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import mmaction
import torch
from mmaction.registry import HOOKS
from mmengine.hooks import Hook

from mmskel_plugin import config_path
from mmskel_plugin.datasets.generated import write_generated_data
from mmskel_plugin.engine.checkpoints import Checkpoint, list_checkpoints

MMACTION_TOOLS = Path(mmaction.__file__).parent / ".mim" / "tools"


@HOOKS.register_module(force=True)
class RankRecorderHook(Hook):
    """Saves each rank's process id before training, and its weights after."""

    def before_train(self, runner) -> None:
        Path(runner.work_dir, f"rank{runner.rank}.pid").write_text(str(os.getpid()))

    def after_train(self, runner) -> None:
        torch.save(runner.model.state_dict(), Path(runner.work_dir, f"rank{runner.rank}.weights"))


def build_arguments(directory: Path, run: str, epochs: int) -> list[str]:
    options = [f"data={directory}/data", f"epochs={epochs}", "model.data_preprocessor.frames=8"]
    options += ["train_dataloader.dataset.indices=48", "log_level=ERROR"]
    return [f"--work-dir={directory / run}", "--seed=0", "--resume", "--cfg-options", *options]


def wait_until(condition: Callable[[], object], process: subprocess.Popen) -> None:
    while not condition():
        assert process.poll() is None, "the process exited before the condition held"
        time.sleep(0.001)


def have_same_weights(first: dict, second: dict) -> bool:
    return all(torch.equal(first[name], second[name]) for name in first)


def check_resume_after_kills(directory: Path, kill_count: int) -> None:
    def start_run(run: str) -> subprocess.Popen:
        command = [sys.executable, MMACTION_TOOLS / "train.py", config_path("litegcn_custom")]
        return subprocess.Popen(
            [*command, *build_arguments(directory, run, 5 * kill_count)], stdout=subprocess.DEVNULL
        )

    assert start_run("reference").wait() == 0
    work_directory, interrupted_write_count = directory / "killed", 0
    for kill_index in range(kill_count):
        process = start_run("killed")
        saved = list_checkpoints(work_directory)
        wait_until(lambda: list_checkpoints(work_directory)[-1:] != saved[-1:], process)  # noqa: B023
        time.sleep(random.uniform(0, 0.2))
        if kill_index % 2:  # every second kill happens during a checkpoint write
            wait_until(lambda: any(work_directory.glob(".partial-*")), process)
            time.sleep(random.uniform(0, 0.02))
        process.kill()
        process.wait()
        interrupted_write_count += any(work_directory.glob(".partial-*"))
        for path in list_checkpoints(work_directory):
            Checkpoint.open(path)
    last_checkpoint = list_checkpoints(work_directory)[-1].stem
    assert start_run("killed").wait() == 0
    is_equal = have_same_weights(
        Checkpoint.open(work_directory).weights, Checkpoint.open(directory / "reference").weights
    )
    print(
        f"{kill_count} kills up to {last_checkpoint}, {interrupted_write_count} during a "
        f"write; equal weights: {is_equal}"
    )


def check_two_nodes(directory: Path) -> None:
    config = directory / "two_nodes.py"
    config.write_text(
        f"_base_ = [{config_path('litegcn_custom')!r}]\n"
        "custom_imports = dict(imports=['mmskel_plugin', 'resilience'])\n"
        "custom_hooks = [dict(type='RankRecorderHook')]\n"
    )

    def start_run(run: str, port: int) -> list[subprocess.Popen]:
        env = {**os.environ, "NNODES": "2", "PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
        env["PYTHONPATH"] = str(Path(__file__).parent)
        command = [
            "bash",
            MMACTION_TOOLS / "dist_train.sh",
            config,
            "1",
            *build_arguments(directory, run, 20),
        ]
        redirects = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return [
            subprocess.Popen(command, env=env | {"NODE_RANK": node_rank}, **redirects)
            for node_rank in "01"
        ]

    def load_weights(run: str, rank: int) -> dict:
        return torch.load(directory / run / f"rank{rank}.weights")

    assert [node.wait(600) for node in start_run("reference", 29611)] == [0, 0]
    expected = load_weights("reference", 0)
    is_equal = have_same_weights(expected, load_weights("reference", 1))
    print(f"Equal weights on both ranks: {is_equal}")
    first, second = start_run("killed", 29612)
    wait_until((directory / "killed/epoch_5.pth").exists, first)
    os.kill(int((directory / "killed/rank1.pid").read_text()), signal.SIGKILL)
    kill_time = time.time()
    print(
        f"After rank 1 died, node 0 exited with {first.wait(600)} in "
        f"{time.time() - kill_time:.0f} s"
    )
    second.wait(600)
    assert [node.wait(600) for node in start_run("killed", 29613)] == [0, 0]
    is_equal = have_same_weights(load_weights("killed", 0), expected)
    print(f"Resumed, equal to the uninterrupted run: {is_equal}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["kills", "nodes"])
    parser.add_argument("--kills", type=int, default=20)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_generated_data(Path(temporary_directory) / "data", per_class=8)
        check_resume_after_kills(
            Path(temporary_directory), args.kills
        ) if args.command == "kills" else check_two_nodes(Path(temporary_directory))
