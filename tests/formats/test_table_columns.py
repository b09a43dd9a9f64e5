"""Every column of a table is used or named in a note."""

import numpy as np
import pandas as pd
import pytest

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.cells import read_rows
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.formats.samples import (
    assert_close,
    build_long_rows,
    build_wide_rows,
    format_csv,
    generate_person,
    parse_sources,
    write_file,
)

COCO = LAYOUTS["coco"]
POSES = generate_person()
OTHER_POSES = generate_person(center=(900, 200), seed=1)
WIDE = build_wide_rows(POSES, COCO.joints)
UNNUMBERED = [row[1:] for row in WIDE]
KINECT_POSES = generate_person(25, dims=3, score=False)
KINECT_NAMES = """SpineBase SpineMid Neck Head ShoulderLeft ElbowLeft WristLeft HandLeft
    ShoulderRight ElbowRight WristRight HandRight HipLeft KneeLeft AnkleLeft FootLeft HipRight
    KneeRight AnkleRight FootRight SpineShoulder HandTipLeft ThumbLeft HandTipRight ThumbRight"""


def add_columns(rows, **columns):
    extra_rows = [columns, *zip(*columns.values(), strict=True)]
    return [[*extra, *row] for extra, row in zip(extra_rows, rows, strict=True)]


def parse_rows(tmp_path, rows, layout=None):
    return parse_sources("table", write_file(tmp_path / "a.csv", format_csv(rows)), layout)


def parse_single_clip(tmp_path, rows, layout=None):
    ((_, detections),) = parse_rows(tmp_path, rows, layout)
    return detections


def test_unused_columns_are_named(tmp_path):
    rows = add_columns(WIDE, weather=["dry"] * 12, box_x=[1] * 12)
    assert parse_single_clip(tmp_path, rows).notes == ["did not use 2 columns: weather, box_x"]
    assert parse_single_clip(tmp_path, WIDE).notes == []


def test_score_suffix_and_inconsistent_letter_case(tmp_path):
    rows = build_wide_rows(POSES, COCO.joints, "xys")
    rows[0][31:34] = "Rwrist_x", "RWrist_y", "RWRIST_S"
    assert_close(parse_single_clip(tmp_path, rows).poses, POSES)


@pytest.mark.parametrize("header_row_count", [1, 2])
def test_kinect_sdk_names(tmp_path, header_row_count):
    names, poses = KINECT_NAMES.split()[::-1], KINECT_POSES[:, ::-1]
    rows = [row[1:] for row in build_wide_rows(poses, names, "XYZ")]
    if header_row_count == 2:
        rows[:1] = [[cell for name in names for cell in (name, "", "")], [*"XYZ"] * 25]
    detections = parse_single_clip(tmp_path, rows)
    assert_close(detections.poses, KINECT_POSES)
    assert detections.layout.name == "nturgb+d"


def test_kinect_long_table_with_orientation(tmp_path):
    titles = "position.X position.Y position.Z orientation.X orientation.Y state".split()  # noqa: SIM905
    rows = [["# timestamp", "jointType", *titles]]
    for frame, joint in np.ndindex(12, 25):
        rows.append([33 * frame, joint, *KINECT_POSES[frame, joint], 0, 0.7, 2])
    detections = parse_single_clip(tmp_path, rows)
    assert_close(detections.poses, KINECT_POSES)
    assert detections.notes == ["did not use 3 columns: orientation.X, orientation.Y, state"]


def test_tracking_id_separates_people(tmp_path):
    poses = np.stack([POSES, OTHER_POSES], 1).reshape(24, 17, 3)
    rows = [row[1:] for row in build_wide_rows(poses)]
    ids = [72057594037928001, 72057594037928002] * 12  # equal as floats
    times = np.arange(12).repeat(2) * 33
    detections = parse_single_clip(tmp_path, add_columns(rows, Timestamp=times, TrackingID=ids))
    assert_close(detections.poses[detections.ids == 1], OTHER_POSES)
    for rows_with_times in (
        add_columns(rows, Timestamp=times, TrackingID=ids),
        add_columns(rows, time=times),
    ):
        assert (parse_single_clip(tmp_path, rows_with_times).frames == times // 33).all()


@pytest.mark.parametrize("individuals", [[], ["ann", "ben"]])
def test_deeplabcut_table(tmp_path, individuals):
    people = np.stack([POSES, OTHER_POSES][: len(individuals) or 1], 1)
    levels = {
        "scorer": ["DLC_resnet50"],
        "individuals": individuals,
        "bodyparts": COCO.joints,
        "coords": ["x", "y", "likelihood"],
    }
    levels = {name: values for name, values in levels.items() if values}
    columns = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    pd.DataFrame(people.reshape(12, -1), columns=columns).to_csv(tmp_path / "a.csv")
    ((_, detections),) = parse_sources("table", tmp_path)
    assert_close(detections.poses, people.reshape(-1, 17, 3))
    assert (detections.layout, detections.frame_count, detections.notes) == (COCO, 12, [])


@pytest.mark.parametrize(
    ("title", "format_time"),
    [
        ("timestamp_ms", lambda seconds: 1000 * seconds),
        ("Time (s)", str),
        ("timestamp", lambda seconds: 1.7e12 + 1000 * seconds),
        ("timestamp", lambda seconds: round(1e7 * seconds)),
        ("time", lambda seconds: f"2024-05-01 10:00:{seconds:06.3f}"),
    ],
)
def test_timestamps_are_in_seconds(tmp_path, title, format_time):
    seconds = np.delete(np.arange(15), [4, 5, 9]) * 0.04
    rows = add_columns(UNNUMBERED, **{title: list(map(format_time, seconds))})
    assert_close(parse_single_clip(tmp_path, rows).timestamps, seconds)


def test_coarse_timestamps_do_not_merge_frames(tmp_path):
    detections = parse_single_clip(tmp_path, add_columns(UNNUMBERED, time=[7] * 6 + [8] * 6))
    assert detections.frame_count == 12 and "'time'" in detections.notes[0]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"class": "wwwwwwkkkkkk"}, [("a/0", "w", None), ("a/1", "k", None)]),
        ({"label": "w" * 12, "frame": [*range(6)] * 2}, [("a/0", "w", None), ("a/1", "w", None)]),
        (
            {"video_id": "uuuuuuvvvvvv", "frame": [*range(6)] * 2, "action": [3] * 6 + [4.0] * 6},
            [("a/u", "3", None), ("a/v", "4", None)],
        ),
        (
            {"subject": "ppppppqqqqqq", "trial": [1] * 12, "label": "w" * 12},
            [("a/p/1", "w", "p"), ("a/q/1", "w", "q")],
        ),
    ],
)
def test_clip_columns_split_table(tmp_path, columns, expected):
    clips = parse_rows(tmp_path, add_columns(UNNUMBERED, **columns))
    assert [(source.name, source.label, source.subject) for source, _ in clips] == expected
    assert_close([detections.poses for _, detections in clips], POSES.reshape(2, 6, 17, 3))


