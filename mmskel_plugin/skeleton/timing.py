"""Placing a recording's frames on an even time grid."""

from dataclasses import replace

import numpy as np

from mmskel_plugin.errors import MAX_FRAMES, check_limit
from mmskel_plugin.skeleton.detections import Detections

MAX_STEP_ERROR = 0.3  # in frames: a step further than this from a whole number is uneven
MAX_UNEVEN_SHARE = 0.2


def align_frames_to_timestamps(source: object, detections: Detections) -> Detections:
    """Insert an empty frame wherever the timestamps skip one, and set `fps` if it is unknown."""
    if detections.timestamps is None:
        return detections
    known_frames = np.flatnonzero(np.isfinite(detections.timestamps))
    times = detections.timestamps[known_frames]
    if len(times) < 3:
        return detections
    durations, frame_steps = np.diff(times), np.diff(known_frames)
    if np.mean(durations <= 0) > MAX_UNEVEN_SHARE or (durations < 0).any():
        note = "ignored the timestamps: they do not increase from frame to frame"
        return replace(detections, timestamps=None, notes=[*detections.notes, note])
    period = _estimate_period(durations / frame_steps)
    steps = durations / period
    is_uneven = np.mean(np.abs(steps - steps.round()) > MAX_STEP_ERROR) > MAX_UNEVEN_SHARE
    # Rounding each step accumulates its error, which matters only at an uneven rate.
    rounded_steps = np.diff(steps.cumsum().round(), prepend=0) if is_uneven else steps.round()
    insertions = np.where(steps - frame_steps >= 0.6, rounded_steps - frame_steps, 0).clip(0)
    frame_count = detections.frame_count + int(insertions.sum())
    check_limit(source, "frames between its first and last timestamp", frame_count, MAX_FRAMES)
    fps = (frame_steps + insertions).sum() / durations.sum()
    detections = replace(detections, fps=detections.fps or round(float(fps), 2))
    if not insertions.any():
        return detections
    shifts = np.zeros(detections.frame_count, int)
    shifts[known_frames[1:]] = insertions
    new_frames = np.arange(detections.frame_count) + shifts.cumsum()
    timestamps = np.full(frame_count, np.nan)
    timestamps[new_frames] = detections.timestamps
    cause = "an uneven frame rate" if is_uneven else "dropped frames"
    note = f"inserted empty frames where the timestamps show {cause}: {int(insertions.sum()):,}"
    return replace(
        detections,
        frames=new_frames[detections.frames],
        frame_count=frame_count,
        timestamps=timestamps,
        fps=round(float(fps), 2),
        notes=[*detections.notes, note],
    )


def _estimate_period(steps: np.ndarray) -> float:
    """Return the median of the steps that span one frame, even if most steps span several."""
    steps = steps[steps > 0]
    short_step = np.quantile(steps, 0.2, method="lower")
    return float(np.median(steps[steps < 1.75 * short_step]))
