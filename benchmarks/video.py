"""The figures of docs/video.md. Every mmskel step is a command, with $MMSKEL_POSE_MODEL.

python benchmarks/video.py estimate VIDEOS WORK --mediapipe-python PYTHON
python benchmarks/video.py falls VIDEOS WORK [--seeds 0 1 2]
python benchmarks/video.py watch VIDEOS WORK [--seconds 3600]     (after falls)

VIDEOS has a spans table, labels.csv, with a subject column. PYTHON has the mediapipe package.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import av
import numpy as np
import pandas as pd

from mmskel_plugin.video.decoding import VideoReader
from mmskel_plugin.video.estimator import PoseModel
from mmskel_plugin.video.extraction import estimate_videos
from mmskel_plugin.video.poses import VideoPoses

MMSKEL = [sys.executable, "-c", "import sys, mmskel_command; sys.exit(mmskel_command.main())"]
SHOULDERS, HIPS = [11, 12], [23, 24]


def run_command(*arguments):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def get_child_cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def time_command(name, *arguments):
    cpu_seconds, start_time = get_child_cpu_seconds(), time.perf_counter()
    run_command(*arguments)
    print(
        f"{name}: {time.perf_counter() - start_time:.1f} s elapsed, "
        f"{get_child_cpu_seconds() - cpu_seconds:.1f} s of CPU, load {os.getloadavg()[0]:.1f}"
    )


def compare_with_mediapipe(args):
    paths, pose_model = sorted(args.videos.rglob("*.mp4")), PoseModel.resolve()
    cache, reference_path = args.work / "data.poses", args.work / "mediapipe.npz"
    shutil.rmtree(cache, ignore_errors=True)
    options = "--labels", args.videos / "labels.csv", "--out", args.work / "data"
    time_command("convert video", *MMSKEL, "convert", "video", args.videos, *options)
    loop = "unshare", "-n", args.mediapipe_python, Path(__file__).with_name("mediapipe_loop.py")
    time_command("MediaPipe loop", *loop, pose_model.path, reference_path, *paths)
    cache_files, errors, counts = estimate_videos(paths, pose_model, cache), [], np.zeros(4, int)
    for path, reference in zip(paths, np.load(reference_path).values(), strict=True):
        video = VideoPoses.read_file(cache_files[path])
        frames, first_rows, pose_counts = np.unique(
            video.frames, return_index=True, return_counts=True
        )
        has_reference = reference.any((1, 2))
        counts += len(reference), has_reference.sum(), len(frames), (pose_counts > 1).sum()
        expected = reference[frames[has_reference[frames]], :, :2]
        actual = video.poses[first_rows[has_reference[frames]], :, :2]
        torsos = np.linalg.norm(expected[:, SHOULDERS].mean(1) - expected[:, HIPS].mean(1), axis=1)
        errors.append(np.linalg.norm(actual - expected, axis=2) / torsos[:, None])
    print("{} frames; a person in {} (MediaPipe), {} (mmskel); several in {}".format(*counts))
    median, high = np.percentile(np.concatenate(errors), [50, 90])
    print(f"Joint distance, in torso lengths: median {median:.2%}, 90th percentile {high:.1%}")


def evaluate_by_subject(args):
    labels = pd.read_csv(args.videos / "labels.csv", dtype=str)
    data, table = args.work / "data", args.work / "labels.csv"
    for seed in args.seeds:
        metrics = {}
        for subject in labels["subject"].unique():
            splits = np.where(labels["subject"] == subject, "test", "train")
            labels.assign(split=splits).to_csv(table, index=False)
            model = args.work / "models" / f"{subject}_{seed}"
            run_command(*MMSKEL, "convert", "video", args.videos, "--labels", table, "--out", data)
            run_command(*MMSKEL, "train", "--data", data, "--work-dir", model, "--seed", seed)
            metrics[subject] = json.loads(run_command(*MMSKEL, "test", model, "--json"))
        results = pd.DataFrame(metrics).T[["events", "detected_events", "false_alarms", "minutes"]]
        results.loc[f"All, seed {seed}"] = results.sum()
        print(results, flush=True)


def write_looped_video(source_path, output_path, seconds):
    """Encode the source once at 720p and 30 fps, and repeat its packets."""
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        stream = output.add_stream("libx264", 30, {"preset": "veryfast", "bf": "0"})
        stream.cctx.width, stream.cctx.height = 1280, 720
        packets = []
        for index, frame in enumerate(source.decode(video=0)):
            picture = av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"), "rgb24")
            picture.pts = index
            packets += stream.encode(picture)
        packets += stream.encode()
        for index in range(30 * seconds):
            original = packets[index % len(packets)]
            packet = av.Packet(bytes(original))
            packet.stream, packet.time_base = stream, stream.cctx.time_base
            packet.pts, packet.dts, packet.duration = index, index, 1
            packet.is_keyframe = original.is_keyframe
            output.mux(packet)


def measure_frame_cost(model, path, frame_count=570):
    """Print the CPU time of watch's stages with no frame dropped, which needs no idle core."""
    from mmskel_plugin import Predictor  # slow to import

    estimator = PoseModel.resolve().create_estimator()
    stream = Predictor.load(model, check=False).stream(estimator.layout, fps=30)
    times = [time.process_time()]
    with VideoReader(path) as reader:
        for frame in islice(reader, frame_count):
            image = reader.convert_to_image(frame)
            times.append(time.process_time())
            poses = estimator.estimate_poses(image, frame.timestamp)
            times.append(time.process_time())
            stream.push(poses)
            times.append(time.process_time())
    milliseconds = 1000 * np.diff(times).reshape(-1, 3).mean(0)
    print("CPU ms a frame: decoding {:.1f}, poses {:.1f}, labels {:.1f}".format(*milliseconds))


def measure_watch(args):
    path, model = args.work / "720p.mp4", min((args.work / "models").iterdir())
    write_looped_video(args.videos / args.watch_video, path, args.seconds)
    measure_frame_cost(model, path)
    with subprocess.Popen(
        [*MMSKEL, "watch", model, path],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        if not any(line.startswith("Watching") for line in process.stderr):
            sys.exit("mmskel watch failed")
        megabytes = []
        for _ in range(9):
            time.sleep(args.seconds / 10)
            page_count = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            megabytes.append(round(page_count * resource.getpagesize() / 1e6, 1))
        print(process.stderr.read(), end="")
    print(f"Resident MB at each tenth: {megabytes}; load {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    commands = {
        "estimate": compare_with_mediapipe,
        "falls": evaluate_by_subject,
        "watch": measure_watch,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("videos", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--mediapipe-python")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--seconds", type=int, default=3600)
    parser.add_argument("--watch-video", default="Subject 3/Fall/01.mp4")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    commands[args.command](args)
