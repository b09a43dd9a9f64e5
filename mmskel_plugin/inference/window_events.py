"""Events from the periodic results of a clip model's stream."""

from collections.abc import Iterable

import numpy as np

from mmskel_plugin.inference.results import Result
from mmskel_plugin.segmentation.decoder import Decoder
from mmskel_plugin.segmentation.events import Event, build_events
from mmskel_plugin.segmentation.settings import check_threshold

MARGIN = 0.25  # the decoder's limit, in windows at a score margin of 1


class WindowEvents:
    """Decodes results as a frame model's scores, with idle at a constant `threshold`.

    The decoder's time steps are frame indices, and a result is dated to its window's center.
    """

    def __init__(self, classes: list[str], window: int, every: int, threshold: float) -> None:
        self._classes, self._window, self._every = classes, window, every
        self._threshold = check_threshold(threshold)
        self._decoders: dict[int | None, Decoder] = {}
        self._ranges: dict[int, tuple[int, int]] = {}  # each track's first frame, and its end

    def update_tracks(
        self, present_ids: Iterable[int], active_ids: list[int], frame_index: int
    ) -> list[Event]:
        """Return the events of the tracks that have left `active_ids`."""
        for person in present_ids:
            self._ranges[person] = self._ranges.get(person, (frame_index,))[0], frame_index + 1
        events = []
        for person in sorted(self._ranges.keys() - active_ids):
            for key in [person] if len(self._ranges) > 1 else [person, None]:
                events += self._finish_action(key)
            start, end = self._ranges.pop(person)
            events.append(Event("lost", None, person, end, 0.0, start))
        return events

    def decode(self, results: list[Result], frame_count: int) -> list[Event]:
        events = []
        for result in results:
            if not (ranges := self._get_ranges(result.person)):
                continue
            if result.person not in self._decoders:
                margin = MARGIN * self._window / self._every
                min_frames = [self._window / 2] * len(self._classes)
                self._decoders[result.person] = Decoder(0.5, margin, margin, min_frames)
            start = max(frame_count - self._window, min(ranges)[0])
            center = min((start + frame_count - self._every) // 2, max(e for _, e in ranges) - 1)
            scores = np.array([[self._threshold, *result.scores]])
            boundaries = self._decoders[result.person].update(scores, max(center, min(ranges)[0]))
            events += build_events(boundaries, self._classes, result.person, int)
        return events

    def finish(self) -> list[Event]:
        return [event for person in list(self._decoders) for event in self._finish_action(person)]

    def _get_ranges(self, person: int | None) -> list[tuple[int, int]]:
        return [value for key, value in self._ranges.items() if person in (key, None)]

    def _finish_action(self, person: int | None) -> list[Event]:
        if person not in self._decoders:
            return []
        boundaries = self._decoders.pop(person).finish(max(e for _, e in self._get_ranges(person)))
        return build_events(boundaries, self._classes, person, int)
