import csv
import re
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from mmskel_plugin.cli.main import main
from mmskel_plugin.evaluation import figures, report
from mmskel_plugin.evaluation.scores import Scores
from tests.evaluation.test_scores import generate_scores
from tests.helpers import run_training


def test_report_embeds_every_figure(generated, tmp_path):
    options = {"model.data_preprocessor.frames": 8, "train_dataloader.dataset.indices": 8}
    runner = run_training("sargcn_custom", generated, tmp_path, options, epochs=2)
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "r.html")]) == 0
    page = (tmp_path / "r.html").read_text()
    assert f"{runner.message_hub.get_info('history')[-1]['val_top1']:.1%}" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"} and page.count("<img") == 5
    assert {path.stem for path in (tmp_path / "r_figures").glob("*.pdf")} == {
        "training_curves",
        "class_accuracy",
        "confusion_matrix",
        "frame_attention",
        "learned_graphs",
    }


def test_class_names_are_escaped(tmp_path):
    scores = generate_scores(4)
    scores.classes = ["<script>alert(1)</script>", "=1+1", r"$\nonsense$", "挥手"]
    named_figures = (("confusion_matrix", plot(scores)) for plot in [figures.plot_confusion_matrix])
    report.write_page(tmp_path / "r.html", scores, named_figures, "<b>")
    page = (tmp_path / "r.html").read_text()
    assert "<script" not in page and "<b>" not in page and "&lt;script&gt;" in page
    svg = (tmp_path / "r_figures/confusion_matrix.svg").read_text()
    assert "<script" not in svg and r"$\nonsense$" in svg and "挥手" in svg
    with (tmp_path / "r_figures/classes.csv").open() as file:
        assert [row["class"] for row in csv.DictReader(file)][1] == "'=1+1"


def test_confused_pairs_and_errors_are_sorted():
    probabilities = np.array([[0.4, 0.6, 0], [0.1, 0.9, 0], [0.8, 0.2, 0], [0, 0.3, 0.7]])
    scores = Scores(np.array(list("pqrs")), np.array([0, 0, 0, 1]), probabilities, list("abc"))
    assert report.find_confused_pairs(scores) == [("a", "b", 2, 2 / 3), ("b", "c", 1, 1)]
    assert [error[0] for error in report.find_confident_errors(scores)] == ["q", "s", "p"]


@pytest.mark.parametrize("classes", [10, 120, 400])
@pytest.mark.parametrize("plot", [figures.plot_confusion_matrix, figures.plot_class_accuracy])
def test_tick_labels_do_not_overlap(plot, classes):
    scores = generate_scores(classes, 3000)
    scores.classes = [f"playing some instrument {class_index}" for class_index in range(classes)]
    with matplotlib.rc_context(figures.STYLE):
        figure = plot(scores)
        FigureCanvasAgg(figure).draw()
    for labels in (figure.axes[0].get_xticklabels(), figure.axes[0].get_yticklabels()):
        boxes = [label.get_window_extent().frozen() for label in labels]
        assert boxes and not any(a.overlaps(b) for a, b in combinations(boxes, 2))
