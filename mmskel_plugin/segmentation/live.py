"""Scoring and decoding tracked poses one time step at a time, in constant time and memory."""

from dataclasses import dataclass, field

import numpy as np

from mmskel_plugin.segmentation.decoder import Boundary, Decoder
from mmskel_plugin.segmentation.events import Event, build_events
from mmskel_plugin.segmentation.scoring import StatefulScorer, compute_odds, normalize_odds
from mmskel_plugin.segmentation.settings import TIMEOUT_SECONDS, Clock, FrameSettings, StepFunction

Poses = dict[int, np.ndarray]  # (joints, channels), by track id


@dataclass
class Update:
    events: list[Event] = field(default_factory=list)
    # The newly scored frames, the person (None: the scene), and their (1 + classes,) scores.
    scores: list[tuple[range, int | None, np.ndarray]] = field(default_factory=list)


class LiveSegmenter:
    """Gives the scores of `score_recording` and the actions of `decode_actions`."""

    def __init__(
        self, step_function: StepFunction, settings: FrameSettings, classes: list[str], fps: float
    ) -> None:
        self._settings, self._classes = settings, classes
        self._clock = Clock(fps, settings.rate)
        self._scorer = StatefulScorer(step_function, settings.state_size)
        self._first_steps: dict[int, int] = {}  # by track id
        self._last_steps: dict[int, int] = {}
        self._decoders: dict[int | None, Decoder] = {}
        self._empty_pose = np.empty(0, np.float32)
        self._step = self._frame_count = 0

    def is_step_due(self, frame_index: int) -> bool:
        return self._clock.count_steps(frame_index + 1) > self._step

    def push(self, poses: Poses, frame_index: int) -> Update:
        """`poses` also substitute for skipped frames, unless those exceed the timeout."""
        update = Update()
        if frame_index - self._frame_count > TIMEOUT_SECONDS * self._clock.fps:
            self._frame_count = frame_index
            while self._last_steps:
                self._advance({}, update)
            self._step = max(self._step, self._clock.count_steps(frame_index))
        self._frame_count = frame_index + 1
        for _ in range(self._step, self._clock.count_steps(self._frame_count)):
            self._advance(poses, update)
        return update

    def finish(self) -> Update:
        """Score the frames that wait for their look-ahead, and end every action."""
        update = Update()
        for _ in range(self._settings.lookahead_steps):
            self._advance({}, update)
        for person in list(self._decoders):
            self._append_events(self._decoders.pop(person).finish(), person, update)
        return update

    def _advance(self, poses: Poses, update: Update) -> None:
        for person, pose in poses.items():
            if person not in self._first_steps:
                self._first_steps[person], self._empty_pose = self._step, np.zeros_like(pose)
            self._last_steps[person] = self._step
        if self._first_steps:
            inputs = np.array([poses.get(person, self._empty_pose) for person in self._first_steps])
            keys = list(self._first_steps.items())
            self._decode(self._scorer.compute_scores(keys, inputs[:, None]), update)
            self._expire_tracks(update)
        self._step += 1

    def _decode(self, scores: np.ndarray, update: Update) -> None:
        step = self._step - self._settings.lookahead_steps
        frames = range(self._convert_to_frame(step), self._convert_to_frame(step + 1))
        people: list[int | None] = list(self._first_steps)
        if not self._settings.per_person:
            people, scores = [None], normalize_odds(compute_odds(scores).max(0, keepdims=True))
        for person, rows, is_present in zip(people, scores, scores.any((1, 2)), strict=True):
            if is_present:
                if person not in self._decoders:
                    self._decoders[person] = self._settings.build_decoder()
                self._append_events(self._decoders[person].update(rows, step), person, update)
                update.scores.append((frames, person, rows[0]))

    def _expire_tracks(self, update: Update) -> None:
        oldest_step = self._step - self._settings.timeout_steps
        for person in [person for person, step in self._last_steps.items() if step < oldest_step]:
            start = self._convert_to_frame(self._first_steps.pop(person))
            end = self._convert_to_frame(self._last_steps.pop(person) + 1)
            for key in [person] if self._last_steps else [person, None]:
                if key in self._decoders:
                    self._append_events(self._decoders.pop(key).finish(), key, update)
            update.events.append(Event("lost", None, person, end, 0.0, start))

    def _append_events(
        self, boundaries: list[Boundary], person: int | None, update: Update
    ) -> None:
        update.events += build_events(boundaries, self._classes, person, self._convert_to_frame)

    def _convert_to_frame(self, step: int) -> int:
        return min(self._clock.convert_to_frame(step), self._frame_count)
