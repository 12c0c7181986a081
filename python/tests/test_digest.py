"""The digest of a state: alike exactly for states that are equal by the documented rule.

A state is generated as a plain specification, in which the rule is simply `==`. Each is then
spelled as Python objects in many ways that the rule says do not count.
"""

import collections
import dataclasses
import decimal
import enum
import fractions
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from savecheck_worker.digest import describe

WORKER = Path(__file__).parents[2] / "harness/src/workload/python"

KEYS = [0, 1, 0.5, "0", "1", "a", "a']['b", b"a", None, (0,), (0, "a"), frozenset({0})]
SCALARS = [None, True, False, 0, 1, -1, 255, 0.0, -0.0, 1.0, 1j, "", "1", "member", b"", b"1"]
SHAPES = [(), (0,), (1,), (2,), (1, 2), (2, 1), (2, 2)]
One = enum.IntEnum("One", {"ONE": 1})


def specification(rng, depth):
    kind = rng.choice(["scalar", "array", "masked", "records"] + ["dict", "list", "set"] * depth)
    size = rng.randrange(3)
    if kind == "scalar":
        return kind, rng.randrange(len(SCALARS))
    if kind == "list":
        return kind, tuple(specification(rng, depth - 1) for _ in range(size))
    keys = sorted(rng.sample(range(len(KEYS)), size))
    if kind == "set":
        return kind, tuple(keys)
    if kind == "dict":
        return kind, tuple((key, specification(rng, depth - 1)) for key in keys)
    shape = rng.choice(SHAPES if kind == "array" else SHAPES[2:])
    values = [0, 1, None] if kind == "masked" else [0, 1]
    elements = tuple(rng.choice(values) for _ in range(int(np.prod(shape))))
    dtypes = ["x", "y"] if kind == "records" else ["int32", "uint8", "float32", "bool"]
    return kind, rng.choice(dtypes), shape, elements


def spell_key(rng, key):
    if isinstance(key, tuple):
        return tuple(spell_key(rng, part) for part in key)
    if isinstance(key, str):
        return rng.choice([str, np.str_])(key)
    if isinstance(key, bytes):
        return rng.choice([bytes, np.bytes_])(key)
    if isinstance(key, (int, float)):
        whole = [int, bool, np.int64, np.uint8] if key in (0, 1) else []
        ways = [float, complex, np.float32, fractions.Fraction, decimal.Decimal, *whole]
        return rng.choice(ways + [One] * (key == 1))(key)
    return key


def spell_array(rng, array):
    ways = [
        lambda: array,
        lambda: array.copy(order="F"),
        lambda: array.astype(array.dtype.newbyteorder(">")),
        lambda: np.stack([array, array], axis=-1)[..., 0],
        lambda: torch.from_numpy(array),
        lambda: torch.from_numpy(np.stack([array, array], axis=-1))[..., 1],
        lambda: torch.nn.Parameter(torch.from_numpy(array), requires_grad=False),
        lambda: torch.from_numpy(array).to_sparse(),
    ]
    return rng.choice(ways)()


def spell(rng, spec):
    kind, *rest = spec
    if kind == "scalar":
        value = SCALARS[rest[0]]
        ways = {bytes: [bytes, bytearray, memoryview], str: [str, np.str_]}.get(type(value))
        return rng.choice(ways)(value) if ways else value
    if kind == "list":
        return rng.choice([list, tuple])(spell(rng, item) for item in rest[0])
    if kind == "set":
        return rng.choice([set, frozenset])(spell_key(rng, KEYS[key]) for key in rest[0])
    if kind == "dict":
        items = [(spell_key(rng, KEYS[key]), spell(rng, item)) for key, item in rest[0]]
        rng.shuffle(items)
        if [KEYS[key] for key, _ in rest[0]] == ["a"] and rng.random() < 0.5:
            return dataclasses.make_dataclass("Record", ["a"])(items[0][1])
        return rng.choice([dict, collections.OrderedDict, collections.UserDict])(items)
    dtype, shape, elements = rest
    if kind == "records":
        layout = np.dtype([(dtype, "u1"), ("rest", "i4")], align=rng.random() < 0.5)
        return np.array([(element, 0) for element in elements], layout).reshape(shape)
    data = [rng.randrange(2) if element is None else element for element in elements]
    array = np.array(data, dtype).reshape(shape)
    if kind == "masked":
        return np.ma.array(array, mask=np.reshape([each is None for each in elements], shape))
    return spell_array(rng, array)


