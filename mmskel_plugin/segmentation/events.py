"""The events of a stream."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from mmskel_plugin.segmentation.decoder import Boundary


@dataclass(frozen=True)
class Event:
    kind: Literal["start", "end", "lost"]
    label: str | None  # None for "lost"
    person: int | None  # the track id; None for the whole scene
    frame: int  # "start": the first frame; "end" and "lost": one past the last
    score: float  # the label's mean score so far; 0 for "lost"
    start: int  # the first frame of the action, or of the lost track


def build_events(
    boundaries: list[Boundary],
    classes: list[str],
    person: int | None,
    convert_to_frame: Callable[[int], int],
) -> list[Event]:
    return [
        Event(
            "start" if boundary.is_start else "end",
            classes[boundary.class_index],
            person,
            convert_to_frame(boundary.start if boundary.is_start else boundary.end),
            boundary.score,
            convert_to_frame(boundary.start),
        )
        for boundary in boundaries
    ]
