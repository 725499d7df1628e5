"""The fast path gives what plain `tf.data` gives, call after call."""

import collections
import dataclasses
import enum
import functools
import itertools
import os
import random
import types

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tests.contract.model import examples

RNG = np.random.default_rng(0)
ARRAYS = collections.OrderedDict(y=np.arange(23), x=RNG.normal(size=(23, 40)).astype(np.float32))
SCALE = 1.0
SETTINGS = types.ModuleType("settings")
CALLS = 4


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return cd.TestClientData({"a": ARRAYS}).save(tmp_path_factory.mktemp("fast") / "store")


@pytest.fixture(autouse=True)
def no_global_seed():
    yield
    tf.random.set_seed(None)


def noise(example):
    return example["x"] + tf.random.normal(tf.shape(example["x"]))


def scaled(example):
    return example["x"] * SCALE


def through_a_helper(example):
    return scaled(example)


@dataclasses.dataclass
class Config:
    scale: float


class Stateful:
    def __init__(self):
        self.calls = 0

    def __call__(self, example):
        self.calls += 1
        return example["y"] + self.calls


def changing(change, fn):
    """Returns a `preprocess_fn` that changes some state on each call, and then maps `fn`."""
    counter = itertools.count(1)

    def preprocess(dataset):
        change(next(counter))
        return dataset.map(fn)

    return preprocess


def set_scale(value):
    global SCALE
    SCALE = float(value)


def python_counter():
    counter = itertools.count()
    return lambda d: d.shuffle(23, seed=next(counter))


def counter_in_map():
    calls = [0]

    def count(example):
        calls[0] += 1
        return example["y"] + calls[0]

    return lambda d: d.map(count)


def changed_array():
    weights = np.ones(40, np.float32)
    return changing(weights.fill, lambda e: e["x"] * weights)


def changed_dict():
    config = {"scale": [1.0]}
    return changing(
        lambda n: config["scale"].insert(0, n / 2), lambda e: e["x"] * config["scale"][0]
    )


def changed_dataclass():
    config = Config(1.0)
    return changing(lambda n: setattr(config, "scale", n / 2), lambda e: e["x"] * config.scale)


def changed_class():
    @dataclasses.dataclass
    class Defaults:
        scale: float = 1.0

    return changing(lambda n: setattr(Defaults, "scale", n / 2), lambda e: e["x"] * Defaults.scale)


class Mode(enum.Enum):
    TRAIN = 1

    def scale(self):
        return SCALE


def changed_variable():
    variable = tf.Variable(1.0)
    return changing(variable.assign, lambda e: e["x"] * variable)


def changed_function_attribute():
    def fn(example):
        return example["y"] * fn.factor

    return changing(lambda n: setattr(fn, "factor", n), fn)


def changed_global_seed():
    return changing(tf.random.set_seed, noise)


def callback_with_a_fresh_list(dataset):
    seen = []

    def count(y):
        seen.append(y)
        return np.int64(len(seen))

    return dataset.map(lambda e: tf.numpy_function(count, [e["y"]], tf.int64))


def signed_zero():
    zeros = itertools.cycle([0.0, -0.0])
    return lambda d: d.map(functools.partial(lambda zero, e: e["x"] * zero, next(zeros)))


def always(fn):
    return lambda: fn


def mapping(fn):
    return always(lambda d: d.batch(5).map(fn))


