import collections

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd

Dataset = tf.data.Dataset
make = cd.ClientData.from_clients_and_tf_fn


def values(dataset):
    return list(dataset.as_numpy_iterator())


def own_id(client_id):
    return Dataset.from_tensors(client_id)


def from_dict(clients, **options):
    return make(clients, lambda i: Dataset.from_tensor_slices(clients[i]), **options)


def test_the_abstract_class_names_the_ways_to_make_one():
    with pytest.raises(TypeError, match=r"from_table.*from_clients_and_tf_fn"):
        cd.ClientData()


@pytest.mark.parametrize("kind", [iter, tuple, np.array, dict.fromkeys])
@pytest.mark.parametrize("ids", [["b", "a"], [2, 1]])
def test_ids_come_from_any_iterable(kind, ids):
    data = make(kind(ids), own_id)
    assert data.client_ids == ids and type(data.client_ids[0]) is type(ids[0])


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["a", "a"], "Duplicate client id 'a'"),
        ("abc", r"pass \['abc'\]"),
        (3, "list of client ids"),
        ([], "At least one client_id"),
        (["a", 1], "int and str"),
        ([None], "NoneType"),
    ],
)
def test_bad_ids(ids, message):
    with pytest.raises(cd.InputError, match=message):
        make(ids, own_id)


@pytest.mark.parametrize(
    ("fn", "message"), [(None, "serializable_dataset_fn"), (lambda i: [1], "return a dataset")]
)
def test_bad_functions(fn, message):
    with pytest.raises(TypeError, match=message):
        make(["a"], fn)


def test_the_function_is_called_once_at_first_and_then_for_each_read():
    calls = []
    data = make([5, 6], lambda i: calls.append(i) or own_id(i))
    assert calls == [5]
    data.create_tf_dataset_for_client(np.int64(6))
    assert calls == [5, 6] and type(calls[1]) is int
    make([5, 6], calls.append, element_type_structure=data.element_type_structure)
    assert calls == [5, 6]


@pytest.mark.parametrize("later", [{"x": [[1.5]]}, {"x": [[1, 2]]}, {"x": [[1]], "y": [1]}, [[1]]])
def test_a_later_client_with_another_spec(later):
    data = from_dict({"a": {"x": [[1]]}, "b": later})
    for view in (data, data.preprocess(lambda dataset: dataset.batch(2))):
        with pytest.raises(cd.SpecMismatchError, match="Client 'b'"):
            view.create_tf_dataset_for_client("b")


def test_key_order_does_not_matter():
    data = from_dict(
        {"a": collections.OrderedDict(x=[1], y=[2]), "b": collections.OrderedDict(y=[4], x=[3])}
    )
    assert values(data.create_tf_dataset_for_client("b")) == [collections.OrderedDict(x=3, y=4)]


def test_a_declared_spec_admits_sizes_that_vary():
    spec = tf.TensorSpec([None], tf.int32)
    data = from_dict({"a": [[1]], "b": [[1, 2]]}, element_type_structure=spec)
    assert data.create_tf_dataset_for_client("b").element_spec == spec
    with pytest.raises(TypeError, match="element_type_structure"):
        from_dict({"a": [1]}, element_type_structure=tf.int32)


def test_an_empty_first_client_does_not_set_the_spec():
    data = from_dict({"a": [], "b": ["text"]})
    assert data.create_tf_dataset_for_client("a").element_spec == tf.TensorSpec([], tf.string)
    assert data.client_sizes().tolist() == [0, 1]


def test_a_python_only_function_is_not_pooled_but_can_be_saved(tmp_path):
    data = from_dict({"a": [1], "b": [2]})
    with pytest.raises(cd.InputError, match=r"could not be traced.*save\(path\)"):
        data.create_tf_dataset_from_all_clients()
    assert sorted(values(data.save(tmp_path / "s").create_tf_dataset_from_all_clients())) == [1, 2]


class TestTrainTestClientSplit:
    def split(self, sizes, count, seed=0):
        data = from_dict({i: [1] * size for i, size in zip("abcdefghij", sizes, strict=False)})
        return cd.ClientData.train_test_client_split(data, count, seed)

    def test_the_seeded_order_is_that_of_tff(self):
        train, test = self.split([1] * 10, 3)
        assert (train.client_ids, test.client_ids) == (list("ciejbgh"), list("fad"))

    def test_empty_clients_go_to_the_end_of_train(self):
        train, test = self.split([0] + [1] * 9, 3)
        assert (train.client_ids, test.client_ids) == (list("ciejbga"), list("fdh"))

    def test_train_does_not_serve_a_test_client(self):
        train, test = cd.ClientData.train_test_client_split(make(["a", "b"], own_id), 1)
        (held_out,) = test.client_ids
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"{held_out}.+ is not a client"):
            values(tf.function(train.serializable_dataset_fn)(tf.constant(held_out)))

    @pytest.mark.parametrize(
        ("sizes", "count", "message"),
        [
            ([1] * 10, 0, "Please specify"),
            ([1] * 10, 11, "has only 10 clients.*11"),
            ([1] * 10, 0.2, r"split_clients\(0.2\)"),
            ([1, 0, 0], 2, r"too many clients with no data\."),
        ],
    )
    def test_what_cannot_be_split(self, sizes, count, message):
        with pytest.raises(cd.InputError, match=message):
            self.split(sizes, count)


@pytest.mark.parametrize("size", [3, 5000])
def test_a_map_with_an_int32_among_its_outputs_in_a_tuned_pipeline(size):
    data = from_dict({"a": np.arange(size, dtype=np.int32)}).preprocess(
        lambda dataset: dataset.batch(size).map(lambda x: (x, x + 1))
    )
    for _ in range(3):  # Later reads reuse the trace.
        assert [y[-1] for _, y in data.create_tf_dataset_for_client("a")] == [size]
