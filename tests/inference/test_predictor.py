import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from mmaction.apis import inference_recognizer, init_recognizer

from mmskel_plugin import Predictor
from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.engine.checkpoints import find_checkpoint
from mmskel_plugin.errors import InputError
from mmskel_plugin.evaluation.scores import Scores
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.engine.test_configs import write_test_data
from tests.helpers import TINY, generate_random_clips, run_training


def test_test_predict_and_the_stock_api_give_the_same_scores(generated, trained, tmp_path, capsys):
    assert main(["test", str(trained), "--json", "--dump", str(tmp_path / "dump")]) == 0
    assert json.loads(capsys.readouterr().out)["top1"] > 0.7
    store, dump = open_data(generated), Scores.load(tmp_path / "dump")
    clips = [store[number].keypoints for number in store.split("test")]
    clips[0].flags.writeable = False
    results = Predictor.load(trained).predict(clips)
    atol = 1e-3 if torch.cuda.is_available() else 1e-5  # a GPU rounds to TF32
    np.testing.assert_allclose([result.scores for result in results], dump.scores, atol=atol)
    assert [result.label for result in results] == [dump.classes[n] for n in dump.get_predictions()]

    model = init_recognizer(
        str(trained / "litegcn_custom.py"), str(find_checkpoint(trained)), "cpu"
    )
    before = clips[5].copy()
    result = inference_recognizer(model, {"keypoint": clips[5]})
    np.testing.assert_allclose(result.pred_score, dump.scores[5], atol=atol)
    assert (clips[5] == before).all()


def test_a_call_under_autocast_changes_no_scores(trained):
    predictor, (clip,) = Predictor.load(trained, check=False), generate_random_clips([(1, 20)])
    with torch.autocast("cpu", torch.bfloat16):
        inside = predictor.predict(clip).scores
    np.testing.assert_array_equal(inside, Predictor.load(trained, check=False).predict(clip).scores)


def test_empty_clip_gives_nobody_label_and_zero_scores(trained):
    predictor = Predictor.load(trained, check=False)
    empty = [np.zeros((5, 15, 3)), np.full((2, 5, 15, 3), np.nan), np.zeros((0, 15, 3))]
    *empty_results, result = predictor.predict([*empty, generate_random_clips([(1, 5)])[0][0]])
    assert [(result.label, result.score) for result in empty_results] == [("nobody", 0)] * 3
    assert result.scores.sum() == pytest.approx(1)


def test_joints_map_by_name():
    card = ModelCard(["a"], LAYOUTS["coco"], 3)
    body25 = generate_random_clips([(1, 2)], 25)[0]
    as_coco = [0, 16, 15, 18, 17, 5, 2, 6, 3, 7, 4, 12, 9, 13, 10, 14, 11]
    assert (card.adapt_keypoints(body25, LAYOUTS["body25"]) == body25[:, :, as_coco]).all()
    landmarks = generate_random_clips([(1, 2)], 33, 4)[0]
    as_coco = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]
    assert (
        card.adapt_keypoints(landmarks, LAYOUTS["mediapipe"])
        == landmarks[:, :, as_coco][..., [0, 1, 3]]
    ).all()


def test_scores_are_added_or_dropped_with_missing_joints_kept_missing():
    poses = np.ones((17, 3), np.float32)
    poses[0, 2] = poses[1, :2] = 0
    assert not ModelCard(["a"], LAYOUTS["coco"], 2).adapt_keypoints(poses)[0].any()
    assert ModelCard(["a"], LAYOUTS["coco"], 3).adapt_keypoints(poses[:, :2])[:3, 2].tolist() == [
        1,
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("model", "joints", "layout", "cause"),
    [
        ("openpose", 17, LAYOUTS["coco"], "coco lacks neck"),
        ("h36m", 17, LAYOUTS["coco"], "are 2D, but the model takes h36m"),
        ("coco", 17, replace(LAYOUTS["coco"], dims=3), "are 3D"),
        ("coco", 18, None, "got 18 joints.*Name their layout"),
    ],
)
def test_other_joints_are_refused_with_the_reason(model, joints, layout, cause):
    with pytest.raises(InputError, match=cause):
        ModelCard(["a"], LAYOUTS[model], 3).adapt_keypoints(np.ones((4, joints, 3)), layout)


def test_a_model_trained_on_padding_is_refused(tmp_path):
    options = {**TINY, "model.backbone.skip_padding": False}
    run_training(
        "litegcn_custom", write_test_data(tmp_path / "data", "sbu", 2), tmp_path, options, epochs=1
    )
    with pytest.raises(InputError, match="trained on padded clips"):
        Predictor.load(tmp_path)


def test_the_command_labels_good_files_and_names_bad_ones(generated, trained, tmp_path, capsys):
    clips = [open_data(generated)[number].keypoints for number in (2, 5)]
    for name, clip in zip("abc", [*clips, np.zeros((4, 15, 3))], strict=True):
        np.save(tmp_path / f"{name}.npy", clip)
    (tmp_path / "d.npy").write_bytes(b"")
    assert main(["predict", str(trained), str(tmp_path), "--json"]) == 1
    printed = capsys.readouterr()
    rows = json.loads(printed.out)
    assert "d.npy" in printed.err and rows[2]["label"] == "nobody"
    for row, result in zip(rows[:2], Predictor.load(trained).predict(clips), strict=True):
        assert row["label"] == result.label
        np.testing.assert_allclose(list(row["scores"].values()), result.scores, atol=1e-5)


def test_the_command_reads_real_estimator_files(shared_data, tmp_path, capsys):
    run_training(
        "litegcn_custom", write_test_data(tmp_path / "data", "coco", 2), tmp_path, TINY, epochs=1
    )
    inputs = [shared_data / "estimators" / name for name in ("openpose", "yolo", "mediapipe")]
    inputs.append(shared_data / "kinetics/kinetics_val")
    assert main(["predict", str(tmp_path), *map(str, inputs), "--json", "--no-check"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [sum(row["scores"].values()) for row in rows] == pytest.approx([1] * 7)
