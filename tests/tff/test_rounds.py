import numpy as np
import pytest
import tensorflow as tf
import tensorflow_federated as tff

import tff_clientdata as cd
from examples import tff_fedavg
from tff_clientdata.federated import (
    count_intrinsics,
    describe_round,
    run_aggregates,
    split_at_aggregate,
)

CLIENT_INT = tff.FederatedType(np.int32, tff.CLIENTS)
CLIENT_FLOAT = tff.FederatedType(np.float32, tff.CLIENTS)
SERVER_INT = tff.FederatedType(np.int32, tff.SERVER)
AGGREGATES = ["federated_aggregate", "federated_sum", "federated_mean", "federated_secure_sum"]


@pytest.fixture(scope="module")
def data():
    return tff_fedavg.make_clients()


@pytest.fixture(scope="module")
def fedavg(data):
    return tff_fedavg.make_process(data.element_type_structure)


def rejoined(computation):
    before, after = split_at_aggregate(computation)
    assert count_intrinsics(before, AGGREGATES) == count_intrinsics(after, AGGREGATES) == 0
    assert before.type_signature.parameter == computation.type_signature.parameter
    assert after.type_signature.result == computation.type_signature.result

    @tff.federated_computation(computation.type_signature.parameter)
    def whole(argument):
        return after(argument, run_aggregates(before(argument)))

    return whole


def test_fedavg_by_id_has_the_metrics_of_passing_datasets(data, fedavg):
    by_id = cd.federated.by_client_id(fedavg, data)
    assert isinstance(by_id, tff.learning.templates.LearningProcess)
    # With two clients, the order in which the worker adds them up cannot matter.
    cohorts = [data.client_ids[i : i + 2] for i in (0, 2, 4, 0)]
    datasets = [[data.create_tf_dataset_for_client(i) for i in cohort] for cohort in cohorts]
    metrics = list(tff_fedavg.train(by_id, cohorts))
    assert metrics == list(tff_fedavg.train(fedavg, datasets))
    assert metrics[-1]["loss"] < metrics[0]["loss"]


def test_counts_of_fedavg(fedavg):
    assert count_intrinsics(fedavg.next, "federated_broadcast") == 2
    assert count_intrinsics(fedavg.next, "federated_sum") == 3
    assert count_intrinsics(fedavg.next, "federated_aggregate") == 0
    assert count_intrinsics(fedavg, ["federated_sum", "federated_broadcast"]) == 5


def test_without_a_uri_every_call_counts():
    @tff.federated_computation(SERVER_INT)
    def there_and_back(x):
        return tff.federated_sum(tff.federated_broadcast(x))

    assert count_intrinsics(there_and_back) == 2
    assert count_intrinsics(there_and_back.to_building_block()) == 2
    assert count_intrinsics(tff.tensorflow.computation(lambda x: x, np.int32)) == 0
    with pytest.raises(cd.InputError, match=r"'sum'.*federated_broadcast, federated_sum"):
        count_intrinsics(there_and_back, "sum")
    with pytest.raises(TypeError, match="found function"):
        count_intrinsics(lambda x: x)


def test_describing_fedavg(fedavg, capsys):
    found = describe_round(fedavg)
    weights = (8 * 4 + 4) * 4
    assert sorted(t.bytes_per_client for t in found.broadcasts) == [4, weights]
    assert sorted(t.bytes_per_client for t in found.aggregates) == [4, 32, weights]
    assert [t.uses_client_data for t in found.aggregates] == [True] * 3
    printed = capsys.readouterr().out
    assert printed == f"{found}\n"
    assert "federated_sum, 144 bytes, consumes client data: <float32[8,4],float32[4]>" in printed


def test_describing_tells_which_aggregates_consume_client_data():
    @tff.federated_computation(np.int32, np.int32)
    def second(_, y):
        return y

    @tff.federated_computation(SERVER_INT, CLIENT_INT, CLIENT_FLOAT)
    def step(state, ints, floats):
        sent = tff.federated_broadcast(state)
        tff.federated_broadcast(tff.federated_value("text", tff.SERVER))
        return (
            tff.federated_sum(tff.federated_value(1, tff.CLIENTS)),
            tff.federated_sum(tff.federated_map(second, (ints, sent))),
            tff.federated_secure_sum(tff.federated_map(second, (sent, ints)), 9),
            tff.federated_mean(tff.federated_value(1.0, tff.CLIENTS), floats),
        )

    found = describe_round(step)
    assert [(t.uri, t.bytes_per_client, t.uses_client_data) for t in found.aggregates] == [
        ("federated_sum", 4, False),
        ("federated_sum", 4, False),
        ("federated_secure_sum", 4, True),
        ("federated_weighted_mean", 8, True),
    ]
    assert "Broadcast: at least 4 bytes per client" in str(found)
    assert "federated_broadcast, size varies: str" in str(found)


def test_the_parts_of_fedavg_reproduce_its_round(data, fedavg):
    process = cd.federated.by_client_id(fedavg, data)
    state, ids = process.initialize(), data.client_ids[:2]
    want, got = process.next(state, ids), rejoined(process.next)(state, ids)
    assert type(got) is type(want) and np.any(want.state.global_model_weights.trainable[0])
    np.testing.assert_equal(tf.nest.flatten(got), tf.nest.flatten(want))


def test_the_parts_of_a_weighted_mean_and_a_maximum_reproduce_them():
    @tff.federated_computation(CLIENT_FLOAT, CLIENT_FLOAT)
    def step(values, weights):
        return tff.federated_mean(values, weights), tff.federated_max(values)

    assert rejoined(step)([1.0, 5.0], [3.0, 1.0]) == (2.0, 5.0)


def test_each_kind_of_secure_sum_becomes_one_call():  # TFF's worker cannot run them.
    @tff.federated_computation(CLIENT_INT, CLIENT_FLOAT)
    def step(ints, floats):
        return (
            tff.federated_mean(floats),
            tff.federated_max(ints),
            tff.federated_secure_sum(ints, 100),
            tff.federated_secure_sum_bitwidth(ints, 8),
            tff.backends.mapreduce.federated_secure_modular_sum(ints, 5),
        )

    whole = rejoined(step)
    for uri in "aggregate", "secure_sum", "secure_sum_bitwidth", "secure_modular_sum":
        assert count_intrinsics(whole, f"federated_{uri}") == 1


def test_a_computation_without_a_parameter_is_split():
    @tff.federated_computation
    def count():
        return tff.federated_sum(tff.federated_value(1, tff.CLIENTS))

    before, after = split_at_aggregate(count)
    assert before.type_signature.parameter is None
    assert after.type_signature.result == count.type_signature.result


def test_rounds_that_have_no_faithful_split_are_refused(fedavg):
    @tff.federated_computation(CLIENT_INT)
    def two_phases(x):
        return tff.federated_sum(tff.federated_broadcast(tff.federated_sum(x)))

    @tff.federated_computation(CLIENT_INT)
    def shared_noise(x):
        draw = tff.tensorflow.computation(lambda: tf.random.normal([]))
        noise = tff.federated_eval(draw, tff.SERVER)
        return noise, tff.federated_sum(tff.federated_broadcast(noise)), tff.federated_sum(x)

    for computation, message in [
        (two_phases, "earlier aggregate"),
        (shared_noise, "RandomStandardNormal"),
        (fedavg.initialize, "no aggregate"),
    ]:
        with pytest.raises(cd.InputError, match=message):
            split_at_aggregate(computation)
