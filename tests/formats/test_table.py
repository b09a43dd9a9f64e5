import numpy as np
import pytest

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.clips import read_clips
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.formats.samples import (
    build_long_rows,
    build_wide_rows,
    format_csv,
    generate_person,
    write_file,
)

COCO = LAYOUTS["coco"]
POSES = generate_person()
WIDE = build_wide_rows(POSES, COCO.joints)
LONG = build_long_rows([{"Ann": pose} for pose in POSES], COCO.joints)


def read_table(tmp_path, text, layout=None):
    ((clip, layout),) = read_clips(write_file(tmp_path / "a.csv", text), "table", layout)
    return clip.keypoints, layout


def prepend_column(rows, title, cells):
    return [[cell, *row] for cell, row in zip([title, *cells], rows, strict=False)]


VARIANTS = {
    "plain": format_csv,
    "tabs": lambda rows: format_csv(rows, "\t"),
    "spaces": lambda rows: format_csv(rows, "  "),
    "decimal commas": lambda rows: format_csv(rows, ";").replace(".", ","),
    "quoted commas": lambda rows: format_csv([f'"{c}"' for c in r] for r in rows).replace(".", ","),
    "Windows": lambda rows: "\ufeff" + format_csv(rows, ", ").replace("\n", "\r\n"),
    "title": lambda rows: "Take 3; camera X\n\nsep=,\n" + format_csv(rows) + ",,,\n\n",
    "index": lambda rows: format_csv(prepend_column(rows, "", range(999))),
    "label": lambda rows: format_csv(prepend_column(rows, "action", ["wave"] * 999)),
    "upper case": lambda rows: format_csv(rows).upper(),
    "rows reversed": lambda rows: format_csv([rows[0], *rows[:0:-1]]),
    "columns reversed": lambda rows: format_csv(row[::-1] for row in rows),
    "every fifth frame": lambda rows: format_csv(
        [rows[0], *([5 * r[0], *r[1:]] for r in rows[1:])]
    ),
    "units": lambda rows: format_csv([rows[0], ["-", *["px"] * (len(rows[0]) - 1)], *rows[1:]]),
    "header twice": lambda rows: format_csv([*rows[:5], rows[0], *rows[5:]]),
}


@pytest.mark.parametrize("rows", [WIDE, LONG], ids=["wide", "long"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_table_variants_give_equal_keypoints(tmp_path, rows, variant):
    keypoints, layout = read_table(tmp_path, VARIANTS[variant](rows))
    np.testing.assert_allclose(keypoints, [POSES], rtol=1e-6)
    assert layout == COCO


@pytest.mark.parametrize(
    "title", ["{c}{n}", "kp_{n}_{c}", "L{n}.{c}", "{c} {m}", "{name} {c} (px)"]
)
def test_alphabetically_sorted_columns_are_reordered(tmp_path, title):
    names = [name.title().replace("Left_", "L").replace("Right_", "R") for name in COCO.joints]
    titles = [title.format(n=n, m=n + 1, c=c, name=names[n]) for n in range(17) for c in "xyv"]
    order = np.argsort(titles)
    rows = [np.array(titles)[order], *POSES.reshape(12, -1)[:, order]]
    np.testing.assert_allclose(read_table(tmp_path, format_csv(rows))[0], [POSES], rtol=1e-6)


@pytest.mark.parametrize("header", [[], [["", *range(51)]]])
@pytest.mark.parametrize("counter", [False, True])
def test_unnamed_columns_require_layout(tmp_path, header, counter):
    text = format_csv(row[1 - counter :] for row in header + WIDE[1:])
    np.testing.assert_allclose(read_table(tmp_path, text, COCO)[0], [POSES], rtol=1e-6)
    with pytest.raises(InputError, match="--layout"):
        read_table(tmp_path, text)


def test_mediapipe_landmark_names_are_recognized(tmp_path):
    names = list(LAYOUTS["mediapipe"].joints)
    names[9:11], names[31:] = ["mouth_left", "mouth_right"], ["left_foot_index", "right_foot_index"]
    poses = generate_person(33, dims=3)
    rows = build_wide_rows(poses[:, ::-1], names[::-1], ("x", "y", "z", "visibility"))
    np.testing.assert_allclose(read_table(tmp_path, format_csv(rows))[0], [poses], rtol=1e-6)


def test_blank_nan_and_zero_score_are_missing(tmp_path):
    rows, expected = [list(row) for row in WIDE], POSES.copy()
    rows[1][1:], rows[5][1:], expected[[0, 4]] = [""] * 51, [], 0
    for joint, (column, cell) in enumerate([(1, ""), (5, "NaN"), (7, "inf"), (12, 0), (13, "N/A")]):
        rows[3][column], expected[2, joint] = cell, 0
    del rows[8]
    expected[7] = 0
    np.testing.assert_allclose(read_table(tmp_path, format_csv(rows))[0], [expected], rtol=1e-6)


def test_empty_row_is_frame_without_frame_column(tmp_path):
    rows, expected = [row[1:] for row in WIDE], POSES.copy()
    rows[3], expected[2] = [""] * 51, 0
    np.testing.assert_allclose(read_table(tmp_path, format_csv(rows))[0], [expected], rtol=1e-6)


@pytest.mark.parametrize("names", [None, COCO.joints])
def test_long_table_with_two_people_and_omitted_joints(tmp_path, names):
    people = np.stack([POSES, generate_person(amplitude=5, seed=1)])
    people[:, :, 3], people[1, 4] = 0, 0
    rows = build_long_rows(
        [{7: first, 3: second} for first, second in people.swapaxes(0, 1)], names
    )
    keypoints, _ = read_table(tmp_path, format_csv(row for row in rows if row[-1]), COCO)
    np.testing.assert_allclose(keypoints, people, rtol=1e-6)


def replace_cell(rows, row, column, cell):
    rows = [list(cells) for cells in rows]
    rows[row][column] = cell
    return rows


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (format_csv(replace_cell(WIDE, 3, 2, "oops")), "line 4: 'oops' is not a number"),
        (format_csv(replace_cell(WIDE, 3, 2, "1,234"), ";"), "point .* comma"),
        (format_csv(replace_cell(WIDE, 3, 2, "1,5")), "line 4: it has 53 cells"),
        (format_csv(replace_cell(WIDE, 0, 2, "other")), "'nose' has no y"),
        (format_csv(replace_cell(WIDE, 3, 0, "")), "frame number is missing"),
        (format_csv(WIDE + WIDE[1:]), "several clips"),
        (format_csv(LONG + LONG[1:]), "twice in one frame"),
        (format_csv(build_wide_rows(POSES, list("abdefghijklmnopqr"))), "--layout"),
        (format_csv([*WIDE, ["The end"]]), "line 14: 'The end' is not a row"),
        (format_csv(WIDE[:1]), "no rows"),
        (format_csv(WIDE).encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: str(value) if len(value) < 40 else "",
)
def test_ambiguous_table_is_rejected(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=f"a.csv.*{expected_message}"):
        read_table(tmp_path, text)
