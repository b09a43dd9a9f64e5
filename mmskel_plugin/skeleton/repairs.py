"""Detector errors: duplicate poses, bodies in pieces, and left-right flicker."""

from collections.abc import Iterator

import numpy as np

from mmskel_plugin.skeleton.clip import compute_box_size, find_valid_joints
from mmskel_plugin.skeleton.layout import Layout

# Mean joint distances, in body sizes. Different people can be this close only in 2D images, and
# root-relative output puts all of them at the origin.
MAX_DUPLICATE_DISTANCE = 0.02
MAX_CENTERED_DUPLICATE_DISTANCE = 1e-4
MAX_PIECE_BONE_LENGTH = 1.2  # relative to the size of the larger piece
MAX_FLICKER_FRAMES = 3
MAX_FLICKER_DISTANCE_RATIO = 0.25  # displacement with the sides exchanged, over that without
MIN_FLICKER_DISTANCE = 0.05  # mean displacement of the paired joints, in body sizes
MAX_PRECHECKED_POSES = 64  # a stream's frame rarely needs a merge, and one pass shows that


def merge_duplicates_and_pieces(
    poses: np.ndarray, frames: np.ndarray, layout: Layout
) -> tuple[np.ndarray, np.ndarray]:
    """Merge, in place, each pose into an earlier one of its frame that is the same body.

    Returns the masks of the poses that were duplicates, and of those that were pieces.
    """
    is_duplicate, is_piece = np.zeros((2, len(poses)), bool)
    if (frames[1:] != frames[:-1]).all():
        return is_duplicate, is_piece
    dims = layout.dims
    is_valid = find_valid_joints(poses, dims)
    is_image = dims == 2 and (poses < 0).mean() < 0.1
    max_distance = MAX_DUPLICATE_DISTANCE if is_image else MAX_CENTERED_DUPLICATE_DISTANCE
    max_size = 2 * np.ptp(poses[..., :dims])

    def compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        both_valid = is_valid[first] & is_valid[second]
        distances = _compute_lengths(poses[first, :, :dims] - poses[second, :, :dims])
        return (distances * both_valid).sum(1) / np.maximum(both_valid.sum(1), 1)

    if len(poses) <= MAX_PRECHECKED_POSES:
        first, second = np.triu_indices(len(poses), 1)
        sizes = np.linalg.norm(compute_box_size(poses, dims), axis=1)
        limits = max_distance * np.maximum(sizes[first], sizes[second])
        if (compute_distances(first, second) > limits).all():
            return is_duplicate, is_piece
    for first, second in _iterate_frame_pairs(frames):
        distances = compute_distances(first, second)
        # The recording's extent bounds every body size, and spares most pairs their computation.
        is_candidate = distances <= max_distance * max_size
        first, second = first[is_candidate], second[is_candidate]
        pair_sizes = np.linalg.norm(compute_box_size(poses[[first, second]], dims), axis=2).max(0)
        is_close = distances[is_candidate] <= max_distance * pair_sizes
        for a, b, size in zip(first[is_close], second[is_close], pair_sizes[is_close], strict=True):
            if is_duplicate[[a, b]].any() or is_piece[[a, b]].any():
                continue
            shared_count = (is_valid[a] & is_valid[b]).sum()
            if not shared_count and not _are_connected(poses[a], poses[b], layout, size):
                continue
            is_contained = 2 * shared_count > min(is_valid[a].sum(), is_valid[b].sum())
            (is_duplicate if is_contained else is_piece)[b] = True
            poses[a] = np.where(is_valid[a, :, None], poses[a], poses[b])
            is_valid[a] |= is_valid[b]
    return is_duplicate, is_piece


def _iterate_frame_pairs(frames: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield index arrays that cover every pair of poses in one frame."""
    first, offset = np.arange(len(frames)), 1
    while True:
        first = first[first + offset < len(frames)]
        first = first[frames[first] == frames[first + offset]]
        if not len(first):
            return
        yield first, first + offset
        offset += 1


def _are_connected(first: np.ndarray, second: np.ndarray, layout: Layout, size: float) -> bool:
    """Whether bones join two poses with disjoint joints, and all have a plausible length."""
    starts, ends = np.array([*layout.bones, *(bone[::-1] for bone in layout.bones)]).T
    is_link = find_valid_joints(first[starts], layout.dims)
    is_link &= find_valid_joints(second[ends], layout.dims)
    lengths = _compute_lengths((first[starts] - second[ends])[is_link, : layout.dims])
    return bool(len(lengths) and lengths.max() <= MAX_PIECE_BONE_LENGTH * size)


def find_flicker(poses: np.ndarray, frames: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the indices of one person's poses in which left and right are briefly exchanged.

    A missing joint must be all zeros.
    """
    if not layout.mirror or len(poses) < 3:
        return np.zeros(0, int)
    dims, (left, right) = layout.dims, np.transpose(layout.mirror)
    left_points, right_points = (poses.take(joints, 1)[..., :dims] for joints in (left, right))
    is_paired = (left_points[..., 0] != 0) & (right_points[..., 0] != 0)
    # Exchanging the sides negates each pair's offset, and translation does not affect it.
    offsets = left_points - right_points
    offsets[~is_paired] = 0
    if not (np.einsum("fjd,fjd->f", offsets[1:], offsets[:-1]) < 0).any():
        return np.zeros(0, int)
    is_paired = is_paired[1:] & is_paired[:-1]
    distances = (_compute_lengths(offsets[1:] - offsets[:-1]) * is_paired).sum(1)
    exchanged_distances = (_compute_lengths(offsets[1:] + offsets[:-1]) * is_paired).sum(1)
    flips = np.flatnonzero(exchanged_distances < MAX_FLICKER_DISTANCE_RATIO * distances)
    if not len(flips):
        return flips
    sizes = np.linalg.norm(compute_box_size(poses[flips], dims), axis=1)
    flips = flips[
        (distances[flips] > 2 * MIN_FLICKER_DISTANCE * sizes * is_paired[flips].sum(1))
        & (np.diff(frames)[flips] == 1)
    ]
    runs = np.split(np.arange(len(poses)), flips + 1)
    # Runs alternate between the two assignments. Short runs of the rarer one are flicker.
    exchanged_runs = []
    is_exchanged = sum(map(len, runs[1::2])) > len(poses) / 2
    for run in runs:
        is_exchanged &= len(run) <= MAX_FLICKER_FRAMES
        if is_exchanged:
            exchanged_runs.append(run)
        is_exchanged = not is_exchanged
    # A run at either end has one flip as evidence, so it counts only if the track has another.
    if not any(run[0] > 0 and run[-1] < len(poses) - 1 for run in exchanged_runs):
        return np.zeros(0, int)
    return np.concatenate(exchanged_runs)


def _compute_lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...d,...d->...", vectors, vectors))
