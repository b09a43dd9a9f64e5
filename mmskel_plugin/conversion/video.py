"""The step of `convert video` that precedes reading: estimating the planned videos' poses."""

from dataclasses import replace
from pathlib import Path

from mmskel_plugin.conversion.plan import Entry, Plan
from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.video import estimate_sources, load_video_poses
from mmskel_plugin.video.estimator import PoseModel


def get_cache_directory(output_path: Path) -> Path:
    return Path(f"{output_path.resolve()}.poses")


def estimate_plan(plan: Plan, pose_model: PoseModel, output_path: Path, jobs: int | None) -> None:
    """Replace the entries of `plan` with ones that the video reader can read."""
    sources = [entry.source for entry in plan.entries]
    cache_directory = get_cache_directory(output_path)
    try:
        sources = estimate_sources(sources, pose_model, cache_directory, jobs)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(
            f"Repeat the command to resume: finished videos are in {cache_directory}"
        )
        raise
    plan.entries = list(map(_update_entry, plan.entries, sources, strict=True))


def _update_entry(entry: Entry, source: Source) -> Entry:
    """Spans in frames become seconds, which stay valid if a variable rate is resampled."""
    if source.error or not entry.spans or entry.spans[0].is_in_seconds:
        return replace(entry, source=source)
    video = load_video_poses(source)
    spans = tuple(
        replace(
            span,
            start=video.get_frame_time(int(span.start)),
            end=video.get_frame_time(int(span.end)),
            is_in_seconds=True,
        )
        for span in entry.spans
    )
    return replace(entry, source=source, spans=spans)
