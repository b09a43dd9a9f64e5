"""A trained model's metadata, and adapting keypoints to its input format."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from mmskel_plugin.errors import InputError, check_format_version
from mmskel_plugin.formats.text import wrap_parse_errors
from mmskel_plugin.segmentation.novelty import NoveltyFilter
from mmskel_plugin.skeleton.channels import is_mediapipe_layout
from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.profile import Profile
from mmskel_plugin.video.estimator import parse_identity

ONNX_VERSION = 1


@dataclass(frozen=True)
class ModelCard:
    classes: list[str]
    layout: Layout
    channels: int
    # Statistics of the training clips:
    frames: int = 60  # median length
    people: int = 2  # maximum per clip
    share_with_company: float = 0.0
    fps: float | None = None
    profile: Profile | None = None  # older files have none
    estimator: dict[str, str] | None = None  # `PoseModel.identity`, if trained on videos
    novelty: NoveltyFilter | None = None  # of a clip model; older files have none

    @property
    def is_multi_person(self) -> bool:
        """Whether at least 10% of the training clips have more than one person."""
        return self.share_with_company >= 0.1

    def to_metadata(self) -> dict[str, str]:
        """Return ONNX metadata, with each value encoded as JSON."""
        fields = {**asdict(self), "layout": self.layout.to_dict(), "version": ONNX_VERSION}
        return {key: json.dumps(value) for key, value in fields.items()}

    @classmethod
    def from_metadata(cls, metadata: dict[str, str], source: object) -> ModelCard:
        try:
            check_format_version(source, "ONNX file", json.loads(metadata["version"]), ONNX_VERSION)
            names = metadata.keys() & cls.__dataclass_fields__.keys() | {"classes", "channels"}
            fields = {name: json.loads(metadata[name]) for name in names}
            layout = Layout.from_dict(fields.pop("layout"), source)
        except (KeyError, json.JSONDecodeError) as error:
            raise InputError(f"{source}: not a file that `mmskel export` wrote") from error
        return cls.from_fields(source, layout, **fields)

    @classmethod
    def from_fields(cls, source: object, layout: Layout, **fields: Any) -> ModelCard:
        """Build from the plain data that `source` stores."""
        if fields.get("profile") is not None:
            fields["profile"] = Profile.from_dict(fields["profile"], layout, source)
        if fields.get("novelty") is not None:
            with wrap_parse_errors(source, "a model's novelty filter"):
                fields["novelty"] = NoveltyFilter(**fields["novelty"])
        fields["estimator"] = parse_identity(fields.get("estimator"), source)
        return cls(layout=layout, **fields)

    def adapt_keypoints(self, keypoints: np.ndarray, layout: Layout | None = None) -> np.ndarray:
        """Convert (..., joints, channels) from `layout` (default: the model's) to the model's."""
        expected = self.layout.describe(self.channels)
        joint_count, channel_count = keypoints.shape[-2:]
        input_layout = self.layout if layout is None else layout.adapt_to_channels(channel_count)
        if joint_count != len(input_layout.joints) or channel_count - input_layout.dims not in (
            0,
            1,
        ):
            hint = ". Name their layout to map joints by name" if layout is None else ""
            raise InputError(
                f"got {joint_count} joints of {channel_count} channels, which is not "
                f"{input_layout.describe(self.channels if layout is None else channel_count)}{hint}"
            )
        dims = self.layout.dims
        # MediaPipe's x and y are image coordinates; those of other 3D layouts are not.
        if input_layout.dims != dims and not (is_mediapipe_layout(input_layout) and dims == 2):
            raise InputError(
                f"the keypoints are {input_layout.dims}D, but the model takes {expected}"
            )
        if missing := [joint for joint in self.layout.joints if joint not in input_layout.joints]:
            raise InputError(
                f"the model takes {expected}, and the layout {input_layout.name} lacks "
                f"{', '.join(missing)}"
            )
        if input_layout.joints != self.layout.joints:
            keypoints = keypoints[
                ..., [input_layout.joints.index(joint) for joint in self.layout.joints], :
            ]
        if (input_layout.dims, channel_count) == (dims, self.channels):
            return keypoints
        is_valid = find_valid_joints(keypoints, input_layout.dims)[..., None]
        score = (
            keypoints[..., input_layout.dims :] if channel_count > input_layout.dims else is_valid
        )
        scored_keypoints = np.concatenate([keypoints[..., :dims], score], -1, dtype=np.float32)
        return np.where(is_valid, scored_keypoints[..., : self.channels], np.float32(0))
