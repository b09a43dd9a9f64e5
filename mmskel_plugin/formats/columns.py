"""Identifying the columns of a keypoint table from its header rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise, zip_longest

from mmskel_plugin.formats.cells import count_columns, find_first_numeric_row, parse_number
from mmskel_plugin.formats.joints import split_words

_SCORE_NAMES = "score visibility visible vis v s confidence conf c likelihood probability prob p"
_CHANNELS = {"x": "x", "y": "y", "z": "z"} | dict.fromkeys(_SCORE_NAMES.split(), "score")
_ROLES = {
    "frame": "frame frames framecount timestep",
    "time": "time timestamp t ts elapsed elapsedtime frametime relativetime",
    "person": "person track tracking tracker body player skeleton instance individual",
    "subject": "subject participant performer signer",
    "joint": "joint jointtype landmark keypoint kp kpt point bodypart part lm",
    "part": "type landmarktype",
    "clip": "clip video sequence seq file filename path videopath sample recording trial take "
    "repetition rep",
    "label": "label class action activity category gesture sign exercise movement posture target "
    "classlabel actionlabel",
    "split": "split subset partition",
}
_ROLE_BY_WORD = {word: role for role, names in _ROLES.items() for word in names.split()}
SECONDS_BY_UNIT = {
    unit: seconds
    for seconds, units in {
        1.0: "s sec secs seconds",
        1e-3: "ms msec millis milliseconds",
        1e-6: "us usec microseconds",
        1e-9: "ns nanoseconds",
    }.items()
    for unit in units.split()
}
_ROLE_SUFFIXES = {"id", "idx", "index", "no", "nr", "num", "number", "name", *SECONDS_BY_UNIT}
_LENGTH_UNITS = {"m", "mm", "cm", "px"}
_POSITION_WORDS = {"position", "pos"}
_NON_POSITION_WORDS = set(
    "box bbox orientation ori rotation rot quaternion quat velocity vel acceleration".split()  # noqa: SIM905
)
_ALTERNATIVE_SPACES = {"world", "color", "colour", "depth"}  # used only if there is no other
_BOX_CORNERS = {"1", "2", "min", "max"}  # of x1, y1, x2, y2 or x_min, ..., beside named joints
_PERSON_PREFIXES = {"person", "body", "player", "skeleton", "p"}

Joints = dict[str, dict[str, int]]  # joint name: channel: column index


@dataclass
class Columns:
    first_row: int
    titles: Sequence[str]
    people: list[Joints] = field(default_factory=list)  # several if they are side by side
    roles: dict[str, list[int]] = field(default_factory=dict)  # by a key of _ROLES
    unnamed: list[int] = field(default_factory=list)  # numeric columns, if no joint is named

    @property
    def is_long(self) -> bool:
        return bool(self.people) and len(self.people[0]) == 1

    def list_value_columns(self) -> list[int]:
        return self.unnamed or [
            column
            for joints in self.people
            for channels in joints.values()
            for column in channels.values()
        ]


def find_columns(head_rows: Sequence[Sequence[str]]) -> Columns:
    for row_index, row in enumerate(head_rows):
        titles = tuple(row)
        person_names: tuple[str, ...] = ()
        if row_index and sum(cell.strip().lower() == "x" for cell in row) > 1:
            titles, person_names = _merge_header_rows(head_rows[: row_index + 1])
        if (columns := _parse_header(titles, person_names, row_index + 1)).people:
            return columns
    return _find_unnamed_columns(head_rows)


def _merge_header_rows(rows: Sequence[Sequence[str]]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Join a row of channels with the row of joint names above it, whose cells may span several
    columns. Return the titles, and each column's individual if DeepLabCut names them."""
    names = ["" if name.startswith("Unnamed:") else name.strip() for name in rows[-2]]
    pairs = list(zip_longest(names, map(str.strip, rows[-1]), fillvalue=""))
    spanned_names: Iterator[str] = accumulate(
        (name for name, _ in pairs), lambda left, name: name or left
    )
    titles = [
        f"{spanned_name} {cell}" if cell.lower() in _CHANNELS else cell or name
        for spanned_name, (name, cell) in zip(spanned_names, pairs, strict=True)
    ]
    if titles[0].lower() == "coords":  # DeepLabCut's index
        titles[0] = "frame"
    has_individuals = len(rows) > 2 and rows[-3][0].strip().lower() == "individuals"
    return tuple(titles), tuple(rows[-3]) if has_individuals else ()


