"""A backbone under `torch.compile`, with one graph for all row and body counts."""

import hashlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from mmskel_plugin.models import ops
from mmskel_plugin.models.backbone import PackedBackbone
from mmskel_plugin.models.packed.batch import Packed

# Both would time kernels while compiling, and the primitives leave the compiler no large product.
INDUCTOR_OPTIONS = {"shape_padding": False, "triton.autotune_pointwise": False}
OPS_DIRECTORY = Path(ops.__file__).parent


class CompiledBackbone:
    """Replaces `backbone.forward_packed`. PyTorch keeps the result in its cache on disk."""

    def __init__(
        self, backbone: PackedBackbone, options: dict[str, Any], log: Callable[[str], object]
    ) -> None:
        # Inductor suggests TF32 for the few small products that the kernels leave to it.
        warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
        self.function = torch.compile(
            backbone.forward_packed, **(options or {"options": INDUCTOR_OPTIONS})
        )
        # The cache identifies an operator by name, and would keep its gradient after an upgrade.
        sources = b"".join(map(Path.read_bytes, sorted(OPS_DIRECTORY.rglob("*.py"))))
        self.cache_tag = torch.compiler.config.cache_key_tag + hashlib.sha256(sources).hexdigest()
        self.log: Callable[[str], object] | None = log

    def __call__(self, packed: Packed) -> Packed:
        if self.log:
            self.log(
                "Compiling the backbone. The first run on a machine takes a minute or two, later "
                "ones use the cache. compile=False turns this off."
            )
            self.log = None
        bodies = packed.bodies
        for tensor in (packed.x, bodies.index, bodies.positions, bodies.starts, bodies.lengths):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        with torch.compiler.config.patch(cache_key_tag=self.cache_tag):  # type: ignore[attr-defined]
            return self.function(packed)
