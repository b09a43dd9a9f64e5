# The frame model. `mmskel train --data DATA` sets each None and max_people from the data.
_base_ = ["runtime.py"]

model = dict(
    type="FrameRecognizer",
    rate=None,
    lookahead_steps=None,
    span_seconds=None,
    mixup=0.4,
    data_preprocessor=dict(
        type="WindowPreprocessor",
        vertical=None,
        turn=30,
        tilt=12,
        stretch=0.15,
        amplitude=0.25,
        joint_offset=0.1,
        occlusion=0.15,
    ),
    backbone=dict(type="CausalTCN", graph_cfg=dict(layout=None), in_channels=None),
    cls_head=dict(type="FrameHead", num_classes=None),
)

_dataset = dict(type="RecordingDataset", ann_file="", pipeline=[dict(type="PackRecording")])
_sampler = dict(type="DefaultSampler", shuffle=False)  # training windows are drawn at random
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=_sampler,
    dataset=dict(
        _dataset, split="train", rate=None, window_steps=96, window_count=1200, speed=0.5, warp=0.2
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=_sampler,
    dataset=dict(_dataset, split=["val", "test"], test_mode=True),
)
test_dataloader = dict(
    val_dataloader, dataset=dict(_dataset, split=["test", "val"], test_mode=True)
)
del _dataset, _sampler
val_evaluator = test_evaluator = dict(type="RecordingMetric")

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=10, val_interval=10)
custom_hooks = [dict(type="CalibrationHook", share=0.3)]
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="AdamW", lr=0.006, weight_decay=0.1, fused=True)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, begin=0, end=40, by_epoch=False),
    dict(type="CosineAnnealingLR", eta_min=0, convert_to_iter_based=True),
]
auto_scale_lr = dict(enable=False, base_batch_size=8)
