"""MMEngine's runner, with configs resolved from the data, CPU ranks and exact resuming."""

import copy
import ctypes
import itertools
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmaction.registry import RUNNERS
from mmengine.config import Config
from mmengine.dist import master_only
from mmengine.model import MMDistributedDataParallel
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from mmskel_plugin import compat
from mmskel_plugin.engine.checkpoints import KEY, check_version, find_checkpoint, list_checkpoints
from mmskel_plugin.engine.data_statistics import DERIVED_DEFAULTS, list_derived_keys
from mmskel_plugin.engine.estimator_hook import EstimatorHook
from mmskel_plugin.engine.finetune import load_initial_weights
from mmskel_plugin.engine.held_out import HeldOutHook
from mmskel_plugin.engine.hooks import (
    DescribeHook,
    FiniteWeightsHook,
    ProgressHook,
    ReseedHook,
    unwrap_model,
)
from mmskel_plugin.engine.log_hook import TrainingLogHook
from mmskel_plugin.engine.resolve import resolve_config
from mmskel_plugin.engine.resuming import ResumeStateHook, advance_schedule, check_resumable
from mmskel_plugin.engine.steps.hook import StepHook
from mmskel_plugin.engine.work_directory import WorkDirHook, lock_work_directory
from mmskel_plugin.errors import InputError
from mmskel_plugin.files import write_atomically
from mmskel_plugin.models import PackedRecognizer
from mmskel_plugin.models.preprocessor import SkeletonPreprocessor

LARGE_SET_CLIPS = 10_000  # a shorter epoch does not repay starting loader workers
_RUN_COUNTER = itertools.count()


