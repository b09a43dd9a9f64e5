"""Which directory level holds the classes, where the other levels carry no marker."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

_ACTION_PATTERN = re.compile(
    r"(?<![a-z])(adl|bend|box|clap|dance|drink|eat|fall|idle|jog|jump|kick|lie|lunge|lying|pick"
    r"|point|pull|punch|push|run|sit|squat|stand|swipe|throw|walk|wav)(e|s|.?ing|up|down)?(?![a-z])",
    re.IGNORECASE,
)
_LEVEL_ADVICE = "--class-level N selects another level"
_SETUP_PATTERN = re.compile(
    r"(cam|camera|view|angle|room|site|scene|session|day|take|trial|batch)[ _-]?\d+", re.IGNORECASE
)


def find_class_level(
    paths: Sequence[Sequence[str]], file_names: Sequence[str]
) -> tuple[int, str | None]:
    """Return the index in `paths` (each recording's directory names) of the class, and a note.

    It is the first, unless that has no action word and the names of a later level do, as in
    `anna/wave/`. A level of one name (`dataset/`) or of setups (`cam1/`) is skipped. The note is
    for layouts that can be read in more than one way.
    """
    levels = list(zip_longest(*paths, fillvalue=""))
    if not levels or _list_action_words(levels[0]):
        return 0, None
    is_container = len(set(levels[0])) == 1 or all(map(_SETUP_PATTERN.fullmatch, levels[0]))
    if is_container and any(all(names) and len(set(names)) > 1 for names in levels[1:]):
        level = 1 + find_class_level([path[1:] for path in paths], file_names)[0]
        return level, _describe_level(levels[level], _LEVEL_ADVICE)
    crossed_levels = [
        level for level in range(1, len(levels)) if _is_crossed(levels[0], levels[level])
    ]
    action_levels = [level for level in crossed_levels if _list_action_words(levels[level])]
    level = action_levels[0] if action_levels else 0
    if crossed_levels:
        advice = _LEVEL_ADVICE
    elif len(_list_action_words(file_names)) > 1:
        advice = "if they are in the file names, give --labels"
    else:
        return 0, None
    return level, _describe_level(levels[level], advice)


def _describe_level(names: Sequence[str], advice: str) -> str:
    return f"the classes are directories such as {max(names)!r}; {advice}"


def _list_action_words(names: Sequence[str]) -> set[str]:
    return {match[1].lower() for name in set(names) if (match := _ACTION_PATTERN.search(name))}


def _is_crossed(outer_names: Sequence[str], inner_names: Sequence[str]) -> bool:
    """Return whether at least two inner names recur under several outer ones."""
    pairs = set(zip(outer_names, inner_names, strict=True))
    counts = Counter(inner for _, inner in pairs if inner)
    return sum(count > 1 for count in counts.values()) > 1
