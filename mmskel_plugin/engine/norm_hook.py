"""Batch-norm statistics that converge in a short run."""

from mmaction.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmskel_plugin.models.layers.norm import Norm

TIME_CONSTANT_COUNT = 8  # in a run, so that the initial statistics keep a weight under exp(-8)


@HOOKS.register_module()
class NormMomentumHook(Hook):
    """Raises the momentum of every `Norm` to TIME_CONSTANT_COUNT / max_iters, if it is lower."""

    def before_train(self, runner: Runner) -> None:
        minimum = min(TIME_CONSTANT_COUNT / runner.max_iters, 1.0)
        for module in runner.model.modules():
            if isinstance(module, Norm) and module.momentum is not None:
                module.momentum = max(module.momentum, minimum)
