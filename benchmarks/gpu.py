"""Training and testing with default settings, beside the stock STGCN, on NTU-shaped clips.

    python benchmarks/gpu.py [--only NAME ...] [--profile NAME ...]

Each job is a process. All of them warm up together, and are then timed one at a time. A job's wait
before its first step is therefore measured on a loaded machine, except that of "warm cache".
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from ntu_clips import XSUB_TEST_CLIPS, XSUB_TRAIN_CLIPS, generate_ntu_clips, write_ntu_data

from mmskel_plugin import config_path
from mmskel_plugin.compat import Bfloat16OptimWrapper
from mmskel_plugin.engine import SkeletonRunner
from mmskel_plugin.engine.steps.replay import GraphReplay
from mmskel_plugin.engine.steps.training import TrainingStep
from mmskel_plugin.evaluation import cost
from mmskel_plugin.skeleton.layouts import LAYOUTS

STOCK_CONFIG = "mmaction::skeleton/stgcn/stgcn_8xb16-joint-u100-80e_ntu60-xsub-keypoint-3d.py"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CURVE_STEPS = 300


class Job:
    """One process's share of the run: its directory, its turn on the GPU, and its result."""

    def __init__(self, name: str, args: argparse.Namespace, barrier: Any, lock: Any) -> None:
        self.name, self.args, self.barrier, self.lock = name, args, barrier, lock
        self.result: dict[str, Any] = {}
        self.has_waited = False

    def wait_for_others(self) -> None:
        if not self.has_waited:
            self.has_waited = True
            self.barrier.wait()

    @contextmanager
    def measure(self, count: int) -> Iterator[None]:
        """Record the milliseconds of the block, divided by `count`."""
        self.wait_for_others()
        profiler = partial(
            torch.profiler.profile, activities=[torch.profiler.ProfilerActivity.CUDA]
        )
        with self.lock, profiler() if self.name in self.args.profile else nullcontext() as profile:
            synchronize()
            start = time.perf_counter()
            yield
            synchronize()
            self.result["ms"] = 1e3 * (time.perf_counter() - start) / count
        if DEVICE == "cuda":
            self.result["MB"] = torch.cuda.max_memory_reserved() >> 20
        if profile:
            print_profile(self.name, profile, count)

    def count_repeats(self, clip_count: int) -> int:
        return round(clip_count / self.args.clips) if DEVICE == "cuda" else 1

    def build_runner(self, model: str, options: dict[str, Any]) -> Runner:
        """The shipped config of `model` on the generated data, without validation."""
        data = str(self.args.directory / "ntu.pkl")
        if model == "STGCN":
            cfg = Config.fromfile(self.args.directory / "stock.py")
            cfg.train_dataloader.dataset.dataset.ann_file = data
            cfg.test_dataloader = cfg.val_dataloader  # one view, and batches of 16
            cfg.test_dataloader.dataset.ann_file = data
            cfg.train_dataloader.num_workers = cfg.test_dataloader.num_workers = 8
            cfg.train_dataloader.dataset.times = self.count_repeats(XSUB_TRAIN_CLIPS)
        else:
            cfg = Config.fromfile(config_path(f"{model}_ntu60_xsub"))
            cfg.data, indices = data, list(range(self.args.clips))
            cfg.train_dataloader.dataset.indices = indices * self.count_repeats(XSUB_TRAIN_CLIPS)
            cfg.test_dataloader.dataset.indices = indices * self.count_repeats(XSUB_TEST_CLIPS)
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        cfg.work_dir = tempfile.mkdtemp(dir=self.args.directory)
        cfg.merge_from_dict({"log_level": "WARNING", "randomness.seed": 0, **options})
        return (Runner if model == "STGCN" else SkeletonRunner).from_cfg(cfg)


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


