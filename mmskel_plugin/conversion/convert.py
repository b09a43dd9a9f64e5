"""Converting a source into a data set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from mmskel_plugin.conversion import protocols
from mmskel_plugin.conversion.assignment import (
    ClipRecord,
    assign_inferred_subjects,
    build_automatic_splits,
    build_stated_splits,
)
from mmskel_plugin.conversion.labels import build_custom_plan
from mmskel_plugin.conversion.parallel import map_in_parallel
from mmskel_plugin.conversion.plan import Entry, Plan
from mmskel_plugin.conversion.sources import select_sources
from mmskel_plugin.conversion.spans import (
    Timeline,
    describe_empty_spans,
    label_window,
    resolve_spans,
)
from mmskel_plugin.conversion.video import estimate_plan, get_cache_directory
from mmskel_plugin.datasets.clip_metadata import ClipMetadata
from mmskel_plugin.datasets.name_groups import infer_recording
from mmskel_plugin.datasets.store import open_writer
from mmskel_plugin.errors import InputError
from mmskel_plugin.files import check_output
from mmskel_plugin.formats.annotations import read_annotations
from mmskel_plugin.formats.clips import ReadOptions, Recording, read_recording
from mmskel_plugin.formats.description import Description
from mmskel_plugin.formats.joints import load_layout
from mmskel_plugin.formats.sources import Source, get_natural_sort_key
from mmskel_plugin.formats.text import format_count, format_examples
from mmskel_plugin.progress import track_progress
from mmskel_plugin.skeleton.channels import infer_units
from mmskel_plugin.skeleton.clip import Clip, find_valid_joints
from mmskel_plugin.video.estimator import PoseModel

LAYOUT_SAMPLE_COUNT = 25  # the majority of the first recordings sets layout and channels
MAX_NOTES_OF_A_KIND = 5
FPS_TOLERANCE = 0.05  # within this fraction, --fps replaces a rate measured from timestamps


@dataclass
class ConversionOptions:
    """The arguments of `mmskel convert`."""

    format: str
    source: Path
    out: Path
    layout: str | None = None
    labels: Path | None = None
    skip: Path | None = None
    dims: int | None = None
    size: tuple[float, float] | None = None
    people: int = 2
    window: int | None = None
    stride: int | None = None
    fps: float | None = None
    test_share: float = 0.2
    seed: int = 0
    ntu60: bool = False
    class_level: int | None = None
    jobs: int | None = None
    axes: str | None = None
    pose_model: Path | None = None


def convert_dataset(options: ConversionOptions) -> list[str]:
    """Write the data set, including its list of problems. Return notes for the user."""
    _validate_options(options)
    layout = load_layout(options.layout) if options.layout else None
    read_options = ReadOptions(
        layout,
        options.dims,
        options.people,
        options.size,
        options.window,
        options.stride,
        axes=options.axes,
    )
    tables = [Path(path) for path in (options.labels, options.skip, options.layout) if path]
    # An earlier output in the source directory is no input, unless it is a pickle among pickles.
    is_output_readable = options.format == "pickle" and options.out.is_file()
    exclude = tables if is_output_readable else [*tables, options.out]
    pose_model = PoseModel.resolve(options.pose_model) if options.format == "video" else None
    if pose_model:
        exclude += [pose_model.path, get_cache_directory(options.out)]
    sources, notes = select_sources(options.format, options.source, exclude, options.skip)
    check_output(options.out, chain(tables, _iterate_input_files(sources)))
    plan = _build_plan(options, sources)
    if options.format == "pickle" and options.source.is_file():
        layout = read_annotations(options.source).infer_layout(layout, options.dims)
        read_options = replace(read_options, layout=layout, dims=layout.dims)
    records: list[ClipRecord] = []
    names_by_note: dict[str, list[str]] = {}
    with open_writer(options.out) as writer:
        if pose_model:
            estimate_plan(plan, pose_model, options.out, options.jobs)
            notes.append(f"{get_cache_directory(options.out)} caches the poses; it can be deleted")
        for entry, recording in _iterate_valid_recordings(options, plan, read_options):
            layout = recording.layout
            for clip, metadata in _label_clips(options, plan, entry, recording):
                writer.add_clip(clip, layout)
                spans = metadata.spans
                labels = [str(clip.label)] if spans is None else [span.label for span in spans]
                records.append(
                    ClipRecord(
                        clip.name, frozenset(labels), entry, writer.fingerprints[-1], metadata
                    )
                )
            for note in dict.fromkeys(_iterate_notes(options, entry, recording)):
                names_by_note.setdefault(note, []).append(entry.source.name)
        assert layout is not None
        labels = [label for record in records for label in record.classes]
        if not labels:
            raise InputError(f"{options.labels}: no converted recording has a labelled span")
        plan.notes += _summarize_notes(names_by_note)
        holdout = {"test_share": options.test_share, "seed": options.seed}
        splits = _build_splits(options, plan, records, holdout)
        frame_rates = [record.metadata.fps or 0 for record in records]
        description = Description(
            layout,
            plan.classes or sorted(set(labels), key=get_natural_sort_key),
            float(np.median(frame_rates)) if all(frame_rates) else None,
            plan.guessed - {"layout"} if options.layout else plan.guessed,
            plan.problems,
            plan.notes,
            plan.has_official_splits,
            holdout if plan.needs_holdout else None,
            estimator=pose_model.identity if pose_model else None,
        )
        writer.write_metadata(description, splits, [record.metadata for record in records])
    return notes + plan.notes


def _iterate_input_files(sources: Sequence[Source]) -> Iterator[Path | None]:
    """Yield each file once; of a directory of frame files, the first."""
    paths = (source.path.joinpath(*source.frame_files[:1]) for source in sources)
    yield from dict.fromkeys(chain(paths, (source.label_path for source in sources)))


def _select_fps(options: ConversionOptions, entry: Entry, recording: Recording) -> float | None:
    """A recording's own rate, from the labels table or its file, overrides --fps."""
    if entry.fps:
        return entry.fps
    if options.fps and abs((recording.fps or options.fps) / options.fps - 1) <= FPS_TOLERANCE:
        return options.fps
    return recording.fps


