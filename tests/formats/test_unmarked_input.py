"""Files whose structure has to be inferred from their values or from unusual names."""

import numpy as np
import pytest

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.clips import ReadOptions, iterate_detections, read_clips
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.formats.samples import (
    assert_close,
    build_wide_rows,
    format_csv,
    generate_person,
    parse_sources,
    write_file,
    write_npy,
)

PEOPLE = np.stack([generate_person(), generate_person(center=(900, 200), seed=1)])
HEADER = build_wide_rows(PEOPLE[0], LAYOUTS["coco"].joints)[0][1:]


def write_table(tmp_path, poses, header=HEADER, **columns):
    cells = zip(*columns.values(), poses, strict=True)
    rows = [[*columns, *header], *([*extra, *pose.ravel()] for *extra, pose in cells)]
    return write_file(tmp_path / "a.csv", format_csv(rows))


def read_keypoints(path, format=None):
    ((clip, _),) = read_clips(path, format)
    return clip.keypoints[np.argsort(clip.keypoints[:, 0, 0, 0])]


@pytest.mark.parametrize("columns", [{"image": np.arange(24) // 2}, {"id": [7, 3] * 12}])
def test_interleaved_people_are_separated_by_any_column(tmp_path, columns):
    path = write_table(tmp_path, np.concatenate(PEOPLE.swapaxes(0, 1)), row=range(24), **columns)
    assert_close(read_keypoints(path), PEOPLE)


def test_interleaved_people_without_a_column_are_refused(tmp_path):
    with pytest.raises(InputError, match="rows alternate between people"):
        read_keypoints(write_table(tmp_path, np.concatenate(PEOPLE.swapaxes(0, 1))))


def test_box_corners_are_not_joints(tmp_path):
    corners = dict.fromkeys(("x1", "y1", "x2", "y2"), range(12))
    assert_close(read_keypoints(write_table(tmp_path, PEOPLE[0], **corners)), PEOPLE[:1])


@pytest.mark.parametrize("title", ["{side}h_{axis}{joint}", "{side}{joint}_{axis}"])
def test_hands_are_ordered_by_side(tmp_path, title):
    poses = generate_person(42, dims=3, score=False)
    header = [title.format(side=s, joint=j, axis=a) for s in "rl" for j in range(21) for a in "xyz"]
    keypoints = read_keypoints(write_table(tmp_path, poses, header), "mediapipe")
    assert_close(keypoints[0], np.roll(poses, 21, 1))


@pytest.mark.parametrize(
    ("columns", "expected_labels"),
    [
        ({"y": "a" * 6 + "b" * 6}, ["a", "b"]),
        ({"Activity Label": "a" * 6 + "b" * 6}, ["a", "b"]),
        ({"class_id": "0" * 6 + "1" * 6, "class_name": "a" * 6 + "b" * 6}, ["a", "b"]),
        ({"movement": np.linspace(0, 1, 12)}, [None]),
    ],
)
def test_label_column_is_recognized(tmp_path, columns, expected_labels):
    clips = parse_sources("table", write_table(tmp_path, PEOPLE[0], **columns))
    assert [source.label for source, _ in clips] == expected_labels


def test_label_column_beside_unnamed_values(tmp_path):
    header = [f"f{index}" for index in range(51)]
    path = write_table(tmp_path, PEOPLE[0], header, label="a" * 6 + "b" * 6)
    (first, detections), (second, _) = parse_sources("table", path, LAYOUTS["coco"])
    assert (first.label, second.label) == ("a", "b")
    assert_close(detections.poses, PEOPLE[0, :6])


def test_successive_people_are_subjects(tmp_path):
    columns = {"person": "aaaabbbbcccc", "frame": "0123" * 3, "label": "w" * 12}
    clips = parse_sources("table", write_table(tmp_path, PEOPLE[0], **columns))
    assert [source.subject for source, _ in clips] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("columns", "expected_counts"),
    [({}, [12]), ({"frame": range(12)}, [12]), ({"frame": "01234567" + "0123"}, [8, 4])],
)
def test_uncut_table_is_not_split_by_label(tmp_path, columns, expected_counts):
    path = write_table(tmp_path, PEOPLE[0], label="aaaabbbbcccc", **columns)
    recordings = iterate_detections(path, None, ReadOptions(is_uncut=True))
    assert [detections.frame_count for _, detections in recordings] == expected_counts


def test_stacked_frames_have_people_second(tmp_path):
    assert_close(read_keypoints(write_npy(tmp_path / "a.npy", PEOPLE.swapaxes(0, 1))), PEOPLE)
    movenet_path = write_npy(tmp_path / "b.npy", PEOPLE[0, :, None, None])
    assert_close(read_keypoints(movenet_path), PEOPLE[:1])


def test_archive_scores_become_a_channel(tmp_path):
    np.savez(tmp_path / "a.npz", points=PEOPLE[0, ..., :2], scores=PEOPLE[0, ..., 2])
    assert_close(read_keypoints(tmp_path / "a.npz"), PEOPLE[:1])


def test_kinect_depth_beside_pixels_is_z(tmp_path):
    ((_, layout),) = read_clips(write_npy(tmp_path / "a.npy", generate_person(25) + (0, 0, 2.5)))
    assert (layout.name, layout.dims) == ("nturgb+d", 3)
