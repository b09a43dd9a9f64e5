"""Relating the results for a video to its own frames, and drawing them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.video import load_video_poses
from mmskel_plugin.inference.segments import Segment
from mmskel_plugin.skeleton.actors import list_tracks
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.video.poses import VideoPoses


@dataclass(frozen=True)
class VideoInput:
    path: Path
    video: VideoPoses
    cleaned: Detections  # in pixels
    adapted: Detections  # as the model receives them, with the same track ids

    @classmethod
    def from_source(cls, source: Source, cleaned: Detections, adapted: Detections) -> VideoInput:
        return cls(source.path, load_video_poses(source), cleaned, adapted)

    def describe_range(self, segment: Segment) -> dict[str, Any]:
        """Return the segment's bounds in seconds, and in the video's frames before resampling."""
        assert self.cleaned.fps
        start_seconds, end_seconds = np.array([segment.start, segment.end]) / self.cleaned.fps
        start, end = self.video.find_frames(np.array([start_seconds, end_seconds])).tolist()
        is_at_end = segment.end >= self.cleaned.frame_count
        return {
            "start": start,
            "end": len(self.video.timestamps) if is_at_end else max(end, start + 1),
            "start_seconds": round(float(start_seconds), 3),
            "end_seconds": round(float(end_seconds), 3),
        }

    def draw_segments(self, output_path: Path, segments: Iterable[Segment]) -> None:
        from mmskel_plugin.video.drawing import LabelSpan, write_drawn_video  # the video extra

        assert self.adapted.layout and self.adapted.ids is not None
        tracks = list_tracks(self.adapted, self.adapted.layout.dims)[0]
        track_ids = {person: self.adapted.ids.item(rows.item(0)) for person, rows in tracks.items()}
        spans = [
            LabelSpan(
                segment.start,
                segment.end,
                segment.label,
                segment.score,
                None if segment.person is None else track_ids[segment.person],
            )
            for segment in segments
        ]
        write_drawn_video(self.path, output_path, self.cleaned, spans)
