"""Inferring subjects and recordings from clip names."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import zip_longest
from unicodedata import normalize

from mmskel_plugin.formats.joints import split_words

MIN_REPEATED_SHARE = 0.25  # of the clips must share their key with another clip
MAX_KEY_SHARE = 0.9  # a key that more of the clips have is a prefix, not a subject
SUBJECT_WORDS = "subject person participant performer actor signer user volunteer patient player"

# NTU RGB+D, NW-UCLA and SBU. The names of a recording's camera views differ only in `view`.
PUBLISHED_NAME_PATTERN = re.compile(
    r"S\d{3}(?P<ntu_view>C\d{3})(?P<ntu>P\d{3})R\d{3}A\d{3}"
    r"|a\d\d_(?P<ucla>s\d\d)_e\d\d_v0\d|(?P<sbu>s\d\ds\d\d)/0\d/\d+"
)
_MARKERS = f"{SUBJECT_WORDS.replace(' ', '|')}|subj|sub|human"
_SUBJECT_PATTERNS = [  # in order of precedence, over lower-case words joined by spaces
    re.compile(rf"\b(?:{_MARKERS}) (?:id )?(\w+)"),
    re.compile(r"\bp (\d+)"),
    re.compile(r"\bs (\d+)"),
]
_TAKE_PATTERN = re.compile(r"\b(?:take|trial|rep|repetition|try|attempt) \d+")
_WINDOW_PATTERN = re.compile(r"@\d+$")
_VIEW_PATTERN = re.compile(
    r"(?<![a-z])(?:(?:camera|cam|view|angle)[ _-]?(?:\d+|[a-z])|front|frontal|side|rear)(?![a-z])",
    re.IGNORECASE,
)
_GENERIC_WORDS = (
    "take trial rep repetition run try attempt clip sample seq sequence video vid rec recording "
    "session file data pose poses keypoints landmarks skeleton results output img mov mp avi csv "
    "json npy train training val valid validation test testing copy new old extra added final "
    "left right slow fast normal day"
)
_GENERIC_WORD_SET = frozenset(_GENERIC_WORDS.split())


def normalize_subject(subject: str) -> str:
    """Return the key under which "Anna" equals "anna", and "S01" equals "s_1"."""
    words = re.findall(r"\d+|[^\W\d_]+", normalize("NFKC", subject).casefold())
    return " ".join(map(_strip_zeros, words)) or subject


def infer_recording(name: str) -> str:
    """Return `name` without its window start and its camera."""
    name = _WINDOW_PATTERN.sub("", name)
    if (match := PUBLISHED_NAME_PATTERN.search(name)) and match["ntu_view"]:
        return match[0].replace(match["ntu_view"], "")
    return _VIEW_PATTERN.sub("", name) or name


def has_subject_marker(name: str, allows_initial: bool = True) -> bool:
    """Return whether `name` is, as a whole, like "Subject 1", or with `allows_initial` "p07"."""
    pattern = rf"(?:{_MARKERS}) (?:id )?(?:\d+|[a-z])" + (r"|[ps] \d+" if allows_initial else "")
    return bool(re.fullmatch(pattern, " ".join(split_words(name))))


def infer_subjects(names: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Return a key for each clip that is equal for clips which may show the same person.

    The key is a marked id ("s01", "Subject 1"), else a word that recurs ("anna"), else a number
    that recurs, else the whole name without its label. A recurring number may be a take and not
    a person; grouping by it cannot leak.
    """
    matches = [PUBLISHED_NAME_PATTERN.search(name) for name in names]
    if all(matches):
        return [match["ntu"] or match["ucla"] or match["sbu"] for match in matches if match]
    recordings = list(map(infer_recording, names))
    label_by_recording = dict(zip(recordings, labels, strict=True))
    word_lists = [_split_name(*item) for item in label_by_recording.items()]
    keys = [" ".join(words) for words in word_lists]
    recording_labels = list(label_by_recording.values())
    for candidates in _iterate_candidate_keys(word_lists, recording_labels):
        keys = [candidate or key for candidate, key in zip(candidates, keys, strict=True)]
        break
    key_by_recording = dict(zip(label_by_recording, keys, strict=True))
    return [key_by_recording[recording] for recording in recordings]


