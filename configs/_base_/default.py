# The model of `mmskel train` without CONFIG. engine/defaults.py fills in what depends on the data.
_base_ = ["runtime.py", "data_custom.py"]

_pose = ["relative", "bone", "deviation", "velocity", "partner"]
_motion = ["velocity", "deviation", "bone_velocity", "partner"]
model = dict(
    type="PackedRecognizer",
    data_preprocessor=dict(
        type="EnsemblePreprocessor",
        vertical=None,
        turn=30,
        tilt=15,
        stretch=0.2,
        shear=0.1,
        crop=0.6,
        margin=0.05,
        joint_offset=0.2,
        warp=0.6,
    ),
    backbone=dict(
        type="PoseEnsemble",
        graph_cfg=dict(layout=None),
        in_channels=None,
        width=128,
        branches=[
            dict(features=_pose, joint_channels=12, variant="offset"),
            dict(features=_motion, joint_channels=12, variant="offset"),
            dict(features=["bone", "bone_velocity"], variant="mirror"),
            dict(features=["distance", "partner_distance"]),
            dict(features=_pose, products=True, variant="offset"),
        ],
    ),
    cls_head=dict(type="EnsembleHead", num_classes=None, dropout=0.3, label_smooth_eps=0.1),
)
del _pose, _motion
train_dataloader = dict(batch_size=32, sampler=dict(type="InfiniteSampler"))
train_cfg = dict(type="IterBasedTrainLoop")
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="MuonAdamW", lr=0.006, weight_decay=0.1),
    constructor="MuonConstructor",
    paramwise_cfg=dict(muon_gain=4),
)
default_hooks = dict(checkpoint=dict(by_epoch=False), logger=dict(log_metric_by_epoch=False))
custom_hooks = [dict(type="NormMomentumHook")]
log_processor = dict(by_epoch=False)
