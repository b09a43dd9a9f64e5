"""Scoring a whole recording, with the step function and the state that a stream uses."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mmskel_plugin.segmentation.decoder import IDLE
from mmskel_plugin.segmentation.settings import Clock, FrameSettings, StepFunction
from mmskel_plugin.skeleton.clip import find_valid_joints

CHUNK_STEPS = 512  # bounds the memory of one call, whatever the recording's length


class Track(NamedTuple):
    person: int
    start: int  # the first time step of `values`
    values: np.ndarray  # keypoints or scores, one row per step

    @property
    def end(self) -> int:
        return self.start + len(self.values)


@dataclass(frozen=True)
class ScoredRecording:
    tracks: list[Track]  # (steps, 1 + classes) scores; zeros where the person is absent
    clock: Clock
    frame_count: int


class StatefulScorer:
    """Keeps one row of state for each key of the latest call. A new key starts from zeros."""

    def __init__(self, step_function: StepFunction, state_size: int) -> None:
        self._step_function = step_function
        self._keys: list[Hashable] = []
        self._state = np.zeros((0, state_size), np.float32)

    def compute_scores(self, keys: Sequence[Hashable], keypoints: np.ndarray) -> np.ndarray:
        if list(keys) != self._keys:
            rows = dict(zip(self._keys, self._state, strict=True))
            zeros = np.zeros(self._state.shape[1], np.float32)
            self._keys, self._state = list(keys), np.stack([rows.get(key, zeros) for key in keys])
        scores, self._state = self._step_function(keypoints, self._state)
        return scores


def score_recording(
    step_function: StepFunction,
    settings: FrameSettings,
    frame_tracks: Iterable[tuple[int, int, np.ndarray]],
    dims: int,
    frame_count: int,
    fps: float,
) -> ScoredRecording:
    """`frame_tracks` yields (person, first frame, keypoints of (frames, joints, channels))."""
    clock, delay = Clock(fps, settings.rate), settings.lookahead_steps
    sampled_frames = clock.list_sampled_frames(frame_count)
    tracks = [
        track
        for frame_track in frame_tracks
        for track in _resample_track(*frame_track, sampled_frames, dims, settings.timeout_steps)
    ]
    indices_by_chunk: dict[int, list[int]] = {}
    for index, track in enumerate(tracks):
        for chunk in range(track.start // CHUNK_STEPS, (track.end + delay - 1) // CHUNK_STEPS + 1):
            indices_by_chunk.setdefault(chunk, []).append(index)

    scorer = StatefulScorer(step_function, settings.state_size)
    column_count = len(settings.span_seconds) + 1
    scored = [t._replace(values=np.zeros((len(t.values), column_count), "f4")) for t in tracks]
    for chunk, indices in sorted(indices_by_chunk.items()):
        start = chunk * CHUNK_STEPS
        step_count = min(CHUNK_STEPS, max(tracks[i].end for i in indices) + delay - start)
        inputs = np.zeros((len(indices), step_count, *tracks[0].values.shape[1:]), np.float32)
        for row, index in zip(inputs, indices, strict=True):
            _copy_overlap(tracks[index], Track(0, start, row))
        for row, index in zip(scorer.compute_scores(indices, inputs), indices, strict=True):
            _copy_overlap(Track(0, start - delay, row), scored[index])
    return ScoredRecording(scored, clock, frame_count)


def list_frame_tracks(keypoints: np.ndarray) -> list[tuple[int, int, np.ndarray]]:
    """Return the `frame_tracks` of (people, frames, joints, channels), one track per row."""
    return [(person, 0, track) for person, track in enumerate(keypoints)]


def _resample_track(
    person: int,
    first_frame: int,
    keypoints: np.ndarray,
    sampled_frames: np.ndarray,
    dims: int,
    timeout_steps: int,
) -> Iterator[Track]:
    """Yield one track for each appearance: a stream resets a person's state after the timeout."""
    start, end = sampled_frames.searchsorted([first_frame, first_frame + len(keypoints)]).tolist()
    poses = keypoints[sampled_frames[start:end] - first_frame]
    steps = np.flatnonzero(find_valid_joints(poses, dims).any(1))
    for run in np.split(steps, np.flatnonzero(np.diff(steps) > timeout_steps + 1) + 1):
        if len(run):
            yield Track(person, start + int(run[0]), poses[run[0] : run[-1] + 1])


def _copy_overlap(source: Track, target: Track) -> None:
    start = max(source.start, target.start)
    count = max(0, min(source.end, target.end) - start)
    target.values[start - target.start :][:count] = source.values[start - source.start :][:count]


def compute_odds(scores: np.ndarray) -> np.ndarray:
    """Return (..., 1 + classes) scores relative to idle. A scene's are its people's maximum."""
    return scores / np.maximum(scores[..., IDLE, None], 1e-30)


def normalize_odds(odds: np.ndarray) -> np.ndarray:
    return odds / np.maximum(odds.sum(-1, keepdims=True), 1e-30)
