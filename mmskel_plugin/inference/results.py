"""The result of a prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

NO_PERSON_LABEL = "nobody"
IDLE_LABEL = "idle"


@dataclass(frozen=True)
class Result:
    label: str  # a class name, "idle" or "nobody"
    scores: np.ndarray  # in the model's class order; all zero if there is no valid pose
    person: int | None = None  # the person's number in a clip, or track id in a stream
    row: int | None = None  # the person's row in the last pushed frame, if present
    people: tuple[Result, ...] = ()  # each person's result, from a single-person model
    notes: tuple[str, ...] = ()  # what was changed in the input, or is doubtful about it
    frame: int | None = None  # the frame that a frame model's stream has scored

    @classmethod
    def from_scores(cls, scores: np.ndarray, classes: list[str], **fields: Any) -> Result:
        return cls(classes[scores.argmax()] if scores.any() else NO_PERSON_LABEL, scores, **fields)

    @property
    def score(self) -> float:
        return float(self.scores.max())
