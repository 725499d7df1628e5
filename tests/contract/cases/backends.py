import collections
import functools
from unittest import mock

import numpy as np
import tensorflow as tf

import tff_clientdata as cd
from tests.contract.model import Case, clients, examples, expected, stored
from tff_clientdata.sources.source import source_of
from tff_clientdata.store import shards


def case_in_memory(folder):
    return Case(cd.TestClientData(clients()), expected(clients()))


def case_store(folder):
    stored(folder)
    return Case(cd.load(folder / "store"), expected(clients()))


def case_store_of_many_shards(folder):
    arrays = clients({"a": 2, "giant": 700, "empty": 0, "b": 90, "last": 0})
    with mock.patch.object(shards, "SHARD_BYTES", 1):
        data = cd.TestClientData(arrays).save(folder / "store", memory_limit=1 << 16)
    assert (
        source_of(data).store.manifest.splits_clients
        and len(source_of(data).store.manifest.shards) > 2
    )
    return Case(data, expected(arrays))


def count_up(client_id):
    return tf.data.Dataset.range(
        tf.cast(client_id, tf.int64) * 100, tf.cast(client_id, tf.int64) * 101
    )


def case_concrete_with_integer_ids(folder):
    ids = [0, 3, 1, 2]
    data = cd.ClientData.from_clients_and_tf_fn(ids, count_up)
    return Case(data, {i: examples(count_up(i)) for i in ids}, strangers=(4, -1))


def variable(client_id):
    def example(i):
        lengths = tf.range(i % 3)
        return collections.OrderedDict(
            tokens=tf.range(i),
            grid=tf.fill([i % 2, i % 3], tf.cast(i, tf.float32)),
            words=tf.fill([i % 3], client_id),
            name=tf.strings.join([client_id, tf.strings.as_string(i)]),
            ragged=tf.RaggedTensor.from_row_lengths(tf.range(tf.reduce_sum(lengths)), lengths),
            sparse=tf.sparse.from_dense(tf.eye(tf.cast(i, tf.int32), 4)),
        )

    return tf.data.Dataset.range(tf.cast(tf.strings.length(client_id), tf.int64)).map(example)


def case_concrete(folder):
    ids = ["", "three", "it's é", "a"]
    return Case(cd.ConcreteClientData(ids, variable), {i: examples(variable(i)) for i in ids})


def case_store_of_variable_shapes(folder):
    case = case_concrete(folder)
    return Case(case.data.save(folder / "store"), case.expected)


def parse_records(path):
    parse = functools.partial(tf.io.parse_tensor, out_type=tf.int64)
    return tf.data.TFRecordDataset(path, buffer_size=1024).map(
        lambda record: {"y": tf.reshape(parse(record), [])}
    )


def case_file_per_user(folder):
    files, arrays = {}, {i: {"y": a["y"]} for i, a in sorted(clients().items())}
    for number, (client_id, values) in enumerate(arrays.items()):
        files[client_id] = str(folder / f"{number}.tfrecord")
        with tf.io.TFRecordWriter(files[client_id]) as writer:
            for y in values["y"]:
                writer.write(tf.io.serialize_tensor(y).numpy())
    return Case(cd.FilePerUserClientData(files, parse_records), expected(arrays), sized=False)


class Letters(cd.ClientData):
    """A user's subclass, with the three members and nothing else."""

    def __init__(self):
        self._ids, self._num_examples, self._rows = ["ab", "", "cde"], 5, {}

    client_ids = property(lambda self: list(self._ids))
    element_type_structure = property(lambda self: tf.TensorSpec([], tf.uint8))

    @property
    def serializable_dataset_fn(self):
        def read(client_id):
            known = tf.reduce_any(tf.equal(client_id, self.client_ids))
            check = tf.raw_ops.Assert(condition=known, data=[client_id, "is not a client"])
            with tf.control_dependencies([check]):
                return tf.data.Dataset.from_tensor_slices(tf.io.decode_raw(client_id, tf.uint8))

        return read


def case_subclass(folder):
    arrays = {i: np.frombuffer(i.encode(), np.uint8) for i in Letters().client_ids}
    return Case(Letters(), expected(arrays))


class Doubling:
    """A user's change to a backend, which every path must show."""

    @property
    def serializable_dataset_fn(self):
        read = super().serializable_dataset_fn
        return lambda client_id: read(client_id).map(lambda x: 2 * x)


class Doubled(Doubling, cd.TestClientData):
    pass


def case_subclass_of_a_backend(folder):
    doubled = {"a": np.int32([2, 4]), "b": np.int32([6])}
    return Case(Doubled({"a": [1, 2], "b": [3]}), expected(doubled))


def case_store_of_a_wide_table(folder):
    def table(first, size):
        dtypes = ["float64", "bool", "int16", "uint8", "float16"] * 3
        rows = np.arange(first, first + size)
        return {f"c{i}": ((rows + i) % (i + 2)).astype(dtype) for i, dtype in enumerate(dtypes)}

    arrays = {"a": table(0, 3), "none": table(0, 0), "b": table(3, 70), "c": table(73, 65)}
    with mock.patch.object(shards, "SHARD_BYTES", 1):
        data = cd.TestClientData(arrays).save(folder / "store", memory_limit=1 << 16)
    assert (
        len(source_of(data).store.manifest.shards) > 1
        and not source_of(data).store.has_large_clients
    )
    return Case(data, expected(arrays))
