import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmaction.registry import MODELS
from mmaction.structures import ActionDataSample
from mmengine.registry import init_default_scope
from scipy.spatial.distance import pdist

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.layers.pose_features import (
    JOINT_FEATURES,
    PAIR_FEATURES,
    PoseFeatures,
    select_pairs,
)
from mmskel_plugin.models.packed.packing import pad_batch
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.helpers import compute_logits, generate_random_clips, randomize_batch_norm

CLIPS = generate_random_clips([(2, 21), (1, 9), (3, 14), (1, 1)])
CLIPS[0][1, 3:9, 4:7] = 0


BRANCHES = (
    dict(features=JOINT_FEATURES, joint_channels=4, variant="mirror"),
    dict(features=PAIR_FEATURES, products=True, variant="offset"),
)


def build_ensemble(branches=BRANCHES, **preprocessor):
    init_default_scope("mmaction")
    torch.manual_seed(0)
    backbone = dict(graph_cfg=dict(layout="sbu"), branches=branches, width=32, uses_validity=True)
    return MODELS.build(
        dict(
            type="PackedRecognizer",
            backbone=dict(type="PoseEnsemble", **backbone),
            cls_head=dict(
                type="EnsembleHead", num_classes=5, branch_count=2, temperature=0.5, dropout=0
            ),
            data_preprocessor=dict(type="EnsemblePreprocessor", frames=8, align=True)
            | preprocessor,
        )
    )


def prepare_clips(model, clips, training):
    inputs = [torch.tensor(clip)[None] for clip in clips]
    return model.data_preprocessor.prepare({"inputs": inputs}, training)


@pytest.fixture(scope="module")
def model():
    return randomize_batch_norm(build_ensemble(joint_offset=0.2, margin=0.05), CLIPS)


@torch.no_grad()
def test_scores_ignore_padding_other_clips_and_person_order(model):
    expected = torch.cat([compute_logits(model, [clip]) for clip in CLIPS])
    assert (expected[0] - expected[1]).abs().max() > 0.1
    padded = [np.pad(clip, [(1, 2), (3, 40), (0, 0), (0, 0)]) for clip in CLIPS]
    other_clips = [1000 * clip for clip in generate_random_clips([(2, 300), (1, 5)], seed=1)]
    other_clips[1][0, 2] = np.nan
    for actual in (
        compute_logits(model, padded),
        compute_logits(model, [clip[::-1].copy() for clip in CLIPS]),
        compute_logits(model, other_clips + CLIPS)[2:],
    ):
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def test_padded_training_step_equals_the_exact_one(model):
    batch, results = prepare_clips(model, CLIPS, training=True), []
    for inputs, is_padded in ((batch, False), (pad_batch(batch, 200, 10), True)):
        trial = copy.deepcopy(model).train()
        for branch in trial.backbone.branches:
            branch.encoder.dropout.p = 0
        logits = trial.compute_logits(trial.data_preprocessor.transform(inputs, is_padded))
        logits.square().sum().backward()
        results.append([logits, *trial.buffers(), *(p.grad for p in trial.parameters())])
    torch.testing.assert_close(*results, atol=2e-3, rtol=2e-3)


def test_head_averages_branch_logits_and_branch_losses(model):
    head, labels = model.cls_head, torch.tensor([0, 3, 4])
    features = torch.randn(3, 1, head.in_channels, 1, 1)
    halves = zip(features.flatten(1).chunk(2, 1), head.fc.weight, strict=True)
    first, second = (half @ weight for half, weight in halves)
    torch.testing.assert_close(head(features), (first + second) / 2 / 0.5)
    samples = [ActionDataSample().set_gt_label(int(label)) for label in labels]
    expected = (F.cross_entropy(first, labels) + F.cross_entropy(second, labels)) / 2
    torch.testing.assert_close(head.loss(features, samples)["loss_cls"], expected)


