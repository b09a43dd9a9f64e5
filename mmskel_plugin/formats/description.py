"""Data set metadata, shared by stores and by the pickles that mmskel writes."""

from dataclasses import dataclass, field
from typing import Any

from mmskel_plugin.errors import MAX_CLASSES, check_format_version, check_limit
from mmskel_plugin.formats.unpickle import load_nested_values, load_value
from mmskel_plugin.skeleton.layout import Layout
from mmskel_plugin.video.estimator import parse_identity

VERSION = 2


@dataclass
class Description:
    layout: Layout
    classes: list[str]
    fps: float | None = None
    guessed: frozenset[str] = frozenset()  # any of "layout" and "classes"
    problems: list[str] = field(default_factory=list)  # messages from the conversion
    notes: list[str] = field(default_factory=list)  # what the conversion changed or chose
    has_official_splits: bool | None = None  # defined by the data set's makers; None: unknown
    holdout: dict[str, float] | None = None  # "test_share" and "seed" of an automatic split
    clip_lists: dict[str, list[Any]] = field(default_factory=dict)  # a pickle's optional arrays
    estimator: dict[str, str] | None = None  # `PoseModel.identity`, if converted from video

    @classmethod
    def from_dict(cls, content: dict[str, Any], source: object) -> Description:
        check_format_version(source, "data set", content["version"], VERSION)
        check_limit(source, "classes", len(content["classes"]), MAX_CLASSES)
        return cls(
            Layout.from_dict(content["layout"], source),
            [str(load_value(name)) for name in content["classes"]],
            None if content["fps"] is None else float(content["fps"]),
            frozenset(content.get("guessed", ())),
            [str(load_value(problem)) for problem in content.get("problems", ())],
            [str(load_value(note)) for note in content.get("notes", ())],
            content.get("has_official_splits"),
            content.get("holdout"),
            dict(load_nested_values(content.get("clips", {}))),
            parse_identity(load_nested_values(content.get("estimator")), source),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "layout": self.layout.to_dict(),
            "classes": self.classes,
            "fps": self.fps,
            "guessed": sorted(self.guessed),
            "problems": self.problems,
            "notes": self.notes,
            "has_official_splits": self.has_official_splits,
            "holdout": self.holdout,
            "estimator": self.estimator,
        } | ({"clips": self.clip_lists} if self.clip_lists else {})
