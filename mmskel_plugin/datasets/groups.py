"""Groups of clips that must stay on one side of a split."""

from collections.abc import Hashable, Iterable

import numpy as np


def find_connected_groups(key_columns: Iterable[Iterable[Hashable]], clip_count: int) -> np.ndarray:
    """Return a group index for each clip. Clips with an equal, truthy key in a column share one."""
    parents = list(range(clip_count))  # union-find; importing SciPy's would slow every conversion

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    for keys in key_columns:
        first_clip_by_key: dict[Hashable, int] = {}
        for clip_index, key in enumerate(keys):
            if key:
                first_clip = first_clip_by_key.setdefault(key, clip_index)
                parents[find_root(clip_index)] = find_root(first_clip)
    return np.unique(list(map(find_root, range(clip_count))), return_inverse=True)[1]
