"""What cleaning changes in public data sets, and how often the input checks are wrong.

    python benchmarks/cleaning.py changes DATA     DATA holds nw-ucla/, sbu/ and suite/
    python benchmarks/cleaning.py checks DATA [--poses DIRECTORY]

`changes` compares every clip before and after cleaning. `checks` builds each set's profile from its
training clips, and checks its test clips as they are, with shuffled joints, and with x and the
vertical axis swapped.
DIRECTORY has a directory of cached video poses (.npz) for each subject: each subject is
held out in turn, in windows of two seconds, as MediaPipe's 3D joints and as COCO's 2D joints.
"""

import argparse
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.catalog import FORMATS, find_sources
from mmskel_plugin.inference.card import ModelCard
from mmskel_plugin.skeleton.actors import assemble_keypoints
from mmskel_plugin.skeleton.cleaning import clean_detections
from mmskel_plugin.skeleton.clip import Clip, zero_missing_joints
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import LAYOUTS
from mmskel_plugin.skeleton.plausibility import fit_to_profile
from mmskel_plugin.skeleton.profile import build_profile


def iterate_sets(directory):
    """Yield each set's name, layout, uncleaned detections and test mask."""
    for format, name in (("ucla", "nw-ucla"), ("sbu", "sbu")):
        sources = find_sources(format, directory / name)[0]
        clips = [FORMATS[format].read_detections(source, None) for source in sources]
        is_test = ["v03" in source.name or "s01s0" in source.name for source in sources]
        yield name, LAYOUTS[format], clips, is_test
    for path in sorted((directory / "suite").glob("*.npz")):
        with np.load(path) as arrays:
            frames = (arrays["frames"] * arrays["scale"]).astype(np.float32)
            clips = np.split(frames, arrays["lengths"].cumsum()[:-1])
            is_test = arrays["test"].astype(bool)
        spec = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
        layout = Layout.from_dict({**spec, "dims": frames.shape[3]})
        clips = [Detections.from_array(path, clip.swapaxes(0, 1)) for clip in clips]
        yield path.stem, layout, clips, is_test


def iterate_video_folds(directory):
    from mmskel_plugin.video.poses import VideoPoses

    for layout, channels in ((LAYOUTS["mediapipe"], 4), (LAYOUTS["coco"], 3)):
        card, windows, subjects = ModelCard([], layout, channels), [], []
        for path in sorted(directory.rglob("*.npz")):
            video = VideoPoses.read_file(path)
            poses = card.adapt_keypoints(video.poses, video.layout)
            detections = Detections(poses, video.frames, len(video.timestamps))
            length = round(2 * video.nominal_fps)
            for start in range(0, detections.frame_count, length // 8):
                if len((window := detections.slice_frames(start, start + length)).poses):
                    windows.append(window)
                    subjects.append(path.relative_to(directory).parts[0])
        for subject in sorted(set(subjects)):
            yield f"video, {layout.name}", layout, windows, np.equal(subjects, subject)


def build_keypoints(detections, layout):
    return assemble_keypoints("clip", detections, layout.dims, None)[0]


def count_changes(layout, clips, _):
    counts = Counter()
    for clip in clips:
        original = replace(clip, poses=zero_missing_joints(clip.poses, layout.dims))
        expected = build_keypoints(original.drop_empty_poses(layout.dims), layout)
        cleaned = clean_detections("clip", clip, layout)
        counts["clips"] += 1
        counts["changed"] += not np.array_equal(build_keypoints(cleaned, layout), expected)
        counts.update(note.partition(":")[0] for note in cleaned.notes)
    return counts


def count_check_results(layout, clips, is_test):
    random, counts = np.random.default_rng(0), Counter()
    clips = [clean_detections("clip", clip, layout) for clip in clips]
    training_indices = random.permutation(np.flatnonzero(np.logical_not(is_test)))[:400]
    training_clips = (Clip("", build_keypoints(clips[i], layout)) for i in training_indices)
    profile = build_profile(training_clips, layout)
    swapped_channels = list(range(clips[0].poses.shape[2]))
    swapped_channels[0], swapped_channels[profile.vertical] = profile.vertical, 0
    for clip in (clips[index] for index in np.flatnonzero(is_test)):
        counts["clips"] += 1
        variants = {
            "as is": clip.poses,
            "shuffled": clip.poses[:, random.permutation(len(layout.joints))],
            "swapped": clip.poses[..., swapped_channels],
        }
        for variant, poses in variants.items():
            try:
                warnings = fit_to_profile(replace(clip, poses=poses), profile)[1]
            except InputError:
                counts[f"{variant}: refused"] += 1
            else:
                counts[f"{variant}: warned"] += bool(warnings)
                if variant == "as is":
                    counts.update(f"{variant}: {text[:20]}..." for text in warnings)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=("changes", "checks"))
    parser.add_argument("data", type=Path)
    parser.add_argument("--poses", type=Path)
    args = parser.parse_args()
    measure = count_changes if args.measurement == "changes" else count_check_results
    totals = {}
    for sets in (iterate_sets(args.data), iterate_video_folds(args.poses) if args.poses else ()):
        for name, *arguments in sets:
            totals.setdefault(name, Counter()).update(measure(*arguments))
    for name, counts in totals.items():
        print(f"{name}: {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
