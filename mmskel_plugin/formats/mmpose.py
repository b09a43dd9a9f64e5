"""MMPose's saved predictions, 2D or 3D, from its demo scripts or its inferencer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmskel_plugin.formats import alphapose
from mmskel_plugin.formats.frames import Pose, build_detections, read_series
from mmskel_plugin.formats.sources import Source, list_series_sources
from mmskel_plugin.formats.text import read_bytes, read_json
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import build_layout

CONTENT_TYPE = "MMPose output"
_LAYOUT_BY_DATASET = {
    "coco": "coco",
    "h36m": "h36m",
    "coco_openpose": "openpose",
    "halpe26": "halpe26",
}
_CENTER_NAMES = ("pelvis", "hip", "root", "neck", "nose", "wrist")  # in order of preference


def find_sources(
    directory: Path, directory_names: tuple[str, ...], files: Sequence[str]
) -> list[Source]:
    return list_series_sources(directory, directory_names, files, _is_recording)


def _is_recording(path: Path) -> bool:
    content = read_bytes(path)
    return b'"frame_id"' in content or b'"image_id"' in content


def read_detections(source: Source, layout: Layout | None) -> Detections:
    meta: dict[str, Any] = {}

    def read_entries(path: Path) -> list[dict[str, Any]]:
        content = read_json(path)
        if isinstance(content, list):
            return content
        meta.update(content.get("meta_info") or {})
        return content["instance_info"]

    if source.frame_files:
        detections = read_series(
            source, CONTENT_TYPE, lambda path: list(map(_parse_pose, read_entries(path)))
        )
    else:
        frames = read_entries(source.path)
        if frames and "image_id" in frames[0]:
            return alphapose.parse_results(source, frames)
        if not frames or "keypoints" in frames[0]:  # the instances of a single image
            frames = [{"frame_id": 0, "instances": frames}]
        detections = build_detections(
            source,
            [list(map(_parse_pose, frame["instances"])) for frame in frames],
            [frame["frame_id"] for frame in frames],
            first_number=1 if meta else 0,  # the demo scripts count from 1, the inferencer from 0
        )
    if len(detections.poses):
        detections.dims = detections.poses.shape[2] - 1
    detections.layout = _parse_layout(source, meta)
    return detections


def _parse_pose(person: dict[str, Any]) -> Pose:
    points = np.array(person["keypoints"], float)
    points = points.reshape(-1, points.shape[-1])
    scores = np.array(person.get("keypoint_scores", np.ones(len(points))), float)
    track_id = person.get("track_id")
    pose = Pose(np.column_stack([points, scores.ravel()]), None if track_id == -1 else track_id)
    if len(box := np.ravel(person.get("bbox", []))) < 4:
        return pose
    return pose._replace(box=box[:4].tolist(), box_score=np.array(person.get("bbox_score")).flat[0])


def _parse_layout(source: Source, meta: dict[str, Any]) -> Layout | None:
    name = meta.get("dataset_name")
    if name in _LAYOUT_BY_DATASET:
        return build_layout(_LAYOUT_BY_DATASET[name])
    if not meta.get("skeleton_links"):
        return None
    names = meta["keypoint_id2name"]
    joints = [names[str(index)] for index in range(len(names))]
    spec = {"name": name, "joints": joints, "bones": meta["skeleton_links"], "center": 0}
    if flip_pairs := meta.get("flip_pairs"):  # each pair is listed in both directions
        pairs = sorted({tuple(sorted(pair)) for pair in flip_pairs if pair[0] != pair[1]})
        spec["mirror"] = [pair[::-1] if "right" in joints[pair[0]] else pair for pair in pairs]
    return _connect_joints(Layout.from_dict(spec, source))


def _connect_joints(layout: Layout) -> Layout:
    """Choose the center, and add a bone to each component without a path to it. MMPose's links
    are for drawing, so they leave out the face and do not attach the hands."""
    joints, hops = layout.joints, layout.compute_hop_distances()
    # Fallback: the most central joint of the largest component.
    most_central = int(np.minimum(hops, len(joints)).sum(1).argmin())
    center = next((joints.index(name) for name in _CENTER_NAMES if name in joints), most_central)
    is_connected, bones = np.isfinite(hops[center]), list(layout.bones)
    for joint, name in enumerate(joints):
        if not is_connected[joint]:
            parent_name = "nose" if "face" in name else name.partition("_hand")[0] + "_wrist"
            parent = joints.index(parent_name) if parent_name in joints else center
            bones.append((parent if is_connected[parent] else center, joint))
            is_connected |= np.isfinite(hops[joint])
    return replace(layout, bones=tuple(bones), center=center)
