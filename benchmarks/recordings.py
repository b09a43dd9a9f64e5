"""The frame model's accuracy and cost. Finished trainings are not repeated.

python benchmarks/recordings.py accuracy data/recordings/* --seeds 0 1 2
python benchmarks/recordings.py accuracy data/recordings/* --seeds 0 --splits quarter_train test
python benchmarks/recordings.py stream MODEL DATA --people 10 --frames 1000000
python benchmarks/recordings.py segments MODEL DATA --hours 1 10

benchmarks/recording_data.py writes the stores. Times are CPU seconds, of one thread.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from mmskel_plugin import Predictor
from mmskel_plugin.datasets.store import Store, open_data
from mmskel_plugin.segmentation.actions import Action
from mmskel_plugin.segmentation.metrics import Comparison, compute_metrics

FPS = 30
COLUMNS = "f1_50 live_f1_50 start_f1_50 f1_10 frames idle event_recall false_alarms_per_minute"
COLUMNS += " delay_seconds threshold cpu_seconds"


def run_command(*arguments: object) -> tuple[str, float]:
    """Return the standard output and the CPU time of a whole `mmskel` command."""
    start = os.times()
    command = [sys.executable, "-c", "import mmskel_command; exit(mmskel_command.main())"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output([*command, *map(str, arguments)], text=True, env=environment)
    return output, sum(os.times()[2:4]) - sum(start[2:4])


def compare_actions(store: Store, clip_index: int, actions: list[Action]) -> Comparison:
    spans = store.get_spans(clip_index)
    rows = np.stack([spans["start"], spans["end"], spans["label"]], 1)
    return Comparison(rows, actions, int(store.index["frames"][clip_index]), store.fps or FPS)


def measure_events(predictor: Predictor, store: Store, split: str) -> dict[str, dict]:
    """Return the metrics of a stream's events, with the labels of the starts and of the ends."""
    comparisons = defaultdict(list)
    for clip_index in store.split(split):
        stream, starts, actions = predictor.stream(), {}, defaultdict(list)
        frames = store[clip_index].keypoints.swapaxes(0, 1)
        for frame_index, output in enumerate([*map(stream.push, frames), stream.finish()]):
            for event in output.events:
                if event.kind == "start":
                    starts[event.person] = event.label, frame_index
                elif event.kind == "end":
                    start_label, report_frame = starts.pop(event.person)
                    for kind, label in (("start", start_label), ("end", event.label)):
                        fields = store.classes.index(label), event.person, event.score, report_frame
                        actions[kind].append(Action(event.start, event.frame, *fields))
        for kind in ("start", "end"):
            comparisons[kind].append(compare_actions(store, clip_index, actions[kind]))
    return {kind: compute_metrics(items) for kind, items in comparisons.items()}


def measure_seed(args: argparse.Namespace, path: Path, seed: int) -> dict[str, float]:
    directory = args.work_dir / f"{path.name}_{args.splits[0]}_{seed}"
    if not (result_path := directory / "result.json").exists():
        flags = ["--data", path, "--splits", *args.splits, "--seed", seed, "--work-dir", directory]
        seconds = run_command("train", *flags)[1]
        metrics = json.loads(run_command("test", directory, "--json")[0])
        live = measure_events(Predictor.load(directory), open_data(path), args.splits[1])
        metrics |= {"live_f1_50": live["end"]["f1_50"], "start_f1_50": live["start"]["f1_50"]}
        metrics |= {"delay_seconds": live["end"]["delay_seconds"], "cpu_seconds": seconds}
        result_path.write_text(json.dumps(metrics))
    return json.loads(result_path.read_text())


def measure_accuracy(args: argparse.Namespace) -> None:
    for path in args.data:
        results = [measure_seed(args, path, seed) for seed in args.seeds]
        print(f"{path.name}, trained on {args.splits[0]}:")
        for column in COLUMNS.split():
            values = np.array([result[column] for result in results])
            print(f"  {column}: {values.mean():.3f} {values.round(3)}", flush=True)


def load_frames(path: Path) -> np.ndarray:
    """Return the first training recording, then its reverse, so that it repeats without a cut."""
    store = open_data(path)
    frames = store[store.split("train")[0]].keypoints[0]
    return np.concatenate([frames, frames[::-1]])


def measure_stream(args: argparse.Namespace) -> None:
    stream, frames = Predictor.load(args.model).stream(fps=FPS), load_frames(args.data)
    people = np.arange(args.people)
    offsets = (people[:, None, None] * np.ptp(frames) * np.eye(frames.shape[2])[0]).astype("f4")
    for part in np.array_split(np.arange(args.frames), 5):
        start, event_count = time.process_time(), 0
        for index in part:
            event_count += len(
                stream.push(frames[(index + 37 * people) % len(frames)] + offsets).events
            )
        seconds = (time.process_time() - start) / len(part)
        peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{part[-1] + 1:,} frames: {1000 * seconds:.2f} ms a frame, {seconds * FPS:.1%} of a "
            f"core, peak memory {peak_megabytes:.0f} MB, {event_count} events",
            flush=True,
        )


def measure_segments(args: argparse.Namespace) -> None:
    frames = load_frames(args.data)
    for hours in args.hours:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "recording.npy"
            np.save(path, frames[np.arange(round(hours * 3600 * FPS)) % len(frames)])
            flags = ["--segments", "--json", "--fps", FPS]
            output, seconds = run_command("predict", args.model, path, *flags)
        print(f"{hours} hours: {seconds:.1f} s, {len(json.loads(output)):,} segments", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for function in (measure_accuracy, measure_stream, measure_segments):
        name = function.__name__.removeprefix("measure_")
        parsers[name] = commands.add_parser(name)
        parsers[name].set_defaults(function=function)
        if name != "accuracy":
            parsers[name].add_argument("model")
        parsers[name].add_argument("data", type=Path, nargs="+" if name == "accuracy" else None)
    parsers["accuracy"].add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parsers["accuracy"].add_argument("--splits", nargs=2, default=["train", "test"])
    parsers["accuracy"].add_argument("--work-dir", type=Path, default="work_dirs/recordings")
    parsers["stream"].add_argument("--people", type=int, default=10)
    parsers["stream"].add_argument("--frames", type=int, default=1_000_000)
    parsers["segments"].add_argument("--hours", type=float, nargs="+", default=[1, 10])
    args = parser.parse_args()
    args.function(args)


if __name__ == "__main__":
    main()
