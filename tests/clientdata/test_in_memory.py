import collections

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tests.contract.model import examples
from tff_clientdata import TestClientData

Point = collections.namedtuple("Point", "x")
slices = tf.data.Dataset.from_tensor_slices


@pytest.mark.filterwarnings("error")
def test_pytest_does_not_collect_the_imported_class(request):
    collector = pytest.Class.from_parent(request.node.parent, name=TestClientData.__name__)
    assert collector.collect() == []  # Collecting a class with a constructor would warn.


@pytest.mark.parametrize(
    "value",
    [
        [1, 2],
        [2**40],
        [1, 0.1],
        [True],
        [1j],
        ["é", b"\0"],
        [[1, 2], [3, 4]],
        [np.float64([0.1])],
        ([1], {"x": np.float16([0.1])}),
        {"x": np.array(["a", "bc"]), "y": np.uint16([1, 2])},
        {"x": np.arange(6).reshape(2, 3).T},
        {"x": range(3)},
        {"x": tf.constant([1.5]), "y": [tf.constant("a")], "z": [tf.constant([1, 2], tf.int8)]},
        {"p": Point([1])},
        collections.defaultdict(list, x=[1]),
    ],
    ids=repr,
)
def test_examples_are_those_of_from_tensor_slices(value):
    data = TestClientData({"a": value})
    for dataset in (
        data.create_tf_dataset_for_client("a"),
        data.create_tf_dataset_from_all_clients(),
    ):
        assert dataset.element_spec == slices(value).element_spec
        assert examples(dataset) == examples(slices(value))


def test_the_data_is_copied():
    clients = {"a": {"x": np.arange(2)}}
    data = TestClientData(clients)
    clients["a"]["x"][:] = 9
    clients["b"] = clients["a"]
    assert data.client_ids == ["a"] and data.arrays("a")["x"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("clients", "error", "message"),
    [
        ([[1]], TypeError, "Expected dict"),
        ({}, IndexError, "At least one"),
        ({"a": Point([1])}, TypeError, "found Point"),
        ({"a": np.arange(2)}, TypeError, "found ndarray"),
        ({"a": [1], "b": ([1],)}, TypeError, "client 'b'"),
        ({"a": []}, ValueError, "No data found for client 'a'"),
        ({"a": {"x": [1], "y": [1, 2]}}, ValueError, "same number of examples"),
        ({"a": {"x": 1}}, ValueError, "same number of examples"),
        ({"a": {"x": [[1], [1, 2]]}}, ValueError, "'a'.*'x'"),
    ],
)
def test_bad_clients(clients, error, message):
    with pytest.raises(error, match=message):
        TestClientData(clients)


@pytest.mark.parametrize("later", [{"x": [1.5]}, {"x": [[1]]}, {"y": [1]}, {"x": np.int64([1])}])
def test_a_later_client_with_another_spec(later):
    data = TestClientData({"a": {"x": [1]}, "b": later})
    for read in (data.create_tf_dataset_for_client, data.arrays):
        with pytest.raises(cd.SpecMismatchError, match="Client 'b'"):
            read("b")
    with pytest.raises(cd.SpecMismatchError, match="Client 'b'"):
        data.create_tf_dataset_from_all_clients()


def test_key_order_does_not_matter():
    data = TestClientData({"a": {"x": [1], "y": [2]}, "b": {"y": [4], "x": [3]}})
    assert next(data.create_tf_dataset_for_client("b").as_numpy_iterator()) == {"x": 3, "y": 4}


def test_empty_features_take_the_spec_of_the_other_clients():
    data = TestClientData({"first": {"x": []}, "a": {"x": [[1, 2]]}, "last": {"x": []}})
    assert data.client_sizes().tolist() == [0, 1, 0]
    assert data.arrays("first")["x"].shape == (0, 2) and data.arrays("last")["x"].dtype == np.int32


class TestDeclaredSpec:
    def test_lists_take_its_dtypes_and_may_be_empty(self):
        spec = {"x": tf.TensorSpec([], tf.float64), "y": tf.TensorSpec([], tf.uint8)}
        data = TestClientData({"a": {"x": [], "y": []}, "b": {"x": [0.1], "y": [255]}}, spec)
        assert data.client_sizes().tolist() == [0, 1]
        assert data.arrays("b")["x"].tolist() == [0.1] and data.arrays("b")["y"].dtype == np.uint8

    @pytest.mark.parametrize("value", [[300], [1.5], ["1"], [[1]], [2**70]])
    def test_a_value_that_does_not_fit(self, value):
        data = TestClientData({"a": value}, tf.TensorSpec([], tf.int8))
        with pytest.raises(cd.SpecMismatchError, match="Client 'a'"):
            data.arrays("a")

    def test_shapes_may_vary(self):
        clients = {"a": {"x": [[1], [], [2, 3]]}, "b": {"x": np.int32([[4, 5]])}, "c": {"x": []}}
        data = TestClientData(clients, {"x": tf.TensorSpec([None], tf.int32)})
        pooled = data.create_tf_dataset_from_all_clients()
        assert sorted(e["x"].numpy().tolist() for e in pooled) == [[], [1], [2, 3], [4, 5]]
        assert [row.tolist() for row in data.arrays("a")["x"]] == clients["a"]["x"]
