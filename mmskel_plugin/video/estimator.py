"""The pose estimator interface, and the model file that selects and identifies an estimator."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.skeleton.layout import Layout

POSE_MODEL_VARIABLE = "MMSKEL_POSE_MODEL"
DOWNLOAD_COMMAND = (
    "curl -fLO https://storage.googleapis.com/mediapipe-models/pose_landmarker/"
    "pose_landmarker_full/float16/1/pose_landmarker_full.task"
)


class PoseEstimator(Protocol):
    """An instance receives one video's frames in order, from one thread at a time."""

    layout: Layout

    def reset_state(self) -> None:
        """Called before each video's first frame."""

    def estimate_poses(self, image: np.ndarray, timestamp: float) -> np.ndarray:
        """Map (height, width, 3) RGB at `timestamp` seconds to (people, joints, layout.dims + 1).

        Coordinates are in pixels, and the last channel is a score. People are in any order.
        """


EstimatorFactory = Callable[[Path, int], PoseEstimator]  # (model file, thread count)


def _create_landmarker(path: Path, thread_count: int) -> PoseEstimator:
    _require_modules("ai_edge_litert")
    from mmskel_plugin.video.landmarker import LandmarkerEstimator

    return LandmarkerEstimator(path, thread_count)


_FACTORY_BY_SUFFIX: dict[str, EstimatorFactory] = {".task": _create_landmarker}


def register_estimator(suffix: str, factory: EstimatorFactory) -> None:
    """Use `factory(path, thread_count)` for the pose model files whose names end in `suffix`."""
    _FACTORY_BY_SUFFIX[suffix.lower()] = factory


def _require_modules(*names: str) -> None:
    if missing := [name for name in names if not find_spec(name)]:
        raise InputError(f'video requires {", ".join(missing)}: pip install "mmskel[video]"')


@dataclass(frozen=True)
class PoseModel:
    path: Path
    sha256: str

    @classmethod
    def resolve(
        cls, path: str | Path | None = None, expected: Mapping[str, str] | None = None
    ) -> PoseModel:
        """Use the file at `path`, or else the one that MMSKEL_POSE_MODEL names.

        `expected` is the identity that a trained model requires.
        """
        _require_modules("av", "cv2")
        if not (path := path or os.environ.get(POSE_MODEL_VARIABLE)):
            name = f" ({expected['name']}, as in training)" if expected else ""
            raise InputError(
                f"video requires a pose model file{name}: give --pose-model FILE or set "
                f"{POSE_MODEL_VARIABLE}. To download MediaPipe's: {DOWNLOAD_COMMAND}"
            )
        path = Path(path)
        if not path.is_file():
            raise InputError(f"{path}: no such pose model file")
        if path.suffix.lower() not in _FACTORY_BY_SUFFIX:
            raise InputError(
                f"{path}: a pose model's name must end in {' or '.join(_FACTORY_BY_SUFFIX)}; "
                "for another estimator, give --import MODULE"
            )
        pose_model = cls(path, compute_file_hash(path))
        check_same_estimator(path, pose_model.identity, expected)
        return pose_model

    @property
    def identity(self) -> dict[str, str]:
        """The plain data that data sets, checkpoints and ONNX files store."""
        return {"name": self.path.name, "sha256": self.sha256}

    def create_estimator(self, thread_count: int = 1) -> PoseEstimator:
        return _FACTORY_BY_SUFFIX[self.path.suffix.lower()](self.path, thread_count)


def parse_identity(content: object, source: object) -> dict[str, str] | None:
    """Validate a stored `PoseModel.identity`, or None."""
    match content:
        case None:
            return None
        case {"name": str(name), "sha256": str(sha256)}:
            return {"name": name, "sha256": sha256}
    raise InputError(f"{source}: estimator must have a name and a sha256, got {content!r:.80}")


def check_same_estimator(
    source: object, actual: Mapping[str, str] | None, expected: Mapping[str, str] | None
) -> None:
    """Raise InputError if both identities are known and differ. `expected` is the model's."""
    if actual and expected and actual["sha256"] != expected["sha256"]:
        actual_text, expected_text = (
            f"{identity['name']} (SHA-256 {identity['sha256'][:12]})"
            for identity in (actual, expected)
        )
        raise InputError(
            f"{source}: the model was trained on the poses of {expected_text}, not of {actual_text}"
        )


def compute_file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
