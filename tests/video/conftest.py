import pytest

from tests.video.samples import write_pose_model


@pytest.fixture(scope="session")
def pose_model_path(tmp_path_factory):
    return write_pose_model(tmp_path_factory.mktemp("pose_model") / "tiny.task")
