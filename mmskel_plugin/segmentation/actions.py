"""Decoding a scored recording into actions, as a stream would report them."""

from dataclasses import dataclass

import numpy as np

from mmskel_plugin.segmentation.scoring import ScoredRecording, Track, compute_odds, normalize_odds
from mmskel_plugin.segmentation.settings import FrameSettings


@dataclass(frozen=True)
class Action:
    start: int  # the first frame
    end: int  # one past the last
    class_index: int
    person: int | None  # None for the whole scene
    score: float
    report_frame: int  # the frame at which a stream reports the start


def decode_actions(recording: ScoredRecording, settings: FrameSettings) -> list[Action]:
    def convert_to_frame(step: int) -> int:
        return min(recording.clock.convert_to_frame(step), recording.frame_count)

    tracks = recording.tracks
    actions = []
    for track in tracks if settings.per_person else _pool_tracks(tracks, settings.timeout_steps):
        decoder = settings.build_decoder()
        boundaries = decoder.update(track.values, track.start) + decoder.finish()
        actions += [
            Action(
                convert_to_frame(end.start),
                convert_to_frame(end.end),
                end.class_index,
                track.person if settings.per_person else None,
                end.score,
                convert_to_frame(start.end - 1 + settings.lookahead_steps),
            )
            for start, end in zip(boundaries[::2], boundaries[1::2], strict=True)
        ]
    # With more steps than frames, an action can fall between two frames.
    return sorted((a for a in actions if a.end > a.start), key=lambda action: action.start)


def _pool_tracks(tracks: list[Track], timeout_steps: int) -> list[Track]:
    """Return the scene's scores: one track for each period in which somebody is tracked."""
    groups: list[list[Track]] = []
    end = -timeout_steps - 1
    for track in sorted(tracks, key=lambda track: track.start):
        if track.start - end > timeout_steps:
            groups.append([])
        groups[-1].append(track)
        end = max(end, track.end)
    scenes = []
    for group in groups:
        start, end = group[0].start, max(track.end for track in group)
        odds = np.zeros((end - start, group[0].values.shape[1]), np.float32)
        for track in group:
            rows = odds[track.start - start : track.end - start]
            np.maximum(rows, compute_odds(track.values), out=rows)
        scenes.append(Track(-1, start, normalize_odds(odds)))
    return scenes
