"""What holds for every partitioner."""

import dataclasses
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.partition.measures import balanced, counts
from tff_clientdata import partition as p
from tff_clientdata.base.errors import InputError, InvalidRandomSeedError

pytestmark = pytest.mark.filterwarnings("error")


def random_keys(num_rows, rng):
    return rng.integers(12, size=num_rows)


Y = balanced(600, 6)
COLUMNS = {"y": Y, "coarse": Y // 2, "user": np.arange(600) % 50}
BY_LABEL = [
    p.Dirichlet(12, "y", 0.3),
    p.Dirichlet(np.int64(12), "y", np.linspace(0.1, 1, 12), np.int32(20), balance=True),
    p.DirichletPerClient(12, "y", np.float32(0.3)),
    p.Pathological(12, "y", 2),
    p.Pathological(12, "y", 2, "deterministic"),
    p.Pathological(12, "y", 2, "first-deterministic"),
    p.Shards(12, "y"),
    p.Distribution(np.arange(72).reshape(12, 6), "y"),
    p.Pachinko(12, "y", "coarse"),
]
ALL = [
    *BY_LABEL,
    p.IID(12),
    p.Sizes("log-normal", 12),
    p.Sizes("dirichlet", 12, alpha=0.3),
    p.Sizes(np.array([100, 500])),
    p.Continuous(12, "y", 0.5),
    p.Grouped("user", 4),
    p.Function(random_keys),
]


def each(partitioners):
    return pytest.mark.parametrize("partitioner", partitioners, ids=lambda x: type(x).__name__)


def test_every_named_partitioner_is_under_contract():
    assert {type(x) for x in ALL} == {*p.BY_NAME.values(), p.Function}


@each(ALL)
def test_every_row_has_a_client_and_every_client_a_row(partitioner):
    ids, clients = partitioner.assign(600, {name: COLUMNS[name] for name in partitioner.columns})
    assert ids == sorted(set(ids))
    assert clients.shape == (600,) and clients.dtype == np.int32
    assert set(clients) == set(range(len(ids)))


@each(ALL)
def test_the_seed_alone_decides(partitioner):
    first = partitioner.assign(600, COLUMNS).clients
    copy = pickle.loads(pickle.dumps(partitioner))
    assert copy == partitioner and hash(copy) == hash(partitioner)
    np.testing.assert_array_equal(copy.assign(600, COLUMNS).clients, first)
    np.testing.assert_array_equal(partitioner.assign(600, COLUMNS).clients, first)
    other = dataclasses.replace(partitioner, seed=np.uint8(1))
    assert (other.assign(600, COLUMNS).clients != first).any()


@each(ALL[:-1])
def test_the_description_rebuilds_a_partition_made_from_fresh_entropy(partitioner):
    fresh = dataclasses.replace(partitioner, seed=None)
    assert fresh.seed != dataclasses.replace(partitioner, seed=None).seed
    record = json.loads(json.dumps(fresh.describe()))
    rebuilt = getattr(p, record["name"])(**record["parameters"], seed=record["seed"])
    np.testing.assert_array_equal(
        rebuilt.assign(600, COLUMNS).clients, fresh.assign(600, COLUMNS).clients
    )


@each(ALL)
def test_it_is_frozen_and_leaves_its_input_alone(partitioner):
    columns = {name: array.copy() for name, array in COLUMNS.items()}
    partitioner.assign(600, columns)
    np.testing.assert_equal(columns, COLUMNS)
    with pytest.raises(dataclasses.FrozenInstanceError):
        partitioner.seed = 1


@each(BY_LABEL)
@pytest.mark.parametrize(
    "values",
    [
        np.array([-128, -3, 0, 4, 100, 127], np.int8),
        np.array([-(2**63), -1, 0, 1, 5, 2**63 - 1]),
        np.array([0, 1, 2, 3, 2**63, 2**64 - 1], np.uint64),
        np.array([-1.5, 0, 0.25, 1, 2, np.inf], np.float32),
        np.array(["", "007", "7", "a", "é", "猫"], object),
        np.array([t.encode() for t in ["", "007", "7", "a", "é", "猫"]], object),
        np.array([b"a", b"a\0", b"b", b"c", b"d", b"\xff"], object),
        np.array(list("abcdef")),
        np.array([1, 2, 10, 20, 100, 200], object),
        np.arange(6).astype("datetime64[D]"),
        np.arange(6).reshape(6, 1),
    ],
    ids=lambda values: str(values.dtype),
)
def test_only_the_order_of_labels_matters(partitioner, values):
    np.testing.assert_array_equal(
        partitioner.assign(600, {**COLUMNS, "y": values[Y]}).clients,
        partitioner.assign(600, COLUMNS).clients,
    )


def test_booleans_and_mixed_bytes_and_str_are_labels():
    assign, y = p.Dirichlet(5, "y", 1).assign, Y % 2
    mixed = np.array(["a", "b", b"a", b"b", "a", b"b"], object)[Y]
    for column in (y == 1, mixed):
        np.testing.assert_array_equal(
            assign(600, {"y": column}).clients, assign(600, {"y": y}).clients
        )


@each([*BY_LABEL, p.Continuous(3, "y"), p.Grouped("y", 2)])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (np.where(np.arange(600) == 7, np.nan, Y), "'y' has a missing value .* row 7"),
        (np.ma.masked_equal(Y, 1), "'y' has a missing value .* row 100"),
        (np.eye(6)[Y], r"'y' has shape \(600, 6\)"),
        (Y[:-1], r"'y' has shape \(599,\)"),
        (np.array(["a", None] * 300, object), "'y'"),
        (np.array(["a", np.nan] * 300, object), "'y'"),
        (np.array(["a", 1] * 300, object), "'y' must hold"),
    ],
)
def test_bad_labels_are_refused_by_name(partitioner, column, message):
    with pytest.raises(InputError, match=message):
        partitioner.assign(600, {**COLUMNS, "y": column})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: p.IID(0), "num_clients .* not 0"),
        (lambda: p.IID(2.5), "num_clients .* not 2.5"),
        (lambda: p.IID(True), "num_clients"),
        (lambda: p.IID(10**12), "at most 100,000,000"),
        (lambda: p.IID(2, shuffle="false"), "shuffle"),
        (lambda: p.Dirichlet(2, 0.5, "y"), "by must be the name of a column"),
        (lambda: p.Dirichlet(2, "y", 0), "alpha .* not 0"),
        (lambda: p.Dirichlet(2, "y", np.nan), "alpha"),
        (lambda: p.Dirichlet(2, "y", np.inf), "alpha"),
        (lambda: p.Dirichlet(2, "y", "1"), "alpha"),
        (lambda: p.Dirichlet(2, "y", [1, 2, 3]), "3 values, but there are 2 clients"),
        (lambda: p.Dirichlet(2, "y", 1, min_examples=-1), "min_examples"),
        (lambda: p.DirichletPerClient(2, "y", 1, [1]), "sizes has 1 values"),
        (lambda: p.Pachinko(2, "y", "y"), "DirichletPerClient"),
        (lambda: p.Pathological(2, "y", 1, "cyclic"), "mode must be one of"),
        (lambda: p.Shards(2, "y", 0), "shards_per_client"),
        (lambda: p.Sizes([]), "sizes"),
        (lambda: p.Sizes(10), "sizes must be a list"),
        (lambda: p.Sizes([3, -1]), "negative"),
        (lambda: p.Sizes([0.7, 0.7]), "at most 1"),
        (lambda: p.Sizes("linear"), "num_clients"),
        (lambda: p.Sizes("zipf", 3), "power-law"),
        (lambda: p.Sizes("linear", 3, sigma=2), "only to sizes='log-normal'"),
        (lambda: p.Sizes("linear", 3, alpha=2), "only to sizes='dirichlet'"),
        (lambda: p.Sizes("dirichlet", 3, alpha=0), "alpha"),
        (lambda: p.Distribution([[1, 2], [3]], "y"), "weights"),
        (lambda: p.Distribution([[0.5]], "y", rescale=False), "whole numbers"),
        (lambda: p.Continuous(2, "y", 1.5), "strictness"),
        (lambda: p.Grouped("y"), "exactly one"),
        (lambda: p.Function(lambda a: a, by=["a", "b"]), "one parameter for each"),
    ],
)
def test_bad_arguments_are_refused_at_construction(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_bad_seed_is_refused_at_construction():
    with pytest.raises(InvalidRandomSeedError):
        p.IID(2, seed=-1)


@pytest.mark.parametrize(
    ("partitioner", "message"),
    [
        (p.IID(601), "needs 601 rows, but there are only 600"),
        (p.Dirichlet(100, "y", 0.001, min_examples=7), "needs 700 rows"),
        (p.Dirichlet(2, "label", 1), "'label', which is not among"),
        (p.DirichletPerClient(2, "y", [1, 1]), "6 labels in 'y'"),
        (p.DirichletPerClient(2, "y", 1, 301), "needs 602 rows"),
        (p.DirichletPerClient(2, "y", 1, 100), "drop_remainder=True"),
        (p.Pachinko(2, "coarse", "y"), "not swapped"),
        (p.Pathological(2, "y", 7), "only 6 labels"),
        (p.Pathological(2, "y", 2), "covers only 4 of the 6"),
        (p.Shards(400, "y"), "needs 800 rows"),
        (p.Shards(10, "y", shard_size=100), "too few"),
        (p.Shards(10, "y", 2, 10), "drop_remainder=True"),
        (p.Sizes([1, 2]), "drop_remainder=True"),
        (p.Sizes([600, 0]), "client 1"),
        (p.Sizes([2**62] * 4), "only 600"),
        (p.Distribution(np.ones((6, 2)), "y"), "has 6 labels"),
        (p.Distribution([[1, 1, 1, 1, 1, 0]], "y"), "label 5 .*drop_remainder=True"),
        (p.Distribution([[101] * 6], "y", rescale=False), "needs 101 rows"),
        (p.Distribution([[1] * 6, [0] * 6], "y"), "allow_empty=True"),
        (p.Grouped("user", 51), "only 50 ids"),
        (p.Grouped("user", num_clients=51), "only 50 ids"),
        (p.Grouped("user", 7, remainder="strict"), "leaves 1 of the 50"),
    ],
)
def test_an_impossible_request_gives_the_reason(partitioner, message):
    with pytest.raises(InputError, match=message):
        partitioner.assign(600, COLUMNS)


@each(ALL)
def test_an_empty_table_is_refused(partitioner):
    with pytest.raises(InputError, match="no rows"):
        partitioner.assign(0, {name: array[:0] for name, array in COLUMNS.items()})


@pytest.mark.parametrize(("count", "last"), [(1, "0"), (10, "9"), (11, "10"), (101, "100")])
def test_ids_are_padded_to_equal_width(count, last):
    ids = p.IID(count).assign(600, {}).client_ids
    assert (ids[0], ids[-1]) == ("0" * len(last), last)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=40), st.data())
