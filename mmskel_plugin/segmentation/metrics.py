"""Frame, segment and event metrics of predicted actions against labelled spans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmskel_plugin.formats.text import format_count
from mmskel_plugin.segmentation.actions import Action

OVERLAP_PERCENTS = (10, 25, 50)


@dataclass(frozen=True)
class Comparison:
    """One recording's truth and prediction."""

    spans: np.ndarray  # (spans, 3): start frame, end frame and class index; sorted and disjoint
    actions: list[Action]
    frame_count: int
    fps: float
    # If each person of the recording has a comparison:
    person: int | None = None
    share: float = 1.0  # of the recording


def build_frame_labels(spans: Any, frame_count: int) -> np.ndarray:
    """Return each frame's class index, or -1 for idle. Later spans overwrite earlier ones."""
    labels = np.full(frame_count, -1, np.int16)
    for start, end, class_index in spans:
        labels[start:end] = class_index
    return labels


def compute_metrics(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """Pool the counts of all recordings. A metric with nothing to measure is None."""
    frame_counts = np.sum([_count_frames(comparison) for comparison in comparisons], 0).tolist()
    frame_count, correct_count, idle_count, correct_idle_count = frame_counts
    span_count = sum(len(comparison.spans) for comparison in comparisons)
    action_count = sum(len(comparison.actions) for comparison in comparisons)
    minutes = sum(item.share * item.frame_count / item.fps for item in comparisons) / 60
    match_counts = dict.fromkeys(OVERLAP_PERCENTS, 0)
    delays, false_alarm_count = [], 0
    for comparison in comparisons:
        overlaps = [_find_overlaps(action, comparison.spans) for action in comparison.actions]
        false_alarm_count += overlaps.count({})
        # As in Lea et al., Temporal Convolutional Networks for Action Segmentation and Detection
        # (2017): an action matches the span with its highest IoU, and a span counts once.
        best_matches = [max(ious.items(), key=lambda item: item[1]) for ious in overlaps if ious]
        for percent in OVERLAP_PERCENTS:
            match_counts[percent] += len({i for i, iou in best_matches if iou >= percent / 100})
        report_frames: dict[int, float] = {}
        for action, ious in zip(comparison.actions, overlaps, strict=True):
            for index in ious:
                report_frames[index] = min(action.report_frame, report_frames.get(index, np.inf))
        delays += [
            max(0, frame - comparison.spans[index, 0]) / comparison.fps
            for index, frame in report_frames.items()
        ]
    return {
        "frames": correct_count / frame_count,
        "idle": _divide(correct_idle_count, idle_count),
        **{
            f"f1_{percent}": _divide(2 * count, span_count + action_count)
            for percent, count in match_counts.items()
        },
        "event_recall": _divide(len(delays), span_count),
        "false_alarms_per_minute": false_alarm_count / minutes,
        "delay_seconds": float(np.median(delays)) if delays else None,
        "recordings": round(sum(comparison.share for comparison in comparisons)),
        "minutes": minutes,
        "events": span_count,
        "detected_events": len(delays),
        "false_alarms": false_alarm_count,
    }


def count_incorrect_frames(comparison: Comparison) -> int:
    frame_count, correct_count, *_ = _count_frames(comparison)
    return frame_count - correct_count


def _divide(count: int, total: int) -> float | None:
    return count / total if total else None


def _count_frames(comparison: Comparison) -> list[int]:
    """Return the counts of all, correct, idle and correct idle frames."""
    actions = sorted(comparison.actions, key=lambda action: action.score)
    predicted_spans = [(action.start, action.end, action.class_index) for action in actions]
    expected = build_frame_labels(comparison.spans, comparison.frame_count)
    is_correct = expected == build_frame_labels(predicted_spans, comparison.frame_count)
    return [
        len(expected),
        is_correct.sum(),
        int((expected < 0).sum()),
        is_correct[expected < 0].sum(),
    ]


def _find_overlaps(action: Action, spans: np.ndarray) -> dict[int, float]:
    """Return the IoU of each span of the action's class that overlaps it, by span index."""
    first = int(spans[:, 1].searchsorted(action.start, "right"))
    candidates = spans[first : spans[:, 0].searchsorted(action.end)].tolist()
    return {
        index: (min(end, action.end) - max(start, action.start))
        / (max(end, action.end) - min(start, action.start))
        for index, (start, end, class_index) in enumerate(candidates, first)
        if class_index == action.class_index
    }


def format_metrics(metrics: dict[str, Any]) -> dict[str, str]:
    """Return the text of each measured metric, by title."""
    templates = {
        "frames": ("frame accuracy", "{:.1%}"),
        "idle": ("idle recall", "{:.1%}"),
        **{f"f1_{p}": (f"segment F1@{p}", "{:.1%}") for p in OVERLAP_PERCENTS},
        "event_recall": ("event recall", "{:.1%} ({detected_events:.0f} of {events:.0f})"),
        "false_alarms_per_minute": ("false alarms per minute", "{:.2f}"),
        "delay_seconds": ("median delay", "{:.2f} s"),
    }
    return {
        title: template.format(metrics[key], **metrics)
        for key, (title, template) in templates.items()
        if metrics.get(key) is not None
    }


def format_summary(metrics: dict[str, Any]) -> str:
    texts = ", ".join(f"{title} {text}" for title, text in format_metrics(metrics).items())
    count = format_count(int(metrics["recordings"]), "recording")
    return f"{count}, {metrics['minutes']:.1f} minutes: {texts}"
