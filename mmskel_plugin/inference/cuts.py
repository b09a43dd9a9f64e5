"""Detecting discontinuities in a recording: video cuts and identity switches."""

import numpy as np

from mmskel_plugin.skeleton.clip import compute_box_size, find_valid_joints

MIN_CUT_DISPLACEMENT = 0.12  # per frame, in body sizes
CUT_DISPLACEMENT_RATIO = 4  # relative to the median displacement of nearby frames


def find_cuts(keypoints: np.ndarray, dims: int) -> np.ndarray:
    """Return the frames at which every visible person is displaced abruptly."""
    from scipy.ndimage import median_filter  # slow to import

    displaced_counts, visible_counts = np.zeros((2, keypoints.shape[1] - 1), int)
    for person in keypoints:
        is_valid = find_valid_joints(person, dims)
        points = np.where(is_valid[..., None], person[..., :dims], 0)
        body_size = np.linalg.norm(compute_box_size(person, dims), axis=1)[1:]
        both_valid = is_valid[1:] & is_valid[:-1]
        joint_displacements = np.ma.masked_array(
            np.linalg.norm(np.diff(points, axis=0), axis=2), ~both_valid
        )
        # The median ignores an outlier joint.
        displacement = np.ma.median(joint_displacements, 1).filled(0)
        displaced_counts += (displacement > MIN_CUT_DISPLACEMENT * body_size) & (
            displacement > CUT_DISPLACEMENT_RATIO * median_filter(displacement, 9)
        )
        visible_counts += both_valid.any(1)
    return np.flatnonzero((displaced_counts == visible_counts) & (visible_counts > 0)) + 1
