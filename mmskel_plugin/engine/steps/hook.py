"""Installing our steps in MMEngine's loops, as the config key `compile` says."""

import copy
import logging
from collections.abc import Callable
from functools import partial
from multiprocessing.reduction import ForkingPickler
from types import MethodType
from typing import Any

import torch
from mmaction.models.heads import BaseHead
from mmengine.hooks import Hook
from mmengine.model import MMDistributedDataParallel
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner
from torch import Tensor, nn
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import DataLoader

from mmskel_plugin.compat import Bfloat16OptimWrapper
from mmskel_plugin.engine.hooks import unwrap_model
from mmskel_plugin.engine.steps.checks import has_default_preprocessing
from mmskel_plugin.engine.steps.evaluation import EvaluationStep
from mmskel_plugin.engine.steps.training import TrainingStep
from mmskel_plugin.errors import InputError
from mmskel_plugin.models import PackedRecognizer
from mmskel_plugin.models.packed.packing import pack_clips

MIN_STEPS_TO_COMPILE = 20_000  # shorter runs would not repay a cold compilation
MAX_PICKLED_BYTES = 2**16


class StepHook(Hook):
    """`compile` is False (eager), "graphs" (the default on CUDA), or True or a dict (compiled)."""

    priority = "LOWEST"  # after hooks that swap weights, such as EMAHook

    def __init__(self, setting: Any) -> None:
        if not (setting in (None, True, False, "graphs") or isinstance(setting, dict)):
            raise InputError(f'compile must be True, False, "graphs" or a dict, got {setting!r}')
        self.setting = "graphs" if setting is None and torch.cuda.is_available() else setting

    def before_train(self, runner: Runner) -> None:
        model, setting = unwrap_model(runner), self.setting
        if setting in (None, False) or not isinstance(model, PackedRecognizer):
            return
        if setting == "graphs":
            step_count = runner.max_iters - runner.iter
            setting = next(model.parameters()).is_cuda and step_count >= MIN_STEPS_TO_COMPILE
        log = partial(_log, runner)
        if type(runner.model).train_step not in (
            PackedRecognizer.train_step,
            MMDistributedDataParallel.train_step,
        ):
            log(f"Training runs eagerly: {type(runner.model).__name__} overrides train_step.")
        elif type(runner.optim_wrapper) not in (OptimWrapper, Bfloat16OptimWrapper):
            log(f"Training runs eagerly: {type(runner.optim_wrapper).__name__} has its own update.")
        elif any(
            isinstance(m, nn.Embedding | nn.EmbeddingBag) and m.sparse for m in model.modules()
        ):
            log("Training runs eagerly: an embedding has sparse gradients.")
        else:
            log("Preparing padded steps, which a GPU replays. compile=False turns this off.")
            options = dict(setting) if isinstance(setting, dict) else {} if setting else None
            step = TrainingStep(model, runner.optim_wrapper, options, log)
            runner.model.train_step = _InstanceMethod(runner.model, "train_step", step)
            _pack_in_workers(runner.train_dataloader, model)

    def after_train(self, runner: Runner) -> None:
        vars(runner.model).pop("train_step", None)

    def before_val_epoch(self, runner: Runner) -> None:
        self._install_evaluation(runner, "val_step", runner.val_dataloader)

    def before_test_epoch(self, runner: Runner) -> None:
        self._install_evaluation(runner, "test_step", runner.test_dataloader)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        for name in ("val_step", "test_step"):
            vars(runner.model).pop(name, None)

    after_test_epoch = after_val_epoch

    def _install_evaluation(self, runner: Runner, name: str, loader: DataLoader) -> None:
        model = unwrap_model(runner)
        if type(model) is PackedRecognizer and type(model.cls_head).predict is BaseHead.predict:
            step = EvaluationStep(model, self.setting is not False, partial(_log, runner))
            setattr(runner.model, name, _InstanceMethod(runner.model, name, step.predict))
            _pack_in_workers(loader, model)


def _log(runner: Runner, message: str) -> None:
    runner.logger.log(logging.WARNING if "eagerly" in message else logging.INFO, message)


class _InstanceMethod:
    """Replaces a method of one model. A deep copy of that model gets its class's method back."""

    def __init__(self, model: nn.Module, name: str, function: Callable[..., Any]) -> None:
        self.model, self.name, self.function = model, name, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> MethodType:
        return MethodType(getattr(type(self.model), self.name), copy.deepcopy(self.model, memo))


def _pack_in_workers(loader: DataLoader, model: PackedRecognizer) -> None:
    """Workers then send a few large tensors, which the loader's own thread pins."""
    is_installed = getattr(loader.collate_fn, "func", None) is _collate_and_pack
    if loader.num_workers and not is_installed and has_default_preprocessing(model):
        preprocessor = model.data_preprocessor
        settings = preprocessor.dims, preprocessor.skip_padding
        loader.collate_fn = partial(_collate_and_pack, loader.collate_fn, *settings)
        loader.pin_memory = preprocessor.sides.is_cuda


def _collate_and_pack(
    collate: Callable[[Any], Any], dims: int, skip_padding: bool, items: Any
) -> dict[str, Any]:
    ForkingPickler.register(Tensor, _reduce_tensor)  # in the worker's process only
    data = collate(items)
    return {**data, "inputs": pack_clips(data["inputs"], dims, skip_padding)}


def _reduce_tensor(tensor: Tensor) -> Any:
    """Sharing a file descriptor for each label would take longer than a training step."""
    if tensor.nbytes > MAX_PICKLED_BYTES or tensor.requires_grad or tensor.dtype == torch.bfloat16:
        return reduce_tensor(tensor)
    return torch.from_numpy, (tensor.numpy(),)