def retain_freed_memory() -> None:
    """By default glibc returns each step's activations to the system, to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)


@RUNNERS.register_module()
class SkeletonRunner(Runner):
    """Reads the extra top-level config keys `data`, `splits`, `epochs`, `init_from` and
    `include_trained`."""

    _resume: bool
    _load_from: str | None
    derived_keys: Sequence[str] = ()  # the preprocessor's settings that came from the data

    @classmethod
    def from_cfg(cls, cfg: Config) -> SkeletonRunner:
        cfg = copy.deepcopy(cfg)
        derived_keys = list_derived_keys(
            cfg.get("data_preprocessor") or cfg.model.get("data_preprocessor") or {}
        )
        resolve_config(cfg)
        # The config is turned into text for every checkpoint, and yapf takes half a second.
        object.__setattr__(cfg, "_format_python_code", False)
        # MMEngine shares loggers and logs between runners that start in the same second.
        if run_index := next(_RUN_COUNTER):
            cfg.experiment_name = f"{cfg.get('experiment_name') or 'run'}_{run_index + 1}"
        runner = super().from_cfg(cfg)
        runner.derived_keys = derived_keys
        return runner

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if not torch.cuda.is_available():
            retain_freed_memory()
            if self.distributed:
                compat.start_cpu_process_group()
        super().setup_env(env_cfg)

    def build_model(self, model: Any) -> nn.Module:
        try:
            return super().build_model(model)
        except (KeyError, TypeError) as error:  # an unknown type or option
            raise InputError(f"the config's model cannot be built: {error}") from error

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        model.train()  # a frozen backbone drops its gradients here, before they are counted
        if not self.distributed:
            return super().wrap_model(model_wrapper_cfg, model)
        # MMEngine's default passes DDP's deprecated broadcast_buffers.
        options = {
            "forward_sync_buffers": False,
            "find_unused_parameters": self.cfg.get("find_unused_parameters", False),
        }
        if torch.cuda.is_available():
            return super().wrap_model(model_wrapper_cfg or options, model)
        if self.cfg.get("sync_bn"):
            raise InputError("sync_bn needs CUDA: PyTorch has no SyncBatchNorm for CPU processes")
        return MMDistributedDataParallel(model, **options)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        amp = isinstance(optim_wrapper, dict) and optim_wrapper.get("type") == "AmpOptimWrapper"
        if amp and _selects_bfloat16(optim_wrapper.get("dtype")):
            optim_wrapper, amp = {**optim_wrapper, "type": compat.Bfloat16OptimWrapper}, False
        built = super().build_optim_wrapper(optim_wrapper)
        if amp:
            compat.initialize_momentum(built.optimizer)
        return built

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> DataLoader:
        try:
            built = Runner.build_dataloader(dataloader, *args, **kwargs)
        except (KeyError, TypeError) as error:  # an unknown type or option
            raise InputError(f"the config's data loader cannot be built: {error}") from error
        if isinstance(dataloader, dict) and "worker_init_fn" not in dataloader:
            # MMEngine's gives fresh workers the same seeds in every epoch; PyTorch's own do not.
            built.worker_init_fn = None
        selects_workers = isinstance(dataloader, dict) and "num_workers" not in dataloader
        if selects_workers and torch.cuda.is_available() and len(built.dataset) >= LARGE_SET_CLIPS:
            built.num_workers = built.prefetch_factor = 2
        return built

    def build_evaluator(self, evaluator: Any) -> Any:
        built = super().build_evaluator(evaluator)
        for metric in built.metrics:
            # By default the ranks exchange files in rank 0's current directory. "gpu" means the
            # process group, gloo included.
            if getattr(metric, "collect_dir", "") is None:
                metric.collect_device = "gpu"
        return built

    def register_default_hooks(self, hooks: dict[str, Any] | None = None) -> None:
        hooks = dict(hooks or {})
        if hooks.get("runtime_info") in (None, {"type": "RuntimeInfoHook"}):
            hooks["runtime_info"] = TrainingLogHook()
        super().register_default_hooks(hooks)

    def register_hooks(self, *args: Any, **kwargs: Any) -> None:
        super().register_hooks(*args, **kwargs)
        step_hook = StepHook(self.cfg.get("compile"))
        # DescribeHook creates the checkpoint's entry that the next two extend.
        checkpoint_hooks = DescribeHook(), EstimatorHook(), HeldOutHook(), ResumeStateHook()
        for hook in (
            WorkDirHook(),
            ReseedHook(),
            FiniteWeightsHook(),
            *checkpoint_hooks,
            step_hook,
        ):
            self.register_hook(hook)
        if self.cfg.get("log_level", "INFO") not in ("DEBUG", "INFO") and self.rank == 0:
            self.register_hook(ProgressHook())

    def dump_config(self) -> None:
        """Left to WorkDirHook: neither a test nor a refused start may overwrite a run's config."""

    def train(self) -> nn.Module:
        with lock_work_directory(self.work_dir):
            saved = list_checkpoints(self.work_dir)
            if saved and not self._resume:
                raise InputError(
                    f"{self.work_dir}: this work directory holds checkpoints already. Continue "
                    "with --resume, choose another --work-dir, or delete the directory"
                )
            if saved and self._load_from is None:
                self._load_from = str(saved[-1])
            self._resume = self._resume and self._load_from is not None
            # ResumeStateHook restores the gradients that MMEngine reports as lost.
            self.logger.addFilter(lambda record: "iterations is lost" not in str(record.msg))
            return super().train()

    def test(self) -> dict[str, Any]:
        self._resume = False  # a config saved by a resumed run may hold resume=True
        if self._load_from and not self._has_loaded:
            self._restore_derived_settings(_read_checkpoint(self._load_from))
        return super().test()

    def _restore_derived_settings(self, checkpoint: dict[str, Any]) -> None:
        """A trained model keeps what it took from its own training data."""
        stored = checkpoint.get(KEY, {}).get("model", {}).get("data_preprocessor")
        preprocessor = unwrap_model(self).data_preprocessor
        if stored is None or not isinstance(preprocessor, SkeletonPreprocessor):
            return
        for key in self.derived_keys:
            value = stored.get(key, DERIVED_DEFAULTS[key])
            setattr(preprocessor, key, value)
            self.cfg.model.setdefault("data_preprocessor", {})[key] = value

    def _init_model_weights(self) -> None:
        super()._init_model_weights()
        if self.cfg.get("init_from") and not self._resume:
            self.logger.info(load_initial_weights(unwrap_model(self), self.cfg.init_from))

    def _maybe_compile(self, target: str) -> None:
        """StepHook compiles our models. MMEngine would recompile for each new clip length."""
        if not isinstance(unwrap_model(self), PackedRecognizer):
            super()._maybe_compile(target)

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        """A new length, schedule or learning rate applies. Other changes are refused."""
        path = _find_local_checkpoint(filename)
        checkpoint = _read_checkpoint(path)
        self._restore_derived_settings(checkpoint)
        try:
            has_new_schedule = check_resumable(self, checkpoint)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        self._load_from = path
        if not has_new_schedule:
            super().resume(path, *args, **kwargs)
            return
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            for group in self.optim_wrapper.param_groups
        ]
        super().resume(path, resume_param_scheduler=False)
        for group, options in zip(self.optim_wrapper.param_groups, groups, strict=True):
            group.update(options)
        advance_schedule(self)

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        path = _find_local_checkpoint(filename)
        try:
            checkpoint = super().load_checkpoint(path, *args, **kwargs)
        except InputError as error:
            raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from error
        check_version(checkpoint, path)
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        """The file appears under its name only when it is whole."""
        if filename.startswith("best_"):  # MMEngine omits the state that resuming needs
            kwargs |= {"save_optimizer": True, "save_param_scheduler": bool(self.param_schedulers)}
        with write_atomically(Path(out_dir) / filename) as path:
            super().save_checkpoint(str(path.parent), path.name, *args, **kwargs)


def _find_local_checkpoint(filename: str) -> str:
    if "://" in filename:  # MMEngine would unpickle it without restriction
        raise InputError(f"{filename}: download the checkpoint, and give its path")
    return str(find_checkpoint(filename).absolute())


def _read_checkpoint(filename: str) -> dict[str, Any]:
    path = _find_local_checkpoint(filename)
    checkpoint = compat.load_from_local(path)
    check_version(checkpoint, path)
    return checkpoint


def _selects_bfloat16(dtype: Any) -> bool:
    if not torch.cuda.is_available():
        return True
    has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return has_bfloat16 and dtype in (None, "bfloat16", torch.bfloat16)


def build_runner(cfg: Config) -> Runner:
    """SkeletonRunner, unless the config names its own `runner_type`."""
    cfg.setdefault("runner_type", SkeletonRunner.__name__)
    return RUNNERS.build(cfg)
