"""Triton kernels, registered as the operators `torch.ops.mmskel.*`.

Sizes are run-time arguments wherever possible, because each specialization takes about a second to
compile. Channel counts are passed in units of `ALIGNMENT`, which lets Triton vectorize the loads.
"""

from mmskel_plugin.models.ops.kernels import convolution, graph, norm, segments

__all__ = ["convolution", "graph", "norm", "segments"]
