"""Synthetic skeleton clips, for the demo and the tests."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from mmskel_plugin.datasets.store import write_data
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import build_layout

LAYOUT = build_layout("sbu")
# Metres from the parent joint, standing and facing along z.
_OFFSETS = {
    "spine": (0, 1.1, 0),
    "neck": (0, 0.35, 0),
    "head": (0, 0.2, 0),
    "shoulder": (0.2, 0, 0),
    "elbow": (0.03, -0.3, 0),
    "hand": (0, -0.28, 0),
    "hip": (0.1, -0.2, 0),
    "knee": (0, -0.45, 0),
    "foot": (0, -0.43, 0),
}
# Per class: the initial and final distance between two people (None for one person), and the
# rotating bones, keyed by end joint: (axis, amplitude in degrees, repetitions).
_MOTIONS: dict[str, tuple[tuple[float, float] | None, dict[str, tuple[str, int, int]]]] = {
    "wave left": (None, {"left_elbow": ("z", 100, 1), "left_hand": ("z", 70, 3)}),
    "wave right": (None, {"right_elbow": ("z", -100, 1), "right_hand": ("z", -70, 3)}),
    "kick": (None, {"right_knee": ("x", -70, 1)}),
    "bow": (None, {"neck": ("x", 60, 1)}),
    "star jump": (
        None,
        {"left_elbow": ("z", 140, 2), "right_elbow": ("z", -140, 2), "left_knee": ("z", 25, 2)},
    ),
    "shake hands": ((1.0, 1.0), {"right_elbow": ("x", -50, 1), "right_hand": ("x", -30, 3)}),
    "approach": ((3.0, 1.0), {"left_knee": ("x", -30, 2), "right_knee": ("x", 30, 2)}),
    "walk apart": ((1.0, 3.0), {"left_knee": ("x", -30, 2), "right_knee": ("x", 30, 2)}),
}
CLASSES = list(_MOTIONS)


def _generate_person(label: str, frame_count: int, rng: np.random.Generator) -> np.ndarray:
    time = np.linspace(0, 1, frame_count)[:, None] ** rng.uniform(0.7, 1.4)
    parents, scale = LAYOUT.find_parents(), rng.uniform(0.8, 1.15)
    joints = np.zeros((frame_count, len(parents), 3))
    rotations: dict[int, Rotation] = {}
    for joint in np.argsort(LAYOUT.compute_hop_distances()[LAYOUT.center]):
        name = LAYOUT.joints[joint]
        axis, degrees, repetitions = _MOTIONS[label][1].get(name, ("x", 0, 1))
        angles = degrees * rng.uniform(0.6, 1.2) * np.sin(np.pi * repetitions * time) ** 2
        rotation = Rotation.from_euler(axis, angles, degrees=True)
        rotation = rotation * Rotation.from_rotvec(rng.normal(0, 0.07, 3))
        rotations[joint] = rotations.get(parents[joint], Rotation.identity()) * rotation
        offset = np.multiply(_OFFSETS[name.split("_")[-1]], (-1 if "right" in name else 1, 1, 1))
        joints[:, joint] = joints[:, parents[joint]] + rotations[joint].apply(scale * offset)
    return joints


def generate_clips(per_class: int, seed: int = 0) -> Iterator[Clip]:
    """Yield clips of one or two people and 20 to 80 frames, with random views and noise."""
    rng = np.random.default_rng(seed)
    for sample_index in range(per_class):
        for label, (distances, _) in _MOTIONS.items():
            frame_count = int(rng.integers(20, 81))
            people = np.array(
                [_generate_person(label, frame_count, rng) for _ in range(2 if distances else 1)]
            )
            if distances:
                people[..., 2] -= np.linspace(*distances, frame_count)[:, None] / 2
                people[1] *= (-1, 1, -1)  # turned to face the first
            view = Rotation.from_euler("yx", rng.uniform((-180, -15), (180, 15)), degrees=True)
            people = people @ view.as_matrix().T + rng.uniform(-2, 2, 3)
            people += rng.normal(0, 0.015, people.shape)
            yield Clip(f"{label}/{sample_index}", people.astype(np.float32), label)


def write_generated_data(path: str | Path, per_class: int, seed: int = 0) -> None:
    """Write generated clips, with a quarter of each class in the test split."""
    clips = list(generate_clips(per_class, seed))
    names, test_count = [clip.name for clip in clips], per_class // 4 * len(CLASSES)
    splits = {"train": names[test_count:], "test": names[:test_count]}
    write_data(path, clips, LAYOUT, CLASSES, splits, fps=30)
