"""The registered transform."""

from typing import Any

import numpy as np
import torch
from mmaction.registry import TRANSFORMS
from mmaction.structures import ActionDataSample
from mmcv.transforms import BaseTransform

from mmskel_plugin.errors import InputError


@TRANSFORMS.register_module()
class PackSkeleton(BaseTransform):
    """`FormatGCNInput` and `PackActionInputs` in one, keeping every person and the clip's name.

    A sampler's `num_clips` become separate views. `pad_to=(people, frames)` pads as the papers do,
    for `skip_padding=False`.
    """

    def __init__(self, pad_to: tuple[int, int] = (1, 1)) -> None:
        self.pad_to = pad_to

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        keypoint, view_count = results["keypoint"], results.get("num_clips", 1)
        if "frame_inds" in results and results["frame_inds"].size != keypoint.shape[1]:
            raise InputError("the pipeline samples frames, so PoseDecode must precede PackSkeleton")
        if "keypoint_score" in results:
            keypoint = np.concatenate([keypoint, results["keypoint_score"][..., None]], -1)
        people, _, joints, channels = keypoint.shape
        views = keypoint.reshape(
            people, view_count, keypoint.shape[1] // view_count, joints, channels
        )
        frames = views.shape[2]
        padded_shape = max(people, self.pad_to[0]), max(frames, self.pad_to[1])
        inputs = np.zeros((view_count, *padded_shape, joints, channels), np.float32)
        inputs[:, :people, :frames] = views.swapaxes(0, 1)
        sample = ActionDataSample()
        sample.set_field(results.get("frame_dir", ""), "frame_dir", field_type="metainfo")
        if "label" in results:
            sample.set_gt_label(results["label"])
        return {"inputs": torch.from_numpy(inputs), "data_samples": sample}