def _label_clips(
    options: ConversionOptions, plan: Plan, entry: Entry, recording: Recording
) -> Iterator[tuple[Clip, ClipMetadata]]:
    name, fps = entry.source.name, _select_fps(options, entry, recording) or plan.fps
    metadata = ClipMetadata(entry.subject, entry.recording or infer_recording(name), fps)
    if entry.spans is None:
        for clip in recording.clips:
            yield replace(clip, label=entry.label or clip.label), metadata
        return
    timeline = Timeline(recording.frame_count, fps, recording.first_frame, recording.frame_step)
    spans = resolve_spans(entry.spans, name, timeline, plan.problems)
    if not options.window:
        person_count = len(recording.clips[0].keypoints)
        for span in entry.spans:
            if span.person >= person_count:
                raise InputError(
                    f"{span.location}: person {span.person} is out of range for {name}, whose "
                    f"people are 0 to {person_count - 1}; a performer's column is called subject"
                )
        plan.problems += describe_empty_spans(spans, name, recording.clips[0].keypoints)
        yield recording.clips[0], replace(metadata, spans=spans)
        return
    for clip in recording.clips:
        start = int(clip.name.removeprefix(name).removeprefix("@") or 0)
        if label := label_window(spans, start, start + clip.keypoints.shape[1]):
            yield replace(clip, label=label), metadata
        else:
            recording.notes.append("skipped windows that lie only partly in a span")


