"""A frame model as an ONNX file with explicit state."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim

from mmskel_plugin.errors import MAX_FRAMES, MAX_PEOPLE
from mmskel_plugin.files import write_atomically
from mmskel_plugin.inference.onnx_model import FRAME_SETTINGS_KEY, OnnxModel
from mmskel_plugin.inference.onnx_tracing import (
    check_difference,
    generate_trial_clips,
    trace_module,
)
from mmskel_plugin.inference.torch_model import TorchModel
from mmskel_plugin.models import FrameRecognizer
from mmskel_plugin.models.frame.history import History

TRIAL_CHUNK_STARTS = [1, 2, 9]  # the file gets each trial clip in pieces, PyTorch gets it whole


class _StreamingStep(nn.Module):
    def __init__(self, model: FrameRecognizer) -> None:
        super().__init__()
        self.model = model

    def forward(self, keypoints: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        history = History(state)
        return self.model.compute_step(keypoints, history), history.get_next_state()


def export_frame_model(source: TorchModel, output_path: str | Path) -> float:
    """Write the file only if it agrees with PyTorch. Returns the largest difference found."""
    card, settings = source.card, source.settings
    assert settings is not None and isinstance(source.model, FrameRecognizer)
    keypoints = torch.randn(2, 23, len(card.layout.joints), card.channels)
    people = Dim("people", max=MAX_PEOPLE)
    program = trace_module(
        _StreamingStep(source.model).eval(),
        {"keypoints": keypoints, "state": torch.zeros(2, settings.state_size)},
        ["scores", "next_state"],
        ({0: people, 1: Dim("steps", max=MAX_FRAMES)}, {0: people}),
        card.to_metadata() | {FRAME_SETTINGS_KEY: json.dumps(asdict(settings))},
    )
    with write_atomically(output_path) as path:
        program.save(path, external_data=False)
        exported, differences = OnnxModel(path), []
        for clip in filter(np.size, generate_trial_clips(card, None)):
            state = np.zeros((len(clip), settings.state_size), np.float32)
            expected, parts = source.run_step(clip, state)[0], []
            for chunk in filter(np.size, np.split(clip, TRIAL_CHUNK_STARTS, 1)):
                scores, state = exported.run_step(chunk, state)
                parts.append(scores)
            differences.append(abs(np.concatenate(parts, 1) - expected).max())
        return check_difference(output_path, differences)
