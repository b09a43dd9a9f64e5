"""The meaning of a pose's channels: z or score, the units, and the order of the axes."""

import re

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.clip import compute_box_size, find_valid_joints, zero_missing_joints
from mmskel_plugin.skeleton.layout import Layout

MAX_NORMALIZED_COORDINATE = 5  # normalized coordinates can exceed [0, 1], but not this much
MIN_PIXEL_EXTENT = 20
MAX_HEATMAP_SCORE = 20  # heatmap and SimCC heads exceed 1
MAX_PERCENT_SCORE = 100
DEPTH_CAMERA_LAYOUTS = ("nturgb+d", "ucla", "sbu")


def is_mediapipe_layout(layout: Layout | None) -> bool:
    """Whether x and y may be image coordinates although the layout has a z."""
    return layout is not None and layout.name.startswith("mediapipe")


def drop_unused_channels(
    poses: np.ndarray, dims: int | None
) -> tuple[np.ndarray, int | None, list[str]]:
    """Remove a z or score channel that the estimator left unset in all of (..., joints, channels).

    Returns the poses, their `dims` if known, and notes.
    """
    notes = []
    has_unset_z = poses.shape[-1] in (3, 4) and np.isnan(poses[..., 2]).all()
    has_unset_score = poses.shape[-1] == 4 and not (np.abs(poses[..., 3]) > 0).any()
    if (has_unset_z or has_unset_score) and find_valid_joints(poses[..., :2], 2).any():
        if has_unset_score:
            poses, dims = poses[..., :3], 3
            notes.append("ignored the score channel: it is 0 or NaN for every joint")
        if has_unset_z:
            poses, dims = np.delete(poses, 2, -1), 2
            notes.append("ignored the third channel: it is NaN for every joint")
    return poses, dims, notes


def infer_dims(poses: np.ndarray, layout: Layout | None = None) -> int | None:
    """Return 2 if the third of three channels is a score, 3 if it is z, or None if ambiguous."""
    values = zero_missing_joints(poses, 3)
    values[(values[..., 0] == -1) & (values[..., 1] == -1)] = 0
    if not values.any():
        return None
    minimum, maximum = values[..., 2].min(), values[..., 2].max()
    if is_mediapipe_layout(layout) and minimum >= 0 and 0.5 < maximum <= 1:
        return 2  # MediaPipe's z is relative to the hips, so it has both signs
    if minimum < -0.1:
        return 3
    if np.abs(values[..., :2]).max() > MIN_PIXEL_EXTENT:
        if maximum <= 2:  # COCO's visibility flag is 0, 1 or 2
            return 2
        if layout and layout.name in DEPTH_CAMERA_LAYOUTS:  # pixels, and a depth in metres
            return 3
        if maximum <= MAX_PERCENT_SCORE and infer_units(values[..., :2], 2) == "pixels":
            return 2 if maximum <= MAX_HEATMAP_SCORE else None
    return 3 if ((values[..., 2] > 1.5) & (values[..., 2] != 2)).any() else None


def infer_units(poses: np.ndarray, dims: int) -> str | None:
    """Return "normalized" or "pixels" if x and y of (..., joints, channels) fit an image."""
    is_valid = find_valid_joints(poses, dims)
    if poses.shape[-1] > dims and is_valid.any():  # joints outside the image have low scores
        is_valid &= poses[..., dims] >= 0.5 * poses[..., dims][is_valid].max()
    points = poses[..., :2][is_valid]
    if not len(points) or (points < 0).mean(0).max() > 0.2:
        return None
    if (points > 1).mean(0).max() <= 0.2 and points.max() < MAX_NORMALIZED_COORDINATE:
        return "normalized"
    return "pixels" if compute_box_size(poses, dims)[..., :2].max() > MIN_PIXEL_EXTENT else None


def reorder_axes(poses: np.ndarray, axes: str, dims: int) -> np.ndarray:
    """Apply `axes`, such as "yx" or "xz-y": the input's signed axis for each of x, y and z."""
    terms = re.findall(r"-?[xyz]", axes)
    order = ["xyz".index(term[-1]) for term in terms]
    if "".join(terms) != axes or sorted(order) not in ([0, 1], list(range(dims))):
        raise InputError(
            f"axes must name each axis of {'xyz'[:dims]} once, with an optional minus sign, "
            f"such as yx or x-y; got {axes!r}"
        )
    reordered = poses.copy()
    reordered[..., : len(order)] = poses[..., order] * [-1 if "-" in t else 1 for t in terms]
    return reordered


def scale_to_pixels(
    source: object, poses: np.ndarray, image_size: tuple[float, float], dims: int
) -> np.ndarray:
    """Multiply normalized (poses, joints, channels) by `image_size`, which is (width, height)."""
    width, height = image_size
    if not (width > 0 and height > 0):
        raise InputError(f"size must be a positive (width, height), got {image_size}")
    if len(poses) and np.median(np.abs(poses[..., :2]).max((1, 2))) > MAX_NORMALIZED_COORDINATE:
        raise InputError(f"{source}: --size requires coordinates of 0 to 1, but these are larger")
    scaled = poses.copy()
    scaled[..., :dims] *= (width, height, width)[:dims]  # as MediaPipe scales z
    return scaled
