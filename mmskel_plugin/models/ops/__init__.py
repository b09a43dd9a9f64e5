"""Primitives below the layers. Each has a plain PyTorch form and, on CUDA, a Triton kernel."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from mmskel_plugin.models.ops import kernels as kernels

_TRITON_SUPPORT: dict[int, bool] = {}  # by device index; torch.compile bypasses functools.cache


class _KernelSwitch(threading.local):
    is_enabled = False


_KERNEL_SWITCH = _KernelSwitch()


@contextmanager
def enable_kernels(is_enabled: bool = True) -> Iterator[None]:
    """Within the block, this thread computes on CUDA with the Triton kernels."""
    previous, _KERNEL_SWITCH.is_enabled = _KERNEL_SWITCH.is_enabled, is_enabled
    try:
        yield
    finally:
        _KERNEL_SWITCH.is_enabled = previous


def uses_triton(x: Tensor) -> bool:
    """Whether to compute on `x` with `ops.kernels`, which the first true answer imports."""
    if not (_KERNEL_SWITCH.is_enabled and x.is_cuda) or x.dtype == torch.float64:
        return False
    if x.device.index not in _TRITON_SUPPORT:
        _TRITON_SUPPORT[x.device.index] = _load_kernels(x.device)
    return _TRITON_SUPPORT[x.device.index]


def _load_kernels(device: torch.device) -> bool:
    if not find_spec("triton") or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        import_module("triton").runtime.driver.active.get_current_target()  # builds an extension
    except Exception as error:  # no C compiler, or no Python headers
        warnings.warn(f"mmskel runs without its Triton kernels: {error}", stacklevel=1)
        return False
    warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")  # the kernels accept either value
    import_module(f"{__name__}.kernels")
    return True


def apply_autocast(x: Tensor) -> Tensor:
    """Cast `x` as autocast casts the input of a convolution."""
    device_type = x.device.type
    enabled = torch.is_autocast_enabled(device_type)
    return x.to(torch.get_autocast_dtype(device_type)) if enabled else x
