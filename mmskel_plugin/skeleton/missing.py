"""Estimators' marks for a missing joint or person, and the joint that only looks missing."""

from functools import reduce

import numpy as np

from mmskel_plugin.skeleton.clip import compute_box_size, find_valid_joints
from mmskel_plugin.skeleton.layout import Layout

SENTINELS = (-1, -99, -999, -1000, -9999, 9999)  # in every coordinate of a joint
MIN_JOINT_SCORE = 0.01
MIN_OUT_OF_IMAGE_SCORE = 0.1
MAX_GHOST_MEAN_SCORE = 0.15
MAX_GHOST_JOINT_SCORE = 0.3
MAX_WHOLE_IMAGE_GHOST_MEAN_SCORE = 0.3
# A root at the origin gets this coordinate, because a joint of all zeros is missing.
ORIGIN_OFFSET = np.float32(1e-20)


def find_sentinel_joints(poses: np.ndarray, dims: int) -> np.ndarray:
    """Return the (poses, joints) mask of valid joints whose coordinates are a sentinel value."""
    x = poses[..., 0]
    is_sentinel = reduce(np.logical_and, (poses[..., axis] == x for axis in range(1, dims)))
    if not len(values := x[is_sentinel]):
        return is_sentinel
    is_marked = np.isin(values, SENTINELS)
    if poses.shape[2] == 3 and dims == 2:  # Ultralytics zeroes x and y below a score of 0.5
        scores = poses[..., 2][is_sentinel]
        is_marked |= (values == 0) & (scores > 0) & (scores < 0.5)
    is_sentinel[is_sentinel] = is_marked
    return is_sentinel


def find_guessed_joints(poses: np.ndarray, dims: int) -> np.ndarray:
    """Return the mask of joints with a negligible score, or a low one outside a 0-1 image."""
    scores = poses[..., dims]
    is_guessed = (scores > 0) & (scores < MIN_OUT_OF_IMAGE_SCORE)
    if is_guessed.any():
        is_outside = (np.abs(poses[..., :2] - 0.5) > 0.5).any(2)
        is_confident = scores >= 0.5
        is_normalized = 4 * (is_outside & is_confident).sum(1) < is_confident.sum(1)
        is_guessed &= (scores < MIN_JOINT_SCORE) | (is_outside & is_normalized[:, None])
    return is_guessed


def find_ghost_poses(
    poses: np.ndarray, dims: int, boxes: np.ndarray | None, box_scores: np.ndarray | None
) -> np.ndarray:
    """Return the mask of the poses that an estimator reports for an image with no person."""
    scores = poses[..., dims]
    valid_counts = (scores > 0).sum(1)
    mean_scores = scores.sum(1) / np.maximum(valid_counts, 1)
    is_ghost = (mean_scores < MAX_GHOST_MEAN_SCORE) & (scores.max(1) < MAX_GHOST_JOINT_SCORE)
    if boxes is not None and box_scores is not None:
        # Without a detection, MMPose estimates a pose in the box [0, 0, width, height] of score 1.
        is_whole_image = (boxes[:, :2] == 0).all(1) & (box_scores == 1)
        is_ghost |= is_whole_image & (mean_scores < MAX_WHOLE_IMAGE_GHOST_MEAN_SCORE)
    return is_ghost & (valid_counts > 0)


def find_origin_joints(poses: np.ndarray, layout: Layout) -> list[int]:
    """Return the joints that are zero in all non-empty `poses` because they are the origin."""
    is_valid = find_valid_joints(poses, layout.dims)
    zero_joints = np.flatnonzero(~is_valid.any(0)).tolist()
    if not zero_joints or not (poses < 0).any():
        return []
    sample = poses[:: max(1, len(poses) // 32)]
    distances = np.where(
        find_valid_joints(sample, layout.dims), np.linalg.norm(sample, axis=2), np.inf
    )
    distances = np.median(distances, 0)
    body_size = np.median(np.linalg.norm(compute_box_size(sample, layout.dims), axis=1))
    origin_joints = []
    for joint in zero_joints:
        neighbors = [a + b - joint for a, b in layout.bones if joint in (a, b)]
        if (
            (joint in (0, layout.center) or len(neighbors) >= 3)
            and np.isfinite(distances[neighbors]).sum() >= 2
            # 1.5 allows for two hands that are each relative to their own wrist.
            and distances[neighbors].min() <= min(1.5 * distances.min(), 0.4 * body_size)
        ):
            origin_joints.append(joint)
    return origin_joints
