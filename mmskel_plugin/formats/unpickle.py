"""The restricted unpickler: loads plain data, NumPy arrays and tensors without executing code.

No global that the pickle names is imported or called: each permitted name maps to a substitute in
this module. The file is memory-mapped, and large arrays are read only on access.
"""

import copy
import io
import math
import mmap
import pickle
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmskel_plugin.errors import InputError
from mmskel_plugin.formats.text import wrap_parse_errors

MAX_EAGER_BYTES = 1024  # longer strings and byte strings are read on access


@dataclass(frozen=True, slots=True)
class _ByteRange:
    buffer: mmap.mmap | bytes
    start: int
    size: int
    is_text: bool

    def load(self) -> bytes | str:
        content = self.buffer[self.start : self.start + self.size]
        return content.decode(errors="surrogatepass") if self.is_text else content

    def __deepcopy__(self, memo: dict[int, Any]) -> bytes | str:
        return self.load()


def _load_bytes(content: Any) -> bytes:
    content = content.load() if isinstance(content, _ByteRange) else content
    if not isinstance(content, str | bytes):
        raise TypeError("an array's content is not bytes")
    # Protocol 2, which MMAction2 writes, encodes bytes as Latin-1 text.
    return content.encode("latin-1") if isinstance(content, str) else content


class _Dtype:
    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"[biufSUO]\d{1,4}", code):
            raise ValueError(f"it has an array of type {code!r}, which is not numbers or text")
        self.dtype = np.dtype(code)

    def set_state(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class StoredArray:
    """An array whose data is read from the file on access."""

    __slots__ = ("_axes", "_content", "_order", "_stored_shape", "dtype", "shape")

    def set_state(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran_order, content = state[-4:]
        self.set_buffer(content, dtype, shape, "F" if is_fortran_order else "C")

    def set_buffer(
        self, content: Any, dtype: _Dtype, shape: Any, order: str, axes: Any = None
    ) -> StoredArray:
        self._content, self._order, self._axes = content, "F" if order == "F" else "C", axes
        self._stored_shape = tuple(map(int, shape))
        self.shape = (
            tuple(self._stored_shape[axis] for axis in axes) if axes else self._stored_shape
        )
        self.dtype: np.dtype = dtype.dtype
        if self.dtype.kind != "O":
            size = content.size if isinstance(content, _ByteRange) else len(content)
            expected_size = math.prod(self.shape) * self.dtype.itemsize
            max_size = (
                2 * expected_size
                if isinstance(content, _ByteRange) and content.is_text
                else expected_size
            )
            if min(self.shape, default=0) < 0 or not expected_size <= size <= max_size:
                raise ValueError(f"an array of shape {self.shape} has {size:,} bytes")
        return self

    def load(self) -> np.ndarray:
        flat = np.frombuffer(_load_bytes(self._content), self.dtype)
        return flat.reshape(self._stored_shape, order=self._order).transpose(  # type: ignore[call-overload]
            self._axes or range(len(self.shape))
        )

    def tolist(self) -> Any:
        return list(self._content) if self.dtype.kind == "O" else self.load().tolist()

    def __deepcopy__(self, memo: dict[int, Any]) -> np.ndarray:
        if self.dtype.kind != "O":
            return self.load().copy()
        return np.fromiter(copy.deepcopy(self._content, memo), object).reshape(self.shape)


def load_nested_values(value: Any) -> Any:
    """Return a deep copy of `value` with every array and long string read from the file."""
    return copy.deepcopy(value)  # handles shared references and cycles


def load_value(value: Any) -> Any:
    """Load a deferred string, or a StoredArray as a list; return other values unchanged."""
    if isinstance(value, _ByteRange):
        return value.load()
    return value.tolist() if isinstance(value, StoredArray) else value


def _load_storage(content: Any) -> np.ndarray:
    """Substitute for `torch.storage._load_from_bytes`.

    A storage is five pickles (magic number, protocol version, system information, descriptor,
    keys), an int64 element count and the little-endian elements.
    """
    buffer = _load_bytes(content)
    unpickler = _StorageUnpickler(buffer)
    magic_number, _, _, descriptor, _ = (unpickler.load() for _ in range(5))
    if magic_number != _TORCH_MAGIC_NUMBER or descriptor[1] not in _STORAGE_DTYPES.values():
        raise pickle.UnpicklingError("invalid tensor storage header")
    (element_count,) = struct.unpack("<Q", unpickler.file.read(8))
    return np.frombuffer(buffer, descriptor[1], element_count, unpickler.file.tell())


def _rebuild_tensor(
    storage: np.ndarray, offset: int, shape: Any, strides: Any, *autograd_state: object
) -> np.ndarray:
    """Substitute for `torch._utils._rebuild_tensor_v2`: a read-only view of `storage`."""
    last_index = offset + sum(
        (axis - 1) * stride for axis, stride in zip(shape, strides, strict=True)
    )
    if min((offset, *shape, *strides)) < 0 or (
        0 not in shape and max(last_index + 1, math.prod(shape)) > len(storage)
    ):
        raise ValueError(f"a tensor of shape {shape} exceeds its {len(storage):,}-element storage")
    byte_strides = [stride * storage.itemsize for stride in strides]
    return np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, byte_strides)


_TORCH_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "torch.HalfStorage": "<f2",
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
    "torch.BoolStorage": "?",
    "torch.ByteStorage": "u1",
    "torch.CharStorage": "i1",
    "torch.ShortStorage": "<i2",
    "torch.IntStorage": "<i4",
    "torch.LongStorage": "<i8",
}
_SUBSTITUTES: dict[str, Any] = {
    **_STORAGE_DTYPES,
    "torch.storage._load_from_bytes": _load_storage,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "numpy.ndarray": None,  # only ever an argument of _reconstruct
    "numpy.dtype": lambda *args: _Dtype(*args),
    "numpy.core.multiarray._reconstruct": lambda *args: StoredArray(),
    "numpy.core.multiarray.scalar": lambda dtype, content: np.frombuffer(
        _load_bytes(content), dtype.dtype
    ).item(),
    "numpy.core.numeric._frombuffer": lambda *args: StoredArray().set_buffer(*args),
    "_codecs.encode": lambda text, encoding: text,
    "builtins.bytes": lambda: b"",
    "builtins.list": None,  # only ever the factory of a defaultdict
    "builtins.set": lambda items=(): list(items),
    "collections.OrderedDict": lambda items=(): dict(items),
    "collections.defaultdict": lambda factory=None: {},
}


