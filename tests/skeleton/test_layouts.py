import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.clips import read_clips
from mmskel_plugin.formats.joints import load_layout
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.skeleton.layouts import LAYOUTS
from tests.formats.samples import write_file


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_built_in_layout_is_connected_and_symmetric(layout):
    assert np.isfinite(layout.compute_hop_distances()).all()
    mirrored_order = layout.get_mirrored_order()
    bones = set(map(frozenset, layout.bones))
    assert {frozenset((mirrored_order[a], mirrored_order[b])) for a, b in layout.bones} == bones
    assert 2 * len(layout.mirror) == sum(j.startswith(("left", "right")) for j in layout.joints)


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1, max_size=12))
def test_hop_distances_match_scipy(bones):
    layout = Layout.from_dict({"num_node": 8, "inward": bones, "center": 0})
    adjacency = np.zeros((8, 8))
    adjacency[tuple(np.transpose(bones))] = 1
    expected = shortest_path(adjacency, directed=False)
    np.testing.assert_array_equal(layout.compute_hop_distances(), expected, strict=True)


@pytest.mark.parametrize("name", ["openpose", "coco"])
def test_bones_match_mmaction2_graph(name):
    from mmaction.models.utils import Graph  # importable only after the plugin

    assert set(map(frozenset, LAYOUTS[name].bones)) == set(map(frozenset, Graph(name).inward))


@pytest.mark.parametrize(
    "path",
    [
        "sbu/s01s02/04",
        "nw-ucla/all_sqe/a01_s01_e00_v01.json",
        "estimators/mmpose",
        "estimators/openpose/body25_video",
        "estimators/mediapipe/BODYSWING.txt",
        "kinetics/kinetics_val",
    ],
)
def test_real_bones_are_shorter_than_mean_joint_distance(shared_data, path):
    clip, layout = next(read_clips(shared_data / path, max_people=1))
    points = np.where(clip.keypoints[0].any(-1, keepdims=True), clip.keypoints[0], np.nan)
    points = points[..., : layout.dims]
    distances = np.ma.masked_invalid(np.linalg.norm(points[:, None] - points[:, :, None], axis=3))
    distances = distances.mean(0)
    assert distances[tuple(np.transpose(layout.bones))].mean() < 0.6 * distances.mean()


def test_layout_file_is_parsed_and_validated(tmp_path):
    spec = {"joints": ["hip", "L_paw", "R_paw"], "bones": [["hip", "L_paw"], ["hip", "R_paw"]]}
    layout = load_layout(write_file(tmp_path / "cat.json", spec | {"center": "hip"}))
    assert (layout.bones, layout.center, layout.mirror) == (((0, 1), (0, 2)), 0, ((1, 2),))
    for content, expected_message in [
        (spec, "center"),
        (spec | {"center": "tail"}, "tail"),
        ("{", "JSON"),
    ]:
        with pytest.raises(InputError, match=f"cat.json.*{expected_message}"):
            load_layout(write_file(tmp_path / "cat.json", content))
    with pytest.raises(InputError, match="no such layout.*coco"):
        load_layout("cocoa")
