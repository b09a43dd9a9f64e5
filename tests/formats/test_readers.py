import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.clips import read_clips
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.formats import samples
from tests.formats.samples import (
    assert_close,
    generate_person,
    write_file,
    write_npy,
    write_valid_files,
)


def read_single_clip(path, *args, **options):
    ((clip, layout),) = read_clips(path, *args, **options)
    return clip.keypoints, layout


def write_yolo_text(directory, frames):
    for n, poses in enumerate(frames, 1):
        write_file(directory / f"video_{n}.txt", "".join(map(samples.format_yolo_line, poses)))
    return directory


def write_yolo_json(directory, frames):
    for n, poses in enumerate(frames, 1):
        write_file(directory / f"{n}.json", samples.build_yolo_json(poses))
    return directory


def write_wide(directory, frames):
    rows = [[n, *pose.ravel()] for n, f in enumerate(frames) for pose in f or [np.zeros((17, 3))]]
    return write_file(
        directory / "a.csv",
        samples.format_csv([samples.build_wide_rows(generate_person())[0], *rows]),
    )


# For the formats that have no ids: the joint count, and a writer of a list of frames.
UNTRACKED_FORMATS = {
    "kinetics": (
        18,
        lambda d, frames: write_file(d / "a.json", samples.build_kinetics_json(frames)),
    ),
    "openpose": (25, lambda d, frames: samples.write_openpose(d, frames, "{}.json")),
    "mmpose": (17, lambda d, frames: write_file(d / "a.json", samples.build_mmpose_json(frames))),
    "yolo text": (17, write_yolo_text),
    "yolo json": (17, write_yolo_json),
    "yolo list": (17, lambda d, f: write_file(d / "a.json", list(map(samples.build_yolo_json, f)))),
    "table": (17, write_wide),
}


@pytest.mark.parametrize("name", UNTRACKED_FORMATS)
@settings(max_examples=8)
@given(arrays(bool, (11, 2)), arrays(bool, 11), arrays(bool, (2, 11, 5)))
def test_two_people_are_tracked_through_absences_and_reordering(
    tmp_path_factory, name, absent, flipped, missing_joints
):
    joints, writer = UNTRACKED_FORMATS[name]
    people = np.stack(
        [generate_person(joints, 11), generate_person(joints, 11, center=(900, 200), seed=1)]
    )
    people[:, :, :5][missing_joints] = 0
    absent[1] = False
    people[absent.T] = 0
    frames = [[p for p in people[:: -1 if flipped[t] else 1, t] if p.any()] for t in range(11)]
    keypoints, layout = read_single_clip(writer(tmp_path_factory.mktemp("clip"), frames))
    assert_close(sorted(keypoints, key=np.max), people)
    assert (len(layout.joints), layout.dims) == (joints, 2)


FORMATS = ["ntu", "kinetics", "ucla", "sbu", "openpose", "mmpose", "yolo", "table", "npy", "pickle"]


@pytest.mark.parametrize("format", FORMATS)
def test_format_is_detected_and_truncated_file_is_reported(tmp_path, format):
    path = write_valid_files(tmp_path)[format]
    assert_close(read_single_clip(path)[0], read_single_clip(path, format)[0])
    content = path.read_bytes()
    for length in [len(content) - 40] + [0] * (format != "yolo"):  # YOLO's empty frame
        with pytest.raises(InputError, match=f"{path.name}.*(truncated|empty)"):
            read_single_clip(write_file(path, content[:length]), format)


@pytest.mark.parametrize("format", FORMATS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1), st.integers(0, 30), st.binary(max_size=4))
def test_corrupt_file_gives_finite_values_or_input_error(
    tmp_path, format, relative_offset, removed, inserted
):
    path = write_valid_files(tmp_path)[format]
    content = path.read_bytes()
    offset = int(relative_offset * len(content))
    try:
        keypoints, _ = read_single_clip(
            write_file(path, content[:offset] + inserted + content[offset + removed :]), format
        )
    except InputError as error:
        assert path.name in str(error)
    else:
        assert np.isfinite(keypoints).all()


def test_unknown_format_is_rejected(tmp_path):
    with pytest.raises(InputError, match="cannot detect its format.*openpose"):
        read_single_clip(write_file(tmp_path / "a.json", {"hello": 1}))


def test_on_problem_receives_error_and_reading_continues(tmp_path):
    write_file(tmp_path / "a.npy", "")
    write_npy(tmp_path / "b.npy", generate_person())
    problems = []
    assert [clip.name for clip, _ in read_clips(tmp_path, on_problem=problems.append)] == ["b"]
    assert len(problems) == 1 and "a.npy" in problems[0]


