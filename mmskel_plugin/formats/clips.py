"""The format-independent steps from a source to clips."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mmskel_plugin.errors import MAX_FRAMES, MAX_PEOPLE, InputError, check_limit
from mmskel_plugin.formats.catalog import FORMATS, find_sources, guess_format
from mmskel_plugin.formats.joints import resolve_layout
from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.table import join_sources
from mmskel_plugin.formats.text import wrap_parse_errors
from mmskel_plugin.formats.video import iterate_estimated_sources
from mmskel_plugin.skeleton.actors import assemble_keypoints
from mmskel_plugin.skeleton.channels import drop_unused_channels
from mmskel_plugin.skeleton.cleaning import clean_detections
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import build_layout
from mmskel_plugin.video.estimator import PoseModel


@dataclass(frozen=True)
class ReadOptions:
    layout: Layout | None = None  # for a source that does not name its joints
    dims: int | None = None  # for a source whose third channel could be z or a score
    max_people: int | None = None  # the most active are kept
    image_size: tuple[float, float] | None = (
        None  # (width, height), to scale normalized coordinates
    )
    window: int | None = None  # frames per clip
    stride: int | None = None
    fallback_layout: Layout | None = None  # preferred to a guess if the source names no layout
    axes: str | None = None  # see `reorder_axes`
    pose_model: Path | None = None  # for videos; see `PoseModel.resolve`
    expected_estimator: dict[str, str] | None = None
    is_uncut: bool = False  # do not split a table where its label changes


@dataclass
class Recording:
    clips: list[Clip]  # labelled only if the file holds a label
    layout: Layout
    has_dropped_people: bool = False
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # "kind: detail", without the file name
    fps: float | None = None
    frame_count: int = 0  # of the whole recording
    first_frame: int = 0  # see `Detections`
    frame_step: int = 1


def read_clips(
    path: str | Path,
    format: str | None = None,
    layout: Layout | None = None,
    max_people: int | None = None,
    image_size: tuple[float, float] | None = None,
    on_problem: Callable[[str], None] | None = None,
    fallback_layout: Layout | None = None,
) -> Iterator[tuple[Clip, Layout]]:
    """Yield each recording in a file or directory as an unlabelled clip, with its layout.

    `format` is guessed if None. `layout` is for sources that do not name their joints; it is an
    error if it contradicts the source. A clip has a slot for each of the `max_people` most active
    people, or for every track; with no valid pose it is all zeros. An invalid file raises
    InputError, unless `on_problem` is given: then it receives the message and reading continues.
    `fallback_layout`, such as a model's, applies if the joint count matches and the source names no
    layout.
    """
    options = ReadOptions(layout, image_size=image_size, fallback_layout=fallback_layout)
    for source, detections in iterate_detections(Path(path), format, options, on_problem):
        assert detections.layout is not None
        try:
            keypoints, _ = assemble_keypoints(
                source, detections, detections.layout.dims, max_people
            )
        except InputError as error:
            _report_problem(str(error), on_problem)
            continue
        yield Clip(source.name, keypoints, None, detections.image_shape), detections.layout


def iterate_detections(
    path: Path,
    format: str | None,
    options: ReadOptions,
    on_problem: Callable[[str], None] | None = None,
) -> Iterator[tuple[Source, Detections]]:
    """Yield the cleaned detections of each recording. The arguments are as for `read_clips`."""
    format = format or guess_format(path)
    sources: Iterable[Source] = find_sources(format, path)[0]
    if options.is_uncut:
        sources = join_sources(sources)
    if format == "video":
        pose_model = PoseModel.resolve(options.pose_model, options.expected_estimator)
        sources = iterate_estimated_sources(list(sources), pose_model)
    for source in sources:
        try:
            detections = read_cleaned_detections(format, source, options)
        except InputError as error:
            _report_problem(str(error), on_problem)
            continue
        for problem in detections.problems:
            _report_problem(problem, on_problem)
        yield source, detections


def _report_problem(problem: str, on_problem: Callable[[str], None] | None) -> None:
    if on_problem is None:
        raise InputError(problem)
    on_problem(problem)


def read_recording(format: str, source: Source, options: ReadOptions) -> Recording:
    detections = read_cleaned_detections(format, source, options)
    assert detections.layout is not None
    recording = Recording(
        [],
        detections.layout,
        problems=detections.problems,
        notes=detections.notes,
        fps=detections.fps,
        frame_count=detections.frame_count,
        first_frame=detections.first_frame,
        frame_step=detections.frame_step,
    )
    for name, window_detections in _iterate_windows(source.name, detections, options):
        keypoints, track_count = assemble_keypoints(
            source, window_detections, recording.layout.dims, options.max_people
        )
        recording.clips.append(Clip(name, keypoints, detections.label, detections.image_shape))
        recording.has_dropped_people |= track_count > len(keypoints)
    return recording


def read_cleaned_detections(format: str, source: Source, options: ReadOptions) -> Detections:
    with wrap_parse_errors(source, FORMATS[format].content_type):
        detections, requested = _read_detections(format, source, options)
        detections, layout = _resolve_channels(source, detections, requested, options.dims)
        return clean_detections(source, detections, layout, options.image_size, options.axes)


def _read_detections(
    format: str, source: Source, options: ReadOptions
) -> tuple[Detections, Layout | None]:
    """Return the source's detections and the layout to assume for them, if any."""
    read_detections, fallback_layout = FORMATS[format].read_detections, options.fallback_layout
    default_layout = FORMATS[format].layout
    requested = options.layout or (build_layout(default_layout) if default_layout else None)
    if requested or not fallback_layout:
        return read_detections(source, requested), requested
    try:
        detections = read_detections(source, None)
    except InputError:  # such as rows of unnamed values
        detections = read_detections(source, fallback_layout)
    joint_count_matches = not len(detections.poses) or detections.poses.shape[1] == len(
        fallback_layout.joints
    )
    return detections, fallback_layout if joint_count_matches and not detections.layout else None


def _resolve_channels(
    source: Source, detections: Detections, requested: Layout | None, dims: int | None
) -> tuple[Detections, Layout]:
    """Drop unset channels, and return the layout with the meaning of those that remain."""
    check_limit(source, "frames", detections.frame_count, MAX_FRAMES)
    dims = dims or detections.dims
    if not len(detections.poses):
        layout = requested or detections.layout
        if layout is None:
            raise InputError(f"{source}: no valid pose in {detections.frame_count} frames")
        layout = replace(layout, dims=dims or layout.dims)
        return replace(detections, poses=np.zeros((0, len(layout.joints), 3), np.float32)), layout
    check_limit(source, "people in a frame", int(np.bincount(detections.frames).max()), MAX_PEOPLE)
    poses, dims, notes = drop_unused_channels(detections.poses, dims)
    layout = resolve_layout(source, poses, detections.layout, requested, dims)
    return replace(detections, poses=poses, notes=[*detections.notes, *notes]), layout


def _iterate_windows(
    name: str, detections: Detections, options: ReadOptions
) -> Iterator[tuple[str, Detections]]:
    """Yield named windows. A shorter final window is kept if it is at least half as long."""
    window, stride = options.window, options.stride or options.window
    if not (window and stride) or detections.frame_count <= window:
        yield name, detections
        return
    for start in range(0, detections.frame_count - (window + 1) // 2 + 1, stride):
        yield f"{name}@{start}", detections.slice_frames(start, start + window)
        if start + window >= detections.frame_count:
            return
