"""Checking cleaned input against a model's training profile, and correcting what is decidable."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton import geometry
from mmskel_plugin.skeleton.channels import infer_units
from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.detections import Detections, group_indices_by_value
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import LAYOUTS
from mmskel_plugin.skeleton.profile import Profile, select_start

MAX_UNIT_SCORE = 2  # a median score above this is not on a scale of 0 to 1
# A proportion error is reported above both this limit and that multiple of the training maximum.
MAX_PROPORTION_ERROR = 0.3
MAX_PROPORTION_ERROR_RATIO = 1.5
MIN_REFUSED_ERROR_RATIO = 2  # push-ups seen head-on reach 1.9 in the Penn Action training split
MIN_REFUSED_POSE_COUNT = 3  # fewer poses may be an estimator error
MAX_CORRECTED_ERROR = 0.25  # after reordering; it allows for an uncorrected aspect ratio
DECISIVE_ERROR_RATIO = 0.5  # an alternative replaces the assumed reading below this ratio
ASPECT_RATIOS = (16 / 9, 4 / 3, 1, 3 / 4, 9 / 16)
RARE_ORIENTATION_SHARE = 0.01


def fit_to_profile(
    detections: Detections, profile: Profile, checks_axes: bool = True, is_strict: bool = True
) -> tuple[Detections, list[str]]:
    """Return corrected detections, which must be cleaned and in the model's layout, and warnings.

    If `is_strict`, a wrong joint order that cannot be corrected raises InputError; otherwise it is
    a warning. Swapped axes raise it if `checks_axes`.
    """
    layout, poses = detections.layout, detections.poses.copy()
    assert layout is not None and detections.ids is not None
    if not len(poses):
        return detections, []
    tracks = group_indices_by_value(detections.ids)
    rows = geometry.sample_poses(max(tracks, key=len))  # the longest track represents the input
    warnings = [
        *_correct_scores(poses, layout, profile),
        *_correct_joint_order(poses, rows, layout, profile),
        *_correct_aspect_ratio(poses, rows, layout, profile, detections.image_shape),
    ]
    points = geometry.extract_points(poses[rows], layout.dims)
    if proportion_warnings := list(_check_proportions(poses, layout, profile, is_strict)):
        warnings += proportion_warnings
    elif checks_axes:
        warnings += _check_orientation(points, layout, profile)
    was_missing = ~find_valid_joints(poses, layout.dims)
    warnings += _fill_absent_joints(poses, tracks, layout, profile)
    imputed_joints = np.flatnonzero((was_missing & find_valid_joints(poses, layout.dims)).any(0))
    return replace(detections, poses=poses, imputed_joints=tuple(imputed_joints)), warnings


def _compute_error(points: np.ndarray, layout: Layout, profile: Profile) -> float:
    return geometry.compute_proportion_error(points, layout, profile.get_bone_lengths())


def _correct_scores(poses: np.ndarray, layout: Layout, profile: Profile) -> Iterator[str]:
    if profile.median_score is None:
        return
    scores = poses[..., layout.dims]
    median = float(np.median(scores[scores > 0]))
    ratio = profile.median_score / median
    if max(median, profile.median_score) > MAX_UNIT_SCORE and not 1 / 2 < ratio < 2:
        yield (
            f"rescaled the scores: they range from {scores[scores > 0].min():.2g} to "
            f"{scores.max():.2g}, and the median in training was {profile.median_score:.2g}"
        )
        scores *= ratio


def _correct_joint_order(
    poses: np.ndarray, rows: np.ndarray, layout: Layout, profile: Profile
) -> Iterator[str]:
    points = geometry.extract_points(poses[rows], layout.dims)
    error = _compute_error(points, layout, profile)
    if not error > MAX_PROPORTION_ERROR_RATIO * profile.max_proportion_error:
        return
    candidates = [
        (candidate_error, name, order)
        for name, order in _iterate_joint_orders(layout)
        if (candidate_error := _compute_error(points[:, order], layout, profile))
        < _get_decisive_error(error, profile)
    ]
    if candidates:
        _, name, order = min(candidates, key=lambda candidate: candidate[0])
        poses[:] = poses[:, order]
        yield f"reordered the joints: the bones fit {name} order, not that of {layout.name}"


def _iterate_joint_orders(layout: Layout) -> Iterator[tuple[str, list[int]]]:
    """Yield the common orders of the layout's joints, with each joint's index in that order."""
    orders = {f"{name}'s": other.joints for name, other in LAYOUTS.items()}
    for name, joints in {**orders, "alphabetical": sorted(layout.joints)}.items():
        shared_joints = [joint for joint in joints if joint in layout.joints]
        if len(shared_joints) == len(layout.joints):
            yield name, [shared_joints.index(joint) for joint in layout.joints]


def _correct_aspect_ratio(
    poses: np.ndarray,
    rows: np.ndarray,
    layout: Layout,
    profile: Profile,
    image_shape: tuple[int, int] | None,
) -> Iterator[str]:
    """Convert between normalized coordinates and pixels, if training had the other kind."""
    dims = layout.dims
    if profile.units is None or {profile.units, infer_units(poses[rows], dims)} != {
        "normalized",
        "pixels",
    }:
        return
    exponent = 1 if profile.units == "pixels" else -1
    points = geometry.extract_points(poses[rows], dims)

    def compute_factors(aspect_ratio: float) -> np.ndarray:
        return np.array([aspect_ratio, 1, aspect_ratio][:dims], float) ** exponent

    def compute_error(aspect_ratio: float) -> float:
        return _compute_error(points * compute_factors(aspect_ratio), layout, profile)

    height, width = profile.image_shape or image_shape or (9, 16)
    aspect_ratio, best_ratio = width / height, min(ASPECT_RATIOS, key=compute_error)
    if compute_error(best_ratio) < DECISIVE_ERROR_RATIO * compute_error(aspect_ratio):
        aspect_ratio = best_ratio
    poses[..., :dims] *= compute_factors(aspect_ratio)
    if exponent > 0:
        yield (
            f"scaled coordinates of 0 to 1 to an aspect ratio of {aspect_ratio:.2f}: the model was "
            "trained on pixels; --size WxH sets the image size"
        )
    else:
        yield (
            f"divided pixel coordinates by an aspect ratio of {aspect_ratio:.2f}: the model was "
            "trained on coordinates of 0 to 1"
        )


def _check_proportions(
    poses: np.ndarray, layout: Layout, profile: Profile, is_strict: bool
) -> Iterator[str]:
    sample = geometry.sample_poses(poses, 2 * geometry.SAMPLE_POSE_COUNT)
    points = geometry.extract_points(sample, layout.dims)
    error = _compute_error(points, layout, profile)
    limit = max(MAX_PROPORTION_ERROR, MAX_PROPORTION_ERROR_RATIO * profile.max_proportion_error)
    if not error > limit:
        return
    message = (
        f"the bones do not fit the layout {layout.name}: their lengths differ from those of "
        f"training by a mean factor of {np.exp(error):.1f}"
    )
    if (
        is_strict
        and error > MIN_REFUSED_ERROR_RATIO * profile.max_proportion_error
        and len(points) >= MIN_REFUSED_POSE_COUNT
        and _fits_in_any_order(points, error, layout, profile)
    ):
        raise InputError(
            f"{message}, and they fit in another joint order. Name it with --layout, or "
            "give --no-check (check=False in Python)"
        )
    yield f"{message}. If the joints are in another order, name it with --layout"


def _fits_in_any_order(points: np.ndarray, error: float, layout: Layout, profile: Profile) -> bool:
    """Whether reordering the joints removes the error. It does not for a foreshortened body.

    The order is found by position, which cannot tell left from right, so it is not applied.
    """
    templates = geometry.generate_headings(np.array(profile.median_pose), profile.vertical)
    return any(
        _compute_error(points[:, geometry.match_joints(pose, template)], layout, profile)
        < _get_decisive_error(error, profile)
        for pose in geometry.sample_poses(points, 4)
        for template in templates
    )


def _get_decisive_error(error: float, profile: Profile) -> float:
    return min(DECISIVE_ERROR_RATIO * error, max(MAX_CORRECTED_ERROR, profile.max_proportion_error))


def _check_orientation(points: np.ndarray, layout: Layout, profile: Profile) -> Iterator[str]:
    """Compare the direction in which a body starts. A fall starts like the training clips."""
    shares = np.array(profile.orientation_shares)
    usual_direction = int(shares.sum(1).argmax())
    usual_handedness = int(shares[usual_direction].argmax()) - 1
    orientations = geometry.classify_orientations(points, layout, profile.get_heights())
    if not len(orientations) or shares[usual_direction].sum() < 0.5:
        return
    directions, handedness = select_start(orientations).T
    is_usual = (orientations[:, 0] == usual_direction) & (
        orientations[:, 1] * usual_handedness >= 0
    )
    if (
        is_usual.mean() > 0.1
        or (directions == usual_direction).any()
        or np.median(shares[directions, handedness + 1]) >= RARE_ORIENTATION_SHARE
    ):
        return
    direction = int(np.bincount(directions).argmax())
    axes = _format_axes(direction, usual_direction, layout.dims)
    message = (
        f"the bodies lie {'opposite to' if direction // 2 == usual_direction // 2 else 'across'} "
        f"those of training. If the input has other axes, give --axes {axes}; if not, "
        f"--axes {'xyz'[: layout.dims]} (axes= in Python)"
    )
    # A lying body is a rotated one. Exchanging x and y also mirrors it.
    is_mirrored = (
        usual_handedness != 0
        and shares[:, 1 - usual_handedness].sum() < RARE_ORIENTATION_SHARE
        and np.mean(orientations[:, 1] == -usual_handedness) > 0.9
    )
    if axes == "yx" and is_mirrored and (directions == direction).all():
        raise InputError(f"x and y appear to be swapped: {message}")
    yield message


def _format_axes(direction: int, target_direction: int, dims: int) -> str:
    """Return the `axes` value that maps `direction` to `target_direction`."""
    axis, target_axis = direction // 2, target_direction // 2
    terms = list("xyz"[:dims])
    terms[axis] = "xyz"[target_axis]
    terms[target_axis] = "-" * ((direction - target_direction) % 2) + "xyz"[axis]
    return "".join(terms)


def _fill_absent_joints(
    poses: np.ndarray, tracks: list[np.ndarray], layout: Layout, profile: Profile
) -> Iterator[str]:
    """Attach the median training pose's joints where a track lacks one that training always had.

    A joint that training never had is removed.
    """
    dims, shares = layout.dims, np.array(profile.joint_shares)
    poses[:, shares == 0] = 0
    is_valid, median_pose = find_valid_joints(poses, dims), np.array(profile.median_pose)
    filled_joints = np.zeros(len(shares), bool)
    for rows in tracks:
        is_absent = (shares == 1) & ~is_valid[rows].any(0)
        if not is_absent.any():
            continue
        points = geometry.extract_points(poses[rows], dims)
        lengths = geometry.compute_bone_lengths(points, layout)
        scale = geometry.compute_median(
            geometry.estimate_scales(lengths, profile.get_bone_lengths())
        )
        templates = scale * geometry.generate_headings(median_pose, profile.vertical)
        residuals = geometry.center_points(geometry.compute_median(points) - templates)
        template = templates[np.nansum(np.abs(residuals), (1, 2)).argmin()]
        # The median over the joints is the offset of the torso, not of a moving limb.
        offsets = geometry.compute_median(points - template, 1)
        filled = np.full((len(rows), is_absent.sum(), poses.shape[2]), profile.median_score or 0.0)
        filled[..., :dims] = offsets[:, None] + template[is_absent]
        poses[np.ix_(rows, is_absent)] = np.where(np.isnan(filled[..., :1]), 0, filled)
        filled_joints |= is_absent
    if filled_joints.any():
        names = ", ".join(np.array(layout.joints)[filled_joints][:8])
        count = int(filled_joints.sum())
        yield (
            f"joints that training always had are missing: {count} of {len(shares)} joints ({names}"
            f"{', ...' * (count > 8)}). They are taken from the median training pose, so the "
            "label is less reliable"
        )
