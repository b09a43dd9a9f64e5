"""Batching and augmenting training windows."""

from typing import Any

import torch
import torch.nn.functional as F
from mmaction.registry import MODELS
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from mmskel_plugin.models.augmentation import Augmentation
from mmskel_plugin.models.packed.packing import find_valid_joints
from mmskel_plugin.skeleton.layout import Layout


@MODELS.register_module()
class WindowPreprocessor(BaseDataPreprocessor):
    """In training, stacks windows to (scenes, people, steps, joints, channels) and augments them.

    Args:
        vertical: The vertical axis of 3D data.
        turn, tilt, stretch: As for `Augmentation`.
        amplitude: Largest relative change of the motion about the window's mean pose.
        joint_offset: Standard deviation of each joint's constant offset, in bone lengths.
        occlusion: Probability that a window loses a random set of joints for a random period.
    """

    layout: Layout  # set by the recognizer

    def __init__(
        self,
        vertical: int | None = 1,
        turn: float = 0.0,
        tilt: float = 0.0,
        stretch: float = 0.0,
        amplitude: float = 0.0,
        joint_offset: float = 0.0,
        occlusion: float = 0.0,
    ) -> None:
        super().__init__()
        self.vertical = 1 if vertical is None else vertical  # the runner finds it in the data
        self.augmentation = Augmentation(turn, tilt, stretch)
        self.amplitude, self.joint_offset, self.occlusion = amplitude, joint_offset, occlusion

    @torch.autocast("cpu", enabled=False)
    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if not training:  # whole recordings stay on the host, and are scored in chunks
            return data
        windows = [window[0] for window in data["inputs"]]
        person_count = max(len(window) for window in windows)
        keypoints = torch.stack([F.pad(x, (0,) * 7 + (person_count - len(x),)) for x in windows])
        return {**data, "inputs": self._augment_windows(keypoints).to(self.device)}

    def _augment_windows(self, keypoints: Tensor) -> Tensor:
        scene_count, person_count, _, joint_count, _ = keypoints.shape
        dims, (starts, ends) = self.layout.dims, torch.tensor(self.layout.bones).T
        is_valid = find_valid_joints(keypoints, dims)[..., None]
        position = keypoints[..., :dims]

        mean_pose = position.sum(2, keepdim=True) / is_valid.sum(2, keepdim=True).clamp_min(1)
        gain = 1 + self.amplitude * (2 * torch.rand(scene_count, 1, 1, 1, 1) - 1)
        is_observed = is_valid.any(2, keepdim=True)
        has_bone = is_observed[..., starts, :] & is_observed[..., ends, :]
        lengths = (mean_pose[..., starts, :] - mean_pose[..., ends, :]).norm(dim=4, keepdim=True)
        size = (lengths * has_bone).sum(3, True) / has_bone.sum(3, True).clamp_min(1)
        offsets = torch.randn(scene_count, person_count, 1, joint_count, dims) * size
        position = position * gain + (mean_pose * (1 - gain) + offsets * self.joint_offset)

        draws = self.augmentation.draw_parameters(scene_count, dims, self.vertical, None)
        if "view" in draws:
            position = (position.flatten(1, 3) @ draws["view"]).view_as(position)
        is_valid = is_valid & ~self._draw_occlusion(keypoints.shape)
        return torch.cat([position, keypoints[..., dims:]], 4) * is_valid

    def _draw_occlusion(self, shape: torch.Size) -> Tensor:
        scene_count, _, step_count, joint_count, _ = shape
        choice, share, center, radius = torch.rand(4, scene_count, 1, 1, 1, 1)
        times = torch.linspace(0, 1, step_count)[:, None, None]
        in_period = (choice < self.occlusion) & ((times - center).abs() < radius)
        return in_period & (torch.rand(scene_count, 1, 1, joint_count, 1) < share / 3)
