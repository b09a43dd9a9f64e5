"""Northwestern-UCLA, in the JSON form (all_sqe) that skeleton papers distribute."""

import numpy as np

from mmskel_plugin.formats.sources import Source
from mmskel_plugin.formats.text import read_json
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import build_layout

CLASSES = [
    "pick up with one hand",
    "pick up with two hands",
    "drop trash",
    "walk around",
    "sit down",
    "stand up",
    "donning",
    "doffing",
    "throw",
    "carry",
]


def read_detections(source: Source, layout: Layout | None) -> Detections:
    content = read_json(source.path)
    keypoints = np.array(content["skeletons"], float)
    if keypoints.shape[1:] != (20, 3):
        raise ValueError(f'"skeletons" has the shape {keypoints.shape}, not (frames, 20, 3)')
    label = int(content["label"])
    if not 1 <= label <= len(CLASSES):
        raise ValueError(f"its label is {label}, not 1 to {len(CLASSES)}")
    return Detections.from_array(
        source, keypoints[None], layout=build_layout("ucla"), dims=3, label=CLASSES[label - 1]
    )
