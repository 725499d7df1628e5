import dataclasses
import itertools
import math
import pickle
from functools import partial

import numpy as np
import pytest

import tff_clientdata as cd
from tests.rounds.made import assert_distributed, joined, numbered, peak_bytes
from tff_clientdata.rounds import orders

sampling = cd.sampling


def alternate(round_num, positions):
    return positions % 2 == round_num % 2


SAMPLERS = {
    "uniform": lambda data, **seed: sampling.Uniform(data, 10, **seed),
    "weighted": lambda data, **seed: sampling.Weighted(data, 10, **seed),
    "replacing": lambda data, **seed: sampling.Weighted(data, 10, replace=True, **seed),
    "poisson": lambda data, **seed: sampling.Poisson(data, 10 / len(data), **seed),
    "cyclic": lambda data, **seed: sampling.Cyclic(data, 10, **seed),
    "available": lambda data, **seed: sampling.Available(data, 10, alternate, **seed),
}


@pytest.fixture(scope="module")
def six():
    return numbered([0, 1, 2, 3, 4, 10])


@pytest.fixture(scope="module")
def many():
    return numbered([1] * 300_001)


def draws(sampler, rounds):
    return [[int(i) for i in sampler(round_num)] for round_num in range(rounds)]


def pairs(cohorts, size):
    return np.bincount([a * size + b for a, b in cohorts], minlength=size**2).reshape(size, size)


@pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)
class TestEverySampler:
    def test_is_a_pure_function_of_seed_and_round(self, make, many):
        sampler = make(many)
        cohorts = [sampler(r) for r in range(5)]
        for same in (sampler, make(many, seed=np.int64(0)), pickle.loads(pickle.dumps(sampler))):
            assert [same(np.int32(r)) for r in reversed(range(5))] == cohorts[::-1]
        others = [make(many, seed=1)(r) for r in range(5)]
        assert len({tuple(cohort) for cohort in cohorts + others}) == 10
        assert all(type(i) is str and i in many for i in joined(cohorts))

    def test_no_seed_draws_one_and_keeps_it(self, make, many):
        sampler = make(many, seed=None)
        assert sampler(3) == make(many, seed=sampler.seed)(3) != make(many, seed=None)(3)

    def test_is_frozen(self, make, many):
        with pytest.raises(dataclasses.FrozenInstanceError):
            make(many).seed = 1
        assert "300,001 clients" in repr(make(many))

    def test_a_round_allocates_nothing_like_the_population(self, make, many):
        sampler = make(many)
        later = partial(list, map(sampler, (1, 30_000, 10**15)))
        assert peak_bytes(partial(sampler, 0), later) < len(many) / 4

    def test_bad_rounds_and_seeds(self, make, many):
        for round_num in (-1, 1.5, None):
            with pytest.raises(cd.InputError, match="round_num"):
                make(many)(round_num)
        with pytest.raises(cd.InvalidRandomSeedError):
            make(many, seed="0")


def test_uniform_makes_every_ordered_pair_as_likely(six):
    assert_distributed(pairs(draws(sampling.Uniform(six, 2), 2000), 6), 1 - np.eye(6))
    replacing = sampling.Uniform(six, 2, replace=True)
    assert_distributed(pairs(draws(replacing, 2000), 6), np.ones((6, 6)))


def test_a_split_samples_only_its_own_clients(six):
    part = six.subset(["5", "1", "3"])
    assert sorted(sampling.Uniform(part, 3)(0)) == sorted(sampling.Weighted(part, 3)(0)) == [*"135"]


@pytest.mark.parametrize("weights", [None, [1, 1, 1, 2, 2, 3, 3, 3, 4, 0]])
def test_weighted_draws_each_client_among_those_left(six, weights):
    data = six if weights is None else numbered([1] * 10)
    w = np.array(weights or six.client_sizes(), float)
    chances = w[:, None] * w / (w.sum() - w[:, None]) * (1 - np.eye(len(w)))
    assert_distributed(pairs(draws(sampling.Weighted(data, 2, weights), 4000), len(w)), chances)


