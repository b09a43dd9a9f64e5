"""From zero-padded clips to the frames that hold a person. This runs on the host, or in ONNX."""

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmskel_plugin.models.packed.segments import Segments
from mmskel_plugin.skeleton.clip import MAX_MAGNITUDE

# A batch on its way to the device. "keypoints" and "valid_joints" have an entry for each row,
# "lengths" for each body, and every other key, such as "people", for each clip.
HostBatch = dict[str, Tensor]


def find_valid_joints(x: Tensor, dims: int) -> Tensor:
    """(rows, joints): `skeleton.clip.find_valid_joints`, in operators that ONNX has."""
    magnitudes = torch.where(x.abs() < float(MAX_MAGNITUDE), x.abs(), torch.inf)
    size = functools.reduce(torch.add, magnitudes.unbind(-1))  # faster than sum() of so few
    return ((x[..., dims] if x.shape[-1] > dims else size) > 0) & (size < torch.inf)


def concatenate_clips(clips: Sequence[Tensor]) -> tuple[Tensor, Segments, Segments]:
    """(people, frames, joints, channels) clips as rows, rows by person, and persons by clip."""
    people = torch.tensor([clip.shape[0] for clip in clips])
    frames = torch.tensor([clip.shape[1] for clip in clips for _ in range(clip.shape[0])])
    x = torch.cat([clip.flatten(0, 1) for clip in clips]).float().cpu()
    return x, Segments.from_lengths(frames), Segments.from_lengths(people)


def pack_clips(clips: Sequence[Tensor], dims: int, skip_padding: bool = True) -> HostBatch:
    """From (views, people, frames, joints, channels) tensors. Each view counts as a clip."""
    x, slots, people = concatenate_clips([view for clip in clips for view in clip])
    batch, rows = pack_rows(x, slots, people, dims)
    if not skip_padding:
        batch |= {"rows": rows, "padded_frames": slots.lengths, "padded_people": people.lengths}
    return batch


def pack_rows(
    x: Tensor, slots: Segments, clips: Segments, dims: int, fixed_shapes: bool = False
) -> tuple[HostBatch, Tensor]:
    """Keep each person from the first live frame to the last, with missing joints filled.

    Also returns the kept rows of `x`. With `fixed_shapes`, unused rows and bodies move to the end
    instead of being dropped.
    """
    valid_joints = find_valid_joints(x, dims)
    is_live = valid_joints.long().amax(1)
    live_counts = slots.sum(is_live)
    # An empty clip keeps its first row, so that every clip has a body.
    is_placeholder = clips.broadcast_to_rows(clips.sum(live_counts) == 0) & (clips.positions == 0)
    is_live = is_live + (slots.broadcast_to_rows(is_placeholder) & (slots.positions == 0)).long()
    live_counts = live_counts + is_placeholder.long()
    live_so_far = is_live.cumsum(0) - slots.broadcast_to_rows(live_counts.cumsum(0) - live_counts)
    is_kept = (live_so_far > 0) & (live_so_far - is_live < slots.broadcast_to_rows(live_counts))

    rows, bodies = (_find_indices(mask, fixed_shapes) for mask in (is_kept, live_counts > 0))
    lengths = slots.sum(is_kept.long()).index_select(0, bodies)
    x, valid_joints = x.index_select(0, rows), valid_joints.index_select(0, rows)
    if torch.compiler.is_exporting() or not valid_joints.all():
        x = _fill_missing(x, valid_joints, Segments.from_valid_lengths(lengths, x.shape[0]), dims)
    people = clips.sum((live_counts > 0).long())
    return {
        "keypoints": x,
        "valid_joints": valid_joints,
        "lengths": lengths,
        "people": people,
    }, rows


def select_clips(batch: HostBatch, start: int, stop: int) -> HostBatch:
    bodies = slice(*(int(batch["people"][:end].sum()) for end in (start, stop)))
    rows = slice(*(int(batch["lengths"][:end].sum()) for end in (bodies.start, bodies.stop)))
    ranges = {"keypoints": rows, "valid_joints": rows, "lengths": bodies}
    return {key: value[ranges.get(key, slice(start, stop))] for key, value in batch.items()}


def pad_batch(batch: HostBatch, row_count: int, body_count: int) -> HostBatch:
    """Append zeros up to `row_count` rows and `body_count` bodies."""
    sizes = {"keypoints": row_count, "valid_joints": row_count, "lengths": body_count}
    return batch | {
        key: F.pad(batch[key], (0, 0) * (batch[key].dim() - 1) + (0, size - batch[key].shape[0]))
        for key, size in sizes.items()
    }


def _find_indices(mask: Tensor, fixed_shapes: bool) -> Tensor:
    """The indices at which `mask` is true, followed with `fixed_shapes` by all the others."""
    if not fixed_shapes:
        indices = mask.nonzero()[:, 0]
        if torch.compiler.is_exporting():
            torch._check(indices.shape[0] > 0)
        return indices
    indices, true_counts = torch.arange(mask.shape[0]), mask.long().cumsum(0)
    ranks = torch.where(mask, true_counts - 1, true_counts[-1:] + indices - true_counts)
    return indices.scatter(0, ranks, indices)


def _fill_missing(x: Tensor, valid_joints: Tensor, bodies: Segments, dims: int) -> Tensor:
    """Give each missing joint a position, so that it does not jump to the origin.

    It is interpolated between its observations, and held before the first and after the last. A
    joint that is never observed follows the mean of its body. Its score stays 0.
    """
    x = torch.where(valid_joints[..., None], x, 0)
    rows, joints = valid_joints.shape
    # With the observations listed joint by joint, a running count indexes the two neighbors.
    is_valid = valid_joints.t().flatten().long()
    count, size = is_valid.cumsum(0), rows * joints
    current = torch.arange(size)
    observations = current.new_full((size + 3,), -1)
    observations = observations.scatter(0, torch.where(is_valid > 0, count, size + 2), current)
    before, after = (observations.index_select(0, i) for i in (count, count - is_valid + 1))

    start = current - bodies.positions.repeat(joints)
    end = start + bodies.broadcast_to_rows(bodies.lengths).repeat(joints)
    has_before, has_after = before >= start, (after >= current) & (after < end)
    before, after = torch.where(has_before, before, after), torch.where(has_after, after, before)
    fraction = ((current - before) / (after - before).clamp_min(1))[:, None]
    by_joint = x[..., :dims].transpose(0, 1).flatten(0, 1)
    first, second = (by_joint.index_select(0, index.clamp_min(0)) for index in (before, after))
    filled = (first + fraction * (second - first)).view(joints, rows, dims).transpose(0, 1)

    known = (has_before | has_after).view(joints, rows, 1).transpose(0, 1)
    mean = (filled * known).sum(1, keepdim=True) / known.sum(1, keepdim=True).clamp_min(1)
    return torch.cat([torch.where(known, filled, mean), x[..., dims:]], -1)
