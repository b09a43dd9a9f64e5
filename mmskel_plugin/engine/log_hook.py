"""Logging a step's outputs without waiting for the device."""

import math
from typing import Any

from mmengine.hooks import LoggerHook, RuntimeInfoHook
from mmengine.runner import IterBasedTrainLoop, Runner

from mmskel_plugin.errors import InputError

MAX_PENDING_STEPS = 100
MIN_HISTORY_ROWS = 10  # of an iteration-based run


class TrainingLogHook(RuntimeInfoHook):
    """Reads the outputs back once for each log line, and stops a run whose loss is not finite.

    It also keeps the `history` that checkpoints store: one row of metrics for each epoch.
    """

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self.pending: list[tuple[dict[str, Any], list[Any]]] = []
        self.intervals = [hook.interval for hook in runner.hooks if isinstance(hook, LoggerHook)]
        self.epoch_length = self.row_interval = len(runner.train_dataloader)
        if isinstance(runner.train_loop, IterBasedTrainLoop):
            self.row_interval = max(1, min(self.epoch_length, runner.max_iters // MIN_HISTORY_ROWS))
        self.history = runner.message_hub.get_info("history", [])
        runner.message_hub.update_info("history", self.history)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.pending.append((outputs, data_batch["data_samples"]))
        counts = batch_idx + 1, runner.iter + 1
        ends_row = counts[0] % self.row_interval == 0 or counts[1] == runner.max_iters
        is_logged = any(count % interval == 0 for count in counts for interval in self.intervals)
        is_deferred = getattr(outputs["loss"], "is_cuda", False) and batch_idx > 0
        if ends_row or is_logged or not is_deferred or len(self.pending) >= MAX_PENDING_STEPS:
            self._read_outputs(runner)
        if ends_row:
            self._append_history_row(runner, batch_idx % self.row_interval + 1)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        super().after_val_epoch(runner, metrics)
        if getattr(self, "history", None) and "acc/top1" in metrics:
            self.history[-1]["val_top1"] = float(metrics["acc/top1"])
        if getattr(self, "history", None) and "acc/recordings" in metrics:
            row = {name.removeprefix("acc/"): float(value) for name, value in metrics.items()}
            self.history[-1]["val_recordings"] = row

    def _read_outputs(self, runner: Runner) -> None:
        pending, self.pending = self.pending, []
        for outputs, samples in pending:
            for name, value in outputs.items():
                runner.message_hub.update_scalar(f"train/{name}", value)
            if not math.isfinite(runner.message_hub.get_scalar("train/loss").current()):
                names = ", ".join(sample.get("frame_dir", "unnamed") for sample in samples)
                raise InputError(
                    f"the loss is not finite in epoch {runner.epoch + 1}, on the clips {names}. "
                    "Check them, or lower the learning rate. Earlier checkpoints are kept"
                )

    def _append_history_row(self, runner: Runner, step_count: int) -> None:
        scalars, epoch = runner.message_hub.log_scalars, (runner.iter + 1) / self.epoch_length
        row = {"epoch": int(epoch) if epoch.is_integer() else epoch}
        for name in ("lr", "loss", "top1_acc"):
            if f"train/{name}" in scalars:
                row[name] = float(scalars[f"train/{name}"].mean(step_count))
        self.history.append(row)
        # Each logged value copies its whole buffer, which would slow a long run step by step.
        for buffer in scalars.values():
            buffer._log_history, buffer._count_history = (part[-1000:] for part in buffer.data)
