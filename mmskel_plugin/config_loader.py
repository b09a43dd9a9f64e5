"""Locating and loading built-in and user configs."""

from pathlib import Path
from typing import Any

from mmskel_plugin.errors import InputError

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent
# Inside the package in a wheel, beside it in a checkout.
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "configs"
    if (_PACKAGE_DIRECTORY / "configs").is_dir()
    else _PACKAGE_DIRECTORY.parent / "configs"
)


def config_path(name: str, directory: Path = CONFIG_DIRECTORY) -> str:
    """Return the path of a built-in config, such as "sargcn_ntu60_xview" or "_base_/runtime"."""
    path = directory / f"{name.removesuffix('.py')}.py"
    if not path.is_file():
        names = ", ".join(sorted(config.stem for config in directory.glob("*.py")))
        raise InputError(f"{name}: no such file. The built-in configs are: {names}")
    return str(path)


def load_config(name: str | Path, directory: Path = CONFIG_DIRECTORY) -> Any:
    """Load an MMEngine Config from a path or from the name of a built-in config."""
    from mmengine.config import Config

    path = str(name) if Path(name).is_file() else config_path(str(name), directory)
    try:
        return Config.fromfile(path)
    except Exception as error:  # a config is a program, and can raise anything
        raise InputError(f"{path}: {type(error).__name__}: {error}") from error
