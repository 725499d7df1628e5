"""A trace is reused when its function is known to be pure, and only then."""

import collections
import dataclasses
import functools
import random
import time
import types

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tff_clientdata.tfdata.purity import fingerprint

SCALE = 1
SETTINGS = types.ModuleType("settings")
SETTINGS.offset = 2


@pytest.fixture(scope="module")
def data():
    return cd.TestClientData({"a": {"y": np.arange(1, 5)}}).preprocess(
        lambda d: d.map(lambda e: e["y"])
    )


def read(data, fn):
    return [int(y) for y in data.create_tf_dataset_for_client("a").map(fn)]


@dataclasses.dataclass
class FromFactory:
    scale: int = dataclasses.field(default_factory=lambda: SCALE)


@dataclasses.dataclass
class WithOperator:
    unused: int = 0

    def __mul__(self, y):
        return y * SCALE


@dataclasses.dataclass
class WithOwnInit:
    scale: int

    def __init__(self):
        self.scale = SCALE


@functools.wraps(tf.nn.relu)
def disguised(y):
    return y * SCALE


class Pair(collections.namedtuple("Pair", "y z")):
    def scaled(self):
        return self.y * SCALE


@pytest.mark.parametrize(
    "fn",
    [
        lambda y: y * FromFactory().scale,
        lambda y: WithOperator() * y,
        lambda y: y * WithOwnInit().scale,
        lambda y: disguised(y),
    ],
)
def test_a_changed_global_is_seen(data, fn, monkeypatch):
    assert read(data, fn) == read(data, fn) == [1, 2, 3, 4]
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert read(data, fn) == [3, 6, 9, 12]


def test_a_method_of_the_element_sees_a_changed_global(monkeypatch):
    pairs = cd.TestClientData({"a": [0, 1]}).preprocess(lambda d: d.map(lambda y: Pair(y, y)))
    for scale in (1, 3):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert read(pairs, lambda pair: pair.scaled()) == [0, scale]


def test_a_changed_checkpoint_is_read_again(data, tmp_path):
    path = str(tmp_path / "checkpoint")
    for scale in (1, 3):
        tf.raw_ops.SaveV2(
            prefix=path, tensor_names=["s"], shape_and_slices=[""], tensors=[np.int64(scale)]
        )
        assert read(data, lambda y: y * tf.train.load_variable(path, "s"))[0] == scale


def decorated(fn):
    return lambda y: fn(y)


@pytest.mark.parametrize("wrap", [lambda fn: fn, decorated, functools.partial])
def test_functions_with_an_equal_trace_key_stay_apart(data, wrap):
    first, second = wrap(lambda y: y + 1), wrap(lambda y: y * 10)
    first.trace_key = second.trace_key = "v1"
    assert (read(data, first)[0], read(data, second)[0]) == (2, 10)


@functools.cache
def pure_pipelines():
    keys = tf.range(5, dtype=tf.int64)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys * 2), -1)
    features = {"a": tf.io.FixedLenFeature([], tf.int64, 1), "b": tf.io.VarLenFeature(tf.string)}
    config = FromFactory(3)
    return {
        "values": lambda d: d.filter(lambda n: n > int(np.pi)).map(lambda y: y * config.scale),
        "module": lambda d: d.map(lambda y: y + SETTINGS.offset),
        "parser": lambda d: d.map(lambda y: tf.io.parse_single_example(b"", features)["a"]),
        "lookup": lambda d: d.map(lambda y: table.lookup(y)),
        "bound lookup": lambda d: d.map(table.lookup),
        "unbatch": lambda d: d.batch(3).unbatch(),
        "ragged unbatch": lambda d: d.map(tf.range).ragged_batch(3).unbatch().map(tf.size),
        "flat_map": lambda d: d.flat_map(lambda y: tf.data.Dataset.range(y).map(lambda i: i + y)),
        "flat_map of a method": lambda d: d.batch(2).flat_map(tf.data.Dataset.from_tensor_slices),
    }


@pytest.mark.parametrize("name", pure_pipelines())
def test_a_pure_function_is_not_traced_again(data, name, monkeypatch):
    pipeline = pure_pipelines()[name]
    expected = list(pipeline(tf.data.Dataset.range(1, 5)).as_numpy_iterator())
    view = data.preprocess(pipeline)
    for number in range(6):
        if number == 5:
            monkeypatch.setattr(tf.Graph, "__init__", None)  # Every trace makes a graph.
        assert list(view.create_tf_dataset_for_client("a").as_numpy_iterator()) == expected


def counter():
    calls = []
    return lambda y: calls.append(0) or y + len(calls)


def test_purity():
    def is_pure(fn, argument=1):
        if (before := fingerprint(fn, is_strict=True)) is not None:
            fn(argument)
        return before is not None and before == fingerprint(fn, is_strict=True)

    variable, numpy = tf.Variable(1), [np]
    dataset = tf.data.Dataset.range(3)
    assert all(is_pure(fn, dataset) for fn in pure_pipelines().values())
    assert is_pure(lambda d: d.shuffle(9).map(lambda y: y * SCALE), dataset)
    impure = [
        lambda y: y * random.random(),
        lambda y: y * np.random.rand(),
        lambda y: y * numpy[0].random.rand(),
        lambda y: y * time.time(),
        lambda y: y * variable,
        lambda y: y * hash("text"),
        tf.function(lambda y: y * random.random()),
        functools.partial(lambda rng, y: y * rng.random(), np.random.default_rng()),
        counter(),
    ]
    assert [is_pure(fn) for fn in impure] == [False] * len(impure)
