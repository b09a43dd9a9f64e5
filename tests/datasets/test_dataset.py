"""SkeletonDataset against MMAction2's PoseDataset."""

import numpy as np
import pytest
from mmaction.datasets import PoseDataset

from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.dataset import SkeletonDataset
from mmskel_plugin.datasets.store import open_data
from mmskel_plugin.errors import InputError
from tests.formats.samples import generate_person, write_npy, write_pickle

NORMALIZE = [{"type": "mmaction.PreNormalize2D"}]
COMPACT = [{"type": "mmaction.PoseCompact", "hw_ratio": 1.0}]
IMAGE_SHAPES = [(480, 640), (720, 1280), None, (1920, 1080)]


def write_2d_pickle(path, protocol=2):
    annotations = []
    for index, image_shape in enumerate(IMAGE_SHAPES):
        keypoints = generate_person(seed=index)[None].astype(np.float32)
        entry = {
            "frame_dir": f"c{index}",
            "label": index % 2,
            "total_frames": 12,
            "keypoint": keypoints[..., :2],
            "keypoint_score": keypoints[..., 2],
            "box_score": np.arange(600.0).reshape(2, 300) + index,
            "custom": {0.5: [np.int64(3), "x" * 2000], "tags": np.array(["a", 1], object)},
        }
        if image_shape:
            entry |= {"img_shape": image_shape, "original_shape": image_shape}
        annotations.append(entry)
    content = {
        "split": {"all": ["c0", "c1", "c2", "c3"], "val": ["c1", "c3"]},
        "annotations": annotations,
    }
    return str(write_pickle(path, content, protocol))


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize(
    ("pipeline", "split"), [([], "all"), (NORMALIZE, "all"), (NORMALIZE, "val"), (COMPACT, "val")]
)
def test_items_equal_pose_dataset_items(tmp_path, pipeline, split, protocol):
    path = write_2d_pickle(tmp_path / "a.pkl", protocol)
    dataset = SkeletonDataset(path, split, pipeline=pipeline)
    reference = PoseDataset(path, pipeline, split)
    assert len(dataset) == len(reference)
    for index in range(-1, len(reference)):
        np.testing.assert_equal(dataset[index], reference[index])


def test_modifying_an_item_does_not_affect_later_reads(tmp_path):
    path = write_2d_pickle(tmp_path / "a.pkl")
    dataset = SkeletonDataset(path)
    item = dataset[0]
    item["box_score"][:] = 0
    item["custom"][0.5].clear()
    np.testing.assert_equal(dataset[0], PoseDataset(path, [], "all")[0])


@pytest.mark.parametrize("output_name", ["out", "out.pkl"])
def test_convert_pickle_keeps_image_shapes(tmp_path, output_name):
    path, output = write_2d_pickle(tmp_path / "a.pkl"), str(tmp_path / output_name)
    for _ in range(2):  # the second conversion replaces the first
        assert main(["convert", "pickle", path, "--out", output]) == 0
    dataset, reference = (
        SkeletonDataset(output, pipeline=NORMALIZE),
        PoseDataset(path, NORMALIZE, "all"),
    )
    for index in range(len(reference)):
        for key in ("keypoint", "img_shape", "original_shape"):
            np.testing.assert_equal(dataset[index].get(key), reference[index].get(key))


@pytest.mark.parametrize("output_name", ["out", "out.pkl"])
def test_size_option_sets_image_shape(tmp_path, output_name):
    normalized, output = generate_person(score=False) / (640, 480), str(tmp_path / output_name)
    write_npy(tmp_path / "clips/wave/a.npy", normalized)
    assert main(["convert", "npy", str(tmp_path / "clips"), "--out", output, "--size=640x480"]) == 0
    for dataset_type in [SkeletonDataset] + [PoseDataset] * output.endswith(".pkl"):
        item = dataset_type(output, pipeline=NORMALIZE, split="train")[0]
        assert item["img_shape"] == (480, 640)
        np.testing.assert_allclose(item["keypoint"][0], 2 * normalized - 1, atol=1e-6)


def test_invalid_or_missing_image_shapes_file_is_reported(tmp_path):
    path, output = write_2d_pickle(tmp_path / "a.pkl"), tmp_path / "out"
    assert main(["convert", "pickle", path, "--out", str(output)]) == 0
    np.save(output / "image_shapes.npy", np.ones((3, 2), "<i4"))
    with pytest.raises(InputError, match="image_shapes.npy is not"):
        open_data(output)
    (output / "image_shapes.npy").unlink()
    with pytest.raises(InputError, match="image_shapes.npy: No such file"):
        open_data(output)
