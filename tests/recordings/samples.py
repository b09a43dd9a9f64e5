"""Generated uncut recordings: a standing person who performs an action now and then."""

import numpy as np

from mmskel_plugin.datasets.generated import LAYOUT, _generate_person
from mmskel_plugin.datasets.store import write_data
from mmskel_plugin.skeleton.clip import Clip

CLASSES = ["kick", "bow", "<star> $jump$"]
MOTIONS = ["kick", "bow", "star jump"]
FPS = 30


def generate_recording(seed, action_count=3):
    """Return (frames, joints, 3) keypoints, and (start, end, class name) spans."""
    rng, parts, spans = np.random.default_rng(seed), [], []
    for index in range(action_count):
        class_index, start = (seed + index) % 3, sum(map(len, parts))
        length, before, after = rng.integers((30, 15, 15), (45, 30, 30)).tolist()
        action = _generate_person(MOTIONS[class_index], length, np.random.default_rng(seed))
        parts.append(np.pad(action, ((before, after), (0, 0), (0, 0)), "edge"))
        spans.append((start + before, start + before + length, CLASSES[class_index]))
    keypoints = np.concatenate(parts)
    return (keypoints + rng.normal(0, 0.005, keypoints.shape)).astype(np.float32), spans


def write_recordings(path, count=9, test_count=3, add_bystander=False):
    clips, spans = [], {}
    for seed in range(count):
        keypoints, spans[f"recording {seed}"] = generate_recording(seed)
        people = [keypoints]
        if add_bystander:
            people.insert(seed % 2, np.broadcast_to(keypoints[0] + (2, 0, 0), keypoints.shape))
        clips.append(Clip(f"recording {seed}", np.array(people, np.float32)))
    names = list(spans)
    splits = {"train": names[test_count:], "test": names[:test_count]}
    write_data(path, clips, LAYOUT, CLASSES, splits, FPS, spans=spans)
    return path
