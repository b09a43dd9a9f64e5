import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.optimize import linear_sum_assignment

from mmskel_plugin.skeleton.actors import assemble_keypoints, select_actors
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.tracking import Tracker, solve_assignment
from tests.formats.samples import generate_person


def generate_people(count, frames):
    return [
        generate_person(frames=frames, center=(100 + 500 * n, 200), seed=n) for n in range(count)
    ]


@given(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=4), elements=st.integers(-5, 0)))
def test_assignment_has_the_minimum_cost(cost):
    rows, columns = solve_assignment(cost)
    assert len(set(rows)) == len(set(columns)) == len(rows)
    assert (cost[rows, columns] < 0).all()
    assert cost[rows, columns].sum() == cost[linear_sum_assignment(cost)].sum()


@given(arrays(bool, (10, 4)), st.randoms(use_true_random=False), st.sampled_from([1e-3, 1, 50]))
def test_ids_are_invariant_to_order_absence_and_scale(present, rng, scale):
    people = generate_people(4, 10)
    tracker, pairs = Tracker(dims=2), set()
    for frame, frame_presence in enumerate(present):
        order = rng.sample(list(np.flatnonzero(frame_presence)), int(frame_presence.sum()))
        poses = np.array(
            [people[person_index][frame] * (scale, scale, 1) for person_index in order]
        )
        pairs |= set(zip(order, tracker.update(poses), strict=True))
    assert (
        len(pairs)
        == len({person_index for person_index, _ in pairs})
        == len({track_id for _, track_id in pairs})
    )


@given(
    st.lists(arrays(np.float32, st.tuples(st.integers(0, 4), st.just(3), st.just(3))), max_size=6)
)
def test_ids_are_unique_and_negative_only_for_empty_rows(frames):
    tracker = Tracker(dims=2)
    for frame in frames:
        ids = tracker.update(frame)
        is_valid = ((np.abs(frame) < 1e9).all(2) & (frame[..., 2] > 0)).any(1)
        assert list(ids >= 0) == list(is_valid)
        assert len(set(ids[is_valid])) == is_valid.sum()


def test_identical_poses_keep_ids_when_crossing():
    body, tracker = generate_person(amplitude=0)[0], Tracker(dims=2)
    for x in range(-105, 106, 10):
        assert list(tracker.update(np.array([body + (x, 0, 0), body - (x, 0, 0)]))) == [0, 1]


def test_new_person_does_not_shift_adjacent_ids():
    body, tracker = generate_person(amplitude=0)[0], Tracker(dims=2)
    tracker.update(np.array([body + (x, 0, 0) for x in (0, 70, 140)]))
    assert list(tracker.update(np.array([body + (x, 0, 0) for x in (70, 140, 210)])))[:2] == [1, 2]


def test_track_continues_across_disjoint_joints():
    upper, lower = generate_person()[:2]
    upper[8:], lower[:8] = 0, 0
    tracker = Tracker(dims=2)
    assert [tracker.update(pose[None])[0] for pose in (upper, lower)] == [0, 0]


@pytest.mark.parametrize(("absent_frames", "expected_id"), [(5, 0), (6, 1)])
def test_track_expires_after_timeout(absent_frames, expected_id):
    pose, tracker = generate_person()[:1], Tracker(dims=2, timeout_frames=5)
    tracker.update(pose)
    for _ in range(absent_frames):
        tracker.update(np.zeros((0, 17, 3)))
    assert tracker.ids == ([] if expected_id else [0])
    assert tracker.update(pose)[0] == expected_id


def test_tracker_memory_is_bounded():
    pose, tracker, sizes = generate_person()[:1], Tracker(dims=2, timeout_frames=5), []
    for frame in range(300):
        assert tracker.update(pose + (1000 * frame, 0, 0))[0] == frame
        sizes.append(len(pickle.dumps(tracker)))
    assert sizes[-1] < sizes[20] + 20


def assemble_frames(frames, people=None):
    detections = Detections.from_frames("clip", frames, range(len(frames)))
    return assemble_keypoints("clip", detections, 2, people)[0]


def test_varying_person_count_is_assembled():
    people, rng = generate_people(8, 5), np.random.default_rng(0)
    present = [[0, 1], range(8), [5], [], [7, 0, 3]]
    frames = [
        [people[person_index][t] for person_index in rng.permutation(frame_presence)]
        for t, frame_presence in enumerate(present)
    ]
    slots = sorted(assemble_frames(frames), key=lambda slot: slot[1, 0, 0])
    assert len(slots) == 8
    for person_index, slot in enumerate(slots):
        expected = (
            people[person_index]
            * np.array([person_index in frame_presence for frame_presence in present])[
                :, None, None
            ]
        )
        np.testing.assert_allclose(slot, expected, rtol=1e-6)


def test_alternating_person_order_is_corrected():
    low_motion, high_motion = (
        generate_person(amplitude=5),
        generate_person(center=(370, 200), seed=1),
    )
    flipped = np.stack([low_motion, high_motion])
    flipped[:, 1::2] = flipped[::-1, 1::2]
    keypoints, _ = assemble_keypoints("clip", Detections.from_array("clip", flipped), 2, 2)
    np.testing.assert_allclose(keypoints, [high_motion, low_motion], rtol=1e-6)


def test_correctly_tracked_array_is_unchanged():
    noise = np.random.default_rng(0).normal(size=(2, 50, 25, 3)).astype(np.float32)
    noise[1] *= 1.1
    assert np.array_equal(
        assemble_keypoints("clip", Detections.from_array("clip", noise), 3, 2)[0], noise
    )


def test_select_actors_ranks_by_activity():
    stationary = generate_person(frames=60, amplitude=0, center=(900, 200))
    stationary[..., :2] += np.random.default_rng(0).normal(0, 3, (60, 17, 2))
    translating = generate_person(frames=60, amplitude=2, center=(0, 900))
    translating[..., 0] += 3 * np.arange(60)[:, None]
    short_track = (
        generate_person(frames=60, amplitude=40, center=(1500, 200))
        * (np.arange(60) < 6)[:, None, None]
    )
    actor = generate_person(frames=60)
    slots = np.stack([stationary, translating, short_track, actor])
    np.testing.assert_array_equal(select_actors(slots, 2, 1), [actor])
    detections = Detections.from_array("clip", slots).drop_empty_poses(2)
    keypoints, people = assemble_keypoints("clip", detections, 2, 1)
    np.testing.assert_allclose(keypoints, [actor], rtol=1e-6)
    assert people == 4