def test_quoted_line_break_and_error_value(tmp_path):
    rows = add_columns(WIDE, remark=['"two\nlines"'] + ["-"] * 11)
    assert_close(parse_single_clip(tmp_path, rows).poses, POSES)
    with pytest.raises(InputError, match="line 3: '#DIV/0!' is not a number"):
        parse_rows(tmp_path, [*UNNUMBERED[:2], ["#DIV/0!", *UNNUMBERED[2][1:]]])


def test_image_names_are_not_clips(tmp_path):
    rows = add_columns(WIDE, filename=[f"{index}.jpg" for index in range(12)])
    assert_close(parse_single_clip(tmp_path, rows).poses, POSES)


def test_headerless_first_column_is_frame_only_if_rows_are_people(tmp_path):
    with pytest.raises(InputError, match="may be a frame number or a class"):
        parse_rows(tmp_path, [[index // 4, *row] for index, row in enumerate(UNNUMBERED[1:])], COCO)
    rows = [[frame, *poses[frame].ravel()] for frame in range(12) for poses in (POSES, OTHER_POSES)]
    assert parse_single_clip(tmp_path, rows, COCO).frame_count == 12


def test_stacked_windows_take_labels_from_companion_file(tmp_path):
    write_file(tmp_path / "X_train.txt", format_csv(UNNUMBERED[1:]))
    write_file(tmp_path / "Y_train.txt", "1\n1\n2\n")
    clips = parse_sources("table", tmp_path, COCO)
    assert [(source.label, source.split) for source, _ in clips] == [(n, "train") for n in "112"]
    assert_close([detections.poses for _, detections in clips], POSES.reshape(3, 4, 17, 3))
    write_file(tmp_path / "X_train.txt", format_csv(UNNUMBERED[2:]))
    with pytest.raises(InputError, match="11 rows are not a multiple of the 3 labels"):
        parse_sources("table", tmp_path, COCO)


def test_long_table_keeps_file_order_of_unknown_names(tmp_path):
    rows = build_long_rows([{0: pose} for pose in POSES], [*"qponmlkjihgfedcba"])
    del rows[3]  # the first frame does not list every joint
    assert_close(parse_single_clip(tmp_path, rows, COCO).poses[1:], POSES[1:])


def test_joints_outside_layout_are_named(tmp_path):
    spec = {"joints": COCO.joints[:15], "bones": [[0, 1]], "center": 0}
    notes = parse_single_clip(tmp_path, WIDE, Layout.from_dict(spec)).notes
    assert notes == ["did not use 2 joints: left ankle, right ankle"]


@pytest.mark.parametrize("is_long", [False, True])
def test_kaggle_parquet_gives_body_and_hands(tmp_path, is_long):
    poses = generate_person(543, 3, dims=3, score=False)
    poses[1, 468:489] = np.nan
    counts = {"face": 468, "left_hand": 21, "pose": 33, "right_hand": 21}
    landmarks = [(part, index) for part, count in counts.items() for index in range(count)]
    if is_long:
        rows = [
            (20 + frame, *landmarks[joint], *poses[frame, joint])
            for frame, joint in np.ndindex(3, 543)
        ]
        table = pd.DataFrame(rows, columns=["frame", "type", "landmark_index", *"xyz"])
    else:
        titles = [f"{axis}_{part}_{index}" for part, index in landmarks for axis in "xyz"]
        table = pd.DataFrame(poses.reshape(3, -1), pd.Index([20, 21, 22], name="frame"), titles)
        table.index = table.index.astype("int16")
    table.to_parquet(tmp_path / "a.parquet")
    ((_, detections),) = parse_sources("mediapipe", tmp_path)
    assert_close(detections.poses, poses[:, np.r_[489:522, 468:489, 522:543]])
    assert (detections.layout.name, detections.first_frame) == ("mediapipe_hands", 20)
    assert "468 joints: face 0" in detections.notes[0]


def test_read_rows_gives_same_cells_for_text_and_parquet(tmp_path):
    table = pd.DataFrame({"name": ["a, b", "c"], "label": [1, 2]})
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_parquet(tmp_path / "a.parquet")
    expected = [(1, ["name", "label"]), (2, ["a, b", "1"]), (3, ["c", "2"])]
    assert read_rows(tmp_path / "a.csv") == read_rows(tmp_path / "a.parquet") == expected
