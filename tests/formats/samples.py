"""Generated people, and writers of each format that share no code with the readers."""

import json
import pickle

import numpy as np

from mmskel_plugin.formats.catalog import FORMATS, find_sources
from mmskel_plugin.formats.text import wrap_parse_errors


def parse_sources(format, path, layout=None):
    """Return (source, detections) for each clip, before cleaning."""
    sources, _ = find_sources(format, path)
    results = []
    for source in sources:
        with wrap_parse_errors(source, format):
            results.append((source, FORMATS[format].read_detections(source, layout)))
    return results


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


def generate_person(
    joints=17, frames=12, center=(300, 200), amplitude=20, seed=0, dims=2, score=True
):
    """(frames, joints, channels): a body about 60 wide and 160 high, whose limbs swing."""
    rng = np.random.default_rng(seed)
    body = rng.uniform(-1, 1, (joints, 3)) * (30, 80, 10) + (*center, 400)
    phase = np.arange(frames)[:, None, None] / 4 + rng.uniform(0, 6, (joints, 3))
    points = (body + amplitude * np.sin(phase))[..., :dims]
    scores = rng.uniform(0.5, 1, (frames, joints, 1))
    return np.concatenate([points, scores] if score else [points], 2).round(3)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_npy(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return path


def write_pickle(path, content, protocol=2):
    return write_file(path, pickle.dumps(content, protocol))


def format_csv(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def build_wide_rows(poses, names=None, channels=("x", "y", "score")):
    names = names or [f"j{index}" for index in range(poses.shape[1])]
    header = ["frame", *(f"{name}_{channel}" for name in names for channel in channels)]
    return [header, *([index, *pose.ravel()] for index, pose in enumerate(poses))]


def build_long_rows(frames, names=None):
    """`frames` is a list of {person: pose}."""
    rows = [["frame", "person", "joint", "x", "y", "score"]]
    for index, people in enumerate(frames):
        for person_id, pose in people.items():
            rows += [
                [index, person_id, names[j] if names else j, *joint] for j, joint in enumerate(pose)
            ]
    return rows


def format_ntu(frames):
    """`frames` is a list of {body id: (25, 3)}."""
    lines = [len(frames)]
    for bodies in frames:
        lines.append(len(bodies))
        for body, pose in bodies.items():
            lines += [f"{72057594037931100 + body} 0 1 1 1 1 0 0.02 -0.2 2", 25]
            other_values = "277.3628 185.499 NaN NaN 0.1859628 -0.03331413 0.9771621 -0.09727453 2"
            lines += [f"{x:.7g} {y:.7g} {z:.7g} {other_values}" for x, y, z in pose]
    return "".join(f"{line}\r\n" for line in lines)


def build_kinetics_json(frames, label="waving"):
    def build_skeleton(pose):
        return {"pose": pose[:, :2].ravel().tolist(), "score": pose[:, 2].tolist()}

    data = [
        {"frame_index": index, "skeleton": list(map(build_skeleton, poses))}
        for index, poses in enumerate(frames, 1)
    ]
    return {"data": data, "label": label, "label_index": 0}


def build_openpose_json(poses, key="pose_keypoints_2d"):
    return {
        "version": 1.3,
        "people": [{"person_id": [-1], key: pose.ravel().tolist()} for pose in poses],
    }


def write_openpose(directory, frames, name="video_{:012}_keypoints.json"):
    for index, poses in enumerate(frames):
        write_file(directory / name.format(index), build_openpose_json(poses))
    return directory


def build_mmpose_json(frames, meta=None):
    def build_instance(pose):
        return {"keypoints": pose[:, :-1].tolist(), "keypoint_scores": pose[:, -1].tolist()}

    info = [
        {"frame_id": index, "instances": list(map(build_instance, poses))}
        for index, poses in enumerate(frames, 1)
    ]
    return {"meta_info": meta, "instance_info": info} if meta else info


def format_yolo_line(pose, *extra):
    low, high = pose[:, :2].min(0), pose[:, :2].max(0)
    return " ".join(map(str, [0, *(low + high) / 2, *high - low, *pose.ravel(), *extra])) + "\n"


def build_yolo_json(poses):
    columns = [dict(zip(("x", "y", "visible"), pose.T.tolist(), strict=False)) for pose in poses]
    return [{"name": "person", "class": 0, "box": {}, "keypoints": points} for points in columns]


def build_annotation(name, label, seed=0, **overrides):
    keypoint = (generate_person(25, seed=seed, dims=3, score=False)[None] / 100).astype(np.float16)
    return {"frame_dir": name, "label": label, "keypoint": keypoint, "total_frames": 12} | overrides


def write_classes(root, classes=("wave", "jump"), clips=5, frames=12):
    """Write one directory of distinct COCO arrays per class. Return the arrays by clip name."""
    arrays = {}
    for label in classes:
        for index in range(clips):
            arrays[f"{label}/{label}{index}"] = array = generate_person(
                frames=frames, seed=len(arrays)
            )
            write_npy(root / label / f"{label}{index}.npy", array)
    return arrays


def write_valid_files(directory):
    """Write a small valid file of each format."""
    poses, metres = generate_person(frames=3), generate_person(25, 3, dims=3, score=False) / 100
    rows = [[index, *np.linspace(0.1, 0.9, 90).round(3)] for index in range(3)]
    clip = build_annotation("a", 0)
    return {
        "ntu": write_file(directory / "a.skeleton", format_ntu([{1: pose} for pose in metres])),
        "kinetics": write_file(
            directory / "k.json", build_kinetics_json(generate_person(18, 3)[:, None])
        ),
        "ucla": write_file(
            directory / "u.json", {"skeletons": metres[:, :20].tolist(), "label": 1}
        ),
        "sbu": write_file(directory / "s.txt", format_csv(rows)),
        "openpose": write_file(directory / "o.json", build_openpose_json(generate_person(18, 1))),
        "mmpose": write_file(directory / "m.json", build_mmpose_json(poses[:, None])),
        "yolo": write_file(directory / "y.txt", "".join(map(format_yolo_line, poses))),
        "table": write_file(directory / "t.csv", format_csv(build_wide_rows(poses))),
        "npy": write_npy(directory / "n.npy", poses),
        "pickle": write_pickle(directory / "p.pkl", {"annotations": [clip]}),
    }