@lru_cache(maxsize=32)  # the files of a data set share their header
def _parse_header(
    titles: tuple[str, ...], person_names: tuple[str, ...], first_row: int
) -> Columns:
    columns = Columns(first_row, titles)
    coordinates = []
    for column, title in enumerate(titles):
        words = split_words(title)
        if len(words) > 1 and words[-1] in _LENGTH_UNITS:
            words.pop()
        if not words or _NON_POSITION_WORDS.intersection(words):
            continue
        if role := _find_role(words):
            group = columns.roles.setdefault(role, [])
            group.insert(0 if (role, words[-1]) == ("label", "name") else len(group), column)
        elif (index := _find_channel_index(words)) is not None:
            coordinates.append((column, _CHANNELS[words.pop(index)], words))
    primary = [item for item in coordinates if _ALTERNATIVE_SPACES.isdisjoint(item[2])]
    if any(channel == "x" for _, channel, _ in primary):
        coordinates = primary

    joints_by_person: dict[str, Joints] = {}
    name_by_letters: dict[str, str] = {}  # "Rwrist" and "RWrist" are one joint
    for column, channel, words in coordinates:
        words = [word for word in words if word not in _POSITION_WORDS | _ALTERNATIVE_SPACES]
        person = person_names[column] if column < len(person_names) else ""
        if len(words) > 2 and words[0] in _PERSON_PREFIXES and words[1].isdecimal():
            person, words = words[1], words[2:]
        name = name_by_letters.setdefault("".join(words), " ".join(words))
        channels = joints_by_person.setdefault(person, {}).setdefault(name, {})
        if channels.setdefault(channel, column) != column and channel != "score":
            raise ValueError(f"it has two columns for {titles[column]!r}")
    people = [_select_joints(joints) for joints in joints_by_person.values()]
    joint_names = max(people, key=len, default={}).keys()
    columns.people = [joints for joints in people if joints and joints.keys() == joint_names]
    if columns.is_long and "joint" not in columns.roles:
        id_titles = (["id"], ["name"], ["index"])
        id_columns = [
            column for column, title in enumerate(titles) if split_words(title) in id_titles
        ]
        if not id_columns:
            raise ValueError('it has one x and one y column, but no "joint" column')
        columns.roles["joint"] = id_columns
    if not columns.is_long:
        columns.roles.pop("joint", None)
        columns.roles.pop("part", None)
        bare_columns = {channel: column for column, channel, words in coordinates if not words}
        if "y" in bare_columns and "x" not in bare_columns:  # scikit-learn's X and y
            columns.roles.setdefault("label", [bare_columns["y"]])
    return columns


def _find_role(words: list[str]) -> str | None:
    if words in (["pose"], ["pose", "name"]):
        return "label"
    if len(words) == 1 and words[0] in SECONDS_BY_UNIT and words != ["s"]:
        return "time"
    stem_words = [word for word in words if word not in _ROLE_SUFFIXES]
    if {_ROLE_BY_WORD.get(word) for word in stem_words} == {"label"}:  # such as "activity label"
        return "label"
    return _ROLE_BY_WORD.get("".join(stem_words))


def _find_channel_index(words: list[str]) -> int | None:
    """Return the index of the channel in a title: nose_x, x_nose, pos_x_nose or left_x12."""
    if len(words) > 2 and words[0] in _POSITION_WORDS and words[1] in _CHANNELS:
        return 1
    indices = (-1, 0, -2) if len(words) > 2 and words[-1].isdecimal() else (-1, 0)
    return next((index for index in indices if words[index] in _CHANNELS), None)


def _select_joints(joints: Joints) -> Joints:
    if not any({"x", "y"} <= channels.keys() for channels in joints.values()):
        return {}  # a title that happens to end in x
    joints = {name: channels for name, channels in joints.items() if {"x", "y"} & channels.keys()}
    if len(joints) > 1:
        joints.pop("", None)  # bare x and y columns are the person's position
    if len(joints) > 4 and "3" not in joints:
        return {name: channels for name, channels in joints.items() if name not in _BOX_CORNERS}
    return joints


def _find_unnamed_columns(head_rows: Sequence[Sequence[str]]) -> Columns:
    """Handle a table with no header, or one that names no x and y, such as pandas' 0, 1, 2, ..."""
    first_row = find_first_numeric_row(head_rows)
    row = head_rows[first_row]
    numbers = list(map(parse_number, row))
    integers = {
        column: number
        for column, number in enumerate(numbers)
        if number is not None and number.is_integer()
    }
    if 2 * len(integers) > len(row) and {b - a for a, b in pairwise(integers.values())} == {1}:
        roles = _parse_header(tuple(row), (), first_row + 1).roles
        return Columns(first_row + 1, row, roles=roles, unnamed=list(integers))
    column_count = count_columns(head_rows[first_row:])
    numeric_columns = [
        column for column, number in enumerate(numbers[:column_count]) if number is not None
    ]
    if first_row and count_columns([header := head_rows[first_row - 1]]) == column_count:
        roles = _parse_header(tuple(header), (), first_row).roles
        role_columns = {column for group in roles.values() for column in group}
        if 2 * len(role_columns) < len(numeric_columns):
            value_columns = [column for column in numeric_columns if column not in role_columns]
            return Columns(first_row, header, roles=roles, unnamed=value_columns)
    titles = [f"column {column + 1}" for column in range(column_count)]
    return Columns(first_row, titles, unnamed=numeric_columns)
