"""Averaging several models' scores, clip by clip."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.evaluation.scores import Scores


def fuse_scores(paths: Sequence[str | Path], weights: Sequence[float] | None = None) -> Scores:
    """Average the dumps' scores. Rows are matched by clip name, in any order."""
    if weights is not None and not (
        len(weights) == len(paths) and min(weights) >= 0 and 0 < sum(weights) < np.inf
    ):
        raise InputError(f"expected {len(paths)} finite weights >= 0, not all 0, got {weights}")
    dumps = [_load_sorted_scores(path) for path in paths]
    first = dumps[0]
    for path, dump in zip(paths[1:], dumps[1:], strict=True):
        if dump.classes != first.classes:
            raise InputError(
                f"{path}: its classes, or their order, differ from those of {paths[0]}"
            )
        if len(mismatched_names := np.setxor1d(dump.names, first.names)):
            raise InputError(
                f"{path}: its clips differ from those of {paths[0]}: {len(mismatched_names)} "
                "are in only one "
                f"of them, such as {mismatched_names[0]}"
            )
        if len(mismatched_names := first.names[dump.labels != first.labels]):
            raise InputError(
                f"{path}: {mismatched_names[0]} has a different label than in {paths[0]}"
            )
    masks = [dump.is_trained for dump in dumps if dump.is_trained is not None]
    scores = np.average([dump.scores for dump in dumps], 0, weights)
    return replace(first, scores=scores, is_trained=np.any(masks, 0) if masks else None)


def _load_sorted_scores(path: str | Path) -> Scores:
    dump = Scores.load(path)
    names, order = np.unique(dump.names, return_index=True)
    if len(names) < len(dump.names):
        raise InputError(f"{path}: some of its clips share a name, so they cannot be matched")
    return dump.select_clips(order)
