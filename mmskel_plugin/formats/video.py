"""Video files. `estimate_sources` runs the pose model, and the reader loads its results."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from mmskel_plugin.errors import MAX_FRAMES, InputError, check_limit
from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.text import format_count
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.video.estimator import PoseModel
from mmskel_plugin.video.poses import VideoPoses

CONTENT_TYPE = "a video"
SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".ogv", ".3gp"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264"),
)
FPS_TOLERANCE = 0.05  # between the header's frame rate and the measured one, as a fraction


@dataclass(frozen=True, slots=True)
class VideoSource(Source):
    poses_path: Path | None = None


def estimate_sources(
    sources: Sequence[Source], pose_model: PoseModel, cache_directory: Path, jobs: int | None = None
) -> list[Source]:
    """Return `sources` as `read_detections` requires them, with their poses or their errors."""
    from mmskel_plugin.video.extraction import estimate_videos  # requires the video extra

    results = estimate_videos(
        [source.path for source in sources], pose_model, cache_directory, jobs
    )
    return [
        VideoSource(**asdict(source), poses_path=result)
        if isinstance(result := results[source.path], Path)
        else replace(source, error=str(result))
        for source in sources
    ]


def iterate_estimated_sources(sources: Sequence[Source], pose_model: PoseModel) -> Iterator[Source]:
    """Like `estimate_sources`, with a cache that is deleted when the iteration ends."""
    with tempfile.TemporaryDirectory(prefix="mmskel-poses-") as directory:
        yield from estimate_sources(sources, pose_model, Path(directory))


def load_video_poses(source: Source) -> VideoPoses:
    if not (isinstance(source, VideoSource) and source.poses_path):
        raise InputError(f"{source}: reading a video requires a pose model")
    return VideoPoses.read_file(source.poses_path)


def read_detections(source: Source, layout: Layout | None) -> Detections:
    """Return poses at a constant frame rate: each frame is the video's nearest in time."""
    video = load_video_poses(source)
    fps = _measure_fps(video.timestamps, video.nominal_fps)
    frame_count = round(video.timestamps[-1] * fps) + 1
    check_limit(source, "frames", frame_count, MAX_FRAMES)
    video_frames = video.find_frames(np.arange(frame_count) / fps)
    starts, ends = np.searchsorted(video.frames, [video_frames, video_frames + 1])
    frames = np.repeat(np.arange(frame_count), ends - starts)
    pose_indices = starts[frames] + np.arange(len(frames)) - np.searchsorted(frames, frames)
    detections = Detections(
        video.poses[pose_indices],
        frames,
        frame_count,
        np.zeros_like(frames) if (ends - starts).max() == 1 else None,  # as for a one-person array
        layout=video.layout,
        dims=video.layout.dims,
        image_shape=video.image_shape,
        fps=fps,
    )
    if not np.array_equal(video_frames, np.arange(len(video.timestamps))):
        detections.notes.append("resampled a variable frame rate to its median")
    if video.damaged_frame_count:
        detections.problems.append(
            f"{source}: {format_count(video.damaged_frame_count, 'damaged frame')}"
        )
    return detections


def _measure_fps(timestamps: np.ndarray, nominal_fps: float) -> float:
    """Prefer the header's rate, which is exact where timestamps are rounded to milliseconds."""
    if len(timestamps) < 2 or np.abs(timestamps * nominal_fps - range(len(timestamps))).max() < 0.5:
        return nominal_fps
    median_fps = float(1 / np.median(np.diff(timestamps)))
    return nominal_fps if abs(median_fps / nominal_fps - 1) < FPS_TOLERANCE else median_fps