def _iterate_notes(options: ConversionOptions, entry: Entry, recording: Recording) -> Iterator[str]:
    yield from recording.notes
    if recording.has_dropped_people:
        yield f"kept the {options.people} most active people (--people keeps more)"
    if options.fps and not entry.fps and _select_fps(options, entry, recording) != options.fps:
        yield f"used the file's own frame rate, not --fps {options.fps:g}"
    if options.format in ("mediapipe", "yolo") and not (options.size or entry.image_size):
        keypoints = recording.clips[0].keypoints
        sample = keypoints[:, :: keypoints.shape[1] // 20 + 1]
        if infer_units(sample, recording.layout.dims) == "normalized":
            yield "coordinates of 0 to 1 distort the aspect ratio; --size WxH restores it"


def _summarize_notes(names_by_note: dict[str, list[str]]) -> list[str]:
    """Return one line for each kind of note, which is the text before its colon. Few distinct
    details are all shown, as they name columns."""
    names_by_kind: dict[str, dict[str, list[str]]] = {}
    for note, names in names_by_note.items():
        names_by_kind.setdefault(note.partition(": ")[0], {})[note] = names
    lines = []
    for kind, notes in names_by_kind.items():
        if len(notes) > MAX_NOTES_OF_A_KIND:
            notes = {kind: list(dict.fromkeys(chain.from_iterable(notes.values())))}
        lines += [
            f"{note} [{format_count(len(names), 'recording')}: {format_examples(names)}]"
            for note, names in notes.items()
        ]
    return lines


def _validate_options(options: ConversionOptions) -> None:
    if options.out.resolve() == options.source.resolve():
        raise InputError(f"{options.out}: --out is the source itself")
    if options.stride and not options.window:
        raise InputError("--stride needs --window")
    if options.format == "video":
        for name in ("layout", "dims", "size", "fps"):
            if getattr(options, name):
                raise InputError(f"--{name} does not apply to videos")
    elif options.pose_model:
        raise InputError(f"--pose-model requires the format video, got {options.format}")
    if options.ntu60 and options.format != "ntu":
        raise InputError(f"--ntu60 requires the format ntu, got {options.format}")
    if options.seed < 0 or not (options.fps is None or 0 < options.fps < 1e6):
        raise InputError(
            f"--fps must be in (0, 1e6) and --seed >= 0, got {options.fps}, {options.seed}"
        )
    if not 0 < options.test_share < 1:
        raise InputError(f"--test-share must be in (0, 1), got {options.test_share}")


def _build_plan(options: ConversionOptions, sources: Sequence[Source]) -> Plan:
    is_single_pickle = options.format == "pickle" and options.source.is_file()
    if options.format == "kinetics":
        plan = protocols.build_kinetics_plan(sources, options.labels)
    elif options.labels:
        plan = build_custom_plan(
            sources,
            options.labels,
            has_embedded_labels=options.format in ("pickle", "ucla"),
            class_level=options.class_level,
        )
    elif options.format == "ntu":
        plan = protocols.build_ntu_plan(sources, options.ntu60)
    elif options.format == "ucla":
        plan = protocols.build_ucla_plan(sources)
    elif options.format == "sbu":
        plan = protocols.build_sbu_plan(sources)
    elif is_single_pickle:
        plan = protocols.build_pickle_plan(sources, read_annotations(options.source))
    else:
        plan = build_custom_plan(
            sources,
            None,
            has_embedded_labels=options.format == "pickle",
            class_level=options.class_level,
        )
    if options.window and plan.has_spans:
        plan.classes = None  # idle windows add a class
    if not plan.entries:
        cause = plan.problems[-1].removeprefix("skipped ") if plan.problems else None
        raise InputError(cause or f"{options.source}: no recording is selected for conversion")
    return plan


def _try_read_recording(format: str, options: ReadOptions, entry: Entry) -> Recording | str:
    """Return the recording without its empty clips, or an error message."""
    source = entry.source
    if entry.image_size:
        options = replace(options, image_size=entry.image_size)
    try:
        recording = read_recording(format, source, options)
    except InputError as error:
        return str(error)
    if entry.spans is not None and not options.window:  # its minutes and missed spans count
        return recording
    dims = recording.layout.dims
    recording.clips = [
        clip for clip in recording.clips if find_valid_joints(clip.keypoints, dims).any()
    ]
    return recording if recording.clips else f"{source}: no valid pose in any frame"


def _iterate_valid_recordings(
    options: ConversionOptions, plan: Plan, read_options: ReadOptions
) -> Iterator[tuple[Entry, Recording]]:
    """Yield the valid recordings and add the rest to `plan.problems`. Fail if most are invalid."""
    sources = [entry.source for entry in plan.entries]
    results = map_in_parallel(
        partial(_try_read_recording, options.format, read_options), plan.entries, options.jobs
    )
    sampled_results: list[Recording | str] = []
    layout_counts: Counter[str] = Counter()
    examples: dict[str, Recording] = {}
    for result in results:
        sampled_results.append(result)
        if isinstance(result, Recording) and result.clips[0].keypoints.any():
            layout_counts[_describe_layout(result)] += 1
            examples[_describe_layout(result)] = result
        if layout_counts.total() == LAYOUT_SAMPLE_COUNT:
            break
    majority_layout = layout_counts.most_common(1)[0][0] if layout_counts else None
    errors: list[str] = []
    source_by_name: dict[str, Source] = {}
    pairs = zip(plan.entries, chain(sampled_results, results), strict=True)
    for entry, result in track_progress(pairs, "Converting", len(sources)):
        source = entry.source
        if isinstance(result, Recording) and not result.clips[0].keypoints.any():
            result = _adapt_empty_recording(source, result, examples.get(majority_layout or ""))
        if isinstance(result, str):
            errors.append(result)
        elif _describe_layout(result) != majority_layout:
            errors.append(
                f"{source}: it has {_describe_layout(result)}, where the others have "
                f"{majority_layout}"
            )
        elif not (plan.has_spans or entry.label or result.clips[0].label):
            errors.append(f"{source}: it has no label; give --labels")
        elif source_by_name.setdefault(source.name, source) is not source:
            errors.append(f"{source}: {source_by_name[source.name]} has the same name")
        else:
            plan.problems += result.problems
            yield entry, result
    if 2 * len(errors) > len(sources):
        failure_summary = (
            f" ({len(errors):,} of {len(sources):,} recordings failed)" if errors[1:] else ""
        )
        raise InputError(errors[0] + failure_summary)
    plan.problems += [f"skipped {error}" for error in errors]


def _adapt_empty_recording(
    source: Source, recording: Recording, example: Recording | None
) -> Recording | str:
    """A recording with no pose shows no layout, so it takes that of `example`."""
    message = f"{source}: no valid pose in any frame"
    if example is None:
        return message
    (clip,) = recording.clips
    shape = (1, clip.keypoints.shape[1], *example.clips[0].keypoints.shape[2:])
    clip.keypoints, recording.layout = np.zeros(shape, np.float32), example.layout
    recording.problems.append(f"{message}; it is kept, and its spans count as missed")
    return recording


def _describe_layout(recording: Recording) -> str:
    return recording.layout.describe(recording.clips[0].keypoints.shape[3])


def _build_splits(
    options: ConversionOptions, plan: Plan, clips: Sequence[ClipRecord], holdout: dict[str, float]
) -> dict[str, list[str]]:
    if not any(clip.entry.subject for clip in clips):
        assign_inferred_subjects(clips)
    if plan.needs_holdout:
        return build_automatic_splits(plan, clips, options.out, holdout)
    splits = build_stated_splits(plan, clips)
    if mismatched_splits := [
        name for name, size in plan.published_sizes.items() if len(splits[name]) != size
    ]:
        sizes = (
            f"{name} has {len(splits[name]):,}, not {plan.published_sizes[name]:,}"
            for name in mismatched_splits
        )
        lacks_skip_list = options.format == "ntu" and not options.skip
        hint = ". Give the authors' list of faulty clips as --skip" if lacks_skip_list else ""
        plan.problems.insert(
            0,
            "the splits are not the published ones, so results are not comparable: "
            f"{'; '.join(sizes)}{hint}",
        )
    return splits
