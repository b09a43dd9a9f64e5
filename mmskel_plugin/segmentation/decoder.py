"""Online decoding of one track's scores into action boundaries.

This is Page's CUSUM test (Continuous Inspection Schemes, 1954) with one statistic per label.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

IDLE = 0  # the score column of "no action"; class `k` is column `k + 1`


@dataclass(frozen=True)
class Boundary:
    is_start: bool
    class_index: int
    start: int  # the action's first step
    end: int  # one past its last step; for a start, one past the step that confirmed it
    score: float


def weight_scores(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Rescale (..., 1 + classes), so that a class exceeds idle if p / (p + p_idle) > threshold."""
    weighted = scores * (1 - threshold)
    weighted[..., IDLE] = scores[..., IDLE] * threshold
    return weighted / np.maximum(weighted.sum(-1, keepdims=True), 1e-30)


class Decoder:
    """Changes label when another label's summed score margin over it reaches a limit.

    The boundary is dated back to the step at which that sum last left zero.

    Args:
        start_margin: The limit for a class, in steps at a margin of 1.
        end_margin: The limit for idle.
        min_steps: For each class, the length below which an action is relabelled, not ended, when
            another class follows it directly.
    """

    def __init__(
        self, threshold: float, start_margin: float, end_margin: float, min_steps: Sequence[float]
    ) -> None:
        self.threshold, self.min_steps = threshold, min_steps
        self.start_margin, self.end_margin = start_margin, end_margin
        self.label, self._start, self._end = IDLE, 0, 0
        # For each label as a candidate: its summed margin, its first step, the resulting end of
        # the current action, and the sum and count of its scores at the steps where it is highest.
        self._margins, self._score_sums, self._score_counts = np.zeros((3, len(min_steps) + 1))
        self._starts, self._ends = np.zeros((2, len(min_steps) + 1), int)
        self._has_candidates = False

    def update(self, scores: np.ndarray, first_step: int) -> list[Boundary]:
        """Consume (steps, 1 + classes). Rows of zeros, where the person is absent, are skipped."""
        weighted = weight_scores(scores, self.threshold)
        boundaries = []
        rows = zip(weighted.argmax(1).tolist(), scores.any(1).tolist(), strict=True)
        for row, (best, is_present) in enumerate(rows):
            if not is_present:
                continue
            step = first_step + row
            self._end = step + 1
            is_contested = self._has_candidates or best != self.label
            if is_contested:
                self._accumulate_margins(weighted[row], step)
            if best != IDLE:
                self._score_sums[best] += scores[row, best]
                self._score_counts[best] += 1
            if is_contested and best != self.label and self._is_confirmed(best):
                boundaries += self._switch_label(best)
        return boundaries

    def finish(self, end: int | None = None) -> list[Boundary]:
        """End the current action, if any: where idle began, at `end`, or after the last step."""
        if self.label == IDLE:
            return []
        end = int(self._starts[IDLE]) if self._margins[IDLE] > 0 else end or self._end
        boundary = self._build_boundary(False, end)
        self.label = IDLE
        self._margins[:] = 0
        return [boundary]

    def _accumulate_margins(self, weighted: np.ndarray, step: int) -> None:
        # A candidate restarts from the better of the current label and a pending idle span.
        floor = max(self._margins[IDLE], 0)
        restarts = self._margins <= floor
        restarts[IDLE], restarts[self.label] = floor == 0, False
        self._ends[restarts] = self._starts[IDLE] if floor else step
        self._starts[restarts], self._margins[restarts] = step, floor
        self._score_sums[restarts] = self._score_counts[restarts] = 0
        self._margins += weighted - weighted[self.label]
        self._has_candidates = bool(self._margins.max() > 0)

    def _is_confirmed(self, label: int) -> bool:
        if label == IDLE:
            return bool(self._margins[IDLE] >= self.end_margin)
        return bool(self._margins[label] - max(self._margins[IDLE], 0) >= self.start_margin)

    def _switch_label(self, label: int) -> list[Boundary]:
        start, end = int(self._starts[label]), int(self._ends[label])
        is_relabelled = (
            IDLE not in (label, self.label)
            and start == end
            and end - self._start < self.min_steps[self.label - 1]
        )
        boundaries = []
        if self.label != IDLE and not is_relabelled:
            boundaries.append(self._build_boundary(False, end))
        self._margins -= self._margins[label]
        self._margins[self.label] = 0
        if label != IDLE:
            self._margins[:] = 0
        self.label = label
        if label != IDLE and not is_relabelled:
            self._start = start
            boundaries.append(self._build_boundary(True, self._end))
        return boundaries

    def _build_boundary(self, is_start: bool, end: int) -> Boundary:
        score = self._score_sums[self.label] / self._score_counts[self.label]
        return Boundary(is_start, self.label - 1, self._start, end, float(score))
