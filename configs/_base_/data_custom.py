# Without num_workers, a loader has two workers for a large set on a GPU, and otherwise none.
_dataset = dict(
    type="SkeletonDataset",
    ann_file="",
    hint="Make a data set with `mmskel convert FORMAT SOURCE --out DATA`, then pass --data DATA.",
    pipeline=[dict(type="PackSkeleton")],
)
train_dataloader = dict(
    batch_size=16,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(_dataset, split="train"),
)
val_dataloader = dict(
    batch_size=64,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(_dataset, split=["val", "test"], test_mode=True),
)
test_dataloader = dict(
    val_dataloader, dataset=dict(_dataset, split=["test", "val"], test_mode=True)
)
del _dataset
