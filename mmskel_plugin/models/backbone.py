"""What every packed backbone has: its layout, its input streams and the dense adapter."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmskel_plugin.errors import InputError
from mmskel_plugin.models.layers.features import STREAM_CHANNELS, STREAMS, Features
from mmskel_plugin.models.layers.norm import Norm, apply_norm
from mmskel_plugin.models.packed.batch import Packed
from mmskel_plugin.models.packed.packing import concatenate_clips, pack_rows
from mmskel_plugin.models.packed.segments import move_to_device
from mmskel_plugin.skeleton.layouts import build_layout


class PackedBackbone(BaseModule):
    """A subclass fills `layers` with modules that map Packed to Packed, and sets `out_channels`.

    Args:
        graph_cfg: `layout` is a registered name or a dict. A stock `mode` is ignored.
        in_channels: 2 or 3 coordinates, and perhaps a score.
        streams: Any of "joint", "motion" and "bone".
        skip_padding: False counts every frame as live, as the papers do.
        frozen: Keep the weights and the BN statistics constant.
    """

    out_channels: int
    # Attributes that are saved in the state dict, with their values in version-1 checkpoints.
    VERSION_1_OPTIONS: ClassVar[dict[str, int]] = {"fill_padding": False}

    def __init__(
        self,
        graph_cfg: dict[str, Any],
        in_channels: int = 3,
        streams: Sequence[str] = STREAMS,
        skip_padding: bool = True,
        frozen: bool = False,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        if graph_cfg["layout"] is None:
            raise InputError(
                "this config takes its layout from the data: use the resolved copy that "
                "training writes into the work directory"
            )
        self.layout = build_layout(graph_cfg["layout"]).adapt_to_channels(in_channels)
        self.in_channels, self.skip_padding, self.frozen = in_channels, skip_padding, frozen
        self.joint_norm, self.fill_padding = False, True
        self.features = Features(self.layout, streams)
        self.input_norm = Norm(STREAM_CHANNELS * len(streams))
        self.layers = nn.Sequential()

    def train(self, mode: bool = True) -> Self:
        if self.frozen:
            self.requires_grad_(False)
        return super().train(mode and not self.frozen)

    def check_shape(self, shape: Sequence[int]) -> None:
        if tuple(shape[-2:]) != (len(self.layout.joints), self.in_channels):
            raise InputError(
                f"the model takes {self.layout.describe(self.in_channels)}, but got "
                f"{shape[-2]} joints of {shape[-1]} channels"
            )

    def forward_packed(self, packed: Packed) -> Packed:
        x = self.features(packed.x, packed.bodies).to(next(self.parameters()).dtype)
        y = apply_norm(
            self.input_norm, x.flatten(1)[:, None] if self.joint_norm else x, packed.bodies
        )
        return self.layers(replace(packed, x=y.view_as(x)))

    def forward(self, x: Tensor) -> Tensor:
        """For stock recognizers: (N, M, T, V, C) to (N, M, C', T', V).

        Padding frames get their body's mean features, and absent people their clip's, so that a
        stock head's mean over all positions is the mean over the bodies.
        """
        self.check_shape(x.shape)
        clip_count, people, frames, joints, _ = x.shape
        rows, slots, clips = concatenate_clips(list(x))
        batch, kept_rows = pack_rows(rows, slots, clips, self.layout.dims)
        packed = Packed.from_batch(batch, x.device)
        if not self.skip_padding:
            packed = packed.restore_padding(kept_rows, slots.lengths, clips.lengths)
            kept_rows = torch.arange(slots.row_count)
        output = self.forward_packed(packed)

        bodies = output.bodies
        output_frames = -(-frames // bodies.stride)
        first_rows = move_to_device(kept_rows, x.device)[packed.bodies.starts]
        slot_indices = first_rows // frames
        starts = slot_indices * output_frames + first_rows % frames // bodies.stride
        means = bodies.mean(output.x) * self.fill_padding
        fill = (
            output.clips.mean(means).repeat_interleave(people, 0).index_copy(0, slot_indices, means)
        )
        dense = fill.to(output.x.dtype).repeat_interleave(output_frames, 0)
        dense = dense.index_copy(0, starts[bodies.index] + bodies.positions, output.x)
        dense = dense.unflatten(0, (clip_count, people, output_frames)).permute(0, 1, 4, 2, 3)
        return dense.expand(-1, -1, -1, -1, joints).contiguous()  # pose features go to every joint

    def restore_options(self, options: dict[str, int]) -> None:
        """Adopt the options that loaded weights were trained with."""
        self.fill_padding = bool(options["fill_padding"])

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *args)
        for name in self.VERSION_1_OPTIONS:
            destination[prefix + name] = torch.tensor(int(getattr(self, name)))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # A partial state dict says nothing about the options that it lacks.
        is_complete = all(prefix + name in state_dict for name, _ in self.named_parameters())
        options = {
            name: int(state_dict.pop(prefix + name, value if is_complete else getattr(self, name)))
            for name, value in self.VERSION_1_OPTIONS.items()
        }
        self.restore_options(options)
        super()._load_from_state_dict(state_dict, prefix, *args)
