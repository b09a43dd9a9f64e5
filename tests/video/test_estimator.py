import sys
import zipfile

import numpy as np
import pytest

from mmskel_plugin.errors import InputError
from mmskel_plugin.video.blazepose import _refine_points
from mmskel_plugin.video.decoding import VideoReader
from mmskel_plugin.video.estimator import POSE_MODEL_VARIABLE, PoseModel
from mmskel_plugin.video.network import ImageNetwork, prune_outputs
from tests.video.samples import LEFT_HIP, RIGHT_HIP, build_landmark_network, draw_markers


def estimate_hip_centers(pose_model_path, markers_by_frame):
    estimator = PoseModel.resolve(pose_model_path).create_estimator()
    return [
        estimator.estimate_poses(draw_markers(markers), index / 8)[:, [LEFT_HIP, RIGHT_HIP], :2]
        .mean(1)
        .tolist()
        for index, markers in enumerate(markers_by_frame)
    ]


def test_landmarks_follow_moving_person(pose_model_path):
    centers = [(50 + 5 * index, 50 + index) for index in range(20)]
    actual = estimate_hip_centers(pose_model_path, [[(x, y, 0)] for x, y in centers])
    np.testing.assert_allclose(np.array(actual)[:, 0], centers, atol=2)


def test_people_enter_and_leave(pose_model_path):
    first, second = (40, 60, 0), (150, 60, 0)
    frames = [[]] * 2 + [[first]] * 3 + [[first, second]] * 8 + [[second]] * 2 + [[]]
    actual = estimate_hip_centers(pose_model_path, frames)
    # The second person is detected 0.5 s after frame 2, and confirmed 0.25 s later.
    assert list(map(len, actual)) == [0] * 2 + [1] * 6 + [2] * 5 + [1] * 2 + [0]
    np.testing.assert_allclose(actual[10], [first[:2], second[:2]], atol=2)


def test_pruning_keeps_selected_outputs():
    content = build_landmark_network(1)
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    expected = ImageNetwork(content, (0, 1), 1).compute_outputs(image)
    actual = ImageNetwork(prune_outputs(content, (0, 2)), (0, 1), 1).compute_outputs(image)
    np.testing.assert_equal(actual, [expected[0], expected[2]])


def test_refinement_moves_only_points_near_a_peak():
    heatmaps = np.full((16, 16, 3), -30.0)
    heatmaps[2, [5, 6], 0] = heatmaps[15, 15, 1] = heatmaps[0, 0, 2] = 30
    coordinates = np.array([[4, 4, -1.5], [1, 1, 0]]) / 16
    assert _refine_points(coordinates, heatmaps) * 16 == pytest.approx([5.5 + 2j, 4 + 1j, -1.5])


def test_real_model_finds_one_upright_person(shared_data):
    estimator = PoseModel.resolve(shared_data / "video/pose_landmarker.task").create_estimator()
    with VideoReader(shared_data / "video/falls/Subject 1/Fall/14.mp4") as reader:
        for _, frame in zip(range(5), reader, strict=False):
            (pose,) = estimator.estimate_poses(reader.convert_to_image(frame), frame.timestamp)
    expected = [[279.4, 43.2], [308.1, 94.8], [234.6, 196.3]]  # from MediaPipe 1.5.0
    np.testing.assert_allclose(pose[[0, 11, 24], :2], expected, atol=2)


def test_missing_pose_model_message_gives_download_command(monkeypatch):
    monkeypatch.delenv(POSE_MODEL_VARIABLE, raising=False)
    with pytest.raises(InputError, match=r"--pose-model FILE.*curl .*\.task$"):
        PoseModel.resolve()


def test_missing_extra_message_gives_install_command(monkeypatch, pose_model_path):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r'^video requires av: pip install "mmskel\[video\]"$'):
        PoseModel.resolve(pose_model_path)


@pytest.mark.parametrize("case", ["truncated", "other_task", "invalid_network", "swapped"])
def test_invalid_bundle_is_refused(tmp_path, pose_model_path, case):
    path = tmp_path / "a.task"
    with zipfile.ZipFile(pose_model_path) as source, zipfile.ZipFile(path, "w") as bundle:
        names = source.namelist()
        contents = [source.read(name) for name in names]
        if case == "other_task":
            names[0] = "hand_detector.tflite"
        elif case == "invalid_network":
            contents[1] = contents[1][:1000]
        elif case == "swapped":
            contents.reverse()
        for name, content in zip(names, contents, strict=True):
            bundle.writestr(name, content)
    if case == "truncated":
        path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="a.task: not a MediaPipe PoseLandmarker bundle"):
        PoseModel.resolve(path).create_estimator()
