"""A package imports only from earlier layers, and the readers do not import PyTorch."""

import ast
from pathlib import Path

import pytest

import mmskel_plugin

PACKAGE = Path(mmskel_plugin.__file__).parent
LAYER_ORDER = [
    "skeleton",
    "video",
    "formats",
    "segmentation",
    "datasets",
    "conversion",
    "models",
    "engine",
    "evaluation",
    "inference",
    "cli",
]


def iterate_imports(directory):
    for file in (PACKAGE / directory).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((prefix + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize("directory", LAYER_ORDER)
def test_imports_follow_layer_order(directory):
    imported = {parts[1] for parts in iterate_imports(directory) if parts[0] == "mmskel_plugin"}
    assert imported and not imported & set(LAYER_ORDER[LAYER_ORDER.index(directory) + 1 :])


@pytest.mark.parametrize(
    "directory", ["skeleton", "video", "formats", "segmentation", "conversion"]
)
def test_readers_do_not_import_framework(directory):
    imported = {part for parts in iterate_imports(directory) for part in parts[:2]}
    assert "numpy" in imported and not imported & {
        "torch",
        "mmengine",
        "mmaction",
        "mmcv",
        "compat",
    }
