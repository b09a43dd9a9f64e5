"""Padding a batch to a bucket, and replaying one CUDA graph for each bucket."""

from collections.abc import Callable

import torch
from torch import Tensor

from mmskel_plugin.models.ops import enable_kernels
from mmskel_plugin.models.packed.packing import HostBatch, pad_batch
from mmskel_plugin.models.packed.segments import move_to_device

FINE_BUCKETS = 8  # an octave, for the size that decides the work: at most an eighth is padding
MAX_GRAPHS = 200


def round_up_to_bucket(size: int, buckets_per_octave: int, minimum_step: int) -> int:
    step = max((1 << (size - 1).bit_length()) // (2 * buckets_per_octave), minimum_step)
    return size + -size % step


def pad_to_bucket(batch: HostBatch, is_resampled: bool) -> HostBatch:
    """The work follows the body count if bodies are resampled to one length, else the row count."""
    row_count, body_count = batch["keypoints"].shape[0], batch["lengths"].shape[0]
    if is_resampled:
        row_count = round_up_to_bucket(row_count, 1, 4096)
        body_count = round_up_to_bucket(body_count, FINE_BUCKETS, 1)
    else:
        row_count = round_up_to_bucket(row_count, FINE_BUCKETS, 64)
        body_count = round_up_to_bucket(body_count, 1, 2 * batch["people"].shape[0])
    return pad_batch(batch, row_count, body_count)


def move_batch(batch: HostBatch, device: torch.device) -> HostBatch:
    return {key: move_to_device(value, device) for key, value in batch.items()}


class GraphReplay:
    """Calls `function` on a padded batch.

    On CUDA, the primitives are Triton kernels, and shapes that recur are captured and
    replayed from one memory pool. Capturing executes nothing, so each batch is computed once.
    """

    def __init__(self, function: Callable[[HostBatch], Tensor], device: torch.device) -> None:
        self.function, self.device = function, device
        self.seen_shapes: set[tuple[object, ...]] = set()
        self.graphs: dict[tuple[object, ...], tuple[torch.cuda.CUDAGraph, HostBatch, Tensor]] = {}
        if device.type == "cuda":
            self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def __call__(self, batch: HostBatch) -> Tensor:
        if self.device.type != "cuda":
            return self.function(move_batch(batch, self.device))
        shapes = tuple((key, value.shape, value.dtype) for key, value in batch.items())
        if shapes not in self.graphs:
            inputs = move_batch(batch, self.device)
            if shapes not in self.seen_shapes or len(self.graphs) >= MAX_GRAPHS:
                self.seen_shapes.add(shapes)
                return self._run_on_side_stream(self.function, inputs)  # also the warm-up
            graph = torch.cuda.CUDAGraph()
            output = self._run_on_side_stream(lambda x: self._capture(graph, x), inputs)
            self.graphs[shapes] = graph, inputs, output
        graph, inputs, output = self.graphs[shapes]
        for key, value in batch.items():
            inputs[key].copy_(value.pin_memory(), non_blocking=True)
        graph.replay()
        return output.clone()

    def _run_on_side_stream(
        self, function: Callable[[HostBatch], Tensor], inputs: HostBatch
    ) -> Tensor:
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream), enable_kernels():
                return function(inputs)
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self, graph: torch.cuda.CUDAGraph, inputs: HostBatch) -> Tensor:
        # Unlike torch.cuda.graph, this neither synchronizes nor empties the allocator's cache.
        torch.clear_autocast_cache()
        graph.capture_begin(self.pool, capture_error_mode="thread_local")
        try:
            return self.function(inputs)
        finally:
            graph.capture_end()
            torch.clear_autocast_cache()