def generate_ntu_person(**options):
    return generate_person(25, 40, dims=3, score=False, **options) / 100


def read_ntu(tmp_path, frames):
    return read_single_clip(
        write_file(tmp_path / "a.skeleton", samples.format_ntu(frames)), max_people=2
    )[0]


def test_ntu_distinguishes_ids_that_differ_in_last_digit(tmp_path):
    # Both bodies have the same position, so only the ids distinguish them.
    first, second = generate_ntu_person(), generate_ntu_person(amplitude=10)
    frames = [
        {1: first[t], 2: second[t]} if t % 2 else {2: second[t], 1: first[t]} for t in range(40)
    ]
    assert_close(read_ntu(tmp_path, frames), [first, second])


def test_ntu_drops_false_tracks_and_merges_fragments(tmp_path):
    actor, short_track = generate_ntu_person(amplitude=5), generate_ntu_person(center=(600, 200))
    furniture = generate_ntu_person(center=(900, 200))[..., [1, 0, 2]]
    actor[:2], actor[20:23], actor[30, 7] = 0, 0, 0
    frames = [{9: furniture[t]} for t in range(40)]
    frames[0] = {}
    for t in np.flatnonzero(actor.any((1, 2))):
        frames[t][1 if t < 20 else 2] = actor[t]
    for t in (5, 6, 7):
        frames[t][3] = short_track[t]
    assert_close(read_ntu(tmp_path, frames), [actor])


@pytest.mark.parametrize("number_text", ["-1.234567E-05", "NaN", "+.5", "0." + "1" * 50, "\t 2"])
def test_ntu_parses_all_number_formats(tmp_path, number_text):
    poses = generate_ntu_person()
    poses[3, 4, 2] = 12345
    text = samples.format_ntu([{1: pose} for pose in poses]).replace(" 12345 ", f" {number_text} ")
    poses[3, 4, 2] = float(number_text)
    poses[np.isnan(poses).any(2)] = 0
    assert_close(read_single_clip(write_file(tmp_path / "a.skeleton", text))[0], [poses])


