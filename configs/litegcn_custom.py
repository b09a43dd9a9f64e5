_base_ = ["_base_/recipe_modern.py", "_base_/data_custom.py"]

model = dict(
    backbone=dict(type="LiteGCN", graph_cfg=dict(layout=None), in_channels=None),
    cls_head=dict(num_classes=None),
)
