"""Tracing a module to ONNX, and the inputs and tolerance with which the file is verified."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules
from torch import Tensor, nn

from mmskel_plugin.errors import MAX_FRAMES, MAX_PEOPLE, InputError
from mmskel_plugin.inference.card import ModelCard

TOLERANCE = 1e-4
TRIAL_SHAPES = [(1, 1), (1, 2), (1, 31), (2, 64), (3, 150), (0, 0)]
REWRITE_RULES = [
    rules.materialize_reshape_shape_rule,
    rules.no_op_transpose_rule,
    rules.reshape_reshape_rule,
    rules.squeeze_reshape_1d_rule,
    rules.transpose_transpose_rule,
]


def trace_module(
    module: nn.Module,
    inputs: dict[str, Tensor],
    output_names: list[str],
    dynamic_shapes: Any,
    metadata: dict[str, str],
) -> Any:
    """Return the `ONNXProgram` of `module`, with `metadata` and no other."""
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=dynamic_shapes,
            opset_version=18,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    _simplify_graph(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the exporting machine
    program.model.graph.metadata_props.clear()
    program.model.metadata_props.update(metadata)
    return program


def _simplify_graph(model: onnx_ir.Model) -> None:
    """Replaces the exporter's optimizer, whose `slice_split_rule` is quadratic in the nodes."""
    optimizer.fold_constants(model, onnx_shape_inference=True)
    rewriter.rewrite(model, REWRITE_RULES)
    onnx_ir.passes.Sequential(
        passes.IdentityEliminationPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
    )(model)


def check_difference(output_path: object, differences: Sequence[float]) -> float:
    """Return the largest of the `differences` from PyTorch, unless it exceeds TOLERANCE."""
    difference = float(np.max(differences))
    if not difference <= TOLERANCE:
        raise InputError(f"{output_path}: not written: it differs from PyTorch by {difference:.1e}")
    return difference


def generate_trial_clips(
    card: ModelCard, fixed_shape: tuple[int, int] | None
) -> Iterator[np.ndarray]:
    """Drifting poses of other shapes than the traced one, with padding and missing joints."""
    random = np.random.default_rng(0)
    joints, dims = len(card.layout.joints), card.layout.dims
    limits = fixed_shape or (MAX_PEOPLE, MAX_FRAMES)
    for people, frames in np.minimum([*TRIAL_SHAPES, fixed_shape or (2, 5)], limits):
        steps = random.normal(0, 0.02, (people, frames, joints, card.channels))
        clip = random.normal(size=(people, 1, joints, card.channels)) + steps.cumsum(1)
        clip[..., dims:] = random.uniform(0.3, 1, clip[..., dims:].shape)
        if people > 1:
            clip[random.random(clip.shape[:3]) < 0.1] = 0
            clip[0, frames // 2 :] = 0
        yield clip.astype(np.float32)
    yield np.zeros((1, 1, joints, card.channels), np.float32)
