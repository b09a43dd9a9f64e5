import numpy as np
import pytest

from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.layouts import build_layout
from mmskel_plugin.video import estimator as estimator_module
from mmskel_plugin.video.estimator import PoseModel, register_estimator
from mmskel_plugin.video.extraction import estimate_videos
from mmskel_plugin.video.poses import VideoPoses
from tests.video.samples import generate_action, write_video


class CountingEstimator:
    """A downstream project's estimator. Its pose encodes the frame's timestamp."""

    layout = build_layout("coco")
    video_count, video_limit, channel_count = 0, None, 3

    def __init__(self, path, thread_count):
        pass

    def reset_state(self):
        if CountingEstimator.video_count == self.video_limit:
            raise KeyboardInterrupt
        CountingEstimator.video_count += 1

    def estimate_poses(self, image, timestamp):
        return np.full((1, 17, self.channel_count), 1 + timestamp)


@pytest.fixture
def custom_model(tmp_path, monkeypatch):
    monkeypatch.setattr(estimator_module, "_FACTORY_BY_SUFFIX", {})
    monkeypatch.setattr(CountingEstimator, "video_count", 0)
    register_estimator(".Counter", CountingEstimator)
    (tmp_path / "a.counter").write_text("weights")
    return PoseModel.resolve(tmp_path / "a.counter")


@pytest.fixture
def paths(tmp_path):
    return [
        write_video(tmp_path / f"{seed}.mp4", generate_action("wave", 6, seed)) for seed in range(3)
    ]


def test_resumed_run_estimates_only_unfinished_videos(tmp_path, paths, custom_model, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CountingEstimator, "video_limit", 2)
        estimate_videos(paths, custom_model, tmp_path / "cache", 1)
    assert len(list((tmp_path / "cache").iterdir())) == 2
    results = estimate_videos(paths, custom_model, tmp_path / "cache", 1)
    assert CountingEstimator.video_count == 3
    video = VideoPoses.read_file(results[paths[0]])
    assert (video.layout, video.image_shape) == (CountingEstimator.layout, (120, 192))
    assert video.poses[:, 0, 0] == pytest.approx(1 + np.arange(6) / 10)


def test_cache_is_invalidated_by_video_model_and_truncation(tmp_path, paths, custom_model):
    def count_estimated_videos(pose_model):
        previous_count = CountingEstimator.video_count
        estimate_videos(paths, pose_model, tmp_path / "cache", 1)
        return CountingEstimator.video_count - previous_count

    assert count_estimated_videos(custom_model) == 3
    next((tmp_path / "cache").iterdir()).write_bytes(b"PK")
    assert count_estimated_videos(custom_model) == 1
    write_video(paths[0], generate_action("stand", 6))
    assert count_estimated_videos(custom_model) == 1
    custom_model.path.write_text("other weights")
    assert count_estimated_videos(PoseModel.resolve(custom_model.path)) == 3


def test_poses_do_not_depend_on_job_count(tmp_path, paths, pose_model_path):
    pose_model = PoseModel.resolve(pose_model_path)
    serial, parallel = (
        estimate_videos(paths, pose_model, tmp_path / f"cache{jobs}", jobs) for jobs in (1, 3)
    )
    for path in paths:
        expected = VideoPoses.read_file(serial[path]).poses
        assert len(expected) == 6
        np.testing.assert_array_equal(VideoPoses.read_file(parallel[path]).poses, expected)


def test_invalid_estimator_output_is_named(tmp_path, paths, custom_model, monkeypatch):
    monkeypatch.setattr(CountingEstimator, "channel_count", 2)
    error = estimate_videos(paths[:1], custom_model, tmp_path / "cache")[paths[0]]
    assert isinstance(error, InputError) and "expected (people, 17, 3)" in str(error)
