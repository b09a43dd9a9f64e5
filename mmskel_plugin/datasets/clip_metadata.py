"""What a data set records about each clip, besides its keypoints and its label."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

EVERY_PERSON = -1
SPAN_DTYPE = np.dtype([(name, "<i4") for name in ("clip", "start", "end", "label", "person")])
# The optional arrays of a store. "spans" has a row for each span, the others one for each clip.
ARRAY_DTYPES: dict[str, np.dtype] = {
    "fingerprints": np.dtype("<u8"),
    "subjects": np.dtype("S"),
    "recordings": np.dtype("S"),
    "frame_rates": np.dtype("<f8"),
    "spans": SPAN_DTYPE,
}


class Span(NamedTuple):
    start: int
    end: int  # one past the last frame
    label: str
    person: int = EVERY_PERSON  # an index into the clip's people


@dataclass(frozen=True, slots=True)
class ClipMetadata:
    subject: str = ""
    recording: str = ""  # shared by the windows and camera views of one recording
    fps: float | None = None
    spans: Sequence[Span] | None = None  # None: the clip has one label


def compute_fingerprint(keypoints: np.ndarray) -> int:
    """Hash cleaned keypoints to 64 bits, ignoring the order of people, empty slots and trailing
    empty frames. A clip with no valid pose gives 0."""
    # Adding 0 turns -0.0 into 0.0.
    people = (person.tobytes().rstrip(b"\0") for person in keypoints.astype("<f4", copy=False) + 0)
    digests = sorted(hashlib.sha256(person).digest() for person in people if person)
    return int.from_bytes(hashlib.sha256(b"".join(digests)).digest()[:8]) if digests else 0


def encode_strings(strings: Sequence[str]) -> np.ndarray:
    return np.array([string.encode(errors="backslashreplace") for string in strings], "S")


def decode_strings(array: np.ndarray) -> list[str]:
    return [string.decode(errors="replace") for string in array.tolist()]


def build_arrays(
    clips: Sequence[ClipMetadata], class_indices: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """Return the arrays of ARRAY_DTYPES for which some clip has a value."""
    arrays = {}
    if any(clip.subject or clip.recording for clip in clips):
        arrays["subjects"] = encode_strings([clip.subject for clip in clips])
        arrays["recordings"] = encode_strings([clip.recording for clip in clips])
    if any(clip.fps for clip in clips):
        arrays["frame_rates"] = np.array([clip.fps or 0 for clip in clips], "<f8")
    if any(clip.spans is not None for clip in clips):
        rows = [
            (clip_index, span.start, span.end, class_indices[span.label], span.person)
            for clip_index, clip in enumerate(clips)
            for span in sorted(Span(*values) for values in clip.spans or ())
        ]
        arrays["spans"] = np.array(rows, SPAN_DTYPE)
    return arrays


def validate_arrays(arrays: Mapping[str, np.ndarray], index: np.ndarray, class_count: int) -> None:
    """Raise ValueError unless `arrays` fit the clips of `index`."""
    for name, array in arrays.items():
        dtype = ARRAY_DTYPES[name]
        has_dtype = array.dtype.kind == "S" if dtype.kind == "S" else array.dtype == dtype
        if not has_dtype or array.ndim != 1 or name != "spans" and len(array) != len(index):
            raise ValueError(f"{name} has dtype {array.dtype} and shape {array.shape}")
    if (spans := arrays.get("spans")) is None:
        return
    if (np.diff(spans["clip"], prepend=0, append=len(index) - 1) < 0).any():
        raise ValueError("the clip indices of spans are out of order or out of range")
    clips = index[spans["clip"]]
    is_valid = (spans["start"] >= 0) & (spans["start"] < spans["end"])
    is_valid &= (spans["end"] <= clips["frames"]) & (spans["person"] < clips["people"])
    is_valid &= (spans["person"] >= EVERY_PERSON) & np.isin(spans["label"], range(class_count))
    if not is_valid.all():
        raise ValueError(
            f"the span {spans[~is_valid][0]} of {SPAN_DTYPE.names} is out of range for its clip"
        )


def export_arrays(arrays: Mapping[str, np.ndarray], names: np.ndarray) -> dict[str, list]:
    """Return `arrays` and the clips' `names` as plain lists, for a pickle."""
    return {
        name: decode_strings(array) if array.dtype.kind == "S" else array.tolist()
        for name, array in {"names": names, **arrays}.items()
    }


def import_arrays(lists: Mapping[str, list], names: Sequence[str]) -> dict[str, np.ndarray]:
    """Invert `export_arrays` for the clips `names`: a script may have filtered, reordered or
    extended the pickle's annotations."""
    row_by_name = {name: row for row, name in enumerate(lists.get("names", ()))}
    rows = [row_by_name.get(name) for name in names]
    arrays = {}
    for name in lists.keys() & ARRAY_DTYPES.keys():
        values, dtype = lists[name], ARRAY_DTYPES[name]
        if name == "spans":
            clip_by_row = {row: clip_index for clip_index, row in enumerate(rows)}
            spans = [(clip_by_row[row], *rest) for row, *rest in values if row in clip_by_row]
            arrays[name] = np.array(sorted(spans), dtype)
        elif dtype.kind == "S":
            arrays[name] = encode_strings(["" if row is None else values[row] for row in rows])
        elif name != "fingerprints" or None not in rows:
            arrays[name] = np.array([0 if row is None else values[row] for row in rows], dtype)
    return arrays