PIPELINES = {
    "shuffle": always(lambda d: d.shuffle(23).batch(4).map(lambda e: (e["x"] / 255, e["y"]))),
    "shuffle, repeat": always(lambda d: d.shuffle(23).repeat(3).batch(4)),
    "seeded shuffle, repeat": always(lambda d: d.shuffle(9, seed=1).repeat(3)),
    "fixed shuffle, repeat": always(lambda d: d.shuffle(9, 1, False).repeat(2)),
    "shuffle, no-op, repeat": always(lambda d: d.shuffle(9).skip(0).repeat(2)),
    "shuffle, repeat once": always(lambda d: d.shuffle(9).repeat(1).batch(4)),
    "shuffle, repeat, take": always(lambda d: d.shuffle(9).repeat(2).take(46).batch(4)),
    "shuffle, two repeats": always(lambda d: d.shuffle(9).repeat(2).batch(4).repeat(2)),
    "shuffle, batch, repeat": always(lambda d: d.shuffle(9).batch(4).repeat(2)),
    "shuffle, identity, repeat": always(lambda d: d.shuffle(9).map(lambda e: e).repeat(2)),
    "repeat, shuffle": always(lambda d: d.repeat(2).shuffle(9).take(30)),
    "random op": always(lambda d: d.map(noise)),
    "random op, repeat": always(lambda d: d.map(noise).repeat(2)),
    "seeded op": always(lambda d: d.map(lambda e: tf.random.uniform([], seed=3))),
    "python seed": always(lambda d: d.shuffle(23, seed=random.getrandbits(20))),
    "python counter": python_counter,
    "counter in map": counter_in_map,
    "python random in map": always(lambda d: d.map(lambda e: e["x"] * random.random())),
    "numpy random in map": always(lambda d: d.map(lambda e: e["x"] * np.random.rand())),
    "callable object": lambda: functools.partial(lambda fn, d: d.map(fn), Stateful()),
    "changed global": lambda: changing(set_scale, scaled),
    "changed global of a helper": lambda: changing(set_scale, through_a_helper),
    "changed module": lambda: changing(
        lambda n: setattr(SETTINGS, "n", n), lambda e: e["y"] * SETTINGS.n
    ),
    "changed array": changed_array,
    "changed dict": changed_dict,
    "changed dataclass": changed_dataclass,
    "changed class": changed_class,
    "changed enum": lambda: changing(set_scale, lambda e, mode=Mode.TRAIN: e["x"] * mode.scale()),
    "random op, used twice": always(lambda d: tf.data.Dataset.zip((d.map(noise), d.map(noise)))),
    "changed variable": changed_variable,
    "changed function attribute": changed_function_attribute,
    "changed global seed": changed_global_seed,
    "callback": always(callback_with_a_fresh_list),
    "signed zero": signed_zero,
    "len": always(
        lambda d: d.batch(len(d)).map(functools.partial(lambda n, e: e["y"] / n, len(d)))
    ),
    "filter": always(lambda d: d.filter(lambda e: e["y"] % 3 == 1)),
    "autograph": always(lambda d: d.map(lambda e: e["x"] if e["y"] > 5 else -e["x"])),
    "parallel": always(lambda d: d.map(scaled, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)),
    "two maps": always(lambda d: d.map(lambda e: e["x"] * 0.1).map(lambda x: x * 0.7)),
    "dropped remainder": always(lambda d: d.batch(5, drop_remainder=True)),
    "padded": always(lambda d: d.map(lambda e: tf.range(e["y"])).padded_batch(4)),
    # Grappler regroups or replaces these, which changes their rounding.
    "two factors": mapping(lambda e: e["x"] * 0.1 * 0.7),
    "two terms": mapping(lambda e: (e["x"] + 0.1) + e["x"][::-1]),
    "common factor": mapping(lambda e: e["x"] * 0.3 + e["x"][::-1] * 0.3),
    "root": mapping(lambda e: e["x"] / tf.sqrt(tf.abs(e["x"][::-1]))),
    "log": mapping(lambda e: tf.math.log(1 + tf.abs(e["x"]) * 1e-6)),
    "power": mapping(lambda e: tf.abs(e["x"]) ** 3.0),
    "times zero": mapping(lambda e: e["x"] * 0.0),
    "normalise": mapping(lambda e: (e["x"] - 0.1307) / 0.3081),
}


def calls(make, read):
    tf.random.set_seed(7)
    random.seed(7)
    np.random.seed(7)
    preprocess = make()
    datasets = (preprocess(read()) for _ in range(CALLS))
    return [(d.element_spec, examples(d), examples(d)) for d in datasets]


@pytest.mark.parametrize("name", PIPELINES)
def test_results_equal_plain_tf_data(data, name):
    plain = calls(PIPELINES[name], lambda: tf.data.Dataset.from_tensor_slices(ARRAYS))
    assert calls(PIPELINES[name], lambda: data.create_tf_dataset_for_client("a")) == plain