def test_weighted_with_replacement_draws_independently(six):
    w = six.client_sizes()
    cohorts = draws(sampling.Weighted(six, 2, replace=True), 3000)
    assert_distributed(pairs(cohorts, 6), np.outer(w, w))


def test_weights_of_any_range_are_respected(six):
    sampler = sampling.Weighted(six, 3, [1e300, 1e200, 1, 1, 2, 0])
    cohorts = np.array(draws(sampler, 600))
    assert (cohorts[:, :2] == [0, 1]).all()
    assert_distributed(np.bincount(cohorts[:, 2], minlength=6), [0, 0, 1, 1, 2, 0])


def test_weights_may_be_given_by_id_and_are_copied(six):
    weights = np.arange(6.0)
    sampler = sampling.Weighted(six, 3, weights)
    by_id = sampling.Weighted(six, 3, {str(i): i for i in (3, 5, 0, 1, 4, 2)})
    assert weights.tolist() == [0, 1, 2, 3, 4, 5]
    weights[:] = 1
    assert draws(sampler, 20) == draws(by_id, 20)


def test_pandas_labels_are_matched_by_id(six):
    pandas = pytest.importorskip("pandas")
    only_four = pandas.Series([1.0, 0, 0, 0, 0, 0], [4, 5, 0, 1, 2, 3])
    assert sampling.Weighted(six, 1, only_four)(0) == ["4"]
    assert sampling.Available(six, 3, only_four.to_frame().T)(0) == ["4"]
    with pytest.raises(cd.InputError, match="no value for the client '3'"):
        sampling.Weighted(six, 1, only_four.iloc[:-1])


def test_poisson_includes_clients_independently_and_keeps_empty_rounds():
    cohorts = draws(sampling.Poisson(numbered([1] * 4), 0.3), 3000)
    counts = np.bincount([sum(1 << i for i in cohort) for cohort in cohorts], minlength=16)
    sizes = np.array([subset.bit_count() for subset in range(16)])
    assert_distributed(counts, 0.3**sizes * 0.7 ** (4 - sizes))
    assert [] in cohorts


def test_poisson_at_the_ends(six):
    assert sampling.Poisson(six, 0)(0) == []
    assert sorted(sampling.Poisson(six, 1)(0)) == six.client_ids


@pytest.mark.parametrize("population", [1, 2, 5, 6, 7, 10, 13])
def test_cyclic_has_everyone_once_a_pass_and_nobody_twice_a_round(population):
    data = numbered([1] * population)
    for size in range(1, population + 1):
        cohorts = draws(sampling.Cyclic(data, size), 3 * population)
        assert all(len(set(cohort)) == len(cohort) == size for cohort in cohorts)
        passes = np.reshape(cohorts, (-1, population))
        assert (np.sort(passes) == np.arange(population)).all()
        assert population < 5 or len(np.unique(passes, axis=0)) > 1


def test_cyclic_over_a_large_population():
    cohorts = draws(sampling.Cyclic(numbered([1] * 5003), 2400), 25)
    assert all(len(set(cohort)) == 2400 for cohort in cohorts)
    passes = np.reshape(joined(cohorts)[: 11 * 5003], (11, 5003))
    assert (np.sort(passes) == np.arange(5003)).all()


def test_cyclic_orders_are_uniform():
    cohorts = draws(sampling.Cyclic(numbered([1] * 4), 4), 1500)
    counts = [cohorts.count(list(order)) for order in itertools.permutations(range(4))]
    assert_distributed(counts, np.ones(24))


