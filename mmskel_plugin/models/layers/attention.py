"""Attention over channels and over frames, each within one body."""

from torch import Tensor, nn

from mmskel_plugin.models.layers.conv import Linear, TemporalConv
from mmskel_plugin.models.layers.norm import Norm, apply_norm
from mmskel_plugin.models.packed.segments import Segments

MAX_FRAME_WEIGHT = 4.0  # unbounded, the weights compound from block to block on long clips


class SqueezeExcite(nn.Module):
    """TGU-AGCN's section 3.3: channel weights for each body, with Tanh inside and a residual."""

    def __init__(self, channels: int, groups: int = 1, reduction: int = 4) -> None:
        super().__init__()
        self.squeeze = Linear(channels, channels // reduction, groups)
        self.activation = nn.Tanh()
        self.excite = Linear(channels // reduction, channels, groups)
        self.gate = nn.Sigmoid()

    def forward(self, x: Tensor, bodies: Segments) -> Tensor:
        hidden = self.activation(self.squeeze(bodies.mean(x.mean(1, keepdim=True))))
        return x * bodies.broadcast_to_rows(1 + self.gate(self.excite(hidden)))


class FrameAttention(nn.Module):
    """TGU-AGCN's section 3.4 and SARGCN's Eq. 14: ReLU(BN(x a) + x), for frame weights a."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = TemporalConv(channels, channels // 4, kernel=5)
        self.logits = Linear(channels // 4, channels)
        self.norm = Norm(channels, gain=0.0)
        self.activation = nn.ReLU()

    def compute_weights(self, x: Tensor, bodies: Segments) -> Tensor:
        """(rows, channels): a softmax over each body's frames, scaled to a mean of 1."""
        logits = self.logits(self.conv(x.mean(1, keepdim=True), bodies))
        return bodies.softmax(logits.squeeze(1)).clamp_max(MAX_FRAME_WEIGHT)

    def forward(self, x: Tensor, bodies: Segments) -> Tensor:
        weights = self.compute_weights(x, bodies)[:, None].to(x.dtype)
        return self.activation(apply_norm(self.norm, x * weights, bodies) + x)
