"""Folding batch norms into the convs before them, as a pass over a trained model."""

import copy

import torch
from torch import nn

from mmskel_plugin.models.layers.conv import Pointwise, TemporalConv
from mmskel_plugin.models.layers.norm import Norm

HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def has_hook(parameter: nn.Parameter) -> bool:
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks)


def find_hooked_module(model: nn.Module) -> str | None:
    """The path of a module with a hook or a replaced `forward`, which a copy would not preserve."""
    for path, module in model.named_modules():
        hooks = (
            *(getattr(module, name) for name in HOOK_TABLES),
            *map(has_hook, module.parameters(recurse=False)),
        )
        if any(hooks) or "forward" in vars(module):
            return path or "the model"
    has_global_hooks = nn.modules.module._has_any_global_hook()
    return "every module" if has_global_hooks else None


@torch.no_grad()
def fold_batch_norms[Model: nn.Module](model: Model) -> Model:
    """A copy for evaluation. Subclassed layers, other norms and hooked models stay unfolded."""
    if find_hooked_module(model):
        return model
    try:
        model = copy.deepcopy(model)
    except TypeError, RuntimeError:  # an attribute is a lock, or a tensor inside an autograd graph
        return model
    for layer in list(model.modules()):
        if type(layer) is Pointwise:
            shape: tuple[int, ...] = (layer.weight.shape[0], 1, -1)
        elif type(layer) is TemporalConv and layer.gate is None:
            shape = (-1, 1, 1, 1)
        else:
            continue
        norm = layer.norm
        if type(norm) is not Norm or norm.running_mean is None or norm.running_var is None:
            continue
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        bias = -norm.running_mean if layer.bias is None else layer.bias - norm.running_mean
        layer.weight.mul_(scale.view(shape))
        layer.bias, layer.norm = nn.Parameter(norm.bias + bias * scale), nn.Identity()
        if type(layer.activation) is nn.ReLU:
            layer.activation = nn.ReLU(inplace=True)
    return model
