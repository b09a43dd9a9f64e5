"""Labelling a live stream of frames."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.inference.results import IDLE_LABEL, Result
from mmskel_plugin.inference.stream_base import BaseStream, StreamOutput
from mmskel_plugin.inference.window_events import WindowEvents
from mmskel_plugin.inference.windows import DEFAULT_THRESHOLD, Windowing
from mmskel_plugin.segmentation.live import Poses
from mmskel_plugin.skeleton.actors import assemble_keypoints
from mmskel_plugin.skeleton.cleaning import repair_flicker
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout


class Stream(BaseStream):
    """Tracks people and labels their actions, buffering one window of frames.

    Args:
        fps: The source's frame rate, if it is not the training data's.
        window: Frames that a label is based on. By default, the median training clip's duration.
        every: Frames between labels. By default, half a second's.
        per_person: A label for each person rather than for the scene. By default, unless the
            model was trained on interactions.
        smoothing: The weight of the previous scores, in [0, 1).
        size, axes: See `ArrayReader`.
        threshold: The lowest score of an event.
    """

    def __init__(
        self,
        card: ModelCard,
        score_windows: Callable[..., Iterator[tuple[np.ndarray, np.ndarray]]],
        layout: str | Layout | None = None,
        fps: float | None = None,
        window: int | None = None,
        every: int | None = None,
        per_person: bool | None = None,
        smoothing: float = 0.3,
        size: tuple[float, float] | None = None,
        axes: str | None = None,
        check: bool = True,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> None:
        if not 0 <= smoothing < 1:
            raise InputError(f"smoothing must be in [0, 1), got {smoothing}")
        self._windowing = Windowing(card, window, fps)
        super().__init__(card, layout, self._windowing.fps, every, size, axes, check)
        self._score_windows = score_windows
        self.window, self.smoothing = self._windowing.window, smoothing
        self.per_person = not card.is_multi_person if per_person is None else per_person
        self._frames: deque[Poses] = deque(maxlen=self.window)
        self._smoothed_scores: dict[int | None, np.ndarray] = {}
        self._events = WindowEvents(card.classes, self.window, self.every, threshold)
        self._frame_count = 0

    def _process_poses(self, poses: Poses) -> StreamOutput:
        # A skipped frame repeats the next one, so that the window keeps its duration.
        previous_count, self._frame_count = self._frame_count, self._frame_index + 1
        self._frames.extend([poses] * min(self._frame_count - previous_count, self.window))
        events = self._events.update_tracks(poses, self._tracker.ids, self._frame_index)
        if self._frame_count // self.every == previous_count // self.every:
            return StreamOutput([], events)
        results = self._label_window()
        return StreamOutput(results, events + self._events.decode(results, self._frame_count))

    def _flush_pending(self) -> StreamOutput:
        return StreamOutput([], self._events.finish())

    def _label_window(self) -> list[Result]:
        groups = self._select_groups()
        windows = [self._clean_window(person_ids) for person_ids in groups.values()]
        imputed_joints = [joint for window in windows for joint in window.imputed_joints]
        dims = self._card.layout.dims
        clips = (
            self._windowing.prepare_clip(assemble_keypoints("the stream", window, dims, None)[0])
            for window in windows
        )
        results = []
        active_ids = {None, *self._tracker.ids} if self.per_person else groups
        self._smoothed_scores = {
            group_id: self._smoothed_scores[group_id]
            for group_id in self._smoothed_scores
            if group_id in active_ids
        }
        for group_id, (scores, factors) in zip(
            groups, self._score_windows(clips, imputed_joints), strict=True
        ):
            raw_sum, scores = scores.sum(), scores * factors
            previous_scores = self._smoothed_scores.get(group_id, scores)
            self._smoothed_scores[group_id] = (
                self.smoothing * previous_scores + (1 - self.smoothing) * scores
            )
            row = self._rows.get(group_id)
            smoothed = self._smoothed_scores[group_id].copy()
            result = Result.from_scores(smoothed, self._card.classes, person=group_id, row=row)
            is_rejected = smoothed.sum() < raw_sum / 2
            results.append(replace(result, label=IDLE_LABEL) if is_rejected else result)
        return results

    def _select_groups(self) -> dict[int | None, list[int]]:
        """Group the ids detected since the last result and in at least a quarter of the window."""
        frames = list(self._frames)
        recent_ids = sorted(set().union(*frames[-self.every :]))
        eligible_ids = [
            person
            for person in recent_ids
            if 4 * sum(person in frame for frame in frames) >= self.window
        ]
        if self.per_person:
            return {person: [person] for person in eligible_ids}
        return {None: sorted(set().union(*frames))} if eligible_ids else {}

    def _clean_window(self, person_ids: list[int]) -> Detections:
        """Return the window's detections, with the cleaning steps that need several frames."""
        layout = self._card.layout
        detections = repair_flicker(self._build_detections(list(self._frames), person_ids), layout)
        self._warn_once(detections.notes)
        return self._fit_to_profile(detections)
