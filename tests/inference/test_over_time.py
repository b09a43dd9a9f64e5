"""Streams and long recordings, with a stub model whose expected output is known."""

import csv
import gc
import tracemalloc
from itertools import product

import numpy as np
import pytest

from mmskel_plugin import Predictor
from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.inference.cuts import find_cuts
from mmskel_plugin.inference.segments import decode_viterbi_path, find_segments
from mmskel_plugin.skeleton.layouts import LAYOUTS

POSE = np.random.default_rng(0).uniform(1, 2, (15, 3)).astype(np.float32)


class HeadHeightModel:
    """Scores "up" by the share of frames in which the first joint is high."""

    def __init__(self, **card_fields):
        self.card = ModelCard(["down", "up"], LAYOUTS["sbu"], 3, frames=20, **card_fields)
        self.shape = None

    def __call__(self, clips):
        self.shape = clips[-1].shape[:2]
        up = np.array([(clip[clip.any((2, 3))][:, 0, 1] > 2.2).mean() for clip in clips])
        return np.stack([1 - up, up], 1)


def build_pose(x, up):
    pose = POSE + (x, 0, 0)
    pose[0, 1] = 2.5 if up else 2
    return pose


def test_stream_tracks_people_through_entry_exit_and_reordering():
    stream, labels = Predictor(HeadHeightModel()).stream(every=5), {}
    for frame_index in range(120):
        people = [build_pose(0, True)] * (frame_index < 60) + [build_pose(10, False)] * (
            frame_index >= 30
        )
        people = people[:: 1 if frame_index % 2 else -1]
        for result in stream.push(np.array(people)):
            labels.setdefault(result.person, {})[frame_index] = result.label
            assert (people[result.row][0, 1] == 2.5) == (result.label == "up")
    assert labels == {
        0: dict.fromkeys(range(4, 60, 5), "up"),
        1: dict.fromkeys(range(34, 120, 5), "down"),
    }
    assert [result for _ in range(20) for result in stream.push([])] == []


def test_scores_are_smoothed():
    stream = Predictor(HeadHeightModel()).stream(window=1, every=1, smoothing=0.75)
    up_values = [stream.push(build_pose(0, up))[0].scores[1] for up in (False, True, True)]
    assert up_values == pytest.approx([0, 0.25, 0.4375])


def test_multi_person_model_labels_scene_at_training_frame_rate():
    model = HeadHeightModel(share_with_company=1.0, people=2, fps=15)
    stream = Predictor(model).stream(fps=60)
    frame = np.array([build_pose(x, True) for x in (0, 5, 10)])
    results = [result for _ in range(120) for result in stream.push(frame)]
    assert [(result.person, result.label) for result in results] == [(None, "up")] * 4
    assert (stream.window, model.shape) == (80, (2, 20))


def test_stream_memory_is_bounded():
    stream, allocated_bytes = Predictor(HeadHeightModel()).stream(), []
    tracemalloc.start()
    for frame_index in range(3001):
        stream.push(build_pose(frame_index // 15 * 10, True))
        if frame_index in (600, 3000):
            gc.collect()
            allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[1] - allocated_bytes[0] < 10_000


def test_viterbi_path_matches_exhaustive_search():
    scores = np.random.default_rng(0).random((7, 3))

    def compute_path_score(path):
        return scores[range(7), list(path)].sum() - 0.3 * np.count_nonzero(np.diff(path))

    assert tuple(decode_viterbi_path(scores, 0.3)) == max(
        product(range(3), repeat=7), key=compute_path_score
    )


def test_segments_exclude_empty_and_low_score_ranges():
    up_values = [True] * 100 + [False] * 100 + [None] * 50 + [True, False] * 50
    first = [np.zeros((15, 3)) if up is None else build_pose(0, up) for up in up_values]
    keypoints = np.array([first, [build_pose(10, False)] * 350], np.float32)
    segments = find_segments(Predictor(HeadHeightModel()), keypoints, threshold=0.7)
    actual = [(s.person, s.label, s.start, s.end) for s in segments]
    near_100 = pytest.approx(100, abs=2)
    assert actual == [(0, "up", 0, near_100), (1, "down", 0, 350), (0, "down", near_100, 200)]


def test_find_cuts_ignores_fast_motion_and_outlier_joints():
    still = np.array([[build_pose(0, False)] * 20 + [build_pose(1, False)] * 20])
    assert find_cuts(still, 3).tolist() == [20]
    bystander = np.array([[build_pose(5, False)] * 40])
    assert find_cuts(np.concatenate([still, bystander]), 3).tolist() == []
    assert (
        find_cuts(
            np.array([[build_pose(frame_index, False) for frame_index in range(40)]]), 3
        ).tolist()
        == []
    )
    bystander[0, 10, 3] += 5
    bystander[0, 20:25] = 0
    assert find_cuts(bystander, 3).tolist() == find_cuts(bystander[:, :1], 3).tolist() == []


def test_predict_command_writes_segments_and_timeline(generated, trained, tmp_path):
    store = open_data(generated)
    clips = [store[clip_index] for clip_index in (2, 4, 3)]
    centred = [clip.keypoints - clip.keypoints[:, :1, 2:3] + 1 for clip in clips]
    np.save(tmp_path / "long.npy", np.concatenate(centred, 1))
    output_path = tmp_path / "segments.csv"
    command = ["predict", str(trained), str(tmp_path / "long.npy"), "--segments", "--threshold=0.3"]
    assert main([*command, "--out", str(output_path)]) == 0
    with output_path.open() as file:
        rows = list(csv.DictReader(file))
    ends = np.cumsum([clip.keypoints.shape[1] for clip in clips])
    for clip, end in zip(clips, ends, strict=True):
        middle = end - clip.keypoints.shape[1] // 2
        assert [r["label"] for r in rows if int(r["start"]) <= middle < int(r["end"])] == [
            clip.label
        ]
    assert output_path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
