"""Describes a nested state as one line for each leaf: its key, type, bits, zeros and value.

Two states have one description exactly if they are equal by the rule in docs/workloads.md. A value
that cannot be compared whole is refused by name, and never compared in part.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from json.encoder import encode_basestring_ascii as quoted

from savecheck_worker.values import Parts, Undigestible, take_apart

TYPE_CHECKING = False  # Importing `typing` would slow every fresh process.
if TYPE_CHECKING:
    from typing import Any

ZERO_RUN = bytes(16)
SLICE = 1 << 24
#: This also ends the descent into a state that contains itself.
DEEPEST = 200
#: The most bytes of a value that a report shows, and the elements that it can show.
SMALL = 40
FORMATS: dict[str, Any] = {"float32": "f", "float64": "d", "int32": "i", "int64": "q", "bool": "?"}


def describe(value: object, strict: bool) -> bytes:
    """What cannot be compared is an error if `strict`; otherwise it matches no reference."""
    return "".join(sorted(_lines("", value, strict, ()))).encode()


def _lines(key: str, value: object, strict: bool, above: tuple[int, ...]) -> Iterator[str]:
    # A mapping may read its values only now, so what this raises is the load's own refusal.
    items = list(value.items()) if isinstance(value, Mapping) else None
    try:
        if id(value) in above or len(above) > DEEPEST:
            raise Undigestible(f"nested in itself, or more than {DEEPEST} deep")
        parts = _container(value, items) or take_apart(value)
    except Exception as error:
        what = str(error)
        if not isinstance(error, Undigestible):
            what = f"a {type(value).__name__} that raises {error!r} when it is read"
        if strict:
            raise Undigestible(
                f"state(){key} is {what}, which savecheck cannot compare. Return dicts, lists,"
                " numbers, strings, bytes, arrays and tensors, as state_dict() does"
            ) from None
        parts = Parts("incomparable")
    if parts.kind is not None:
        yield _line(key, parts.kind, parts.bits)
    for step, child in parts.children:
        yield from _lines(key + step, child, strict, (*above, id(value)))


def _line(key: str, kind: str, bits: memoryview) -> str:
    zeros = sum(bytes(bits[at : at + SLICE]).count(ZERO_RUN) for at in range(0, len(bits), SLICE))
    blank = len(bits) < len(ZERO_RUN) and not any(bits)
    digest = hashlib.sha256(bits).hexdigest()[:32]
    return f'[{quoted(key)}, {quoted(kind)}, "{digest}", {zeros + blank}, {_small(kind, bits)}]\n'


def _small(kind: str, bits: memoryview) -> str:
    """A short value as a person reads it, in JSON. It follows from the bits, so it adds nothing to
    what is compared."""
    element, _, shape = kind.partition("[")
    if len(bits) > SMALL:
        return "null"
    if kind == "int":
        return quoted(str(int.from_bytes(bits, "little", signed=True)))
    if kind in ("str", "float", "complex", "bool", "NoneType"):
        text = str(bits, errors="surrogatepass")
        return quoted(ascii(text) if kind == "str" else text)
    if shape in ("]", "1]") and element in FORMATS and len(bits):
        return quoted(repr(memoryview(bytes(bits)).cast(FORMATS[element])[0]))
    return "null"


def _container(value: Any, items: list[tuple[object, object]] | None) -> Parts | None:
    dataclasses = sys.modules.get("dataclasses")
    is_record = dataclasses and dataclasses.is_dataclass(value) and not isinstance(value, type)
    if items is None and dataclasses and is_record:
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if items is not None:
        children = [(f"[{_name(key)}]", child) for key, child in items]
        if len({step for step, _ in children}) < len(children):
            raise Undigestible("a mapping with two keys that look alike")
        # Keys that are strings show by themselves that this is a dict.
        is_plain = items and all(isinstance(key, str) for key, _ in items)
        return Parts(None if is_plain else "dict", children=children)
    # Most formats give a tuple back as a list.
    if isinstance(value, (list, tuple)):
        return Parts("list", children=[(f"[{index}]", item) for index, item in enumerate(value)])
    if isinstance(value, (set, frozenset)):
        return Parts("set", children=[(f"[{_name(item)}]", "member") for item in value])
    return None


def _name(key: Any) -> str:
    """The same text for keys that Python takes for one key, whatever their types."""
    if isinstance(key, str):
        return str.__repr__(key)
    if isinstance(key, bytes):
        return bytes.__repr__(key)
    if isinstance(key, int):
        return int.__repr__(int.__int__(key))
    if isinstance(key, tuple):
        return "(" + "".join(f"{_name(part)}," for part in key) + ")"
    if isinstance(key, frozenset):
        return "{" + ",".join(sorted(map(_name, key))) + "}"
    numpy, torch, enum, numbers = map(sys.modules.get, ("numpy", "torch", "enum", "numbers"))
    if numpy and isinstance(key, numpy.generic) and key.dtype.kind in "biufc":
        key = key.item()
    if isinstance(key, (float, complex)) or (numbers and isinstance(key, numbers.Number)):
        return _number(key)
    if enum and isinstance(key, enum.Enum):
        return f"{type(key).__qualname__}({_name(key.value)})"
    if isinstance(key, os.PathLike):
        return f"Path({os.fspath(key)!r})"
    if key is None or (torch and isinstance(key, (torch.dtype, torch.device))):
        return repr(key)
    datetime = sys.modules.get("datetime")
    if datetime and type(key) in (datetime.date, datetime.datetime):
        if getattr(key, "tzinfo", None) is not None:
            key = key.astimezone(datetime.timezone.utc)
        return f"date({key.isoformat()})"
    raise Undigestible(f"keyed by a {type(key).__name__}")


def _number(key: Any) -> str:
    if key != key:
        raise Undigestible("keyed by NaN")
    if key.imag:
        return f"complex({_number(key.real)},{_number(key.imag)})"
    if key.real in (float("inf"), float("-inf")):
        return repr(float(key.real))
    top, bottom = key.real.as_integer_ratio()
    if bottom == 1:
        return repr(top)
    return repr(top / bottom) if top / bottom == key.real else f"{top}/{bottom}"
