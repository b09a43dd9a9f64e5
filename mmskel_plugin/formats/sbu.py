"""SBU Kinect Interaction: a line is a frame number, then 2 people x 15 joints x (x, y, z)."""

from dataclasses import replace

from mmskel_plugin.formats.cells import Cells, count_columns, find_first_numeric_row
from mmskel_plugin.formats.sources import Source
from mmskel_plugin.skeleton.clip import find_valid_joints
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import build_layout

COLUMN_COUNT = 1 + 2 * 15 * 3


def read_detections(source: Source, layout: Layout | None) -> Detections:
    cells = Cells(source.path)
    first_row = find_first_numeric_row(cells.head_rows)
    if (column_count := count_columns(cells.head_rows[first_row:])) != COLUMN_COUNT:
        raise ValueError(f"a line has {column_count} values, not {COLUMN_COUNT}")
    values, _ = cells.read_columns(first_row, range(1, COLUMN_COUNT))
    scaled = values.reshape(-1, 2, 15, 3).swapaxes(0, 1)
    # The files scale each axis differently, with y down. The authors' formula gives metres.
    metres = (1.28, 0.96, 0) + scaled * (-2.56, -1.92, 1.28)
    metres[~find_valid_joints(scaled, 3)] = 0
    detections = Detections.from_array(source, metres, layout=build_layout("sbu"), dims=3)
    return replace(detections, ids=detections.slots)
