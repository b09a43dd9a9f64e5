"""Each fault is added to a clean recording, and cleaning must return that recording."""

from dataclasses import replace

import numpy as np
import pytest

from mmskel_plugin.datasets.generated import generate_clips
from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.clips import read_clips
from mmskel_plugin.skeleton.actors import assemble_keypoints
from mmskel_plugin.skeleton.cleaning import clean_detections
from mmskel_plugin.skeleton.clip import Clip, find_valid_joints
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layouts import LAYOUTS
from mmskel_plugin.skeleton.profile import find_vertical_axis
from tests.skeleton.figures import COCO, generate_figure

WAVE = generate_figure()


def clean_frames(frames, ids=(), layout=COCO, **metadata):
    """Return the keypoints and the joined notes of a list of poses for each frame."""
    detections = Detections.from_frames("a", frames, range(len(frames)), ids, **metadata)
    cleaned = clean_detections("a", detections, layout)
    return assemble_keypoints("a", cleaned, layout.dims, None)[0], "; ".join(cleaned.notes)


def generate_landmarks():
    landmarks = np.random.default_rng(0).uniform(0.2, 0.8, (1, 33, 4)).repeat(8, 0)
    return (landmarks * (1, 1, 1, 0.1) + (0, 0, -0.5, 0.9)).astype(np.float32)


def test_clean_data_is_unchanged():
    for clip in generate_clips(2):
        detections = Detections.from_array("a", clip.keypoints)
        cleaned = clean_detections("a", detections, LAYOUTS["sbu"])
        np.testing.assert_array_equal(assemble_keypoints("a", cleaned, 3, None)[0], clip.keypoints)
        assert not cleaned.notes


@pytest.mark.parametrize(
    "mark",
    [(-1, -1), (-999, -999), (np.nan, 5), (1e10, 5), (-1, -1, 0.9), (0, 0, 0.3), (9, 9, 0.002)],
)
def test_marked_joints_are_missing(mark):
    expected = WAVE[..., : len(mark)].copy()
    marked = expected.copy()
    marked[3:6, 9], expected[3:6, 9] = mark, 0
    np.testing.assert_array_equal(clean_frames(marked[:, None])[0], [expected])


def test_low_score_is_missing_only_outside_normalized_image():
    landmarks = generate_landmarks()
    landmarks[:, 24:, 3], landmarks[:, 25:, 1] = 0.05, 1.3
    keypoints, notes = clean_frames(landmarks[:, None], layout=LAYOUTS["mediapipe"])
    np.testing.assert_array_equal(keypoints[0, :, :25], landmarks[:, :25])
    assert not keypoints[0, :, 25:].any() and notes.endswith("as missing: 64")


@pytest.mark.parametrize(
    ("score", "box_score", "is_ghost"),
    [(0.05, 0.6, True), (0.2, 1, True), (0.2, 0.6, False), (0.8, 1, False)],
)
def test_ghost_poses_are_removed(score, box_score, is_ghost):
    poses = WAVE * (1, 1, 0) + (0, 0, score)
    boxes, box_scores = np.tile([0, 0, 1280, 720], (12, 1)), np.full(12, box_score)
    keypoints, notes = clean_frames(poses[:, None], boxes=boxes, box_scores=box_scores)
    assert (not keypoints.any(), "too low for a person: 12" in notes) == (is_ghost, is_ghost)


def test_root_at_origin_is_valid_and_absent_joint_is_not():
    poses = next(generate_clips(1)).keypoints[0]
    poses = poses - poses[:, 2:3]
    poses[:, 5] = 0
    keypoints, notes = clean_frames(poses[:, None], layout=LAYOUTS["sbu"])
    np.testing.assert_allclose(keypoints[0], poses, atol=1e-12)
    assert np.flatnonzero(~find_valid_joints(keypoints, 3).all((0, 1))).tolist() == [5]
    assert notes.endswith("not missing: spine")
    pixels = WAVE[..., :2] - (480, 180)  # the eyes are next to the image's corner
    pixels[:, 0] = 0
    assert not clean_frames(pixels[:, None])[0][0, :, 0].any()


def test_duplicate_poses_are_removed_and_neighbor_is_kept():
    neighbor = generate_figure("stand", x=680)
    frames = np.stack([WAVE, neighbor, WAVE + (2, 1, 0)], 1)
    keypoints, notes = clean_frames(frames)
    np.testing.assert_array_equal(keypoints, [WAVE, neighbor])
    assert notes == "removed duplicate poses: 12"


