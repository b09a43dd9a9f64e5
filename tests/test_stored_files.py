"""Files written by release 0.1.0 open, and give the scores that were recorded with them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmaction.apis import init_recognizer
from mmaction.registry import MODELS
from mmengine.config import Config

from mmskel_plugin import Predictor
from mmskel_plugin.compat import load_from_local
from mmskel_plugin.errors import InputError
from tests.helpers import TINY, compute_logits, run_training

STORED = Path(__file__).parent / "stored"
STORED_CLIPS = list(np.load(STORED / "ragged_clips_v1.npz").values())
STORED_SCORES = np.load(STORED / "ragged_scores_v1.npz")


@pytest.mark.parametrize(
    ("file_name", "key"),
    [
        ("litegcn_v1.pth", "litegcn"),
        ("tguagcn_v1.pth", "tguagcn"),
        ("sargcn_v1.pth", "sargcn"),
        ("litegcn_v1.onnx", "onnx"),
    ],
)
def test_version_1_model_reproduces_recorded_scores(file_name, key):
    assert len(set(STORED_SCORES[key].argmax(1))) >= 6  # the scores depend on the input
    results = Predictor.load(STORED / file_name).predict(STORED_CLIPS)
    np.testing.assert_allclose([result.scores for result in results], STORED_SCORES[key], atol=1e-4)


def test_version_1_sargcn_keeps_two_hops_under_a_config_that_names_none():
    checkpoint = load_from_local(STORED / "sargcn_v1.pth")
    settings = checkpoint["mmskel"]["model"]
    model = init_recognizer(Config({"model": settings}), str(STORED / "sargcn_v1.pth"), "cpu")
    scores = compute_logits(model, STORED_CLIPS).softmax(1).detach()
    np.testing.assert_allclose(scores, STORED_SCORES["sargcn"], atol=1e-4)
    assert model.backbone.max_hop == model.state_dict()["backbone.max_hop"] == 2

    settings["backbone"]["max_hop"] = 1
    with pytest.raises(InputError, match="has max_hop=2, but the config has max_hop=1"):
        init_recognizer(Config({"model": settings}), str(STORED / "sargcn_v1.pth"), "cpu")


def test_version_1_backbone_keeps_zero_padding_under_a_stock_recognizer():
    checkpoint = load_from_local(STORED / "litegcn_v1.pth")
    backbone = MODELS.build(checkpoint["mmskel"]["model"]["backbone"]).eval()
    batch = torch.tensor(np.pad(STORED_CLIPS[0], [(0, 1), (0, 0), (0, 0), (0, 0)]))[None]
    assert backbone(batch)[0, 1].any()
    weights = checkpoint["state_dict"].items()
    backbone.load_state_dict({k[9:]: v for k, v in weights if k.startswith("backbone.")})
    assert not backbone(batch)[0, 1].any()


def test_version_1_run_resumes(generated, tmp_path):
    shutil.copy(STORED / "litegcn_v1.pth", tmp_path / "epoch_30.pth")
    runner = run_training("litegcn_custom", generated, tmp_path, TINY, epochs=32, resume=True)
    history = runner.message_hub.get_info("history")
    assert [row["epoch"] for row in history] == list(range(1, 33))
    assert history[-1]["loss"] < 1.2 * history[29]["loss"]


def test_version_1_onnx_file_has_no_embedding():
    with pytest.raises(InputError, match="export its checkpoint again"):
        Predictor.load(STORED / "litegcn_v1.onnx").embed(STORED_CLIPS[0])
