"""Data that users' functions define give one answer on every path, or refuse."""

import functools
import itertools
import logging
import random
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd

Dataset = tf.data.Dataset
slices = Dataset.from_tensor_slices
CLIENTS = {"a": [1, 2], "b": [3], "c": [4, 5, 6]}
BASE = cd.TestClientData(CLIENTS)
make = cd.ClientData.from_clients_and_tf_fn


@pytest.fixture(autouse=True)
def no_global_seed():
    yield
    tf.random.set_seed(None)


def values(dataset):
    return [value.tolist() for value in dataset.as_numpy_iterator()]


def pooled(data):
    return values(data.create_tf_dataset_from_all_clients(seed=0))


def eager(data):
    return [value for dataset in data.datasets(seed=0) for value in values(dataset)]


def traced(data, client_id):
    return values(tf.function(data.create_tf_dataset_for_client)(tf.constant(client_id)))


def ints(found):
    return Dataset.from_tensor_slices(tf.constant(found, tf.int32))


def only_text(client_id):
    try:
        return ints(CLIENTS[client_id])
    except TypeError:
        return ints([])


class Subclass(cd.ClientData):
    client_ids = property(lambda self: list(CLIENTS))
    element_type_structure = property(lambda self: tf.TensorSpec([], tf.int32))
    serializable_dataset_fn = property(lambda self: self.read)

    def read(self, client_id):
        return self.helper(client_id)

    def helper(self, client_id):
        return ints(CLIENTS[client_id] if type(client_id) is str else [])


@pytest.mark.parametrize(
    "build",
    [
        lambda: make(CLIENTS, lambda i: ints(CLIENTS.get(str(i), []))),
        lambda: make(CLIENTS, tf.function(lambda i: ints(CLIENTS.get(f"{i}", [])))),
        lambda: make(CLIENTS, only_text),
        lambda: make(range(40), lambda i: ints([int("%s" % i == "33")])),  # noqa: UP031
        lambda: cd.TransformingClientData(BASE, lambda i: lambda x: -x if f"{i}" == "c" else x),
        Subclass,
    ],
)
def test_a_function_of_the_ids_python_value_is_pooled_by_python_and_refused_by_graphs(build):
    data = build()
    assert pooled(data) == eager(data) != []
    with pytest.raises(cd.InputError, match=r"text or the Python type of the id.*save\(path\)"):
        traced(data, data.client_ids[0])


def test_a_function_that_tests_the_type_of_its_path_gets_text(tmp_path):
    def read(path):
        lengths = tf.data.TextLineDataset(path).map(tf.strings.length)
        return lengths if isinstance(path, str) else lengths.take(0)

    (tmp_path / "a").write_text("one\nthree\n")
    data = cd.FilePerUserClientData.create_from_dir(tmp_path, read)
    assert data.arrays("a").tolist() == pooled(data) == [3, 5]


def test_a_pool_that_calls_python_resumes(tmp_path):
    data = make(CLIENTS, lambda i: ints(CLIENTS.get(str(i), []))).subset(["c", "a"])
    iterator = iter(data.create_tf_dataset_from_all_clients(seed=0))
    first = int(next(iterator))
    path = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "checkpoint"))
    resumed = iter(data.create_tf_dataset_from_all_clients(seed=0))
    tf.train.Checkpoint(iterator=resumed).read(path)
    assert [first, *map(int, resumed)] == eager(data)


@pytest.mark.parametrize("seed", [None, 3])
def test_logging_and_checking_the_id_of_random_data_changes_nothing(seed):
    def read(client_id):
        if isinstance(client_id, str) and client_id not in CLIENTS:
            raise ValueError(f"No client {client_id}")
        logging.info(f"Reading {client_id}")
        tf.debugging.Assert(tf.size(client_id) == 1, [f"Bad id {client_id}"])
        noisy = BASE.serializable_dataset_fn(client_id).shuffle(9)
        return noisy.map(lambda x: x + 10 * tf.random.uniform([], 0, 9, tf.int32), 2)

    tf.random.set_seed(seed)
    assert sorted(x % 10 for x in traced(make(CLIENTS, read), "c")) == [4, 5, 6]


def counter():
    count = itertools.count()
    return lambda: next(count) // 5


def generator():
    rng = np.random.default_rng(0)
    return lambda: int(rng.random() < 0.3)


@pytest.mark.parametrize(
    "draws",
    [
        lambda: lambda: int(random.random() < 0.5),
        lambda: lambda: int(np.random.default_rng().integers(2)),
        generator,
        counter,
    ],
)
def test_python_state_does_not_freeze(draws):
    draw = draws()
    many = cd.TestClientData({f"{c:02}": [0] for c in range(30)})
    data = many.preprocess(lambda dataset: dataset.take(0).concatenate(ints([draw()])))
    assert len(set(pooled(data))) > 1
    with pytest.raises(cd.InputError, match="another result on each call"):
        traced(data, "00")


