"""Finds a file that is shorter than it says, as npy, safetensors and zip files do.

A writer can lose its tail without raising: `numpy.save` ignores an error on its last buffer. A
checksum would then vouch for the short file.
"""

from __future__ import annotations

import ast
import json
import math
import os
import re
from pathlib import Path
from typing import Any, BinaryIO

_NPY, _ZIP, _ZIP_END = b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06"
_ZIP_END_SIZE, _LONGEST_ZIP_COMMENT = 22, 0xFFFF
# Neither numpy nor safetensors reads a header that is longer.
_LONGEST_HEADER = 100_000_000
_NEVER_EMPTY = (".npy", ".npz", ".safetensors", ".zip")
_WHOLE = (*_NEVER_EMPTY, ".pt", ".pth", ".ckpt", ".keras")


def why_cut(path: Path) -> str | None:
    """The first bytes tell the format. `None` for a whole file, and for any other format."""
    if path.suffix not in _WHOLE and re.search("[0-9]", path.name):
        return None  # Such as `model.pt.000`: it may be the first piece of a file that was split.
    with path.open("rb") as file:
        size, head = os.fstat(file.fileno()).st_size, file.read(10)
        if not head:
            return "it is empty" if path.suffix in _NEVER_EMPTY else None
        if head.startswith(_ZIP):
            return None if _has_zip_end(file, size) else "its zip archive has no end"
        if head.startswith(_NPY):
            stated = _npy_size(file, size)
        elif head[8:] == b'{"':
            stated = _safetensors_size(file, size)
        else:
            return None
    return f"{size} bytes, and its header says {stated}" if size < stated else None


def _has_zip_end(file: BinaryIO, size: int) -> bool:
    file.seek(max(0, size - _ZIP_END_SIZE - _LONGEST_ZIP_COMMENT))
    tail = file.read()
    ends = (found.start() + _ZIP_END_SIZE for found in re.finditer(_ZIP_END, tail))
    return any(end + int.from_bytes(tail[end - 2 : end], "little") <= len(tail) for end in ends)


def _npy_size(file: BinaryIO, size: int) -> int:
    """Several arrays may follow one another. It stops at one that does not state its length."""
    end = file.seek(0)
    while file.read(len(_NPY)) == _NPY:
        width = 2 if file.read(2)[:1] == b"\x01" else 4
        length = int.from_bytes(file.read(width), "little")
        end += len(_NPY) + 2 + width + length
        if end > size or length > _LONGEST_HEADER:
            break
        text = file.read(length)
        try:
            header = ast.literal_eval(text.decode("latin-1"))
            end += _item_size(header["descr"]) * _count(header["shape"])
        except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError):
            break
        file.seek(min(end, size))
    return end


def _count(shape: Any) -> int:
    return math.prod(abs(length) for length in map(int, shape))


def _item_size(dtype: Any) -> int:
    if not isinstance(dtype, str):
        return sum(_item_size(kind) * _count(*shape or [()]) for _, kind, *shape in dtype)
    simple = re.match(r"[<>|=]?([biufcmMSUV])([0-9]+)", dtype)
    if not simple:
        raise ValueError("objects are pickled")
    return int(simple[2]) * (4 if simple[1] == "U" else 1)


def _safetensors_size(file: BinaryIO, size: int) -> int:
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > _LONGEST_HEADER:
        return 0
    if 8 + length > size:
        return 8 + length
    text = file.read(length)
    try:
        tensors = (each for name, each in json.loads(text).items() if name != "__metadata__")
        return 8 + length + max(int(tensor["data_offsets"][1]) for tensor in tensors)
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError):
        return 0
