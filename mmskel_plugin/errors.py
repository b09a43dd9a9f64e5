"""The exception for invalid input, the input size limits, and the checks that raise it."""

MAX_FRAMES = 1_200_000  # in a clip or recording: eleven hours at 30 frames a second
MAX_PEOPLE = 1_000  # in one frame
MAX_JOINTS = 1_000
MAX_CLASSES = 10_000
MAX_IMAGE_SIDE = 1_000_000  # pixels
MAX_VALUES = 250_000_000  # people x frames x joints x channels of one clip: 1 GB
MAX_TEXT_BYTES = 512 * 2**20  # of one text or JSON file


class InputError(ValueError):
    """Invalid input that the user can correct. The message names the file and the cause."""


def check_limit(source: object, quantity: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"{source}: {count:,} {quantity} exceeds the limit of {limit:,}")


def check_format_version(
    source: object, format_name: str, version: object, supported_version: int
) -> None:
    """Raise InputError unless `version`, read from `source`, is in [1, `supported_version`]."""
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{source}: {format_name} format must be an integer >= 1, got {version!r}")
    if version > supported_version:
        raise InputError(
            f"{source}: {format_name} format {version} is newer than this release supports "
            f"(up to {supported_version}); upgrade mmskel"
        )
