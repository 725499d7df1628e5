"""The partitioners that draw from no Dirichlet distribution."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tff_clientdata as cd
from tests.partition.measures import balanced, counts, skew
from tff_clientdata import partition as p
from tff_clientdata.base.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
Y = balanced()


def sizes(partitioner, y=Y):
    return counts(partitioner, y).sum(axis=1).tolist()


@pytest.mark.parametrize("partitioner", [p.IID(7), p.Sizes("linear", 3)])
def test_label_sorted_rows_are_shuffled(partitioner):
    assert skew(counts(partitioner, Y)) < 0.06


def test_without_shuffling_clients_are_blocks():
    assert p.IID(3, shuffle=False).assign(7, {}).clients.tolist() == [0, 0, 0, 1, 1, 2, 2]
    some = p.Sizes([1, 2], shuffle=False, drop_remainder=True)
    assert some.assign(5, {}).clients.tolist() == [0, 1, 1, -1, -1]


@pytest.mark.parametrize(
    ("partitioner", "expected"),
    [
        (p.Sizes("linear", 4), [500, 1000, 1500, 2000]),
        (p.Sizes("square", 2), [1000, 4000]),
        (p.Sizes("exponential", 2), [1345, 3655]),
        (p.Sizes("power-law", 2, exponent=2), [4000, 1000]),
        (p.Sizes(lambda i: 3**i, 2), [1250, 3750]),
        (p.Sizes([0.1] * 10), [500] * 10),
        (p.Sizes([0.1, 0.2], drop_remainder=True), [500, 1000]),
        (p.Sizes([0, 5000], min_examples=0), [0, 5000]),
    ],
)
def test_sizes_follow_their_law(partitioner, expected):
    assert sizes(partitioner) == expected


def test_a_steep_law_leaves_no_client_empty():
    found = sizes(p.Sizes("exponential", 1000, min_examples=2))
    assert min(found) == 2 and sum(found) == 5000 and found == sorted(found)


@pytest.mark.parametrize("sigma", [0.3, 1.0])
def test_log_normal_sizes_have_the_given_sigma(sigma):
    clients = p.Sizes("log-normal", 1000, sigma=sigma).assign(500_000, {}).clients
    assert np.log(np.bincount(clients)).std() == pytest.approx(sigma, rel=0.08)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 30), st.integers(1, 12), st.data())
def test_pathological_clients_hold_exactly_k_labels_evenly(num_clients, num_labels, data):
    k = data.draw(st.integers(1, num_labels))
    mode = data.draw(st.sampled_from(["random", "deterministic", "first-deterministic"]))
    seed = data.draw(st.integers(0, 1000))
    partitioner = p.Pathological(num_clients, "y", k, mode, drop_remainder=True, seed=seed)
    table = counts(partitioner, balanced(37 * num_labels, num_labels))
    assert ((table > 0).sum(axis=1) == k).all()
    held = table[:, table.any(axis=0)].T
    assert all(column.sum() == 37 and np.ptp(column[column > 0]) <= 1 for column in held)
    if mode != "deterministic":
        assert len(held) == min(num_labels, num_clients * k)
    if mode != "random":
        assert all(table[i, i % num_labels] for i in range(num_clients))


def test_pathological_deterministic_labels_are_consecutive():
    table = counts(p.Pathological(10, "y", 2, "deterministic"), Y)
    np.testing.assert_array_equal(table, 250 * (np.eye(10) + np.roll(np.eye(10), 1, axis=1)))


def test_pathological_random_pairs_all_labels_alike():
    holds = (counts(p.Pathological(9000, "y", 2), balanced(100_000)) > 0).astype(int)
    np.testing.assert_allclose((holds.T @ holds)[np.triu_indices(10, 1)], 200, rtol=0.3)


def test_pathological_random_holders_vary_as_free_choices_would():
    holders = (counts(p.Pathological(40, "y", 250), balanced(40_000, 1000)) > 0).sum(axis=0)
    assert holders.var() == pytest.approx(40 * 0.25 * 0.75, rel=0.12)


def test_a_rare_label_gets_no_more_holders_than_rows():
    y = np.repeat([0, 1, 2], [500, 500, 2])
    assert ((counts(p.Pathological(50, "y", 2), y) > 0).sum(axis=1) == 2).all()
    with pytest.raises(InputError, match="Label 2 of 'y' has 2 rows for 33 clients"):
        counts(p.Pathological(50, "y", 2, "deterministic"), y)
    with pytest.raises(InputError, match="Label 2 of 'y' has 2 rows for 50 clients"):
        counts(p.Pathological(50, "y", 3), y)


@pytest.mark.parametrize("scheme", [p.Pathological, p.Shards])
def test_more_labels_or_shards_per_client_mean_less_skew(scheme):
    skews = [skew(counts(scheme(50, "y", k), Y)) for k in (1, 2, 5, 10)]
    assert skews == sorted(skews, reverse=True) and skews[0] > 0.85


def test_two_shards_are_at_most_two_labels():
    table = counts(p.Shards(50, "y"), np.random.default_rng(0).permutation(Y))
    assert set(table.ravel()) == {0, 50, 100} and (table.sum(axis=1) == 100).all()


def test_shard_sizes():
    assert sum(sizes(p.Shards(7, "y"))) == 5000
    assert sizes(p.Shards(7, "y", drop_remainder=True)) == [714] * 7
    assert sum(sizes(p.Shards(3, "y", shard_size=700))) == 5000
    assert sizes(p.Shards(3, "y", shard_size=700, drop_remainder=True)) == [2100, 1400, 1400]


def test_unwanted_shards_are_left_out_whole():
    table = counts(p.Shards(10, "y", 2, 100, drop_remainder=True), Y)
    assert (table.sum(axis=1) == 200).all() and not (table % 100).any()


def test_an_incomplete_shard_is_taken_from_all_labels_alike():
    table = counts(p.Shards(2, "y", shard_size=2000, drop_remainder=True), Y)
    np.testing.assert_allclose(table.sum(axis=0), 400, rtol=0.1)


def test_distribution_follows_its_table():
    y, weights = balanced(200, 2), [[1, 0], [3, 5], [0, 5]]
    assert counts(p.Distribution(weights, "y"), y).tolist() == [[25, 0], [75, 50], [0, 50]]
    raised = p.Distribution(weights, "y", min_per_label=10)
    assert counts(raised, y).tolist() == [[30, 0], [70, 50], [0, 50]]
    exact = p.Distribution(weights, "y", rescale=False, drop_remainder=True)
    assert counts(exact, y).tolist() == weights


def test_continuous_skew_follows_strictness():
    skews = [skew(counts(p.Continuous(10, "y", s), Y)) for s in (0, 0.3, 0.7, 1)]
    assert skews == sorted(skews) and skews[0] < 0.07 and skews[-1] == pytest.approx(0.9)


@pytest.mark.parametrize("strictness", [0.999, 1])
@pytest.mark.parametrize(
    "values",
    [
        2**62 + np.arange(4),
        np.array([-128, -40, 40, 127], np.int8),
        np.arange(4) * 1e300,
        np.arange(-2, 2).astype("datetime64[ns]"),
        np.array(
            [
                "2024-01-31",
                "2024-01-31 12:00:00+09:00",
                "2024-01-31T06:00:00.5",
                "2024-01-31 09:00:00Z",
            ]
        ),
    ],
)
def test_continuous_clients_are_ranges_at_any_scale(values, strictness):
    order = np.array([2, 0, 3, 1] * 5)
    clients = p.Continuous(4, "x", strictness).assign(20, {"x": values[order]}).clients
    np.testing.assert_array_equal(clients, order)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 1], "every row"),
        ([1, np.inf], "finite"),
        (["1", "2"], "text"),
        (["2024-01-31", ""], "text ''"),
        (["2024-01-31", "2024-13-01"], "2024-13-01"),
    ],
)
def test_continuous_refuses_what_it_cannot_rank(values, message):
    with pytest.raises(InputError, match=message):
        p.Continuous(2, "x").assign(2, {"x": np.array(values)})


def test_continuous_takes_the_dates_of_a_table():
    table = {"day": np.array([40, 400, 4, 4000], "datetime64[D]"), "row": np.arange(4)}
    data = cd.from_table(table, partitioner=p.Continuous(2, "day"))
    assert [data.arrays(i)["row"].tolist() for i in data.client_ids] == [[0, 2], [1, 3]]


def test_the_description_of_a_large_table_is_small_and_tells_tables_apart():
    weights = np.ones((20_000, 3))
    first = p.Distribution(weights, "y").describe()
    weights[-1, -1] = 2
    assert first != p.Distribution(weights, "y").describe()
    assert "20000 x 3 numbers" in str(first) and len(str(first)) < 500


def test_a_law_needs_the_number_of_clients():
    with pytest.raises(InputError, match="pass num_clients="):
        p.Sizes("linear")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"group_size": 2, "order": "sorted"}, [2, 0, 1, 0, 1, 2]),
        ({"group_size": 2, "order": "first-seen"}, [0, 0, 1, 1, 2, 0]),
        ({"group_size": 2, "order": "sorted", "remainder": "bigger"}, [1, 0, 1, 0, 0, 1]),
        ({"group_size": 2, "order": "sorted", "remainder": "drop"}, [-1, 0, 1, 0, 1, -1]),
        ({"num_clients": 4, "order": "sorted"}, [3, 0, 2, 0, 1, 3]),
    ],
)
def test_grouped_merges_whole_ids(options, expected):
    users = np.array(list("eadbce"), object)
    assert p.Grouped("u", **options).assign(6, {"u": users}).clients.tolist() == expected


def test_random_groups_split_no_id():
    table = counts(p.Grouped("y", 2), Y)
    assert ((table > 0).sum(axis=0) == 1).all() and ((table > 0).sum(axis=1) == 2).all()
