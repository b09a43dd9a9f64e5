"""MMAction2's unmodified scripts, and ours, run from another directory."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import mmaction
import numpy as np
import pytest
import torch

from mmskel_plugin import config_path
from mmskel_plugin.compat import load_from_local
from mmskel_plugin.engine.checkpoints import Checkpoint
from mmskel_plugin.evaluation.scores import Scores
from tests.engine.test_configs import write_test_data
from tests.helpers import TINY, format_options, load_weights

STOCK_TOOLS = Path(mmaction.__file__).parent / ".mim" / "tools"
PLUGIN_TOOLS = Path(__file__).parents[2] / "tools"
DOWNSTREAM = Path(__file__).parents[1] / "downstream"


def run_script(script, *arguments, cwd):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "PORT": str(port), "PYTHONPATH": str(DOWNSTREAM)}
    command = ["bash" if script.suffix == ".sh" else sys.executable, script, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


def test_stock_scripts_on_two_ranks_score_as_one_does(generated, tmp_path):
    cfg = config_path("litegcn_custom")
    # An odd number of clips, so that one rank gets a filler.
    settings = {**TINY, "data": generated, "epochs": 2, "test_dataloader.dataset.indices": 11}
    options = ["--cfg-options", *format_options(settings)]
    run_script(STOCK_TOOLS / "dist_train.sh", cfg, 2, *options, cwd=tmp_path)
    model = "work_dirs/litegcn_custom/epoch_2.pth"
    run_script(
        STOCK_TOOLS / "dist_test.sh",
        cfg,
        model,
        2,
        *options,
        "test_evaluator.dump=two.npz",
        cwd=tmp_path,
    )
    run_script(STOCK_TOOLS / "test.py", cfg, model, "--dump=one.pkl", *options, cwd=tmp_path)
    one, two = Scores.load(tmp_path / "one.pkl"), Scores.load(tmp_path / "two.npz")
    assert one.names.tolist() == two.names.tolist() and len(one.names) == 11
    np.testing.assert_allclose(one.scores, two.scores, atol=1e-5)


def test_our_scripts_train_a_papers_model_on_two_ranks(tmp_path):
    data = write_test_data(tmp_path / "data", "nturgb+d", 60, "xview_train")
    cfg = config_path("tguagcn_ntu60_xview")
    run_script(
        PLUGIN_TOOLS / "dist_train.sh",
        cfg,
        2,
        "--data",
        data,
        "--epochs",
        2,
        "--work-dir",
        "w",
        cwd=tmp_path,
    )
    printed = run_script(
        PLUGIN_TOOLS / "dist_test.sh",
        cfg,
        "w/epoch_2.pth",
        2,
        "--data",
        data,
        "--json",
        cwd=tmp_path,
    )
    assert json.loads(printed)["clips"] == 2


def test_two_ranks_train_the_same_weights_with_graphs(generated, tmp_path):
    options = {**TINY, "optim_wrapper.accumulative_counts": 2}
    options["optim_wrapper.optimizer.eps"] = 1e-3  # or AdamW amplifies the rounding errors
    flags = f"train litegcn_custom --data {generated} --epochs 2 --seed 0 --no-validate".split()
    flags += ["--launcher=pytorch", "--cfg-options", *format_options(options)]
    rank = tmp_path / "rank.py"
    rank.write_text(
        "from mmskel_plugin.cli.main import main\n"
        "for setting in (False, 'graphs'):\n"
        f"    assert main({flags} + [f'compile={{setting}}', f'--work-dir={{setting}}']) == 0"
    )
    script = os.path.relpath(rank, PLUGIN_TOOLS)
    printed = run_script(PLUGIN_TOOLS / "launch.sh", 2, script, cwd=tmp_path)
    assert printed.count("Preparing padded steps") == 1 and "eagerly" not in printed
    expected, actual = (load_weights(tmp_path / run / "epoch_2.pth") for run in ("False", "graphs"))
    for name in (name for name in expected if not name.endswith("num_batches_tracked")):
        torch.testing.assert_close(actual[name], expected[name], atol=1e-4, rtol=0)


def test_no_rank_has_to_write_yapfs_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    rank = tmp_path / "rank.py"
    rank.write_text("import glob; print(len(glob.glob('cache/YAPF/*/*Grammar*.pickle')))")
    assert (
        run_script(PLUGIN_TOOLS / "launch.sh", 1, os.path.relpath(rank, PLUGIN_TOOLS), cwd=tmp_path)
        == "2\n"
    )


def test_a_downstream_layout_and_backbone_train(generated, tmp_path):
    options = ["--cfg-options", f"data={generated}", "epochs=8"]
    run_script(
        STOCK_TOOLS / "train.py", DOWNSTREAM / "own_backbone.py", "--seed=0", *options, cwd=tmp_path
    )
    stored = load_from_local(tmp_path / "work_dirs/own_backbone/epoch_8.pth")["mmskel"]
    assert ["left_hand", "right_hand"] in stored["model"]["backbone"]["graph_cfg"]["layout"][
        "bones"
    ]
    assert stored["history"][-1]["loss"] < stored["history"][0]["loss"]
    with pytest.raises(ValueError, match="'OneBlockGCN' is not registered"):
        Checkpoint.open(tmp_path / "work_dirs/own_backbone")


@pytest.mark.parametrize("name", ["swapped_backbone", "swapped_head"])
def test_the_stock_config_trains_and_resumes_with_one_part_swapped(name, tmp_path):
    (tmp_path / "data/skeleton").mkdir(parents=True)
    write_test_data(tmp_path / "data/skeleton/ntu60_3d.pkl", "nturgb+d", 60, "xsub_train")
    command = [STOCK_TOOLS / "train.py", DOWNSTREAM / f"{name}.py", "--work-dir=w", "--resume"]
    for epochs in (1, 2) if name == "swapped_backbone" else (1,):
        options = [f"train_cfg.max_epochs={epochs}", "train_dataloader.dataset.times=1"]
        printed = run_script(*command, "--cfg-options", *options, cwd=tmp_path)
        assert "acc/top1" in printed and ("resumed epoch: 1" in printed) == (epochs == 2)
    first = load_from_local(tmp_path / "w/epoch_1.pth")
    assert first["state_dict"]["cls_head.fc.bias"].any()


def test_stock_flop_counter_counts_our_model(tmp_path):
    script = STOCK_TOOLS / "analysis_tools/get_flops.py"
    printed = run_script(
        script, config_path("sargcn_ntu60_xsub"), "--shape", 1, 2, 300, 25, 3, cwd=tmp_path
    )
    assert float(re.search(r"Flops: ([\d.]+)G", printed)[1]) == pytest.approx(5.37, rel=0.1)


def test_import_skips_multimodal_models_under_transformers_5(tmp_path):
    (tmp_path / "transformers").mkdir()
    (tmp_path / "transformers/__init__.py").touch()  # as in version 5, the old names are absent
    (tmp_path / "transformers-5.0.0.dist-info").mkdir()
    (tmp_path / "transformers-5.0.0.dist-info/METADATA").write_text(
        "Name: transformers\nVersion: 5.0.0"
    )
    (tmp_path / "check.py").write_text("import mmskel_plugin, mmaction.models as m; print(m.STGCN)")
    assert "STGCN" in run_script(tmp_path / "check.py", cwd=tmp_path)
