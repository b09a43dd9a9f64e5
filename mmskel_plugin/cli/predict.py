"""mmskel predict."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np

from mmskel_plugin.cli.convert import add_pose_model_argument, parse_image_size, parse_positive_int
from mmskel_plugin.cli.startup import freeze_imported_objects
from mmskel_plugin.errors import InputError
from mmskel_plugin.files import check_output, write_atomically, write_csv
from mmskel_plugin.formats.catalog import FORMATS
from mmskel_plugin.formats.clips import ReadOptions, iterate_detections
from mmskel_plugin.formats.joints import load_layout
from mmskel_plugin.formats.video import VideoSource
from mmskel_plugin.inference.predictor import Predictor
from mmskel_plugin.inference.results import Result
from mmskel_plugin.inference.segments import Segment, find_segments
from mmskel_plugin.inference.video import VideoInput
from mmskel_plugin.progress import track_progress
from mmskel_plugin.skeleton.detections import Detections

Clips = Iterator[tuple[str, Detections, VideoInput | None]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("model", help="a checkpoint, a work directory or an ONNX file")
    add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files or directories")
    add_argument("--format", choices=FORMATS, help="as for convert (default: from the files)")
    add_argument(
        "--layout",
        metavar="NAME|FILE",
        help="the input's layout, if its files name none (default: the model's)",
    )
    add_argument(
        "--size", type=parse_image_size, metavar="WxH", help="image size, to scale 0-1 coordinates"
    )
    add_argument(
        "--axes", metavar="AXES", help="the input's axes for x, y and z, such as yx or xz-y"
    )
    add_argument(
        "--no-check", action="store_true", help="do not compare the input with the training data"
    )
    add_argument("--device", default="cpu", help="such as cuda (default: cpu)")
    add_argument("--json", action="store_true", help="print JSON")
    add_pose_model_argument(parser)
    add_argument(
        "--draw", type=Path, metavar="FILE.mp4", help="write the input video with the results"
    )
    add_argument = parser.add_argument_group("long recordings").add_argument
    add_argument("--segments", action="store_true", help="label time ranges for each person")
    add_argument(
        "--out", type=Path, metavar="FILE", help="a .csv or .json; also writes a .png timeline"
    )
    add_argument(
        "--window",
        type=parse_positive_int,
        metavar="FRAMES",
        help="default: the median training clip length",
    )
    add_argument("--fps", type=float, help="the frame rate, if it is not the training data's")
    add_argument(
        "--threshold",
        type=float,
        help="minimum score (default: a frame model's own, or 0.4)",
    )


def run(args: argparse.Namespace) -> int:
    if args.out and args.out.suffix.lower() not in (".csv", ".json"):
        raise InputError(f"{args.out}: --out requires a .csv or .json file name")
    for path in (args.out, args.out.with_suffix(".png")) if args.out else ():
        check_output(path, [args.model if Path(args.model).is_file() else None, args.layout])
    if args.draw:
        _validate_draw_arguments(args)
    with freeze_imported_objects(bool(args.modules)):
        predictor = Predictor.load(args.model, args.device, check=not args.no_check)
    args.segments |= predictor.model.settings is not None  # a frame model labels time ranges
    if args.out and not args.segments:
        raise InputError("--out requires --segments")
    problems: list[str] = []
    clips = _read_inputs(args, predictor, problems)
    (_segment_clips if args.segments else _label_clips)(args, predictor, clips)
    if args.draw and not problems:
        print(f"Wrote {args.draw}.", file=sys.stderr)
    for problem in problems:
        print(f"mmskel predict: {problem}", file=sys.stderr)
    return 1 if problems else 0


def _validate_draw_arguments(args: argparse.Namespace) -> None:
    path, *other_paths = args.inputs
    if other_paths or path.is_dir() or path.suffix.lower() not in FORMATS["video"].suffixes:
        raise InputError("--draw requires exactly one INPUT, a video file")
    if args.draw.suffix.lower() != ".mp4" or args.draw.is_dir():
        raise InputError(f"{args.draw}: --draw requires the name of an .mp4 file")
    check_output(args.draw, [path])


def _read_inputs(args: argparse.Namespace, predictor: Predictor, problems: list[str]) -> Clips:
    options = ReadOptions(
        load_layout(args.layout) if args.layout else None,
        image_size=args.size,
        fallback_layout=predictor.card.layout,
        axes=args.axes,
        pose_model=args.pose_model,
        expected_estimator=predictor.card.estimator,
        is_uncut=args.segments,
    )
    for path in args.inputs:
        check_output(args.out, [path] if path.is_file() else [])
        for source, detections in iterate_detections(path, args.format, options, problems.append):
            check_output(args.out, [source.path] if source.path.is_file() else [])
            name = str(path / source.name) if path.is_dir() else str(path)
            if path.suffix.lower() in FORMATS["pickle"].suffixes:
                name = source.name
            elif source.entry_index is not None and not path.is_dir():
                name += "/" + source.name.partition("/")[2]
            is_video = isinstance(source, VideoSource)
            # The training data's own estimator has no joint order, axes or units to correct.
            is_trusted = is_video and predictor.card.estimator
            adapter = Predictor(predictor.model, check=False) if is_trusted else predictor
            try:
                adapted = adapter.adapt_detections(detections, not args.axes)[0]
            except InputError as error:
                problems.append(f"{name}: {error}")
                continue
            video = VideoInput.from_source(source, detections, adapted) if is_video else None
            yield name, adapted, video


def _print_notes(name: str, notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {name}: {note}", file=sys.stderr)


def _label_clips(args: argparse.Namespace, predictor: Predictor, clips: Clips) -> None:
    named_clips, clips_to_score = tee(track_progress(clips, "Labelling"))
    results = predictor.label_detections(detections for _, detections, _ in clips_to_score)
    rows = []
    for (name, detections, video), result in zip(named_clips, results, strict=True):
        _print_notes(name, result.notes)
        if args.json:
            rows.append({"input": name, **_describe_result(result, predictor.classes)})
        elif len(result.people) > 1:
            for person in result.people:
                print(
                    f"{name}, person {person.person}: {_format_result(person, predictor.classes)}"
                )
        else:
            print(f"{name}: {_format_result(result, predictor.classes)}")
        if video and args.draw:
            segments = [
                Segment(0, detections.frame_count, item.person, item.label, item.score)
                for item in result.people or [result]
            ]
            video.draw_segments(args.draw, segments)
    if args.json:
        print(json.dumps(rows))


def _describe_result(result: Result, classes: list[str]) -> dict[str, Any]:
    scores = dict(zip(classes, result.scores.tolist(), strict=True))
    row: dict[str, Any] = {"label": result.label, "scores": scores}
    if len(result.people) > 1:
        row["people"] = [
            {"person": person.person, **_describe_result(person, classes)}
            for person in result.people
        ]
    if result.notes:
        row["notes"] = result.notes
    return row


def _format_result(result: Result, classes: list[str]) -> str:
    top_indices = np.argsort(-result.scores)[:3]
    top_classes = (f"{classes[index]} {result.scores[index]:.0%}" for index in top_indices)
    return ", ".join(top_classes) if result.scores.any() else result.label


def _segment_clips(args: argparse.Namespace, predictor: Predictor, clips: Clips) -> None:
    rows: list[dict[str, Any]] = []
    for name, detections, video in clips:
        _print_notes(name, detections.notes)
        segments = find_segments(predictor, detections, args.window, args.fps, args.threshold)
        if not (segments or args.json or args.out):
            print(f"{name}: no segments")
        rows += [
            {"input": name, **asdict(segment), **(video.describe_range(segment) if video else {})}
            for segment in segments
        ]
        if video and args.draw:
            video.draw_segments(args.draw, segments)
    if args.out:
        _write_segments(args.out, rows)
    if args.json:
        print(json.dumps(rows))
    elif args.out:
        print(f"Wrote {len(rows)} segments to {args.out} and {args.out.with_suffix('.png')}.")
    else:
        for row in rows:
            person_suffix = "" if row["person"] is None else f", person {row['person']}"
            frames = "frames {start} to {end}".format(**row)
            if "start_seconds" in row:
                frames += " ({start_seconds:.1f} to {end_seconds:.1f} s)".format(**row)
            print(f"{row['input']}: {frames}{person_suffix}: {row['label']} {row['score']:.0%}")


def _write_segments(output_path: Path, rows: list[dict[str, Any]]) -> None:
    from mmskel_plugin.inference.timeline import draw_timeline

    draw_timeline(rows, output_path.with_suffix(".png"))
    if output_path.suffix.lower() == ".csv":
        write_csv(output_path, ["input", "start", "end", "person", "label", "score"], rows)
    else:
        with write_atomically(output_path) as path:
            path.write_text(json.dumps(rows, indent=1), encoding="utf-8")
