"""The state around one step.

Each item is a part, its keys on a line each, a name for the user, and a value.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

import torch

from savecheck_torch import reach, values
from savecheck_torch.calls import Calls, gets_buffers_from_rank_0, saved_buffers

WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_forward_module)\.")
#: Set once by a scheduler, and not by every way of restoring one.
NOT_A_SETTING = ("params", "initial_lr")


def parameters(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _address(tensor: Any) -> int:
    return int(values.local(tensor).data_ptr()) if tensor.layout is torch.strided else 0


class Snapshot:
    """Begun before an optimizer's step, and ended after it."""

    def __init__(self, optimizer: Any, calls: Calls) -> None:
        self._optimizer, self._calls = optimizer, calls
        self._weights = parameters(optimizer)
        self._names: dict[int, str] = {}
        self._unseen: set[str] = set()
        #: Each with the id of its tensor, and with the module that it is in.
        self._held: list[tuple[list[str], int, Any]] = []
        self._before: list[list[str]] = []
        try:
            self._find_held()
        except Exception:
            self._unseen.update(("weights", "buffers"))
        self._before += [*self._trained(), *self._settings()]

    def end(self) -> dict[str, Any]:
        calls, trained = self._calls, set(map(id, self._weights))

        def is_used(module: Any) -> bool:
            is_called = any(id(part) in calls.modules for part in module.modules())
            return is_called or any(id(weight) in trained for weight in module.parameters())

        modules = {id(module): module for *_, module in self._held if module is not None}
        used = {key for key, module in modules.items() if is_used(module)}
        held = [
            (item, id(module) in used)
            for item, tensor, module in self._held
            if tensor not in calls.buffers
        ]
        if calls.has_failed:
            self._unseen.update(("data", "buffers"))
        return {
            "before": self._before,
            "after": list(self._trained()),
            "used": [item for item, is_used in held if is_used],
            "idle": [item for item, is_used in held if not is_used],
            "calls": calls.take(),
            "random": values.generators(),
            "gradients": [_size(weight.grad) for weight in self._weights],
            "unseen": sorted(self._unseen),
        }

    def _item(self, part: str, key: str, name: str, value: Any) -> Iterator[list[str]]:
        try:
            if isinstance(value, torch.Tensor):
                yield [part, key, name, values.of_tensor(value)]
            elif leaves := list(values.leaves(value)):
                yield [part, key, name, values.of_leaves(leaves)]
        except Exception:
            self._unseen.add(part)

    def _trained(self) -> Iterator[list[str]]:
        for index, weight in enumerate(self._weights):
            name = self._names.get(id(weight), f"parameter {index}")
            yield from self._item("weights", str(index), name, weight)
            for key, value in self._optimizer.state.get(weight, {}).items():
                yield from self._item("optimizer", f"{index} {key}", f"`{key}` of {name}", value)

    def _settings(self) -> Iterator[list[str]]:
        groups = self._optimizer.param_groups
        for index, group in enumerate(groups):
            of_group = f" of group {index}" if len(groups) > 1 else ""
            for key in sorted(group, key=lambda key: key != "lr"):
                if key not in NOT_A_SETTING and (value := values.of_setting(group[key])):
                    yield ["learning-rate", f"{index} {key}", f"`{key}`{of_group}", value]

    def _find_held(self) -> None:
        found = reach.held()
        modules = [(name, it) for kind, name, it in found if kind is reach.MODULE]
        known = {id(it) for _, it in modules}
        called = [it for key, it in self._calls.modules.items() if key not in known]
        modules += [([type(it).__name__], it) for it in called]
        inner = {id(part) for _, it in modules for part in it.modules() if part is not it}
        moments = [it for state in self._optimizer.state.values() for it in values.leaves(state)]
        gradients = [weight.grad for weight in self._weights]
        tensors = [it for it in (*self._weights, *moments, *gradients) if torch.is_tensor(it)]
        taken = set(map(_address, tensors))
        for name, module in modules:
            if id(module) not in inner:
                self._add_module(name, module, taken)
        shapes = {tuple(weight.shape) for weight in self._weights}
        for kind, name, value in found:
            if kind is reach.TENSORS:
                self._add_copy(name, value, shapes, taken)
        for scaler in [it for kind, _, it in found if kind is reach.SCALER][:1]:
            for key, value in scaler.state_dict().items():
                self._before += self._item("optimizer", key, f"the scaler's `{key}`", value)

    def _add_module(self, owners: list[str], module: Any, taken: set[int]) -> None:
        buffers = [] if gets_buffers_from_rank_0(module) else saved_buffers(module)
        for part, tensors in (("weights", module.named_parameters()), ("buffers", buffers)):
            for name, tensor in tensors:
                keys = [f"{owner}.{WRAPPERS.sub('', name)}" for owner in owners]
                self._names.setdefault(id(tensor), f"`{keys[0]}`")
                if not (tensor.is_meta or torch.nn.parameter.is_lazy(tensor)):
                    self._hold(part, keys, tensor, module, taken)

    def _add_copy(
        self, owners: list[str], items: list[Any], shapes: set[Any], taken: set[int]
    ) -> None:
        """A list or a dict with a tensor of each weight's shape, as an average of weights is."""
        tensors = [(key, it) for key, it in items if isinstance(it, torch.Tensor)]
        if shapes <= {tuple(it.shape) for _, it in tensors}:
            for key, tensor in tensors:
                if tuple(tensor.shape) in shapes and tensor.grad_fn is None and not tensor.is_meta:
                    self._hold("weights", [f"{it}[{key!r}]" for it in owners], tensor, None, taken)

    def _hold(self, part: str, keys: list[str], tensor: Any, module: Any, taken: set[int]) -> None:
        address = _address(tensor)
        if address and address not in taken:
            taken.add(address)
            items = self._item(part, "\n".join(keys), f"`{keys[0]}`", tensor)
            self._held += [(item, id(tensor), module) for item in items]


def _size(gradient: Any) -> float:
    if gradient is None or gradient.is_sparse:
        return 0.0
    size = float(values.local(gradient).abs().double().sum())
    return size if math.isfinite(size) else -1.0
