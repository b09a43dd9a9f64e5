"""A scored recording with its labelled spans, and their metrics at any threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmskel_plugin.segmentation.actions import decode_actions
from mmskel_plugin.segmentation.metrics import Comparison, compute_metrics
from mmskel_plugin.segmentation.scoring import ScoredRecording
from mmskel_plugin.segmentation.settings import FrameSettings

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)  # for calibration and reports


@dataclass(frozen=True)
class LabelledRecording:
    name: str
    spans: np.ndarray  # as `Store.get_spans` returns them
    scored: ScoredRecording

    @property
    def has_person_labels(self) -> bool:
        return bool((self.spans["person"] >= 0).any())

    def iterate_comparisons(self, settings: FrameSettings) -> Iterator[Comparison]:
        """Yield one comparison for the scene or, if the spans name people, one for each person."""
        actions, spans = decode_actions(self.scored, settings), self.spans
        rows = np.stack([spans["start"], spans["end"], spans["label"]], 1).astype(np.int64)
        length = self.scored.frame_count, self.scored.clock.fps
        if not self.has_person_labels:
            yield Comparison(rows, actions, *length)
            return
        people = {track.person for track in self.scored.tracks} | set(spans["person"].tolist())
        for person in sorted(people := people - {-1}):
            own_actions = [action for action in actions if action.person in (person, None)]
            own_rows = rows[np.isin(spans["person"], (person, -1))]
            yield Comparison(own_rows, own_actions, *length, person, 1 / len(people))


def evaluate_recordings(
    recordings: Sequence[LabelledRecording], settings: FrameSettings
) -> dict[str, Any]:
    return compute_metrics(
        [item for recording in recordings for item in recording.iterate_comparisons(settings)]
    )