def test_ntu_keeps_single_horizontal_body(tmp_path):
    lying = generate_ntu_person()[..., [1, 0, 2]]
    assert_close(read_ntu(tmp_path, [{1 + t // 20: lying[t]} for t in range(40)]), [lying])


def test_sbu_is_in_metres_with_y_up(tmp_path):
    row = [7, *[0.25, 0.75, 2] * 15, *[0] * 3, *[0.5, 0.25, 1] * 14]
    keypoints, _ = read_single_clip(
        write_file(tmp_path / "skeleton_pos.txt", samples.format_csv([row]))
    )
    assert_close(keypoints[0, 0, 0], [(1280 - 640) / 1000, (960 - 1440) / 1000, 20 / 7.8125])
    assert_close(keypoints[1, 0, :2], [[0, 0, 0], [0, 0.48, 1.28]])


def test_openpose_reads_multiple_videos_legacy_key_and_truncated_frame(tmp_path):
    first, second = generate_person(18), generate_person(18, seed=1)
    samples.write_openpose(tmp_path, first[:, None], "take1_{:012}_keypoints.json")
    samples.write_openpose(tmp_path, second[:, None], "take2_{:012}_keypoints.json")
    legacy_content = samples.build_openpose_json(first[:1], "pose_keypoints")
    write_file(tmp_path / "take1_000000000000_keypoints.json", legacy_content)
    write_file(tmp_path / "take2_000000000011_keypoints.json", '{"people": [')
    problems = []
    clips = {c.name: c.keypoints for c, _ in read_clips(tmp_path, on_problem=problems.append)}
    second[11] = 0
    assert_close(clips["take1"], [first])
    assert_close(clips["take2"], [second])
    assert len(problems) == 1 and "take2_000000000011" in problems[0]


def test_mismatched_layout_is_rejected(tmp_path):
    samples.write_openpose(tmp_path / "body25", generate_person(25)[:, None])
    with pytest.raises(InputError, match="body25, not of nturgb"):
        read_single_clip(tmp_path / "body25", layout=LAYOUTS["nturgb+d"])
    with pytest.raises(InputError, match="a.npy: it has 17 joints.*has 25"):
        read_single_clip(
            write_npy(tmp_path / "a.npy", generate_person()), layout=LAYOUTS["nturgb+d"]
        )


def test_mmpose_reads_3d_nan_and_custom_layout(tmp_path):
    poses = generate_person(3, dims=3)
    meta = {
        "dataset_name": "tripod",
        "keypoint_id2name": {"0": "left_foot", "1": "top", "2": "right_foot"},
        "skeleton_links": [[0, 1], [1, 2]],
    }
    poses[4, 2, 0], poses[5, 0, 1] = np.nan, np.inf
    keypoints, layout = read_single_clip(
        write_file(tmp_path / "a.json", samples.build_mmpose_json(poses[:, None], meta))
    )
    poses[4, 2], poses[5, 0] = 0, 0
    assert_close(keypoints, [poses])
    assert (layout.joints[layout.center], layout.dims, layout.mirror) == ("top", 3, ((0, 2),))


@pytest.mark.parametrize("score", [False, True])
@pytest.mark.parametrize("confidence", [[], [0.9]])
def test_yolo_uses_track_ids_and_keeps_frame_gaps(tmp_path, score, confidence):
    # The two swap positions between frames, so only the ids can track them.
    people = np.stack(
        [generate_person(score=score), generate_person(score=score, center=(900, 200), amplitude=5)]
    )
    people[:, 6:] = people[::-1, 6:]
    people[:, 3] = 0
    for t in {*range(12)} - {3}:
        lines = (samples.format_yolo_line(people[n, t], *confidence, n + 1) for n in range(2))
        write_file(tmp_path / f"video_{t + 1}.txt", "".join(lines))
    assert_close(sorted(read_single_clip(tmp_path)[0], key=lambda slot: slot[0].max()), people)


def test_yolo_reads_appended_frames(tmp_path):
    clips = [generate_person(seed=seed) for seed in range(2)]
    for n, poses in enumerate(clips):
        write_file(tmp_path / f"clip_{n}.txt", "".join(map(samples.format_yolo_line, poses)))
    assert_close([clip.keypoints[0] for clip, _ in read_clips(tmp_path)], clips)
    pair = np.stack([clips[0], generate_person(center=(900, 200))], 1).reshape(-1, 17, 3)
    with pytest.raises(InputError, match="two.txt.*several people"):
        read_single_clip(
            write_file(tmp_path / "two.txt", "".join(map(samples.format_yolo_line, pair)))
        )


def test_yolo_joint_at_origin_is_missing(tmp_path):
    poses = generate_person(frames=1)
    poses[0, 3] = 0, 0, 0.3
    assert not read_single_clip(write_file(tmp_path / "a.json", samples.build_yolo_json(poses)))[0][
        0, 0, 3
    ].any()


@pytest.mark.parametrize(
    ("array", "name", "dims"),
    [
        (generate_person(17), "coco", 2),
        (generate_person(17, score=False).astype(np.int16), "coco", 2),
        (generate_person(17, dims=3, score=False) / 100, "h36m", 3),
        (generate_person(25), "body25", 2),
        (generate_person(25, dims=3, score=False), "nturgb+d", 3),
        (generate_person(33), "mediapipe", 2),
        (generate_person(33, dims=3).reshape(12, 132), "mediapipe", 3),
    ],
)
def test_array_layout_and_dims_are_inferred(tmp_path, array, name, dims):
    keypoints, layout = read_single_clip(write_npy(tmp_path / "a.npy", array))
    assert (layout.name, layout.dims) == (name, dims)
    assert_close(keypoints.reshape(array.shape), array)


@pytest.mark.parametrize(
    ("array", "expected_message"),
    [
        (generate_person(17) / (640, 480, 1), "could be coco or h36m"),
        (generate_person(19), "no built-in layout"),
        (generate_person(frames=30)[:, None].repeat(8, 1), "more people than frames"),
        (np.ones((3, 30, 25, 1)), "shape"),
        (np.array([{"a": 1}]), "not a plain array"),
    ],
)
def test_ambiguous_array_is_rejected(tmp_path, array, expected_message):
    with pytest.raises(InputError, match=f"a.npy.*{expected_message}"):
        read_single_clip(write_npy(tmp_path / "a.npy", array))


def test_fallback_layout_applies_only_if_source_names_none(tmp_path):
    ambiguous = generate_person() / (640, 480, 1)
    for array in (ambiguous, ambiguous.reshape(12, 51)):
        keypoints, layout = read_single_clip(
            write_npy(tmp_path / "a.npy", array), fallback_layout=LAYOUTS["coco"]
        )
        assert_close(keypoints, [ambiguous])
        assert layout == LAYOUTS["coco"]
    samples.write_openpose(tmp_path / "video", generate_person(25)[:, None])
    assert (
        read_single_clip(tmp_path / "video", fallback_layout=LAYOUTS["nturgb+d"])[1].name
        == "body25"
    )
    assert (
        read_single_clip(
            write_npy(tmp_path / "a.npy", generate_person(18)), fallback_layout=LAYOUTS["coco"]
        )[1].name
        == "openpose"
    )


def test_image_size_scales_normalized_coordinates(tmp_path):
    pixels = generate_person(33, dims=3)
    path = write_npy(tmp_path / "a.npy", pixels / (1920, 1080, 1920, 1))
    assert_close(read_single_clip(path, "mediapipe", image_size=(1920, 1080))[0], [pixels])
    with pytest.raises(InputError, match="0 to 1"):
        read_single_clip(write_npy(path, pixels), "mediapipe", image_size=(1920, 1080))


MEMORY_LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
import mmskel_command
from mmskel_plugin.formats.clips import read_clips
for path in sys.argv[1:]:
    list(read_clips(path, on_problem=print))
assert not {"torch", "scipy", "matplotlib"} & set(sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced only on Linux")
def test_oversized_input_is_rejected_under_memory_limit(tmp_path):
    clip = samples.build_kinetics_json(generate_person(18, 2)[:, None])
    clip["data"][1]["frame_index"] = 10**9
    rows = samples.build_wide_rows(generate_person(frames=300))
    for n, row in enumerate(rows):  # each row another person, far apart in time
        row[0] = f"{n * 3000 if n > 4 else n},{n}" if n else "frame,person"
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000, 17, 3)}\n"
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(600 * 2**20)
    expected_messages = {
        write_file(tmp_path / "frames.skeleton", "1000000000\n0\n"): "frames exceeds the limit",
        write_file(tmp_path / "people.skeleton", "1\n1000000000\n"): "people in a frame exceeds",
        write_file(tmp_path / "a.json", clip): "frames exceeds the limit",
        write_file(tmp_path / "a.csv", samples.format_csv(rows)): "values in a clip exceeds",
        write_file(
            tmp_path / "a.npy", b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header
        ): "truncated",
        write_file(
            tmp_path / "a.pkl", b"\x80\x05\x96" + (2**40).to_bytes(8, "little")
        ): "truncated",
        tmp_path / "huge.csv": "bytes exceeds the limit",
    }
    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, *map(str, expected_messages)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, (path, expected_message) in zip(lines, expected_messages.items(), strict=True):
        assert str(path) in line and expected_message in line


def test_real_tables_and_yolo_text_match_loadtxt(shared_data):
    for name in ("pose_landmarks.csv", "BODYSWING.txt"):
        path = shared_data / "estimators/mediapipe" / name
        expected = np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:]
        expected, actual = expected.reshape(1, -1, 33, 4), read_single_clip(path, "mediapipe")[0]
        is_kept = actual.any(3) | (expected[..., 3] >= 0.1)  # cleaning removes guessed joints
        assert_close(actual[is_kept], expected[is_kept])
    path = shared_data / "estimators/yolo/image0.txt"
    assert_close(read_single_clip(path)[0], np.loadtxt(path)[:, 5:].reshape(1, 313, 17, 2))


def test_real_tracks_contain_every_pose_and_are_continuous(shared_data):
    directory = shared_data / "estimators/openpose/body25_video"
    keypoints, _ = read_single_clip(directory)
    changed_frame_count = 0
    for frame, path in enumerate(sorted(directory.iterdir())):
        poses = [p["pose_keypoints_2d"] for p in json.loads(path.read_text())["people"]]
        tracked_poses = [pose.ravel().tolist() for pose in keypoints[:, frame] if pose.any()]
        if len(tracked_poses) == len(poses):
            assert_close(sorted(tracked_poses), sorted(poses))
        else:
            changed_frame_count += 1
    assert changed_frame_count == 3  # two ghost poses, and one body in pieces
    necks = keypoints[keypoints.any((2, 3)).all(1), :, 1]
    assert len(necks) == 4  # four players are in every frame, while others come and go
    steps = np.linalg.norm(np.diff(necks[..., :2], axis=1), axis=2)
    assert steps[(necks[:, 1:, 2] > 0) & (necks[:, :-1, 2] > 0)].max() < 60  # of 1,280 pixels


@pytest.mark.parametrize("kind", ["one person", "metres", "pixels and scores"])
def test_channels_first_array_is_rejected(kind, tmp_path):
    array = np.random.default_rng(0).uniform(0.1, 1, (3, 20, 18, 2))
    if kind == "one person":
        array[..., 1] = 0
    else:
        array[:2] = array[:2] * 2 - 1 if kind == "metres" else array[:2] * 640
    np.save(tmp_path / "clip.npy", array)
    with pytest.raises(InputError, match="looks like ST-GCN's"):
        list(read_clips(tmp_path / "clip.npy"))
