"""Operators that Dynamo records as one node, and that Inductor still fuses with their neighbors."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

type Operator = Callable[..., Tensor]


def define_composite_operator(mutates_args: Sequence[str] = ()) -> Callable[[Operator], Operator]:
    """Dynamo traces anew in every process, and is slow to trace an `autograd.Function`."""

    def define_operator(function: Operator) -> Operator:
        name = f"mmskel::{function.__name__}"
        torch.library.define(name, torch.library.infer_schema(function, mutates_args=mutates_args))
        torch.library.impl(name, "CompositeImplicitAutograd", function)
        return getattr(torch.ops.mmskel, function.__name__).default

    return define_operator
