"""Launch settings that the kernels share."""

import torch
from torch import Tensor

PROGRAM_COUNT = 512  # enough programs to occupy a large GPU


def get_alignment(*channel_counts: int) -> int:
    return 8 if all(count % 8 == 0 for count in channel_counts) else 1


def get_dot_precision(x: Tensor) -> str:
    """Float32 products follow PyTorch's setting for convolutions, which is TF32 by default."""
    allows_tf32 = torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    return "tf32" if allows_tf32 or x.dtype != torch.float32 else "ieee"
