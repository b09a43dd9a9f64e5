"""An exported file as a function from raw clips to scores. It does not import PyTorch."""

import json
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.text import wrap_parse_errors
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.segmentation.settings import FrameSettings

EMBEDDING = "embedding"  # an intermediate value of the graph
FRAME_SETTINGS_KEY = "frame_settings"  # in the metadata of a frame model


class OnnxModel:
    def __init__(self, path: str | Path, threads: int = 0) -> None:
        """0 threads is one for each core."""
        self.path, self.threads, self.content = path, threads, Path(path).read_bytes()
        self.session = self._create_session(self.content)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.card, self.settings = ModelCard.from_metadata(metadata, path), None
        if FRAME_SETTINGS_KEY in metadata:
            with wrap_parse_errors(path, "a frame model's settings"):
                self.settings = FrameSettings(**json.loads(metadata[FRAME_SETTINGS_KEY]))
            if not threads:  # a pool would spin between the small steps of a stream
                self.threads = 1
                self.session = self._create_session(self.content)
        shape = self.session.get_inputs()[0].shape
        self.fixed_shape = shape if isinstance(shape[0], int) else None

    def __call__(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        return self._run_session(self.session, "scores", clips)

    def compute_embeddings(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        return self._run_session(self._embedding_session, EMBEDDING, clips)

    def run_step(self, keypoints: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A frame model's `StepFunction`."""
        return tuple(self.session.run(None, {"keypoints": keypoints, "state": state}))

    @cached_property
    def _embedding_session(self) -> Any:
        import onnx

        model = onnx.load_from_string(self.content)
        if not any(EMBEDDING in node.output for node in model.graph.node):
            raise InputError(f"{self.path}: it has no embedding; export its checkpoint again")
        model.graph.output.add(name=EMBEDDING)
        return self._create_session(model.SerializeToString())

    def _create_session(self, content: bytes) -> Any:
        # ONNX Runtime reports usage to its maker unless this is set before its import.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        try:
            return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no common base
            raise InputError(f"{self.path}: it is truncated, or not an ONNX file") from error

    def _run_session(self, session: Any, output: str, clips: Sequence[np.ndarray]) -> np.ndarray:
        inputs = ({"keypoints": self._pad_clip(clip)} for clip in clips)
        return np.stack([session.run([output], feed)[0] for feed in inputs])

    def _pad_clip(self, clip: np.ndarray) -> np.ndarray:
        if self.fixed_shape is None:
            return clip
        padding = np.subtract(self.fixed_shape, clip.shape)
        if padding.min() < 0:
            raise InputError(
                f"{self.path}: it was exported with --people {self.fixed_shape[0]} --frames "
                f"{self.fixed_shape[1]}, but the clip has people={clip.shape[0]}, "
                f"frames={clip.shape[1]}"
            )
        return np.pad(clip, [(0, size) for size in padding])
