"""Each backbone with three edits: a subclassed block, swapped activations, and a hook."""

from dataclasses import replace

import torch
from mmaction.registry import MODELS
from torch import nn

from mmskel_plugin.models import SARGCN, TGUAGCN, LiteGCN


def edit_layers(layers):
    block = layers[1]

    class EditedBlock(type(block)):
        def forward(self, packed):
            output = super().forward(packed)
            return replace(output, x=output.x + torch.tanh(output.x))

    block.__class__ = EditedBlock
    block.temporal.activation = nn.GELU()
    layers[2].temporal.norm.register_forward_hook(lambda module, inputs, output: 1.5 * output + 0.2)


for base in (TGUAGCN, SARGCN, LiteGCN):

    @MODELS.register_module(f"Edited{base.__name__}")
    class EditedBackbone(base):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            if not isinstance(self, LiteGCN):  # export time grows with depth
                del self.layers[4:]
                self.out_channels = 128
            edit_layers(self.layers)
