"""The calls of a model that a step learns from, which are those that a gradient flows back to."""

from __future__ import annotations

import itertools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch

from savecheck_torch import values

#: Of a step with more calls, the last ones are kept.
MOST_CALLS = 256


def saved_buffers(module: Any) -> Iterator[tuple[str, Any]]:
    """A buffer that is not persistent is a cache, by its author's word."""
    for prefix, part in module.named_modules():
        for name, buffer in part._buffers.items():
            if buffer is not None and name not in part._non_persistent_buffers_set:
                yield f"{prefix}.{name}" if prefix else name, buffer


def gets_buffers_from_rank_0(module: Any) -> bool:
    """DDP overwrites the other ranks' buffers at the start of each call."""
    ddp = torch.nn.parallel.DistributedDataParallel
    shares = any(isinstance(it, ddp) and it.broadcast_buffers for it in module.modules())
    return shares and torch.distributed.get_rank() != 0


def is_watchable() -> bool:
    """Looking at a tensor would spoil a trace or a capture. A loader's worker takes no step."""
    data = sys.modules.get("torch.utils.data")
    return "SAVECHECK_STATES" in os.environ and not (
        torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[no-untyped-call]
        or (data and data.get_worker_info())
    )


def _is_data(value: Any) -> bool:
    """What the weights have a part in is not."""
    is_computed = getattr(value, "grad_fn", None) is not None
    return not is_computed and not isinstance(value, torch.nn.Parameter)


class Calls:
    def __init__(self) -> None:
        self._depth = 0
        self._numbers = itertools.count()
        self._open: dict[str, Any] | None = None
        self._learnt: dict[int, dict[str, Any]] = {}
        #: Since the last step: the outermost modules that were called, and the ids of the buffers
        #: that were seen at the start of a call.
        self.modules: dict[int, Any] = {}
        self.buffers: set[int] = set()
        self.has_failed = False

    def take(self) -> list[dict[str, Any]]:
        """Those since the last step, in the order in which they were made."""
        calls = [call for _, call in sorted(self._learnt.items())][-MOST_CALLS:]
        self._learnt, self.modules, self.buffers, self._depth = {}, {}, set(), 0
        self.has_failed = False
        return calls

    def enter(self, module: Any) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        self._depth += 1
        # Gradient checkpointing repeats calls on the way back.
        if self._depth > 1 or torch._C._current_graph_task_id() != -1:
            return
        self._open = None
        if not is_watchable():
            return
        if len(self.modules) < MOST_CALLS:
            self.modules[id(module)] = module
        if torch.is_grad_enabled():
            try:
                self._open = self._start_of(module)
            except Exception:
                self.has_failed = True

    def _start_of(self, module: Any) -> dict[str, Any]:
        own = [] if gets_buffers_from_rank_0(module) else list(saved_buffers(module))
        self.buffers.update(id(buffer) for _, buffer in saved_buffers(module))
        kind = type(module).__name__
        buffers = [
            ["buffers", f"{kind}.{name}", f"`{name}`", values.of_tensor(buffer)]
            for name, buffer in own
            if not torch.nn.parameter.is_lazy(buffer)
        ]
        return {"module": kind, "random": values.generators(), "buffers": buffers}

    def leave(self, module: Any, inputs: Any, output: Any) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        self._depth = max(self._depth - 1, 0)
        if self._depth or self._open is None:
            return
        call, self._open = self._open, None
        try:
            self._await_gradient(call, module, inputs, output)
        except Exception:
            self.has_failed = True

    def _await_gradient(self, call: dict[str, Any], module: Any, inputs: Any, output: Any) -> None:
        ends = [end for leaf in values.leaves(output) if (end := getattr(leaf, "grad_fn", None))]
        if not ends:
            return
        call["input"] = values.of_leaves(list(filter(_is_data, values.leaves(inputs))))
        number = next(self._numbers)
        weight = next((it for it in module.parameters() if it.requires_grad and it.is_leaf), None)

        def note(_: object) -> None:
            if number not in self._learnt:
                gradient = None if weight is None else weight.grad
                is_dense = gradient is not None and not gradient.is_sparse
                call["adds_to_gradients"] = is_dense and bool(values.local(gradient).any())
                self._learnt[number] = call

        for end in ends:
            end.register_prehook(note)