def _make_range_loader(length_format: str, is_text: bool) -> Callable[[Any], None]:
    length_struct = struct.Struct(length_format)

    def load_range(self: Any) -> None:
        (size,) = length_struct.unpack(self.file.read(length_struct.size))
        byte_range = _ByteRange(self.buffer, self.file.tell(), size, is_text)
        if byte_range.start + size > len(self.buffer):
            raise EOFError
        self.file.seek(size, 1)
        self.append(byte_range if size > MAX_EAGER_BYTES else byte_range.load())

    return load_range


def _load_build(self: Any) -> None:
    state = self.stack.pop()
    if not isinstance(self.stack[-1], _Dtype | StoredArray):
        raise pickle.UnpicklingError("it sets the state of something that is not an array")
    self.stack[-1].set_state(state)


class _Unpickler(pickle._Unpickler):
    # The pure-Python unpickler, because the C one cannot defer reading bytes.
    dispatch = pickle._Unpickler.dispatch | {
        pickle.BINUNICODE[0]: _make_range_loader("<I", True),
        pickle.BINUNICODE8[0]: _make_range_loader("<Q", True),
        pickle.BINBYTES[0]: _make_range_loader("<I", False),
        pickle.BINBYTES8[0]: _make_range_loader("<Q", False),
        pickle.BYTEARRAY8[0]: _make_range_loader("<Q", False),
        pickle.FRAME[0]: lambda self: self.file.read(8),  # frames are only a prefetch hint
        pickle.READONLY_BUFFER[0]: lambda self: None,
        pickle.BUILD[0]: _load_build,
    }

    def __init__(self, buffer: mmap.mmap | bytes) -> None:
        self.buffer = buffer
        self.file = io.BytesIO(buffer) if isinstance(buffer, bytes) else buffer
        super().__init__(self.file, encoding="latin-1")

    def find_class(self, module: str, name: str) -> Any:
        qualified_name = f"{module}.{name}".replace("._core.", ".core.").replace(
            "__builtin__", "builtins"
        )
        if qualified_name not in _SUBSTITUTES:
            raise _ForbiddenGlobalError(f"{module}.{name}")
        return _SUBSTITUTES[qualified_name]


class _StorageUnpickler(_Unpickler):
    def persistent_load(self, descriptor: Any) -> Any:
        return descriptor  # ("storage", dtype, key, device, element count, view metadata)


class _ForbiddenGlobalError(Exception):
    """The pickle names a global that has no substitute."""


def load_pickle(path: Path, offset: int = 0) -> Any:
    """Return the content, with a StoredArray for each array and an ndarray for each tensor."""
    with wrap_parse_errors(path, "a pickle"), path.open("rb") as file:
        if not path.stat().st_size:
            raise InputError(f"{path}: the file is empty")
        try:
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            buffer.seek(offset)
            return _Unpickler(buffer).load()
        except _ForbiddenGlobalError as error:
            raise InputError(
                f"{path}: rejected, because loading it would run code ({error}); a data pickle "
                "may contain only plain values, NumPy arrays and tensors"
            ) from error
        except (EOFError, LookupError, struct.error, pickle.UnpicklingError) as error:
            raise InputError(f"{path}: it is truncated, or is not a pickle") from error
