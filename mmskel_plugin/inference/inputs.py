"""Arrays as cleaned detections, and detections as the clips that a model scores."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.skeleton.actors import assemble_keypoints, compute_activity, iterate_tracks
from mmskel_plugin.skeleton.channels import drop_unused_channels, infer_dims, is_mediapipe_layout
from mmskel_plugin.skeleton.cleaning import clean_detections, clean_poses
from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.detections import Detections, move_people_first
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import build_layout

MIN_TRACK_SHARE = 0.25  # of the clip or a training clip, for a secondary person to be labelled


class InputWarning(UserWarning):
    """The input was corrected, or differs from the model's training data."""


def warn_about_input(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, InputWarning, skip_file_prefixes=(str(Path(__file__).parent),))


class ArrayReader:
    """Cleans a caller's arrays as `formats.clips` cleans files.

    Args:
        layout: The arrays' layout. By default, the model's.
        size: The image's (width, height), to scale coordinates of 0 to 1.
        axes: The arrays' signed axis for each of x, y and z, such as "yx".
    """

    def __init__(
        self,
        card: ModelCard,
        layout: str | Layout | None = None,
        size: tuple[float, float] | None = None,
        axes: str | None = None,
    ) -> None:
        self.card, self.size, self.axes = card, size, axes
        self.layout = None if layout is None else build_layout(layout)
        self.image_shape = (round(size[1]), round(size[0])) if size else None
        self._has_seen_score = False

    def read_clip(self, keypoints: Any) -> Detections:
        clip = np.asarray(keypoints)
        if clip.ndim not in (3, 4):
            raise InputError(
                f"a clip is an array of (frames, joints, channels), or with people first, not "
                f"of {clip.shape}. Give several clips as a list of arrays"
            )
        notes: list[str] = []
        clip = clip[None] if clip.ndim == 3 else move_people_first(clip, notes)
        detections = Detections.from_array("the clip", clip, notes=notes)
        return clean_detections("the clip", *self._resolve_layout(detections), self.size, self.axes)

    def read_frame(self, frame: Any) -> tuple[np.ndarray, list[str]]:
        """Return a stream's (people, joints, channels) in the model's layout, and notes.

        The rows keep their indices: a removed pose becomes zeros.
        """
        poses = np.asarray(frame)
        pose_shape = (len(self.card.layout.joints), self.card.channels)
        if not poses.size:
            return np.zeros((0, *pose_shape), np.float32), []
        if poses.ndim not in (2, 3):
            raise InputError(f"frame must have shape (people, joints, channels), got {poses.shape}")
        poses = poses[None] if poses.ndim == 2 else poses
        detections = Detections.from_array("the frame", poses[:, None])
        detections, layout = self._resolve_layout(detections, not self._has_seen_score)
        detections = clean_poses("the frame", detections, layout, self.size, self.axes)
        self._has_seen_score |= detections.poses.shape[2] == 4 and len(detections.poses) > 0
        rows = np.zeros((len(poses), *pose_shape), np.float32)
        rows[detections.slots] = self.card.adapt_keypoints(detections.poses, layout)
        return rows, detections.notes

    def _resolve_layout(
        self, detections: Detections, drops_channels: bool = True
    ) -> tuple[Detections, Layout]:
        poses, dims, notes = detections.poses, None, list[str]()
        if drops_channels:
            poses, dims, notes = drop_unused_channels(poses, None)
        layout = (self.layout or self.card.layout).adapt_to_channels(poses.shape[2])
        if poses.shape[2] == 3 and is_mediapipe_layout(layout):
            dims = dims or infer_dims(poses, layout)
        layout = replace(layout, dims=dims or layout.dims)
        # This validates the shape before cleaning indexes it.
        self.card.adapt_keypoints(poses[:0], layout if self.layout or dims else None)
        return replace(detections, poses=poses, notes=detections.notes + notes), layout


def select_clips(
    card: ModelCard, detections: Detections
) -> tuple[dict[int | None, np.ndarray], list[str]]:
    """Return the clips to score by person number (None for the scene), and the input's notes.

    A single-person model gets a clip for each person, the most active first.
    """
    dims, notes = card.layout.dims, list(detections.notes)
    if card.is_multi_person or not len(detections.poses):
        clip, track_count = assemble_keypoints("the clip", detections, dims, card.people)
        if track_count > len(clip):
            notes.append(f"kept the most active people: {len(clip)} of {track_count}")
        return {None: clip}, notes
    tracks = [(person, keypoints) for person, _, keypoints in iterate_tracks(detections, dims)]
    if len(tracks) > 1:
        tracks.sort(key=lambda track: -compute_activity(track[1], dims))
    min_frames = MIN_TRACK_SHARE * min(card.frames, detections.frame_count)
    clips: dict[int | None, np.ndarray] = {
        person: keypoints[None]
        for rank, (person, keypoints) in enumerate(tracks)
        if not rank or find_valid_joints(keypoints, dims).any(1).sum() >= min_frames
    }
    if len(clips) < len(tracks):
        notes.append(
            f"left out people seen in under {min_frames:.0f} frames: {len(tracks) - len(clips)}"
        )
    return clips, notes
