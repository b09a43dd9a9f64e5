"""Estimating the poses of many videos in parallel, with one cache file per video."""

import os
import threading
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from queue import Empty, SimpleQueue

import numpy as np

from mmskel_plugin.errors import MAX_FRAMES, MAX_VALUES, InputError, check_limit
from mmskel_plugin.progress import show_progress
from mmskel_plugin.video.decoding import VideoReader
from mmskel_plugin.video.estimator import PoseEstimator, PoseModel, compute_file_hash
from mmskel_plugin.video.poses import VideoPoses

CACHE_VERSION = 1  # increment when a change to decoding or estimation changes the poses
MAX_THREADS_PER_VIDEO = 4


def estimate_frame(estimator: PoseEstimator, image: np.ndarray, timestamp: float) -> np.ndarray:
    """Call `estimator`, which may be a user's, and validate the shape of its result."""
    poses = np.array(estimator.estimate_poses(image, timestamp), np.float32)
    pose_shape = len(estimator.layout.joints), estimator.layout.dims + 1
    if poses.size and poses.shape[1:] != pose_shape:
        raise InputError(
            f"{type(estimator).__name__}.estimate_poses returned shape {poses.shape}, expected "
            f"(people, {pose_shape[0]}, {pose_shape[1]})"
        )
    return poses.reshape(-1, *pose_shape)


def estimate_video(
    path: Path,
    estimator: PoseEstimator,
    thread_count: int = 1,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> VideoPoses:
    """`on_progress` receives the completed fraction of the video after each frame."""
    estimator.reset_state()
    poses_by_frame, timestamps, value_count = [], [], 0
    with VideoReader(path, thread_count) as reader:
        check_limit(path, "frames", reader.declared_frame_count, MAX_FRAMES)
        for frame in reader:
            image = reader.convert_to_image(frame)
            poses_by_frame.append(estimate_frame(estimator, image, frame.timestamp))
            timestamps.append(frame.timestamp)
            value_count += poses_by_frame[-1].size
            check_limit(path, "frames", len(timestamps), MAX_FRAMES)
            check_limit(path, "values in a clip", value_count, MAX_VALUES)
            on_progress(min(frame.timestamp / reader.duration, 1) if reader.duration else 0)
    return VideoPoses(
        np.concatenate(poses_by_frame),
        np.repeat(np.arange(len(timestamps)), list(map(len, poses_by_frame))),
        np.array(timestamps),
        estimator.layout,
        (image.shape[0], image.shape[1]),
        reader.nominal_fps,
        reader.damaged_frame_count,
    )


def estimate_videos(
    paths: Sequence[Path], pose_model: PoseModel, cache_directory: Path, jobs: int | None = None
) -> dict[Path, Path | InputError]:
    """Return each video's cache file, or the error that prevented it, using `jobs` cores.

    A cache file's name is the hashes of the video and of the pose model, and it is written
    atomically, so a video with a file is not estimated again. The workers are threads: decoding,
    cropping and inference release the GIL.
    """
    core_count = jobs or os.process_cpu_count() or 1
    worker_count = min(core_count, len(paths))
    thread_count = min(core_count // worker_count, MAX_THREADS_PER_VIDEO)
    idle_estimators: SimpleQueue[PoseEstimator] = SimpleQueue()
    idle_estimators.put(pose_model.create_estimator(thread_count))  # fails early if invalid
    sizes = {path: path.stat().st_size if path.is_file() else 0 for path in paths}
    cancel_event = threading.Event()

    def process_video(path: Path) -> Path | InputError:
        completed_fraction = 0.0

        def report_progress(fraction: float) -> None:
            nonlocal completed_fraction
            if cancel_event.is_set():
                raise CancelledError
            advance_progress((fraction - completed_fraction) * sizes[path])
            completed_fraction = fraction

        try:
            estimator = idle_estimators.get_nowait()
        except Empty:
            estimator = pose_model.create_estimator(thread_count)
        try:
            name = f"{_hash_video(path)[:32]}-{pose_model.sha256[:16]}-{CACHE_VERSION}.npz"
            if not zipfile.is_zipfile(cache_directory / name):
                poses = estimate_video(path, estimator, thread_count, report_progress)
                poses.write_file(cache_directory / name)
            return cache_directory / name
        except InputError as error:
            return InputError(str(error))  # without the traceback, which holds frames
        finally:
            idle_estimators.put(estimator)
            report_progress(1)

    largest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
    with show_progress("Estimating poses", sum(sizes.values())) as advance_progress:
        pool = ThreadPoolExecutor(worker_count)
        try:
            return dict(zip(largest_first, pool.map(process_video, largest_first), strict=True))
        finally:
            cancel_event.set()
            pool.shutdown(cancel_futures=True)


def _hash_video(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return compute_file_hash(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
