"""Muon (Jordan et al., 2024) for chosen matrices, and AdamW for the other parameters.

`torch.optim.Muon` does not fit: it takes only 2D parameters, MMEngine's wrapper holds one
optimizer, and it computes in bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from mmaction.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIMIZERS
from mmengine.optim import DefaultOptimWrapperConstructor
from torch import Tensor, nn
from torch.optim.adamw import adamw

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.layers.conv import Pointwise

# Of x <- a x + b (x x^T) x + c (x x^T)^2 x. Each iteration moves the singular values towards 1.
NEWTON_SCHULZ_COEFFICIENTS = ((4.08, -6.89, 2.93), (3.95, -6.30, 2.64), (3.74, -5.59, 2.30))


def orthogonalize(matrices: Tensor) -> Tensor:
    """Keep the singular vectors of (count, rows, columns), and roughly equalize their values."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for a, b, c in NEWTON_SCHULZ_COEFFICIENTS:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.Optimizer):
    """A parameter group with `muon_gain` holds (groups, in, out) weights, and takes Muon's update.

    That is the orthogonalized Nesterov momentum, times `lr * muon_gain`.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        defaults = {"lr": lr, "weight_decay": weight_decay, "betas": betas, "muon_gain": 0}
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            apply_update = self._apply_muon if group["muon_gain"] else self._apply_adamw
            for parameter in group["params"]:
                if parameter.grad is not None:
                    apply_update(parameter, group)

    def _apply_muon(self, parameter: Any, group: dict[str, Any]) -> None:
        state, beta = self.state[parameter], group["betas"][0]
        if not state:
            state["momentum_buffer"] = torch.zeros_like(parameter)
        momentum = state["momentum_buffer"].lerp_(parameter.grad, 1 - beta)
        update = orthogonalize(parameter.grad.lerp(momentum, beta))
        parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.add_(update, alpha=-group["lr"] * group["muon_gain"])

    def _apply_adamw(self, parameter: Any, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            state["exp_avg"], state["exp_avg_sq"] = (torch.zeros_like(parameter) for _ in range(2))
            state["step"] = torch.zeros(())
        state["step"] = state["step"].cpu()  # a resumed run loads it onto the model's device
        adamw(
            [parameter],
            [parameter.grad],
            [state["exp_avg"]],
            [state["exp_avg_sq"]],
            [],
            [state["step"]],
            foreach=False,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class MuonConstructor(DefaultOptimWrapperConstructor):
    """Puts the weights of `Pointwise` layers in one group, with `paramwise_cfg.muon_gain`."""

    def add_params(self, params: list[dict], module: nn.Module, *args: Any, **kwargs: Any) -> None:
        if set(self.paramwise_cfg) != {"muon_gain"}:
            raise InputError(
                f"paramwise_cfg must hold muon_gain only, got {list(self.paramwise_cfg)}"
            )
        matrices = [layer.weight for layer in module.modules() if isinstance(layer, Pointwise)]
        matrix_ids = set(map(id, matrices))
        others = [parameter for parameter in module.parameters() if id(parameter) not in matrix_ids]
        params += [{"params": others}, {"params": matrices, **self.paramwise_cfg}]
