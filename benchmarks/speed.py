"""Our models beside the stock GCNs, on NTU-shaped clips, in one run and without the compiler.

python benchmarks/speed.py [--only step padded memory] [--device cuda] [--amp]

benchmarks/gpu.py times whole loops on a GPU, with the compiled steps of a long run.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from ntu_clips import XSUB_TRAIN_CLIPS, generate_ntu_clips, write_ntu_data

from mmskel_plugin import config_path
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.engine.defaults import build_default_config
from mmskel_plugin.engine.runner import retain_freed_memory
from mmskel_plugin.evaluation import cost
from mmskel_plugin.skeleton.layouts import LAYOUTS

CONFIG_PREFIXES = {"TGU-AGCN": "tguagcn", "SARGCN": "sargcn", "LiteGCN": "litegcn"}
DEFAULT_NAME = "Default"


def pad_as_papers(clip: np.ndarray) -> np.ndarray:
    return np.pad(clip, [(0, 2 - clip.shape[0]), (0, 300 - clip.shape[1]), (0, 0), (0, 0)])


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.clips = args, generate_ntu_clips(args.seed)

    def draw_batches(self, count: int) -> list[list[np.ndarray]]:
        """Shuffled quantiles of a large draw, so that a few batches have the mean length."""
        size = self.args.batch
        drawn = sorted(islice(self.clips, 40 * count * size), key=lambda clip: clip.size)[20::40]
        order = np.random.default_rng(self.args.seed).permutation(len(drawn)).reshape(count, size)
        return [[drawn[index] for index in batch] for batch in order]

    def build_default_settings(self) -> dict[str, Any]:
        """The model of `mmskel train` without a config, sized for NTU 60's training split."""
        with tempfile.TemporaryDirectory() as directory:
            write_ntu_data(Path(directory) / "data", 240, self.args.seed)
            store = open_data(Path(directory) / "data")
            store.splits["train"] = np.arange(XSUB_TRAIN_CLIPS) % len(store)
            settings = build_default_config(store, "train").model
        settings.backbone.update(graph_cfg={"layout": "nturgb+d"}, in_channels=3)
        settings.cls_head.num_classes = 60
        return settings

    def build_model(
        self, name: str, feed: Callable | None = None, **backbone: Any
    ) -> cost.BenchmarkModel:
        if name == DEFAULT_NAME:
            return cost.BenchmarkModel(self.build_default_settings(), np.asarray, self.args.device)
        if name in CONFIG_PREFIXES:
            settings = Config.fromfile(config_path(f"{CONFIG_PREFIXES[name]}_ntu60_xsub")).model
            settings.backbone.update(backbone)
            return cost.BenchmarkModel(settings, feed or np.asarray, self.args.device)
        settings = cost.build_stock_config(name, LAYOUTS["nturgb+d"], 3, 60)
        return cost.BenchmarkModel(settings, feed or cost.format_stock_input, self.args.device)

    def measure_seconds(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        device_type = torch.device(self.args.device).type
        with torch.autocast(device_type, torch.bfloat16, self.args.amp, cache_enabled=False):
            return cost.measure_seconds_per_batch(*args, **kwargs)

    def measure_step(self) -> None:
        """Training steps and inference."""
        names = *cost.STOCK_BACKBONES, *CONFIG_PREFIXES, DEFAULT_NAME
        models = {name: self.build_model(name) for name in names}
        for step, count in (("infer", 2 * self.args.steps), ("train", self.args.steps)):
            batches = self.draw_batches(2) + self.draw_batches(count)
            timed = [clip for batch in batches[2:] for clip in batch]
            frames = statistics.mean(clip.shape[0] * clip.shape[1] for clip in timed)
            print(f"{step}: {count} batches, {frames:.0f} live frames a clip")
            seconds = self.measure_seconds(models, step, batches)
            fastest = min(seconds[name] for name in cost.STOCK_BACKBONES)
            for name, value in seconds.items():
                print(f"  {name:10} {1e3 * value:7.0f} ms {fastest / value:6.2f} x")

    def measure_padded(self) -> None:
        """Inference on the papers' input of 2 x 300 frames."""
        models = {name: self.build_model(name, pad_as_papers) for name in ("STGCN", "TGU-AGCN")}
        models["skip_padding=False"] = self.build_model(
            "TGU-AGCN", pad_as_papers, skip_padding=False
        )
        batches = self.draw_batches(1) + self.draw_batches(3)
        seconds = self.measure_seconds(models, "infer", batches, warm_up=1)
        for name, value in seconds.items():
            print(f"  {name:20} {1e3 * value:7.0f} ms {seconds['STGCN'] / value:6.2f} x")

    def measure_memory(self) -> None:
        """What a training step saves for its backward pass."""
        (clips,) = self.draw_batches(1)
        for name in ("STGCN++", *CONFIG_PREFIXES):
            candidate, sizes = self.build_model(name), {}

            def record_size(tensor: torch.Tensor, sizes: dict = sizes) -> torch.Tensor:
                sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
                return tensor.detach()

            model = candidate.model.train()
            with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
                model(**model.data_preprocessor(candidate.build_batch(clips), True), mode="loss")
            print(f"  {name:10} {sum(sizes.values()) / 2**20:6.0f} MB")


def main() -> None:
    parts = ["step", "padded", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=4, help="timed training steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--amp", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    retain_freed_memory()  # as our runner does; here the stock models gain from it too
    benchmark = Benchmark(args)
    for part in args.only:
        measure = getattr(benchmark, f"measure_{part}")
        print(f"== {measure.__doc__}", flush=True)
        measure()


if __name__ == "__main__":
    main()
