"""A digest of the source code that a config runs."""

import ast
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import mmaction.registry
from mmengine.registry import Registry

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_TRAINING_PACKAGES = ("datasets", "engine", "models")
_FRAMEWORK_PACKAGES = ("mmaction", "mmcv", "mmengine", "mmskel_plugin", "torch")
_LIBRARY_DIRECTORIES = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]


def compute_code_digest(settings: dict[str, Any]) -> str:
    """Hash our training code, and the user's modules that `settings` names, with their imports.

    Comments, formatting and the files' locations do not count.
    """
    paths = {
        path for name in _TRAINING_PACKAGES for path in (_PACKAGE_DIRECTORY / name).rglob("*.py")
    }
    imports = (settings.get("custom_imports") or {}).get("imports") or []
    modules = [
        sys.modules.get(name) for name in ([imports] if isinstance(imports, str) else imports)
    ]
    for component in _iterate_components(settings):
        modules += map(inspect.getmodule, getattr(component, "__mro__", [component]))
    paths |= _find_user_sources(modules)
    digests = sorted(_hash_source(path, path.stat().st_mtime_ns) for path in paths)
    return hashlib.sha256(repr([digests, version("mmaction2")]).encode()).hexdigest()


def _iterate_components(settings: Any) -> Iterator[Any]:
    """Yield the classes and functions that the `type` keys of `settings` refer to."""
    if isinstance(settings, dict):
        name = settings.get("type")
        if isinstance(name, str):
            for registry in vars(mmaction.registry).values():
                if isinstance(registry, Registry):
                    registered = registry.root.module_dict | registry.module_dict
                    yield from filter(None, [registered.get(name.rpartition(".")[2])])
        elif name is not None:
            yield name
        settings = list(settings.values())
    if isinstance(settings, list | tuple):
        for value in settings:
            yield from _iterate_components(value)


def _find_user_sources(modules: list[ModuleType | None]) -> set[Path]:
    """Follow the modules' globals. Installed libraries count only if they define a component."""
    packages = {module.__name__.partition(".")[0] for module in filter(None, modules)}
    paths: set[Path] = set()
    while modules:
        module = modules.pop()
        file = getattr(module, "__file__", None) or ""
        if module is None or not file.endswith(".py") or Path(file) in paths:
            continue
        package = module.__name__.partition(".")[0]
        is_library = any(map(Path(file).is_relative_to, _LIBRARY_DIRECTORIES))
        if package in _FRAMEWORK_PACKAGES or (is_library and package not in packages):
            continue
        paths.add(Path(file))
        modules += map(inspect.getmodule, vars(module).values())
        # A constant does not know its module, so the import statements are followed too.
        imports = ast.walk(ast.parse(Path(file).read_bytes()))
        modules += (
            sys.modules.get(_resolve_import(node, module))
            for node in imports
            if isinstance(node, ast.ImportFrom)
        )
    return paths


def _resolve_import(node: ast.ImportFrom, module: ModuleType) -> str:
    return resolve_name("." * node.level + (node.module or ""), module.__package__)


@cache
def _hash_source(path: Path, mtime_ns: int) -> str:
    return hashlib.sha256(ast.dump(ast.parse(path.read_bytes())).encode()).hexdigest()
