"""Scoring with constant weights: folded norms, CUDA graphs on a GPU, small chunks on a CPU."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmskel_plugin.engine.steps.checks import (
    describe_error,
    find_replay_obstacle,
    has_default_preprocessing,
)
from mmskel_plugin.engine.steps.replay import GraphReplay, pad_to_bucket, round_up_to_bucket
from mmskel_plugin.models import PackedRecognizer
from mmskel_plugin.models.folding import fold_batch_norms
from mmskel_plugin.models.packed.packing import HostBatch, select_clips

CHUNK_ROWS = 500  # a thread: the activations of this many stay in a CPU's cache
EAGER_BATCHES = 8  # fewer do not repay a capture


class EvaluationStep:
    """The logits of batches. The weights of `model` must stay constant after the first call."""

    def __init__(
        self, model: PackedRecognizer, use_graphs: bool, log: Callable[[str], object]
    ) -> None:
        self.model, self.log = model, log
        self.device = model.data_preprocessor.sides.device
        self.use_graphs = use_graphs and self.device.type == "cuda"
        self.replay: GraphReplay | None = None
        self.is_packed = has_default_preprocessing(model) and model.backbone.skip_padding
        self.batch_count = 0
        self.lock = threading.Lock()  # a graph's input and output buffers serve one call at a time

    @torch.no_grad()
    def compute_logits(self, data: dict[str, Any]) -> Tensor:
        preprocessor = self.model.data_preprocessor
        self.batch_count += 1
        if not self.is_packed:
            return self.model.compute_logits(preprocessor(data, False)["inputs"])
        batch = preprocessor.prepare(data, training=False)
        if self.batch_count == 1:
            self.model = fold_and_check(self.model, select_clips(batch, 0, 1))
        if self.device.type == "cpu":
            chunks = _split_batch(batch, preprocessor.frames)
            return torch.cat([_compute_logits(self.model, chunk, False) for chunk in chunks])
        if self.use_graphs and self.batch_count > EAGER_BATCHES:
            clip_count = batch["people"].shape[0]
            people = F.pad(batch["people"], (0, round_up_to_bucket(clip_count, 2, 1) - clip_count))
            padded = pad_to_bucket(batch | {"people": people}, bool(preprocessor.frames))
            with self.lock, torch.cuda.device(self.device):
                logits = self._run_replayed(padded)
            if logits is not None:
                return logits[:clip_count]
        return _compute_logits(self.model, batch, False)

    def predict(self, data: dict[str, Any]) -> list[Any]:
        """As `val_step` and `test_step`."""
        return self.model.cls_head.predict_by_feat(self.compute_logits(data), data["data_samples"])

    def _run_replayed(self, batch: HostBatch) -> Tensor | None:
        obstacle = None if self.replay else find_replay_obstacle(self.model, batch, _compute_logits)
        if obstacle is None:
            self.replay = self.replay or GraphReplay(
                partial(_compute_logits, self.model), self.device
            )
            try:
                return self.replay(batch)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                obstacle = f"the capture raised {describe_error(error)}"
        self.log(f"Evaluation runs eagerly: {obstacle}.")
        self.use_graphs = False
        return None


@torch.no_grad()
def fold_and_check(model: PackedRecognizer, batch: HostBatch) -> PackedRecognizer:
    """The folded model if it reproduces the logits of `batch`, else `model` itself."""
    folded = fold_batch_norms(model)
    if folded is model:
        return model
    expected, actual = (_compute_logits(candidate, batch, False) for candidate in (model, folded))
    tolerance = 1e-4 if expected.is_cpu else 1e-2  # CUDA convs round to TF32
    return folded if (actual - expected).norm() <= tolerance * expected.norm() else model


def _compute_logits(model: PackedRecognizer, batch: HostBatch, padded: bool = True) -> Tensor:
    return model.compute_logits(model.data_preprocessor.transform(batch, padded))


def _split_batch(batch: HostBatch, frames: int | None) -> Iterator[HostBatch]:
    lengths = batch["lengths"] if frames is None else torch.full_like(batch["lengths"], frames)
    ends = lengths.cumsum(0)[batch["people"].cumsum(0) - 1].tolist()
    first = done_rows = 0
    for stop, end in enumerate(ends, 1):
        if end - done_rows >= CHUNK_ROWS * torch.get_num_threads() or stop == len(ends):
            yield select_clips(batch, first, stop)
            first, done_rows = stop, end
