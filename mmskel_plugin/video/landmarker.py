"""The pose estimator for a MediaPipe PoseLandmarker bundle: detection, tracking and smoothing."""

import math
import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmskel_plugin.errors import InputError, check_limit
from mmskel_plugin.skeleton.layouts import build_layout
from mmskel_plugin.video.blazepose import (
    JOINT_COUNT,
    REGION_MARGIN,
    LandmarkModel,
    PersonDetector,
    Region,
)

MAX_NETWORK_BYTES = 256 * 2**20
MAX_TRACKS = 6
DETECTION_INTERVAL_SECONDS = 0.5  # while someone is tracked; otherwise, every frame
# A second estimate of one body usually converges on the first within a few frames.
CONFIRMATION_SECONDS = 0.25  # any track but the oldest is reported after this long
TRACK_TIMEOUT_SECONDS = 0.5  # a lost person's last region is retried for this long
# Distances, as fractions of the region size, below which two results are the same person:
MIN_REGION_DISTANCE = 0.1  # between region centers
MIN_POSE_DISTANCE = 0.08  # median over the joints
MAX_NEW_BOX_OVERLAP = 0.5  # of the smaller box; above it, a new track repeats a tracked person
# MediaPipe's one-euro filter (Casiez et al., 2012) and visibility filter:
MIN_CUTOFF_HZ, SPEED_COEFFICIENT, SPEED_CUTOFF_HZ = 0.05, 80, 1
VISIBILITY_WEIGHT = 0.1

_LOAD_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(LookupError, ValueError, TypeError, RuntimeError),
)


@dataclass
class _Track:
    region: Region
    timestamp: float  # of `raw_pose`
    start_timestamp: float
    raw_pose: np.ndarray
    pose: np.ndarray  # smoothed
    velocity: np.ndarray | float = 0  # in body sizes per second

    def update_pose(self, raw_pose: np.ndarray, region: Region, timestamp: float) -> None:
        interval = timestamp - self.timestamp
        velocity = (raw_pose - self.raw_pose) / (interval * max(region.size, 1) / REGION_MARGIN)
        self.velocity += _compute_weight(SPEED_CUTOFF_HZ, interval) * (velocity - self.velocity)
        weights = _compute_weight(MIN_CUTOFF_HZ + SPEED_COEFFICIENT * abs(self.velocity), interval)
        weights[:, 3] = VISIBILITY_WEIGHT
        self.pose = self.pose + weights * (raw_pose - self.pose)
        self.raw_pose, self.region, self.timestamp = raw_pose, region, timestamp


def _compute_weight(cutoff_hz: np.ndarray | float, interval: float) -> np.ndarray:
    """Return the weight of a new sample in a first-order low-pass filter."""
    return np.asarray(1 / (1 + 1 / (math.tau * cutoff_hz * interval)))


class LandmarkerEstimator:
    """A person's landmarks give their next region; the detector finds new people."""

    layout = build_layout("mediapipe")

    def __init__(self, path: Path, thread_count: int) -> None:
        try:
            with zipfile.ZipFile(path) as bundle:
                contents = []
                for name in ("pose_detector.tflite", "pose_landmarks_detector.tflite"):
                    check_limit(path, "bytes", bundle.getinfo(name).file_size, MAX_NETWORK_BYTES)
                    contents.append(bundle.read(name))
            self._detector = PersonDetector(contents[0], thread_count)
            self._landmark_model = LandmarkModel(contents[1], thread_count)
        except InputError:
            raise
        except _LOAD_ERRORS as error:
            raise InputError(f"{path}: not a MediaPipe PoseLandmarker bundle: {error}") from error
        self.reset_state()

    def reset_state(self) -> None:
        self._tracks: list[_Track] = []
        self._detection_timestamp = -math.inf

    def estimate_poses(self, image: np.ndarray, timestamp: float) -> np.ndarray:
        found: list[_Track] = []
        lost: list[_Track] = []
        for track in self._tracks:
            result = self._landmark_model.estimate_pose(image, track.region)
            if result is None:
                if timestamp - track.timestamp < TRACK_TIMEOUT_SECONDS:
                    track.start_timestamp = timestamp
                    lost.append(track)
            elif not _is_duplicate(*result, found):
                track.update_pose(*result, timestamp)
                found.append(track)
        if not found or timestamp - self._detection_timestamp >= DETECTION_INTERVAL_SECONDS:
            self._detection_timestamp = timestamp
            self._add_new_tracks(image, timestamp, found)
        lost = [track for track in lost if not _is_covered(track.region, found)]
        self._tracks = (found + lost)[:MAX_TRACKS]
        poses = [
            track.pose
            for track in found
            if track is found[0] or timestamp - track.start_timestamp >= CONFIRMATION_SECONDS
        ]
        return np.array(poses, np.float32).reshape(-1, JOINT_COUNT, 4)

    def _add_new_tracks(self, image: np.ndarray, timestamp: float, tracks: list[_Track]) -> None:
        for region in self._detector.detect_regions(image)[: 2 * MAX_TRACKS]:
            if len(tracks) < MAX_TRACKS and not _is_covered(region, tracks):
                result = self._landmark_model.estimate_pose(image, region)
                if result and not _has_overlapping_box(result[0], tracks):
                    pose, next_region = result
                    tracks.append(_Track(next_region, timestamp, timestamp, pose, pose))


def _is_covered(region: Region, tracks: list[_Track]) -> bool:
    return any(
        abs(region.center - track.region.center)
        < MIN_REGION_DISTANCE * min(region.size, track.region.size)
        for track in tracks
    )


def _is_duplicate(pose: np.ndarray, region: Region, tracks: list[_Track]) -> bool:
    return any(
        np.median(np.hypot(*(pose - track.raw_pose)[:, :2].T))
        < MIN_POSE_DISTANCE * min(region.size, track.region.size)
        for track in tracks
    )


def _has_overlapping_box(pose: np.ndarray, tracks: list[_Track]) -> bool:
    for track in tracks:
        points = np.stack([pose, track.raw_pose])[..., :2]
        minimum, maximum = points.min(1), points.max(1)
        intersection = (maximum.min(0) - minimum.max(0)).clip(0).prod()
        if intersection > MAX_NEW_BOX_OVERLAP * (maximum - minimum).prod(1).min():
            return True
    return False
