"""Whether a model, perhaps edited by its user, computes the same in a padded and replayed step."""

import copy
import pickle
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from mmengine.logging import MessageHub
from torch import Tensor, nn

from mmskel_plugin.engine.steps.replay import move_batch
from mmskel_plugin.engine.steps.snapshot import ModelSnapshot
from mmskel_plugin.models import PackedRecognizer, SkeletonPreprocessor
from mmskel_plugin.models.folding import find_hooked_module
from mmskel_plugin.models.layers.norm import Norm
from mmskel_plugin.models.ops import enable_kernels
from mmskel_plugin.models.packed.packing import HostBatch, pad_batch


def has_default_preprocessing(model: PackedRecognizer) -> bool:
    """Whether the preprocessor's `forward` is `prepare` followed by `transform`."""
    preprocessor = model.data_preprocessor
    is_default = type(preprocessor).forward is SkeletonPreprocessor.forward
    return is_default and find_hooked_module(preprocessor) is None


def find_replay_obstacle(
    model: PackedRecognizer, batch: HostBatch, step: Callable[[Any, HostBatch], object]
) -> str | None:
    """The reason why `step(model, padded batch)` must run eagerly, if there is one."""
    if path := find_hooked_module(model):
        return f"{path} has a hook or a replaced forward"
    if not has_default_preprocessing(model):
        return "the data preprocessor overrides forward"
    if not model.backbone.skip_padding:
        return "skip_padding=False"
    for path, module in model.named_modules():
        is_batch_norm = isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training
        if is_batch_norm and path.startswith("backbone") and not isinstance(module, Norm):
            return f"{path} is a {type(module).__name__}, which would count padding rows"
        if isinstance(module, Norm) and module.training and module.momentum is None:
            return f"{path} has momentum=None"
    try:
        return _compare_trials(model, batch, step)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # the model may be a user's, and an eager step shows a real error
        return f"a trial step raised {describe_error(error)}"


def describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).splitlines()), '').rstrip('.')}"


@torch.no_grad()
def _compare_trials(
    model: PackedRecognizer, batch: HostBatch, step: Callable[[Any, HostBatch], object]
) -> str | None:
    """Run copies of the model with the batch's padding, and with more than twice as much."""
    device, results = model.data_preprocessor.sides.device, []
    for factor in (1, 2):
        trial = copy.deepcopy(model)
        for module in trial.modules():
            _prepare_for_trial(module)
        sizes = (factor * batch[key].shape[0] for key in ("keypoints", "lengths"))
        inputs, snapshot = move_batch(pad_batch(batch, *sizes), device), ModelSnapshot(trial)
        inputs.pop("noise_scale", None)  # the noise depends on the row count
        with _isolate_trial(device), _compute_in_float32(device):
            host_state = _get_host_random_state(device)
            losses = step(trial, inputs)
            logits = trial.compute_logits(trial.data_preprocessor.transform(inputs, True))
            if _get_host_random_state(device) != host_state:
                return "the model draws random numbers on the host"
        if not snapshot.is_current():
            return "a module changes an attribute or a variable in forward"
        losses = trial.parse_losses(losses)[1] if isinstance(losses, dict) else {}
        losses = {name: value for name, value in reversed(losses.items()) if "loss" in name}
        results.append({"the output": logits, **losses, **dict(trial.named_buffers())})
    tolerance = 1e-2 if torch.backends.cuda.matmul.fp32_precision == "tf32" else 1e-3
    for name, value in results[0].items():
        if _differs(results[1][name], value, tolerance):
            return f"{name} depends on padding rows, through a reduction or a random mask"
    if device.type == "cuda":
        with _isolate_trial(device), enable_kernels():
            actual = trial.compute_logits(trial.data_preprocessor.transform(inputs, True))
        if _differs(actual, logits, 0.1):  # this admits the rounding of bfloat16
            return "the Triton kernels disagree with PyTorch's operators"
    return None


@contextmanager
def _compute_in_float32(device: torch.device) -> Iterator[None]:
    """In bfloat16 or TF32, another order of summation alone moves the logits by up to 1%."""
    settings = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous, settings.fp32_precision = settings.fp32_precision, "ieee"
    try:
        with torch.autocast(device.type, enabled=False), enable_kernels(False):
            yield
    finally:
        settings.fp32_precision = previous


def _prepare_for_trial(module: nn.Module) -> None:
    """Open the gains and gates that are zero, which would hide the computation before them."""
    if isinstance(module, Norm):
        module.weight.masked_fill_(module.weight == 0, 0.5)
    elif isinstance(module, nn.Dropout):  # its mask depends on the row count
        module.p = 0
    elif not type(module).__module__.startswith("mmskel_plugin."):
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            if tensor.is_floating_point():
                tensor.masked_fill_(~tensor.any(), 0.1)


def _differs(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    actual, expected = (value.double().nan_to_num(1e30) for value in (actual, expected))
    return bool((actual - expected).norm() > tolerance * expected.norm() + 1e-5)


def _get_host_random_state(device: torch.device) -> bytes:
    torch_state = None if device.type == "cpu" else torch.get_rng_state().numpy()
    return pickle.dumps((random.getstate(), np.random.get_state(), torch_state))


@contextmanager
def _isolate_trial(device: torch.device) -> Iterator[None]:
    """Restore the generators afterwards. Reading the device or the run's progress raises."""
    hub, is_cuda = MessageHub.get_current_instance(), device.type == "cuda"
    python_state, numpy_state = random.getstate(), np.random.get_state()
    runtime_info, debug_mode = hub._runtime_info, is_cuda and torch.cuda.get_sync_debug_mode()
    with (
        torch.random.fork_rng([device] if is_cuda else []),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            hub._runtime_info = _UnreadableInfo()
            if is_cuda:
                torch.cuda.set_sync_debug_mode("error")
            yield
        finally:
            hub._runtime_info = runtime_info
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            if is_cuda:
                torch.cuda.set_sync_debug_mode(debug_mode)


class _UnreadableInfo(dict[str, Any]):
    def __contains__(self, key: object) -> bool:
        raise RuntimeError(f"the model reads {key!r} from the MessageHub")

    __getitem__ = __contains__
