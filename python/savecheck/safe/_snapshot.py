"""Copies a state, so that training can go on while the copy is saved."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

State = TypeVar("State")


class Snapshots:
    """Keeps the last snapshot's buffers for the next: fresh memory costs more than the copy."""

    def __init__(self) -> None:
        self._buffers: list[Any] = []

    def take(self, state: State) -> State:
        """A deep copy with its tensors on the host. It overwrites the previous one."""
        torch = sys.modules.get("torch")
        return copy.deepcopy(state, self._copy_tensors(torch, state) if torch else {})

    def _copy_tensors(self, torch: Any, state: object) -> dict[int, Any]:
        """The copy of each tensor by the original's `id`, as `deepcopy` takes them."""
        spare: dict[object, list[Any]] = {}
        for kind, buffer in self._buffers:
            spare.setdefault(kind, []).append(buffer)
        self._buffers = []
        by_memory: dict[object, Any] = {}  # Tied weights stay tied.
        copies = {}
        gpus = set()
        for tensor in _leaves(state, set()):
            if not _is_plain_tensor(torch, tensor):
                continue
            kind = (tensor.shape, tensor.dtype, tensor.device)
            memory = (kind, tensor.data_ptr(), tensor.stride(), tensor.is_conj(), tensor.is_neg())
            if memory not in by_memory:
                buffer = spare[kind].pop() if spare.get(kind) else _host_buffer(torch, tensor)
                buffer.copy_(tensor.detach(), non_blocking=tensor.is_cuda)
                self._buffers.append((kind, buffer))
                by_memory[memory] = buffer
                if tensor.is_cuda:
                    gpus.add(tensor.device)
            copied = by_memory[memory].detach()
            if isinstance(tensor, torch.nn.Parameter):
                copied = torch.nn.Parameter(copied, tensor.requires_grad)
            copies[id(tensor)] = copied
        for gpu in gpus:
            torch.cuda.current_stream(gpu).synchronize()
        return copies


def _host_buffer(torch: Any, tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda)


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
