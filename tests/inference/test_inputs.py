"""Input checks and per-person labels, with a stub model that records the clips that it receives."""

import json
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from mmskel_plugin import Predictor
from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.engine.data_statistics import resolve_preprocessor
from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.inference.inputs import InputWarning
from mmskel_plugin.inference.segments import find_segments
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.helpers import build_recognizer
from tests.skeleton.figures import COCO, build_figure_profile, generate_figure

pytestmark = pytest.mark.filterwarnings("error::mmskel_plugin.inference.inputs.InputWarning")
WAVE, FALL, PROFILE = generate_figure(), generate_figure("fall", x=200), build_figure_profile()
SHUFFLED = WAVE[:, np.random.default_rng(0).permutation(17)]


class FallModel:
    """Scores "fall" if the first person's nose moves by more than their shoulder width."""

    settings = None

    def __init__(self, profile=PROFILE, **fields):
        self.card = ModelCard(["wave", "fall"], COCO, 3, 12, profile=profile, **fields)

    def __call__(self, clips):
        self.clip = clips[-1]
        noses = (clip[0, clip[0, :, 0, 2] > 0, 0, 1] for clip in clips)
        return np.eye(2)[[int(len(nose) and np.ptp(nose) > 96) for nose in noses]]


def run_predict(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(Predictor, "load", lambda *_, check: Predictor(FallModel(), check))
    status = main(["predict", "model", *map(str, arguments)])
    return status, capsys.readouterr()


def capture_model_input(keypoints, warning=None, profile=PROFILE, is_stream=False, **options):
    model = FallModel(profile)
    with pytest.warns(InputWarning, match=warning) if warning else nullcontext():
        if is_stream:
            stream = Predictor(model).stream(every=12, **options)
            for frame in keypoints:
                stream.push(frame)
        else:
            Predictor(model).predict(keypoints, **options)
    return model.clip[0]


@pytest.mark.parametrize("action", ["wave", "fall", "handstand"])
def test_unseen_action_is_not_changed_or_refused(action):
    figure = generate_figure(action)
    np.testing.assert_array_equal(capture_model_input(figure), figure)


@pytest.mark.parametrize("is_stream", [False, True])
def test_known_joint_order_is_corrected_and_unknown_is_refused(is_stream):
    order = [COCO.joints.index(joint) for joint in LAYOUTS["openpose"].joints if joint != "neck"]
    actual = capture_model_input(WAVE[:, order], "fit openpose's order", is_stream=is_stream)
    np.testing.assert_array_equal(actual, WAVE)
    with pytest.raises(InputError, match="bones do not fit the layout coco.*--layout"):
        capture_model_input(SHUFFLED, is_stream=is_stream)


@pytest.mark.parametrize("is_stream", [False, True])
def test_swapped_axes_are_refused_until_named(is_stream):
    swapped = WAVE[..., [1, 0, 2]] / (720, 1280, 1)
    with pytest.raises(InputError, match="x and y appear to be swapped.*--axes yx"):
        capture_model_input(swapped, is_stream=is_stream)
    actual = capture_model_input(swapped, is_stream=is_stream, axes="yx", size=(1280, 720))
    np.testing.assert_allclose(actual, WAVE, rtol=1e-6)
    with pytest.raises(InputError, match="axes must name each axis of xy once"):
        capture_model_input(swapped, is_stream=is_stream, axes="xx")


def test_points_that_fit_no_joint_order_give_warning():
    pose = np.random.default_rng(0).uniform((300, 100, 0.8), (400, 500, 0.9), (1, 17, 3))
    capture_model_input(pose.repeat(12, 0), "bones do not fit", axes="xy")


def test_lying_body_gives_warning_unless_axes_are_named():
    lying = FALL[-1:].repeat(12, 0)
    np.testing.assert_array_equal(capture_model_input(lying, "lie across"), lying)
    np.testing.assert_array_equal(capture_model_input(lying, axes="xy"), lying)


def test_scores_are_rescaled():
    actual = capture_model_input(WAVE * (1, 1, 7.8), "rescaled the scores")
    np.testing.assert_allclose(actual, WAVE, rtol=0.03)


@pytest.mark.parametrize(
    ("size", "training_shape"),
    [((1280, 720), None), ((720, 1280), (720, 1280)), ((1200, 800), (800, 1200))],
)
def test_aspect_ratio_is_restored(size, training_shape):
    profile = build_figure_profile(image_shape=training_shape)
    figure = generate_figure(x=360)
    actual = capture_model_input(figure / (*size, 1), "trained on pixels", profile)
    np.testing.assert_allclose(actual * (size[1], size[1], 1), figure, rtol=1e-5)


def test_pixels_are_normalized_for_model_of_normalized_coordinates():
    profile = build_figure_profile(scale=(1 / 1280, 1 / 720, 1))
    actual = capture_model_input(WAVE, "trained on coordinates of 0 to 1", profile)
    np.testing.assert_allclose(actual / (720, 720, 1), WAVE / (1280, 720, 1), rtol=1e-5)


def test_absent_joints_are_filled_from_training_pose():
    actual = capture_model_input(WAVE * (np.arange(17) < 11)[:, None], "6 of 17 joints")
    np.testing.assert_array_equal(actual[:, :11], WAVE[:, :11])
    np.testing.assert_allclose(actual[..., :2], WAVE[..., :2], atol=12)


def test_ghost_is_nobody_in_clip_and_stream():
    predictor, ghost = Predictor(FallModel()), SHUFFLED * (1, 1, 0.06)
    result, stream = predictor.predict(ghost), predictor.stream(every=3)
    assert result.label == "nobody" and "too low for a person" in result.notes[0]
    with pytest.warns(InputWarning, match="too low for a person") as records:
        assert not any([stream.push(frame) for frame in ghost])
    assert len(records) == 1


def test_each_person_gets_label_from_python_and_command(tmp_path, monkeypatch, capsys):
    np.save(tmp_path / "a.npy", [WAVE, FALL])
    result = Predictor(FallModel()).predict(np.array([WAVE, FALL]))
    (row,) = json.loads(run_predict(monkeypatch, capsys, tmp_path, "--json")[1].out)
    expected = [(0, "wave"), (1, "fall")]
    assert [(person.person, person.label) for person in result.people] == expected
    assert [(person["person"], person["label"]) for person in row["people"]] == expected
    assert result.label == row["label"] == "fall"
    assert (
        "a.npy, person 1: fall 100%" in run_predict(monkeypatch, capsys, tmp_path / "a.npy")[1].out
    )


def test_command_refuses_misfit_unless_check_is_disabled(tmp_path, monkeypatch, capsys):
    np.save(tmp_path / "a.npy", SHUFFLED)
    status, output = run_predict(monkeypatch, capsys, tmp_path / "a.npy")
    assert (status, output.out) == (1, "") and "a.npy: the bones do not fit" in output.err
    assert run_predict(monkeypatch, capsys, tmp_path, "--no-check")[0] == 0


def test_segments_keep_source_frame_numbers(tmp_path, monkeypatch, capsys):
    for number, pose in enumerate(WAVE / (1280, 720, 1), 101):
        values = " ".join(f"{value:.5f}" for value in pose.ravel())
        (tmp_path / f"v_{number}.txt").write_text(f"0 0.5 0.5 0.2 0.6 {values}\n")
    (row,) = json.loads(run_predict(monkeypatch, capsys, tmp_path, "--segments", "--json")[1].out)
    assert (row["start"], row["end"]) == (100, 112)


@pytest.mark.parametrize("share_with_company", [0, 1])
def test_segments_accept_hour_of_72_people(share_with_company):
    starts = np.arange(72) * 1500
    frames, ids = (starts[:, None] + np.arange(12)).ravel(), np.arange(72).repeat(12)
    detections = Detections(np.tile(WAVE, (72, 1, 1)), frames, 108_000, ids)
    segments = find_segments(
        Predictor(FallModel(share_with_company=share_with_company)), detections
    )
    assert [segment.start for segment in segments] == starts.tolist()
    assert len({segment.person for segment in segments}) == (1 if share_with_company else 72)


@pytest.mark.parametrize(("training_fps", "window"), [(None, 12), (30, 24)])
def test_source_rate_changes_window_only_if_training_rate_is_known(training_fps, window):
    stream = Predictor(FallModel(fps=training_fps)).stream(fps=60)
    assert (stream.window, stream.every) == (window, 30)


def test_empty_frame_keeps_constant_training_score(tmp_path):
    keypoints = (WAVE * (1, 1, 0) + (0, 0, 0.9)).astype(np.float32)[None]
    write_data(tmp_path / "data", [Clip("a", keypoints, "wave")], COCO, ["wave"], {"train": ["a"]})
    settings = {"type": "SkeletonPreprocessor"}
    resolve_preprocessor(settings, open_data(tmp_path / "data"), "train")
    keypoints[:, 5] = 0
    model = build_recognizer(
        "LiteGCN", "coco", preprocessor={"score_range": settings["score_range"]}
    )
    packed = model.data_preprocessor({"inputs": [torch.tensor(keypoints)[None]]})["inputs"]
    np.testing.assert_allclose(packed.x[..., 2], np.full((12, 17), 0.9))


def test_card_metadata_round_trips_with_and_without_profile():
    card = FallModel().card
    metadata = card.to_metadata()
    assert ModelCard.from_metadata(metadata, "a.onnx") == card
    with pytest.raises(InputError, match="a.onnx: its training profile is invalid"):
        ModelCard.from_metadata({**metadata, "profile": '{"joint_shares": [1]}'}, "a.onnx")
    del metadata["profile"]
    assert ModelCard.from_metadata(metadata, "a.onnx") == replace(card, profile=None)
