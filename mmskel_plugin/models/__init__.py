"""The backbones, the head, a loss, the data preprocessor and the recognizer."""

from mmskel_plugin import compat  # noqa: F401  (before anything imports mmaction.models)
from mmskel_plugin.models.ensemble.backbone import PoseEnsemble
from mmskel_plugin.models.ensemble.head import EnsembleHead
from mmskel_plugin.models.ensemble.preprocessor import EnsemblePreprocessor
from mmskel_plugin.models.frame.network import CausalTCN, FrameHead
from mmskel_plugin.models.frame.preprocessor import WindowPreprocessor
from mmskel_plugin.models.frame.recognizer import FrameRecognizer
from mmskel_plugin.models.head import SkeletonHead
from mmskel_plugin.models.litegcn import LiteGCN
from mmskel_plugin.models.loss import TolerantCrossEntropy
from mmskel_plugin.models.preprocessor import SkeletonPreprocessor
from mmskel_plugin.models.recognizer import PackedRecognizer
from mmskel_plugin.models.sargcn import SARGCN
from mmskel_plugin.models.tguagcn import TGUAGCN

__all__ = [
    "SARGCN",
    "TGUAGCN",
    "EnsembleHead",
    "EnsemblePreprocessor",
    "CausalTCN",
    "FrameHead",
    "FrameRecognizer",
    "LiteGCN",
    "PackedRecognizer",
    "PoseEnsemble",
    "SkeletonHead",
    "SkeletonPreprocessor",
    "TolerantCrossEntropy",
    "WindowPreprocessor",
]
