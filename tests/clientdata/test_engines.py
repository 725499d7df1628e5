"""The accelerator and the plain engine give the same results, and either can be the one in use."""

import os
import random
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

import tff_clientdata as cd
from tests.contract.model import examples

PLAIN = "TFF_CLIENTDATA_PLAIN_TF"


@pytest.fixture(params=["0", "1"], ids=["accelerator", "plain"])
def engine(request, monkeypatch):
    monkeypatch.setenv(PLAIN, request.param)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    x = np.random.default_rng(0).normal(size=(30, 3)).astype(np.float32)
    table = {"c": np.arange(30) % 3, "x": x, "y": np.arange(30)}
    return cd.from_table(table, "c", path=tmp_path_factory.mktemp("engines") / "store").path


STEPS = [
    lambda d, n: d.shuffle(n + 1, seed=n),
    lambda d, n: d.shuffle(n + 3),
    lambda d, n: d.shuffle(9, n, reshuffle_each_iteration=False),
    lambda d, n: d.repeat(n % 3 + 1),
    lambda d, n: d.take(n + 5),
    lambda d, n: d.skip(n % 3),
    lambda d, n: d.prefetch(n),
    lambda d, n: d.filter(lambda e: e["y"] % 5 != n),
    lambda d, n: d.map(lambda e: {**e, "x": e["x"] / n + 0.1}),
    lambda d, n: d.map(lambda e: {**e, "y": e["y"] * n}, num_parallel_calls=2),
    lambda d, n: d.batch(n, drop_remainder=n < 3).unbatch(),
    lambda d, n: d.flat_map(lambda e: tf.data.Dataset.from_tensors(e).repeat(2)),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("PIPELINES", 8))))
def test_random_pipelines_give_the_same_on_both_engines(path, seed, monkeypatch):
    rng = random.Random(seed)
    steps = [(rng.choice(STEPS), rng.randint(1, 6)) for _ in range(rng.randint(2, 5))]

    def preprocess(dataset):
        for step, number in steps:
            dataset = step(dataset, number)
        return dataset.batch(4)

    def results(is_plain):
        monkeypatch.setenv(PLAIN, is_plain)
        tf.random.set_seed(seed)
        view = cd.load(path).preprocess(preprocess)
        datasets = [*view.datasets(seed=0), view.create_tf_dataset_from_all_clients(0)]
        return type(datasets[0]), [(d.element_spec, examples(d), examples(d)) for d in datasets]

    try:
        (fast_class, fast), (plain_class, plain) = results("0"), results("1")
    finally:
        tf.random.set_seed(None)
    assert fast == plain
    assert fast_class is not plain_class, "The accelerator is off on this version of TensorFlow."


PROGRAM = """
import sys, tensorflow as tf, tff_clientdata as cd
{}
data = cd.load(sys.argv[1]).preprocess(lambda d: d.shuffle(9).map(lambda e: e["y"]))
assert sorted(map(int, data.create_tf_dataset_for_client("0"))) == list(range(0, 30, 3))
assert sorted(map(int, data.create_tf_dataset_from_all_clients())) == list(range(30))
assert not sys.modules.get("tff_clientdata.tfdata.accel")
"""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("tf.__version__ = '2.99.0'", "this is 2.99.0"),
        ("sys.modules['tff_clientdata.tfdata.accel'] = None", "could not be loaded"),
    ],
)
def test_everything_works_without_the_accelerator(path, change, message):
    command = [sys.executable, "-c", PROGRAM.format(change), path]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, PLAIN: "0"})
    assert done.returncode == 0 and done.stderr.count(message) == 1, done.stderr


def test_the_pool_of_a_store_has_a_length(path, engine):
    pool = cd.load(path).create_tf_dataset_from_all_clients()
    batches = pool.shuffle(5).map(lambda e: e["y"]).repeat(2).batch(7).prefetch(1)
    assert (len(pool), len(batches)) == (30, 9) == (len(list(pool)), len(list(batches)))
    assert pool.filter(lambda e: e["y"] > 3).cardinality() == tf.data.UNKNOWN_CARDINALITY


def test_an_unseeded_pool_has_one_shard_but_not_two(path, engine):
    pool = cd.load(path).create_tf_dataset_from_all_clients().batch(4)
    assert examples(pool.shard(1, 0)) == examples(pool)
    with pytest.raises(cd.InputError, match="num_shards"):
        pool.shard(1, 0).unbatch().shard(2, 0)


def test_a_seeded_pool_has_one_snapshot(path, engine, tmp_path):
    for _ in range(3):
        pool = cd.load(path).create_tf_dataset_from_all_clients(seed=1)
        assert len(list(pool.snapshot(str(tmp_path)))) == 30
    assert len(os.listdir(tmp_path)) == 1
    for other in (pool.map(lambda e: {**e, "y": e["y"] + n}) for n in (1, 2)):  # noqa: B023
        assert examples(other.snapshot(str(tmp_path))) == examples(other)
    assert len(os.listdir(tmp_path)) == 3


def test_a_snapshot_tells_apart_the_files_that_its_steps_read(path, engine, tmp_path):
    pool = cd.load(path).create_tf_dataset_from_all_clients(seed=1).map(lambda e: e["y"]).take(0)
    for value in 1, 2:
        other = cd.from_table({"c": [0], "y": [value]}, "c", path=tmp_path / str(value))
        rows = other.create_tf_dataset_from_all_clients(seed=1).map(lambda e: e["y"])
        assert examples(pool.concatenate(rows).snapshot(str(tmp_path / "kept"))) == examples(rows)


def module_of(fn):
    module = tf.Module()
    module.read = tf.function(fn, input_signature=[tf.TensorSpec([], tf.string)])
    return module


@pytest.mark.parametrize("pooled", [False, True])
def test_a_saved_model_needs_a_store_that_lasts(engine, pooled, tmp_path):
    def module(data):
        pool = data.create_tf_dataset_from_all_clients
        pool(0)  # Its functions are traced now, and only referred to later.
        return module_of((lambda unused: pool(0)) if pooled else data.serializable_dataset_fn)

    data = cd.from_table({"c": np.zeros(300, int), "x": np.ones((300, 100))}, "c")
    with pytest.raises(ValueError, match=r"save\(path\)"):
        tf.saved_model.save(module(data), tmp_path / "refused", signatures={})
    tf.saved_model.save(module(data.save(tmp_path / "store")), tmp_path / "model", signatures={})
    assert len(list(tf.saved_model.load(tmp_path / "model").read("0"))) == 300


def test_counting_a_client_is_not_fused_into_a_huge_parallel_batch(engine, tmp_path):
    def preprocess(dataset):
        words = dataset.map(tf.strings.split).unbatch()
        return words.batch(5, drop_remainder=True).map(lambda row: (row[:-1], row[1:]))

    view = cd.TestClientData({"a": ["a b c d"] * 10}).preprocess(preprocess)

    def events(name, fn):
        """Counts the ops and the calls of iterators that TensorFlow's profiler sees."""
        assert fn() == 8  # What is done only once is not counted.
        with tf.profiler.experimental.Profile(str(tmp_path / name)):
            fn()
        (file,) = (tmp_path / name).rglob("*.xplane.pb")
        planes = xplane_pb2.XSpace.FromString(file.read_bytes()).planes
        return sum(len(line.events) for plane in planes for line in plane.lines)

    reading = events("reading", lambda: len(list(view.create_tf_dataset_for_client("a"))))
    # A fused batch would ask its input once for each of its 65,536 places.
    assert 0 < events("counting", lambda: view.num_examples("a")) < reading + 1000
