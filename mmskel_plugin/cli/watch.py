"""mmskel watch."""

import argparse
import json
import os
import signal
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

from mmskel_plugin.cli.convert import add_pose_model_argument
from mmskel_plugin.inference.predictor import Predictor
from mmskel_plugin.segmentation.events import Event
from mmskel_plugin.video.estimator import PoseModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument
    add_argument("model", help="a checkpoint, a work directory or an ONNX file")
    add_argument("source", metavar="SOURCE", help="a camera's index, such as 0, or a video file")
    add_pose_model_argument(parser)
    add_argument("--json", action="store_true", help="print each event as a line of JSON")


def run(args: argparse.Namespace) -> None:
    predictor = Predictor.load(args.model)
    pose_model = PoseModel.resolve(args.pose_model, predictor.card.estimator)
    predictor.check = not predictor.card.estimator  # its own estimator needs no correction
    # These require the video extra, which PoseModel.resolve checks for.
    from mmskel_plugin.video.extraction import MAX_THREADS_PER_VIDEO, estimate_frame
    from mmskel_plugin.video.live import LiveSource

    source = LiveSource(int(args.source) if args.source.isdecimal() else Path(args.source))
    half_core_count = max((os.process_cpu_count() or 1) // 2, 1)  # the rest decode and label
    estimator = pose_model.create_estimator(min(half_core_count, MAX_THREADS_PER_VIDEO))
    estimator.reset_state()
    stream = predictor.stream(estimator.layout, fps=source.fps)
    previous_handlers = {
        number: signal.signal(number, lambda *_: source.request_stop())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    has_person, previous_showwarning = False, warnings.showwarning
    warnings.showwarning = _print_warning
    try:
        print(f"Watching {args.source}. Press Ctrl-C to stop.", file=sys.stderr)
        for timestamp, image in source:
            poses = estimate_frame(estimator, image, timestamp)
            has_person |= len(poses) > 0
            output = stream.push(poses, frame_index=round(timestamp * source.fps))
            _print_events(output.events, source.fps, args.json)
    finally:
        warnings.showwarning = previous_showwarning
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        _print_events(stream.finish().events, source.fps, args.json)
    if not has_person:
        print("No person was detected.", file=sys.stderr)
    print(
        f"Dropped {source.dropped_frame_count:,} of {source.frame_count:,} frames.", file=sys.stderr
    )


def _print_warning(message: Warning | str, *location: object, **options: object) -> None:
    print(f"Note: {message}", file=sys.stderr)


def _print_events(events: Iterable[Event], fps: float, as_json: bool) -> None:
    for event in events:
        seconds = round(event.frame / fps, 2)
        if as_json:
            fields = {"event": event.kind, "seconds": seconds, "label": event.label}
            line = json.dumps({**fields, "person": event.person, "score": event.score})
        else:
            person = "" if event.person is None else f", person {event.person}"
            action = f" of {event.label} {event.score:.0%}" if event.label else ""
            line = f"{seconds:.2f} s{person}: {event.kind}{action}"
        print(line, flush=True)
