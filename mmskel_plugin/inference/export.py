"""One ONNX file from raw keypoints to scores."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim

from mmskel_plugin.engine.steps.evaluation import fold_and_check
from mmskel_plugin.errors import MAX_FRAMES, MAX_PEOPLE, InputError
from mmskel_plugin.files import write_atomically
from mmskel_plugin.inference.frame_export import export_frame_model
from mmskel_plugin.inference.onnx_model import EMBEDDING, OnnxModel
from mmskel_plugin.inference.onnx_tracing import (
    check_difference,
    generate_trial_clips,
    trace_module,
)
from mmskel_plugin.inference.predictor import Predictor
from mmskel_plugin.inference.torch_model import TorchModel
from mmskel_plugin.models import PackedRecognizer
from mmskel_plugin.models.head import pool_features
from mmskel_plugin.models.packed.packing import find_valid_joints, pack_clips, pack_rows
from mmskel_plugin.models.packed.segments import Segments
from mmskel_plugin.skeleton.detections import check_size


class _OneClip(nn.Module):
    """The model in its padded form, whose shapes depend on no value after packing."""

    def __init__(self, model: PackedRecognizer, fixed_shapes: bool) -> None:
        super().__init__()
        self.model, self.fixed_shapes = model, fixed_shapes

    def forward(self, keypoints: Tensor) -> tuple[Tensor, Tensor]:
        if not self.fixed_shapes:  # with one more person and frame, no input is empty
            keypoints = F.pad(keypoints, (0, 0, 0, 0, 0, 1, 0, 1))
        x, (people, frames) = keypoints.flatten(0, 1), keypoints.shape[:2]
        dims = self.model.backbone.layout.dims
        slots = Segments(torch.full((people,), frames), x.shape[0])
        clips = Segments(torch.full((1,), people), people)
        batch, _ = pack_rows(x, slots, clips, dims, self.fixed_shapes)
        features, _ = self.model.extract_feat(self.model.data_preprocessor.transform(batch, True))
        has_person = find_valid_joints(x, dims).float().amax((0, 1))
        scores = self.model.convert_to_scores(self.model.cls_head(features))
        return scores[0] * has_person, pool_features(features)[0]


def export_onnx(
    model: str | Path, out: str | Path, fixed_shape: tuple[int, int] | None = None
) -> float:
    """Write the file only if it agrees with PyTorch. Returns the largest difference found.

    `fixed_shape` is the (people, frames) of a file without dynamic dimensions.
    """
    source = TorchModel(model)
    if source.settings:
        if fixed_shape:
            raise InputError(f"{model}: --frames and --people apply only to a clip model")
        return export_frame_model(source, out)
    shape = (*(fixed_shape or (2, 23)), len(source.card.layout.joints), source.card.channels)
    check_size(f"{out}, input", shape)
    clips = list(generate_trial_clips(source.card, fixed_shape))
    batch = pack_clips([torch.tensor(clips[2])[None]], source.card.layout.dims)
    module = _OneClip(fold_and_check(source.model, batch), fixed_shape is not None).eval()
    dynamic = {0: Dim("people", max=MAX_PEOPLE), 1: Dim("frames", max=MAX_FRAMES)}
    program = trace_module(
        module,
        {"keypoints": torch.randn(shape)},
        ["scores", EMBEDDING],
        None if fixed_shape else (dynamic,),
        source.card.to_metadata(),
    )
    program.model.graph.outputs.pop()  # the embedding keeps its name; `scores` is the only output
    with write_atomically(out) as path:
        program.save(path, external_data=False)
        expected = np.array(list(Predictor(source).compute_scores(clips)))
        return check_difference(
            out, [abs(OnnxModel(path, n)(clips) - expected).max() for n in (1, 4)]
        )
