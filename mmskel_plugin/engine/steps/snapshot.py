"""Detecting changes to the Python state of a model, which a captured graph would ignore."""

import inspect
import pickle
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from random import Random
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from mmengine.config import Config
from torch import Generator, Tensor, nn

from mmskel_plugin.models.folding import HOOK_TABLES, has_hook

type Reader = Callable[[], Iterable[object]]

LIBRARIES = {"torch", "numpy", "mmengine", "mmcv", "mmaction", "mmskel_plugin"}
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")
_RECORD_TYPES = (SimpleNamespace, Namespace, Config, nn.Module)
_BASE_ATTRIBUTES = vars(nn.Module()).keys()


class ModelSnapshot:
    """Covers attributes, modes, hooks and storage, and the variables that a user's code names."""

    def __init__(self, model: nn.Module) -> None:
        modules, self.parameters = list(model.modules()), list(model.parameters())
        tables = [getattr(m, name) for m in modules for name in (*_MODULE_TABLES, *HOOK_TABLES)]
        self.tables = [*map(vars, modules), *filter(None, tables)]
        self.empty_tables = [table for table in tables if not table]
        values = [v for m in modules for k, v in vars(m).items() if k not in _BASE_ATTRIBUTES]
        values += map(type, modules)
        # A graph reads parameters and buffers in place, so their values may change.
        excluded = chain(modules, self.parameters, model.buffers())
        self.readers = list(_find_readers(values, set(map(id, excluded))))
        self.tensors = [value for value in values if isinstance(value, Tensor)]
        self.state = self._read_state()

    def _read_state(self) -> list[object]:
        state: list[object] = list(chain.from_iterable(map(dict.values, self.tables)))
        state += chain.from_iterable(read() for read in self.readers)
        return state + [(p.data_ptr(), p.requires_grad, has_hook(p)) for p in self.parameters]

    def is_current(self) -> bool:
        try:
            return not any(self.empty_tables) and self._read_state() == self.state
        except RuntimeError, ValueError:  # a tensor or an array was replaced by another
            return False


def _find_readers(values: list[object], visited: set[int]) -> Iterator[Reader]:
    """A reader of each mutable object that `values` refer to. `values` gets those objects too."""
    for value in values:
        if id(value) not in visited and (read := _create_reader(value)):
            visited.add(id(value))
            values += read()
            yield read


def _create_reader(value: Any) -> Reader | None:
    match value:
        case Mapping():
            return value.values
        case list() | tuple() | set() | deque():
            return value.__iter__
        case Tensor() if not value.is_inference():
            return lambda: [value._version]
        case np.ndarray():
            return lambda: [value.tobytes()]
        case Random() | Generator() | np.random.Generator() | np.random.RandomState():
            return lambda: [_get_random_state(value)]
        case partial():
            return lambda: [value.func, value.args, value.keywords]
        case property():
            return lambda: [value.fget]
        case FunctionType() if _is_user_code(value.__globals__.get("__name__")):
            return _create_variable_reader(value)
        case FunctionType() | staticmethod() | classmethod() if hasattr(value, "__wrapped__"):
            return lambda: [value.__wrapped__]
        case type() if _is_user_code(value.__module__):
            return lambda: [*_get_attributes(value), *value.__bases__]
        case _ if inspect.ismethod(value):
            return lambda: [value.__func__, value.__self__]
        case _ if isinstance(value, _RECORD_TYPES) or _is_user_code(type(value).__module__):
            slots = [
                name for name, _ in inspect.getmembers(type(value), inspect.ismemberdescriptor)
            ]
            return lambda: [
                *_get_attributes(value),
                *(getattr(value, name, None) for name in slots if not name.startswith("__")),
                type(value),
            ]
    return None


def _get_random_state(generator: Any) -> bytes:
    is_torch = isinstance(generator, Generator)
    return pickle.dumps(generator.get_state().numpy() if is_torch else generator)


def _create_variable_reader(function: FunctionType) -> Reader:
    """Reads the closure, and the names in the code as globals of its module or an imported one."""
    names, scopes = set(_list_names(function.__code__)), [function.__globals__]
    for scope in scopes:
        for value in map(scope.get, names):
            is_user_module = isinstance(value, ModuleType) and _is_user_code(value.__name__)
            if is_user_module and not any(vars(value) is other for other in scopes):
                scopes.append(vars(value))
    variables = [(scope, name) for scope in scopes for name in names if name in scope]
    return lambda: [
        *(scope.get(name) for scope, name in variables),
        *(cell.cell_contents for cell in function.__closure__ or () if cell != CellType()),
    ]


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _get_attributes(value: object) -> list[object]:
    """Without the special names, which `copy` and `pickle` add to as caches."""
    items = getattr(value, "__dict__", {}).items()
    return [item for name, item in items if name == "__call__" or not name.startswith("__")]


def _is_user_code(module_name: str | None) -> bool:
    package = str(module_name).partition(".")[0]
    return package not in LIBRARIES and package not in sys.stdlib_module_names
