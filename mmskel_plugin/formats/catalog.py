"""The table of formats: each one's file suffixes, reader and content signature."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats import (
    alphapose,
    annotations,
    kinetics,
    mediapipe,
    mmpose,
    mmskeleton,
    npy,
    ntu,
    openpose,
    sbu,
    table,
    ucla,
    video,
    yolo,
)
from mmskel_plugin.formats.holistic import select_requested_part
from mmskel_plugin.formats.sources import (
    Source,
    list_file_sources,
    list_series_sources,
    walk_directories,
)
from mmskel_plugin.skeleton.detections import Detections
from mmskel_plugin.skeleton.layout import Layout

SourceFinder = Callable[[Path, tuple[str, ...], Sequence[str]], list[Source]]


@dataclass(frozen=True)
class Format:
    content_type: str  # for messages
    suffixes: tuple[str, ...]  # lower case
    reader: Callable[[Source, Layout | None], Detections]
    find_sources: SourceFinder = list_file_sources
    layout: str | None = None  # the default, if the user gives none

    def read_detections(self, source: Source, layout: Layout | None) -> Detections:
        if source.error:
            raise InputError(source.error)
        return select_requested_part(self.reader(source, layout), layout)


FORMATS = {
    "ntu": Format("an NTU .skeleton file", (".skeleton",), ntu.read_detections, layout="nturgb+d"),
    "kinetics": Format(
        "a Kinetics-Skeleton clip", (".json",), kinetics.read_detections, layout="openpose"
    ),
    "ucla": Format("an NW-UCLA clip", (".json",), ucla.read_detections),
    "sbu": Format("an SBU clip", (".txt",), sbu.read_detections),
    "openpose": Format(
        openpose.CONTENT_TYPE, (".json",), openpose.read_detections, list_series_sources
    ),
    "mmpose": Format(mmpose.CONTENT_TYPE, (".json",), mmpose.read_detections, mmpose.find_sources),
    "alphapose": Format("AlphaPose output", (".json",), alphapose.read_detections),
    "mmskeleton": Format(
        mmskeleton.CONTENT_TYPE, (".json",), mmskeleton.read_detections, mmskeleton.find_sources
    ),
    "mediapipe": Format(
        mediapipe.CONTENT_TYPE,
        mediapipe.SUFFIXES,
        mediapipe.read_detections,
        mediapipe.find_sources,
    ),
    "yolo": Format(
        yolo.CONTENT_TYPE, (".txt", ".json"), yolo.read_detections, yolo.find_sources, "coco"
    ),
    "table": Format(table.CONTENT_TYPE, table.SUFFIXES, table.read_detections, table.find_sources),
    "npy": Format(npy.CONTENT_TYPE, npy.SUFFIXES, npy.read_detections, npy.find_sources),
    "npy_batch": Format(
        "an array of clips",
        npy.SUFFIXES,
        npy.read_detections,
        partial(npy.find_sources, is_batch=True),
    ),
    "pickle": Format(
        annotations.CONTENT_TYPE,
        (".pkl", ".pickle"),
        annotations.read_detections,
        annotations.find_sources,
    ),
    "video": Format(video.CONTENT_TYPE, video.SUFFIXES, video.read_detections),
}

# Regular expressions that identify a format from the start of a file. The first match wins.
_SIGNATURES = {
    ".json": {
        rb'"(meta_info|instance_info|instances|keypoint_scores)"': "mmpose",
        rb'"image_id"': "alphapose",
        rb'"(keypoint_channels|annotations)"': "mmskeleton",
        rb'landmarks?"|"visibility"': "mediapipe",
        rb'"people"': "openpose",
        rb'"(frame_index|skeleton)"': "kinetics",
        rb'"skeletons"': "ucla",
        rb'"(box|keypoints)"|\A[^"\[]*\[\s*\[[^"]*\Z': "yolo",
    },
    ".txt": {
        rb"\A\W*\d+( [-+.\de]+){38,57}\s*?(\n|\Z)": "yolo",
        rb"\A\W*\d+(, ?[-+.\de]+){90}\s*?(\n|\Z)": "sbu",
        rb"(?s)[,;\t].*\d.*\d": "table",
    },
    ".csv": {b"": "table"},
    ".tsv": {b"": "table"},
    ".skeleton": {b"": "ntu"},
    ".parquet": {b"": "table"},
    ".npy": {b"": "npy"},
    ".npz": {b"": "npy"},
    ".pkl": {b"": "pickle"},
    ".pickle": {b"": "pickle"},
}


def guess_format(root: Path) -> str:
    """Return the most common format among the first 25 candidate files under `root`, or "video"
    if it has videos and no candidate other than label tables."""

    def iterate_paths(suffixes: Collection[str]) -> Iterator[Path]:
        for directory, _, files in walk_directories(root, []):
            yield from (directory / name for name in files if Path(name).suffix.lower() in suffixes)

    has_pose_files = any("label" not in path.name.lower() for path in iterate_paths(_SIGNATURES))
    if not has_pose_files and any(iterate_paths(video.SUFFIXES)):
        return "video"
    format_counts: Counter[str] = Counter()
    for path in islice(iterate_paths(_SIGNATURES), 25):
        with path.open("rb") as file:
            prefix = file.read(8192)
        signatures = _SIGNATURES[path.suffix.lower()].items()
        format_counts.update(
            islice((name for pattern, name in signatures if re.search(pattern, prefix)), 1)
        )
    if not format_counts:
        raise InputError(f"{root}: cannot detect its format; give one of {', '.join(FORMATS)}")
    return format_counts.most_common(1)[0][0]


def find_sources(
    name: str, root: Path, exclude: Collection[Path] = ()
) -> tuple[list[Source], list[Path]]:
    """Return the recordings under `root` and the ignored files, omitting paths in `exclude`."""
    if name not in FORMATS:
        raise InputError(f"unknown format {name!r}; give one of {', '.join(FORMATS)}")
    format = FORMATS[name]
    excluded = {path.resolve() for path in exclude}
    sources: list[Source] = []
    ignored: list[Path] = []
    for directory, directory_names, files in walk_directories(root, ignored):
        resolved_directory = directory.resolve()
        if resolved_directory in excluded:
            continue
        excluded_names = {path.name for path in excluded if path.parent == resolved_directory}
        files = [file for file in files if file not in excluded_names]
        ignored += [
            directory / file for file in files if not file.lower().endswith(format.suffixes)
        ]
        matching_files = [file for file in files if file.lower().endswith(format.suffixes)]
        sources += format.find_sources(directory, directory_names, matching_files)
    if not sources:
        has_archive = any(path.suffix.lower() in (".zip", ".tar", ".gz", ".7z") for path in ignored)
        hint = "; unpack the archive first" if has_archive else ""
        raise InputError(f"{root}: found no {' or '.join(format.suffixes)} file{hint}")
    label_paths = {source.label_path for source in sources} - {None}
    if label_paths:
        sources = [source for source in sources if source.path not in label_paths]
        ignored = [path for path in ignored if path not in label_paths]
    return sources, ignored
