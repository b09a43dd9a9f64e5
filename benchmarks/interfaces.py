"""Seconds of each command, beside `import torch`, on generated NTU-shaped clips.

python benchmarks/interfaces.py CONFIG [--clips 320] [--keep DIRECTORY]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
from ntu_clips import generate_ntu_clips, write_ntu_data


def measure_commands(config: str, clip_count: int, directory: Path) -> None:
    write_ntu_data(directory / "data", clip_count, seed=2)
    (directory / "files").mkdir()
    for index, clip in enumerate(islice(generate_ntu_clips(seed=3), 200)):
        np.save(directory / f"files/{index}.npy", clip)
    commands = {
        "start-up": "--help",
        "inspect": "inspect data",
        "train, one epoch": f"train {config} --data data --epochs 1 --work-dir run --no-validate",
        "test": "test run",
        "report": "report run --out report.html",
        "export": "export run --out model.onnx",
        "export, fixed shapes": "export run --out fixed.onnx --frames 100 --people 2",
        "predict, one file": "predict run files/0.npy",
        "predict, one file, ONNX": "predict model.onnx files/0.npy",
        "predict, 200 files": "predict run files",
        "predict, 200 files, ONNX": "predict model.onnx files",
    }
    import_command = [sys.executable, "-c", "import torch"]
    import_seconds = min(measure_seconds(import_command, directory) for _ in range(3))
    print(f"{'import torch':26} {import_seconds:5.1f} s")
    for name, arguments in commands.items():
        mmskel = str(Path(sys.executable).with_name("mmskel"))
        seconds = measure_seconds([mmskel, *arguments.split()], directory)
        print(f"{name:26} {seconds:5.1f} s {seconds / import_seconds:5.1f} x", flush=True)


def measure_seconds(command: list[str], directory: Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a shipped NTU 60 xsub config")
    parser.add_argument("--clips", type=int, default=320)
    parser.add_argument("--keep", type=Path, help="a directory for the model and its ONNX file")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_commands(args.config, args.clips, args.keep or Path(temporary_directory))


if __name__ == "__main__":
    main()
