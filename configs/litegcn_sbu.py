_base_ = ["_base_/litegcn_pose.py", "_base_/data_sbu.py"]

model = dict(
    backbone=dict(graph_cfg=dict(layout="sbu")),
    cls_head=dict(num_classes=8),
)
