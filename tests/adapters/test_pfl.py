"""`cd.pfl.FederatedDataset` beside the real pfl-research."""

import types

import numpy as np
import pytest

import tff_clientdata as cd
from tests.rounds.made import numbered

federated = pytest.importorskip("pfl.data.federated_dataset")
DATA = numbered([30, 0, 20, 10, 5])


def rows(cohort):
    return {user.user_id: user.raw_data[1].tolist() for user, _ in cohort}


def test_each_cohort_is_the_samplers_next_round_shuffled():
    sampler = cd.sampling.Uniform(DATA, 3)
    users = cd.pfl.FederatedDataset(DATA, sampler, ["x", "row"])
    assert isinstance(users, federated.FederatedDatasetBase)
    rounds = [rows(users.get_cohort(3)) for _ in range(6)]
    for number, found in enumerate(rounds):
        assert list(found) == [i for i in sampler(number) if i != "1"]
        assert all(sorted(own) == DATA.arrays(i)["row"].tolist() for i, own in found.items())
    orders = [tuple(found["0"]) for found in rounds if "0" in found]
    assert len(set(orders)) == len(orders) > 1
    users.round_num = 4
    assert rows(users.get_cohort(3)) == rounds[4]
    users.round_num = 0
    assert rows([next(users) for _ in rounds[0]]) == rounds[0]
    with pytest.raises(cd.InputError, match="asks for 2 clients, but the sampler has"):
        users.get_cohort(2)


def test_workers_share_a_cohort_and_never_a_seed(monkeypatch):
    def cohort(rank, size):
        workers = types.SimpleNamespace(global_rank=rank, world_size=size)
        monkeypatch.setattr(
            "pfl.internal.ops.selector.get_default_framework_module",
            lambda: types.SimpleNamespace(distributed=workers),
        )
        np.random.seed(0)
        users = cd.pfl.FederatedDataset(DATA, cd.sampling.All(DATA), ["x", "row"])
        return list(users.get_cohort(5))

    shares = cohort(0, 2) + cohort(1, 2)
    assert len(shares) == 4 and rows(shares) == rows(cohort(0, 1))
    assert len({seed for _, seed in shares}) == 4


def test_sequences_are_padded_and_an_unknown_feature_is_named():
    data = cd.from_table({"user": ["a", "a"], "t": [[1], [2, 3]]}, "user")
    users = cd.pfl.FederatedDataset(data, cd.sampling.All(data), ["t", "t_mask"], pad={"t": 0})
    tokens, mask = next(users)[0].raw_data
    assert tokens.shape == (2, 2) and (mask == (tokens > 0)).all()
    with pytest.raises(cd.InputError, match="features names 'y'"):
        next(cd.pfl.FederatedDataset(data, cd.sampling.All(data), ["y"]))
