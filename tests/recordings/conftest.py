import pytest

from mmskel_plugin import Predictor
from mmskel_plugin.cli.main import main
from tests.helpers import format_options
from tests.recordings.samples import write_recordings


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """Every recording has a bystander, and the spans name no person."""
    return write_recordings(tmp_path_factory.mktemp("recordings") / "data", add_bystander=True)


@pytest.fixture(scope="session")
def frame_model(recordings, tmp_path_factory):
    directory = tmp_path_factory.mktemp("frame_model")
    options = {
        "model.backbone.width": 16,
        "model.backbone.depths": [3, 2],
        "optim_wrapper.optimizer.lr": 0.02,
        "train_dataloader.batch_size": 6,
        "train_dataloader.dataset.window_steps": 36,
        "train_dataloader.dataset.window_count": 360,
    }
    flags = ["--data", str(recordings), "--work-dir", str(directory), "--epochs=3", "--seed=0"]
    assert main(["train", *flags, "--cfg-options", *format_options(options)]) == 0
    return directory


@pytest.fixture(scope="session")
def frame_predictor(frame_model):
    return Predictor.load(frame_model)
