"""Dirichlet, DirichletPerClient and Pachinko."""

import tracemalloc

import numpy as np
import pytest

from tests.partition.measures import balanced, counts, skew
from tff_clientdata import partition as p

pytestmark = pytest.mark.filterwarnings("error")
Y = balanced()


@pytest.mark.parametrize("scheme", [p.Dirichlet, p.DirichletPerClient])
@pytest.mark.parametrize("seed", range(3))
def test_skew_falls_as_alpha_grows(scheme, seed):
    skews = [skew(counts(scheme(25, "y", a, seed=seed), Y)) for a in (0.001, 0.1, 1, 10, 1000)]
    assert skews == sorted(skews, reverse=True)
    assert skews[0] > 0.75 and skews[-1] < 0.1


@pytest.mark.parametrize(("rows_per_label", "clients"), [(2000, 20), (50, 1000)])
@pytest.mark.parametrize("alpha", [0.001, 0.05])
def test_shares_have_the_dirichlet_second_moment(rows_per_label, clients, alpha):
    y = balanced(rows_per_label * 500, 500)
    table = counts(p.Dirichlet(clients, "y", alpha, min_examples=0), y)
    same_client = (table * (table - 1)).sum(axis=0) / (rows_per_label * (rows_per_label - 1))
    assert same_client.mean() == pytest.approx((alpha + 1) / (clients * alpha + 1), rel=0.07)


@pytest.mark.parametrize("rows_per_label", [2, 100])
def test_each_client_gets_its_alphas_share_even_of_rare_labels(rows_per_label):
    alpha = np.repeat([1.0, 3.0], 20)
    sizes = counts(p.Dirichlet(40, "y", alpha), balanced(8000 * rows_per_label, 8000)).sum(axis=1)
    np.testing.assert_allclose(sizes / sizes.sum(), alpha / alpha.sum(), rtol=0.25)


def test_rounding_favours_no_client():
    sizes = counts(p.Dirichlet(10, "y", 1), balanced(10_000, 5000)).sum(axis=1)
    np.testing.assert_allclose(sizes, 1000, rtol=0.12)


@pytest.mark.parametrize("alpha", [0.001, 0.01, 0.5])
@pytest.mark.parametrize("minimum", [1, 10, 50])
def test_the_minimum_is_met_by_moving_only_the_missing_rows(alpha, minimum):
    free = counts(p.Dirichlet(100, "y", alpha, min_examples=0), Y)
    met = counts(p.Dirichlet(100, "y", alpha, min_examples=minimum), Y)
    assert met.sum(axis=1).min() >= minimum
    assert np.maximum(met - free, 0).sum() == np.maximum(minimum - free.sum(axis=1), 0).sum()
    assert skew(met) == pytest.approx(skew(free), abs=0.05)


def test_a_minimum_adds_no_skew_to_an_even_partition():
    assert skew(counts(p.Dirichlet(100, "y", 1000, min_examples=50), Y)) < 0.03


@pytest.mark.parametrize(
    ("alpha", "balance", "spread"),
    [(0.5, True, 0.25), (0.1, True, 0.44), (0.5, False, 0.38), (0.1, False, 0.64)],
)
def test_balancing_evens_the_sizes_as_the_manual_says(alpha, balance, spread):
    schemes = (
        p.Dirichlet(10, "y", alpha, 10 if balance else 1, balance, seed=s) for s in range(200)
    )
    sizes = np.array([counts(scheme, Y).sum(axis=1) for scheme in schemes])
    assert sizes.std(axis=1).mean() / sizes.mean() == pytest.approx(spread, abs=0.02)


@pytest.mark.parametrize("alpha", [0.1, 0.5, 20])
def test_dirichlet_sizes_have_that_laws_variance(alpha):
    schemes = (p.Sizes("dirichlet", 10, alpha=alpha, seed=seed) for seed in range(300))
    shares = np.array([np.bincount(scheme.assign(5000, {}).clients) for scheme in schemes]) / 5000
    assert shares.var() == pytest.approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.1)


@pytest.mark.parametrize("scheme", [p.Dirichlet, p.DirichletPerClient])
def test_rows_of_a_label_are_dealt_at_random(scheme):
    clients = scheme(10, "y", 1000).assign(5000, {"y": np.zeros(5000, int)}).clients
    assert (clients[1:] == clients[:-1]).mean() < 0.13


@pytest.mark.parametrize("scheme", [p.Dirichlet, p.DirichletPerClient])
def test_many_labels_and_many_clients_need_no_dense_table(scheme):
    y = balanced(200_000, 10_000)
    tracemalloc.start()
    clients = scheme(100_000, "y", 0.001).assign(len(y), {"y": y}).clients
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.bincount(clients, minlength=100_000).min() >= 1
    assert peak < 100e6


@pytest.mark.parametrize("alpha", [0.001, 0.1, 100])
def test_sizes_are_exact_when_labels_run_out(alpha):
    y = np.repeat([3, 7, 9], [990, 9, 1])
    sizes = [1, 9, 90, 400, 500]
    assert counts(p.DirichletPerClient(5, "y", alpha, sizes), y).sum(axis=1).tolist() == sizes


@pytest.mark.parametrize("num_labels", [10, 400])
def test_mixes_have_the_dirichlet_second_moment_while_no_label_runs_out(num_labels):
    partitioner = p.DirichletPerClient(2000, "y", 0.05, sizes=10, drop_remainder=True)
    table = counts(partitioner, balanced(200_000, num_labels))
    assert (table.sum(axis=1) == 10).all()
    same_label = (table * (table - 1)).sum(axis=1).mean() / 90
    assert same_label == pytest.approx(1.05 / (num_labels * 0.05 + 1), rel=0.06)


def test_alpha_per_label_sets_the_mean_mix():
    partitioner = p.DirichletPerClient(100, "y", [10, 30], sizes=20, drop_remainder=True)
    totals = counts(partitioner, balanced(10_000, 2)).sum(axis=0)
    assert totals[1] / totals.sum() == pytest.approx(0.75, abs=0.04)


def test_pachinkos_two_concentrations_act_on_their_own_levels():
    def skews(alpha, beta):
        y = balanced(20_000, 20)
        table = counts(p.Pachinko(40, "y", "coarse", alpha, beta), y, coarse=y // 5)
        assert (table.sum(axis=1) == 500).all()
        nested = table.reshape(40, 4, 5)
        return skew(nested.sum(axis=2)), np.mean([skew(nested[:, c]) for c in range(4)])

    coarse, fine = skews(0.01, 1000)
    assert coarse > 0.6 and fine < 0.1
    coarse, fine = skews(1000, 0.01)
    assert coarse < 0.1 and fine > 0.6
