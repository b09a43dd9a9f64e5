"""Plotting a recording's segments."""

from pathlib import Path
from typing import Any

from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mmskel_plugin.files import write_atomically

MAX_ROWS = 100


@rc_context({"text.parse_math": False})  # a $ in a class name is text
def draw_timeline(segments: list[dict[str, Any]], output_path: Path) -> None:
    """Plot one row per person of each input, and one color per label."""
    has_multiple_inputs = len({segment["input"] for segment in segments}) > 1
    segments_by_track: dict[tuple[str, int | None], list[dict[str, Any]]] = {}
    for segment in segments:
        segments_by_track.setdefault((segment["input"], segment["person"]), []).append(segment)
    shown_tracks = list(segments_by_track)[:MAX_ROWS]
    labels = sorted(
        {segment["label"] for track in shown_tracks for segment in segments_by_track[track]}
    )
    palette = colormaps["tab10" if len(labels) <= 10 else "tab20"]
    colors = {label: palette(index % palette.N) for index, label in enumerate(labels)}

    height = 1.2 + 0.45 * len(shown_tracks) + 0.25 * (len(labels) // 5 + 1)
    figure = Figure(figsize=(12, height), layout="constrained")
    axes = figure.subplots()
    names = []
    for row, (source, person) in enumerate(shown_tracks):
        track = segments_by_track[source, person]
        spans = [(segment["start"], segment["end"] - segment["start"]) for segment in track]
        face_colors = [colors[segment["label"]] for segment in track]
        axes.broken_barh(spans, (row - 0.4, 0.8), facecolors=face_colors)
        track_name = "scene" if person is None else f"person {person}"
        names.append(f"{source[-30:]}: {track_name}" if has_multiple_inputs else track_name)
    axes.set_yticks(range(len(shown_tracks)), names)
    axes.set(xlabel="frame", xlim=(0, None))
    axes.invert_yaxis()
    if len(segments_by_track) > len(shown_tracks):
        axes.set_title(f"The first {len(shown_tracks)} of {len(segments_by_track)} people")
    if labels:
        patches = [Patch(color=colors[label]) for label in labels]
        figure.legend(patches, labels, loc="outside lower center", ncols=5, frameon=False)
    with write_atomically(output_path) as path:
        figure.savefig(path, dpi=120)
