"""One HTML page about a trained model, with its figures also saved as files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mmskel_plugin.datasets.dataset import get_clip_indices, get_shared_store
from mmskel_plugin.engine.checkpoints import Checkpoint
from mmskel_plugin.engine.resolve import is_packed_recognizer
from mmskel_plugin.evaluation import figures, probes
from mmskel_plugin.evaluation.page import get_figure_directory, save_figures, write_html
from mmskel_plugin.evaluation.recording_metric import RecordingScores
from mmskel_plugin.evaluation.recording_report import write_recording_page
from mmskel_plugin.evaluation.scores import Scores
from mmskel_plugin.evaluation.testing import (
    build_test_config,
    list_test_inputs,
    run_test,
    select_test_data,
)
from mmskel_plugin.files import check_output, write_csv

MAX_TABLE_ROWS = 15  # of the confused pairs and of the misclassified clips


def write_report(
    model: str | Path, output_path: Path, data: str | Path | None = None, split: str | None = None
) -> Path:
    """Write the page. Return the adjacent directory of PDF and SVG figures and the CSV table."""
    checkpoint = Checkpoint.open(model)
    cfg = build_test_config(checkpoint)
    select_test_data(cfg, data, split)
    check_output(output_path, list_test_inputs(cfg))
    _, scores = run_test(cfg)
    assert scores is not None
    dataset = {**cfg.test_dataloader.dataset, **({"ann_file": data} if data else {})}
    backbone = checkpoint.description["model"]["backbone"]["type"]
    title = f"{backbone}, {checkpoint.path.name}, on {Path(dataset['ann_file']).name}"
    if isinstance(scores, RecordingScores):
        write_recording_page(output_path, scores, checkpoint.description, title)
    else:
        plots = _iterate_figures(checkpoint, scores, dataset["ann_file"], dataset.get("split"))
        write_page(output_path, scores, plots, title)
    return get_figure_directory(output_path)


def write_page(
    output_path: Path, scores: Scores, named_figures: Iterator[tuple[str, Figure]], title: str
) -> None:
    directory, images = get_figure_directory(output_path), save_figures(output_path, named_figures)
    metrics = scores.compute_metrics()
    rows = [
        {"label": label, "class": name, **row}
        for label, (name, row) in enumerate(metrics["classes"].items())
    ]
    write_csv(directory / "classes.csv", list(rows[0]), rows)
    write_html(
        output_path,
        "report.html.j2",
        title=title,
        metrics=metrics,
        rows=rows,
        images=images,
        pairs=find_confused_pairs(scores),
        errors=find_confident_errors(scores),
        shows_indices=len(rows) > figures.MAX_NAMED_CLASSES,
    )


def _iterate_figures(
    checkpoint: Checkpoint, scores: Scores, data: str, split: Any
) -> Iterator[tuple[str, Figure]]:
    yield "training_curves", figures.plot_training_curves(checkpoint.description["history"])
    yield "class_accuracy", figures.plot_class_accuracy(scores)
    yield "confusion_matrix", figures.plot_confusion_matrix(scores)
    if not is_packed_recognizer(checkpoint.description["model"]):
        return
    model, store = checkpoint.build_model(), get_shared_store(data)
    clip_indices = get_clip_indices(store, split)
    first_indices = np.unique(store.index["label"][clip_indices], return_index=True)[1]
    clips = [
        store[clip_index]
        for clip_index in clip_indices[first_indices[:: max(1, len(first_indices) // 4)][:4]]
    ]
    weights = {
        f"{clip.label}: {clip.name}": probes.compute_frame_weights(model, clip.keypoints)
        for clip in clips
    }
    if all(weights.values()):
        yield "frame_attention", figures.plot_attention_maps(weights)
    if graphs := probes.collect_learned_graphs(model):
        pose = probes.compute_mean_pose(store, clip_indices)
        yield "learned_graphs", figures.plot_learned_graphs(graphs, pose, model.backbone.layout)


def find_confused_pairs(scores: Scores) -> list[tuple[str, str, int, float]]:
    """Return (true class, predicted class, count, fraction of the true class), largest first."""
    counts = scores.compute_confusion_matrix()
    error_counts = counts - np.diag(counts.diagonal())
    order = np.argsort(-error_counts, axis=None, kind="stable")[:MAX_TABLE_ROWS]
    return [
        (scores.classes[a], scores.classes[b], counts[a, b], counts[a, b] / counts[a].sum())
        for a, b in zip(*np.unravel_index(order, counts.shape), strict=True)
        if error_counts[a, b]
    ]


def find_confident_errors(scores: Scores) -> list[tuple[str, str, str, float]]:
    """Return (clip name, true class, predicted class, score), highest score first."""
    predictions, confidences = scores.scores.argmax(1), scores.scores.max(1)
    error_indices = np.flatnonzero(predictions != scores.labels)
    return [
        (
            scores.names[index],
            scores.classes[scores.labels[index]],
            scores.classes[predictions[index]],
            confidences[index],
        )
        for index in error_indices[
            np.argsort(-confidences[error_indices], kind="stable")[:MAX_TABLE_ROWS]
        ]
    ]
