"""What the tests of models, training and inference share."""

import numpy as np
import torch
from mmaction.registry import MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope

from mmskel_plugin import config_path
from mmskel_plugin.cli.main import main
from mmskel_plugin.datasets.store import write_data
from mmskel_plugin.engine import SkeletonRunner
from mmskel_plugin.models.layers.norm import Norm
from mmskel_plugin.skeleton.clip import Clip
from mmskel_plugin.skeleton.layouts import LAYOUTS

BACKBONES = ["TGUAGCN", "SARGCN", "LiteGCN"]
# A LiteGCN that trains in a second.
TINY = {
    "model.backbone.widths": [16, 32],
    "model.backbone.strides": [2, 2],
    "model.backbone.joint_norm": True,
    "model.backbone.pose_blocks": 1,
    "model.backbone.pose_width": 32,
    "model.data_preprocessor.frames": 12,
}
MINIMAL = {
    "model.backbone.widths": [8],
    "model.backbone.strides": [2],
    "model.data_preprocessor.frames": 4,
    "train_dataloader.batch_size": 4,
    "log_level": "ERROR",
}


def format_options(options):
    return [f"{key}={value}".replace(" ", "") for key, value in options.items()]


def build_recognizer(backbone, layout="sbu", classes=8, preprocessor=None, **options):
    init_default_scope("mmaction")
    torch.manual_seed(0)
    if backbone == "LiteGCN":  # with every kind of layer
        options = {"joint_norm": True, "pose_blocks": 2, **options}
    return MODELS.build(
        dict(
            type="PackedRecognizer",
            backbone=dict(type=backbone, graph_cfg=dict(layout=layout), **options),
            cls_head=dict(type="SkeletonHead", num_classes=classes),
            data_preprocessor=dict(type="SkeletonPreprocessor", **(preprocessor or {})),
        )
    )


def compute_logits(model, clips, training=False):
    data = {"inputs": [torch.as_tensor(clip)[None] for clip in clips]}
    return model.compute_logits(model.data_preprocessor(data, training)["inputs"])


def randomize_batch_norm(model, clips):
    """Initial BN gains of zero hide most of a network. Randomize them, and update statistics."""
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, Norm):
                module.weight.uniform_(0.3, 1)
                module.bias.normal_(0, 0.2)
        model.cls_head.fc.weight.normal_(0, 0.1)
        model.train()
        for _ in range(25):
            compute_logits(model, clips)
    return model.eval()


def generate_random_clips(shapes, joints=15, channels=3, seed=0):
    """Drifting poses, one for each (people, frames)."""
    random = np.random.default_rng(seed)
    return [
        (
            random.uniform(0.5, 2, (people, 1, joints, channels))
            + random.normal(0, 0.03, (people, frames, joints, channels)).cumsum(1)
        ).astype(np.float32)
        for people, frames in shapes
    ]


def build_config(name, data, work_dir, options=None, **top_level):
    cfg = Config.fromfile(config_path(name))
    settings = {"data": str(data), "work_dir": str(work_dir), "log_level": "ERROR"}
    cfg.merge_from_dict({**settings, "randomness.seed": 0, **(options or {}), **top_level})
    return cfg


def run_training(name, data, work_dir, options=None, **top_level):
    runner = SkeletonRunner.from_cfg(build_config(name, data, work_dir, options, **top_level))
    runner.train()
    return runner


def write_clips(path, splits, seed=0, **options):
    """A data set of two classes. `splits` lists clip numbers, and equal numbers are equal clips."""
    shapes = [(1, 6)] * (max(map(max, splits.values())) + 1)
    keypoints = generate_random_clips(shapes, seed=seed)
    names = {split: [f"{split}{n}" for n in numbers] for split, numbers in splits.items()}
    clips = [
        Clip(f"{split}{n}", keypoints[n], "ab"[n % 2])
        for split, numbers in splits.items()
        for n in numbers
    ]
    write_data(path, clips, LAYOUTS["sbu"], ["a", "b"], names, **options)
    return path


def run_train_command(data, work_dir, *flags, config="litegcn_custom", options=None):
    """`mmskel train` of the smallest model, for one epoch unless `flags` say otherwise."""
    options = format_options({**MINIMAL, **(options or {})})
    flags = ["--data", data, "--work-dir", work_dir, "--epochs=1", "--seed=0", *flags]
    return main(["train", str(config), *map(str, flags), "--cfg-options", *options])


def load_weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def have_same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
