"""Labelling raw keypoints with a trained model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress, islice, tee
from pathlib import Path
from typing import Any, Literal, Protocol, overload

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.inference.inputs import ArrayReader, select_clips, warn_about_input
from mmskel_plugin.inference.results import Result
from mmskel_plugin.inference.stream import Stream
from mmskel_plugin.inference.stream_base import BaseStream
from mmskel_plugin.segmentation.settings import FrameSettings
from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.plausibility import fit_to_profile

BATCH_FRAMES = 4096


class Model(Protocol):
    card: ModelCard
    settings: FrameSettings | None  # of a frame model, which has `run_step` and no clip scores

    def __call__(self, clips: Sequence[np.ndarray]) -> np.ndarray: ...
    def compute_embeddings(self, clips: Sequence[np.ndarray]) -> np.ndarray: ...
    def run_step(
        self, keypoints: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]: ...


class Predictor:
    def __init__(self, model: Model, check: bool = True) -> None:
        self.check = check
        self.model, self.card, self.classes = model, model.card, model.card.classes

    @classmethod
    def load(
        cls,
        path: str | Path,
        device: str = "cpu",
        compile: Literal[False, "graphs"] = "graphs",
        check: bool = True,
    ) -> Predictor:
        """From a checkpoint, a work directory or an exported ONNX file (which runs on the CPU).

        On CUDA it replays CUDA graphs, unless `compile=False`.
        `check=False` disables the checks and corrections against the model's training profile.
        """
        if compile not in (False, "graphs"):
            raise InputError(f'compile must be False or "graphs", got {compile!r}')
        if Path(path).suffix.lower() == ".onnx":
            from mmskel_plugin.inference.onnx_model import OnnxModel

            model: Model = OnnxModel(path)
        else:
            from mmskel_plugin.inference.torch_model import TorchModel

            model = TorchModel(path, device, compile == "graphs")
        from mmskel_plugin.inference.frame_predictor import FramePredictor  # it imports this module

        return (FramePredictor if model.settings else cls)(model, check)

    @overload
    def predict(
        self, keypoints: list[np.ndarray], layout: str | Layout | None = None, **options: Any
    ) -> list[Result]: ...
    @overload
    def predict(
        self, keypoints: np.ndarray, layout: str | Layout | None = None, **options: Any
    ) -> Result: ...
    def predict(self, keypoints: Any, layout: str | Layout | None = None, **options: Any) -> Any:
        """Label one clip, or each of a list of clips.

        A clip is (frames, joints, channels), or has people first. If its joints are in another
        `layout` than the model's, they are mapped by name. The options are `size` and `axes`: see
        `ArrayReader`.
        """
        results = list(self.label_detections(self._read_arrays(keypoints, layout, options)))
        return results if isinstance(keypoints, list | tuple) else results[0]

    def embed(
        self, keypoints: Any, layout: str | Layout | None = None, **options: Any
    ) -> np.ndarray:
        """The vector that the head sees: (width,) for a clip, (clips, width) for a list of clips.

        The arguments are those of `predict`. A clip with no valid pose gives zeros.
        """
        inputs = self._read_arrays(keypoints, layout, options)
        clips = (next(iter(select_clips(self.card, item)[0].values())) for item in inputs)
        vectors = np.array(list(self._map_batches(self.model.compute_embeddings, clips)))
        return vectors if isinstance(keypoints, list | tuple) else vectors[0]

    def stream(self, layout: str | Layout | None = None, **options: Any) -> BaseStream:
        """For frames that come one by one. The options are those of `Stream`."""
        return Stream(self.card, self.score_windows, layout, check=self.check, **options)

    def adapt_detections(
        self, detections: Detections, checks_axes: bool = True
    ) -> tuple[Detections, list[str]]:
        """Convert cleaned detections to the model's layout, and fit them to its training profile.

        Also returns the warnings of that step, which are appended to the notes too.
        """
        poses = self.card.adapt_keypoints(detections.poses, detections.layout)
        detections = replace(detections, poses=poses, layout=self.card.layout)
        detections = detections.drop_empty_poses(self.card.layout.dims)
        warnings: list[str] = []
        if self.check and self.card.profile:
            detections, warnings = fit_to_profile(detections, self.card.profile, checks_axes)
        return replace(detections, notes=[*detections.notes, *warnings]), warnings

    def label_detections(self, inputs: Iterable[Detections]) -> Iterator[Result]:
        """Label each adapted input as one clip.

        From a single-person model, the result is the most active person's, with all in `people`.
        """
        selections, selections_to_score = tee(select_clips(self.card, item) for item in inputs)
        scores = self.compute_scores(
            clip for clips, _ in selections_to_score for clip in clips.values()
        )
        for clips, notes in selections:
            results = [
                Result.from_scores(row, self.classes, person=person)
                for person, row in zip(clips, islice(scores, len(clips)), strict=True)
            ]
            people = [result for result in results if result.person is not None]
            people.sort(key=lambda result: result.person or 0)
            yield replace(results[0], people=tuple(people), notes=tuple(notes))

    def compute_scores(self, clips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """For clips in the model's layout. A clip with no valid pose gives zeros."""
        return self._map_batches(self.model, clips)

    def score_windows(
        self, clips: Iterable[np.ndarray], imputed_joints: Sequence[int] = ()
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield `compute_scores`, and the factors by which each class is rejected as novel.

        Unlike a clip, a window of a recording need not contain an action.
        """
        novelty = self.card.novelty if self.check else None
        clips, clips_to_score = tee(clips)
        for clip, scores in zip(clips, self.compute_scores(clips_to_score), strict=True):
            factors = (
                novelty.compute_weights(clip, self.card.layout, imputed_joints) if novelty else 1
            )
            yield scores, np.broadcast_to(factors, scores.shape).astype(np.float32)

    def _map_batches(
        self, function: Callable[[list[np.ndarray]], np.ndarray], clips: Iterable[np.ndarray]
    ) -> Iterator[np.ndarray]:
        batch, frames = [], 0
        for clip in clips:
            batch.append(clip)
            frames += clip.shape[0] * clip.shape[1]
            if frames >= BATCH_FRAMES:
                yield from self._run_batch(function, batch)
                batch, frames = [], 0
        if batch:
            yield from self._run_batch(function, batch)

    def _run_batch(
        self, function: Callable[[list[np.ndarray]], np.ndarray], clips: list[np.ndarray]
    ) -> np.ndarray:
        has_pose = np.array([find_valid_joints(c, self.card.layout.dims).any() for c in clips])
        empty_clip = np.zeros((1, 1, *clips[0].shape[2:]), np.float32)
        # Without any pose, the empty clip supplies the width of the result.
        outputs = function(list(compress(clips, has_pose)) or [empty_clip])
        rows = np.zeros((len(clips), outputs.shape[1]), np.float32)
        rows[has_pose] = outputs[: has_pose.sum()]
        return rows

    def _read_arrays(
        self, keypoints: Any, layout: str | Layout | None, options: dict[str, Any]
    ) -> Iterator[Detections]:
        reader = ArrayReader(self.card, layout, **options)
        for clip in keypoints if isinstance(keypoints, list | tuple) else [keypoints]:
            detections, warnings = self.adapt_detections(reader.read_clip(clip), not reader.axes)
            warn_about_input(warnings)
            yield detections
