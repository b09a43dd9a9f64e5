"""The report's figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmskel_plugin.evaluation.scores import Scores
from mmskel_plugin.skeleton.layout import Layout

STYLE: Any = {
    "text.parse_math": False,  # a $ in a class name is text
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}
MAX_NAMED_CLASSES = 120  # with more classes, axes show class indices instead of names
BLUE, ORANGE = "#2166ac", "#d6604d"


def truncate_name(name: str) -> str:
    return name if len(name) <= 28 else f"{name[:27]}…"


def plot_training_curves(history: Sequence[dict[str, float]]) -> Figure:
    figure = Figure(figsize=(10, 2.8))
    panels: dict[str, dict[str, str | None]] = {
        "training loss": {"loss": None},
        "top-1 accuracy": {"top1_acc": "training", "val_top1": "validation"},
        "learning rate": {"lr": None},
    }
    for axes, (title, lines) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        for (key, label), color in zip(lines.items(), (BLUE, ORANGE), strict=False):
            if points := [(row["epoch"], row[key]) for row in history if key in row]:
                axes.plot(*np.transpose(points), ".-", color=color, label=label, markersize=4)
        axes.set(xlabel="epoch", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if len(lines) > 1 and axes.lines:
            axes.legend(frameon=False)
    return figure


def plot_class_accuracy(scores: Scores) -> Figure:
    class_metrics = scores.compute_class_metrics()
    labels = np.flatnonzero(class_metrics["clips"])
    labels = labels[np.argsort(-class_metrics["recall"][labels], kind="stable")]
    columns = np.array_split(labels, min(4, -(-len(labels) // 40)))
    row_count = len(columns[0])
    figure = Figure(
        figsize=(max(6, 3 * len(columns)), 0.8 + row_count * (0.25 if row_count < 20 else 0.16))
    )
    for axes, column_labels in zip(
        figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True
    ):
        axes.barh(
            range(len(column_labels)), 100 * class_metrics["recall"][column_labels], color=BLUE
        )
        axes.set_yticks(
            range(len(column_labels)),
            [truncate_name(scores.classes[label]) for label in column_labels],
        )
        axes.tick_params(axis="y", labelsize=9 if len(columns) == 1 else 7.5, length=0)
        axes.set(xlabel="accuracy (%)", xlim=(0, 100), ylim=(row_count - 0.4, -0.6))
    return figure


def plot_confusion_matrix(scores: Scores) -> Figure:
    counts = scores.compute_confusion_matrix()
    class_count = len(counts)
    fractions = counts / counts.sum(1, keepdims=True).clip(1)
    side_inches = 14 if class_count > 60 else max(6.5, 3 + 0.15 * class_count)
    figure = Figure(figsize=(side_inches + 0.6, side_inches))
    axes = figure.subplots()
    # The square-root scale keeps small error rates visible next to the diagonal.
    image = axes.imshow(fractions, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="none")
    figure.colorbar(image, shrink=0.6, label="fraction of the true class")
    if class_count <= MAX_NAMED_CLASSES:
        names, size = list(map(truncate_name, scores.classes)), 5.5 if class_count > 60 else 8
        axes.set_xticks(range(class_count), names, rotation=90, size=size)
        axes.set_yticks(range(class_count), names, size=size)
    axes.set(xlabel="predicted class", ylabel="true class")
    for true, predicted in zip(*counts.nonzero(), strict=True) if class_count <= 20 else ():
        color = "white" if fractions[true, predicted] > 0.4 else "black"
        text = str(counts[true, predicted])
        axes.text(predicted, true, text, ha="center", va="center", color=color, size=7)
    return figure


def plot_attention_maps(clips: dict[str, list[np.ndarray]]) -> Figure:
    """Plot each clip's frame weights for its first body, one row per layer."""
    figure = Figure(figsize=(10, 0.4 + 1.7 * -(-len(clips) // 2)))
    grid = figure.subplots(-(-len(clips) // 2), 2, squeeze=False)
    weights = np.concatenate([layer for layers in clips.values() for layer in layers])
    for axes in grid.flat[len(clips) :]:
        axes.remove()
    for axes, (title, layers) in zip(grid.flat, clips.items(), strict=False):
        for layer_number, layer in enumerate(layers, 1):
            extent = (0, 100, layer_number + 0.5, layer_number - 0.5)
            limits: Any = {"vmin": weights.min(), "vmax": weights.max()}
            image = axes.imshow(layer[None], "Oranges", extent=extent, aspect="auto", **limits)
        axes.set(ylim=(len(layers) + 0.5, 0.5), yticks=range(1, len(layers) + 1))
        axes.set(xlabel="time (% of the clip)", ylabel="layer")
        axes.set_title(title[-60:], size=9)
    figure.colorbar(image, ax=figure.axes, label="frame weight (1 is uniform)", aspect=40)
    return figure


def plot_learned_graphs(graphs: Sequence[np.ndarray], pose: np.ndarray, layout: Layout) -> Figure:
    """Plot each layer's strongest edges over the skeleton."""
    column_count = min(len(graphs), 5)
    row_count = -(-len(graphs) // column_count)
    figure = Figure(figsize=(2 * column_count, 3 * row_count))
    for layer_index, graph in enumerate(graphs):
        axes = figure.add_subplot(row_count, column_count, layer_index + 1)
        axes.add_collection(LineCollection(list(pose[np.array(layout.bones)]), color="0.85", lw=5))
        pairs = np.transpose(np.triu_indices(len(pose), 1))
        strength = (abs(graph) + abs(graph).T)[tuple(pairs.T)]
        strongest = np.argsort(strength)[-2 * len(pose) :]
        relative_strength = strength[strongest] / max(strength.max(), 1e-12)
        colors = np.where(
            layout.compute_hop_distances()[tuple(pairs[strongest].T)] == 1, BLUE, ORANGE
        )
        edges = LineCollection(
            list(pose[pairs[strongest]]), colors=list(colors), lw=0.2 + 2 * relative_strength
        )
        edges.set_alpha(0.15 + 0.85 * relative_strength)
        axes.add_collection(edges)
        axes.plot(*pose.T, "k.", markersize=4)
        axes.set(title=f"layer {layer_index + 1}", aspect="equal")
        axes.axis("off")
    return figure
