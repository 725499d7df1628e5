import collections
import gc
import pathlib
import re

import grpc
import numpy as np
import psutil
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_clientdata as cd
from tests.contract.model import all_cases, clients, examples, expected, stored
from tff_clientdata import store
from tff_clientdata.base import nested

CASES = all_cases()
Pair = collections.namedtuple("Pair", "y x")
Sorted = collections.namedtuple("Sorted", "x y")
Y, X = np.arange(3), np.arange(3) + 10


def of_elements(arrays):
    return cd.ConcreteClientData(["a"], lambda _: tf.data.Dataset.from_tensor_slices(arrays))


def values(data, client_id):
    return list(data.dataset_computation(client_id).as_numpy_iterator())


@pytest.mark.parametrize("name", CASES)
def test_every_backend_and_view_gives_its_examples_and_refuses_other_ids(name, tmp_path):
    case = CASES[name](tmp_path)
    if not all(type(s) is tf.TensorSpec for s in nested.leaves(case.data.element_type_structure)):
        with pytest.raises(cd.InputError, match="only dense tensors"):
            _ = case.data.dataset_computation
        return
    computation = case.data.dataset_computation
    assert isinstance(computation, tff.Computation)
    for client_id, own in case.expected.items():
        assert examples(computation(client_id)) == own
    for stranger in case.strangers:
        with pytest.raises(grpc.RpcError) as error:
            computation(stranger)
        message = re.sub(r"\\(.)", r"\1", error.value.details())  # TensorFlow escapes quotes.
        assert f"ID '{stranger}' is not a client" in message


@pytest.mark.parametrize("name", ["concrete", "store_of_variable_shapes"])
def test_ragged_and_sparse_features_are_named_and_the_others_work(name, tmp_path):
    case = CASES[name](tmp_path)
    for feature in "ragged", "sparse":
        with pytest.raises(cd.InputError, match=f"'{feature}'.*preprocess"):
            _ = case.data.select(["name", feature]).dataset_computation
    dense = ["tokens", "grid", "words", "name"]
    got = examples(case.data.select(dense).dataset_computation("three"))
    assert got == [{(k,): row[k,] for k in dense} for row in case.expected["three"]]


@pytest.mark.parametrize("arrays", [{"y": Y, "x": X}, Pair(Y, X), Sorted(X, Y)], ids=str)
def test_features_of_one_dtype_keep_their_names(arrays):
    got = values(of_elements(arrays), "a")
    assert [(e["y"], e["x"]) for e in got] == [(0, 10), (1, 11), (2, 12)]


def test_integer_keys_become_text_and_keep_their_values():
    assert values(of_elements({2: Y, 10: X}), "a")[1] == {"2": 1, "10": 11}


def test_an_id_that_tff_would_take_for_another_is_refused():
    with pytest.raises(cd.InputError, match="last character"):
        cd.TestClientData({"a": [1], "a\0": [2]}).dataset_computation("a\0")


def is_one(dataset):
    return dataset.filter(lambda e: e["y"] == 1)


class Filtered(cd.ClientData):
    """A user's subclass that checks no id."""

    client_ids = property(lambda self: ["007"])
    element_type_structure = property(lambda self: {"y": tf.TensorSpec([], tf.int64)})
    serializable_dataset_fn = property(
        lambda self: lambda _: is_one(tf.data.Dataset.from_tensor_slices({"y": Y}))
    )


def test_a_filter_by_equality_keeps_its_examples(tmp_path):
    for data in stored(tmp_path).preprocess(is_one), Filtered():
        assert [e["y"] for e in values(data, "007")] == [1]


def test_a_subclass_that_checks_no_id_still_refuses_others():
    with pytest.raises(grpc.RpcError, match="mistyped"):
        Filtered().dataset_computation("mistyped")


def make_table():
    return tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(np.int64([0, 2]), ["zero", "two"]), "?"
    )


def test_tables_tensors_and_datasets_from_outside_the_function_reach_the_worker():
    outside, large, extra = make_table(), tf.range(1000) * 2, tf.data.Dataset.range(7, 9)

    def inside(dataset):
        table = make_table()
        return dataset.map(table.lookup)

    data = of_elements(Y)
    assert values(data.preprocess(inside), "a") == [b"zero", b"?", b"two"]
    assert values(data.preprocess(lambda d: d.map(outside.lookup)), "a") == [b"zero", b"?", b"two"]
    assert values(data.preprocess(lambda d: d.map(lambda y: large[y])), "a") == [0, 2, 4]
    assert values(data.preprocess(lambda d: d.concatenate(extra)), "a") == [0, 1, 2, 7, 8]
    assert outside.lookup(tf.constant(2, tf.int64)) == "two"


def test_a_variable_is_refused():
    scale = tf.Variable(2, dtype=tf.int64)
    data = of_elements(Y).preprocess(lambda d: d.map(lambda y: y * scale))
    with pytest.raises(cd.InputError, match=r"tf\.Variable"):
        _ = data.dataset_computation


def test_it_can_be_first_used_inside_another_computation(tmp_path):
    data = stored(tmp_path).preprocess(is_one)

    @tff.tensorflow.computation(np.str_)
    def count(client_id):
        return data.dataset_computation(client_id).reduce(0, lambda n, _: n + 1)

    assert count("007") == 1


