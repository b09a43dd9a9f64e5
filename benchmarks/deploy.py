"""Using a trained model: agreement, long recordings, latency and stream streams, on one thread.

python benchmarks/deploy.py agree MODEL MODEL.onnx
python benchmarks/deploy.py segments MODEL [--split test]
python benchmarks/deploy.py latency FILE.onnx...     (models of NTU configs)
python benchmarks/deploy.py stream MODEL [--frames 100000 --people 1]
"""

import argparse
import os
import resource
import tempfile
import time
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import torch
from ntu_clips import generate_ntu_clips

from mmskel_plugin import Predictor
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.engine.checkpoints import Checkpoint
from mmskel_plugin.evaluation import cost
from mmskel_plugin.evaluation.testing import build_test_config, run_test
from mmskel_plugin.inference.onnx_model import OnnxModel
from mmskel_plugin.inference.segments import find_segments
from mmskel_plugin.skeleton.layouts import LAYOUTS


def load_split(model: str, split: str | None) -> tuple[list[np.ndarray], np.ndarray]:
    dataset = Checkpoint.open(model).description["test_dataset"]
    store = open_data(dataset["ann_file"])
    indices = store.split(split or dataset["split"])
    return [store[index].keypoints for index in indices], store.index["label"][indices]


def measure_agreement(args: argparse.Namespace) -> None:
    model, exported = args.paths
    tested = run_test(build_test_config(Checkpoint.open(model)))[1].scores
    clips, _ = load_split(model, None)
    for name, predictor in (
        ("Predictor", Predictor.load(model)),
        ("ONNX", Predictor(OnnxModel(exported, 1))),
    ):
        scores = np.array([result.scores for result in predictor.predict(clips)])
        print(f"{name}: within {abs(scores - tested).max():.1e} of the test on {len(clips)} clips")


def find_runs(labels: np.ndarray) -> list[tuple[int, int, int]]:
    predicted, start = [], 0
    for label, frames in groupby(labels):
        end = start + len(list(frames))
        predicted += [(label, start, end)] if label >= 0 else []
        start = end
    return predicted


def compute_segmental_f1(truth: np.ndarray, predicted: np.ndarray, overlap: float) -> float:
    """Lea et al. 2017: a predicted run counts if it overlaps an unmatched true run."""
    true_runs, predicted_runs, matched = find_runs(truth), find_runs(predicted), set()
    for label, start, end in predicted_runs:
        overlaps = [
            (label == other) * (min(end, b) - max(start, a)) / (max(end, b) - min(start, a))
            for other, a, b in true_runs
        ]
        if max(overlaps) >= overlap:
            matched.add(np.argmax(overlaps))
    return 2 * len(matched) / (len(true_runs) + len(predicted_runs))


def measure_segments(args: argparse.Namespace) -> None:
    """The split's clips in random order, end to end. An unlabelled frame counts as wrong."""
    predictor, (clips, labels) = (
        Predictor.load(args.paths[0], check=False),
        load_split(args.paths[0], args.split),
    )
    order = np.random.default_rng(0).permutation(len(clips))
    recording = np.concatenate([clips[n] for n in order], 1)
    truth = np.concatenate([np.full(clips[n].shape[1], labels[n]) for n in order])

    labellings = {}
    for name, at_cuts in (("--segments", True), ("--segments, blind to cuts", False)):
        start, predicted = time.process_time(), np.full(len(truth), -1)
        for segment in find_segments(predictor, recording, at_cuts=at_cuts):
            predicted[segment.start : segment.end] = predictor.classes.index(segment.label)
        labellings[name] = predicted
        print(f"{name}: {len(truth)} frames in {time.process_time() - start:.0f} s")
    half, step = predictor.card.frames // 2, 4
    windows = [
        recording[:, max(0, at - half) : at + half]
        for at in range(step // 2, len(truth) + step, step)
    ]
    plain = np.repeat([result.scores.argmax() for result in predictor.predict(windows)], step)
    for name, predicted in (labellings | {"sliding window": plain[: len(truth)]}).items():
        f1 = ", ".join(
            f"F1@{o:.0%} {compute_segmental_f1(truth, predicted, o):.1%}" for o in (0.1, 0.25, 0.5)
        )
        print(f"{name}: {(predicted == truth).mean():.1%} of frames, {f1}")


def measure_latency(args: argparse.Namespace) -> None:
    stock = cost.BenchmarkModel(
        cost.build_stock_config("STGCN++", LAYOUTS["nturgb+d"], 3, 60)
    ).model
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as directory:
        network = torch.nn.Sequential(stock.backbone, stock.cls_head).eval()
        example = (torch.randn(1, 2, 100, 25, 3),)
        torch.onnx.export(
            network, example, f"{directory}/stock.onnx", input_names=["x"], verbose=False
        )
        session = onnxruntime.InferenceSession(f"{directory}/stock.onnx", options)
    models = {
        "STGCN++": lambda clips: session.run(None, {"x": cost.format_stock_input(clips[0])[None]})
    }
    models |= {Path(path).name: OnnxModel(path, 1) for path in args.paths}
    times: dict[str, list[float]] = {name: [] for name in models}
    clips = list(islice(generate_ntu_clips(seed=1), 103))
    for clip in clips:
        for name, model in models.items():
            start = time.perf_counter()
            model([clip])
            times[name].append(1e3 * (time.perf_counter() - start))
    frames = [clip.shape[0] * clip.shape[1] for clip in clips[3:]]
    for average in (np.median, np.mean):
        print(f"{average.__name__} of 100 clips, {average(frames):.0f} live frames:")
        for name, values in times.items():
            ratio = average(times["STGCN++"][3:]) / average(values[3:])
            print(f"  {name:16} {average(values[3:]):6.1f} ms {ratio:5.2f} x")


def measure_stream(args: argparse.Namespace) -> None:
    path = args.paths[0]
    predictor = Predictor(OnnxModel(path, 1)) if path.endswith(".onnx") else Predictor.load(path)
    stream, random = predictor.stream(fps=30, every=15, per_person=True), np.random.default_rng(0)
    shape = (args.people, len(predictor.card.layout.joints), predictor.card.channels)
    poses = random.uniform(1, 2, shape) + 5 * np.arange(args.people)[:, None, None]
    print(f"{args.people} people, a window of {stream.window} frames, labelled twice a second")
    for tenth in range(10):
        start = time.process_time()
        for _ in range(args.frames // 10):
            stream.push(random.permutation(poses + random.normal(0, 0.01, shape)))
        share = (time.process_time() - start) / (args.frames // 10 / 30)
        if tenth in (1, 9):
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"  tenth {tenth + 1}: {share:.1%} of real time, peak memory {memory:.0f} MB")


if __name__ == "__main__":
    commands = {
        "agree": measure_agreement,
        "segments": measure_segments,
        "latency": measure_latency,
        "stream": measure_stream,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--split")
    parser.add_argument("--frames", type=int, default=900)
    parser.add_argument("--people", type=int, default=10)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    commands[arguments.command](arguments)
