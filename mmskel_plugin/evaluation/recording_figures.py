"""The report's figures for uncut recordings."""

from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mmskel_plugin.evaluation.figures import BLUE, ORANGE, truncate_name
from mmskel_plugin.segmentation.metrics import Comparison


def plot_timelines(comparisons: Sequence[tuple[str, Comparison]], classes: list[str]) -> Figure:
    """Plot each named comparison's labelled spans above its predicted actions."""
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20"]
    figure = Figure(figsize=(12, 1.4 + 0.4 * len(comparisons)))
    axes, shown_classes = figure.subplots(), set()
    for row, (_, comparison) in enumerate(comparisons):
        fps = comparison.fps
        predicted = [(a.start, a.end, a.class_index) for a in comparison.actions]
        axes.broken_barh([(0, comparison.frame_count / fps)], (row - 0.38, 0.76), color="0.94")
        for spans, top in ((comparison.spans.tolist(), row - 0.38), (predicted, row + 0.02)):
            ranges = [(start / fps, (end - start) / fps) for start, end, _ in spans]
            colors = [palette(class_index % palette.N) for *_, class_index in spans]
            axes.broken_barh(ranges, (top, 0.36), color=colors, linewidth=0.3)
            shown_classes |= {class_index for *_, class_index in spans}
    axes.set_yticks(range(len(comparisons)), [name[-40:] for name, _ in comparisons])
    axes.set(xlabel="seconds", xlim=(0, None), ylim=(len(comparisons) - 0.5, -0.5))
    if indices := sorted(shown_classes):
        patches = [Patch(color=palette(index % palette.N)) for index in indices]
        names = [truncate_name(classes[index]) for index in indices]
        figure.legend(patches, names, loc="outside upper center", ncols=7, frameon=False)
    return figure


def plot_operating_points(metrics_by_threshold: dict[float, Any], default: float) -> Figure:
    """Plot event recall against false alarms, with each point's thresholds."""
    figure = Figure(figsize=(6.5, 4))
    axes = figure.subplots()
    points = {
        threshold: (metrics["false_alarms_per_minute"], 100 * (metrics["event_recall"] or 0))
        for threshold, metrics in sorted(metrics_by_threshold.items())
    }
    axes.plot(*zip(*points.values(), strict=True), ".-", color=BLUE, clip_on=False)
    axes.plot(*points[default], "o", color=ORANGE, clip_on=False, label=f"default, {default:g}")
    for point in dict.fromkeys(points.values()):
        text = ", ".join(f"{threshold:g}" for threshold in points if points[threshold] == point)
        axes.annotate(text, point, (4, -10), textcoords="offset points", size=7)
    axes.set(xlabel="false alarms per minute", ylabel="event recall (%)", xlim=(0, None))
    axes.legend(frameon=False, loc="lower right")
    return figure
