"""What a model costs: parameters, arithmetic and time, for ours and the stock GCNs alike."""

import copy
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from mmaction.registry import MODELS
from mmengine.optim import OptimWrapper, build_optim_wrapper
from mmengine.registry import DefaultScope
from torch.utils.flop_counter import FlopCounterMode

from mmskel_plugin.datasets.transforms import PackSkeleton
from mmskel_plugin.engine.steps.evaluation import EAGER_BATCHES, EvaluationStep
from mmskel_plugin.engine.steps.training import TrainingStep
from mmskel_plugin.models import PackedRecognizer
from mmskel_plugin.skeleton.layout import Layout

Batch = dict[str, list[Any]]

# The backbones of MMAction2's skeleton configs, and the graph mode that each uses.
STOCK_BACKBONES: dict[str, tuple[dict[str, Any], str]] = {
    "STGCN": ({"type": "STGCN"}, "stgcn_spatial"),
    "STGCN++": (
        {"type": "STGCN", "gcn_adaptive": "init", "gcn_with_res": True, "tcn_type": "mstcn"},
        "spatial",
    ),
    "AAGCN": ({"type": "AAGCN", "gcn_attention": False}, "spatial"),
}
STOCK_PEOPLE, STOCK_FRAMES = 2, 100


def build_stock_config(name: str, layout: Layout, channels: int, classes: int) -> dict[str, Any]:
    backbone, mode = STOCK_BACKBONES[name]
    return {
        "type": "RecognizerGCN",
        "backbone": {**backbone, "graph_cfg": layout.graph_cfg(mode), "in_channels": channels},
        "cls_head": {"type": "GCNHead", "num_classes": classes, "in_channels": 256},
    }


def format_stock_input(clip: np.ndarray) -> np.ndarray:
    """One view of 2 people x 100 frames."""
    frames = np.linspace(0, clip.shape[1] - 1, STOCK_FRAMES).astype(int)
    people = clip[:STOCK_PEOPLE, frames]
    return np.pad(people, [(0, STOCK_PEOPLE - len(people)), (0, 0), (0, 0), (0, 0)])


class BenchmarkModel:
    """A recognizer with an optimiser, and batches in the form that its config feeds it."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        feed: Callable[[np.ndarray], np.ndarray] = np.asarray,
        device: str = "cpu",
    ) -> None:
        self.feed, self.device = feed, torch.device(device)
        with DefaultScope.overwrite_default_scope("mmaction"):
            self.model = MODELS.build(settings).to(device)
        sgd = {"type": "SGD", "lr": 1e-3, "momentum": 0.9, "nesterov": True, "fused": True}
        self.optimizer: OptimWrapper = build_optim_wrapper(self.model, {"optimizer": sgd})

    def build_batch(self, clips: Sequence[np.ndarray]) -> Batch:
        items = [PackSkeleton()({"keypoint": self.feed(clip), "label": 0}) for clip in clips]
        return {key: [item[key] for item in items] for key in ("inputs", "data_samples")}

    def build_step(self, step: str) -> Callable[[Batch], object]:
        """What the runner calls for "train" or "infer", in a run too short to be compiled."""
        model = self.model.train(step == "train")
        is_packed = isinstance(model, PackedRecognizer)
        if step == "infer":
            predict = EvaluationStep(model, True, print).predict if is_packed else model.test_step
            return torch.no_grad()(predict)
        if is_packed and self.device.type == "cuda":
            train_step = TrainingStep(model, self.optimizer, None, print)
            return partial(train_step, optim_wrapper=self.optimizer)
        return partial(model.train_step, optim_wrapper=self.optimizer)

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    def count_multiply_adds(self, clips: Sequence[np.ndarray]) -> float:
        """Per clip, in the convs and matrix products of inference on a CPU."""
        model = copy.deepcopy(self.model).cpu().eval()
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            model.test_step(self.build_batch(clips))
        return counter.get_total_flops() / 2 / len(clips)

    def measure_seconds(
        self, run_step: Callable[[Batch], object], clips: Sequence[np.ndarray]
    ) -> float:
        batch = self.build_batch(clips)
        start = time.perf_counter()
        run_step(batch)
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start


def measure_seconds_per_batch(
    models: Mapping[str, BenchmarkModel],
    step: str,
    batches: list[list[np.ndarray]],
    warm_up: int = 2,
) -> dict[str, float]:
    """The mean time of "train" or "infer". Models alternate, so other load affects all equally."""
    times: dict[str, list[float]] = {name: [] for name in models}
    steps = {name: model.build_step(step) for name, model in models.items()}
    for name, model in models.items():
        if model.device.type == "cuda":  # a shape is captured when it occurs for the second time
            for clips in [*EAGER_BATCHES * batches[:1], *batches, *batches]:
                model.measure_seconds(steps[name], clips)
    for clips in batches:
        for name, model in models.items():
            times[name].append(model.measure_seconds(steps[name], clips))
    return {name: statistics.mean(values[warm_up:]) for name, values in times.items()}
