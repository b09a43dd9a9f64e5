# LiteGCN for 60 to 400 classes and tens of thousands of clips. Its accuracy is not measured.
_base_ = ["recipe_modern.py"]

model = dict(
    data_preprocessor=dict(frames=64, mirror=0.5),
    backbone=dict(type="LiteGCN", widths=[64, 64, 128, 128, 256, 256], strides=[2, 1, 2, 1, 2, 1]),
)
train_cfg = dict(max_epochs=70)
# An epoch has dozens of times as many steps as on a small set, so each must move and decay less.
optim_wrapper = dict(optimizer=dict(lr=0.002, weight_decay=0.05))
