"""Rejecting windows that a clip model, which knows only its classes, would label confidently.

The test is on the keypoints, so it is the same for every network and for an ONNX file.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.layout import Layout

TIME_BIN_COUNT = 16  # averaging within a bin suppresses the estimator's jitter
PAIR_COUNT = 48
MAX_CLASS_EXEMPLARS, MAX_EXEMPLARS = 24, 600
MOTION_PERCENTILE, DISTANCE_PERCENTILE = 10, 95
MIN_RADIUS, MAX_RADIUS = 0.05, 1.0  # the latter if no class has two clips
STATIC_MOTION = 0.08  # bone lengths; a class with less motion is a pose, and may be still
# The weight rises from 0 to 1 over these ratios to a class's low motion...
MOTION_RATIOS = (0.25, 0.6)
DISTANCE_RATIOS = (1.0, 1.75)  # ...and falls from 1 to 0 over these ratios to `radius`


def describe_motion(
    clip: np.ndarray, layout: Layout, imputed_joints: Sequence[int] = ()
) -> tuple[float, np.ndarray]:
    """Measure (people, frames, joints, channels), in bone lengths and for any view.

    Returns the RMS displacement of the most mobile quarter of a person's joints, and a descriptor:
    the extremes over time of log distances between joints, which neither speed nor a pause
    changes. Items of unobserved or imputed joints are NaN.
    """
    is_valid = find_valid_joints(clip, layout.dims)[..., None]
    starts = np.unique(np.linspace(0, clip.shape[1], TIME_BIN_COUNT, endpoint=False, dtype=int))
    sums = np.add.reduceat(np.where(is_valid, clip[..., : layout.dims], 0), starts, 1, float)
    pairs = np.transpose(np.triu_indices(len(layout.joints), 1))
    pairs = pairs[np.linspace(0, len(pairs) - 1, PAIR_COUNT, dtype=int)]
    first, second = np.concatenate([pairs, layout.bones]).T
    with np.errstate(all="ignore"):
        points = sums / np.add.reduceat(is_valid, starts, 1, int)
        lengths = np.linalg.norm(points[:, :, first] - points[:, :, second], axis=3)
        scale = _average(lengths[..., PAIR_COUNT:], None).item()
        distances = np.log(lengths[..., :PAIR_COUNT] / scale + 0.5)
        distances[..., np.isin(pairs, imputed_joints).any(1)] = np.nan
        extremes = [np.fmin.reduce(distances, 1), np.fmax.reduce(distances, 1)]
        descriptor = _average(np.concatenate(extremes, 1), 0).ravel()
        variances = np.nan_to_num(_average((points - _average(points, 1)) ** 2, 1).sum(3))
        mobile_count = max(1, len(layout.joints) // 4)
        motion = np.sqrt(np.sort(variances)[..., -mobile_count:].mean(2).max()) / scale
    return float(np.nan_to_num(motion)), descriptor


def _average(values: np.ndarray, axis: int | None) -> np.ndarray:
    """The mean of the finite values, keeping dimensions; faster than `nanmean`."""
    is_finite = np.isfinite(values)
    sums = np.where(is_finite, values, 0).sum(axis, keepdims=True)
    return sums / is_finite.sum(axis, keepdims=True)


def _compute_distances(exemplars: np.ndarray, descriptor: np.ndarray) -> np.ndarray:
    """The RMS difference over the items that both have, or 0 if there is none."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.sqrt(_average((exemplars - descriptor) ** 2, 1)[:, 0]))


@dataclass(frozen=True)
class NoveltyFilter:
    """Statistics of the training clips, as plain data for checkpoints and ONNX files."""

    low_motions: list[float]  # by class; 0 for a static pose
    exemplars: list[list[float | None]]  # descriptors of training clips
    labels: list[int]  # of the exemplars
    radius: float  # the distance to its class's exemplars that a new person's clip rarely exceeds

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.array(self.low_motions), np.array(self.exemplars, float), np.array(self.labels)

    def compute_weights(
        self, clip: np.ndarray, layout: Layout, imputed_joints: Sequence[int] = ()
    ) -> np.ndarray:
        """Return a factor in [0, 1] for each class's score: 0 if `clip` is too still or too far."""
        low_motions, exemplars, labels = self._arrays
        motion, descriptor = describe_motion(clip, layout, imputed_joints)
        distances = np.full(len(low_motions), np.inf)
        np.minimum.at(distances, labels, _compute_distances(exemplars, descriptor))
        motion_ratios = np.where(low_motions > 0, motion / low_motions.clip(STATIC_MOTION), 1)
        weights = np.interp(motion_ratios, MOTION_RATIOS, (0, 1))
        return weights * np.interp(distances / self.radius, DISTANCE_RATIOS, (1, 0))


def build_novelty_filter(
    measurements: Sequence[tuple[float, np.ndarray]],
    labels: np.ndarray,
    groups: np.ndarray,
    class_count: int,
) -> NoveltyFilter:
    """Build from `describe_motion` of training clips in random order, with their subjects."""
    motions, descriptors = (np.array(column) for column in zip(*measurements, strict=True))
    exemplar_count = min(MAX_CLASS_EXEMPLARS, max(1, MAX_EXEMPLARS // class_count))
    low_motions, exemplar_rows, distances = [0.0] * class_count, [], []
    for label in np.unique(labels).tolist():
        rows = np.flatnonzero(labels == label)
        low_motion = float(np.percentile(motions[rows], MOTION_PERCENTILE))
        low_motions[label] = round(low_motion, 3) if low_motion >= STATIC_MOTION else 0.0
        exemplar_rows += (own_rows := rows[:exemplar_count]).tolist()
        for row in rows:
            others = own_rows[groups[own_rows] != groups[row]]
            if len(others := others if len(others) else own_rows[own_rows != row]):
                distances.append(_compute_distances(descriptors[others], descriptors[row]).min())
    radius = np.percentile(distances, DISTANCE_PERCENTILE) if distances else MAX_RADIUS
    exemplars = descriptors[exemplar_rows].round(2)
    return NoveltyFilter(
        low_motions,
        np.where(np.isnan(exemplars), None, exemplars).tolist(),  # type: ignore[call-overload]
        labels[exemplar_rows].tolist(),
        round(max(float(radius), MIN_RADIUS), 4),
    )
