"""Products along the joints, with one matrix for each body and group.

Features are (rows, joints, groups x hops x channels). A matrix has a row or a column for each
(joint, hop), so it can expand features to several hops, or sum over them.
"""

from torch import Tensor

from mmskel_plugin.models import ops
from mmskel_plugin.models.packed.segments import Segments

MAX_KERNEL_JOINTS = 42  # with three hops, a matrix of more joints exceeds the kernels' tiles


def apply_graphs(graphs: Tensor, x: Tensor, bodies: Segments) -> Tensor:
    """Multiply each frame by its body's matrix.

    `graphs` is (bodies, groups, joints x out hops, joints x in hops). Without the first dimension,
    all bodies share it.
    """
    groups, _, in_nodes = graphs.shape[-3:]
    joints = x.shape[1]
    if ops.uses_triton(x) and joints <= MAX_KERNEL_JOINTS:
        graphs, x = graphs.expand(bodies.count, -1, -1, -1), ops.apply_autocast(x)
        return ops.kernels.graph.apply_graphs(
            graphs, x, bodies.index, bodies.starts, bodies.lengths
        )
    graphs = bodies.broadcast_to_rows(graphs) if graphs.dim() == 4 else graphs[None]
    y = graphs @ _split_groups(x, groups, x.shape[2] * joints // (groups * in_nodes))
    return y.unflatten(2, (joints, -1)).transpose(1, 2).flatten(2)


def average_products(queries: Tensor, keys: Tensor, bodies: Segments, groups: int) -> Tensor:
    """(bodies, groups, joints x query hops, joints): the mean query . key per channel and frame."""
    channels = keys.shape[2] // groups
    if ops.uses_triton(keys) and keys.shape[1] <= MAX_KERNEL_JOINTS:
        queries, keys = ops.apply_autocast(queries), ops.apply_autocast(keys)
        total = ops.kernels.graph.sum_products(
            queries, keys, bodies.index, bodies.starts, bodies.lengths, groups, channels
        )
    else:
        queries, keys = (_split_groups(x, groups, channels) for x in (queries, keys))
        total = bodies.sum(queries @ keys.mT)
    return total / (channels * bodies.lengths.clamp_min(1))[:, None, None, None]


def _split_groups(x: Tensor, groups: int, channels: int) -> Tensor:
    """To (rows, groups, joints x hops, channels)."""
    return x.unflatten(2, (groups, -1, channels)).transpose(1, 2).flatten(2, 3)
