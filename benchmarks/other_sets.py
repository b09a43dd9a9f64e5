"""Write sets of kinds that `litegcn_custom` was not tuned on, for accuracy.py.

python benchmarks/other_sets.py data/ucla data/other
python benchmarks/accuracy.py litegcn_custom data/other/swings_2d
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from mmskel_plugin.datasets.store import Store, open_data, write_data
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import LAYOUTS

TRAIN_CLIPS_PER_CLASS = 12


def shuffle_joints(layout: Layout, dims: int) -> tuple[Layout, np.ndarray]:
    """Return the layout with its joints permuted, and the permutation."""
    order = np.random.default_rng(0).permutation(len(layout.joints))
    joints = [layout.joints[index] for index in order]
    spec = {**layout.to_dict(), "name": "shuffled", "joints": joints, "dims": dims}
    return Layout.from_dict(spec), order


def project_to_image(keypoints: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Project to pixels with y down, add scores, and drop 5% of the joints."""
    pixels = (320, 240) + (500, -500) * keypoints[..., :2] / keypoints[..., 2:].clip(0.5)
    score = rng.uniform(0.4, 1, keypoints[..., 2:].shape)
    return np.concatenate([pixels, score], -1) * (rng.random(score.shape) > 0.05)


def write_variant(
    path: Path, layout: Layout, is_2d: bool, train: list[Clip], test: list[Clip]
) -> None:
    layout, order = shuffle_joints(layout, 2 if is_2d else 3)
    rng, clips = np.random.default_rng(0), []
    for clip in train + test:
        keypoints = clip.keypoints[:, :, order]
        keypoints = project_to_image(keypoints, rng) if is_2d else keypoints[..., [2, 0, 1]]  # z up
        clips.append(replace(clip, keypoints=keypoints.astype(np.float32)))
    splits = {"train": [clip.name for clip in train], "test": [clip.name for clip in test]}
    write_data(path, clips, layout, sorted({clip.label for clip in clips}), splits)


def sample_ucla_clips(store: Store) -> tuple[list[Clip], list[Clip]]:
    """Split NW-UCLA's view 1: 12 clips per class from subjects 1 to 6, and the other subjects."""
    clips = [store[index] for index in np.random.default_rng(0).permutation(store.split("view1"))]
    test = [clip for clip in clips if int(clip.name.split("_")[1][1:]) > 6]
    candidates = [clip for clip in clips if int(clip.name.split("_")[1][1:]) <= 6]
    by_class = ([clip for clip in candidates if clip.label == label] for label in store.classes)
    return [clip for group in by_class for clip in group[:TRAIN_CLIPS_PER_CLASS]], test


def generate_limb_swings(seeds: range) -> list[Clip]:
    """Generate 36 classes (side, limb, axis, repetitions), with a yaw of up to 45 degrees."""
    layout, clips = LAYOUTS["sbu"], []
    standing = {"spine": (0, 0), "neck": (0, 0.35), "head": (0, 0.55), "shoulder": (0.2, 0.35)}
    standing |= {"elbow": (0.25, 0.05), "hand": (0.27, -0.23), "hip": (0.1, -0.2)}
    standing |= {"knee": (0.11, -0.65), "foot": (0.12, -1.08)}
    pose = np.array([(*standing[joint.split("_")[-1]], 0) for joint in layout.joints], float)
    pose[["right" in joint for joint in layout.joints], 0] *= -1
    limbs = {"arm": "shoulder elbow hand", "forearm": "elbow hand", "leg": "hip knee foot"}
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for side, limb, axis, repetitions in product(("left", "right"), limbs, "xz", (1, 2, 3)):
            time = np.linspace(0, 1, rng.integers(30, 120))[:, None] ** rng.uniform(0.8, 1.25)
            body = pose * rng.uniform(0.85, 1.15) + rng.normal(0, 0.02, pose.shape)
            body = np.tile(body, (len(time), 1, 1))
            amplitude = rng.uniform(45, 90) * (1 if (side, axis) == ("left", "z") else -1)
            swing = Rotation.from_euler(
                axis, amplitude * np.sin(np.pi * repetitions * time) ** 2, True
            )
            pivot, *moving_joints = (
                layout.joints.index(f"{side}_{j}") for j in limbs[limb].split()
            )
            for joint in moving_joints:
                body[:, joint] = body[:, pivot] + swing.apply(body[:, joint] - body[:, pivot])
            view = Rotation.from_euler("y", 180 + rng.uniform(-45, 45), degrees=True)
            body = body @ view.as_matrix().T + (0, 0, 3) + rng.normal(0, 0.015, body.shape)
            label = f"{side} {limb} about {axis} x{repetitions}"
            clips.append(Clip(f"{label}/{seed}", body[None], label))
    return clips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ucla", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    store = open_data(args.ucla)
    swings = (
        generate_limb_swings(range(TRAIN_CLIPS_PER_CLASS)),
        generate_limb_swings(range(TRAIN_CLIPS_PER_CLASS, 2 * TRAIN_CLIPS_PER_CLASS)),
    )
    for is_2d, suffix in ((False, "3d"), (True, "2d")):
        write_variant(args.out / f"few_{suffix}", store.layout, is_2d, *sample_ucla_clips(store))
        write_variant(args.out / f"swings_{suffix}", LAYOUTS["sbu"], is_2d, *swings)


if __name__ == "__main__":
    main()
