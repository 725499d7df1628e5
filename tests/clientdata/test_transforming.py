import pytest
import tensorflow as tf

import tff_clientdata as cd

BASE = cd.TestClientData({"b": [3], "a": [1, 2], "a_b": [4]})


def values(dataset):
    return list(dataset.as_numpy_iterator())


def unchanged(client_id):
    return lambda x: x


def expand(client_id):
    return [f"{client_id}_{copy}" for copy in range(2)]


def first_word(client_id):
    return tf.strings.split(client_id, "_")[0]


def test_without_expansion_ids_are_sorted_and_reach_the_function_as_given():
    shifts = {"a": 10, "b": 20, "a_b": 30}
    data = cd.TransformingClientData(BASE, lambda i: lambda x: x + shifts[i])
    assert data.client_ids == ["a", "a_b", "b"]
    assert [data.arrays(i).tolist() for i in data.client_ids] == [[11, 12], [34], [23]]
    with pytest.raises(cd.InputError, match="could not be traced"):
        data.create_tf_dataset_from_all_clients()


def test_sizes_come_from_the_base_without_transforming():
    calls = []
    data = cd.TransformingClientData(
        BASE, calls.append, expand, first_word, element_type_structure=tf.TensorSpec([], tf.int32)
    )
    assert data.client_sizes().tolist() == [2, 2, 1, 1, 1, 1] and not calls


def test_a_wrong_inverse_does_not_serve_another_clients_examples():
    data = cd.TransformingClientData(BASE, unchanged, expand, first_word)
    read = tf.function(data.serializable_dataset_fn)
    assert values(read(tf.constant("a_1"))) == [1, 2]
    with pytest.raises(cd.InputError, match=r"reduce_client_id.*'a_b_0'.*not 'a_b'"):
        data.create_tf_dataset_for_client("a_b_0")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"reduce_client_id.*a_b_0"):
        values(read(tf.constant("a_b_0")))


def test_integer_ids():
    base = cd.ConcreteClientData([10, 2], lambda i: tf.data.Dataset.from_tensors(i))
    data = cd.TransformingClientData(
        base, lambda i: lambda x: (x, i), lambda i: [2 * i + 1, 2 * i], lambda i: i // 2
    )
    assert data.client_ids == [4, 5, 20, 21]
    pooled = data.create_tf_dataset_from_all_clients()
    assert sorted(values(pooled)) == [(2, 4), (2, 5), (10, 20), (10, 21)]


def test_a_transform_that_changes_one_clients_spec():
    data = cd.TransformingClientData(BASE, lambda i: lambda x: x if i == "a" else x / 2)
    with pytest.raises(cd.SpecMismatchError, match=r"'b'.*float64.*int32"):
        data.create_tf_dataset_for_client("b")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (({"a": [1]}, unchanged), TypeError, "base_client_data"),
        ((BASE, None), TypeError, "make_transform_fn"),
        ((BASE, lambda i: None), ValueError, "must return a function"),
        ((BASE, unchanged, expand), ValueError, "both or neither"),
        ((BASE, unchanged, None, first_word), ValueError, "both or neither"),
        ((BASE, unchanged, lambda i: ["same"], first_word), ValueError, "Duplicate"),
        ((BASE, unchanged, lambda i: i + "_0", first_word), ValueError, "list of client ids"),
        ((BASE, unchanged, lambda i: [i, len(i)], first_word), ValueError, "all text or all"),
        ((BASE, unchanged, lambda i: [], first_word), ValueError, "At least one"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        cd.TransformingClientData(*arguments)
