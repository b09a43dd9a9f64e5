from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmaction.structures import ActionDataSample
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from mmskel_plugin.models.layers.features import STREAMS, Features
from mmskel_plugin.models.packed.packing import find_valid_joints, pack_clips
from mmskel_plugin.models.packed.segments import Segments
from mmskel_plugin.skeleton import clip as numpy_clip
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.helpers import build_recognizer, generate_random_clips


def preprocess_clips(clips, layout="sbu", training=False, **options):
    model = build_recognizer(
        "LiteGCN", layout, preprocessor=options, in_channels=clips[0].shape[-1]
    )
    data = {"inputs": [torch.as_tensor(clip)[None] for clip in clips]}
    return model.data_preprocessor(data, training)["inputs"].x.numpy()


@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 12)), min_size=1, max_size=4),
    st.floats(0, 1),
    st.booleans(),
    st.integers(0, 1000),
)
def test_packing_and_filling_match_a_loop_over_bodies(shapes, missing_share, scored, seed):
    random, dims = np.random.default_rng(seed), 2 if scored else 3
    clips = generate_random_clips(shapes, joints=3, seed=seed)
    for clip in clips:
        clip[random.random(clip.shape[:3]) < missing_share] = random.choice([0, np.nan, np.inf])
    expected, people = [], []
    for clip in clips:
        bodies = []
        for person in clip:
            is_valid = np.isfinite(person).all(2) & person.any(2)
            if len(live := np.flatnonzero(is_valid.any(1))):
                times = np.arange(live[0], live[-1] + 1)
                body = np.full((len(times), 3, dims), np.nan)
                for joint in np.flatnonzero(is_valid.any(0)):
                    at = np.flatnonzero(is_valid[:, joint])
                    for axis in range(dims):
                        body[:, joint, axis] = np.interp(times, at, person[at, joint, axis])
                bodies.append(np.where(np.isnan(body), np.nanmean(body, 1, keepdims=True), body))
        expected += bodies or [np.zeros((1, 3, dims))]
        people.append(max(len(bodies), 1))

    batch = pack_clips([torch.tensor(clip)[None] for clip in clips], dims)
    assert batch["lengths"].tolist() == list(map(len, expected))
    assert batch["people"].tolist() == people
    np.testing.assert_allclose(batch["keypoints"][..., :dims], np.concatenate(expected), atol=1e-5)


@pytest.mark.parametrize(("dims", "channels"), [(2, 2), (2, 3), (3, 3), (3, 4)])
def test_arrays_and_tensors_agree_on_valid_joints(dims, channels):
    x = np.float32(list(product([0, 0.5, -2, 6e8, 1e9, np.nan, np.inf], repeat=channels)))
    expected = numpy_clip.find_valid_joints(x, dims)
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(find_valid_joints(torch.tensor(x), dims), expected)


@pytest.mark.parametrize("channels", [2, 3])
def test_2d_ignores_resolution_and_position(channels):
    (clip,) = generate_random_clips([(2, 300)], joints=17, channels=channels)
    clip[..., 2:] = 0.7
    pixels = clip.copy()
    pixels[..., :2] = clip[..., :2] * 480 + (2000, 900)
    clip[0, 3:6, 4] = pixels[0, 3:6, 4] = clip[1, :, 9] = pixels[1, :, 9] = 0
    np.testing.assert_allclose(
        preprocess_clips([pixels], "coco"), preprocess_clips([clip], "coco"), atol=2e-5
    )


def test_a_clip_is_centred_with_a_mean_bone_of_one():
    x = preprocess_clips(generate_random_clips([(2, 10)]))
    starts, ends = np.transpose(LAYOUTS["sbu"].bones)
    np.testing.assert_allclose(x.mean((0, 1)), 0, atol=1e-6)
    assert np.linalg.norm(x[:, starts] - x[:, ends], axis=2).mean() == pytest.approx(1)


@pytest.mark.parametrize("vertical", [0, 1, 2])
def test_alignment_undoes_a_turn_about_the_vertical(vertical):
    (clip,) = generate_random_clips([(1, 10)])
    turned = np.float32(clip @ Rotation.from_euler("xyz"[vertical], 2.0).as_matrix())
    assert abs(preprocess_clips([turned]) - preprocess_clips([clip])).max() > 0.5
    options = dict(align=True, vertical=vertical)
    np.testing.assert_allclose(
        preprocess_clips([turned], **options), preprocess_clips([clip], **options), atol=1e-5
    )


def test_turning_keeps_heights_and_distances_and_only_happens_in_training():
    clips = generate_random_clips([(2, 5)])
    plain, turned = preprocess_clips(clips), preprocess_clips(clips, training=True, turn=90)
    assert abs(turned - plain).max() > 0.05
    np.testing.assert_allclose(turned[..., 1], plain[..., 1], atol=1e-6)
    np.testing.assert_allclose(pdist(turned.reshape(-1, 3)), pdist(plain.reshape(-1, 3)), atol=1e-5)
    np.testing.assert_array_equal(
        preprocess_clips(clips, turn=90, tilt=9, stretch=0.5, mirror=1), plain
    )


@pytest.mark.parametrize("align", [False, True])
def test_mirroring_equals_a_reflected_input(align):
    (clip,) = generate_random_clips([(1, 5)])
    in_mirror = (clip * np.float32([-1, 1, 1]))[
        :, :, [0, 1, 2, 6, 7, 8, 3, 4, 5, 12, 13, 14, 9, 10, 11]
    ]
    mirrored = preprocess_clips([clip], training=True, mirror=1, align=align)
    np.testing.assert_allclose(mirrored, preprocess_clips([in_mirror], align=align), atol=1e-5)


