"""A subclass's own `create_tf_dataset_for_client` is never bypassed silently."""

import pytest
import tensorflow as tf

import tff_clientdata as cd

CLIENTS = {"a": [1, 2], "b": [3], "c": [4, 5, 6]}


class Plain(cd.ClientData):
    client_ids = property(lambda self: list(CLIENTS))
    element_type_structure = property(lambda self: tf.TensorSpec([], tf.int32))
    serializable_dataset_fn = property(lambda self: self.inner.serializable_dataset_fn)

    def __init__(self, clients):
        self.inner = cd.TestClientData(clients)


@pytest.fixture(params=[Plain, cd.TestClientData])
def overriding(request):
    def make(change):
        class Own(request.param):
            def create_tf_dataset_for_client(self, client_id):
                return change(client_id, super().create_tf_dataset_for_client(client_id))

        return Own(CLIENTS)

    return make


def pooled(data):
    return sorted(map(int, data.create_tf_dataset_from_all_clients()))


def test_an_override_that_changes_one_client_is_pooled_and_refused_by_graphs(overriding):
    data = overriding(lambda i, d: d.map(lambda x: -x) if i == "b" else d)
    assert data.arrays("b").tolist() == [-3]
    for view in data, data.subset(["c", "b", "a"]), data.preprocess(lambda d: d):
        assert pooled(view) == [-3, 1, 2, 4, 5, 6]
    with pytest.raises(cd.InputError, match=r"Own.create_tf_dataset_for_client .* 'b' .*save"):
        tf.function(data.subset(["b"]).serializable_dataset_fn)(tf.constant("b"))


def test_an_override_of_random_data_is_honoured():
    class Negated(cd.PreprocessClientData):
        def create_tf_dataset_for_client(self, client_id):
            return super().create_tf_dataset_for_client(client_id).map(lambda x: -x)

    data = Negated(cd.TestClientData(CLIENTS), lambda d: d.shuffle(9).take(1))
    assert len(pooled(data)) == 3 and max(pooled(data)) < 0
    with pytest.raises(cd.InputError, match="num_shards"):
        data.create_tf_dataset_from_all_clients(seed=0).shard(2, 0)


def test_an_override_of_one_client_among_very_many_is_honoured():
    class Emptied(cd.ConcreteClientData):
        def create_tf_dataset_for_client(self, client_id):
            return super().create_tf_dataset_for_client(client_id).take(int(client_id != 7))

    data = Emptied(range(100_000), tf.data.Dataset.from_tensors)
    assert pooled(data.subset([8, 7])) == [8]


def test_a_traced_override_is_seen(overriding):
    data = overriding(lambda _, d: d.map(lambda x: -x))
    read = tf.function(data.create_tf_dataset_for_client)
    assert list(map(int, read(tf.constant("a")))) == [-1, -2]


def test_an_override_with_the_same_examples_is_pooled(overriding):
    data = overriding(lambda i, _: tf.data.Dataset.from_tensor_slices(CLIENTS[i]).shuffle(9))
    assert pooled(data) == [1, 2, 3, 4, 5, 6]


def test_random_data_whose_override_changes_nothing_is_traced():
    class Logged(cd.PreprocessClientData):
        def create_tf_dataset_for_client(self, client_id):
            return super().create_tf_dataset_for_client(client_id)

    data = Logged(cd.TestClientData(CLIENTS), lambda d: d.shuffle(9).take(1))
    assert len(pooled(data)) == len(CLIENTS)
    read = tf.function(data.subset(["b"]).serializable_dataset_fn)
    assert list(map(int, read(tf.constant("b")))) == [3]
