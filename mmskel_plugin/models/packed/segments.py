"""Runs of consecutive rows: the frames of each body, or the bodies of each clip."""

import torch
from torch import Tensor

from mmskel_plugin.models import ops


def move_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy without waiting for the device."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class Segments:
    """A partition of rows, in one of two forms. Neither reads a value back from the device.

    The exact form knows its lengths on the host. In the padded form no shape depends on a value:
    the last segment holds all padding rows, and other segments may be empty.

    Attributes:
        lengths, starts: For each segment, its row count and its first row.
        index, positions: For each row, its segment and its offset in that segment.
        stride: The product of the strides that led to these rows.
    """

    def __init__(self, lengths: Tensor, row_count: int, host_lengths: Tensor | None = None) -> None:
        self.lengths, self.host_lengths, self.stride = lengths, host_lengths, 1
        ends, rows = lengths.cumsum(0), torch.arange(row_count, device=lengths.device)
        self.starts = ends - lengths
        if torch.compiler.is_exporting():  # ONNX has no searchsorted
            self.index = (rows[:, None] >= ends).long().sum(1)
        else:
            self.index = torch.searchsorted(ends, rows, right=True)
        self.positions = rows - self.starts.index_select(0, self.index)
        self._halved: Segments | None = None
        self._gapped_rows: dict[tuple[int, int], tuple[int, Tensor, Tensor]] = {}
        self._windows: dict[int, tuple[Tensor, Tensor]] = {}

    @classmethod
    def from_lengths(cls, lengths: Tensor, device: torch.device | None = None) -> Segments:
        """The exact form, from lengths on the host."""
        return cls(move_to_device(lengths, device or lengths.device), int(lengths.sum()), lengths)

    @classmethod
    def from_valid_lengths(cls, lengths: Tensor, row_count: int) -> Segments:
        """The padded form: one more segment takes what `lengths` leave of `row_count` rows."""
        return cls(torch.cat([lengths, row_count - lengths.sum(0, keepdim=True)]), row_count)

    @property
    def count(self) -> int:
        return self.lengths.shape[0]

    @property
    def row_count(self) -> int:
        return self.index.shape[0]

    @property
    def is_padded(self) -> bool:
        return self.host_lengths is None

    def sum(self, x: Tensor) -> Tensor:
        """(rows, ...) to (segments, ...). Half precision is summed as float32."""
        if ops.uses_triton(x):
            return ops.kernels.segments.reduce_rows(x, self.index, self.starts, self.lengths, False)
        rows = x.reshape(x.shape[0], -1)  # index_add is fast only on matrices
        if x.dtype in (torch.float16, torch.bfloat16):
            rows = rows.float()
        if torch.compiler.is_exporting():
            # ONNX Runtime's scatters are slow, or race between threads. A file sees one clip, so
            # the product is small, and there is no other clip for a NaN to spread to.
            total = (self._build_membership().float() @ rows.float()).to(rows.dtype)
        else:
            total = rows.new_zeros(self.count, rows.shape[1]).index_add_(0, self.index, rows)
        return total.view(self.count, *x.shape[1:])

    def mean(self, x: Tensor) -> Tensor:
        return self.sum(x) / self.lengths.clamp_min(1).view(-1, *[1] * (x.dim() - 1))

    def softmax(self, x: Tensor) -> Tensor:
        """Over each segment of (rows, channels), scaled to a mean of 1."""
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        if ops.uses_triton(x):
            segments = self.index, self.starts, self.lengths
            maximum = ops.kernels.segments.reduce_rows(x.detach(), *segments, True)
        elif torch.compiler.is_exporting():
            maximum = torch.where(self._build_membership()[..., None], x, -1e30).amax(1)
        else:
            maximum = x.new_full((self.count, x.shape[1]), torch.finfo(x.dtype).min)
            maximum = maximum.scatter_reduce(
                0, self.index[:, None].expand_as(x), x.detach(), "amax"
            )
        powers = torch.exp(x - self.broadcast_to_rows(maximum))
        return powers / self.broadcast_to_rows(self.mean(powers))

    def broadcast_to_rows(self, x: Tensor) -> Tensor:
        """(segments, ...) to (rows, ...)."""
        if x.requires_grad and ops.uses_triton(x):
            segments = self.index, self.starts, self.lengths
            return ops.kernels.segments.broadcast_rows(x, *segments)
        return x.index_select(0, self.index)

    def find_rows(self, index: Tensor, positions: Tensor) -> Tensor:
        """The rows at `positions` of the segments `index`, clamped to each segment's last row."""
        last_positions = self.lengths.index_select(0, index) - 1
        rows = self.starts.index_select(0, index) + torch.minimum(positions, last_positions)
        return rows.clamp_min(0)

    def subsample(self, stride: int) -> Segments:
        """The segments that a temporal stride of 1 or 2 leaves."""
        if stride == 1:
            return self
        if self._halved is None:
            if self.host_lengths is None:
                row_count = (self.row_count + self.count) // 2
                lengths = (self.lengths[:-1] + 1).div(2, rounding_mode="trunc")
                self._halved = self.from_valid_lengths(lengths, row_count)
            else:
                self._halved = self.from_lengths((self.host_lengths + 1) // 2, self.index.device)
            self._halved.stride = 2 * self.stride
        return self._halved

    def get_gapped_rows(self, gap: int, stride: int) -> tuple[int, Tensor, Tensor]:
        """A layout with `gap` rows or more after each segment, and each start on a kept row.

        Returns its row count, our rows in it, and the rows that they become under `stride`.
        """
        if (gap, stride) not in self._gapped_rows:
            output, output_gap = self.subsample(stride), -(-gap // stride)
            starts = output.starts + output_gap * torch.arange(self.count, device=self.index.device)
            size = stride * (output.row_count + output_gap * self.count)
            rows = (stride * starts[self.index] + self.positions).clamp_max(size - 1)
            self._gapped_rows[gap, stride] = size, rows, starts[output.index] + output.positions
        return self._gapped_rows[gap, stride]

    def get_windows(self, stride: int) -> tuple[Tensor, Tensor]:
        """For a convolution and its transpose, each output row's (center, start, end) in the input.

        The centers of the transpose are multiplied by `stride`.
        """
        if stride not in self._windows:
            output = self.subsample(stride)
            windows = self._locate_windows(output, 1, stride)
            inverse = windows if stride == 1 else output._locate_windows(self, stride, 1)
            self._windows[stride] = windows, inverse
        return self._windows[stride]

    def _build_membership(self) -> Tensor:
        """(segments, rows), true where the row is in the segment."""
        return self.index == torch.arange(self.count)[:, None]

    def _locate_windows(self, output: Segments, start_scale: int, position_scale: int) -> Tensor:
        starts, lengths = self.starts[output.index], self.lengths[output.index]
        centers = start_scale * starts + position_scale * output.positions
        return torch.stack([centers, starts, starts + lengths], 1).int()
