"""The cleaning stage between every reader and its consumers.

Each change adds a note of the form "kind: detail" to `Detections.notes`.
"""

from dataclasses import replace

import numpy as np

from mmskel_plugin.skeleton import missing
from mmskel_plugin.skeleton.channels import reorder_axes, scale_to_pixels
from mmskel_plugin.skeleton.clip import zero_missing_joints
from mmskel_plugin.skeleton.detections import Detections, group_indices_by_value
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.repairs import find_flicker, merge_duplicates_and_pieces
from mmskel_plugin.skeleton.timing import align_frames_to_timestamps
from mmskel_plugin.skeleton.tracking import assign_track_ids, merge_track_fragments

MAX_ID_CHANGE_FRAMES = 30  # between the last pose of one id and the first of the next
MAX_LISTED_FRAMES = 5


def clean_detections(
    source: object,
    detections: Detections,
    layout: Layout,
    image_size: tuple[float, float] | None = None,
    axes: str | None = None,
) -> Detections:
    """Return a recording's cleaned poses, with `layout` and each pose's track id set.

    `image_size` is the (width, height) that scales normalized coordinates. For `axes`, see
    `reorder_axes`.
    """
    detections = clean_poses(source, detections, layout, image_size, axes)
    detections = align_frames_to_timestamps(source, detections)
    ids = assign_track_ids(detections, layout.dims)
    if detections.slots is None and len(ids) and np.ptp(ids) and ids is detections.ids:
        merged_ids = merge_track_fragments(
            detections.poses, detections.frames, ids, layout.dims, MAX_ID_CHANGE_FRAMES
        )
        if merged_count := len(np.unique(ids)) - len(np.unique(merged_ids)):
            detections.notes.append(f"merged track ids of one person: {merged_count:,}")
        ids = merged_ids
    return repair_flicker(replace(detections, ids=ids), layout)


def clean_poses(
    source: object,
    detections: Detections,
    layout: Layout,
    image_size: tuple[float, float] | None = None,
    axes: str | None = None,
) -> Detections:
    """Apply the steps that need no other frame, as a stream does. Empty poses are dropped."""
    dims, notes = layout.dims, list(detections.notes)

    def remove_values(kind: str, mask: np.ndarray) -> None:
        if count := np.count_nonzero(mask):
            poses[mask] = 0
            notes.append(f"{kind}: {count:,}")

    poses = zero_missing_joints(detections.poses, dims)
    is_sentinel = missing.find_sentinel_joints(poses, dims)
    remove_values("joints with a sentinel such as -1 are missing", is_sentinel)
    if poses.shape[2] > dims:
        is_ghost = missing.find_ghost_poses(poses, dims, detections.boxes, detections.box_scores)
        remove_values("removed poses whose scores are too low for a person", is_ghost)
        is_guessed = missing.find_guessed_joints(poses, dims)
        remove_values(
            "joints with a score near 0, which the estimator guessed, count as missing", is_guessed
        )
    if axes:
        poses = reorder_axes(poses, axes, dims)
    if image_size:
        poses = scale_to_pixels(source, poses, image_size, dims)
        detections = replace(detections, image_shape=(round(image_size[1]), round(image_size[0])))
    detections = replace(detections, poses=poses, layout=layout, dims=dims, notes=notes)
    detections = detections.drop_empty_poses(dims)
    poses = detections.poses
    if poses.shape[2] == dims and (joints := missing.find_origin_joints(poses, layout)):
        poses[:, joints, 0] = missing.ORIGIN_OFFSET
        names = ", ".join(layout.joints[joint] for joint in joints)
        notes.append(f"a root joint of zeros is the origin, not missing: {names}")
    is_duplicate, is_piece = merge_duplicates_and_pieces(poses, detections.frames, layout)
    remove_values("removed duplicate poses", is_duplicate)
    remove_values("merged pieces of one body", is_piece)
    is_merged = is_duplicate | is_piece
    return detections.select_poses(np.flatnonzero(~is_merged)) if is_merged.any() else detections


def repair_flicker(detections: Detections, layout: Layout) -> Detections:
    """Undo, in place, brief exchanges of left and right in each track."""
    assert detections.ids is not None
    poses, frames = detections.poses, detections.frames
    repaired_frames = set()
    for rows in group_indices_by_value(detections.ids):
        if len(rows := rows[find_flicker(poses[rows], frames[rows], layout)]):
            poses[rows] = poses[rows][:, layout.get_mirrored_order()]
            repaired_frames.update(frames[rows].tolist())
    if repaired_frames:
        listed = ", ".join(map(str, sorted(repaired_frames)[:MAX_LISTED_FRAMES]))
        suffix = ", ..." if len(repaired_frames) > MAX_LISTED_FRAMES else ""
        detections.notes.append(f"undid left-right flicker: frames {listed}{suffix}")
    return detections
