import collections
import gc

import grpc
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_clientdata as cd

Pair = collections.namedtuple("Pair", "y x")
INT = tf.TensorSpec([], tf.int64)
CONTAINERS = {
    "dict": lambda y, x: {"y": y, "x": x},
    "ordered": lambda y, x: collections.OrderedDict(y=y, x=x),
    "reordered": lambda y, x: collections.OrderedDict(x=x, y=y),
    "namedtuple": Pair,
}


def table():
    columns = {"id": ["a", "a", "é"], "y": [1, 2, 4], "x": [100, 200, 400]}
    arrays = {name: np.array(values) for name, values in columns.items()}
    return cd.from_table(arrays, client_column="id").select(["y", "x"])


def sum_of_y(spec):
    """Returns a federated computation that adds up the feature `y`."""
    datasets = tff.SequenceType(tff.types.tensorflow_to_type(spec))

    @tff.tensorflow.computation(datasets)
    def local(dataset):
        return dataset.reduce(np.int64(0), lambda n, e: n + (e.y if type(e) is Pair else e["y"]))

    @tff.federated_computation(tff.FederatedType(datasets, tff.CLIENTS))
    def total(data):
        return tff.federated_sum(tff.federated_map(local, data))

    return total


@pytest.mark.parametrize("taken", CONTAINERS)
@pytest.mark.parametrize("given", CONTAINERS)
def test_features_are_matched_by_name(given, taken):
    data = table().preprocess(lambda d: d.map(lambda e: CONTAINERS[given](e["y"], e["x"])))
    assert cd.federated.by_client_id(sum_of_y(CONTAINERS[taken](INT, INT)), data)(["a", "é"]) == 7


def test_a_tuple_is_matched_by_position():
    data = table().preprocess(lambda d: d.map(lambda e: (e["y"], e["x"])))
    assert cd.federated.by_client_id(sum_of_y(CONTAINERS["ordered"](INT, INT)), data)(["a"]) == 3


def test_tffs_own_composition_cannot_swap_a_named_tuples_fields():
    data = table().preprocess(lambda d: d.map(lambda e: Pair(e["y"], e["x"])))
    with pytest.raises(TypeError):
        tff.simulation.compose_dataset_computation_with_computation(
            data.dataset_computation, sum_of_y(Pair(INT, INT))
        )


@pytest.mark.parametrize("kind", [tff.templates.IterativeProcess, tff.templates.MeasuredProcess])
def test_a_process_keeps_its_kind_and_its_temporary_store(kind):
    total = sum_of_y(collections.OrderedDict(y=INT, x=INT))
    start = tff.federated_computation(lambda: tff.federated_value(np.int64(0), tff.SERVER))

    @tff.federated_computation(start.type_signature.result, total.type_signature.parameter)
    def step(state, data):
        return tff.templates.MeasuredProcessOutput(state, total(data), state)

    @tff.federated_computation(start.type_signature.result, total.type_signature.parameter)
    def plain_step(state, data):
        return state, total(data)

    measured = kind is tff.templates.MeasuredProcess
    process = cd.federated.by_client_id(kind(start, step if measured else plain_step), table())
    gc.collect()
    output = process.next(process.initialize(), ["é", "a", "é"])
    assert type(process) is kind
    assert (output.result if measured else output[1]) == 11


def test_a_training_split_fails_a_round_that_names_a_test_client():
    train, test = map(table().subset, (["é"], ["a"]))
    total = cd.federated.by_client_id(sum_of_y({"y": INT, "x": INT}), train)
    with pytest.raises(grpc.RpcError) as error:
        total([*train.client_ids, *test.client_ids])
    assert f"ID '{test.client_ids[0]}'" in error.value.details().replace("\\'", "'")


def test_integer_ids_are_passed_as_integers():
    data = cd.ConcreteClientData(
        [3, 5], lambda i: tf.data.Dataset.range(tf.cast(i, tf.int64)).map(lambda y: {"y": y})
    )
    assert cd.federated.by_client_id(sum_of_y({"y": INT}), data)(data.client_ids) == 13


def test_elements_that_do_not_fit_are_shown_beside_those_that_would():
    total = sum_of_y({"y": INT, "x": INT})
    with pytest.raises(cd.SpecMismatchError, match=r"<y=int64\[\?\],x=.* takes <y=int64,x="):
        cd.federated.by_client_id(total, table().preprocess(lambda d: d.batch(2)))
    with pytest.raises(cd.SpecMismatchError, match="takes no datasets"):
        cd.federated.by_client_id(cd.federated.by_client_id(total, table()), table())
    with pytest.raises(TypeError, match="process must be"):
        cd.federated.by_client_id(table(), total)
    with pytest.raises(TypeError, match="as data"):
        cd.federated.by_client_id(total, {"a": [1]})


def test_personalization_evaluation_takes_two_datasets_for_each_client():
    x = np.arange(12, dtype=np.float32)[:, None]
    data = cd.from_table({"id": list("aé") * 6, "x": x, "y": x}, "id").select(["x", "y"])
    train, test = data.split_examples(2)
    spec = train.preprocess(lambda d: d.batch(1)).element_type_structure

    def model_fn():
        model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
        loss = tf.keras.losses.MeanSquaredError()
        return tff.learning.models.from_keras_model(model, loss, spec)

    def total(dataset):
        return dataset.reduce(0.0, lambda n, e: n + e["y"][0])

    def personalize():
        return tf.function(
            lambda model, train, test, context=None: collections.OrderedDict(
                train=total(train), test=total(test)
            )
        )

    baseline = tf.function(lambda model, dataset: collections.OrderedDict(n=total(dataset)))
    evaluate = tff.learning.algorithms.build_personalization_eval_computation(
        model_fn, collections.OrderedDict(own=personalize), baseline
    )
    by_id = cd.federated.by_client_id(evaluate, {"test_data": test, "train_data": train})
    found = by_id(tff.learning.models.ModelWeights.from_model(model_fn()), ["é"])["own"]
    assert list(found["train"]) == [train.arrays("é")["y"].sum()]
    assert list(found["test"]) == [test.arrays("é")["y"].sum()]
    for wrong in train, {"train": train, "test": test}:
        with pytest.raises(cd.SpecMismatchError, match="train_data"):
            cd.federated.by_client_id(evaluate, wrong)
