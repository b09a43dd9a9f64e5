"""A model trained on clips, applied to uncut input."""

import numpy as np
import pytest

from mmskel_plugin import Predictor
from mmskel_plugin.datasets.generated import LAYOUT, _generate_person
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.inference.segments import find_segments
from mmskel_plugin.segmentation.novelty import build_novelty_filter, describe_motion

STAR_JUMP = _generate_person("star jump", 56, np.random.default_rng(5)).astype(np.float32)


@pytest.fixture(scope="module")
def predictor(trained):
    return Predictor.load(trained)


def generate_still(frame_count):
    noise = np.random.default_rng(0).normal(0, 0.015, (frame_count, *STAR_JUMP.shape[1:]))
    return (STAR_JUMP[0] + noise).astype(np.float32)


def generate_unfamiliar_motion(frame_count):
    """The person curls up and stretches out, repeatedly."""
    keypoints, factors = generate_still(frame_count), 0.6 + 0.4 * np.cos(np.arange(frame_count) / 4)
    keypoints[..., 1] *= factors[:, None] ** 2
    return keypoints


@pytest.mark.parametrize("generate", [generate_still, generate_unfamiliar_motion])
def test_still_and_unfamiliar_input_is_idle(predictor, generate):
    keypoints = generate(120)
    assert predictor.predict(keypoints).score > 0.125  # a whole clip still gets a class
    assert find_segments(predictor, keypoints[None]) == []
    stream = predictor.stream()
    outputs = [stream.push(frame) for frame in keypoints]
    assert {result.label for output in outputs[45:] for result in output} == {"idle"}
    assert not any(output.events for output in outputs)


def test_action_between_still_periods_gives_one_segment_and_one_start(predictor):
    keypoints = np.concatenate([generate_still(90), STAR_JUMP, generate_still(90)])
    expected = pytest.approx([90, 90 + len(STAR_JUMP)], abs=25)
    (segment,) = find_segments(predictor, keypoints[None])
    assert segment.label == "star jump" and [segment.start, segment.end] == expected
    stream = predictor.stream(per_person=True, every=5)
    frames = [*keypoints, *[np.zeros(0)] * 40]
    start, end, lost = (event for frame in frames for event in stream.push(frame).events)
    assert (start.kind, end.kind, lost.kind, end.label) == ("start", "end", "lost", "star jump")
    assert [start.frame, end.frame] == expected and lost.frame == len(keypoints)


def test_static_class_accepts_a_still_person():
    clips = [generate_still(30)[None], STAR_JUMP[None]] * 2
    measurements, labels = [describe_motion(clip, LAYOUT) for clip in clips], np.arange(4) % 2
    novelty = build_novelty_filter(measurements, labels, np.arange(4), 2)
    assert novelty.compute_weights(STAR_JUMP[None, [0] * 20], LAYOUT).round().tolist() == [1, 0]


def test_filter_is_stored_in_onnx_metadata(predictor):
    restored = ModelCard.from_metadata(predictor.card.to_metadata(), "model.onnx")
    assert restored.novelty and restored.novelty == predictor.card.novelty


@pytest.mark.filterwarnings("ignore:.*joint")
def test_imputed_joints_do_not_make_an_action_unfamiliar(predictor):
    keypoints = STAR_JUMP.copy()
    keypoints[:, [LAYOUT.joints.index(name) for name in ("left_hand", "left_foot")]] = 0
    stream = predictor.stream(every=len(keypoints))
    (result,) = (result for frame in keypoints for result in stream.push(frame))
    assert result.label == predictor.predict(keypoints).label != "idle"
