"""Products with one matrix per body. Each of the two operators is the other's gradient.

A program takes a chunk of consecutive rows, whichever bodies they belong to, so that no long body
delays the launch. A piece is the part of one body in one chunk.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from mmskel_plugin.models.ops.kernels.launch import PROGRAM_COUNT, get_alignment, get_dot_precision

SIZES = ["row_count", "chunk_rows", "joints", "out_hops", "in_hops", "units"]


@triton.jit
def _locate_piece(
    index: tl.tensor, starts: tl.tensor, lengths: tl.tensor, row: tl.tensor, stop: tl.tensor
) -> Any:
    """The body of `row`, and the row count from `row` to that body's end or to `stop`."""
    body = tl.load(index + row)
    end = (tl.load(starts + body) + tl.load(lengths + body)).to(tl.int32)
    return body, tl.minimum(end, stop) - row


@triton.jit
def _locate_tile(
    x: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    length: tl.tensor,
    joints: tl.tensor,
    hops: tl.tensor,
    units: tl.tensor,
    NODES: tl.constexpr,
    ALIGNMENT: tl.constexpr,
) -> Any:
    """Pointers and mask of a (joint x hop, frame x channel) tile of this program's group."""
    group, groups = tl.program_id(1), tl.num_programs(1)
    node, unit, row_units = tl.arange(0, NODES), column // ALIGNMENT, joints * groups * hops * units
    frame = unit // units
    node_offset = ((node // hops * groups + group) * hops + node % hops) * units * ALIGNMENT
    column_offset = (frame * row_units + unit % units) * ALIGNMENT + column % ALIGNMENT
    pointer = x + row.to(tl.int64) * row_units * ALIGNMENT + (node_offset[:, None] + column_offset)
    return pointer, (node < joints * hops)[:, None] & (frame < length)


@triton.jit(do_not_specialize=[*SIZES, "body_stride", "group_stride", "out_stride", "in_stride"])
def _apply_graphs_kernel(
    graphs: tl.tensor,
    x: tl.tensor,
    index: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    y: tl.tensor,
    row_count: tl.tensor,
    chunk_rows: tl.tensor,
    joints: tl.tensor,
    out_hops: tl.tensor,
    in_hops: tl.tensor,
    units: tl.tensor,
    body_stride: tl.tensor,
    group_stride: tl.tensor,
    out_stride: tl.tensor,
    in_stride: tl.tensor,
    OUT: tl.constexpr,
    IN: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    out_node, in_node = tl.arange(0, OUT)[:, None], tl.arange(0, IN)
    graphs += tl.program_id(1) * group_stride + out_node * out_stride + in_node * in_stride
    graph_mask = (out_node < joints * out_hops) & (in_node < joints * in_hops)
    row = tl.program_id(0) * chunk_rows
    stop = tl.minimum(row + chunk_rows, row_count)
    while row < stop:
        body, length = _locate_piece(index, starts, lengths, row, stop)
        graph = tl.load(graphs + body * body_stride, graph_mask, 0).to(x.dtype.element_ty)
        for step in range(tl.cdiv(length * units * ALIGNMENT, 64)):
            column = step * 64 + tl.arange(0, 64)
            source, mask = _locate_tile(
                x, row, column, length, joints, in_hops, units, IN, ALIGNMENT
            )
            values = tl.load(source, mask, 0)
            product = tl.dot(graph, values, input_precision=PRECISION)
            target, kept = _locate_tile(
                y, row, column, length, joints, out_hops, units, OUT, ALIGNMENT
            )
            tl.store(target, product.to(y.dtype.element_ty), kept)
        row += length


@triton.jit(do_not_specialize=SIZES)
def _sum_products_kernel(
    queries: tl.tensor,
    keys: tl.tensor,
    index: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    pieces: tl.tensor,
    row_count: tl.tensor,
    chunk_rows: tl.tensor,
    joints: tl.tensor,
    out_hops: tl.tensor,
    in_hops: tl.tensor,
    units: tl.tensor,
    OUT: tl.constexpr,
    IN: tl.constexpr,
    ALIGNMENT: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Store each piece's sum at the index chunk + body, which no other piece has."""
    out_node, in_node = tl.arange(0, OUT)[:, None], tl.arange(0, IN)
    row = tl.program_id(0) * chunk_rows
    stop = tl.minimum(row + chunk_rows, row_count)
    while row < stop:
        body, length = _locate_piece(index, starts, lengths, row, stop)
        total = tl.zeros((OUT, IN), tl.float32)
        for step in range(tl.cdiv(length * units * ALIGNMENT, 64)):
            column = step * 64 + tl.arange(0, 64)
            query, mask = _locate_tile(
                queries, row, column, length, joints, out_hops, units, OUT, ALIGNMENT
            )
            key, kept = _locate_tile(
                keys, row, column, length, joints, in_hops, units, IN, ALIGNMENT
            )
            left, right = tl.load(query, mask, 0), tl.load(key, kept, 0)
            total = tl.dot(left, tl.trans(right), total, input_precision=PRECISION)
        matrix = (tl.program_id(0) + body) * tl.num_programs(1) + tl.program_id(1)
        pointer = pieces + (matrix * joints * out_hops + out_node) * joints * in_hops + in_node
        tl.store(pointer, total, (out_node < joints * out_hops) & (in_node < joints * in_hops))
        row += length


@triton.jit(do_not_specialize=["chunk_rows", "size"])
def _sum_pieces_kernel(
    pieces: tl.tensor,
    starts: tl.tensor,
    lengths: tl.tensor,
    products: tl.tensor,
    chunk_rows: tl.tensor,
    size: tl.tensor,
) -> None:
    body, element = tl.program_id(0), tl.program_id(1) * 256 + tl.arange(0, 256)
    start, length = tl.load(starts + body), tl.load(lengths + body)
    stop = tl.where(length > 0, tl.cdiv(start + length, chunk_rows), 0)
    total = tl.zeros((8, 256), tl.float32)
    for first in range(start // chunk_rows, stop, 8):
        chunk = first + tl.arange(0, 8)[:, None]
        total += tl.load(
            pieces + (chunk + body) * size + element, (chunk < stop) & (element < size), 0
        )
    tl.store(products + body * size + element, tl.sum(total, 0), element < size)


def _get_arguments(x: Tensor, shape: torch.Size) -> tuple[Any, ...]:
    """The grid, sizes and constants of both kernels, for matrices of `shape` that multiply `x`."""
    (row_count, joints, _), (_, groups, out_nodes, in_nodes) = x.shape, shape
    channels = x.shape[2] * joints // (groups * in_nodes)
    alignment, tile_rows = get_alignment(channels), triton.cdiv(64, channels)
    chunk_rows = tile_rows * triton.cdiv(row_count * groups, PROGRAM_COUNT // 2 * tile_rows)
    blocks = (max(32, triton.next_power_of_2(nodes)) for nodes in (out_nodes, in_nodes))
    hops = out_nodes // joints, in_nodes // joints
    sizes = row_count, chunk_rows, joints, *hops, channels // alignment
    grid = triton.cdiv(row_count, chunk_rows), groups
    return grid, sizes, (*blocks, alignment, get_dot_precision(x))


def _allocate_output(graphs: Tensor, x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(*x.shape[:2], x.shape[2] * graphs.shape[2] // graphs.shape[3])


@torch.library.custom_op("mmskel::apply_graphs", mutates_args=())
def apply_graphs(
    graphs: Tensor, x: Tensor, index: Tensor, starts: Tensor, lengths: Tensor
) -> Tensor:
    y = _allocate_output(graphs, x)
    grid, sizes, constants = _get_arguments(x, graphs.shape)
    _apply_graphs_kernel[grid](
        graphs, x.contiguous(), index, starts, lengths, y, *sizes, *graphs.stride(), *constants,
        num_stages=1 if x.dtype == torch.float32 else 2,
    )  # fmt: skip
    return y


def _allocate_products(
    queries: Tensor,
    keys: Tensor,
    index: Tensor,
    starts: Tensor,
    lengths: Tensor,
    groups: int,
    channels: int,
) -> Tensor:
    nodes = (x.shape[1] * x.shape[2] // (groups * channels) for x in (queries, keys))
    return keys.new_empty(starts.shape[0], groups, *nodes, dtype=torch.float32)


@torch.library.custom_op("mmskel::sum_products", mutates_args=())
def sum_products(
    queries: Tensor,
    keys: Tensor,
    index: Tensor,
    starts: Tensor,
    lengths: Tensor,
    groups: int,
    channels: int,
) -> Tensor:
    products = _allocate_products(queries, keys, index, starts, lengths, groups, channels)
    grid, sizes, constants = _get_arguments(keys, products.shape)
    body_count, size = products.shape[0], products.shape[1:].numel()
    pieces = products.new_empty(grid[0] + body_count, size)
    _sum_products_kernel[grid](
        queries.contiguous(), keys.contiguous(), index, starts, lengths, pieces, *sizes, *constants,
        num_stages=2,
    )  # fmt: skip
    _sum_pieces_kernel[(body_count, triton.cdiv(size, 256))](
        pieces, starts, lengths, products, sizes[1], size
    )
    return products


def _save_tensors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])


def _differentiate_apply_graphs(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    graphs, x, *bodies = ctx.saved_tensors
    groups = graphs.shape[1]
    channels = x.shape[1] * x.shape[2] // (groups * graphs.shape[3])
    grad_graphs = sum_products(grad, x, *bodies, groups, channels)
    return grad_graphs, apply_graphs(graphs.mT, grad, *bodies), None, None, None


def _differentiate_sum_products(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    queries, keys, *bodies = ctx.saved_tensors
    return apply_graphs(grad, keys, *bodies), apply_graphs(grad.mT, queries, *bodies), *[None] * 5


apply_graphs.register_fake(_allocate_output)
apply_graphs.register_autograd(_differentiate_apply_graphs, setup_context=_save_tensors)
sum_products.register_fake(_allocate_products)
sum_products.register_autograd(_differentiate_sum_products, setup_context=_save_tensors)
