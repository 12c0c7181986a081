"""Takes apart the values that are not containers: scalars, arrays, tensors and tables.

A library is looked up and never imported, since a value can only be of one that is loaded.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NO_BITS = memoryview(b"")
#: The x87 format takes ten bytes, and the rest of its sixteen are left as they were.
X87_MANTISSA, X87_BYTES = 63, 10


class Undigestible(TypeError):
    """A value whose contents savecheck cannot see whole."""


class Parts:
    """A value's own line, unless `kind` is `None`, and the values in it with the steps to them."""

    def __init__(
        self,
        kind: str | None,
        bits: memoryview = NO_BITS,
        children: Sequence[tuple[str, object]] = (),
    ) -> None:
        self.kind, self.bits, self.children = kind, bits, children


def _fields(kind: str, **fields: object) -> Parts:
    return Parts(kind, children=[(f".{name}", value) for name, value in fields.items()])


def _text(kind: str, text: str) -> Parts:
    return Parts(kind, memoryview(str.encode(text, errors="surrogatepass")))


def take_apart(value: Any) -> Parts:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return Parts("bytes", memoryview(bytes(value)))
    if isinstance(value, str):
        return _text("str", value)
    if value is None or isinstance(value, bool):
        return _text(type(value).__name__, repr(value))
    if isinstance(value, int):
        bits = value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True)
        return Parts("int", memoryview(bits))
    for name, within in LIBRARIES:
        library = sys.modules.get(name)
        parts = library and within(library, value)
        if parts:
            return parts
    # After numpy, whose doubles are floats too.
    for number in (float, complex):
        if isinstance(value, number):
            return _text(number.__name__, number.__repr__(value))
    raise Undigestible(f"a {type(value).__name__}")


def _array(array: Any, value: Any) -> Parts | None:
    if isinstance(value, array.array):
        return Parts(f"array({value.typecode})", memoryview(value.tobytes()))
    return None


def _numpy(numpy: Any, value: Any) -> Parts | None:
    if isinstance(value, numpy.dtype):
        return _text("dtype", str(value))
    if not isinstance(value, (numpy.ndarray, numpy.generic)):
        return None
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(value, masked.MaskedArray):
        hidden = numpy.zeros((), value.dtype)
        return _fields("masked array", mask=masked.getmaskarray(value), data=value.filled(hidden))
    # A subclass from elsewhere may have more to it than its elements, such as a unit.
    if type(value).__module__.partition(".")[0] != "numpy" and getattr(value, "__dict__", None):
        raise Undigestible(f"a {type(value).__name__}, an array with attributes of its own")
    return _elements(numpy, numpy.asarray(value))


def _elements(numpy: Any, array: Any) -> Parts:
    dtype, shape = array.dtype, list(array.shape)
    if dtype.names is not None:
        fields = [(f"[{name!r}]", array[name]) for name in dtype.names]
        return Parts(f"records{list(dtype.names)}{shape}", children=fields)
    if dtype.hasobject:
        items = [(f".flat[{index}]", item) for index, item in enumerate(array.flat)]
        return Parts(f"{'object' if dtype.kind == 'O' else 'text'}{shape}", children=items)
    if array.nbytes == 0:
        return Parts(f"{dtype.name}{shape}")
    bits = numpy.ascontiguousarray(array, dtype.newbyteorder("=")).reshape(-1).view("u1")
    if dtype.char in "gG" and numpy.finfo(dtype).nmant == X87_MANTISSA:
        bits = bits.reshape(-1, numpy.dtype("g").itemsize)[:, :X87_BYTES].flatten()
    return Parts(f"{dtype.name}{shape}", memoryview(bits))


def _torch(torch: Any, value: Any) -> Parts | None:
    if isinstance(value, (torch.dtype, torch.device, torch.layout)):
        return _text(f"torch.{type(value).__name__}", str(value))
    if not isinstance(value, torch.Tensor):
        return None
    name = type(value).__name__
    if value.is_nested:
        return _fields("nested tensor", parts=list(value.unbind()))
    if name == "DTensor":
        # Gathering the rest is a collective call, which no other process would join.
        if value.device_mesh.size() > 1 and not all(at.is_replicate() for at in value.placements):
            raise Undigestible("a DTensor with parts on other ranks")
        return take_apart(value.to_local())
    # Such a subclass has no storage of its own, and reading at its address would be fatal.
    if type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Undigestible(f"a {name}, a tensor that wraps others")
    if value.is_meta:
        raise Undigestible("a tensor on the meta device, without data")
    return _quantized(torch, value) if value.is_quantized else _tensor(value)


def _quantized(torch: Any, tensor: Any) -> Parts:
    if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        scale = [tensor.q_scale(), tensor.q_zero_point()]
    else:
        scale = [tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()]
        scale.append(tensor.q_per_channel_axis())
    return _fields(f"{tensor.dtype}{list(tensor.shape)}", steps=tensor.int_repr(), scale=scale)


def _tensor(tensor: Any) -> Parts:
    import ctypes

    kind = f"{str(tensor.dtype).split('.')[-1]}{list(tensor.shape)}"
    plain = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg().contiguous()
    size = plain.numel() * plain.element_size()
    if size == 0:
        return Parts(kind)
    # FSDP frees the storage of a parameter and leaves its shape.
    if plain.untyped_storage().nbytes() < size + plain.storage_offset() * plain.element_size():
        raise Undigestible("a tensor whose storage has been freed")
    # Through its address, since numpy may be missing and lacks bfloat16.
    bits: Any = (ctypes.c_ubyte * size).from_address(plain.data_ptr())
    bits.owner = plain
    return Parts(kind, memoryview(bits).cast("B"))


def _jax(jax: Any, value: Any) -> Parts | None:
    if not isinstance(value, jax.Array):
        return None
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _fields(str(value.dtype), data=jax.random.key_data(value))
    return take_apart(sys.modules["numpy"].asarray(value))


def _tensorflow(tensorflow: Any, value: Any) -> Parts | None:
    if isinstance(value, (tensorflow.Tensor, tensorflow.Variable)):
        return take_apart(value.numpy())
    return None


def _pandas(pandas: Any, value: Any) -> Parts | None:
    if isinstance(value, pandas.DataFrame):
        columns = [value.iloc[:, at].array for at in range(value.shape[1])]
        labels = {"columns": value.columns, "index": value.index, "attrs": value.attrs}
        return _fields("DataFrame", values=columns, **labels)
    if isinstance(value, pandas.Series):
        labels = {"name": value.name, "index": value.index, "attrs": value.attrs}
        return _fields("Series", values=value.array, **labels)
    if isinstance(value, pandas.Index):
        levels = [value.get_level_values(level).array for level in range(value.nlevels)]
        return _fields("Index", names=list(value.names), levels=levels)
    if isinstance(value, pandas.Categorical):
        codes = value.codes.astype("int64")
        return _fields("category", categories=value.categories, codes=codes, ordered=value.ordered)
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        # A column with a time zone has its instants in a plain array, in UTC.
        present = value[~value.isna()].to_numpy(getattr(value.dtype, "base", None))
        return _fields(f"column of {value.dtype}", missing=value.isna(), present=present)
    return None


LIBRARIES = (
    ("array", _array),
    ("numpy", _numpy),
    ("torch", _torch),
    ("jax", _jax),
    ("tensorflow", _tensorflow),
    ("pandas", _pandas),
)
