"""No held-out figure counts a clip that the model was trained on."""

import json

import pytest

from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.evaluation.scores import Scores
from tests.helpers import MINIMAL, run_train_command, run_training, write_clips


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Trained on clips 0 to 7."""
    directory = tmp_path_factory.mktemp("held_out")
    data = write_clips(directory / "data", {"train": range(8), "test": range(8, 12)})
    assert run_train_command(data, directory / "model") == 0
    return directory / "model"


@pytest.fixture
def run_test(capsys, tmp_path):
    def run(model, *flags):
        capsys.readouterr()
        arguments = [model, "--json", "--dump", tmp_path / "dump.npz", *flags]
        assert main(["test", *map(str, arguments)]) == 0
        return json.loads(capsys.readouterr().out), Scores.load(tmp_path / "dump.npz")

    return run


def test_trained_clips_are_excluded_by_content_unless_requested(model, tmp_path, run_test, capsys):
    data = write_clips(tmp_path / "data", {"train": [8, 9], "test": [6, 7, 10, 11], "x": [0, 1]})
    metrics, scores = run_test(model, "--data", data)
    assert scores.names.tolist() == ["test10", "test11"]
    assert (metrics["clips"], metrics["excluded_clips"]) == (2, 2)
    metrics, _ = run_test(model, "--data", data, "--include-trained")
    assert (metrics["clips"], metrics["trained_clips"], metrics["clean"]["clips"]) == (4, 2, 2)
    assert run_test(model, "--split", "train")[0]["trained_clips"] == 8
    assert main(["test", str(model), "--data", str(data), "--split", "x"]) == 1
    assert "trained on every clip of the split 'x'; --include-trained" in capsys.readouterr().err


def test_rescaled_clips_are_recognized(model, tmp_path, run_test):
    store = open_data(model.parent / "data")
    clips = [store[index] for index in (0, 1, 8, 9)]
    for clip in clips:
        clip.keypoints *= (1280, 720, 1280)
    splits = {"test": [clip.name for clip in clips]}
    write_data(tmp_path / "data", clips, store.layout, store.classes, splits)
    assert run_test(model, "--data", tmp_path / "data")[1].names.tolist() == ["test8", "test9"]


def test_official_split_keeps_only_its_own_copies(model, tmp_path, run_test):
    data = write_clips(
        tmp_path / "data", {"a_train": [0, 1], "a_val": [0, 2, 9, 10]}, has_official_splits=True
    )
    metrics, scores = run_test(model, "--data", data)
    assert scores.names.tolist() == ["a_val0", "a_val9", "a_val10"]
    is_correct = scores.scores.argmax(1) == scores.labels
    assert metrics["top1"] == is_correct.mean()
    assert metrics["clean"]["top1"] == is_correct[1:].mean()
    assert scores.is_trained.tolist() == [True, False, False]


@pytest.mark.parametrize("key", ["init_from", "load_from"])
def test_fingerprints_survive_fine_tuning_and_resuming(model, tmp_path, run_test, key):
    data = write_clips(tmp_path / "data", {"train": [8, 9], "test": [0, 1, 10, 11]})
    options = {**MINIMAL, key: str(model), "epochs": 1}
    runner = run_training("litegcn_custom", data, tmp_path / "tuned", options)
    assert runner.val_evaluator.metrics[0].scores.names.tolist() == ["test10", "test11"]
    assert run_train_command(data, tmp_path / "tuned", "--resume", "--epochs=2") == 0
    assert run_test(tmp_path / "tuned")[1].names.tolist() == ["test10", "test11"]


@pytest.mark.parametrize(
    ("command", "target"),
    [
        ("test MODEL --dump", "model/epoch_1.pth"),
        ("test MODEL --dump", "data/frames.f32"),
        ("report MODEL --out", "model/epoch_1.pth"),
        ("export MODEL --out", "model/epoch_1.pth"),
        ("export MODEL --out", "model/litegcn_custom.py"),
    ],
)
def test_output_does_not_replace_input(model, tmp_path, capsys, command, target):
    target = model.parent / target
    content = target.read_bytes()
    (tmp_path / "link").symlink_to(target)
    assert main([*command.replace("MODEL", str(model)).split(), str(tmp_path / "link")]) == 1
    assert "would overwrite the input" in capsys.readouterr().err
    assert target.read_bytes() == content
