"""A video's estimated poses, and the file that caches them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmskel_plugin.files import write_atomically
from mmskel_plugin.skeleton.layout import Layout


@dataclass(frozen=True)
class VideoPoses:
    poses: np.ndarray  # float32 (poses, joints, channels) in pixels, in frame order
    frames: np.ndarray  # each pose's frame index
    timestamps: np.ndarray  # each frame's time in seconds, from 0
    layout: Layout
    image_shape: tuple[int, int]  # (height, width), after rotation
    nominal_fps: float
    damaged_frame_count: int

    def get_frame_time(self, frame_index: int) -> float:
        """Return the frame's timestamp. Past the last frame, time advances at `nominal_fps`."""
        last_index = min(frame_index, len(self.timestamps) - 1)
        return float(self.timestamps[last_index] + (frame_index - last_index) / self.nominal_fps)

    def find_frames(self, times: np.ndarray) -> np.ndarray:
        """Return the index of the frame nearest to each of `times`, in seconds."""
        return np.searchsorted((self.timestamps[1:] + self.timestamps[:-1]) / 2, times)

    def write_file(self, path: Path) -> None:
        fields = {**vars(self), "layout": json.dumps(self.layout.to_dict())}
        with write_atomically(path) as staged_path:
            np.savez(staged_path, **fields)

    @classmethod
    def read_file(cls, path: Path) -> VideoPoses:
        with np.load(path) as arrays:
            return cls(
                arrays["poses"],
                arrays["frames"],
                arrays["timestamps"],
                Layout.from_dict(json.loads(arrays["layout"].item()), path),
                tuple(arrays["image_shape"].tolist()),
                float(arrays["nominal_fps"]),
                int(arrays["damaged_frame_count"]),
            )
