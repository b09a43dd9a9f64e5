"""An order-preserving parallel map that buffers a bounded number of results."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from mmskel_plugin.errors import InputError

CHUNK_SIZE = 16
# "forkserver", the default, and "spawn" import __main__ in each worker, which runs a script that
# has no __main__ guard again. "fork" is unsafe on macOS and unavailable on Windows.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def map_in_parallel[T, R](
    function: Callable[[T], R], items: Sequence[T], jobs: int | None
) -> Iterator[R]:
    """Map `function` over `items` in at most `jobs` processes (default: one per CPU)."""
    worker_count = min(jobs or os.process_cpu_count() or 1, len(items) // (2 * CHUNK_SIZE))
    if worker_count < 2:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(
        worker_count,
        multiprocessing.get_context(START_METHOD),
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),  # the parent process handles SIGINT
    )
    try:
        yield from pool.map(function, items, chunksize=CHUNK_SIZE, buffersize=2 * worker_count)
    except BrokenProcessPool as error:
        raise InputError(
            "a worker process was killed, possibly out of memory; try --jobs 1"
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)
