"""The clip type, and the definition of a missing joint."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

# Some programs write a huge sentinel value for a missing joint. A NumPy scalar, so that comparing
# a float16 array with it does not overflow.
MAX_MAGNITUDE = np.float32(1e9)


@dataclass
class Clip:
    name: str
    # float32 (people, frames, joints, channels). The channels are the layout's coordinates,
    # then an optional score. A missing joint is all zeros.
    keypoints: np.ndarray
    label: str | None = None
    image_shape: tuple[int, int] | None = None  # (height, width) in pixels, if known


def find_valid_joints(keypoints: np.ndarray, dims: int) -> np.ndarray:
    """Return the mask of the valid joints of (..., joints, channels).

    This is the definition of a missing joint: its score is <= 0, or it has no score channel and
    every coordinate is 0, or any value is NaN or has a magnitude >= MAX_MAGNITUDE.
    """
    if keypoints.shape[-1] > dims:
        is_detected = keypoints[..., dims] > 0
    elif (is_nonzero := keypoints != 0).all():
        is_detected = is_nonzero[..., 0].copy()
    else:  # NumPy reduces a short last axis slowly
        channels = (is_nonzero[..., channel] for channel in range(keypoints.shape[-1]))
        is_detected = reduce(np.logical_or, channels)
    is_in_range = np.abs(keypoints) < MAX_MAGNITUDE
    if is_in_range.all():
        return is_detected
    return reduce(np.logical_and, np.moveaxis(is_in_range, -1, 0), is_detected)


def compute_box_size(keypoints: np.ndarray, dims: int) -> np.ndarray:
    """Return the (..., dims) extent of the valid joints of (..., joints, channels), or zeros."""
    points, is_valid = keypoints[..., :dims], find_valid_joints(keypoints, dims)[..., None]
    maximum = np.where(is_valid, points, -np.inf).max(-2)
    return (maximum - np.where(is_valid, points, np.inf).min(-2)).clip(0)


def zero_missing_joints(keypoints: np.ndarray, dims: int) -> np.ndarray:
    """Return a float32 copy in which every missing joint is all zeros."""
    with np.errstate(over="ignore", invalid="ignore"):
        keypoints = np.array(keypoints, np.float32)
    if not (is_valid := find_valid_joints(keypoints, dims)).all():
        keypoints[~is_valid] = 0
    return keypoints