def test_variants_are_a_constant_offset_and_a_mirror_image(model):
    clips = generate_random_clips([(1, 12)] * 40)
    poses = model.data_preprocessor.transform(prepare_clips(model, clips, training=True)).poses
    plain, offset, mirror = (poses[n].view(40, 8, 15, 4) for n in ("plain", "offset", "mirror"))
    differences = (offset - plain)[..., :3]
    assert differences.std(1).max() < 1e-5 and 0.18 < differences.std() < 0.22
    order = [0, 1, 2, 6, 7, 8, 3, 4, 5, 12, 13, 14, 9, 10, 11]
    is_mirrored = (mirror == plain[:, :, order] * torch.tensor([-1, 1, 1, 1])).flatten(1).all(1)
    assert (is_mirrored != (mirror == plain).flatten(1).all(1)).all()
    assert 10 < is_mirrored.sum() < 30


def test_margin_omits_both_ends_of_a_clip():
    clip = CLIPS[1][:, :1] + np.arange(11, dtype=np.float32)[:, None, None]
    whole, inner = (
        (model := build_ensemble(frames=frames, margin=margin)).data_preprocessor.transform(
            prepare_clips(model, [clip], training=False)
        )
        for frames, margin in ((11, 0), (7, 0.2))
    )
    torch.testing.assert_close(inner.x, whole.x[2:9], atol=1e-4, rtol=0)


def test_product_branch_matches_a_loop_over_frames(model):
    trial, captured = copy.deepcopy(model).eval(), {}
    products = trial.backbone.branches[1]
    products.join.register_forward_hook(lambda _, __, y: captured.update(projections=y))
    products.register_forward_hook(lambda _, __, y: captured.update(output=y))
    compute_logits(trial, CLIPS[1:2])
    rows = captured["projections"][:, 0].detach().numpy()
    factors = [
        [1, 3**0.5 * (2 * t / 7 - 1), rows[t, 24], rows[t - 2, 25] if t >= 2 else 0]
        for t in range(8)
    ]
    means = np.mean([np.outer(factors[t], rows[t, :24]) for t in range(8)], 0).ravel()
    expected = means / np.sqrt(abs(means) + 0.1)
    np.testing.assert_allclose(captured["output"][0].detach(), expected, atol=1e-4)


def test_distance_and_bone_features_match_scipy_and_numpy():
    layout, pose = LAYOUTS["sbu"], CLIPS[1][0, 0]
    x = torch.tensor(pose.T)[None, None]
    distances = PoseFeatures(layout, ["distance"])(x, x).flatten().exp() - 0.3
    np.testing.assert_allclose(distances, pdist(pose), atol=1e-5)
    bones = pose - pose[layout.find_parents()]
    expected = bones / np.linalg.norm(bones, axis=1, keepdims=True).clip(1e-9)
    np.testing.assert_allclose(PoseFeatures(layout, ["bone"])(x, x)[0, 0].T, expected, atol=1e-5)


@pytest.mark.parametrize("joint_count", [26, 42, 133])
def test_capped_pairs_are_unique_and_cover_nearly_all_joints(joint_count):
    pairs = select_pairs(joint_count)
    assert pairs.unique(dim=1).shape == (2, 300)
    assert len(pairs.unique()) >= 0.95 * joint_count


@pytest.mark.parametrize(
    "branches",
    [
        [dict(features=["bone", "distance"]), BRANCHES[0]],
        [dict(features=["speed"]), BRANCHES[0]],
        [dict(features=["bone"], variant="flip"), BRANCHES[0]],
        [],
    ],
)
def test_invalid_branches_are_refused(branches):
    with pytest.raises(InputError, match="branch"):
        build_ensemble(branches)


def test_other_preprocessor_is_refused():
    with pytest.raises(InputError, match="EnsemblePreprocessor"):
        compute_logits(build_ensemble(type="SkeletonPreprocessor"), CLIPS)
