"""The `Predictor` of a frame model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.frame_stream import FrameStream, resolve_fps
from mmskel_plugin.inference.predictor import Predictor
from mmskel_plugin.inference.results import IDLE_LABEL, Result
from mmskel_plugin.segmentation.actions import Action, decode_actions
from mmskel_plugin.segmentation.scoring import ScoredRecording, score_recording
from mmskel_plugin.segmentation.settings import FrameSettings, check_threshold
from mmskel_plugin.skeleton.actors import iterate_tracks
from mmskel_plugin.skeleton.detections import Detections, check_size
from mmskel_plugin.skeleton.layout import Layout


class FramePredictor(Predictor):
    """`Predictor.load` returns one for a model that was trained on uncut recordings."""

    @property
    def settings(self) -> FrameSettings:
        assert self.model.settings is not None
        return self.model.settings

    def stream(self, layout: str | Layout | None = None, **options: Any) -> FrameStream:
        """For frames that come one by one. The options are those of `FrameStream`."""
        return FrameStream(
            self.card, self.model.run_step, self.settings, layout, check=self.check, **options
        )

    def score_frames(
        self,
        keypoints: np.ndarray,
        layout: str | Layout | None = None,
        fps: float | None = None,
        **options: Any,
    ) -> np.ndarray:
        """Return (people, frames, classes) for one recording, given as to `predict`.

        The rest of the probability is idle's. An absent person's scores are zeros.
        """
        (detections,) = self._read_arrays([keypoints], layout, options)
        recording = self._score_detections(detections, fps)
        person_count = max((track.person for track in recording.tracks), default=0) + 1
        sampled_frames = recording.clock.list_sampled_frames(recording.frame_count)
        check_size("the scores", (person_count, recording.frame_count, 1, len(self.classes)))
        scores = np.zeros((person_count, len(sampled_frames), len(self.classes)), np.float32)
        for track in recording.tracks:
            scores[track.person, track.start : track.end] = track.values[:, 1:]
        return scores[:, sampled_frames.searchsorted(np.arange(recording.frame_count), "right") - 1]

    def find_actions(
        self, detections: Detections, fps: float | None = None, threshold: float | None = None
    ) -> list[Action]:
        """Return the actions in adapted detections, in order of their start."""
        settings = self.settings
        if threshold is not None:
            settings = replace(settings, threshold=check_threshold(threshold))
        return decode_actions(self._score_detections(detections, fps), settings)

    def label_detections(self, inputs: Iterable[Detections]) -> Iterator[Result]:
        """Score each class by its best action in the input. With none, the label is "idle"."""
        for detections in inputs:
            scores = np.zeros(len(self.classes), np.float32)
            for action in self.find_actions(detections):
                scores[action.class_index] = max(scores.item(action.class_index), action.score)
            result = Result.from_scores(scores, self.classes, notes=tuple(detections.notes))
            is_idle = len(detections.poses) and not scores.any()
            yield replace(result, label=IDLE_LABEL) if is_idle else result

    def _map_batches(self, *args: Any) -> NoReturn:  # type: ignore[override]
        raise InputError("a frame model has no clip scores or embedding; use score_frames")

    def _score_detections(self, detections: Detections, fps: float | None) -> ScoredRecording:
        fps = resolve_fps(self.card, detections.fps if fps is None else fps)
        dims = self.card.layout.dims
        tracks, frame_count = iterate_tracks(detections, dims), detections.frame_count
        return score_recording(self.model.run_step, self.settings, tracks, dims, frame_count, fps)
