import json

import numpy as np
import pytest
from PIL import Image

from mmskel_plugin.cli.main import main
from mmskel_plugin.conversion.animation import project_upright
from mmskel_plugin.datasets.store import write_data
from mmskel_plugin.formats.clips import read_clips
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.formats.samples import generate_person


@pytest.fixture
def run_inspect(tmp_path, capsys):
    def write_and_inspect(clips, splits, *options):
        classes = sorted({clip.label for clip in clips})
        write_data(tmp_path / "data", clips, LAYOUTS["coco"], classes, splits)
        assert main(["inspect", str(tmp_path / "data"), *options]) == 0
        return capsys.readouterr().out

    return write_and_inspect


def generate_labelled_clips(labels):
    return [
        Clip(f"c{n}", generate_person(frames=4 + n, seed=n)[None], x) for n, x in enumerate(labels)
    ]


def test_summary_of_valid_data(run_inspect):
    splits = {"train": ["c0", "c1", "c2"], "test": ["c3", "c4"]}
    summary = json.loads(run_inspect(generate_labelled_clips("aabab"), splits, "--json"))
    assert (summary["clips"], summary["splits"]) == (5, {"train": 3, "test": 2})
    assert (summary["classes"], summary["problems"], summary["people"]) == (
        ["a", "b"],
        [],
        {"1": 5},
    )
    assert summary["class_counts"] == {"train": [2, 1], "test": [1, 1]}
    assert summary["frames"] == {"min": 4, "median": 6, "max": 8}
    rows = [
        line.split() for line in run_inspect(generate_labelled_clips("aabab"), splits).splitlines()
    ]
    assert ["a", "2", "1"] in rows


def test_data_problems_are_reported(run_inspect):
    clips = generate_labelled_clips("a" * 10 + "b")
    pair = np.stack([generate_person(seed=50), generate_person(seed=51)])
    clips += [
        Clip("pair", pair, "a"),
        Clip("swapped", pair[::-1], "b"),
        Clip("empty", 0 * pair, "b"),
    ]
    splits = {"xsub_train": [clip.name for clip in clips[:12]], "xsub_val": ["swapped"]}
    splits |= {"xview_train": ["swapped"], "xview_val": ["c10"]}
    assert json.loads(run_inspect(clips, splits, "--json"))["problems"] == [
        "xsub_val has 1 clip identical to training clips: swapped",
        "1 clip with no valid pose: empty",
        "2 clips identical to a clip of another class: pair, swapped",
        "1 clip in no split: empty",
        "xsub_train is strongly imbalanced: 11 clips of 'a', 1 of 'b'",
        "xsub_val lacks 1 class: a",
        "xview_train lacks 1 class: a",
        "xview_val lacks 1 class: a",
    ]
    assert "only one class" in run_inspect(generate_labelled_clips("aa"), {"train": ["c0", "c1"]})


def test_animation_shows_selected_clip(run_inspect, tmp_path):
    clips = generate_labelled_clips("ab")
    clips[1].keypoints[:, 0], clips[1].keypoints[:, :, 3] = 0, 0
    run_inspect(clips, {}, "--draw", str(tmp_path / "b.gif"), "--clip", "b")
    with Image.open(tmp_path / "b.gif") as gif:
        assert gif.n_frames == 5
        dark_pixel_counts = []
        for frame in (0, 1):
            gif.seek(frame)
            dark_pixel_counts.append((np.array(gif.convert("L"))[70:, :330] < 200).sum())
    assert dark_pixel_counts[0] == 0 and dark_pixel_counts[1] > 300


@pytest.mark.parametrize(
    "path",
    ["sbu/s01s02/01", "estimators/mmpose", "estimators/mediapipe", "kinetics/kinetics_val"],
)
def test_real_poses_are_projected_upright(shared_data, path):
    for clip, layout in read_clips(shared_data / path, max_people=1):
        is_valid = clip.keypoints.any(-1, keepdims=True)
        points = project_upright(
            np.where(is_valid, clip.keypoints[..., : layout.dims], np.nan), layout
        )
        shoulder, hip = (
            points[0, :, layout.joints.index(f"left_{j}")] for j in ("shoulder", "hip")
        )
        offsets = shoulder - hip
        if np.isnan(hip).all():  # the hips are outside the image
            joints = [layout.joints.index(j) for j in ("nose", "left_shoulder", "right_shoulder")]
            offsets = points[0, :, joints[0]] - points[0][:, joints[1:]].mean(1)
        horizontal, vertical = np.nanmean(offsets, 0)
        assert vertical > abs(horizontal)