def test_resampling_interpolates_and_a_crop_stays_inside():
    clips = generate_random_clips([(1, 7)])
    plain = preprocess_clips(clips)[:, 3, 0]
    expected = np.interp(np.linspace(0, 6, 16), range(7), plain)
    np.testing.assert_allclose(preprocess_clips(clips, frames=16)[:, 3, 0], expected, atol=1e-5)

    clips[0][..., 0] = np.arange(7)[:, None]
    whole, part = (
        preprocess_clips(clips, training=t, frames=16, crop=0.5)[:, 0, 0] for t in (False, True)
    )
    assert whole[0] <= part[0] < part[-1] <= whole[-1]
    assert 0.5 <= np.ptp(part) / np.ptp(whole) < 1


def test_warped_time_runs_forward_unevenly_and_alike_for_all_people():
    (clip,) = generate_random_clips([(2, 40)])
    clip[..., 0] = np.arange(1, 41)[:, None]
    even, warped = (
        preprocess_clips([clip], training=t, frames=16, warp=1)[:, 0, 0] for t in (False, True)
    )
    first, second = warped.reshape(2, 16)
    np.testing.assert_allclose(first, second, atol=1e-5)
    np.testing.assert_allclose(first[[0, -1]], even[[0, 15]], atol=1e-4)
    assert 0 < 3 * np.diff(first).min() < np.diff(first).max()


def test_shear_is_one_linear_map_within_its_limit():
    clips = generate_random_clips([(2, 5)])
    plain, sheared = (
        preprocess_clips(clips, training=t, shear=0.2).reshape(-1, 3) for t in (False, True)
    )
    matrix = np.linalg.lstsq(plain, sheared)[0]
    np.testing.assert_allclose(plain @ matrix, sheared, atol=1e-5)
    assert 0.05 < abs(matrix - np.eye(3)).max() <= 0.2


def test_jitter_has_its_mean_size_and_leaves_scores_alone():
    clips = generate_random_clips([(1, 20)] * 300, joints=17)
    before = [clip.copy() for clip in clips]
    noise = preprocess_clips(clips, "coco", training=True, jitter=0.1) - preprocess_clips(
        clips, "coco", jitter=0.1
    )
    assert noise[..., :2].reshape(300, -1).std(1).mean() == pytest.approx(0.1, abs=0.01)
    assert not noise[..., 2].any()
    np.testing.assert_array_equal(clips, before)


def test_autocast_does_not_reach_the_preprocessor():
    clips = generate_random_clips([(1, 9)])
    with torch.autocast("cpu", torch.bfloat16):
        inside = preprocess_clips(clips, align=True)
    np.testing.assert_array_equal(inside, preprocess_clips(clips, align=True))


def test_features_are_positions_motions_and_bones():
    layout = LAYOUTS["sbu"]
    bodies = [clip[0] for clip in generate_random_clips([(1, 5), (1, 2)])]
    segments = Segments.from_lengths(torch.tensor([5, 2]))
    features = Features(layout, STREAMS)(torch.tensor(np.concatenate(bodies)), segments)
    parents = [1, 2, 2, 1, 3, 4, 1, 6, 7, 2, 9, 10, 2, 12, 13]
    for x, actual in zip(bodies, features.split([5, 2]), strict=True):
        held, bone = np.concatenate([x, x[-1:], x[-1:]]), x - x[:, parents]
        angles = np.arccos(bone / np.linalg.norm(bone, axis=2, keepdims=True).clip(1e-9))
        expected = np.concatenate([x, x - x[:, 2:3], held[1:-1] - x, held[2:] - x, bone], 2)
        np.testing.assert_allclose(actual[..., :15], expected, atol=1e-6)
        np.testing.assert_allclose(actual[..., 15:], angles, atol=0.015)


def test_a_score_is_never_treated_as_a_coordinate():
    x = torch.tensor(generate_random_clips([(1, 4)], joints=17)[0][0])
    features = Features(LAYOUTS["coco"], STREAMS)(x, Segments.from_lengths(torch.tensor([4])))
    assert torch.equal(features[..., 2::3], x[..., 2:].expand(-1, -1, 6))


def test_mixup_blends_coordinates_and_labels_with_the_same_weight():
    clips = generate_random_clips([(1, 5), (1, 9)])
    blending = dict(type="MixupBlending", num_classes=8, alpha=5)
    preprocessor = build_recognizer(
        "LiteGCN", preprocessor=dict(blending=blending)
    ).data_preprocessor
    first, second = np.split(preprocess_clips(clips), [5])
    weights = []
    for seed in range(6):
        torch.manual_seed(seed)
        samples = [ActionDataSample().set_gt_label(label) for label in (2, 6)]
        data = {"inputs": [torch.tensor(clip)[None] for clip in clips], "data_samples": samples}
        mixed = preprocessor(data, True)["inputs"].x[:5]
        weights.append(weight := float(samples[0].gt_label[6]))
        assert samples[0].gt_label[2] == pytest.approx(1 - weight)
        np.testing.assert_allclose(mixed, (1 - weight) * first + weight * second[::2], atol=1e-5)
    assert 0.2 < max(weights) <= 0.5