@pytest.mark.parametrize(("offset", "person_count"), [(0, 1), (500, 2)])
def test_pieces_are_merged_if_their_bones_connect(offset, person_count):
    is_upper = (np.arange(17) < 11)[:, None]
    frames = [[pose] for pose in WAVE]
    for index in range(4, 8):
        frames[index] = [WAVE[index] * is_upper, (WAVE[index] + (offset, 0, 0)) * ~is_upper]
    keypoints, _ = clean_frames(frames)
    assert len(keypoints) == person_count
    assert np.array_equal(keypoints[0], WAVE) == (person_count == 1)


def test_changing_track_ids_are_merged_unless_far_apart():
    keypoints, notes = clean_frames(WAVE[:, None], [1] * 4 + [4] * 4 + [7] * 4)
    np.testing.assert_array_equal(keypoints, [WAVE])
    assert notes == "merged track ids of one person: 2"
    ids = [1] * 12 + [2] * 12
    assert len(clean_frames([*WAVE[:, None], *[[]] * 60, *WAVE[:, None]], ids)[0]) == 2
    assert len(clean_frames([*WAVE[:, None], *generate_figure(x=100)[:, None]], ids)[0]) == 2


@pytest.mark.parametrize("frames", [[2, 5, 9], [4, 5], [0, 6, 11]])
def test_flicker_is_undone(frames):
    poses = WAVE.copy()
    poses[frames] = poses[frames][:, COCO.get_mirrored_order()]
    keypoints, notes = clean_frames(poses[:, None])
    np.testing.assert_array_equal(keypoints, [WAVE])
    assert notes.endswith(f"frames {', '.join(map(str, frames))}")


def test_lasting_exchange_of_sides_is_kept():
    poses = np.concatenate([WAVE[:7], WAVE[7:, COCO.get_mirrored_order()]])
    np.testing.assert_array_equal(clean_frames(poses[:, None])[0], [poses])


@pytest.mark.parametrize(
    "frames",
    [[0, 1, 2, 3, 4, 5, 14, 15, 16, 17, 18, 19], [0, 1, 3, 5, 7, 8, 10, 12, 14, 15, 17, 19]],
)
def test_dropped_frames_become_empty(frames):
    keypoints, notes = clean_frames(WAVE[:, None], timestamps=np.round(np.divide(frames, 30), 3))
    expected = np.zeros((1, 20, 17, 3))
    expected[0, frames] = WAVE
    np.testing.assert_array_equal(keypoints, expected)
    assert notes.endswith("dropped frames: 8")


def test_timestamp_jitter_inserts_no_frame():
    times = np.arange(3000) / 30 + np.random.default_rng(0).uniform(-0.007, 0.007, 3000)
    detections = Detections.from_array("a", np.tile(WAVE, (1, 250, 1, 1)), timestamps=times)
    cleaned = clean_detections("a", detections, COCO)
    assert (cleaned.frame_count, cleaned.fps) == (3000, 30)


def test_uneven_frames_are_placed_by_time():
    times = np.cumsum([0, *np.linspace(0.033, 0.11, 11)])
    detections = Detections.from_array("a", WAVE[None], timestamps=times)
    cleaned = clean_detections("a", detections, COCO)
    np.testing.assert_allclose(cleaned.frames / cleaned.fps, times, atol=1.1 / cleaned.fps)
    assert "uneven frame rate" in cleaned.notes[0]
    with pytest.raises(InputError, match="first and last timestamp"):
        clean_detections("a", replace(detections, timestamps=np.r_[times[:-1], 1e9]), COCO)


@pytest.mark.parametrize(
    ("unset", "stored", "kept", "dims"),
    [
        ((1, 1, 1, 0), [0, 1, 2, 3], [0, 1, 2], 3),
        ((1, 1, np.nan, 1), [0, 1, 2, 3], [0, 1, 3], 2),
        ((1, 1, 1, 1), [0, 1, 3], [0, 1, 3], 2),
        ((1, 1, 1, 1), [0, 1, 2], [0, 1, 2], 3),
    ],
)
def test_mediapipe_channels_are_identified(unset, stored, kept, dims, tmp_path):
    landmarks = generate_landmarks()
    np.save(tmp_path / "a.npy", (landmarks * unset)[..., stored])
    ((clip, layout),) = read_clips(tmp_path, "mediapipe")
    np.testing.assert_array_equal(clip.keypoints[0], landmarks[..., kept])
    assert layout.dims == dims


def test_heatmap_scores_are_not_z(tmp_path):
    np.save(tmp_path / "a.npy", WAVE * (1, 1, 5.5))
    ((_, layout),) = read_clips(tmp_path)
    assert layout.describe(3) == "coco (17 joints of x, y, score)"


def test_vertical_axis_is_y_for_images_and_otherwise_largest_extent():
    deep = Clip("a", generate_landmarks()[None] * (1, 1, 3, 1))
    assert find_vertical_axis([deep], LAYOUTS["mediapipe"]) == 1
    assert find_vertical_axis([deep], replace(LAYOUTS["mediapipe"], name="custom")) == 2
