"""The state of a causal network: the last time steps of each layer's input."""

import torch
from torch import Tensor


class History:
    """Layers call `prepend` in a fixed order, so the state is one (bodies, state_size) tensor.

    A state of zeros, or None, is that of a body that has not been observed yet.
    """

    def __init__(self, state: Tensor | None = None) -> None:
        self._state, self._offset = state, 0
        self._tails: list[Tensor] = []

    def prepend(self, x: Tensor, step_count: int) -> Tensor:
        """Return (bodies, steps, channels) with the `step_count` preceding steps in front."""
        shape = step_count, x.shape[2]
        start, self._offset = self._offset, self._offset + step_count * x.shape[2]
        if self._state is None:
            past = x.new_zeros(x.shape[0], *shape)
        else:
            past = self._state[:, start : self._offset].unflatten(1, shape).to(x.dtype)
        x = torch.cat([past, x], 1)
        self._tails.append(x[:, -step_count:])
        return x

    def get_next_state(self) -> Tensor:
        return torch.cat([tail.flatten(1) for tail in self._tails], 1)
