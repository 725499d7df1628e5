"""Splits are fair, and stay as they are when the data grow."""

import numpy as np
import pytest

import tff_clientdata as cd


def clients(sizes, labels=None):
    ids = np.repeat([f"c{i}" for i in range(len(sizes))], sizes)
    table = {"id": ids, "row": np.concatenate([np.arange(size) for size in sizes])}
    return cd.from_table(table if labels is None else {**table, "y": labels}, "id")


@pytest.mark.parametrize("seed", range(3))
def test_a_new_client_moves_at_most_one_other(seed):
    before, after = (clients([1] * count).split_clients(0.2, seed) for count in (1000, 1001))
    assert len(set(before[1].client_ids) - set(after[1].client_ids)) <= 1
    assert len(set(before[0].client_ids) - set(after[0].client_ids)) <= 1


def test_the_order_of_clients_does_not_matter():
    data = clients([1] * 1000)
    backwards = data.subset(data.client_ids[::-1])
    for one, other in zip(*(d.split_clients([0.1, 0.2]) for d in (data, backwards)), strict=True):
        assert one.client_ids == other.client_ids[::-1]


def test_a_new_example_moves_at_most_one_other():
    before, after = (clients([size] * 200).split_examples(0.2)[1] for size in (52, 53))
    for client_id in before.client_ids:
        old, new = (set(part.arrays(client_id)["row"]) for part in (before, after))
        assert len((old ^ new) - {52}) <= 1


def test_shares_are_rounded_by_largest_remainders():
    parts = clients([7] * 20).split_examples([0.1, 0.1])
    assert [set(part.client_sizes()) for part in parts] == [{5}, {1}, {1}]
    assert [len(part) for part in clients([1] * 7).split_clients([0.1, 0.1])] == [5, 1, 1]


def test_equal_shares_of_small_clients_are_equal_in_all():
    parts = clients([1, 2, 3] * 1000).split_examples([0.2] * 5)
    assert all(abs(part.client_sizes().sum() - 1200) < 100 for part in parts)


def test_five_folds_of_real_clients_are_even(real_data):
    data = cd.from_hdf5(real_data / "shakespeare_test.h5")
    totals = [part.client_sizes().sum() for part in data.split_examples([0.2] * 5)]
    assert all(abs(total - 471) < 35 for total in totals)


def test_a_rare_label_is_held_out_under_every_seed():
    data = clients([50], [0] * 47 + [1] * 3)
    for seed in range(30):
        assert data.split_examples(0.2, seed, stratify="y")[1].arrays("c0")["y"].sum() == 1


@pytest.mark.parametrize("other", [{"seed": 1}, {"ordered": True}])
def test_different_splits_are_not_zipped(other, tmp_path):
    data = clients([10] * 3, np.arange(30))
    x, y = (
        data.select("row").split_examples(0.2)[0],
        data.select("y").split_examples(0.2, **other)[0],
    )
    for left in x, x.save(tmp_path / "x"), cd.concatenate(x.split_clients(1)):
        with pytest.raises(cd.InputError, match="Zip first"):
            cd.zip((left, y))
    pairs = cd.zip((x, data.select("y").split_examples(0.2)[0])).arrays("c0")
    assert pairs[0]["row"].tolist() == pairs[1]["y"].tolist()