def _strip_zeros(word: str) -> str:
    return word.lstrip("0") or "0" if word.isdecimal() else word


def _split_name(name: str, label: str) -> list[str]:
    """Return the words of `name`, without the directory or the words that spell `label`."""
    label = _VIEW_PATTERN.sub("", label)  # as in `name`; a class may be "side kick"
    parts = [part for part in name.split("/") if part != label]
    words = [word for part in parts for word in _split_part(part)]
    label_words = _split_part(label)
    if label_words and not label.isdecimal():
        text = f" {' '.join(words)} "
        for spelling in (" ".join(label_words), "".join(label_words)):
            text = text.replace(f" {spelling} ", " ")
        words = text.split()
        if len(joined := "".join(label_words)) > 3:  # as in "annawave"
            words = [word.removeprefix(joined).removesuffix(joined) or word for word in words]
    return words


@cache
def _split_part(part: str) -> tuple[str, ...]:
    words: list[str] = []
    for chunk in re.findall(r"[^\W_]+", part):
        chunk_words = split_words(chunk)
        is_random_id = len(chunk_words) > 3 and not re.fullmatch(r"([a-zA-Z]+\d{2,3})+|\D+", chunk)
        words += [f"#{chunk}"] if is_random_id else map(_strip_zeros, chunk_words)
    return tuple(words)


def _iterate_candidate_keys(
    word_lists: Sequence[list[str]], labels: Sequence[str]
) -> Iterator[Sequence[str]]:
    """Yield the usable assignments of a key to each recording, the most reliable first."""
    name_words = [
        [word for word in words if not word.isdecimal() and word not in _GENERIC_WORD_SET]
        for words in word_lists
    ]
    columns = [
        column
        for column in zip_longest(*name_words, fillvalue="")
        if _is_subject_column(column, labels)
    ]
    columns.sort(key=lambda column: -_count_repeated_keys(column))
    for pattern in _SUBJECT_PATTERNS:
        matches = [pattern.search(" ".join(words)) for words in word_lists]
        keys = [match[0] if match else "" for match in matches]
        if len(set(keys) - {""}) > 1 and 2 * keys.count("") <= len(keys):
            # In "s1_anna", fewer numbers than words are sessions.
            is_session = pattern is _SUBJECT_PATTERNS[-1] and any(
                _count_repeated_keys(column) > len(set(keys)) for column in columns
            )
            if not is_session:
                yield keys
    yield from columns
    texts = [" ".join(words) for words in word_lists]
    for candidates in ([_TAKE_PATTERN.sub("", text) for text in texts], texts):  # takes come last
        numbers = [filter(str.isdecimal, text.split()) for text in candidates]
        for column in zip_longest(*numbers, fillvalue=""):
            if _is_subject_column(column, labels):
                yield column


def _count_repeated_keys(keys: Sequence[str]) -> int:
    return sum(count > 1 for key, count in Counter(keys).items() if key)


def _is_subject_column(keys: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether `keys` recur, and divide the classes instead of naming them."""
    pairs = [(key, label) for key, label in zip(keys, labels, strict=True) if key]
    key_counts_by_label = Counter(label for _, label in set(pairs))
    counts = Counter(key for key, label in pairs if key_counts_by_label[label] > 1)
    repeated_counts = [count for count in counts.values() if count > 1]
    return (
        len(repeated_counts) > 1
        and sum(repeated_counts) >= MIN_REPEATED_SHARE * len(keys)
        and max(repeated_counts) <= MAX_KEY_SHARE * len(keys)
    )
