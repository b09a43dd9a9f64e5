"""Memory-mapping the arrays of .npy and .npz files. Nothing here unpickles."""

import io
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np

from mmskel_plugin.errors import check_limit
from mmskel_plugin.formats.text import cache_last_file

MAX_COMPRESSED_BYTES = 2**31  # after decompression; a compressed array cannot be mapped
MAX_UNMAPPED_BYTES = 2**18  # reading a small file is faster than mapping it
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


@contextmanager
def _wrap_header_errors() -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        SyntaxError,
        EOFError,
        RuntimeError,  # an encrypted archive, or an unknown compression method
        tokenize.TokenError,
        struct.error,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"it is truncated, or is not a plain array ({error})") from error


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the order is Fortran's, and the dtype. Leave `file` at the data."""
    with _wrap_header_errors():
        if np.lib.format.read_magic(file) == (1, 0):
            length = file.read(2)
            return _parse_header(length + file.read(int.from_bytes(length, "little")))
        return np.lib.format.read_array_header_2_0(file)


@lru_cache(maxsize=1024)  # parsing takes longer than reading a clip, and shapes recur
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


def map_array(path: Path) -> np.ndarray:
    """Return a .npy file's read-only array. Its header cannot force a large allocation."""
    if path.stat().st_size <= MAX_UNMAPPED_BYTES:
        file = io.BytesIO(path.read_bytes())
        shape, is_fortran_order, dtype = read_header(file)
        with _wrap_header_errors():
            array = np.frombuffer(file.read(), dtype)[: math.prod(shape)]
            return array.reshape(shape, order="F" if is_fortran_order else "C")
    with _wrap_header_errors():
        return np.asarray(np.lib.format.open_memmap(path, "r"))


@cache_last_file
def map_archive(path: Path) -> dict[str, np.ndarray | None]:
    """Return the arrays of a .npz file by name, with None for an array of objects."""
    arrays: dict[str, np.ndarray | None] = {}
    with _wrap_header_errors():
        archive = zipfile.ZipFile(path)
    with archive, path.open("rb") as file:
        size = sum(member.file_size for member in archive.infolist() if member.compress_type)
        check_limit(path, "compressed bytes (save it with np.savez)", size, MAX_COMPRESSED_BYTES)
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with _wrap_header_errors(), archive.open(member) as content:
                shape, is_fortran_order, dtype = read_header(content)
                if dtype.hasobject:
                    arrays[name] = None
                    continue
                if member.compress_type:
                    data = np.frombuffer(content.read(), np.uint8)
                else:
                    file.seek(member.header_offset)
                    lengths = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
                    start = file.tell() + sum(lengths)
                    data = np.memmap(path, mode="r")[
                        start + content.tell() : start + member.file_size
                    ]
                array = np.asarray(data).view(dtype)
                arrays[name] = array.reshape(shape, order="F" if is_fortran_order else "C")
    return arrays
