"""Attention weights and learned graphs of a trained model, for the report."""

from typing import Any

import numpy as np
import torch

from mmskel_plugin.datasets.store import Store
from mmskel_plugin.models import PackedRecognizer
from mmskel_plugin.models.layers.attention import FrameAttention
from mmskel_plugin.skeleton.clip import find_valid_joints


@torch.no_grad()
def compute_frame_weights(model: PackedRecognizer, keypoints: np.ndarray) -> list[np.ndarray]:
    """For each attention layer, the first body's weight per frame, averaged over channels."""
    weights = []

    def record_weights(layer: FrameAttention, inputs: tuple[Any, ...]) -> None:
        x, bodies = inputs
        weights.append(layer.compute_weights(x, bodies)[bodies.index == 0].mean(1).numpy())

    layers = [module for module in model.modules() if isinstance(module, FrameAttention)]
    hooks = [layer.register_forward_pre_hook(record_weights) for layer in layers]
    model.compute_logits(torch.tensor(keypoints)[None])
    for hook in hooks:
        hook.remove()
    return weights


@torch.no_grad()
def collect_learned_graphs(model: PackedRecognizer) -> list[np.ndarray]:
    """(joints, joints): the magnitude of each learned edge, over all hops and branches."""
    layers: list[Any] = [layer for layer in model.modules() if hasattr(layer, "compute_graphs")]
    return [layer.compute_graphs().abs().mean((0, 2)).numpy() for layer in layers]


def compute_mean_pose(store: Store, clip_indices: np.ndarray) -> np.ndarray:
    """(joints, 2): an upright pose with the data's typical distances between joints.

    Distances do not depend on the view, so this needs to know nothing of the layout's axes.
    """
    layout, total, count = store.layout, np.zeros(()), np.zeros(())
    for clip_index in clip_indices[:: max(1, len(clip_indices) // 200)]:
        keypoints = store.get_clip_view(clip_index).keypoints
        joints = keypoints[0, keypoints.shape[1] // 2]
        is_valid, points = find_valid_joints(joints, layout.dims), joints[:, : layout.dims]
        is_valid_pair = np.outer(is_valid, is_valid)
        distances = np.linalg.norm(points[:, None] - points, axis=2) * is_valid_pair
        total, count = total + distances / max(distances.max(), 1e-12), count + is_valid_pair
    squares = (total / count.clip(1)) ** 2
    centering = np.eye(len(squares)) - 1 / len(squares)
    sizes, axes = np.linalg.eigh(-centering @ squares @ centering / 2)  # classical scaling
    pose = axes[:, -2:] * np.sqrt(sizes[-2:].clip(0))
    top = [n for n, joint in enumerate(layout.joints) if joint in ("head", "nose")]
    return pose if pose[top or [layout.center], 1].mean() > 0 else -pose
