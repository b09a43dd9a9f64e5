"""Keeping the garbage collector away from the objects that importing PyTorch creates."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_imported_objects(has_user_modules: bool) -> Iterator[None]:
    """Collecting these objects, during the import and at exit, is a fifth of a short command."""
    # A frozen module is never finalized, so a user's would not flush its open files.
    if has_user_modules or "torch" in sys.modules:
        yield
        return
    atexit.register(_unfreeze_for_triton)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _unfreeze_for_triton() -> None:
    if "triton" in sys.modules:  # at exit, it reports each uncollected binding as a leak
        gc.unfreeze()
