"""What a set of weights is valid for. It is stored in the state dict, so every loader checks it."""

import json
from typing import Any

import torch
from torch import nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.layout import Layout

IDENTITY = "identity"  # the state-dict key of `describe_identity`
# The PyTorch modules that our own layers are built from.
_DEFAULT_TYPES = {
    *(nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GLU, nn.Softmax, nn.Identity),
    *(nn.Linear, nn.Dropout, nn.Sequential, nn.ModuleList),
}


class IdentityMixin(nn.Module):
    """Stores a recognizer's identity in its state dict, and checks it on loading."""

    backbone: Any
    cls_head: Any
    data_preprocessor: Any
    neck: Any
    parse_losses: Any

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *args)
        # As a tensor, because MMEngine takes every entry for one.
        text = bytearray(json.dumps(describe_identity(self)).encode())
        destination[prefix + IDENTITY] = torch.frombuffer(text, dtype=torch.uint8)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """MMEngine only logs a mismatch, and then scores a half-loaded model."""
        if prefix + IDENTITY in state_dict:
            check_identity(
                self, json.loads(state_dict.pop(prefix + IDENTITY).cpu().numpy().tobytes())
            )
            expected, stored = (
                {(key, value.shape) for key, value in tensors.items() if value.dim()}
                for tensors in (self.state_dict(prefix=prefix), state_dict)
            )
            differing = {key for key, _ in expected ^ stored if key.startswith(prefix)}
            if differing := differing - {prefix + IDENTITY}:
                raise InputError(
                    f"the checkpoint is of another network: {len(differing)} weights differ in "
                    f"name or shape, such as {min(differing)}"
                )
        super()._load_from_state_dict(state_dict, prefix, *args)


def describe_identity(model: Any) -> dict[str, Any]:
    return {
        "layout": model.backbone.layout.to_dict(),
        "channels": model.backbone.in_channels,
        "num_classes": model.cls_head.num_classes,
        "classes": model.classes,
        "types": find_custom_types(model),
    }


def find_custom_types(model: nn.Module) -> dict[str, str]:
    """The qualified class name of each submodule that is not ours and affects the scores."""
    return {
        path: f"{type(module).__module__}.{type(module).__name__}"
        for path, module in model.named_modules()
        if not type(module).__module__.startswith("mmskel_plugin.")
        and type(module) not in _DEFAULT_TYPES
        and not path.startswith("cls_head.loss_cls")
        and not _is_converted_norm(module)
    }


def _is_converted_norm(module: nn.Module) -> bool:
    """MMEngine converts norms to SyncBatchNorm and back, which preserves their scores."""
    is_library_type = type(module).__module__.startswith(("torch.", "mmengine."))
    return is_library_type and isinstance(module, nn.modules.batchnorm._BatchNorm)


def check_identity(model: Any, stored: dict[str, Any]) -> None:
    if "types" in stored:  # version 1 did not record them
        _check_types(find_custom_types(model), stored["types"])
    layout, channels = model.backbone.layout, model.backbone.in_channels
    stored_layout = Layout.from_dict(stored["layout"])
    if not layout.has_same_skeleton(stored_layout) or channels != stored["channels"]:
        description = stored_layout.describe(stored["channels"])
        cause = f"is for {description}, not for this layout, {layout.describe(channels)}"
    elif stored["num_classes"] != model.cls_head.num_classes:
        cause = f"has {stored['num_classes']} classes, not {model.cls_head.num_classes}"
    elif model.classes and stored["classes"] and model.classes != stored["classes"]:
        pairs = enumerate(zip(stored["classes"], model.classes, strict=True))
        label, (old, new) = next(pair for pair in pairs if pair[1][0] != pair[1][1])
        cause = f"has other classes, or another class order: {label} is {old!r}, not {new!r}"
    else:
        return
    raise InputError(f"the checkpoint {cause}. To fine-tune from it, use --init")


def _check_types(actual: dict[str, str], stored: dict[str, str]) -> None:
    """Class names are compared without their modules, which a project may rename."""
    for path in sorted(actual.keys() | stored.keys()):
        stored_type, actual_type = (
            types.get(path, "the default type") for types in (stored, actual)
        )
        if stored_type.rpartition(".")[2] != actual_type.rpartition(".")[2]:
            advice = (
                ". Import the module that defines it (--import MODULE)" if path in stored else ""
            )
            raise InputError(
                f"the checkpoint's {path or 'recognizer'} is {stored_type}, but this process "
                f"builds {actual_type}{advice}"
            )
