"""The report of a frame model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mmskel_plugin.evaluation.figures import plot_training_curves
from mmskel_plugin.evaluation.page import get_figure_directory, save_figures, write_html
from mmskel_plugin.evaluation.recording_figures import plot_operating_points, plot_timelines
from mmskel_plugin.evaluation.recording_metric import RecordingScores
from mmskel_plugin.files import write_csv
from mmskel_plugin.segmentation.comparison import THRESHOLDS, evaluate_recordings
from mmskel_plugin.segmentation.metrics import count_incorrect_frames, format_metrics

MAX_TIMELINES = 40


def write_recording_page(
    output_path: Path, scores: RecordingScores, description: dict[str, Any], title: str
) -> None:
    """`description` is the checkpoint's."""
    settings = scores.settings
    metrics_by_threshold = {
        threshold: evaluate_recordings(scores.recordings, replace(settings, threshold=threshold))
        for threshold in sorted({*THRESHOLDS, settings.threshold})
    }
    comparisons = [
        (recording.name if item.person is None else f"{recording.name}, person {item.person}", item)
        for recording in scores.recordings
        for item in recording.iterate_comparisons(settings)
    ]
    comparisons.sort(key=lambda named: -count_incorrect_frames(named[1]))

    def iterate_figures() -> Any:
        classes = description["model"]["classes"]
        yield "timelines", plot_timelines(comparisons[:MAX_TIMELINES], classes)
        operating_points = plot_operating_points(metrics_by_threshold, settings.threshold)
        yield "recall_by_false_alarms", operating_points
        yield "training_curves", plot_training_curves(description["history"])

    images = save_figures(output_path, iterate_figures())
    table = [{"threshold": threshold, **row} for threshold, row in metrics_by_threshold.items()]
    write_csv(get_figure_directory(output_path) / "thresholds.csv", list(table[0]), table)
    rows = {threshold: format_metrics(row) for threshold, row in metrics_by_threshold.items()}
    write_html(
        output_path,
        "recording_report.html.j2",
        title=title,
        images=images,
        metrics=scores.compute_metrics(),
        summary=rows[settings.threshold],
        rows=rows,
        columns=[*max(rows.values(), key=len)],
        max_timelines=MAX_TIMELINES,
    )
