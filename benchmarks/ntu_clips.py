"""Generated clips with the lengths and the numbers of people of NTU RGB+D 60."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from mmskel_plugin.datasets.store import write_data
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import LAYOUTS

# Of the 56,578 usable clips: the share with two people, and quantiles of the frame count.
TWO_PERSON_SHARE = 0.183
PROBABILITIES = [0, 0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 0.999, 1]
FRAME_QUANTILES = {
    1: [32, 42, 54, 64, 79, 103, 134, 200, 274, 300],
    2: [32, 39, 49, 56, 66, 80, 94, 124, 166, 205],
}
XSUB_TRAIN_CLIPS, XSUB_TEST_CLIPS = 40_091, 16_487
CLASSES = [f"A{label + 1:03}" for label in range(60)]


def generate_ntu_clips(seed: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    while True:
        people = 2 if random.random() < TWO_PERSON_SHARE else 1
        frames = np.interp(random.random(), PROBABILITIES, FRAME_QUANTILES[people])
        yield generate_clip(people, int(frames), random)


def generate_clip(people: int, frames: int, random: np.random.Generator) -> np.ndarray:
    """A random walk of each joint. Time does not depend on the coordinates."""
    drift = random.normal(0, 0.01, (people, frames, 25, 3)).cumsum(1)
    return (random.normal(0, 0.3, (people, 1, 25, 3)) + drift + (0, 0, 3)).astype(np.float32)


def write_ntu_data(path: Path, clip_count: int, seed: int) -> None:
    """A store or pickle in which `xsub_train` and `xsub_val` hold `clip_count` clips each."""
    arrays = islice(generate_ntu_clips(seed), 2 * clip_count)
    clips = (Clip(str(index), array, CLASSES[index % 60]) for index, array in enumerate(arrays))
    names = list(map(str, range(2 * clip_count)))
    splits = {"xsub_train": names[:clip_count], "xsub_val": names[clip_count:]}
    write_data(path, clips, LAYOUTS["nturgb+d"], CLASSES, splits)
