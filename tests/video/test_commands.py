import json
import shutil
import signal
import subprocess
import sys
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock

import av
import cv2
import numpy as np
import pytest

from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.formats.catalog import guess_format
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.inference.predictor import Predictor
from mmskel_plugin.inference.stream_base import BaseStream
from mmskel_plugin.video import extraction, live
from mmskel_plugin.video.estimator import POSE_MODEL_VARIABLE, PoseModel
from tests.helpers import TINY, run_training
from tests.video.samples import (
    LEFT_HIP,
    RIGHT_HIP,
    MockCamera,
    draw_markers,
    generate_action,
    write_pose_model,
    write_video,
)

# 10 frames at 10 fps, then 5 at 5 fps.
VARIABLE_TIMESTAMPS = np.concatenate([np.arange(10) / 10, 1 + np.arange(5) / 5])


def run_command(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(autouse=True)
def set_pose_model(monkeypatch, pose_model_path):
    monkeypatch.setenv(POSE_MODEL_VARIABLE, str(pose_model_path))


@pytest.fixture(scope="module")
def project(tmp_path_factory, pose_model_path):
    """A directory with `videos`, their `data`, a trained `model` and an unseen `new.mp4`."""
    directory = tmp_path_factory.mktemp("project")
    for label in ("stand", "wave"):
        for seed in range(5):
            path = directory / "videos" / label / f"{label}{seed}.mp4"
            write_video(path, generate_action(label, 12, seed))
    arguments = directory / "videos", "--out", directory / "data", "--pose-model", pose_model_path
    assert run_command("convert", "video", *arguments) == 0
    options = {**TINY, "train_dataloader.batch_size": 4}
    run_training("litegcn_custom", directory / "data", directory / "model", options, epochs=25)
    images = generate_action("stand", 25, 9) + generate_action("wave", 25, 9)
    write_video(directory / "new.mp4", images)
    return directory


def test_store_keeps_size_rate_and_estimator(project, pose_model_path):
    store = open_data(project / "data")
    assert (len(store), store.classes, store.fps) == (10, ["stand", "wave"], 10)
    assert store[0].image_shape == (120, 192) and store[0].keypoints.shape == (1, 12, 33, 4)
    assert store.estimator == PoseModel.resolve(pose_model_path).identity


def test_interrupted_conversion_says_how_to_resume(project, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(extraction, "estimate_video", Mock(side_effect=KeyboardInterrupt))
    assert run_command("convert", "video", project / "videos", "--out", tmp_path / "data") == 130
    assert f"finished videos are in {tmp_path / 'data.poses'}" in capsys.readouterr().err
    assert not (tmp_path / "data").exists()


def test_broken_video_is_named_and_skipped(project, tmp_path, capsys):
    videos = shutil.copytree(project / "videos", tmp_path / "videos")
    shutil.copytree(project / "data.poses", tmp_path / "data.pkl.poses")
    path = videos / "wave/wave0.mp4"
    path.write_bytes(path.read_bytes()[:-100])
    assert run_command("convert", "video", videos, "--out", tmp_path / "data.pkl") == 0
    assert "wave0.mp4: it is truncated" in capsys.readouterr().err
    store = open_data(tmp_path / "data.pkl")
    assert len(store) == 9 and store.estimator == open_data(project / "data").estimator


@pytest.mark.parametrize(
    "columns, span", [("start,end", "11,13"), ("start_seconds,end_seconds", "1.2,1.6")]
)
def test_variable_rate_is_resampled_with_its_spans(tmp_path, columns, span):
    images = [draw_markers([(50 + 30 * time, 60, 0)]) for time in VARIABLE_TIMESTAMPS]
    write_video(tmp_path / "videos/a.mp4", images, timestamps=VARIABLE_TIMESTAMPS)
    (tmp_path / "labels.csv").write_text(f"name,{columns},label\na.mp4,{span},walk\n")
    arguments = tmp_path / "videos", "--labels", tmp_path / "labels.csv", "--out", tmp_path / "data"
    assert run_command("convert", "video", *arguments) == 0
    store = open_data(tmp_path / "data")
    hip_x = store[0].keypoints[0][:, [LEFT_HIP, RIGHT_HIP], 0].mean(1)
    assert store.fps == 10 and hip_x == pytest.approx(50 + 3 * np.arange(19), abs=5)
    assert store.get_spans(0)[["start", "end"]].tolist() == [(12, 16)]


def test_predict_labels_directory_of_videos(project, capsys):
    assert run_command("predict", project / "model", project / "videos/wave", "--json") == 0
    assert [row["label"] for row in json.loads(capsys.readouterr().out)] == ["wave"] * 5


def test_segments_refer_to_the_frames_of_a_variable_rate_video(project, tmp_path, capsys):
    path = write_video(
        tmp_path / "a.mkv", generate_action("stand", 15), timestamps=VARIABLE_TIMESTAMPS
    )
    assert run_command("predict", project / "model", path, "--segments", "--json") == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["start"], row["end"], row["end_seconds"]) == (0, 15, 1.9)


def test_drawn_video_shows_the_segments(project, tmp_path, capsys):
    arguments = project / "new.mp4", "--segments", "--json", "--draw", tmp_path / "out.mp4"
    assert run_command("predict", project / "model", *arguments) == 0
    stand, wave = json.loads(capsys.readouterr().out)
    assert (stand["label"], wave["label"]) == ("stand", "wave")
    assert wave["start_seconds"] == pytest.approx(2.5, abs=0.6)
    with av.open(tmp_path / "out.mp4") as container:
        images = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    blue_counts = [(np.abs(image[:300] - [31, 119, 180]).max(2) < 30).sum() for image in images]
    assert len(images) == 50 and blue_counts[5] > 200 and blue_counts[45] == 0


@pytest.mark.parametrize(
    "inputs, output, message",
    [
        (["new.mp4"], "new.mp4", "would overwrite the input"),
        (["new.mp4"], "out.gif", "an .mp4 file"),
        (["videos"], "out.mp4", "exactly one INPUT"),
        (["new.mp4", "new.mp4"], "out.mp4", "exactly one INPUT"),
    ],
)
def test_invalid_draw_arguments_are_refused(project, monkeypatch, capsys, inputs, output, message):
    monkeypatch.chdir(project)
    assert run_command("predict", "model", *inputs, "--draw", output) == 1
    assert message in capsys.readouterr().err


def test_other_estimator_is_refused(project, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(POSE_MODEL_VARIABLE, str(write_pose_model(tmp_path / "other.task", 0.5)))
    assert run_command("convert", "video", project / "videos", "--out", tmp_path / "data") == 0
    for command, *arguments in [
        ("predict", project / "new.mp4"),
        ("watch", project / "new.mp4"),
        ("test", "--data", tmp_path / "data"),
    ]:
        assert run_command(command, project / "model", *arguments) == 1
        assert "trained on the poses of tiny.task" in capsys.readouterr().err


def test_estimator_is_in_onnx_metadata(project):
    metadata = Predictor.load(project / "model").card.to_metadata()
    assert ModelCard.from_metadata(metadata, "").estimator == open_data(project / "data").estimator


def test_pose_files_take_precedence_over_videos(tmp_path):
    for name in ("a.MOV", "labels.csv"):
        (tmp_path / name).touch()
    assert guess_format(tmp_path) == "video"
    (tmp_path / "a.npy").touch()
    (tmp_path / "labels.csv").unlink()
    assert guess_format(tmp_path) == "npy"


@pytest.fixture
def disable_real_time(monkeypatch):
    """A file never waits, a camera's frames are 0.1 s apart, and no frame is dropped."""
    clock = SimpleNamespace(monotonic=count(0, 60).__next__, perf_counter=count(0, 0.1).__next__)
    monkeypatch.setattr(live, "time", clock)
    monkeypatch.setattr(live, "MAX_BUFFERED_FRAMES", 1000)


def test_watch_prints_events_in_order(project, disable_real_time, capsys):
    assert run_command("watch", project / "model", project / "new.mp4", "--json") == 0
    output = capsys.readouterr()
    events = list(map(json.loads, output.out.splitlines()))
    assert [(event["event"], event["label"]) for event in events] == [
        (kind, label) for label in ("stand", "wave") for kind in ("start", "end")
    ]
    assert events[2]["seconds"] == pytest.approx(2.5, abs=1) and "0 of 50 frames" in output.err


def test_watch_reports_that_no_person_was_detected(project, tmp_path, capsys):
    path = write_video(tmp_path / "a.mp4", [draw_markers([])] * 2)
    assert run_command("watch", project / "model", path) == 0
    output = capsys.readouterr()
    assert not output.out and "No person was detected." in output.err


def test_sigint_ends_watch_and_the_open_action(project, disable_real_time, monkeypatch, capsys):
    def push_and_interrupt(stream, *arguments, frame_index):
        if frame_index == 30:
            signal.raise_signal(signal.SIGINT)
        return push(stream, *arguments, frame_index=frame_index)

    camera, push = MockCamera(generate_action("wave", 60)), BaseStream.push
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: camera)
    monkeypatch.setattr(live, "CAMERA_FPS", 10)
    monkeypatch.setattr(BaseStream, "push", push_and_interrupt)
    handler = signal.getsignal(signal.SIGINT)
    assert run_command("watch", project / "model", 0) == 0
    start, end = capsys.readouterr().out.splitlines()
    assert "start of wave" in start and end.startswith("3.10 s, person 0: end of wave")
    assert camera.release_event.is_set() and signal.getsignal(signal.SIGINT) is handler


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_commands_open_no_socket(project, tmp_path):
    model, video = project / "model", project / "videos/wave/wave0.mp4"
    commands = [
        ["convert", "video", project / "videos", "--out", tmp_path / "data"],
        ["predict", model, video, "--draw", tmp_path / "out.mp4"],
        ["watch", model, video],
    ]
    script = (
        "import json, socket, sys, mmskel_command\n"
        "assert not any(map(mmskel_command.main, json.loads(sys.argv[1])))\n"
        "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).close()  # shows that tracing works"
    )
    tracer = "strace", "-f", "--seccomp-bpf", "-e", "trace=socket", "-o", tmp_path / "trace"
    arguments = sys.executable, "-c", script, json.dumps(commands, default=str)
    subprocess.run([*tracer, *arguments], check=True)
    calls = [line for line in (tmp_path / "trace").read_text().splitlines() if "socket(" in line]
    assert len(calls) == 1 and "AF_UNIX, SOCK_DGRAM" in calls[0], calls