def test_random_ops_inside_a_training_function_equal_plain_tf_data(data):
    @tf.function
    def total(dataset):
        return dataset.reduce(tf.zeros([40]), lambda total, x: total + x)

    def totals(read):
        tf.random.set_seed(7)
        return [total(read().shuffle(9).map(noise)).numpy().tobytes() for _ in range(CALLS)]

    plain = totals(lambda: tf.data.Dataset.from_tensor_slices(ARRAYS))
    assert totals(lambda: data.create_tf_dataset_for_client("a")) == plain


def test_datasets_made_from_one_shuffle_share_its_orders(data):
    def passes(dataset):
        shuffled = dataset.map(lambda e: e["y"]).shuffle(9, seed=1)
        inside = tf.function(lambda d: d.reduce(np.int64(0), lambda total, y: total * 2 + y))
        reads = (shuffled.repeat(2), shuffled, shuffled.repeat(3), shuffled.repeat(2))
        return [(examples(d), inside(d).numpy().tolist()) for d in reads]

    plain = passes(tf.data.Dataset.from_tensor_slices(ARRAYS))
    assert passes(data.create_tf_dataset_for_client("a")) == plain


def test_without_a_seed_each_read_is_fresh(data):
    noisy = data.preprocess(lambda d: d.shuffle(23).map(noise))
    reads = {repr(examples(noisy.create_tf_dataset_for_client("a"))) for _ in range(CALLS)}
    assert len(reads) == CALLS


def test_the_dataset_is_an_ordinary_one(data):
    dataset = data.create_tf_dataset_for_client("a").batch(23).map(scaled)
    assert isinstance(dataset, tf.data.Dataset)
    assert dataset.options() == tf.data.Options()
    assert len(next(dataset.as_numpy_iterator())) == 23
    assert len(tf.function(lambda iterator: next(iterator))(iter(dataset))) == 23
    assert len(list(tf.data.Dataset.zip((dataset, dataset)))) == 1
    with pytest.raises(ValueError, match="predicate"):
        dataset.filter(lambda x: x)


def random_formula(rng, depth):
    """Returns a function of two tensors, made of the arithmetic that may skip Grappler."""
    if depth == 0:
        constant = float(rng.choice([0.0, 1.0, -1.0, 0.5, 2.0, 3.0, 0.1, 255.0]))
        return rng.choice([lambda x, y: x, lambda x, y: y, lambda x, y: tf.constant(constant)])
    left, right = (random_formula(rng, rng.randrange(depth)) for _ in range(2))
    if rng.random() < 0.3:
        unary = [tf.negative, tf.abs, tf.square, tf.sqrt, tf.exp, tf.math.log, tf.math.reciprocal]
        op = rng.choice([*unary, tf.math.rsqrt, tf.reduce_max, tf.reduce_mean, tf.round])
        return lambda x, y: op(left(x, y))
    op = rng.choice([tf.add, tf.subtract, tf.multiply, tf.divide, tf.maximum, tf.pow] * 2)
    return lambda x, y: op(left(x, y), right(x, y))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FORMULAS", 40))))
def test_arithmetic_rounds_as_in_plain_tf_data(data, seed):
    formula = random_formula(random.Random(seed), 4)

    def fn(example):
        return formula(example["x"], example["x"][:, ::-1])

    fn.trace_key = seed
    plain = examples(tf.data.Dataset.from_tensor_slices(ARRAYS).batch(8).map(fn))
    for _ in range(2):
        assert examples(data.create_tf_dataset_for_client("a").batch(8).map(fn)) == plain


@pytest.mark.parametrize(
    "preprocess",
    [
        lambda d: d.shuffle(100, 1).repeat(2).batch(999).map(lambda b: b["x"] / 3 + 1),
        lambda d: d.shuffle(100, 1).take(-1).repeat(2).map(lambda e: e["x"] / 3 * 7).batch(999),
    ],
)
def test_a_large_client_of_narrow_examples_equals_plain_tf_data(preprocess):
    arrays = {"x": np.random.default_rng(0).normal(size=(5000, 2)).astype(np.float32)}
    ours = cd.TestClientData({"a": arrays}).preprocess(preprocess).create_tf_dataset_for_client("a")
    theirs = preprocess(tf.data.Dataset.from_tensor_slices(arrays))
    for _ in range(2):
        assert examples(ours) == examples(theirs)
