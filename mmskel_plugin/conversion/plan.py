"""Each recording's label and splits, as known before it is read."""

from dataclasses import dataclass, field

from mmskel_plugin.conversion.spans import TableSpan
from mmskel_plugin.formats.sources import Source


@dataclass(frozen=True, slots=True)
class Entry:
    source: Source
    label: str | None = None  # None: the file holds it
    splits: tuple[str, ...] = ()
    subject: str = ""  # "": infer it from the names
    recording: str = ""  # shared by camera views; "": infer it from the name
    fps: float | None = None
    image_size: tuple[float, float] | None = None  # (width, height)
    spans: tuple[TableSpan, ...] | None = None  # of an uncut recording


@dataclass
class Plan:
    entries: list[Entry] = field(default_factory=list)
    classes: list[str] | None = None  # None: the labels that occur, sorted
    published_sizes: dict[str, int] = field(default_factory=dict)  # by split name
    needs_holdout: bool = False  # generate "train" and "test" from all entries
    adds_clean_test: bool = False  # add "test_clean": test clips with no duplicate in "train"
    has_official_splits: bool = False
    has_spans: bool = False
    fps: float | None = None
    guessed: frozenset[str] = frozenset()
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def skip_source(self, source: Source, reason: str) -> None:
        self.problems.append(f"skipped {source}: {reason}")
