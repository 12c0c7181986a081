"""Copies a state, so that training can go on while the copy is saved."""

from __future__ import annotations

import copy
import mmap
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

State = TypeVar("State")

_SMALLEST_LOCKED = 1 << 20
#: `cudaHostRegisterPortable`
_FOR_EVERY_GPU = 1


class Snapshots:
    """Keeps the last snapshot's buffers for the next: fresh memory costs more than the copy."""

    def __init__(self) -> None:
        self._buffers: dict[object, list[Any]] = {}

    def take(self, state: State) -> State:
        """A deep copy with its tensors on the host. It overwrites the previous one."""
        torch = sys.modules.get("torch")
        if not torch:
            return copy.deepcopy(state)
        copier = _Copier(torch, self._buffers)
        self._buffers = copier.used
        # A buffer that is made in inference mode can never be written outside it.
        with torch.inference_mode(False):
            leaves = ((id(leaf), copier.copy(leaf)) for leaf in _leaves(state, set()))
            copies = {original: copied for original, copied in leaves if copied is not None}
        for gpu in copier.gpus:
            torch.cuda.current_stream(gpu).synchronize()
        return copy.deepcopy(state, copies)


class _Copier:
    def __init__(self, torch: Any, spare: dict[object, list[Any]]) -> None:
        self._torch, self._spare = torch, spare
        self._by_memory: dict[object, Any] = {}  # Tied weights stay tied.
        self.used: dict[object, list[Any]] = {}
        self.gpus: set[Any] = set()

    def copy(self, value: Any) -> Any:
        """`None` for what is left to its own deep copy."""
        sharded = sys.modules.get("torch.distributed.tensor")
        if sharded and isinstance(value, sharded.DTensor):
            return self._copy_shard(value)
        return self._copy_plain(value) if _is_plain_tensor(self._torch, value) else None

    def _copy_shard(self, tensor: Any) -> Any:
        """`DTensor.from_local` would move the copy back to the device of its mesh."""
        names, layout = tensor.detach().__tensor_flatten__()
        parts = {name: getattr(tensor, name) for name in names}
        for name, part in parts.items():
            if isinstance(part, self._torch.Tensor):
                parts[name] = self.copy(part)
                if parts[name] is None:
                    return None
        return type(tensor).__tensor_unflatten__(parts, layout, tensor.size(), tensor.stride())

    def _copy_plain(self, tensor: Any) -> Any:
        kind = (tensor.shape, tensor.dtype, tensor.device)
        memory = (kind, tensor.data_ptr(), tensor.stride(), tensor.is_conj(), tensor.is_neg())
        if memory not in self._by_memory:
            spare = self._spare.get(kind)
            buffer = spare.pop(0) if spare else _host_buffer(self._torch, tensor)
            buffer.copy_(tensor.detach(), non_blocking=tensor.is_cuda)
            self.used.setdefault(kind, []).append(buffer)
            self._by_memory[memory] = buffer
            if tensor.is_cuda:
                self.gpus.add(tensor.device)
        copied = self._by_memory[memory].detach()
        if isinstance(tensor, self._torch.nn.Parameter):
            return self._torch.nn.Parameter(copied, tensor.requires_grad)
        return copied


class _LockedPages(mmap.mmap):
    """Memory that a GPU can copy into while it computes."""

    unlock: Callable[[], object] | None = None

    def __del__(self) -> None:
        if self.unlock:
            self.unlock()


def _host_buffer(torch: Any, tensor: Any) -> Any:
    size = tensor.numel() * tensor.element_size()
    if not tensor.is_cuda or size < _SMALLEST_LOCKED:
        return torch.empty(
            tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda
        )
    # torch would round the size up to a power of two, and so lock up to twice as much.
    pages, cuda = _LockedPages(-1, size), torch.cuda.cudart()
    buffer = torch.frombuffer(pages, dtype=tensor.dtype).view(tensor.shape)
    torch.cuda.check_error(cuda.cudaHostRegister(buffer.data_ptr(), size, _FOR_EVERY_GPU))
    pages.unlock = partial(cuda.cudaHostUnregister, buffer.data_ptr())
    return buffer


def _is_plain_tensor(torch: Any, value: Any) -> bool:
    """Subclasses, and sparse or quantized tensors, are left to their own deep copy."""
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_meta or value.is_nested)
    )


def _leaves(value: object, seen: set[int]) -> Iterator[Any]:
    if not isinstance(value, (dict, list, tuple)):
        yield value
    elif id(value) not in seen:
        seen.add(id(value))
        for child in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(child, seen)
