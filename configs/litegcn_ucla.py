_base_ = ["_base_/litegcn_pose.py", "_base_/data_ucla.py"]

train_cfg = dict(max_epochs=120)
model = dict(
    backbone=dict(graph_cfg=dict(layout="ucla")),
    # The two training views disagree on some labels.
    cls_head=dict(num_classes=10, loss_cls=dict(type="TolerantCrossEntropy")),
)