def test_a_relative_path_is_not_resolved_by_the_worker(tmp_path, monkeypatch):
    want = expected(clients())["o'brien"]
    assert examples(stored(tmp_path, "other").dataset_computation("o'brien")) == want  # It runs.
    monkeypatch.chdir(tmp_path)
    data = stored(pathlib.Path())
    monkeypatch.chdir("/")
    assert examples(data.dataset_computation("o'brien")) == want


def test_temporary_files_outlive_the_data_and_the_computation_that_tff_copied():
    def compose():
        data = cd.from_table({"id": np.arange(9000), "y": np.arange(9000)}, client_column="id")
        view = data.subset([str(i) for i in range(8000, 0, -2)]).select("y")
        datasets = view.dataset_computation

        @tff.federated_computation(tff.FederatedType(np.str_, tff.CLIENTS))
        def read(ids):
            return tff.federated_map(datasets, ids)

        return read

    read = compose()
    gc.collect()
    assert [next(iter(d))["y"] for d in read(["4242", "2"])] == [4242, 2]


def memory():
    """The private bytes of this process, where TFF compiles, and the worker's, with its peak."""
    this = psutil.Process()
    (worker,) = (c for c in this.children() if c.name() == "worker_binary" and c.memory_info().rss)
    fields = [(this, "RssAnon"), (worker, "RssAnon"), (worker, "VmHWM")]
    status = [(pathlib.Path(f"/proc/{p.pid}/status").read_text(), name) for p, name in fields]
    return np.array([int(re.search(rf"{name}:\s*(\d+)", text)[1]) << 10 for text, name in status])


def test_large_shards_are_not_copied_into_private_memory(tmp_path, monkeypatch):
    def first_values(num_clients):
        x = np.repeat(np.arange(num_clients * 2, dtype=np.float32)[:, None], 25_000, axis=1)
        source = {"id": np.arange(len(x)) // 2, "x": x}
        data = cd.from_table(source, client_column="id", path=tmp_path / str(num_clients))
        del source, x
        before = memory()
        got = [values(data, str(i))[0]["x"][0] for i in (0, num_clients // 2, num_clients - 1)]
        return data, got, memory() - before

    monkeypatch.setattr(store.shards, "SHARD_BYTES", 40 << 20)
    cd.federated.stop_workers()  # The next call starts one whose peak is still low.
    values(of_elements(Y), "a")
    first_values(3)
    data, got, growth = first_values(800)
    shards = [path.stat().st_size for path in pathlib.Path(data.path).glob("shard-*")]
    assert sum(size > 30 << 20 for size in shards) >= 3
    assert got == [0, 800, 1598]
    assert growth.max() < 25 << 20
    assert tff.framework.serialize_computation(data.dataset_computation).ByteSize() < 200_000


@pytest.mark.parametrize(
    "read",
    [
        lambda data, _: data.create_tf_dataset_from_all_clients(0),
        lambda data, _: data.create_tf_dataset_for_client("a"),
        lambda data, client_id: data.create_tf_dataset_for_client(client_id),
        lambda data, client_id: data.serializable_dataset_fn(client_id),
    ],
)
def test_equality_and_tables_work_in_a_users_own_computation(read):
    def preprocess(dataset):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [10, 20]), 0)
        return dataset.filter(lambda y: y == 2).map(table.lookup)

    data = cd.TestClientData({"a": [1, 2, 2]}).preprocess(preprocess)
    total = tff.tensorflow.computation(lambda i: read(data, i).reduce(0, tf.add), np.str_)
    assert total("a") == 40


@pytest.mark.parametrize("is_pooled", [False, True])
def test_preprocessing_may_use_the_argument_of_a_users_computation(is_pooled, tmp_path):
    data = stored(tmp_path).subset(["o'brien"])

    @tff.tensorflow.computation(np.int64)
    def count(size):
        view = data.preprocess(lambda d: d.batch(size))
        if is_pooled:
            dataset = view.create_tf_dataset_from_all_clients(0)
        else:
            dataset = view.create_tf_dataset_for_client("o'brien")
        return dataset.reduce(0, lambda total, _: total + 1)

    assert count(2) == 3


class Checked(Filtered):
    """An override as TFF's own classes have it, and a function that logs the id."""

    serializable_dataset_fn = property(lambda self: self.read)

    def read(self, client_id):
        print(f"Reading {client_id}")
        return is_one(tf.data.Dataset.from_tensor_slices({"y": Y})).shuffle(9)

    def create_tf_dataset_for_client(self, client_id):
        if client_id not in self.client_ids:
            raise ValueError(f"ID [{client_id}] is not a client.")
        return self.read(client_id)


def test_a_subclass_may_check_and_log_the_id():
    assert [e["y"] for e in values(Checked(), "007")] == [1]


def test_what_one_trace_would_get_wrong_is_refused():
    base = of_elements(Y)
    for data, message in [
        (base.preprocess(lambda d: d.take(np.random.randint(3))), "another result on each call"),
        (cd.TransformingClientData(base, lambda i: lambda y: y + (f"{i}" == "a")), "text"),
    ]:
        with pytest.raises(cd.InputError, match=message):
            _ = data.dataset_computation


def test_set_seed_does_not_give_every_round_the_same_noise():
    tf.random.set_seed(1)
    try:
        data = of_elements(Y).preprocess(lambda d: d.map(lambda _: tf.random.uniform([])))
        assert values(data, "a") != values(data, "a")
    finally:
        tf.random.set_seed(None)
