import csv
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import sem

from mmskel_plugin.cli.main import main
from mmskel_plugin.config_loader import CONFIG_DIRECTORY
from mmskel_plugin.datasets.dataset import SkeletonDataset
from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.evaluation import cost, study
from mmskel_plugin.evaluation.scores import Scores
from mmskel_plugin.skeleton.clip import Clip
from tests.engine.test_configs import write_test_data
from tests.helpers import TINY, generate_random_clips

OPTIONS = {**TINY, "log_level": "ERROR", "train_cfg.max_epochs": 3}


def run_study(directory, data, *flags, options=OPTIONS):
    row = dict(name="=tiny|", config="litegcn_custom", options=options)
    row["paper"] = dict(ntu60_xsub={"top-1 %": 12.34})
    (directory / "mine.py").write_text(f"seeds = [0, 1]\nrows = [{row}]")
    command = [
        "study",
        str(directory / "mine.py"),
        "--data",
        str(data),
        "--work-dir",
        str(directory),
    ]
    assert main([*command, *flags]) == 0
    with (directory / "mine.csv").open() as file:
        (row,) = csv.DictReader(file)
    return row, {path: path.stat().st_mtime_ns for path in directory.glob("runs/*/scores.npz")}


def test_study_resumes_and_reuses_only_equal_runs(generated, tmp_path):
    row, runs = run_study(tmp_path, generated)
    top1 = [100 * Scores.load(path).compute_top_k_accuracy(1) for path in runs]
    assert float(row["Top-1 %"]) == pytest.approx(np.mean(top1))
    assert float(row["Standard error"]) == pytest.approx(sem(top1))
    assert row["Model"] == "'=tiny|" and "=tiny\\|" in (tmp_path / "mine.md").read_text()
    assert "Paper's top-1 %" not in row

    completed_run, interrupted_run = runs
    first_epoch, scores = (
        interrupted_run.with_name("epoch_1.pth").stat().st_mtime_ns,
        Scores.load(interrupted_run).scores,
    )
    interrupted_run.unlink()
    interrupted_run.with_name("epoch_3.pth").unlink()
    resumed_row, resumed_runs = run_study(tmp_path, generated)
    assert resumed_row == row and resumed_runs[completed_run] == runs[completed_run]
    assert interrupted_run.with_name("epoch_1.pth").stat().st_mtime_ns == first_epoch
    assert (Scores.load(interrupted_run).scores == scores).all()

    assert len(run_study(tmp_path, generated, "--epochs=1", "--seeds", "0")[1]) == 3


def test_changed_data_retrains_and_paper_metric_requires_its_protocol(tmp_path, monkeypatch):
    monkeypatch.setattr(study, "identify_benchmark", lambda *_: "ntu60_xsub")
    row, _ = run_study(tmp_path, write_test_data(tmp_path / "data", "sbu", 2), "--seeds", "0")
    assert row["Paper's top-1 %"] == "12.34"
    _, runs = run_study(tmp_path, write_test_data(tmp_path / "data", "sbu", 2), "--seeds", "0")
    assert len(runs) == 2
    row, _ = run_study(tmp_path, tmp_path / "data", "--seeds", "0", "--epochs=1")
    assert "Paper's top-1 %" not in row


@pytest.mark.parametrize(
    ("sizes", "classes", "expected"),
    [
        (dict(xsub_train=40091, xsub_val=16487), 60, "ntu60_xsub"),
        (dict(xset_train=54468, xset_val=59477), 120, "ntu120_xset"),
        (dict(xsub_train=40320, xsub_val=16560), 60, None),
        (dict(xsub_train=40091, xview_val=18932), 60, None),
        (dict(train=240436, val=19796), 400, "kinetics400"),
        (dict(train=1020, test=464), 10, None),
    ],
)
def test_benchmark_is_identified_by_split_sizes(sizes, classes, expected):
    store = SimpleNamespace(split=lambda name: range(sizes[name]), classes=range(classes))
    assert study.identify_benchmark(store, *sizes) == expected


@pytest.mark.parametrize(
    ("name", "rows"),
    dict(
        cost=3,
        headline=2,
        padding=2,
        sargcn_depth=9,
        sargcn_folds=1,
        sargcn_learning_rate=5,
        tguagcn_ablation=4,
    ).items(),
)
def test_built_in_studies_adapt_to_other_data(name, rows, generated, tmp_path):
    assert len(list((CONFIG_DIRECTORY / "studies").glob("*.py"))) == 7
    configs = [
        cfg for _, cfg in study.Study(name, tmp_path, str(generated), epochs=2).iterate_rows()
    ]
    assert len(configs) == rows
    for cfg in configs:
        assert (cfg.model.cls_head.num_classes, cfg.test_dataloader.dataset.split) == (8, "test")


def test_folds_partition_clips_and_group_duplicates(generated, tmp_path):
    store = open_data(generated)
    clips = [store[clip_index] for clip_index in range(40)]
    clips += [Clip(f"{clip.name} again", clip.keypoints, clip.label) for clip in clips[:20]]
    write_data(tmp_path / "data", clips, store.layout, store.classes, {})
    held_out = []
    for index in range(5):
        train, test = (
            set(
                SkeletonDataset(
                    str(tmp_path / "data"), fold=dict(count=5, index=index, held_out=is_held_out)
                ).clip_indices
            )
            for is_held_out in (False, True)
        )
        assert train | test == set(range(60)) and not {n % 40 for n in train} & {
            n % 40 for n in test
        }
        held_out += test
    assert sorted(held_out) == list(range(60))


def test_multiply_adds_match_published_count():
    backbone = dict(type="SARGCN", graph_cfg=dict(layout="nturgb+d"))
    head = dict(type="SkeletonHead", num_classes=60)
    model = cost.BenchmarkModel(dict(type="PackedRecognizer", backbone=backbone, cls_head=head))
    # The paper's 5.37 G counts the norms, and not the products with the graphs.
    assert model.count_multiply_adds(generate_random_clips([(2, 300)], 25)) / 1e9 == pytest.approx(
        5.37, rel=0.08
    )


def test_cache_key_follows_the_code_and_the_initial_checkpoint(generated, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "study_constants.py").write_text("WIDTH = 1")
    (tmp_path / "study_model.py").write_text("from study_constants import WIDTH")
    (tmp_path / "initial.pth").write_text("first")
    import_module("study_model")
    options = {"custom_imports.imports": ["study_model"], "init_from": f"{tmp_path}/initial.pth"}
    (tmp_path / "mine.py").write_text(
        f"rows = [dict(name='a', config='litegcn_custom', options={options})]"
    )
    experiment = study.Study(str(tmp_path / "mine.py"), tmp_path, str(generated))
    ((_, cfg),) = experiment.iterate_rows()
    keys = [experiment._compute_cache_key(cfg)]
    for name, text in [
        ("study_constants.py", "WIDTH = 1  # a comment"),
        ("study_constants.py", "WIDTH = 2"),
        ("initial.pth", "second"),
    ]:
        (tmp_path / name).write_text(text)
        keys.append(experiment._compute_cache_key(cfg))
    assert keys[0] == keys[1] and len(set(keys)) == 3
