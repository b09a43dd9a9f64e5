"""The metrics against frame-by-frame reference implementations, and the decoder."""

from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, recall_score

from mmskel_plugin.datasets.clip_metadata import SPAN_DTYPE
from mmskel_plugin.engine.calibration import calibrate_settings
from mmskel_plugin.segmentation.actions import Action
from mmskel_plugin.segmentation.comparison import LabelledRecording, evaluate_recordings
from mmskel_plugin.segmentation.decoder import Decoder
from mmskel_plugin.segmentation.metrics import Comparison, compute_metrics
from mmskel_plugin.segmentation.scoring import ScoredRecording, Track
from mmskel_plugin.segmentation.settings import Clock, FrameSettings

SETTINGS = FrameSettings(10, 4, 1, [1.0, 1.0], 0.5, True)


def list_runs(labels):
    runs = [list(run) for _, run in groupby(enumerate(labels), lambda item: item[1])]
    return [(run[0][0], run[-1][0] + 1, run[0][1]) for run in runs if run[0][1] >= 0]


def count_reference_matches(expected, predicted, overlap):
    """The true positives of the published segment F1, from sets of frames."""
    matched = set()
    for start, end, label in list_runs(predicted):
        frames = set(range(start, end))
        ious = [
            (other == label) * len(frames & set(range(a, b))) / len(frames | set(range(a, b)))
            for a, b, other in list_runs(expected)
        ]
        if ious and max(ious) >= overlap:
            matched.add(np.argmax(ious))
    return len(matched)


@pytest.mark.parametrize("seed", range(8))
def test_metrics_equal_reference(seed):
    rng, pairs, comparisons, delays, false_alarm_count = np.random.default_rng(seed), [], [], [], 0
    for fps in (15, 30, 25):
        labels = rng.integers(-1, 2, 40)
        expected, predicted = (np.repeat(labels, rng.integers(4, 9, 40))[:160] for _ in range(2))
        pairs.append((expected, predicted))
        actions = [Action(a, b, label, 0, 1.0, a + 7) for a, b, label in list_runs(predicted)]
        comparisons.append(Comparison(np.array(list_runs(expected)), actions, 160, fps))
        false_alarm_count += sum(label not in expected[a:b] for a, b, label in list_runs(predicted))
        for start, end, label in list_runs(expected):
            if len(hits := np.flatnonzero(predicted[start:end] == label)):
                action = next(action for action in actions if action.end > start + hits[0])
                delays.append(max(0, action.report_frame - start) / fps)
    expected, predicted = np.concatenate(pairs, 1)
    span_count, action_count = (sum(len(list_runs(pair[i])) for pair in pairs) for i in (0, 1))
    reference = {
        "frames": accuracy_score(expected, predicted),
        "idle": recall_score(expected < 0, predicted < 0),
        "event_recall": len(delays) / span_count,
        "false_alarms_per_minute": false_alarm_count / (160 / 15 + 160 / 30 + 160 / 25) * 60,
        "delay_seconds": np.median(delays),
    }
    for percent in (10, 25, 50):
        matches = sum(count_reference_matches(*pair, percent / 100) for pair in pairs)
        precision, recall = matches / action_count, matches / span_count
        reference[f"f1_{percent}"] = 2 * precision * recall / (precision + recall)
    metrics = compute_metrics(comparisons)
    assert {key: metrics[key] for key in reference} == pytest.approx(reference)


def test_metrics_without_spans_are_none():
    metrics = compute_metrics([Comparison(np.zeros((0, 3), int), [], 60, 30)])
    assert (metrics["frames"], metrics["idle"], metrics["false_alarms_per_minute"]) == (1, 1, 0)
    assert metrics["f1_50"] is metrics["event_recall"] is metrics["delay_seconds"] is None


def build_scores(text):
    """One step per character: "." is idle, "a" and "b" are classes, and a space is an absence."""
    return np.eye(4)[[".ab ".index(character) for character in text], :3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("...a....", []),
        ("..aaaa.aaa....", [(2, 10, 0)]),
        ("..aaaaa..bbbbb.", [(2, 7, 0), (9, 14, 1)]),
        ("aaaaaabbbbbb", [(0, 6, 0), (6, 12, 1)]),
        (".aaabbbbbb....", [(1, 10, 1)]),  # an early misclassification is relabelled
        ("aaaa   aaa  ", [(0, 10, 0)]),
    ],
)
def test_decoder_reports_one_start_per_action(text, expected):
    decoder = Decoder(0.5, 2, 3, [5, 5])
    boundaries = decoder.update(build_scores(text), 0) + decoder.finish()
    assert [boundary.is_start for boundary in boundaries] == [True, False] * len(expected)
    assert [(end.start, end.end, end.class_index) for end in boundaries[1::2]] == expected


@given(st.integers(0, 10**6), st.floats(0, 1))
def test_decoded_actions_are_disjoint_and_independent_of_chunks(seed, threshold):
    rng = np.random.default_rng(seed)
    scores = np.repeat(rng.dirichlet([0.4] * 4, 60), rng.integers(1, 5, 60), 0)
    whole, stepwise = (Decoder(threshold, 1.5, 2, [4] * 3) for _ in range(2))
    boundaries = whole.update(scores, 0) + whole.finish()
    steps = [item for step, row in enumerate(scores) for item in stepwise.update(row[None], step)]
    assert boundaries == steps + stepwise.finish()
    edges = [edge for end in boundaries[1::2] for edge in (end.start, end.end)]
    assert edges == sorted(edges) and all(b.start < b.end and 0 < b.score <= 1 for b in boundaries)


def build_recording(scores_by_person, spans):
    records = np.zeros(len(spans), SPAN_DTYPE)
    records[["start", "end", "label", "person"]] = spans
    tracks = [Track(person, 0, scores) for person, scores in enumerate(scores_by_person)]
    return LabelledRecording("", records, ScoredRecording(tracks, Clock(10, 10), 40))


def test_calibration_raises_threshold_above_false_alarms():
    scores = build_scores("." * 5 + "a" * 10 + "." * 25)
    scores[25:38] = 0.35, 0.65, 0
    recordings = [build_recording([scores], [(5, 15, 0, -1)])] * 10
    assert calibrate_settings(recordings, SETTINGS).threshold in (0.6, 0.7)


def test_calibration_decodes_scene_if_both_people_act():
    action, idle = build_scores("." * 5 + "a" * 10 + "." * 25), build_scores("." * 40)
    for other, expected in ((action, False), (idle, True)):
        recordings = [build_recording([action, other], [(5, 15, 0, -1)])] * 10
        assert calibrate_settings(recordings, SETTINGS).per_person is expected


def test_spans_of_one_person_do_not_match_another():
    scores = [build_scores("." * 5 + "a" * 10 + "." * 25), build_scores("." * 40)]
    for person, expected in ((0, 1), (1, 0)):
        metrics = evaluate_recordings([build_recording(scores, [(5, 15, 0, person)])], SETTINGS)
        assert (metrics["f1_50"], metrics["recordings"]) == (expected, 1)
        assert metrics["minutes"] == pytest.approx(4 / 60)
