"""The layers that backbones are made of. Each maps (rows, joints, channels) to the same form."""
