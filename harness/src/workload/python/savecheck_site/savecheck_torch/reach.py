"""Finds the modules, scalers and copies of weights that the running job holds, by their names.

It follows the variables of each function on the stack, and runs none of the job's code.
"""

from __future__ import annotations

import functools
import inspect
import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

import torch

#: As in `trainer.callback_handler.callbacks[0].ema.shadow_params`.
DEEPEST = 5
#: A longer list or dict is taken for data, unless it holds tensors.
LONGEST = 32
#: A loop's variable can give a thing one more name in a restart, so it is known by several.
MOST_NAMES = 4
HERE, TORCH = os.path.dirname(__file__), os.path.dirname(torch.__file__) + os.sep
MODULE, SCALER, TENSORS, OBJECT, SEQUENCE, MAPPING = "module", "scaler", "tensors", 1, 2, 3
#: What holds no state of a job, or none that is not seen in another way.
DEAD_ENDS = (type, ModuleType, logging.Logger, torch.Tensor, torch.optim.Optimizer, BaseException)
MODULES_OWN = frozenset(vars(torch.nn.Module()))


def _kind_of(of: type) -> object:
    if issubclass(of, torch.nn.Module):
        return MODULE
    if any(base.__name__ == "GradScaler" for base in of.__mro__):
        return SCALER
    if issubclass(of, (list, tuple, dict)):
        return MAPPING if issubclass(of, dict) else SEQUENCE
    is_plain = of.__dictoffset__ != 0 and of.__module__ != "builtins"
    return OBJECT if is_plain and not issubclass(of, DEAD_ENDS) else None


_kind: Callable[[type], object] = functools.cache(_kind_of)


def _variables(frame: FrameType) -> dict[str, Any]:
    code = frame.f_code
    is_a_library = "-packages" in code.co_filename or code.co_filename.startswith((HERE, "<"))
    found = {} if is_a_library else dict(frame.f_globals)
    # Before Python 3.13 a function has one dict for this, which the job may be using.
    if code.co_flags & inspect.CO_OPTIMIZED and not {"locals", "vars"} & set(code.co_names):
        snapshot = frame.f_locals
        found.update(snapshot)
        if isinstance(snapshot, dict):
            snapshot.clear()  # Or it would keep a file open that the job has let go of.
    if "self" in found:
        owner = found.pop("self")
        found[type(owner).__name__] = owner
    if code.co_filename.startswith(TORCH):
        return {name: it for name, it in found.items() if _kind(type(it)) is SCALER}
    return found


def _stack() -> Iterator[FrameType]:
    frames, frame = [], sys._getframe().f_back
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return (frame for frame in reversed(frames) if "/savecheck_" not in frame.f_code.co_filename)


def _inside(value: Any, kind: object) -> Iterable[tuple[str, Any, Any]]:
    """Each with the form of its name."""
    if kind is MAPPING:
        return (("{}[{!r}]", key, it) for key, it in dict.items(value) if type(key) in (str, int))
    if kind is SEQUENCE:
        return (("{}[{}]", *each) for each in enumerate(_items(value, kind)))
    attributes = object.__getattribute__(value, "__dict__").items()
    own = MODULES_OWN if kind is MODULE else ()
    return (("{}.{}", name, it) for name, it in attributes if name not in own)


def _items(value: Any, kind: object) -> Iterator[Any]:
    base: Any = dict if kind is MAPPING else list if issubclass(type(value), list) else tuple
    return iter(dict.values(value)) if kind is MAPPING else base.__iter__(value)


def held() -> list[tuple[object, list[str], Any]]:
    """The kind of each, its names from the shortest on, and the thing itself."""
    variables = (each for frame in _stack() for each in _variables(frame).items())
    queue = deque((name, it, 0) for name, it in variables if not name.startswith("__"))
    found: list[tuple[object, list[str], Any]] = []
    names: dict[int, list[str]] = {}
    while queue:
        name, value, depth = queue.popleft()
        kind = _kind(type(value))
        if kind is None:
            continue
        own = names.setdefault(id(value), [])
        is_new = not own
        if len(own) < MOST_NAMES and name not in own:
            own.append(name)
        if not is_new:
            continue
        if kind in (SEQUENCE, MAPPING):
            if issubclass(type(next(_items(value, kind), None)), torch.Tensor):
                found.append((TENSORS, own, [(key, it) for _, key, it in _inside(value, kind)]))
            if len(value) > LONGEST:
                continue
        elif kind is not OBJECT:
            found.append((kind, own, value))
        if depth < DEEPEST and kind is not SCALER:
            inside = [each for each in _inside(value, kind) if _kind(type(each[2]))]
            queue.extend((form.format(name, key), it, depth + 1) for form, key, it in inside)
    return found
