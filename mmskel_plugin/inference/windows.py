"""Window length and resampling, shared by streams and long recordings."""

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.segmentation.settings import DEFAULT_FPS
from mmskel_plugin.skeleton.actors import select_actors

DEFAULT_THRESHOLD = 0.4  # the lowest score of a clip model's segment or event


class Windowing:
    """`window` is measured in source frames, and `fps` is the source's frame rate."""

    def __init__(self, card: ModelCard, window: int | None, fps: float | None) -> None:
        if (window is not None and window < 1) or (fps is not None and not fps > 0):
            raise InputError(f"window and fps must be > 0, got window={window}, fps={fps}")
        self.card = card
        self.fps = fps or card.fps or DEFAULT_FPS
        # Source frames per training frame. If either rate is unknown, they are taken as equal.
        self.frame_rate_ratio = fps / card.fps if fps and card.fps else 1.0
        self.window = window or max(1, round(card.frames * self.frame_rate_ratio))

    def prepare_clip(self, clip: np.ndarray) -> np.ndarray:
        """Keep at most `card.people` people, and resample to the training frame rate."""
        clip = select_actors(clip, self.card.layout.dims, self.card.people)
        if self.frame_rate_ratio == 1:
            return clip
        frame_count = clip.shape[1]
        frame_positions = np.linspace(
            0, frame_count - 1, max(1, round(frame_count / self.frame_rate_ratio))
        )
        return clip[:, frame_positions.round().astype(int)]