class LoopTimer(Hook):
    """Times `--steps` steps that follow as many untimed ones, and stops the run."""

    priority = "LOWEST"

    def __init__(self, job: Job, first_step_only: bool) -> None:
        self.job, self.first_step_only, self.start = job, first_step_only, time.perf_counter()

    def before_train_iter(self, runner: Runner, **_: Any) -> None:
        if runner.iter == self.job.args.steps:
            self.measurement = self.job.measure(runner.iter)
            self.measurement.__enter__()

    def after_train_iter(self, runner: Runner, **_: Any) -> None:
        if runner.iter == 0:
            self.job.result["wait s"] = time.perf_counter() - self.start
        if runner.iter + 1 == 2 * self.job.args.steps:
            self.measurement.__exit__(None, None, None)
            self.job.result["epoch min"] = self.job.result["ms"] * XSUB_TRAIN_CLIPS / 16 / 6e4
        elif not self.first_step_only:
            return
        raise KeyboardInterrupt


def time_loop(job: Job, model: str, first_step_only: bool = False, **options: Any) -> None:
    if first_step_only:  # after the other jobs have filled the cache
        job.wait_for_others()
    with job.lock if first_step_only else nullcontext(), suppress(KeyboardInterrupt):
        timer = LoopTimer(job, first_step_only)
        runner = job.build_runner(model, options)
        runner.register_hook(timer)
        runner.train()


def time_test(job: Job, model: str) -> None:
    """Per clip, after a first pass. Our models get NTU's clip count, and capture anew."""
    runner = job.build_runner(model, {})
    runner.test()
    with job.measure(len(runner.test_dataloader.dataset)):
        runner.test()


def time_step(job: Job, model: str) -> None:
    """A compiled and replayed step in bfloat16, on batches that are loaded already."""
    source, size = generate_ntu_clips(job.args.seed + 1), job.args.large_batch
    if model == "STGCN":
        settings = cost.build_stock_config(model, LAYOUTS["nturgb+d"], 3, 60)
        candidate = cost.BenchmarkModel(settings, cost.format_stock_input, DEVICE)
    else:
        settings = Config.fromfile(config_path(f"{model}_ntu60_xsub")).model
        candidate = cost.BenchmarkModel(settings, device=DEVICE)
    batches = [candidate.build_batch(list(islice(source, size))) for _ in range(8)]
    wrapper = Bfloat16OptimWrapper(optimizer=candidate.optimizer.optimizer)
    if model == "STGCN":
        step = build_stock_step(candidate.model, wrapper)
        batches = [{"x": torch.cat(batch["inputs"])} for batch in batches]
    else:
        step = partial(TrainingStep(candidate.model, wrapper, {}, str), optim_wrapper=wrapper)
    for batch in 2 * batches:
        step(batch)
    with job.measure(4 * len(batches)):
        for batch in 4 * batches:
            step(batch)


