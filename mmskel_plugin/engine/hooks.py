"""What SkeletonRunner adds to every run."""

import random
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner

from mmskel_plugin.engine import checkpoints
from mmskel_plugin.errors import InputError
from mmskel_plugin.progress import track_progress


def unwrap_model(runner: Runner) -> Any:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


class ReseedHook(Hook):
    """Randomness follows from seed, step and rank alone, so a resumed run draws the same."""

    priority = "VERY_HIGH"

    def before_train(self, runner: Runner) -> None:
        # The sampler is built before a resumed run learns its seed.
        loader, hub = runner.train_dataloader, runner.message_hub
        sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        if hasattr(sampler, "seed"):
            sampler.seed = hub.get_info("sampler_seed", int(sampler.seed))
            hub.update_info("sampler_seed", sampler.seed)

    def before_train_epoch(self, runner: Runner) -> None:
        self._reseed(runner, purpose=0)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        self._reseed(runner, purpose=1)

    def _reseed(self, runner: Runner, purpose: int) -> None:
        sequence = np.random.SeedSequence([runner.seed, runner.iter, runner.rank, purpose])
        seed = int(sequence.generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_available():
            torch.cuda.manual_seed(seed)


class FiniteWeightsHook(Hook):
    """Stops a diverged run before it can save."""

    priority = "HIGH"

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # The last step's update, or another rank's, has not been through a loss yet.
        for name, weight in checkpoint["state_dict"].items():  # on the host
            if not weight.isfinite().all():
                raise InputError(
                    f"{name} is not finite after epoch {runner.epoch + 1}, so no checkpoint was "
                    "saved. Lower the learning rate. Earlier checkpoints are kept"
                )


class DescribeHook(Hook):
    """Writes the model's description and the run's history into checkpoints."""

    def before_train(self, runner: Runner) -> None:
        self.description = checkpoints.describe_run(runner.cfg, unwrap_model(runner))

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        history = runner.message_hub.get_info("history", [])
        checkpoint[checkpoints.KEY] = {**self.description, "history": history}
        # Without MMEngine's log buffers, a plain `torch.load` opens the file.
        hub = checkpoint["message_hub"]
        hub["log_scalars"] = {}
        hub["runtime_info"].pop("eta", None)
        hub["resumed_keys"] = {key: True for key in hub["runtime_info"]}


class ProgressHook(Hook):
    """A bar with the time left, for runs whose log level hides the progress lines."""

    def before_train(self, runner: Runner) -> None:
        self._start_bar("Training", runner.max_iters - runner.iter)

    def before_test(self, runner: Runner) -> None:
        self._start_bar("Testing", len(runner.test_dataloader))

    def _start_bar(self, description: str, steps: int) -> None:
        self.bar = track_progress(range(steps), description)
        next(self.bar, None)

    def after_train_iter(self, runner: Runner, **step: Any) -> None:  # type: ignore[override]
        next(self.bar, None)

    after_test_iter = after_train_iter  # type: ignore[assignment]
