"""Measurements of poses that do not depend on position or scale: proportions and orientation."""

import numpy as np

from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.layout import Layout

SAMPLE_POSE_COUNT = 24
HEADING_COUNT = 8
MIN_BONE_SHARE = 0.4  # of the layout's bones, for a pose's proportions to be measured
LENGTH_OFFSET = 0.15  # in mean bone lengths; it damps the noise of very short bones
MIN_HANDEDNESS = 0.05  # sideways spread over body length; a side view has less


def sample_poses(poses: np.ndarray, count: int = SAMPLE_POSE_COUNT) -> np.ndarray:
    return poses[np.linspace(0, len(poses) - 1, min(len(poses), count), dtype=int)]


def extract_points(poses: np.ndarray, dims: int) -> np.ndarray:
    """Return float64 (poses, joints, dims), with NaN for a missing joint."""
    is_valid = find_valid_joints(poses, dims)[..., None]
    return np.where(is_valid, poses[..., :dims].astype(float), np.nan)


def compute_median(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """`np.nanmedian`, but much faster for small arrays, and with no warning for only NaN."""
    ordered, counts = np.sort(values, axis), (~np.isnan(values)).sum(axis, keepdims=True)
    lower, upper = (np.take_along_axis(ordered, i // 2, axis) for i in (counts - 1, counts))
    return ((lower + upper) / 2).squeeze(axis)


def compute_bone_lengths(points: np.ndarray, layout: Layout) -> np.ndarray:
    """Return (poses, bones), with NaN where a joint is missing."""
    starts, ends = np.transpose(layout.bones)
    return np.linalg.norm(points[:, starts] - points[:, ends], axis=2)


def estimate_scales(lengths: np.ndarray, expected_lengths: np.ndarray) -> np.ndarray:
    """Return each pose's total bone length over the expected total, or NaN if it has no bone."""
    is_known = ~np.isnan(lengths + expected_lengths)
    total, expected_total = (np.where(is_known, x, 0).sum(1) for x in (lengths, expected_lengths))
    return np.where(total > 0, total, np.nan) / np.where(expected_total > 0, expected_total, np.nan)


def compute_proportion_error(
    points: np.ndarray, layout: Layout, expected_lengths: np.ndarray
) -> float:
    """Return the mean absolute log ratio of bone length to expected length, or NaN if unknown.

    It is the lower quartile over the poses: foreshortening and estimator errors affect some poses,
    whereas a wrong joint order or aspect ratio affects all.
    """
    lengths = compute_bone_lengths(points, layout)
    lengths /= estimate_scales(lengths, expected_lengths)[:, None]
    errors = np.abs(np.log((lengths + LENGTH_OFFSET) / (expected_lengths + LENGTH_OFFSET)))
    counts = (~np.isnan(errors)).sum(1)
    is_measured = counts >= MIN_BONE_SHARE * len(layout.bones)
    errors = np.sort(np.nansum(errors, 1)[is_measured] / counts[is_measured])
    return float(errors[len(errors) // 4]) if len(errors) else np.nan


def center_points(points: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(points)).sum(1, keepdims=True)
    return points - np.nansum(points, 1, keepdims=True) / np.maximum(counts, 1)


def rotate_points(points: np.ndarray, turns: np.ndarray, vertical: int) -> np.ndarray:
    """Turn (poses, joints, dims) about `vertical` by unit complex numbers. In 2D, scale x."""
    axes = [axis for axis in range(points.shape[2]) if axis != vertical]
    turned = (points[..., axes] @ np.array([1, 1j])[: len(axes)]) * turns[:, None]
    rotated = points.copy()
    rotated[..., axes] = np.stack([turned.real, turned.imag][: len(axes)], 2)
    return rotated


def align_headings(points: np.ndarray, layout: Layout, vertical: int) -> np.ndarray:
    """Turn each centered pose so that its left side points along the first horizontal axis."""
    if not layout.mirror:
        return points
    left, right = np.transpose(layout.mirror)
    sides = np.delete(np.nansum(points[:, left] - points[:, right], 1), vertical, 1)
    angles = np.angle(sides @ np.array([1, 1j])[: layout.dims - 1])
    return rotate_points(points, np.exp(-1j * angles), vertical)


def generate_headings(pose: np.ndarray, vertical: int) -> np.ndarray:
    """Return (HEADING_COUNT, joints, dims): `pose` as it appears from evenly spaced directions."""
    turns = np.exp(2j * np.pi * np.arange(HEADING_COUNT) / HEADING_COUNT)
    return rotate_points(np.tile(pose, (HEADING_COUNT, 1, 1)), turns, vertical)


def match_joints(points: np.ndarray, template: np.ndarray) -> np.ndarray:
    """Return the order of one pose's (joints, dims) that brings it closest to `template`."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    first, second = (
        centered / np.sqrt(np.nansum(centered**2) + 1e-300)
        for centered in center_points(np.stack([template, points]))
    )
    costs = np.nan_to_num(np.linalg.norm(first[:, None] - second, axis=2))
    return linear_sum_assignment(costs)[1]


def classify_orientations(points: np.ndarray, layout: Layout, heights: np.ndarray) -> np.ndarray:
    """Return (poses, 2): each pose's direction and handedness. Poses with few joints are omitted.

    The direction is that in which the joints' `heights` increase: 2 * axis, plus 1 if negative.
    The handedness of a 2D pose is +1 or -1 for a front or back view, and otherwise 0. A rotation
    keeps it, and exchanging x and y negates it.
    """
    points = points + 0 * heights[:, None]  # a joint of unknown height is missing
    points = center_points(points[(~np.isnan(points[..., 0])).mean(1) >= 0.5])
    up = np.nansum(points * heights[:, None], 1)
    axes = np.abs(up).argmax(1)
    directions = 2 * axes + (up[np.arange(len(up)), axes] < 0)
    handedness = np.zeros(len(points), int)
    if layout.dims == 2 and layout.mirror:
        left, right = np.transpose(layout.mirror)
        side = np.nansum(points[:, left] - points[:, right], 1) / len(left)
        cross = up[:, 0] * side[:, 1] - up[:, 1] * side[:, 0]
        body_lengths = 2 * np.nan_to_num(np.linalg.norm(points, axis=2)).max(1, initial=0)
        is_frontal = np.abs(cross) > MIN_HANDEDNESS * body_lengths * np.linalg.norm(up, axis=1)
        handedness = (np.sign(cross) * is_frontal).astype(int)
    return np.column_stack([directions, handedness])
