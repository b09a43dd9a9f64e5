"""Frontal 2D stick figures in the COCO layout, in the pixels of a 1280x720 image."""

import numpy as np

from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import LAYOUTS
from mmskel_plugin.skeleton.profile import build_profile

COCO = LAYOUTS["coco"]
# The left joints' offsets from the point between the ankles.
_OFFSETS = {
    "nose": (0, -400),
    "eye": (8, -409),
    "ear": (20, -404),
    "shoulder": (48, -350),
    "elbow": (61, -280),
    "wrist": (65, -214),
    "hip": (25, -220),
    "knee": (29, -110),
    "ankle": (30, 0),
}
_POSE = np.array(
    [np.multiply(_OFFSETS[j.split("_")[-1]], (-1 if "right" in j else 1, 1)) for j in COCO.joints]
)


def generate_figure(action="wave", frame_count=12, x=640, seed=0):
    """Return (frames, 17, 3). "wave" raises the right wrist; "fall" and "handstand" rotate."""
    random, progress = np.random.default_rng(seed), np.linspace(0, 1, frame_count)
    points = np.tile(_POSE @ (1, 1j), (frame_count, 1))
    if action == "wave":
        points[:, 10] = points[:, 8] + 66j * np.exp(2.5j * np.sin(np.pi * progress))
    points *= np.exp(1j * np.pi * {"fall": 0.5, "handstand": 1}.get(action, 0) * progress[:, None])
    points = np.stack([points.real + x, points.imag + 600], 2) + random.normal(0, 1, (17, 2))
    return np.dstack([points, random.uniform(0.7, 1, (frame_count, 17))]).astype(np.float32)


def build_figure_profile(scale=(1, 1, 1), image_shape=None):
    """Return the profile of waves and standing people."""
    figures = (generate_figure(("wave", "stand")[seed % 2], seed=seed) for seed in range(1, 9))
    return build_profile((Clip("", f[None] * scale, None, image_shape) for f in figures), COCO)
