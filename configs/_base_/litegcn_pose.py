# A shallow LiteGCN with pose blocks, for short whole-body actions. Its augmentation is stronger
# than the recipe's, and blurs classes that differ by a direction or a count.
_base_ = ["recipe_modern.py"]

model = dict(
    data_preprocessor=dict(frames=16, turn=45, shear=0.2, jitter=0.05, warp=1.2, mirror=0.5),
    backbone=dict(type="LiteGCN", widths=[32], strides=[2], joint_norm=True, pose_blocks=2),
)
