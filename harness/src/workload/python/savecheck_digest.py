"""Describes a nested state as one line for each leaf: its key, type, bits and runs of zeros."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator, Mapping
from json.encoder import encode_basestring_ascii as quoted

TYPE_CHECKING = False  # Importing `typing` would slow every fresh process.
if TYPE_CHECKING:
    from typing import Any

ZERO_RUN = bytes(16)
SLICE = 1 << 24
SCALARS = frozenset({int, float, str, bytes, bool, type(None)})


class Undigestible(TypeError):
    """A value of a type whose contents savecheck cannot see."""


def describe(value: object, strict: bool) -> bytes:
    """An unknown type is an error if `strict`; otherwise it matches no reference."""
    return "".join(sorted(_lines("", value, strict))).encode()


def _lines(key: str, value: object, strict: bool) -> Iterator[str]:
    children = None if type(value) in SCALARS else _children(value)
    if children:
        for name, child in children:
            yield from _lines(f"{key}[{name!r}]", child, strict)
        return
    leaf = _leaf(value) if children is None else (_container_name(value), memoryview(b""))
    if leaf is None:
        if strict:
            raise Undigestible(
                f"state(){key} is a {type(value).__name__}, which savecheck cannot compare. Return"
                " dicts, lists, numbers, strings, bytes, arrays and tensors, as state_dict() does"
            )
        leaf = type(value).__name__, memoryview(b"")
    kind, bits = leaf
    zeros = sum(bytes(bits[at : at + SLICE]).count(ZERO_RUN) for at in range(0, len(bits), SLICE))
    blank = len(bits) < len(ZERO_RUN) and not any(bits)
    digest = hashlib.sha256(bits).hexdigest()[:32]
    yield f'[{quoted(key)}, {quoted(kind)}, "{digest}", {zeros + blank}]\n'


def _container_name(value: object) -> str:
    return "empty list" if isinstance(value, (list, tuple)) else "empty dict"


def _children(value: object) -> list[tuple[object, object]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    # Most formats give a tuple back as a list.
    if isinstance(value, (list, tuple)):
        return list(enumerate(value))
    if isinstance(value, (set, frozenset)):
        return [(item, "member") for item in value]
    dataclasses = sys.modules.get("dataclasses")
    if dataclasses and dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def _leaf(value: Any) -> tuple[str, memoryview] | None:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return "bytes", memoryview(bytes(value))
    if isinstance(value, str):
        return "str", memoryview(value.encode(errors="surrogatepass"))
    # A library is looked up, never imported: a value can only be of one that is loaded.
    array, torch, numpy = map(sys.modules.get, ("array", "torch", "numpy"))
    if array is not None and isinstance(value, array.array):
        return f"array({value.typecode})", memoryview(value.tobytes())
    if torch is not None and isinstance(value, torch.Tensor):
        return _tensor(value)
    if numpy is not None and hasattr(value, "__array__"):
        found = numpy.asarray(value)
        if found.dtype.hasobject:
            return None
        native = numpy.ascontiguousarray(found, found.dtype.newbyteorder("="))
        return f"{found.dtype.name}{list(found.shape)}", memoryview(native.reshape(-1).view("u1"))
    if isinstance(value, int) and not isinstance(value, bool):
        return "int", memoryview(value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
    if value is None or isinstance(value, (bool, float, complex)):
        return type(value).__name__, memoryview(repr(value).encode())
    return None


def _tensor(tensor: Any) -> tuple[str, memoryview]:
    import ctypes

    kind = f"{str(tensor.dtype).split('.')[-1]}{list(tensor.shape)}"
    plain = tensor.detach().cpu()
    plain = plain.dequantize() if plain.is_quantized else plain.to_dense()
    plain = plain.resolve_conj().resolve_neg().contiguous()
    size = plain.numel() * plain.element_size()
    if size == 0:
        return kind, memoryview(b"")
    # Through its address, since numpy may be missing and lacks bfloat16.
    bits: Any = (ctypes.c_ubyte * size).from_address(plain.data_ptr())
    bits.owner = plain
    return kind, memoryview(bits).cast("B")
