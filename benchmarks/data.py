"""Measure the time and memory of data conversion and loading. Linux only.

    python benchmarks/data.py ntu SKELETON_DIRECTORY
    python benchmarks/data.py scaling [--clips 50000]
    python benchmarks/data.py kinetics CLIP.json [--clips 500]
    python benchmarks/data.py train [--clips 260000]
    python benchmarks/data.py fuzz [--seconds 20]

Times are CPU seconds of all processes, start-up included, so other load changes them little.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import pickle
import random
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import mmskel_command  # noqa: F401 (first, so that the package does not import PyTorch)
from mmskel_plugin.datasets.store import open_data, write_data
from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.clips import read_clips
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import LAYOUTS

MMSKEL = Path(sys.executable).with_name("mmskel")


def get_private_megabytes(pid):
    """Anonymous memory of a process and its children. Pages that they share count once."""
    try:
        fields = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return int(fields[fields.index("Pss_Anon:") + 1]) / 1024 + sum(
            map(get_private_megabytes, children)
        )
    except OSError, ValueError:  # the process has exited
        return 0


def measure_command(*command):
    """Run a command and return (CPU seconds, peak private MB)."""
    before, peak = os.times(), 0
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, get_private_megabytes(process.pid))
            time.sleep(0.05)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode())
    return sum(os.times()[2:4]) - sum(before[2:4]), peak


def benchmark_ntu(args, temporary_directory):
    """Both tools on the same files, linked under new names until there are `--clips` of them."""
    files = sorted(args.source.resolve().rglob("*.skeleton"))
    for directory, count in (("one", 1), ("many", args.clips or 2000)):
        (temporary_directory / directory).mkdir()
        for clip_index, file in zip(range(count), itertools.cycle(files)):
            name = f"{file.stem[:12]}R{clip_index // len(files):03}{file.name[16:]}"
            if not (temporary_directory / directory / name).exists():
                (temporary_directory / directory / name).symlink_to(file)
            else:  # its other repetition has the name
                (temporary_directory / directory / f"{name[:13]}5{name[14:]}").symlink_to(file)
    (temporary_directory / "skip.txt").write_text("none\n")
    tools = Path(find_spec("mmaction").origin).parent / ".mim/tools/data/skeleton"
    stock = [sys.executable, tools / "gen_ntu_rgbd_raw.py", "--task", "ntu120", "--out-folder"]
    stock += [
        temporary_directory,
        "--ignored-sample-path",
        temporary_directory / "skip.txt",
        "--data-path",
    ]
    for name, command in {
        "gen_ntu_rgbd_raw.py": stock,
        "mmskel convert ntu": [MMSKEL, "convert", "ntu", "--out", temporary_directory / "out"],
    }.items():
        startup_seconds = measure_command(*command, temporary_directory / "one")[0]
        total = measure_command(*command, temporary_directory / "many")[0]
        milliseconds_per_file = 1000 * (total - startup_seconds) / (count - 1)
        print(
            f"{name}: {total:.1f} s for {count} files; {milliseconds_per_file:.2f} ms a "
            "file after start-up"
        )


def read_all_clips(store):
    start = time.process_time()
    for clip_index in np.random.default_rng(0).permutation(len(store)):
        store[clip_index]
    return time.process_time() - start, get_private_megabytes(os.getpid())


def open_and_read_clips(path):
    start = time.process_time()
    store = open_data(path)
    return time.process_time() - start, *read_all_clips(store)


def run_in_workers(method, count, function, argument):
    with multiprocessing.get_context(method).Pool(count) as pool:
        return pool.map(function, [argument] * count, chunksize=1)


def benchmark_scaling(args, temporary_directory):
    """Clips of 80 frames of 25 joints, in 20 classes."""
    rng = np.random.default_rng(0)
    max_count = args.clips or 50_000
    for count in (max_count // 10, max_count):
        source, store, pickle_path = (
            temporary_directory / f"{count}{suffix}" for suffix in ("raw", "", ".pkl")
        )
        annotations = []
        for clip_index in range(count):
            clip = rng.normal(size=(1, 80, 25, 3)).astype(np.float16)
            (source / str(clip_index % 20)).mkdir(parents=True, exist_ok=True)
            np.save(source / str(clip_index % 20) / f"{clip_index}.npy", clip)
            annotations.append(
                {"frame_dir": str(clip_index), "label": clip_index % 20, "keypoint": clip}
            )
        with pickle_path.open("wb") as file:
            pickle.dump(annotations, file, protocol=2)  # as MMAction2 writes its own
        del annotations
        print(f"{count} clips")
        for name, command in {
            "convert npy": ["convert", "npy", source, "--out", store],
            "inspect": ["inspect", store],
        }.items():
            print("  {}: {:.1f} s, {:.0f} MB".format(name, *measure_command(MMSKEL, *command)))
        for name, path in (("store", store), ("pickle", pickle_path)):
            measurements = run_in_workers("spawn", 1, open_and_read_clips, path)[0]
            print("  {}: open {:.3f} s, read all {:.2f} s, {:.0f} MB".format(name, *measurements))
        for method, workers in itertools.product(("spawn", "fork"), (1, 4)):
            results = run_in_workers(method, workers, read_all_clips, open_data(store))
            print(f"  {workers} by {method}: {max(memory for _, memory in results):.0f} MB each")


def benchmark_kinetics(args, temporary_directory):
    """One clip, linked under many names."""
    max_count = args.clips or 500
    for count in (max_count // 10, max_count):
        directory = temporary_directory / str(count) / "kinetics_train"
        directory.mkdir(parents=True)
        for clip_index in range(count):
            (directory / f"{clip_index}.json").symlink_to(args.source.resolve())
        table = {
            clip_index: {"label": f"class {clip_index % 400}", "label_index": clip_index % 400}
            for clip_index in range(count)
        }
        directory.with_name("kinetics_train_label.json").write_text(json.dumps(table))
        measurements = measure_command(
            MMSKEL, "convert", "kinetics", directory, "--out", temporary_directory / "out"
        )
        print("{} clips: {:.1f} s, {:.0f} MB".format(count, *measurements))


def benchmark_training(args, temporary_directory):
    """A store of Kinetics' size, 260,000 clips of 2 x 300 frames. Only the first clips, which are
    the ones trained on, hold generated values; the rest of the file is a hole."""
    generated_count, count, store = 320, args.clips or 260_000, temporary_directory / "store"
    rng, classes = np.random.default_rng(0), [f"class {clip_index}" for clip_index in range(400)]
    clips = [
        Clip(str(clip_index), rng.random((2, 300, 18, 3), "f4"), classes[clip_index])
        for clip_index in range(generated_count)
    ]
    write_data(store, clips, LAYOUTS["openpose"], classes, {"train": ["0"], "val": ["0"]})
    index = np.resize(np.load(store / "index.npy"), count)
    index["start"] = 600 * np.arange(count)
    np.save(store / "index.npy", index)
    np.save(store / "names.npy", np.arange(count).astype("S"))
    np.save(store / "split0.npy", np.arange(count))
    os.truncate(store / "frames.f32", count * clips[0].keypoints.nbytes)
    for model, batch, steps in (("litegcn", 16, 20), ("tguagcn", 4, 4)):
        options = [f"train_dataloader.batch_size={batch}"]
        options += [f"train_dataloader.dataset.indices={batch * steps}"]
        flags = [
            "--data",
            store,
            "--epochs=1",
            "--work-dir",
            temporary_directory / model,
            "--cfg-options",
        ]
        _, memory = measure_command(MMSKEL, "train", f"{model}_kinetics400", *flags, *options)
        print(f"{model}, batch {batch}, {steps} steps: {memory:.0f} MB")


def fuzz_readers(args, temporary_directory):
    """Corrupt a valid file of each format at random. Any exception except InputError is a bug."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.formats.samples import write_valid_files

    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    warnings.simplefilter("error", RuntimeWarning)
    tokens = b'\n , ; " - 0 [] {} null NaN 1e999 -1e30 999999999999 \xff \x00 true "a" #'.split(
        b" "
    )
    rng = random.Random(0)
    for format, path in write_valid_files(temporary_directory).items():
        content, errors, max_seconds = path.read_bytes(), set(), 0.0
        deadline, attempt_count = time.process_time() + args.seconds, 0
        while (start := time.process_time()) < deadline:
            corrupted = bytearray(content)
            for _ in range(rng.randint(1, 4)):
                offset, copy_offset = (
                    int(rng.random() ** 2 * len(corrupted)),
                    rng.randrange(len(content)),
                )
                replacement = rng.choice(
                    [*tokens, rng.randbytes(1), content[copy_offset : copy_offset + 40]]
                )
                corrupted[offset : offset + rng.choice([0, 1, 1, len(replacement), 7, 200])] = (
                    replacement
                )
            attempt_count += 1
            # Each attempt has a unique file name, because parsed pickles are cached by path.
            (attempt_path := path.with_stem(f"try{attempt_count}x")).write_bytes(corrupted)
            try:
                assert all(
                    np.isfinite(c.keypoints).all() for c, _ in read_clips(attempt_path, format)
                )
            except InputError:
                pass
            except Exception as error:
                errors.add(repr(error)[:150])
            attempt_path.unlink()
            max_seconds = max(max_seconds, time.process_time() - start)
        print(
            f"{format}: {attempt_count} files, slowest {max_seconds:.2f} s, unexpected "
            f"errors: {sorted(errors)}"
        )


if __name__ == "__main__":
    tasks = {
        "ntu": benchmark_ntu,
        "scaling": benchmark_scaling,
        "kinetics": benchmark_kinetics,
        "train": benchmark_training,
        "fuzz": fuzz_readers,
    }
    parser = argparse.ArgumentParser("benchmarks/data.py", usage=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("source", type=Path, nargs="?")
    parser.add_argument("--clips", type=int)
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        tasks[arguments.task](arguments, Path(temporary_directory))
