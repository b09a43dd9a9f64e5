"""The automatic split into training and test groups."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

MAX_TEST_CLIP_SHARE = 0.7  # groups differ in size, and a dominant one must train


@dataclass(frozen=True, slots=True)
class Group:
    """Clips that stay on one side."""

    key: str
    classes: Collection[str]
    clip_count: int = 1
    previous_splits: Collection[str] = ()  # of its clips, in the data set that is being replaced


def compute_unit_hash(key: str, seed: int) -> float:
    """Map `key` to [0, 1), uniformly and alike on every machine."""
    digest = hashlib.sha256(f"{seed}/{key}".encode(errors="backslashreplace")).digest()
    return int.from_bytes(digest[:6]) / 2**48


def select_test_groups(groups: Sequence[Group], test_share: float, seed: int) -> list[bool]:
    """Return whether each group is held out.

    A group keeps its previous split. A new one is held out if the hash of its key is below
    `test_share`, which no other group affects. Only where that gives a class less than half or
    more than twice its share of groups are the groups with the nearest hashes moved. Every class
    keeps a training group.
    """
    hashes = [compute_unit_hash(group.key, seed) for group in groups]
    order = sorted(range(len(groups)), key=hashes.__getitem__)
    group_counts = Counter(label for group in groups for label in group.classes)
    max_share = min(2 * test_share, (1 + test_share) / 2)
    max_clip_count = max(max_share, MAX_TEST_CLIP_SHARE) * sum(g.clip_count for g in groups)
    is_test = [False] * len(groups)
    test_counts: Counter[str] = Counter()
    test_group_count = test_clip_count = 0

    def hold_out(index: int, limits_clips: bool = True) -> None:
        nonlocal test_group_count, test_clip_count
        group = groups[index]
        if is_test[index] or limits_clips and test_clip_count + group.clip_count > max_clip_count:
            return
        if all(test_counts[label] + 1 < group_counts[label] for label in group.classes):
            is_test[index] = True
            test_counts.update(list(group.classes))
            test_group_count += 1
            test_clip_count += group.clip_count

    def is_below_share(label: str, share: float) -> bool:
        return test_counts[label] < max(1, int(share * group_counts[label]))

    for index in order:
        if set(groups[index].previous_splits) == {"test"}:
            hold_out(index, limits_clips=False)
    movable = [index for index in order if set(groups[index].previous_splits) != {"train"}]
    for index in movable:
        if hashes[index] < test_share and all(
            is_below_share(label, max_share) for label in groups[index].classes
        ):
            hold_out(index)
    for index in movable:
        has_capacity = test_group_count < max(1, int(max(max_share, 0.5) * len(groups)))
        if has_capacity and any(
            is_below_share(label, test_share / 2) for label in groups[index].classes
        ):
            hold_out(index)
    if not test_group_count and any(group.previous_splits for group in groups):
        new_groups = [Group(group.key, group.classes, group.clip_count) for group in groups]
        return select_test_groups(new_groups, test_share, seed)
    for index in order:
        if not test_group_count:
            hold_out(index, limits_clips=False)
    return is_test
