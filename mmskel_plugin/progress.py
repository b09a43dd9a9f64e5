"""Progress bars with time left, on standard error."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import Progress


def track_progress[T](
    items: Iterable[T], description: str, total: int | None = None
) -> Iterator[T]:
    with _create_progress() as progress:
        yield from progress.track(items, total, description=description)


@contextmanager
def show_progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe function that advances the bar by an amount."""
    with _create_progress() as progress:
        yield partial(progress.advance, progress.add_task(description, total=total))


def _create_progress() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)