def build_stock_step(model: Any, wrapper: Bfloat16OptimWrapper) -> Callable[[Any], Any]:
    compute_logits = torch.compile(lambda x: model.cls_head(model.backbone(x)))

    def run_step(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        labels = torch.arange(len(batch["x"]), device=DEVICE) % 60
        with wrapper.optim_context(model):
            loss = F.cross_entropy(compute_logits(batch["x"]), labels)
        wrapper.update_params(loss)
        return loss.detach()

    return GraphReplay(run_step, torch.device(DEVICE))


class LossRecorder(Hook):
    def __init__(self, steps: int) -> None:
        self.steps, self.losses = steps, []

    def after_train_iter(self, runner: Runner, outputs: Any, **_: Any) -> None:
        self.losses.append(outputs["loss"].item())
        if len(self.losses) == self.steps:
            raise KeyboardInterrupt


def compare_curves(job: Job, model: str) -> None:
    """The largest loss difference from an eager run, beside that which rounding causes."""
    curves = []
    for options, allows_tf32 in (
        ({}, True),
        ({"compile": False}, True),
        ({"compile": False}, False),
    ):
        torch.backends.cudnn.allow_tf32 = allows_tf32
        runner, recorder = job.build_runner(model, options), LossRecorder(job.args.curve_steps)
        runner.register_hook(recorder)
        with suppress(KeyboardInterrupt):
            runner.train()
        curves.append(np.array(recorder.losses))
    replayed, eager, eager_float32 = curves
    job.result |= {
        "first loss": eager[:10].mean(),
        "last loss": eager[-10:].mean(),
        "replayed - eager": abs(replayed - eager).max(),
        "eager float32 - eager": abs(eager_float32 - eager).max(),
    }


AMP = {"optim_wrapper.type": "AmpOptimWrapper"}
# A ratio is against the STGCN job of the same first word.
JOBS: dict[str, Callable[[Job], None]] = {
    **{f"loop {m}": partial(time_loop, model=m) for m in ("STGCN", "tguagcn", "sargcn", "litegcn")},
    **{f"loop {m} amp": partial(time_loop, model=m, **AMP) for m in ("tguagcn", "sargcn")},
    "loop tguagcn eager": partial(time_loop, model="tguagcn", compile=False),
    **{f"step {m}": partial(time_step, model=m) for m in ("STGCN", "tguagcn", "sargcn")},
    **{f"test {m}": partial(time_test, model=m) for m in ("STGCN", "tguagcn", "sargcn", "litegcn")},
    "curve tguagcn": partial(compare_curves, model="tguagcn"),
    "warm cache tguagcn": partial(time_loop, model="tguagcn", first_step_only=True),
}


def print_profile(name: str, profile: Any, count: int) -> None:
    calls, microseconds = Counter(), Counter()
    for event in profile.profiler.kineto_results.events():  # key_averages takes minutes
        if event.device_type() == torch.autograd.DeviceType.CUDA:
            name_length = 10 if re.match("triton_..._", event.name()) else 110
            calls[event.name()[:name_length]] += 1
            microseconds[event.name()[:name_length]] += event.duration_ns() / 1e3
    lines = [f"{name}: {calls.total() / count:.0f} kernels, {microseconds.total() / count:.0f} us"]
    for kind, total in microseconds.most_common(20):
        lines.append(f"  {total / count:7.0f} us {calls[kind] / count:5.0f} x {kind}")
    print("\n".join(lines), flush=True)


def format_result(name: str, result: dict[str, float]) -> str:
    values = ", ".join(f"{value:.4g} {unit}" for unit, value in result.items())
    return f"{name:20} {values or 'failed'}"


def run_job(job: Job, results: Any) -> None:
    try:
        JOBS[job.name](job)
    except Exception:
        traceback.print_exc()
    job.wait_for_others()
    results[job.name] = job.result
    print(f"Finished: {format_result(job.name, job.result)}", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), metavar="NAME")
    parser.add_argument(
        "--profile", nargs="+", default=[], metavar="NAME", help="list their kernels"
    )
    parser.add_argument("--clips", type=int, default=4096, help="repeated to fill an NTU epoch")
    parser.add_argument("--steps", type=int, default=400, help="timed in each loop")
    parser.add_argument("--large-batch", type=int, default=128)
    parser.add_argument("--curve-steps", type=int, default=CURVE_STEPS)
    parser.add_argument("--seed", type=int, default=0, help="of the clips' lengths")
    args = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as directory, context.Manager() as manager:
        args.directory = Path(directory)
        write_ntu_data(args.directory / "ntu.pkl", args.clips, args.seed)
        (args.directory / "stock.py").write_text(f"_base_ = [{STOCK_CONFIG!r}]")
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{directory}/inductor"
        os.environ["TRITON_CACHE_DIR"] = f"{directory}/triton"
        barrier, lock, results = context.Barrier(len(args.only)), context.Lock(), manager.dict()
        jobs = [Job(name, args, barrier, lock) for name in args.only]
        processes = [context.Process(target=run_job, args=(job, results)) for job in jobs]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        results = dict(results)
    for name in args.only:
        result = results.get(name, {})
        stock_ms = results.get(f"{name.split()[0]} STGCN", {}).get("ms")
        if stock_ms and "ms" in result:
            result["x"] = stock_ms / result["ms"]
        print(format_result(name, result))


if __name__ == "__main__":
    main()