def test_states_digest_alike_if_and_only_if_they_are_equal():
    rng = random.Random(1)
    specification_of, digest_of = {}, {}
    for _ in range(20_000):
        spec = specification(rng, rng.randrange(4))
        digest = describe(spell(rng, spec), strict=True)
        assert digest_of.setdefault(spec, digest) == digest, spec
        assert specification_of.setdefault(digest, spec) == spec
    # Both halves were put to the test: many states came up again, and many did not.
    assert 3000 < len(digest_of) < 15_000


def assert_told_apart(*makers):
    digests = [describe(make(), strict=True) for make in makers]
    assert len(set(digests)) == len(makers)
    assert digests == [describe(make(), strict=True) for make in makers]


def test_tensors_that_are_more_than_their_elements_are_compared_whole():
    ones = torch.ones(2)
    assert_told_apart(
        lambda: torch.float32,
        lambda: torch.bfloat16,
        lambda: "torch.float32",
        lambda: ones,
        lambda: [ones, ones[:1]],
        lambda: torch.nested.nested_tensor([ones, ones[:1]], layout=torch.jagged),
        lambda: torch.nested.nested_tensor([ones[:1], ones]),
        lambda: torch.quantize_per_tensor(ones, 0.5, 0, torch.qint8),
        lambda: torch.quantize_per_tensor(ones, 0.25, 0, torch.qint8),
        lambda: np.array([{"a": 1}, None]),
        lambda: np.array([{"a": 2}, None]),
        lambda: np.ones(2, np.longdouble) / 3,
    )


def test_jax_keys_are_compared_by_kind_and_data():
    import jax

    assert_told_apart(
        lambda: jax.random.key(1),
        lambda: jax.random.key(2),
        lambda: jax.random.key(1, impl="rbg"),
        lambda: jax.random.key_data(jax.random.key(1)),
    )


def test_a_table_is_compared_with_its_labels_and_types():
    pd = pytest.importorskip("pandas")
    times = pd.to_datetime(["2020-01-01", None])
    assert_told_apart(
        lambda: pd.DataFrame({"a": [1, 2]}),
        lambda: pd.DataFrame({"a": [1, 3]}),
        lambda: pd.DataFrame({"b": [1, 2]}),
        lambda: pd.DataFrame({"a": [1, 2]}, index=[1, 0]),
        lambda: pd.DataFrame({"a": [1, 2]}, index=pd.MultiIndex.from_tuples([(0, 1), (1, 1)])),
        lambda: pd.DataFrame({"a": [1, 2]}, dtype="Int64"),
        lambda: pd.DataFrame({"a": [1, None]}, dtype="Int64"),
        lambda: pd.DataFrame({"a": [1, 2]}, dtype="category"),
        lambda: pd.DataFrame({"a": ["1", None]}),
        lambda: pd.DataFrame({"a": ["2", None]}),
        lambda: pd.DataFrame({"a": times}),
        lambda: pd.DataFrame({"a": times.tz_localize("UTC")}),
        lambda: pd.Series([1, 2], name="a"),
        lambda: np.array([[1], [2]]),
    )


class WithUnit:
    def __array__(self):
        return np.ones(2)


def freed():
    tensor = torch.ones(1 << 20)
    tensor.untyped_storage().resize_(0)
    return tensor


def endless():
    state = []
    state += [state, state]
    return state


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (WithUnit, "a WithUnit"),
        (lambda: torch.ones(2, device="meta"), "meta device"),
        (torch.nn.UninitializedParameter, "UninitializedParameter"),
        (freed, "freed"),
        (endless, "nested in itself"),
        (lambda: {object(): 1}, "keyed by a object"),
        (lambda: {float("nan")}, "keyed by NaN"),
    ],
)
def test_what_cannot_be_compared_whole_is_refused_by_name_and_is_a_wrong_load(make, named):
    with pytest.raises(TypeError, match=rf"state\(\)\['x'\].* is .*{named}"):
        describe({"x": make()}, strict=True)
    assert b"incomparable" in describe({"x": make()}, strict=False)


def test_a_dtensor_is_compared_if_this_process_has_all_of_it():
    program = """
import torch, torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
from savecheck_worker.digest import describe
for ranks in 1, 2:
    dist.init_process_group("fake", rank=0, world_size=ranks, store=FakeStore())
    tensor = DTensor.from_local(torch.ones(2), init_device_mesh("cpu", (ranks,)), [Shard(0)])
    try:
        print(describe(tensor, True) == describe(torch.ones(2), True))
    except TypeError as error:
        print(error)
    dist.destroy_process_group()
"""
    done = subprocess.run([sys.executable, "-Bc", program], cwd=WORKER, capture_output=True)
    assert done.stdout.startswith(b"True\nstate() is a DTensor with parts on other ranks"), done
