"""The runner, its hooks, and checkpoints."""

from mmskel_plugin.engine.muon import MuonAdamW
from mmskel_plugin.engine.norm_hook import NormMomentumHook
from mmskel_plugin.engine.runner import SkeletonRunner

__all__ = ["MuonAdamW", "NormMomentumHook", "SkeletonRunner"]