def test_rows_are_conserved_and_sizes_met_for_any_labels(label_counts, data):
    y = np.repeat(np.arange(len(label_counts)), label_counts)
    n = data.draw(st.integers(1, len(y)))
    least = data.draw(st.integers(1, len(y) // n))
    alpha = data.draw(st.sampled_from([1e-100, 0.001, 0.3, 50, 1e100]))
    seed = data.draw(st.integers(0, 2**70))
    law = data.draw(st.sampled_from(["linear", "square", "exponential", "log-normal", "power-law"]))
    equal = len(y) // n
    for partitioner, minimum in [
        (p.IID(n, seed=seed), equal),
        (p.Dirichlet(n, "y", alpha, least, seed=seed), least),
        (p.Dirichlet(n, "y", alpha, least, balance=True, seed=seed), least),
        (p.DirichletPerClient(n, "y", alpha, seed=seed), equal),
        (p.Pachinko(n, "y", "coarse", alpha, alpha, seed=seed), equal),
        (p.Shards(n, "y", least, seed=seed), least),
        (p.Sizes(law, n, min_examples=least, seed=seed), least),
        (p.Sizes("dirichlet", n, alpha=alpha, min_examples=least, seed=seed), least),
        (p.Continuous(n, "y", 0.5 * (len(label_counts) > 1), seed=seed), equal),
        (p.Distribution(np.ones((n, len(label_counts))), "y", allow_empty=True, seed=seed), 0),
        (p.Grouped("y", num_clients=min(n, len(label_counts)), seed=seed), 1),
    ]:
        table = counts(partitioner, y, coarse=y // 3)
        assert table.sum(axis=0).tolist() == label_counts, partitioner
        assert table.sum(axis=1).min() >= minimum, partitioner


def test_another_process_gets_the_same_partition_of_text_with_numpy_alone():
    code = (
        "import sys, numpy as np; from tff_clientdata import partition as p;"
        "y = np.array(list('partitioning') * 9, object);"
        "print(p.Dirichlet(5, 'y', 1).assign(108, {'y': y}).clients.tolist(),"
        "{'tensorflow', 'pyarrow', 'duckdb'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    y = np.array(list("partitioning") * 9, object)
    here = p.Dirichlet(5, "y", 1).assign(108, {"y": y}).clients.tolist()
    assert output.strip() == f"{here} set()"
