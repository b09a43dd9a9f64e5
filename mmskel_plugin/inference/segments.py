"""Temporal action segmentation of a long recording."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.inference.cuts import find_cuts
from mmskel_plugin.inference.frame_predictor import FramePredictor
from mmskel_plugin.inference.predictor import Predictor
from mmskel_plugin.inference.windows import DEFAULT_THRESHOLD, Windowing
from mmskel_plugin.progress import track_progress
from mmskel_plugin.skeleton.actors import iterate_tracks, pack_tracks
from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.detections import Detections

WINDOW_SCALES = (0.5, 0.7, 1.0, 1.3, 1.8, 2.4, 3.3)  # relative to the median training clip
MAX_LOCAL_SCALE = 0.7
WINDOWS_PER_FRAME = 6  # for each window length
CONFIDENCE_EXPONENT = 12  # a window's weight is its maximum score to this power
SWITCH_COST = 0.15  # penalty per label change, as a fraction of the window length


@dataclass(frozen=True)
class Segment:
    start: int  # the first frame's number in the source, from 0
    end: int  # one past the last
    person: int | None  # None for the whole scene
    label: str
    score: float


def find_segments(
    predictor: Predictor,
    recording: np.ndarray | Detections,
    window: int | None = None,
    fps: float | None = None,
    threshold: float | None = None,
    at_cuts: bool = True,
) -> list[Segment]:
    """Segment adapted detections, or (people, frames, joints, channels) in the model's layout.

    A frame model decodes as its stream does, by default with its calibrated `threshold`. With a
    clip model, ranges with a mean score below `threshold`, or with no valid pose, get no segment,
    and with `at_cuts` no window crosses a cut.
    """
    card = predictor.card
    if isinstance(recording, np.ndarray):
        recording = Detections.from_array("the recording", recording)
        recording = replace(recording, ids=recording.slots).drop_empty_poses(card.layout.dims)
    if isinstance(predictor, FramePredictor):
        if window is not None:
            raise InputError("window applies only to a model that was trained on clips")
        segments = [
            Segment(a.start, a.end, a.person, card.classes[a.class_index], a.score)
            for a in predictor.find_actions(recording, fps, threshold)
        ]
    else:
        windowing = Windowing(card, window, fps or recording.fps)
        min_score = DEFAULT_THRESHOLD if threshold is None else threshold
        candidates = _iterate_window_segments(predictor, recording, windowing, at_cuts)
        segments = [segment for segment in candidates if segment.score >= min_score]
    first, step = int(recording.first_frame), recording.frame_step
    return [
        replace(
            segment, start=int(first + step * segment.start), end=int(first + step * segment.end)
        )
        for segment in sorted(segments, key=lambda segment: segment.start)
    ]


def _iterate_window_segments(
    predictor: Predictor, recording: Detections, windowing: Windowing, at_cuts: bool
) -> Iterator[Segment]:
    card = predictor.card
    for person, track_start, tracks in iterate_groups(card, recording, windowing.window):
        for range_start, range_end in _iterate_occupied_ranges(
            tracks, card.layout.dims, windowing.window // 4, at_cuts
        ):
            scores = compute_frame_scores(
                predictor, tracks[:, range_start:range_end], windowing, recording.imputed_joints
            )
            # Idle, the last label, has no cost of its own: a pause costs no extra label change.
            costs = np.append(np.full(len(card.classes), SWITCH_COST * windowing.window), 0)
            labels = decode_viterbi_path(np.c_[scores, 1 - scores.sum(1)], costs)
            boundaries = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
            for start, end in pairwise(boundaries):
                if labels[start] == len(card.classes):
                    continue
                score, offset = scores[start:end, labels[start]].mean(), track_start + range_start
                label = card.classes[labels[start]]
                yield Segment(offset + start, offset + end, person, label, float(score))


def iterate_groups(
    card: ModelCard, detections: Detections, window: int
) -> Iterator[tuple[int | None, int, np.ndarray]]:
    """Yield the person number (None for the scene), first frame and keypoints of each model input.

    Memory grows with the people present at once, not with all who pass.
    """
    if card.is_multi_person:
        min_gap = round(max(WINDOW_SCALES) * window)
        yield None, 0, pack_tracks("the recording", detections, card.layout.dims, min_gap)
    else:
        for person, start, keypoints in iterate_tracks(detections, card.layout.dims):
            yield person, start, keypoints[None]


def _iterate_occupied_ranges(
    tracks: np.ndarray, dims: int, max_gap: int, at_cuts: bool
) -> Iterator[tuple[int, int]]:
    """Yield the [start, end) frame ranges that contain valid poses.

    Gaps of up to `max_gap` frames are bridged, and cuts within `max_gap` frames of either end of a
    range are ignored.
    """
    occupied_frames = np.flatnonzero(find_valid_joints(tracks, dims).any((0, 2)))
    for run in np.split(
        occupied_frames, np.flatnonzero(np.diff(occupied_frames) > max_gap + 1) + 1
    ):
        if len(run):
            start, end = int(run[0]), int(run[-1]) + 1
            cuts = start + find_cuts(tracks[:, start:end], dims) if at_cuts else ()
            for cut in map(int, cuts):
                if start + max_gap < cut < end - max_gap:
                    yield start, cut
                    start = cut
            yield start, end


def compute_frame_scores(
    predictor: Predictor,
    tracks: np.ndarray,
    windowing: Windowing,
    imputed_joints: tuple[int, ...] = (),
) -> np.ndarray:
    """Return (frames, classes): the weighted mean score of the windows that cover each frame.

    Weights peak at a window's center and grow with its maximum score, which is usually low if the
    window spans two actions. The novelty filter moves score to idle, which is the remainder.
    """
    frame_count = tracks.shape[1]
    spans = set()
    for scale in WINDOW_SCALES:
        length = min(frame_count, max(1, round(scale * windowing.window)))
        starts = [
            *range(0, frame_count - length, max(1, length // WINDOWS_PER_FRAME)),
            frame_count - length,
        ]
        spans |= {(start, start + length) for start in starts}
    clips = (windowing.prepare_clip(tracks[:, start:end]) for start, end in sorted(spans))
    scored_spans = zip(sorted(spans), predictor.score_windows(clips, imputed_joints), strict=True)
    total, local_factors = np.zeros((2, frame_count, len(predictor.classes)))
    weight_sums, local_weight_sums = np.zeros((2, frame_count, 1))
    for (start, end), (scores, factors) in track_progress(scored_spans, "Labelling", len(spans)):
        taper = np.hanning(end - start + 2)[1:-1, None]
        weights = taper * max(float((scores * factors).max()), 0.01) ** CONFIDENCE_EXPONENT
        total[start:end] += weights * scores * factors
        weight_sums[start:end] += weights * scores.sum()
        # Short windows find the still frames beside an action, which long windows cover too.
        if end - start <= max(1, round(MAX_LOCAL_SCALE * windowing.window)):
            local_factors[start:end] += taper * factors
            local_weight_sums[start:end] += taper
    # Half of the short windows suffice, because the others may contain a neighboring action.
    return total / weight_sums.clip(1e-300) * np.minimum(2 * local_factors / local_weight_sums, 1)


def decode_viterbi_path(scores: np.ndarray, switch_cost: float | np.ndarray) -> np.ndarray:
    """Return the labels that maximize the total score minus `switch_cost` per label change.

    With one cost per label, a change costs the mean of the two labels'.
    """
    half_cost = np.divide(switch_cost, 2)
    frame_count, class_count = scores.shape
    keeps_label, best_labels = np.ones((frame_count, class_count), bool), np.zeros(frame_count, int)
    path_scores = scores[0]
    for frame in range(1, frame_count):
        exit_scores = path_scores - half_cost
        best_labels[frame] = exit_scores.argmax()
        switch_score = exit_scores[best_labels[frame]] - half_cost
        keeps_label[frame] = path_scores >= switch_score
        path_scores = np.maximum(path_scores, switch_score) + scores[frame]
    labels = np.full(frame_count, path_scores.argmax())
    for frame in range(frame_count - 1, 0, -1):
        labels[frame - 1] = (
            labels[frame] if keeps_label[frame, labels[frame]] else best_labels[frame]
        )
    return labels