def test_python_state_that_changes_no_result_is_traced():
    calls = []

    def preprocess(dataset):
        calls.append(1)
        np.random.seed(0)
        return dataset.concatenate(ints(np.random.permutation(3)))

    assert traced(BASE.preprocess(preprocess), "b") == [3, 2, 1, 0]


def test_after_set_seed_each_client_has_its_own_noise_and_runs_repeat():
    def run():
        tf.random.set_seed(5)
        noisy = BASE.preprocess(lambda d: d.take(1).map(lambda _: tf.random.uniform([])))
        return eager(noisy) + pooled(noisy), noisy

    (first, noisy), (second, _) = run(), run()
    assert first == second and len(set(first)) == 6
    read = tf.function(noisy.serializable_dataset_fn)
    assert values(read(tf.constant("a"))) != values(read(tf.constant("b")))


@pytest.fixture(scope="module")
def pairs():
    rows = np.arange(60)
    return cd.from_table({"c": rows % 2, "x": rows, "y": rows}, "c")


def shifted(shift, example):
    return {name: value + shift for name, value in example.items()}


def noise(example):
    return shifted(tf.random.uniform([], 0, 1 << 20, tf.int64) * 100, example)


def in_python(dataset):
    def rows():
        yield from random.sample([*dataset.as_numpy_iterator()], 30)

    return Dataset.from_generator(rows, output_signature=dataset.element_spec)


RANDOM_ORDERS = {
    "shuffle": lambda d: d.shuffle(100),
    "python seed": lambda d: d.shuffle(100, seed=random.getrandbits(30)),
    "inner shuffle": lambda d: d.batch(30).flat_map(lambda b: slices(b).shuffle(30)),
    "filter": lambda d: d.filter(lambda _: tf.random.uniform([]) < 0.9).take(9),
    "parallel": lambda d: d.map(lambda e: e, 2, deterministic=False),
    "generator": in_python,
}


@pytest.mark.parametrize("name", RANDOM_ORDERS)
def test_a_random_order_is_neither_split_nor_zipped(pairs, name):
    view = pairs.preprocess(RANDOM_ORDERS[name])
    with pytest.raises(cd.InputError, match="Split first"):
        view.subset(["1"]).split_examples(0.2, seed=0)
    with pytest.raises(cd.InputError, match="Zip first"):
        cd.zip((view.select(["x"]), pairs.select(["y"])))


def test_a_shuffle_that_takes_the_programs_seed_is_not_split(pairs):
    tf.random.set_seed(0)
    with pytest.raises(cd.InputError, match="Split first"):
        pairs.preprocess(lambda d: d.shuffle(100)).split_examples(0.2)


@pytest.mark.parametrize("fn", [lambda d: d.shuffle(100), lambda d: d.map(noise)])
def test_zipped_features_of_one_view_stay_together(pairs, fn):
    view = pairs.preprocess(fn)
    both = cd.zip((view.select(["x"]), {"label": view.select(["y"])}))
    x, y = both.arrays("0")
    assert x["x"].tolist() == y["label"]["y"].tolist() != pairs.arrays("0")["x"].tolist()
    assert all(x["x"] == y["label"]["y"] for x, y in both.create_tf_dataset_from_all_clients())
    with pytest.raises(cd.InputError, match="Zip first"):
        cd.zip((view.select(["x"]), view.preprocess(lambda d: d.map(lambda e: e["y"]))))


def test_zipped_features_of_one_view_keep_their_attributes(pairs):
    view = pairs.with_attributes({"old": [1, 2]}).preprocess(lambda d: d.shuffle(100))
    view = view.with_attributes({"old": None, "site": ["north", "south"]}).subset(["1"])
    both = cd.zip((view.select(["x"]), view.select(["y"]).with_attributes({"age": [7]})))
    found = {name: column.tolist() for name, column in both.attributes.items()}
    assert found == {"site": ["south"], "age": [7]}


@pytest.mark.parametrize(
    "fn",
    [
        lambda d: d.shuffle(100, seed=1),
        lambda d: d.filter(lambda e: e["y"] >= 0).map(noise),
        lambda d: d.map(functools.partial(shifted, random.randrange(2) * 100)),
    ],
)
def test_a_fixed_order_is_split_and_zipped(pairs, fn):
    view = pairs.preprocess(fn)
    held = [view.split_examples(0.2)[1].arrays("0")["x"] % 100 for _ in range(2)]
    assert held[0].tolist() == held[1].tolist()
    one, other = cd.zip((view, pairs.preprocess(fn))).arrays("0")
    assert (one["x"] % 100 == other["y"] % 100).all()


