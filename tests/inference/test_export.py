import json
import subprocess
import sys

import cv2
import numpy as np
import onnxruntime
import pytest
import torch

from mmskel_plugin import Predictor
from mmskel_plugin.cli.main import main
from mmskel_plugin.errors import InputError
from mmskel_plugin.inference import export
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.engine.test_configs import write_test_data
from tests.helpers import TINY, generate_random_clips, randomize_batch_norm, run_training
from tests.test_stored_files import STORED, STORED_CLIPS, STORED_SCORES


@pytest.mark.parametrize(
    ("model", "layout", "options"),
    [("litegcn", "sbu", {}), ("litegcn", "coco", {"model.data_preprocessor.frames": None})],
)
def test_the_file_alone_gives_pytorchs_scores(model, layout, options, tmp_path):
    joints = len(LAYOUTS[layout].joints)
    runner = run_training(
        f"{model}_custom",
        write_test_data(tmp_path / "data", layout, 4),
        tmp_path,
        TINY | options,
        epochs=1,
    )
    content = torch.load(tmp_path / "epoch_1.pth", weights_only=True)
    content["state_dict"] = randomize_batch_norm(
        runner.model, generate_random_clips([(2, 20), (1, 9)], joints)
    ).state_dict()
    torch.save(content, tmp_path / "epoch_1.pth")
    path = tmp_path / "model.onnx"
    assert main(["export", str(tmp_path), "--out", str(path)]) == 0
    assert sys.prefix.encode() not in path.read_bytes()

    clips = generate_random_clips(
        [(1, 1), (1, 2), (1, 31), (1, 3000), (2, 40), (3, 17)], joints, seed=5
    )
    clips[2][..., 2] = 0.8  # as a score must be, for the command to take it for one
    clips[4][0, 5:9] = clips[4][1, :, 3] = 0
    clips[5][1, ::2, 7] = np.nan
    clips.append(np.zeros((2, 6, joints, 3), np.float32))
    expected = np.array(list(Predictor.load(tmp_path).compute_scores(clips)))
    assert np.ptp(expected[:-1], axis=0).max() > 0.05 and not expected[-1].any()
    session = onnxruntime.InferenceSession(path)
    actual = [session.run(["scores"], {"keypoints": clip})[0] for clip in clips]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"])[3] == "class 3"

    assert Predictor.load(path).card == Predictor.load(tmp_path).card
    assert Predictor.load(path).card.profile is not None

    assert [output.name for output in session.get_outputs()] == ["scores"]
    embeddings = (Predictor.load(source, check=False).embed(clips) for source in (path, tmp_path))
    np.testing.assert_allclose(*embeddings, atol=1e-3)

    np.save(tmp_path / "clip.npy", clips[2])
    # A None entry makes the import fail, as it does where the package is not installed.
    without_torch = (
        "import sys; sys.modules.update(torch=None, mmaction=None, mmengine=None, mmcv=None)\n"
        "from mmskel_plugin.cli.main import main; sys.exit(main())"
    )
    command = [
        sys.executable,
        "-c",
        without_torch,
        "predict",
        path,
        tmp_path / "clip.npy",
        "--json",
        "--no-check",
    ]
    home = tmp_path / "home"
    home.mkdir()
    result = subprocess.run(command, capture_output=True, check=True, env={"HOME": str(home)})
    assert list(home.iterdir()) == []  # ONNX Runtime's telemetry would write its identifier here
    (row,) = json.loads(result.stdout)
    np.testing.assert_allclose(list(row["scores"].values()), expected[2], atol=1e-4)


def test_a_file_that_disagrees_is_not_written(trained, tmp_path, monkeypatch):
    forward = export._OneClip.forward
    monkeypatch.setattr(export._OneClip, "forward", lambda self, x: forward(self, x[:, :23]))
    with pytest.raises(InputError, match="differs from PyTorch"):
        export.export_onnx(trained, tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_damaged_foreign_and_newer_files_are_refused(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(b"\x08\x0a\x12")
    with pytest.raises(InputError, match="cut.onnx: it is truncated"):
        Predictor.load(tmp_path / "cut.onnx")
    for metadata, cause in [({}, "not a file that"), ({"version": "2"}, "format 2 is newer")]:
        with pytest.raises(InputError, match=cause):
            ModelCard.from_metadata(metadata, "model.onnx")


@pytest.mark.parametrize("name", ["litegcn", "sargcn"])
def test_fixed_shape_file_runs_in_opencv(name, tmp_path):
    model, path = STORED / f"{name}_v1.pth", str(tmp_path / "fixed.onnx")
    assert main(["export", str(model), "--out", path, "--frames=24", "--people=2"]) == 0
    network, predictor = cv2.dnn.readNetFromONNX(path), Predictor.load(path)
    for clip, expected in zip(STORED_CLIPS, STORED_SCORES[name], strict=True):
        padding = [(0, 2 - clip.shape[0]), (0, 24 - clip.shape[1]), (0, 0), (0, 0)]
        network.setInput(np.pad(clip, padding))
        np.testing.assert_allclose(network.forward(), expected, atol=1e-4)
        np.testing.assert_allclose(predictor.predict(clip).scores, expected, atol=1e-4)
    with pytest.raises(InputError, match="--frames 24, but the clip has people=1, frames=25"):
        predictor.predict(np.ones((25, 15, 3)))
