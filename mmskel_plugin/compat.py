"""Workarounds for MMAction2 1.2.0 and MMEngine 0.10.7. Each is inert where its fault is absent."""

import atexit
import os
import pickle
import pkgutil
import sys
import time
import types
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer
from mmengine.optim import OptimWrapper
from mmengine.runner.checkpoint import CheckpointLoader

from mmskel_plugin.errors import InputError

# MMEngine and MMCV call pkgutil.find_loader, which Python 3.14 removed.
vars(pkgutil).setdefault("find_loader", lambda name: getattr(find_spec(name), "loader", None))
# PoseCompact uses np.Inf, which NumPy 2 removed.
vars(np).setdefault("Inf", np.inf)
# MMAction2 has invalid escape sequences, reported wherever it has no bytecode.
warnings.filterwarnings("ignore", category=SyntaxWarning, module=r".*\bmmaction\b")
# mmcv-lite warns of a missing operator that no skeleton model uses.
warnings.filterwarnings("ignore", "Fail to import ``MultiScaleDeformableAttention``")

# `import mmaction.models` fails on models/localizers/drn: the wheel lacks it, and in the source
# tree it imports torchvision, which mmaction2 does not require.
_drn_path = Path(import_module("mmaction").__path__[0]) / "models/localizers/drn/drn.py"
if not (_drn_path.exists() and find_spec("torchvision")):
    _drn = types.ModuleType("mmaction.models.localizers.drn.drn")
    vars(_drn)["DRN"] = None
    sys.modules.setdefault(_drn.__name__, _drn)

# It also imports its multimodal models wherever transformers is installed, and those fail on
# transformers 5.
_dependency = import_module("mmaction.utils.dependency")
if _dependency.satisfy_requirement("transformers>=5"):
    vars(_dependency)["WITH_MULTIMODAL"] = False

# The stock heads convert their scores to NumPy, which has no bfloat16.
_base_head = import_module("mmaction.models.heads").BaseHead
_stock_loss_by_feat = _base_head.loss_by_feat


def _compute_loss_in_float32(self: Any, cls_scores: torch.Tensor, data_samples: Any) -> Any:
    is_bfloat16 = cls_scores.dtype == torch.bfloat16
    return _stock_loss_by_feat(
        self, cls_scores.float() if is_bfloat16 else cls_scores, data_samples
    )


_base_head.loss_by_feat = _compute_loss_in_float32


def _get_history_statistic(owner: Any, name: str) -> Any:
    """Replaces `getattr`, by which MMEngine's checkpoints name their log statistics."""
    if owner is HistoryBuffer and name in ("min", "max", "mean", "current"):
        return getattr(HistoryBuffer, name)
    raise pickle.UnpicklingError(f"getattr of {name!r}")


_rebuild_array = np.empty(0).__reduce__()[0]
_rebuild_scalar = np.float64(0).__reduce__()[0]
_CHECKPOINT_GLOBALS: list[Any] = [
    HistoryBuffer,
    (_get_history_statistic, "builtins.getattr"),
    np.ndarray,
    np.dtype,
    *(type(np.dtype(code)) for code in "?bBhilqefd"),
    _rebuild_array,
    _rebuild_scalar,
    (_rebuild_array, "numpy.core.multiarray._reconstruct"),  # as NumPy 1 wrote them
    (_rebuild_scalar, "numpy.core.multiarray.scalar"),
]


@CheckpointLoader.register_scheme(prefixes="", force=True)
def load_from_local(filename: str | Path, map_location: Any = "cpu") -> dict[str, Any]:
    """Load a checkpoint without running code from it.

    MMEngine's own loader fails on its own checkpoints since torch 2.6.
    """
    path = Path(filename).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such checkpoint")
    try:
        with torch.serialization.safe_globals(_CHECKPOINT_GLOBALS):
            checkpoint = torch.load(path, map_location, weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: refused: it is not a checkpoint of weights and plain data, and loading it "
            "could run code"
        ) from error
    except Exception as error:  # torch raises many kinds on a damaged archive
        raise InputError(f"{path}: the checkpoint is truncated or corrupted") from error
    if not isinstance(checkpoint, dict):
        raise InputError(f"{path}: not a checkpoint")
    if isinstance(checkpoint.get("meta"), dict):
        checkpoint["meta"].pop("config", None)  # Runner.resume would execute this text
    return checkpoint


def start_cpu_process_group() -> None:
    """MMEngine's `init_dist` selects a CUDA device even where there is none."""
    if not torch.distributed.is_initialized() and "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        # Gloo's threads free the last exchange's tensors late, and abort the process if Python has
        # shut down by then. Destroying the group does not wait for them while a model holds it.
        atexit.register(time.sleep, 0.2)


class Bfloat16OptimWrapper(OptimWrapper):
    """`AmpOptimWrapper` asserts on a CPU, and scales the loss, which bfloat16 does not need."""

    def __init__(
        self, loss_scale: Any = None, dtype: Any = None, use_fsdp: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        device_type = next(model.parameters()).device.type
        with super().optim_context(model), torch.autocast(device_type, torch.bfloat16):
            yield


def initialize_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD leaves its momentum uninitialised when loss scaling skips the first step."""
    for group in optimizer.param_groups:
        if group.get("fused") and group.get("momentum") and not group["dampening"]:
            for parameter in group["params"]:
                optimizer.state[parameter].setdefault(
                    "momentum_buffer", torch.zeros_like(parameter)
                )
