"""The rules that hold for every `ClientData`, run over each backend and view in `cases/`."""

import contextlib
import multiprocessing
import pickle
import random
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tests.contract.model import all_cases, examples, unstack
from tff_clientdata.base import nested
from tff_clientdata.sources import ids


def traced(data):
    dtype = tf.constant(data.client_ids[0]).dtype
    return tf.function(data.serializable_dataset_fn).get_concrete_function(tf.TensorSpec([], dtype))


def read_all(data):
    return {i: examples(data.create_tf_dataset_for_client(i)) for i in data.client_ids}


def shuffled(case, seed):
    order = list(case.expected)
    np.random.RandomState(seed).shuffle(order)
    return [case.expected[client_id] for client_id in order]


class TestOneAnswer:
    def test_eager_datasets(self, case):
        assert case.data.client_ids == list(case.expected)
        for _ in range(3):  # The second read reuses traces, and the third their lean forms.
            assert read_all(case.data) == case.expected

    def test_traced_function(self, case):
        read = traced(case.data)
        assert {i: examples(read(tf.constant(i))) for i in case.expected} == case.expected

    def test_pooled_dataset(self, case):
        pooled = case.data.create_tf_dataset_from_all_clients(seed=3)
        assert examples(pooled) == [example for own in shuffled(case, 3) for example in own]

    def test_arrays(self, case):
        assert {i: unstack(case.data.arrays(i)) for i in case.expected} == case.expected

    def test_saved_copy(self, case, tmp_path):
        case.data.save(tmp_path / "copy")
        copy = cd.load(tmp_path / "copy")
        assert copy.element_type_structure == case.data.element_type_structure
        assert list(read_all(copy).items()) == [(str(i), own) for i, own in case.expected.items()]

    def test_sizes(self, case):
        sizes = [len(own) for own in case.expected.values()]
        assert case.data.client_sizes().dtype == np.int64
        assert case.data.client_sizes().tolist() == sizes
        assert [case.data.num_examples(i) for i in case.expected] == sizes
        if case.sized:
            assert [len(case.data.create_tf_dataset_for_client(i)) for i in case.expected] == sizes


class TestSpecIsChecked:
    def test_datasets_have_the_declared_spec(self, case):
        declared = case.data.element_type_structure
        assert all(dataset.element_spec == declared for dataset in case.data.datasets())
        assert traced(case.data).structured_outputs.element_spec == declared

    def test_a_wrong_declaration_is_refused(self, case):
        wrong = case.data.preprocess(
            lambda dataset: dataset, element_type_structure={"absent": tf.TensorSpec([], tf.int8)}
        )
        client_id = max(case.expected, key=lambda i: len(case.expected[i]))
        with pytest.raises(cd.SpecMismatchError, match="absent") as caught:
            wrong.create_tf_dataset_for_client(client_id)
        assert repr(client_id) in str(caught.value)
        with pytest.raises(cd.SpecMismatchError, match="absent"):
            traced(wrong)


class TestUnknownIds:
    def test_eagerly(self, case):
        data = case.data
        assert len(data) == len(case.expected) and all(i in data for i in case.expected)
        for stranger in (*case.strangers, None, 1.5):
            assert stranger not in data
            for read in (data.create_tf_dataset_for_client, data.arrays, data.num_examples):
                with pytest.raises(cd.UnknownClientError, match="is not a client in this"):
                    read(stranger)

    def test_traced(self, case):
        read = traced(case.data)
        for stranger in case.strangers:
            with pytest.raises(tf.errors.InvalidArgumentError, match="is not a client"):
                list(read(tf.constant(stranger)))

    def test_duplicates(self, case):
        with pytest.raises(cd.InputError, match="Duplicate"):
            case.data.subset(case.data.client_ids[:1] * 2)
        with pytest.raises(cd.InputError, match="Duplicate"):
            cd.concatenate([case.data, case.data])


def test_it_is_immutable(case):
    data = case.data
    held = data.client_ids
    assert isinstance(held, list)
    data.client_ids.append("intruder")
    data.client_ids.reverse()
    assert held == data.client_ids == list(case.expected)
    held.clear()
    data.client_sizes()[:] = -1
    with contextlib.suppress(AttributeError):
        data.element_type_structure.clear()
    for client_id in case.expected:
        for array in nested.leaves(data.arrays(client_id)):
            inner = [item for item in array.flat if isinstance(item, np.ndarray)]
            for target in (*inner, array):
                with contextlib.suppress(ValueError):
                    target.setflags(write=True)
                    target[...] = 0
    assert read_all(data) == case.expected
    assert {i: unstack(data.arrays(i)) for i in case.expected} == case.expected
    assert data.client_sizes().min() >= 0


def test_an_empty_client_has_the_features_of_the_others(case):
    def described(client_id):
        arrays = case.data.arrays(client_id)
        return [(path, array.dtype, array.shape[1:]) for path, array in nested.items(arrays)]

    smallest, *_, largest = sorted(list(case.expected) * 2, key=lambda i: len(case.expected[i]))
    assert described(smallest) == described(largest)


def test_reading_a_client_does_not_list_the_population(case):
    data, client_id, take = case.data, list(case.expected)[-1], ids.Ids.take

    def take_some(self, positions=None):
        assert positions is not None
        return take(self, positions)

    with mock.patch.object(ids.Ids, "take", take_some):
        assert client_id in data and len(data) and repr(data)
        assert data.num_examples(client_id) == len(unstack(data.arrays(client_id)))
        assert (
            examples(data.subset([client_id]).create_tf_dataset_for_client(client_id))
            == case.expected[client_id]
        )


def test_randomness_comes_from_the_seed(case):
    for global_seed, seed in enumerate([5, np.int64(5)]):
        random.seed(global_seed)
        np.random.seed(global_seed)
        assert [examples(dataset) for dataset in case.data.datasets(seed=seed)] == shuffled(case, 5)
    unseeded = case.data.create_tf_dataset_from_all_clients()
    everything = [example for own in case.expected.values() for example in own]
    assert sorted(map(repr, examples(unseeded))) == sorted(map(repr, everything))
    assert examples(unseeded) == examples(unseeded)


@pytest.fixture(scope="module")
def spawned():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        yield pool


def test_it_pickles_after_use(case):
    traced(case.data)
    assert read_all(case.data) == read_all(pickle.loads(pickle.dumps(case.data))) == case.expected


@pytest.mark.parametrize("name", all_cases())
def test_a_spawned_process_reads_it_before_use(name, spawned, tmp_path):
    case = all_cases()[name](tmp_path)
    assert spawned.apply_async(read_all, [case.data]).get(120) == case.expected


def test_the_function_holds_tensorflow_ops_only(case):
    graph = traced(case.data).graph.as_graph_def()
    nodes = [*graph.node, *(node for fn in graph.library.function for node in fn.node_def)]
    assert nodes and not [
        node.op
        for node in nodes
        if "PyFunc" in node.op or ("Generator" in node.op and node.op != "DummySeedGenerator")
    ]
