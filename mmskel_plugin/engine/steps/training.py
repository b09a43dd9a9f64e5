"""A `train_step` that replays preprocessing, the loss and the backward pass as one CUDA graph."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from mmaction.structures import ActionDataSample
from mmengine.dist import all_reduce, is_distributed
from mmengine.optim import OptimWrapper
from torch import Tensor, nn

from mmskel_plugin.engine.steps.checks import describe_error, find_replay_obstacle
from mmskel_plugin.engine.steps.compiler import CompiledBackbone
from mmskel_plugin.engine.steps.replay import GraphReplay, pad_to_bucket
from mmskel_plugin.engine.steps.snapshot import ModelSnapshot
from mmskel_plugin.models import PackedRecognizer
from mmskel_plugin.models.packed.packing import HostBatch

MIN_STEPS_PER_REBUILD = 20  # a model that changes more often than this runs eagerly


class TrainingStep:
    """Computes the gradients into one flat buffer, and leaves the update to the optimizer wrapper.

    Any optimizer, scheduler, clipping and accumulation therefore work unchanged. The ranks average
    the buffer, so each may fall back to eager steps on its own.

    Args:
        compile_options: The options of `torch.compile`, or None for no compiler.
        log: Receives one line for each change of execution mode.
    """

    def __init__(
        self,
        model: PackedRecognizer,
        optim_wrapper: OptimWrapper,
        compile_options: dict[str, Any] | None,
        log: Callable[[str], object],
    ) -> None:
        self.model, self.optim_wrapper = model, optim_wrapper
        self.compile_options, self.log = compile_options, log
        self.snapshot: ModelSnapshot | None = None
        self.replay: GraphReplay | None = None
        self.parameters: list[nn.Parameter] = []
        self.step_count = self.rebuild_count = self.rebuild_step = 0
        self.outputs: dict[str, Tensor] = {}
        if optim_wrapper.clip_grad_kwargs:  # MMEngine would read the norm back at every step
            optim_wrapper.clip_func = partial(self._clip_gradients, optim_wrapper.clip_func)

    def __call__(self, data: dict[str, Any], optim_wrapper: OptimWrapper) -> dict[str, Tensor]:
        self.step_count += 1
        if self.snapshot is None or (self.replay and not self.snapshot.is_current()):
            self._rebuild(data)
        values = self._run_replayed(data) if self.replay else self._run_eagerly(data)
        if is_distributed():
            all_reduce(self.step_gradients, "mean")
        outputs = self.outputs = dict(zip(self.output_names, values.unbind(), strict=True))
        # The wrapper scales this placeholder for accumulation, and its backward pass calls the
        # hook. On the host, that needs neither a kernel nor autograd's device thread.
        loss = torch.zeros((), device="cpu", requires_grad=True)
        loss.register_hook(self._accumulate_gradients)
        optim_wrapper.update_params(loss)
        return outputs

    def _rebuild(self, data: dict[str, Any]) -> None:
        model = self.model
        self.snapshot, self.replay = ModelSnapshot(model), None
        self.rebuild_count += 1
        self.rebuild_step = self.step_count
        if self.rebuild_count > 3 + self.step_count // MIN_STEPS_PER_REBUILD:
            obstacle: str | None = "the model's attributes change at almost every step"
        else:
            with torch.random.fork_rng([]), self.optim_wrapper.optim_context(model):
                batch = self._prepare_batch(data)
                obstacle = find_replay_obstacle(model, batch, _compute_losses)
        if obstacle:
            self.log(f"Training runs eagerly: {obstacle}.")
            return
        # The replica shares all storage. Its parameters are new autograd leaves, because DDP binds
        # the model's own to the default stream, which a capture must not touch.
        shared = {id(tensor): tensor for tensor in (*model.buffers(), *self.snapshot.tensors)}
        shared |= {id(p): nn.Parameter(p.detach(), p.requires_grad) for p in model.parameters()}
        replica = copy.deepcopy(model, shared)
        if self.compile_options is not None:
            backbone = replica.backbone
            backbone.forward_packed = CompiledBackbone(backbone, self.compile_options, self.log)
        self._allocate_gradients()
        self.replay = GraphReplay(partial(self._run_padded, replica), self.gradients.device)

    def _prepare_batch(self, data: dict[str, Any]) -> HostBatch:
        preprocessor = self.model.data_preprocessor
        # Mixup replaces the labels, and an eager step may need the original ones.
        samples = [SimpleNamespace(gt_label=sample.gt_label) for sample in data["data_samples"]]
        batch = preprocessor.prepare({**data, "data_samples": samples}, training=True)
        batch["labels"] = torch.stack([sample.gt_label for sample in samples])
        return pad_to_bucket(batch, bool(preprocessor.frames))

    def _run_replayed(self, data: dict[str, Any]) -> Tensor:
        assert self.replay is not None
        if len(data["data_samples"]) == 1:  # the compiler would specialize on this size
            return self._run_eagerly(data)
        is_first_step = self.step_count == self.rebuild_step
        try:
            with _restore_on_error(self.model) if is_first_step else nullcontext():
                return self.replay(self._prepare_batch(data))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the compiler and the capture raise many kinds
            if self.compile_options is None:
                self.log(f"Training runs eagerly: the capture raised {describe_error(error)}.")
                self.replay = None
                return self._run_eagerly(data)
            self.log(f"Training goes on without the compiler, after {describe_error(error)}.")
            self.compile_options = None
            self._rebuild(data)
            return self._run_replayed(data) if self.replay else self._run_eagerly(data)

    def _run_padded(self, replica: PackedRecognizer, batch: HostBatch) -> Tensor:
        with self.optim_wrapper.optim_context(replica):
            losses = _compute_losses(replica, batch)
        return self._compute_gradients(replica, losses)

    def _run_eagerly(self, data: dict[str, Any]) -> Tensor:
        self._allocate_gradients()
        with self.optim_wrapper.optim_context(self.model):
            losses = self.model(**self.model.data_preprocessor(data, True), mode="loss")
        return self._compute_gradients(self.model, losses)

    def _allocate_gradients(self) -> None:
        """Again only if the trainable parameters have changed: the graphs write to this memory."""
        parameters = [p for p in self.model.parameters() if p.requires_grad]
        if list(map(id, parameters)) == list(map(id, self.parameters)):
            return
        self.parameters, sizes = parameters, [p.numel() for p in parameters]
        self.step_gradients, self.gradients = parameters[0].new_zeros(2, sum(sizes))
        chunks = zip(self.gradients.split(sizes), parameters, strict=True)
        self.gradient_views = [chunk.view_as(parameter) for chunk, parameter in chunks]

    def _compute_gradients(self, model: PackedRecognizer, losses: dict[str, Any]) -> Tensor:
        """Fill `step_gradients`, and return the values of `output_names`."""
        loss, outputs = model.parse_losses(losses)
        parameters = [p for p in model.parameters() if p.requires_grad]
        if model is self.model:
            gradients = _run_backward(loss, parameters)
        else:
            gradients = torch.autograd.grad(loss, parameters, allow_unused=True)
        self.is_used = [gradient is not None or is_distributed() for gradient in gradients]
        flattened = [
            (torch.zeros_like(parameter) if gradient is None else gradient).flatten()
            for gradient, parameter in zip(gradients, parameters, strict=True)
        ]
        torch.cat(flattened, out=self.step_gradients)
        self.output_names = list(outputs)
        return torch.stack([value.detach().float() for value in outputs.values()])

    def _accumulate_gradients(self, scale: Tensor) -> None:
        if all(parameter.grad is None for parameter in self.parameters):
            self.gradients.zero_()
        else:  # after accumulation, resuming or a rebuild, or with parameters that no optimizer has
            for parameter, view in zip(self.parameters, self.gradient_views, strict=True):
                if parameter.grad is None:
                    view.zero_()
                elif parameter.grad is not view:
                    view.copy_(parameter.grad)
        self.gradients.add_(self.step_gradients, alpha=scale.item())
        for parameter, view, is_used in zip(
            self.parameters, self.gradient_views, self.is_used, strict=True
        ):
            if is_used:
                parameter.grad = view

    def _clip_gradients(self, clip: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        if (norm := clip(*args, **kwargs)) is not None:
            self.outputs[self.optim_wrapper.grad_name] = norm


@contextmanager
def _restore_on_error(model: PackedRecognizer) -> Iterator[None]:
    """Undo a failed attempt's random draws and its updates of the running statistics."""
    device = model.data_preprocessor.sides.device
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    buffers = [buffer.clone() for buffer in model.buffers()]
    try:
        yield
    except Exception:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        for buffer, value in zip(model.buffers(), buffers, strict=True):
            buffer.copy_(value)
        raise


def _run_backward(loss: Tensor, parameters: list[nn.Parameter]) -> tuple[Tensor | None, ...]:
    """Unlike `autograd.grad`, this runs accumulation hooks and reentrant checkpoints."""
    accumulated = [parameter.grad for parameter in parameters]
    for parameter in parameters:
        parameter.grad = None
    loss.backward()
    gradients = tuple(parameter.grad for parameter in parameters)
    for parameter, gradient in zip(parameters, accumulated, strict=True):
        parameter.grad = gradient
    return gradients


class _LabelSample(ActionDataSample):
    """A graph gets the labels alone. Asking for another field raises instead of finding none."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise RuntimeError(f"the model reads {name!r} from a data sample")

    def __contains__(self, name: str) -> bool:
        return hasattr(self, name)

    def metainfo_keys(self) -> list[str]:
        raise RuntimeError("the model reads the metainfo of a data sample")


def _compute_losses(model: PackedRecognizer, batch: HostBatch) -> dict[str, Any]:
    samples = [_LabelSample(gt_label=label) for label in batch["labels"]]
    return model(model.data_preprocessor.transform(batch, padded=True), samples, mode="loss")
