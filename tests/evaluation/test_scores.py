import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmaction.registry import METRICS
from mmaction.structures import ActionDataSample
from mmengine.evaluator import DumpResults, Evaluator
from sklearn import metrics

from mmskel_plugin.cli.main import main
from mmskel_plugin.errors import InputError
from mmskel_plugin.evaluation.fusion import fuse_scores
from mmskel_plugin.evaluation.scores import Scores

STORED = Path(__file__).parents[1] / "stored"


def generate_scores(classes=9, clips=200, seed=0):
    """The last class has no clips, and the first is never predicted."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes - 1, size=clips)
    scores = rng.random((clips, classes)) + 0.5 * np.eye(classes)[labels]
    scores[:, 0] = 0
    names = np.array([f"clip {clip_index}" for clip_index in range(clips)])
    return Scores(
        names, labels, scores / scores.sum(1, keepdims=True), [f"c{n}" for n in range(classes)]
    )


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_metrics_match_scikit_learn():
    reference = generate_scores()
    metric = METRICS.build(dict(type="SkeletonMetric", by_class=True))
    metric.dataset_meta = {"classes": reference.classes}
    samples = [
        {"pred_score": torch.tensor(scores), "gt_label": torch.tensor([label])}
        for scores, label in zip(reference.scores, reference.labels, strict=True)
    ]
    metric.process(None, samples)
    actual, predicted, all_labels = metric.evaluate(200), reference.scores.argmax(1), list(range(9))
    expected = {
        "acc/top1": metrics.accuracy_score(reference.labels, predicted),
        "acc/top5": metrics.top_k_accuracy_score(
            reference.labels, reference.scores, k=5, labels=all_labels
        ),
        "acc/mean1": metrics.balanced_accuracy_score(reference.labels, predicted),
    }
    table = metrics.precision_recall_fscore_support(
        reference.labels, predicted, labels=all_labels, zero_division=0
    )
    for metric_name, values in zip(["precision", "recall", "f1"], table, strict=False):
        expected |= {f"acc/{metric_name}/c{n}": value for n, value in enumerate(values)}
    assert actual == pytest.approx(expected)
    assert (
        reference.compute_confusion_matrix()
        == metrics.confusion_matrix(reference.labels, predicted, labels=all_labels)
    ).all()


def test_non_finite_scores_count_as_errors():
    scores = Scores(np.array(["a", "b"]), np.array([0, 1]), np.full((2, 2), np.nan), ["x", "y"])
    assert [scores.compute_metrics()[key] for key in ("top1", "top5", "mean1")] == [0, 0, 0]


def test_fusion_matches_rows_by_name(tmp_path, capsys):
    first, second = generate_scores(), generate_scores()
    second.scores = np.random.default_rng(1).dirichlet(np.ones(9), 200)
    expected = ((3 * first.scores + second.scores).argmax(1) == first.labels).mean()
    order = np.random.default_rng(2).permutation(200)
    first.save(tmp_path / "a")
    Scores(second.names[order], second.labels[order], second.scores[order], second.classes).save(
        tmp_path / "b"
    )
    assert (
        main(["fuse", str(tmp_path / "a"), str(tmp_path / "b"), "--json", "--weights", "3", "1"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["top1"] == expected


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        (lambda s: s.classes.reverse(), "classes, or their order, differ"),
        (lambda s: s.names.put(3, "other"), "2 are in only one of them"),
        (lambda s: s.names.put(3, "clip 4"), "share a name"),
        (lambda s: s.labels.put(3, 8), "clip 3 has a different label"),
    ],
)
def test_mismatched_dumps_are_rejected(change, expected_message, tmp_path):
    scores = generate_scores()
    scores.save(tmp_path / "a")
    change(scores)
    scores.save(tmp_path / "b")
    with pytest.raises(InputError, match=f"b: .*{expected_message}"):
        fuse_scores([tmp_path / "a", tmp_path / "b"])


def test_pickle_dump_has_mmaction2_format_and_runs_no_code(tmp_path):
    reference = generate_scores()
    reference.save(tmp_path / "a.pkl")
    sample = pickle.loads((tmp_path / "a.pkl").read_bytes())[7]
    assert (sample["frame_dir"], sample["gt_label"].item()) == ("clip 7", reference.labels[7])
    assert (sample["pred_score"].numpy() == reference.scores[7]).all()
    assert Scores.load(tmp_path / "a.pkl").compute_metrics() == reference.compute_metrics()

    (tmp_path / "bad.pkl").write_bytes(f"cos\nmkdir\n(V{tmp_path}/ran\ntR.".encode())
    with pytest.raises(InputError, match="bad.pkl.*would run code"):
        Scores.load(tmp_path / "bad.pkl")
    assert not (tmp_path / "ran").exists()


def test_corrupt_and_newer_dumps_are_rejected(tmp_path):
    generate_scores().save(tmp_path / "a")
    (tmp_path / "cut").write_bytes((tmp_path / "a").read_bytes()[:500])
    np.savez(tmp_path / "newer.npz", version=2)
    np.savez(tmp_path / "code.npz", version=1, names=np.array([print]))
    for name, expected_message in [
        ("cut", "truncated"),
        ("newer.npz", "format 2"),
        ("code.npz", "not a score"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            Scores.load(tmp_path / name)


def test_version_1_pickle_dump_equals_npz_dump():
    loaded, expected = Scores.load(STORED / "scores_v1.pkl"), np.load(STORED / "scores_v1.npz")
    for key in ("names", "labels", "scores", "classes"):
        np.testing.assert_array_equal(getattr(loaded, key), expected[key], strict=True)


def test_loading_pickle_dump_does_not_import_torch():
    script = (
        "import sys, mmskel_command; from mmskel_plugin.evaluation.scores import Scores;"
        "Scores.load(sys.argv[1]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, STORED / "scores_v1.pkl"], check=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_mmaction2_dump_loads(tmp_path, dtype):
    """`test.py --dump` adds DumpResults. Each score vector is a view of its batch's storage."""
    batch = torch.rand(120, 6, generator=torch.Generator().manual_seed(0)).to(dtype).T
    samples = [
        ActionDataSample(metainfo={"frame_dir": f"clip {index}"})
        .set_gt_label(index)
        .set_pred_score(scores)
        .set_pred_label(scores.argmax(0, keepdim=True))
        for index, scores in enumerate(batch)
    ]
    evaluator = Evaluator(DumpResults(str(tmp_path / "stock.pkl")))
    evaluator.process(samples)
    evaluator.evaluate(len(samples))
    loaded = Scores.load(tmp_path / "stock.pkl")
    np.testing.assert_array_equal(loaded.scores, batch.numpy(), strict=True)
    assert loaded.names.tolist() == [f"clip {index}" for index in range(6)]
    assert (loaded.labels.tolist(), loaded.classes[119]) == (list(range(6)), "119")


@pytest.mark.parametrize(
    ("offset", "shape", "strides"),
    [(1, (4,), (1,)), (0, (4,), (2,)), (0, (4,), (-1,)), (0, (10**12,), (0,))],
)
def test_tensor_outside_its_storage_is_rejected(tmp_path, offset, shape, strides):
    rebuild, (storage, *_) = torch.zeros(4).__reduce_ex__(2)

    class InvalidTensor:
        def __reduce__(self):
            return rebuild, (storage, offset, shape, strides, False, {})

    (tmp_path / "a.pkl").write_bytes(pickle.dumps([{"pred_score": InvalidTensor()}]))
    with pytest.raises(InputError, match="a.pkl.*exceeds its 4-element storage"):
        Scores.load(tmp_path / "a.pkl")
