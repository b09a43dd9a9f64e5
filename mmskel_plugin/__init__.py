"""Skeleton action recognition for MMAction2. Importing this package registers all of it."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from mmskel_plugin.config_loader import config_path

__all__ = ["Predictor", "config_path", "register"]


def register() -> None:
    """Put the layouts, datasets, models, runner and metrics in MMAction2's registries."""
    modules = "compat datasets.dataset datasets.transforms models engine evaluation.metric"
    modules += " datasets.recordings engine.calibration evaluation.recording_metric"
    for module in modules.split():
        import_module(f"{__name__}.{module}")


def __getattr__(name: str) -> Any:
    if name == "Predictor":
        return import_module(f"{__name__}.inference.predictor").Predictor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# PyTorch takes seconds to import, so the mmskel command registers only when it needs a model.
if "mmskel_command" not in sys.modules and find_spec("mmaction"):
    register()
