"""A frame model on a live stream."""

from dataclasses import replace

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.inference.results import IDLE_LABEL, Result
from mmskel_plugin.inference.stream_base import BaseStream, StreamOutput
from mmskel_plugin.segmentation.decoder import weight_scores
from mmskel_plugin.segmentation.live import LiveSegmenter, Poses, Update
from mmskel_plugin.segmentation.settings import (
    DEFAULT_FPS,
    TIMEOUT_SECONDS,
    FrameSettings,
    StepFunction,
    check_threshold,
)
from mmskel_plugin.skeleton.layout import Layout


def resolve_fps(card: ModelCard, fps: float | None) -> float:
    """If the source's rate or the training data's is unknown, they are taken as equal."""
    if fps is not None and not fps > 0:
        raise InputError(f"fps must be > 0, got {fps}")
    return (fps or card.fps) if card.fps else DEFAULT_FPS


class FrameStream(BaseStream):
    """Scores each frame once, from a fixed-size state per person, and reports events.

    Args:
        fps: The source's frame rate, if it is not the training data's.
        every: Frames between results. By default, half a second's. Events do not depend on it.
        per_person: Decode each person rather than the scene. By default, as calibrated.
        threshold: By default, as calibrated.
        size, axes: See `ArrayReader`.
    """

    def __init__(
        self,
        card: ModelCard,
        step_function: StepFunction,
        settings: FrameSettings,
        layout: str | Layout | None = None,
        fps: float | None = None,
        every: int | None = None,
        per_person: bool | None = None,
        threshold: float | None = None,
        size: tuple[float, float] | None = None,
        axes: str | None = None,
        check: bool = True,
    ) -> None:
        fps = resolve_fps(card, fps)
        self.per_person = settings.per_person if per_person is None else per_person
        self.threshold = settings.threshold if threshold is None else check_threshold(threshold)
        settings = replace(settings, per_person=self.per_person, threshold=self.threshold)
        self._segmenter = LiveSegmenter(step_function, settings, card.classes, fps)
        super().__init__(card, layout, fps, every, size, axes, check)
        self._sampled_fps = min(fps, settings.rate)
        self._tracker.timeout_frames = round(TIMEOUT_SECONDS * self._sampled_fps)
        self._unverified_frames: list[Poses] = []
        self._needs_correction = False

    def _is_sampled(self, frame_index: int) -> bool:
        return self._segmenter.is_step_due(frame_index)

    def _process_poses(self, poses: Poses) -> StreamOutput:
        if poses and self._needs_correction:
            detections = self._fit_to_profile(self._build_detections([poses], poses))
            poses = dict(zip(sorted(poses), detections.poses, strict=True))
        elif poses and not self._is_verified:
            self._unverified_frames.append(poses)
            if len(self._unverified_frames) >= self._sampled_fps / 2:
                self._verify_source()
        return self._build_output(self._segmenter.push(poses, self._frame_index))

    def _verify_source(self) -> None:
        """Only a source whose coordinates need a correction pays for one in every frame."""
        frames, self._unverified_frames = self._unverified_frames, []
        detections = self._build_detections(frames, set().union(*frames))
        poses, corrected = detections.poses, self._fit_to_profile(detections).poses
        dims = self._card.layout.dims
        self._needs_correction = not np.array_equal(poses[..., :dims], corrected[..., :dims])

    def _flush_pending(self) -> StreamOutput:
        return self._build_output(self._segmenter.finish())

    def _build_output(self, update: Update) -> StreamOutput:
        labels, every = [IDLE_LABEL, *self._card.classes], self.every
        results = [
            Result(
                labels[weight_scores(scores, self.threshold).argmax()],
                scores[1:].copy(),
                person,
                self._rows.get(person),
                frame=frame,
            )
            for frames, person, scores in update.scores
            for frame in frames[(-1 - frames.start) % every :: every]
        ]
        return StreamOutput(sorted(results, key=lambda result: result.frame or 0), update.events)
