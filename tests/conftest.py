import os
from importlib import import_module
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before the kernels are defined

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import ONNX Runtime themselves
import_module("mmskel_plugin")  # before any test module imports mmaction.models

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip(f"the real data sets are not at {directory}")
    return directory


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """A store of 72 training and 24 test clips, in 8 classes."""
    from mmskel_plugin.datasets.generated import write_generated_data

    path = tmp_path_factory.mktemp("generated") / "data"
    write_generated_data(path, per_class=12)
    return path


@pytest.fixture(scope="session")
def trained(generated, tmp_path_factory):
    """The work directory of a small LiteGCN that has learned the generated classes."""
    from tests.helpers import TINY, run_training

    directory = tmp_path_factory.mktemp("trained")
    run_training("litegcn_custom", generated, directory, TINY, epochs=40)
    return directory
