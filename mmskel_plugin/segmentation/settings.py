"""What is needed, besides the network, to run a frame model and decode its scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mmskel_plugin.errors import MAX_FRAMES, InputError, check_limit
from mmskel_plugin.segmentation.decoder import Decoder

DEFAULT_FPS = 30.0  # for intervals in seconds, if no frame rate is known
TIMEOUT_SECONDS = 1.0  # a person absent for longer is lost
MAX_LOOKAHEAD_SECONDS = 0.5
# The decoder's limits, as fractions of the median training span.
START_MARGIN, END_MARGIN, MIN_LENGTH = 0.12, 0.15, 0.5
MAX_START_MARGIN_SECONDS = 0.3  # bounds the delay of a long action's start
MIN_FPS, MAX_FPS = 0.1, 10_000
ROUNDING_TOLERANCE = 1e-6

# (people, steps, joints, channels) keypoints and (people, state_size) state, to
# (people, steps, 1 + classes) scores and the next state.
StepFunction = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class FrameSettings:
    rate: float  # time steps per second; recordings are resampled to it
    lookahead_steps: int  # the network's output at step `n` scores step `n - lookahead_steps`
    state_size: int
    span_seconds: list[float]  # each class's median training span
    threshold: float
    per_person: bool  # whether each person is decoded, or the scene

    @property
    def timeout_steps(self) -> int:
        return max(self.lookahead_steps, round(TIMEOUT_SECONDS * self.rate))

    def build_decoder(self) -> Decoder:
        median_steps = float(np.median(self.span_seconds)) * self.rate
        return Decoder(
            self.threshold,
            min(START_MARGIN * median_steps, MAX_START_MARGIN_SECONDS * self.rate),
            END_MARGIN * median_steps,
            [MIN_LENGTH * seconds * self.rate for seconds in self.span_seconds],
        )


def check_threshold(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold must be in [0, 1], got {threshold}")
    return threshold


@dataclass(frozen=True)
class Clock:
    """Maps a source's frames to time steps. A step samples the first frame at or after its time."""

    fps: float
    rate: float

    def __post_init__(self) -> None:
        if not MIN_FPS <= self.fps <= MAX_FPS:
            raise InputError(f"fps must be in [{MIN_FPS}, {MAX_FPS:,}], got {self.fps}")

    def convert_to_frame(self, step: int) -> int:
        return math.ceil(step * self.fps / self.rate - ROUNDING_TOLERANCE)

    def count_steps(self, frame_count: int) -> int:
        """Return the number of steps that sample one of the first `frame_count` frames."""
        return max(0, math.floor((frame_count - 1 + ROUNDING_TOLERANCE) * self.rate / self.fps) + 1)

    def list_sampled_frames(self, frame_count: int) -> np.ndarray:
        step_count = self.count_steps(frame_count)
        check_limit(f"the recording at fps={self.fps:g}", "time steps", step_count, MAX_FRAMES)
        steps = np.arange(step_count)
        frames = np.ceil(steps * self.fps / self.rate - ROUNDING_TOLERANCE)
        return frames.astype(int).clip(0, frame_count - 1)