def test_batches_are_not_counted_as_examples(tmp_path):
    data = cd.from_table({"c": [0] * 21 + [1] * 40 + [2], "y": np.arange(62)}, "c")
    batched = data.preprocess(lambda d: d.batch(20).map(lambda e: e["y"]))
    made = make(["0"], lambda _: Dataset.range(5).batch(2))
    for view in batched, batched.subset(["0"]), batched.save(tmp_path / "s"), cd.zip((made, made)):
        with pytest.raises(cd.InputError, match=r"cohorts counts examples.*unbatch"):
            cd.cohorts(view, lambda _: ["0"], 1, None)
        with pytest.raises(cd.InputError, match="Weighted counts examples"):
            cd.sampling.Weighted(view, 1)
    assert cd.sampling.Weighted(batched, 1, data.client_sizes())(0)
    packed = data.preprocess(lambda d: d.batch(20, drop_remainder=True))
    for view, sizes in (
        (batched.preprocess(lambda d: d.unbatch()), [21, 40, 1]),
        (packed, [1, 2, 0]),
    ):
        (cohort,) = cd.cohorts(view, lambda _: ["0", "1", "2"], 1, None)
        assert list(cohort.num_examples) == sizes


def saved(data, path):
    iterator = iter(data.create_tf_dataset_from_all_clients(seed=0))
    next(iterator)
    return tf.train.Checkpoint(iterator=iterator).write(str(path))


def resumed(data, path):
    iterator = iter(data.create_tf_dataset_from_all_clients(seed=0))
    tf.train.Checkpoint(iterator=iterator).read(path)
    return [value.numpy() for value in iterator]


class Scaled(cd.TestClientData):
    @property
    def serializable_dataset_fn(self):
        read = super().serializable_dataset_fn
        return lambda client_id: read(client_id).map(lambda x: x * 2)


def scaled(factor):
    data = Scaled({str(c): [*range(c, c + 900)] for c in range(4)})
    return data.preprocess(lambda d: d.take(2).map(lambda x: x * factor))


def test_a_checkpoint_is_restored_under_the_same_function_alone(tmp_path):
    path = saved(scaled(2), tmp_path / "checkpoint")
    assert resumed(scaled(2), path) == pooled(scaled(2))[1:]
    with pytest.raises(tf.errors.OpError, match="other data, function"):
        resumed(scaled(3), path)


def test_steps_that_were_planned_for_other_data_are_not_read(tmp_path):
    def iterator_of(first):
        data = cd.from_table({"c": [0] * 300_000, "x": np.arange(300_000) + first}, "c")
        # A plain dataset, whose iterator saves no tag beside its state.
        pool = data.create_tf_dataset_from_all_clients(seed=0).batch(1000)
        return iter(tf.data.Dataset.range(0).map(lambda n: {"x": n[None]}).concatenate(pool))

    iterator, other = iterator_of(0), iterator_of(1)
    next(iterator)
    path = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(iterator=other).read(path)
    with pytest.raises(tf.errors.OpError, match="other data"):
        list(other)


def test_a_checkpoint_is_not_restored_after_a_clients_file_has_changed(tmp_path):
    (file := tmp_path / "a").write_text("1\n2\n")
    data = cd.FilePerUserClientData({"a": file}, tf.data.TextLineDataset)
    path = saved(data, tmp_path / "checkpoint")
    assert resumed(data, path) == [b"2"]
    file.write_text("1\n3\n")
    with pytest.raises(tf.errors.OpError, match="other data"):
        resumed(data, path)


FORKS = """
import os, signal, tensorflow, tff_clientdata as cd
data = cd.TestClientData({"a": [1]})
for _ in range(2):
    if not os.fork():
        signal.alarm(60)
        try:
            view = data.preprocess(lambda d: d.map(lambda x: x + 1))
            print([view.arrays("a") for _ in range(4)][-1], flush=True)
        except cd.InputError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    data.preprocess(lambda d: d.map(lambda x: x + 1)).arrays("a")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely.")
def test_a_forked_child_reads_until_the_parent_has_and_is_then_refused():
    run = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True, check=True)
    before, after = run.stdout.splitlines()
    assert before == "[2]" and "spawn" in after and "save(path)" in after


def test_a_random_order_is_not_split_after_a_step_has_copied_it(tmp_path):
    data = cd.from_table({"c": [0] * 50, "x": np.arange(50)}, "c")
    copied = data.preprocess(lambda d: d.shuffle(50)).with_features(lambda b: {"y": b["x"]})
    with pytest.raises(cd.InputError, match="random order"):
        copied.split_examples(0.2)
    assert copied.save(tmp_path / "once").split_examples(0.2)[1].client_sizes() == [10]


@pytest.mark.parametrize(
    "use",
    [
        lambda data: data.repartition(cd.partition.IID(2)),
        lambda data: data.split_examples(0.5),
        lambda data: data.folds(2),
        lambda data: data.filter_clients(min_examples=2),
        lambda data: data.filter_clients(max_examples=50),
        lambda data: cd.prepare.windows(data, 2),
        lambda data: pytest.importorskip("datasets") and cd.flower.FederatedDataset(data),
    ],
)
def test_batches_are_not_dealt_or_cut_as_examples(use):
    data = cd.from_table({"c": [0] * 41 + [1] * 40, "y": np.arange(81)}, "c")
    batched = data.preprocess(lambda d: d.batch(20))
    with pytest.raises(cd.InputError, match=r"counts examples.*unbatch"):
        use(batched)
    assert use(batched.preprocess(lambda d: d.unbatch()))
    assert len(batched.filter_clients(min_examples=1)) == 2