@pytest.mark.parametrize("size", [4097, 15_600_000])
def test_long_orders_place_neighbours_independently(size):
    first = np.array([orders.window(orders.key_of(k), size, 0, 2) for k in range(1500)])
    assert_distributed(pairs(first * 6 // size, 6), np.ones(36))
    assert_distributed(pairs(first % (math.isqrt(size - 1) + 1) % 5, 5), np.ones(25))
    assert (
        orders.window(7, size, 0, 4097)[50:53].tolist() == orders.window(7, size, 50, 53).tolist()
    )


def test_available_is_uniform_among_those_there(six):
    table = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1], [0] * 6], bool)
    sampler = sampling.Available(six, 2, table)
    table[:] = True
    cohorts = draws(sampler, 1800)
    assert cohorts[1::3] == [[5]] * 600 and cohorts[2::3] == [[]] * 600
    assert_distributed(pairs(cohorts[::3], 6), np.pad(1 - np.eye(3), (0, 3)))


def test_available_takes_probabilities(six):
    chances = np.array([0, 0.1, 0.3, 0.5, 0.9, 1])
    cohorts = draws(sampling.Available(six, 6, lambda _, positions: chances[positions]), 1500)
    assert np.bincount(joined(cohorts)) / 1500 == pytest.approx(chances, abs=0.05)


def test_available_finds_the_few_among_many(many):
    sampler = sampling.Available(many, 10, lambda _, positions: positions % 100_000 == 0)
    assert sorted(draws(sampler, 1)[0]) == [0, 100_000, 200_000, 300_000]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: sampling.Uniform(d, 7), "cohort_size=7 is larger than the population of 6"),
        (lambda d: sampling.Cyclic(d, 0), "cohort_size must be an integer of at least 1, not 0"),
        (lambda d: sampling.Uniform(d, 0.5), "not 0.5"),
        (lambda d: sampling.Weighted(d, 6), "5 clients whose weight is not zero"),
        (lambda d: sampling.Weighted(d, 1, [1, 1, -2, 1, 1, 1]), "negative.*'2' has -2"),
        (lambda d: sampling.Weighted(d, 1, [np.nan] * 6), "finite"),
        (lambda d: sampling.Weighted(d, 1, [0] * 6), "all zero"),
        (lambda d: sampling.Weighted(d, 1, [1, 2]), "each of the 6 clients"),
        (lambda d: sampling.Weighted(d, 1, ["1"] * 6), "must be numbers"),
        (lambda d: sampling.Poisson(d, 1.5), "rate must be a number from 0 to 1, not 1.5"),
        (lambda d: sampling.Poisson(d, np.nan), "rate"),
        (lambda d: sampling.Available(d, 1, [True] * 6), r"\[period, 6\]"),
        (lambda d: sampling.Available(d, 1, lambda r, p: p + 2)(0), "probabilities from 0 to 1"),
        (lambda d: sampling.Available(d, 1, lambda r, p: [True] * 6)(0), "one value for each"),
    ],
)
def test_bad_arguments(six, make, message):
    with pytest.raises(cd.InputError, match=message):
        make(six)


class TestBuildUniformSamplingFn:
    @pytest.mark.parametrize("seed", [1, np.int64(1)])
    @pytest.mark.parametrize("convert", [list, np.array])
    def test_draws_what_tff_draws(self, seed, convert):
        fn = cd.build_uniform_sampling_fn(convert(list("abcdefghij")), random_seed=seed)
        fn = pickle.loads(pickle.dumps(fn))
        assert [fn(r, 3) for r in range(3)] == [list("cae"), list("hag"), list("ich")]
        assert type(fn(0, 1)[0]) is str

    def test_takes_client_data(self, six):
        fns = [cd.build_uniform_sampling_fn(ids, random_seed=0) for ids in (six, six.client_ids)]
        assert fns[0](10**9, 4) == fns[1](10**9, 4)

    def test_unseeded_calls_differ(self):
        fn = cd.build_uniform_sampling_fn(range(10**9))
        assert fn(0, 5) != fn(0, 5)

    def test_oversampling(self):
        assert cd.build_uniform_sampling_fn(["a"], replace=True)(0, 3) == ["a"] * 3
        with pytest.raises(ValueError, match="Failed to sample 3"):
            cd.build_uniform_sampling_fn(["a"])(0, 3)
