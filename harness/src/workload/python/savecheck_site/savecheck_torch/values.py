"""Values as short texts, which are equal only if the values are."""

from __future__ import annotations

import ctypes
import os
import random
import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

#: A tensor with more elements is given by its checksum, after a `#`.
MOST_SHOWN = 3
DEEPEST = 5


def local(tensor: Any) -> Any:
    """This rank's shard of a DTensor."""
    return getattr(tensor, "_local_tensor", tensor).detach()


def _checksum(tensor: Any) -> int:
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    # FSDP frees the memory of a tensor that keeps its shape.
    if tensor.numel() and not (tensor.data_ptr() and tensor.untyped_storage().nbytes()):
        raise ValueError("the tensor has no memory")
    tensor = tensor.cpu().resolve_conj().resolve_neg().contiguous()
    memory = (ctypes.c_char * (tensor.numel() * tensor.element_size())).from_address
    start = zlib.crc32(str(tuple(tensor.shape)).encode())
    return zlib.crc32(memory(tensor.data_ptr()), start) if tensor.numel() else start


def of_tensor(tensor: Any) -> str:
    # Shards cannot be compared between two numbers of ranks. Every rank comes here alike.
    is_gathered = "SAVECHECK_WHOLE_TENSORS" in os.environ and hasattr(tensor, "full_tensor")
    tensor = local(tensor.detach().full_tensor() if is_gathered else tensor)
    checksum = _checksum(tensor)
    if tensor.numel() > MOST_SHOWN or tensor.is_quantized or tensor.layout is not torch.strided:
        return f"#{checksum:08x}"
    form = "{:.9g}" if tensor.is_floating_point() and tensor.element_size() < 8 else "{!r}"
    numbers = [form.format(number) for number in tensor.flatten().tolist()]
    return numbers[0] if len(numbers) == 1 else f"[{', '.join(numbers)}]"


def of_setting(value: Any) -> str | None:
    """A schedule that is computed anew may differ in its last digits."""
    if isinstance(value, (tuple, list)):
        parts = [of_setting(part) for part in value]
        return None if None in parts else f"({', '.join(map(str, parts))})"
    is_one = isinstance(value, torch.Tensor) and value.numel() == 1
    is_number = is_one or (isinstance(value, (int, float)) and not isinstance(value, bool))
    return f"{float(value):.7g}" if is_number else None


def leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    """The tensors, arrays and plain values in a batch, an output or an optimizer's state."""
    inside: Any = ()
    if isinstance(value, (torch.Tensor, int, float, str, bytes)) or _is_an_array(value):
        yield value
    elif isinstance(value, Mapping):
        inside = [value[key] for key in sorted(value, key=str)]
    elif isinstance(value, (list, tuple)):
        inside = value
    elif depth < DEEPEST and not callable(value):
        # An object of the job's own may also hold a time or an id.
        attributes = leaves(getattr(value, "__dict__", None) or (), depth + 1)
        yield from (leaf for leaf in attributes if isinstance(leaf, torch.Tensor))
    for each in inside if depth < DEEPEST else ():
        yield from leaves(each, depth + 1)


def _is_an_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic))


def of_leaves(values: list[Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return of_tensor(value)
        if _is_an_array(value) and value.ndim:
            return "" if value.dtype.hasobject else f"#{zlib.crc32(value.tobytes()):08x}"
        return repr(value if isinstance(value, (str, bytes)) else float(value)).removesuffix(".0")

    texts = [text(value) for value in values]
    if len(texts) == 1 and len(texts[0]) < 60:
        return texts[0]
    return f"#{zlib.crc32(ascii(texts).encode()):08x}"


def generators() -> dict[str, int]:
    """The state of each global generator. None of them is started or advanced by this."""
    states = {"python": hash(random.getstate()[1]) % 2**32}
    states["torch"] = _checksum(torch.get_rng_state())
    if numpy_random := sys.modules.get("numpy.random"):
        state = numpy_random.get_state(legacy=False)["state"]
        states["numpy"] = zlib.crc32(of_leaves(list(leaves(state))).encode())
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        states["cuda"] = _checksum(torch.cuda.get_rng_state())
    return states
