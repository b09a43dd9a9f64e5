import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmaction.apis import init_recognizer
from mmengine.config import Config

from mmskel_plugin import Predictor
from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.engine.checkpoints import Checkpoint, find_checkpoint
from mmskel_plugin.errors import InputError
from mmskel_plugin.evaluation.scores import Scores
from tests.engine.test_configs import write_test_data
from tests.helpers import TINY, load_weights, run_training

STORED = Path(__file__).parents[1] / "stored"


def write_modified_checkpoint(trained, path, change):
    content = torch.load(find_checkpoint(trained), weights_only=True)
    change(content)
    torch.save(content, path)
    return path


def test_version_1_files_still_open():
    dump = Scores.load(STORED / "scores_v1.npz")
    clips = np.load(STORED / "clips_v1.npy")
    predictor = Predictor.load(STORED / "checkpoint_v1.pth")
    assert predictor.classes == dump.classes and dump.names[0] == "wave left/0"
    scores = [result.scores for result in predictor.predict(list(clips))]
    np.testing.assert_allclose(scores, dump.scores, atol=1e-4)


def test_a_checkpoint_that_would_run_code_is_refused(trained, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = write_modified_checkpoint(
        trained, tmp_path / "bad.pth", lambda content: content.update(extra=Payload())
    )
    with pytest.raises(InputError, match="bad.pth: refused"):
        Predictor.load(path)
    with pytest.raises(InputError, match="bad.pth: refused"):
        init_recognizer(str(trained / "litegcn_custom.py"), str(path), "cpu")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "settings",
    [
        dict(cls_head=dict(type="os.mkdir")),
        dict(cls_head=dict(type="antigravity")),
        dict(neck=dict(type="GCNHead", loss_cls=dict(type="os.mkdir"))),
        dict(backbone=dict(type="STGCN", gcn_norm="os.mkdir")),
        dict(_scope_="antigravity"),
        dict(init_cfg=dict(type="Pretrained", checkpoint="elsewhere")),
    ],
)
def test_stored_settings_cannot_name_code(settings, trained, tmp_path):
    path = write_modified_checkpoint(
        trained, tmp_path / "bad.pth", lambda c: c["mmskel"]["model"].update(settings)
    )
    with pytest.raises(InputError, match="bad.pth: refused"):
        Checkpoint.open(path)


def test_a_stored_test_set_cannot_be_one_that_unpickles(trained, tmp_path):
    change = lambda content: content["mmskel"]["test_dataset"].update(type="PoseDataset")  # noqa: E731
    with pytest.raises(InputError, match="bad.pth: refused"):
        Checkpoint.open(write_modified_checkpoint(trained, tmp_path / "bad.pth", change))


def test_resuming_does_not_execute_stored_config_text(generated, trained, tmp_path):
    text = f"import os\nos.mkdir({str(tmp_path / 'ran')!r})"
    write_modified_checkpoint(
        trained, tmp_path / "epoch_40.pth", lambda c: c["meta"].update(config=text, cfg=text)
    )
    runner = run_training("litegcn_custom", generated, tmp_path, TINY, epochs=41, resume=True)
    assert runner.epoch == 41 and not (tmp_path / "ran").exists()


def test_truncated_and_newer_checkpoints_are_refused(generated, trained, tmp_path):
    (tmp_path / "cut.pth").write_bytes(find_checkpoint(trained).read_bytes()[:20000])
    with pytest.raises(InputError, match="cut.pth: .*truncated"):
        Predictor.load(tmp_path / "cut.pth")
    newer = write_modified_checkpoint(
        trained, tmp_path / "epoch_1.pth", lambda c: c["mmskel"].update(version=3)
    )
    with pytest.raises(InputError, match="format 3 is newer"):
        Predictor.load(newer)
    with pytest.raises(InputError, match="format 3 is newer"):
        run_training("litegcn_custom", generated, tmp_path, TINY, resume=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model.cls_head.num_classes": 5}, "has 8 classes, not 5"),
        ({"model.classes": list("abcdefgh")}, "another class order: 0 is 'wave left', not 'a'"),
        ({"model.backbone.graph_cfg.layout.center": "neck"}, "not for this layout"),
        ({"model.backbone.widths": [16, 64]}, "another network"),
    ],
)
def test_a_checkpoint_for_another_model_is_refused(options, cause, trained):
    cfg = Config.fromfile(trained / "litegcn_custom.py")
    cfg.merge_from_dict(options)
    with pytest.raises(InputError, match=cause):
        init_recognizer(cfg, str(find_checkpoint(trained)), "cpu")


def test_data_in_another_class_order_is_refused(generated, trained, tmp_path, capsys):
    store = open_data(generated)
    clips = [store[number] for number in range(8)]
    splits = {"test": [clip.name for clip in clips]}
    write_data(tmp_path / "data", clips, store.layout, store.classes[::-1], splits)
    assert main(["test", str(trained), "--data", str(tmp_path / "data")]) == 1
    assert "another class order" in capsys.readouterr().err


def test_a_moved_work_directory_is_found(trained, tmp_path):
    shutil.copytree(trained, tmp_path / "copy")
    assert Checkpoint.open(tmp_path / "copy").path == tmp_path / "copy" / "epoch_40.pth"


@pytest.mark.parametrize("frozen", [True, False])
def test_fine_tuning_loads_the_backbone_and_resets_the_head(frozen, trained, tmp_path):
    data = write_test_data(tmp_path / "data", "sbu", 3)
    options = {**TINY, "model.backbone.frozen": frozen, "log_level": "INFO"}
    runner = run_training(
        "litegcn_custom", data, tmp_path, options, epochs=1, init_from=str(trained)
    )
    before, after = load_weights(find_checkpoint(trained)), load_weights(tmp_path / "epoch_1.pth")
    backbone = [name for name in before if name.startswith("backbone")]
    assert all(torch.equal(before[name], after[name]) for name in backbone) == frozen
    assert all(torch.allclose(before[n], after[n], atol=0.02) for n in backbone if "weight" in n)
    assert after["cls_head.fc.bias"].shape == (3,) and after["cls_head.fc.bias"].any()
    assert "The head is new" in next(Path(runner.log_dir).glob("*.log")).read_text()


def test_fine_tuning_on_another_layout_lists_the_skipped_weights(trained, tmp_path, capsys):
    data = write_test_data(tmp_path / "data", "ucla", 3)
    run_training(
        "litegcn_custom", data, tmp_path, TINY, epochs=1, init_from=str(trained), log_level="INFO"
    )
    skipped = capsys.readouterr().out.split("because the layout differs: ")[1].splitlines()[0]
    assert all(name in skipped for name in ("input_norm.weight", "0.embedding", "3.join.weight"))
    frozen = {**TINY, "model.backbone.frozen": True}
    with pytest.raises(InputError, match="would keep untrained weights, such as layers.3.join"):
        run_training("litegcn_custom", data, tmp_path / "frozen", frozen, init_from=str(trained))
    with pytest.raises(InputError, match="its backbone is LiteGCN, but the config's is SARGCN"):
        run_training("sargcn_custom", data, tmp_path / "other", init_from=str(trained))
