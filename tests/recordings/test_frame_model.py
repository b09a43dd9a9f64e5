"""Training, testing and deploying a frame model."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mmskel_plugin import Predictor
from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.clip_metadata import Span
from mmskel_plugin.datasets.generated import LAYOUT
from mmskel_plugin.datasets.recordings import RecordingDataset
from mmskel_plugin.datasets.store import write_data
from mmskel_plugin.engine.checkpoints import Checkpoint
from mmskel_plugin.engine.recording_defaults import select_rate
from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.segments import find_segments
from mmskel_plugin.segmentation import scoring
from mmskel_plugin.segmentation.live import LiveSegmenter
from mmskel_plugin.skeleton.clip import Clip
from tests.recordings.samples import CLASSES, generate_recording


def run_stream(stream, keypoints):
    outputs = [stream.push(frame) for frame in keypoints.swapaxes(0, 1)] + [stream.finish()]
    return [r for output in outputs for r in output], [e for o in outputs for e in o.events]


def build_scene():
    """Two people. The second enters late, has missing joints, and leaves during an action."""
    (first, _), (second, spans) = generate_recording(20), generate_recording(21)
    keypoints = np.zeros((2, *first.shape), np.float32)
    keypoints[0], end = first, spans[1][1] - 8
    keypoints[1, 11:end] = second[11:end] + (2, 0, 0)
    keypoints[1, 30:50, 4] = keypoints[1, 60:65] = 0
    return keypoints, end


def test_test_command_reports_metrics(frame_model, capsys):
    assert main(["test", str(frame_model), "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert (metrics["recordings"], metrics["events"]) == (3, 9)
    assert min(metrics["f1_50"], metrics["idle"], metrics["frames"]) > 0.75
    assert metrics["delay_seconds"] < 1.2 and metrics["false_alarms_per_minute"] < 10


def test_predict_attributes_actions_to_the_actor(frame_model, tmp_path, capsys):
    actor, spans = generate_recording(30)
    np.save(tmp_path / "a.npy", [np.broadcast_to(actor[0] + (2, 0, 0), actor.shape), actor])
    assert main(["predict", str(frame_model), str(tmp_path / "a.npy"), "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [(row["person"], row["label"]) for row in rows] == [(1, span[2]) for span in spans]


@pytest.mark.parametrize(("fps", "per_person"), [(30, True), (25, False), (12, True)])
def test_stream_equals_whole_recording(frame_predictor, fps, per_person, monkeypatch):
    monkeypatch.setattr(scoring, "CHUNK_STEPS", 37)
    model = frame_predictor.model
    monkeypatch.setattr(model, "settings", replace(model.settings, per_person=per_person))
    keypoints, end = build_scene()
    results, events = run_stream(frame_predictor.stream(fps=fps, every=1), keypoints)
    if per_person:
        expected = frame_predictor.score_frames(keypoints, fps=fps)
        actual = np.zeros_like(expected)
        for result in results:
            actual[result.person, result.frame] = result.scores
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    segments = find_segments(frame_predictor, keypoints, fps=fps)
    ends = [(e.start, e.frame, e.person, e.label) for e in events if e.kind == "end"]
    assert len(ends) >= 2 and set(ends) == {(s.start, s.end, s.person, s.label) for s in segments}
    assert sorted(e.frame for e in events if e.kind == "start") == [s.start for s in segments]
    (lost,) = (event for event in events if event.kind == "lost")
    assert lost.person == 1 and abs(lost.frame - end) <= 1


def test_lookahead_is_at_most_half_a_second(frame_predictor):
    keypoints = generate_recording(22)[0]
    whole, prefix = (frame_predictor.score_frames(x)[0] for x in (keypoints, keypoints[:100]))
    np.testing.assert_allclose(prefix[:85], whole[:85], atol=1e-5)
    assert abs(prefix[90:] - whole[90:100]).max() > 1e-3


def test_scores_are_invariant_to_units_position_and_person_order(frame_predictor):
    keypoints = build_scene()[0]
    moved = np.where(keypoints.any(3, keepdims=True), keypoints * 100 + 300, 0)[::-1]
    expected = frame_predictor.score_frames(keypoints)
    np.testing.assert_allclose(frame_predictor.score_frames(moved)[::-1], expected, atol=1e-3)


def test_stream_state_does_not_grow_with_frames_or_lost_people(frame_predictor):
    settings, sizes = replace(frame_predictor.settings, state_size=2), []
    segmenter = LiveSegmenter(compute_constant_step, settings, CLASSES, 30)
    for index in range(300, 3000):
        segmenter.push({index // 100: np.ones((15, 3), np.float32)}, index)
        if index % 1000 == 990:
            sizes.append(len(pickle.dumps(segmenter)))
    assert sizes[0] == sizes[1] == sizes[2]


def compute_constant_step(keypoints, state):
    return np.tile([0.1, 0.9, 0, 0], (*keypoints.shape[:2], 1)), state


def test_dropped_frames_keep_source_frame_numbers(frame_predictor):
    keypoints, spans = generate_recording(23)
    stream, events = frame_predictor.stream(), []
    for index in [*range(0, len(keypoints), 3), 10**9]:
        events += stream.push(keypoints[min(index, len(keypoints) - 1)], index).events
    starts = [event.frame for event in events if event.kind == "start"]
    assert starts == pytest.approx([span[0] for span in spans], abs=12)
    assert events[-1].kind == "lost"


def test_invalid_arguments_are_refused(frame_predictor):
    keypoints, stream = generate_recording(23)[0], frame_predictor.stream()
    stream.push(keypoints[0], 5)
    for call, cause in [
        (lambda: stream.push(keypoints[0], 4), "frame_index must be >= 5"),
        (lambda: (stream.finish(), stream.push(keypoints[0])), "after finish"),
        (lambda: frame_predictor.stream(fps=float("inf")), "fps must be"),
        (lambda: frame_predictor.stream(threshold=2), "threshold must be"),
        (lambda: frame_predictor.embed(keypoints), "score_frames"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


def test_predict_labels_a_clip_by_its_action_or_as_idle(frame_predictor):
    keypoints, spans = generate_recording(24, action_count=1)
    clips = [keypoints, keypoints[: spans[0][0]], np.zeros_like(keypoints)]
    assert [r.label for r in frame_predictor.predict(clips)] == [spans[0][2], "idle", "nobody"]


def test_onnx_stream_equals_checkpoint(frame_model, frame_predictor, tmp_path):
    assert main(["export", str(frame_model), "--out", str(tmp_path / "model.onnx")]) == 0
    keypoints = build_scene()[0]
    expected = frame_predictor.score_frames(keypoints)
    results, events = run_stream(Predictor.load(tmp_path / "model.onnx").stream(), keypoints)
    assert events and {result.frame % 15 for result in results} == {14}
    for result in results:
        np.testing.assert_allclose(result.scores, expected[result.person, result.frame], atol=1e-4)


def test_report_has_timelines_and_threshold_table(frame_model, tmp_path):
    assert main(["report", str(frame_model), "--out", str(tmp_path / "r.html")]) == 0
    assert (tmp_path / "r.html").read_text(encoding="utf-8").count("<img") == 3
    timelines = (tmp_path / "r_figures/timelines.svg").read_text(encoding="utf-8")
    assert "recording 0" in timelines and "&lt;star&gt; $jump$" in timelines
    assert len((tmp_path / "r_figures/thresholds.csv").read_text().splitlines()) == 11


def test_clip_and_frame_data_are_not_interchangeable(
    frame_model, recordings, generated, tmp_path, capsys
):
    assert main(["test", str(frame_model), "--data", str(generated)]) != 0
    assert "it has no spans" in capsys.readouterr().err
    flags = ["--data", str(recordings), "--work-dir", str(tmp_path)]
    assert main(["train", "litegcn_custom", *flags]) != 0
    assert "uncut recordings" in capsys.readouterr().err


def test_windows_oversample_rare_spans_and_label_their_person(tmp_path):
    keypoints = np.ones((2, 20_000, 15, 3), np.float32) * np.arange(1, 20_001)[:, None, None]
    spans = {"a": [Span(9000, 9020, "kick", 1)]}
    write_data(tmp_path / "data", [Clip("a", keypoints)], LAYOUT, CLASSES, {}, 30, spans=spans)
    dataset = RecordingDataset(str(tmp_path / "data"), max_people=2, speed=0.3, warp=0.2)
    np.random.seed(0)
    windows = [dataset.get_data_info(index) for index in range(100)]
    for window in windows:
        frames = window["keypoint"][1, :, 0, 0] - 1
        assert (window["step_labels"] == [0 * frames, (frames >= 9000) & (frames < 9020)]).all()
    assert 35 < sum(window["step_labels"].any() for window in windows) < 65


@pytest.mark.parametrize(
    ("fps", "span_seconds", "expected"),
    [(30, 0.4, 30), (30, 1.2, 15), (120, 60, 10), (15, 4, 15), (1, 30, 2)],
)
def test_rate_keeps_short_actions_and_subsamples_long_ones(fps, span_seconds, expected):
    assert select_rate(fps, span_seconds) == expected


def test_init_loads_a_frame_model_and_freeze_keeps_its_backbone(frame_model, recordings, tmp_path):
    flags = ["--data", recordings, "--work-dir", tmp_path, "--init", frame_model, "--freeze"]
    options = ["--epochs=1", "--cfg-options", "train_dataloader.dataset.window_count=8"]
    assert main(["train", *map(str, flags), "--no-validate", *options]) == 0
    before, after = (Checkpoint.open(path).weights for path in (frame_model, tmp_path))
    changed = {name for name in before if not before[name].equal(after[name])}
    assert "cls_head.bias" in changed and not any("backbone" in name for name in changed)


def test_documented_example_prints_events(frame_model, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/recordings.md").read_text(encoding="utf-8")
    example = page.partition("```python")[2].partition("```")[0]
    monkeypatch.chdir(tmp_path)
    np.save("recording.npy", generate_recording(24, action_count=1)[0])
    exec(example.replace('"my_detector"', repr(str(frame_model))), {})
    assert capsys.readouterr().out.startswith("start kick 0 ")


def test_predict_names_an_input_without_segments(frame_model, tmp_path, capsys):
    np.save(tmp_path / "idle.npy", generate_recording(24)[0][:15])
    assert main(["predict", str(frame_model), str(tmp_path / "idle.npy")]) == 0
    assert capsys.readouterr().out.endswith("idle.npy: no segments\n")


def test_recording_with_no_pose_trains_and_counts_as_missed(tmp_path, capsys):
    rows = ["name,start,end,label,split"]
    for index, split in enumerate(["train", "train", "train", "test", "test"]):
        keypoints = generate_recording(index)[0]
        np.save(tmp_path / f"{index}.npy", keypoints * (index not in (0, 4)))
        rows.append(f"{index},10,40,wave,{split}")
    (tmp_path / "spans.csv").write_text("\n".join(rows))
    flags = f"--layout sbu --labels {tmp_path}/spans.csv --out {tmp_path}/data --jobs 1"
    assert main(["convert", "npy", str(tmp_path), *flags.split()]) == 0
    flags = f"--data {tmp_path}/data --work-dir {tmp_path}/model --epochs 2 --cfg-options"
    assert main(["train", *flags.split(), "train_dataloader.dataset.window_count=16"]) == 0
    capsys.readouterr()
    assert main(["test", str(tmp_path / "model"), "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert (metrics["recordings"], metrics["events"]) == (2, 2) and metrics["event_recall"] <= 0.5
