import itertools
from functools import partial

import numpy as np
import pytest

import tff_clientdata as cd
from tests.rounds.made import assert_distributed, joined, numbered, peak_bytes, stored
from tff_clientdata.sources.source import source_of
from tff_clientdata.store import Feature


@pytest.fixture(scope="module")
def data():
    return numbered([0, 1, 30, 4, 0, 8])


def rows(data, batch_size=5, **options):
    return [batch["row"].tolist() for batch in cd.pooled_batches(data, batch_size, **options)]


@pytest.mark.parametrize("buffer_size", [None, 1, 7])
def test_each_epoch_has_every_example_and_only_the_last_batch_is_short(data, buffer_size):
    batches = rows(data, seed=0, epochs=3, buffer_size=buffer_size)
    assert [len(batch) for batch in batches] == [5] * 25 + [4]
    epochs = np.reshape(joined(batches), (3, 43))
    assert (np.sort(epochs) == np.arange(43)).all() and len(np.unique(epochs, axis=0)) == 3
    assert (
        rows(data, seed=0, epochs=3, buffer_size=buffer_size, drop_remainder=True) == batches[:-1]
    )


def test_the_order_follows_the_seed(data):
    assert rows(data, seed=1) == rows(data, seed=np.int64(1)) != rows(data, seed=2)
    assert rows(data) != rows(data)
    assert joined(rows(data, shuffle=False)) == list(range(43))


def test_all_examples_are_shuffled_across_clients():
    orders = rows(numbered([1, 3]), 4, seed=0, epochs=1000)
    counts = [orders.count(list(order)) for order in itertools.permutations(range(4))]
    assert_distributed(counts, np.ones(24))


def test_large_silos_are_mixed_in_every_batch():
    pixels = np.zeros((1, 224, 224, 3), np.uint8)
    silos = {name: {"x": pixels.repeat(700, 0), "silo": [n] * 700} for n, name in enumerate("abc")}
    batches = cd.pooled_batches(cd.TestClientData(silos), 32, seed=0, drop_remainder=True)
    assert all(len(set(batch["silo"])) == 3 for batch in batches)


def test_more_examples_than_an_order_is_listed_for_are_shuffled_in_bounded_memory():
    count = 20_000_000
    data = stored(Feature("int32"), np.arange(count, dtype=np.int32), {"a": count - 5, "b": 5})
    first = partial(first_batch, data)
    assert np.ptp(first()) > 0.9 * count and len(set(first())) == 1000
    assert peak_bytes(first, first) < 2 * count  # The order alone would take four times that.


def first_batch(data):
    return next(cd.pooled_batches(data, 1000, seed=0))


def test_a_preprocessed_view_is_shuffled_across_clients():
    view = numbered([40, 40]).preprocess(lambda dataset: dataset.take(30))
    batches = rows(view, 20, seed=0, epochs=2)
    assert sorted(joined(batches)) == sorted([*range(30), *range(40, 70)] * 2)
    assert all(min(batch) < 30 < max(batch) for batch in batches)


@pytest.mark.parametrize("options", [{}, {"buffer_size": 7}, {"shuffle": False}])
def test_it_has_a_length_and_may_be_iterated_again(data, options):
    for drop, count in (False, 18), (True, 17):
        batches = cd.pooled_batches(data, 5, 0, epochs=2, drop_remainder=drop, **options)
        first, second = ([batch["row"].tolist() for batch in batches] for _ in range(2))
        assert first == second and len(first) == len(batches) == count
    assert [next(batches)["row"].tolist(), *(batch["row"].tolist() for batch in batches)] == first


@pytest.mark.parametrize("options", [{}, {"buffer_size": 7}, {"shuffle": False}])
def test_workers_share_each_epoch(data, options):
    shares = [rows(data, seed=0, worker=n, num_workers=4, **options) for n in range(4)]
    assert sorted(joined(joined(shares))) == list(range(43))
    assert "buffer_size" in options or np.ptp([len(joined(share)) for share in shares]) == 1
    with pytest.raises(cd.InputError, match="same seed"):
        cd.pooled_batches(data, 5, num_workers=2)


@pytest.mark.parametrize("options", [{}, {"buffer_size": 70}, {"shuffle": False}])
def test_a_store_of_many_blocks_gives_the_batches_of_the_same_data_in_memory(options):
    saved = numbered([9, 0, 400, 30, 1] * 3, width=30, memory_limit=1 << 16)
    assert source_of(saved).store.manifest.splits_clients
    in_memory = cd.TestClientData({i: saved.arrays(i) for i in saved.client_ids})
    sides = (data.subset(saved.client_ids[:1:-1]) for data in (saved, in_memory))
    ours, others = ([*cd.pooled_batches(data, 64, 3, epochs=2, **options)] for data in sides)
    np.testing.assert_equal(ours, others)


@pytest.mark.parametrize("count", [900, 25_000], ids=["rows found once", "found as needed"])
def test_wide_rows_of_many_blocks_keep_their_own_labels(count):
    rows = np.arange(count)
    table = {"c": rows % 7, "x": rows.repeat(768).reshape(-1, 2, 384).astype("f4"), "row": rows}
    data = cd.from_table(table, "c", memory_limit=1 << 22)
    ids = data.client_ids
    joined_again = cd.concatenate([data.subset(ids[:3]), data.select(["x", "row"]).subset(ids[3:])])
    batches, others = ([*cd.pooled_batches(own, 100, 0)] for own in (data, joined_again))
    assert sorted(joined(batch["row"].tolist() for batch in batches)) == rows.tolist()
    for batch, other in zip(batches, others, strict=True):
        assert batch["x"].shape == (100, 2, 384) and batch["x"].flags.writeable
        assert (batch["row"] == batch["x"].T).all() and (other["x"] == batch["x"]).all()


def test_padding_and_masks(data):
    *full, (last, mask) = cd.pooled_batches(data, 8, shuffle=False, pad=True, buckets=2)
    assert all(own.all() for _, own in full) and len(full) == 5
    assert last["row"].tolist() == [40, 41, 42, 0] and mask.tolist() == [True] * 3 + [False]


def test_no_end_unless_there_is_no_example(data):
    assert len(list(itertools.islice(cd.pooled_batches(data, 50, epochs=None), 9))) == 9
    assert rows(data.subset(["0", "4"]), epochs=None) == []


def test_batches_may_be_written_to(data):
    next(cd.pooled_batches(data, 50, shuffle=False))["row"][:] = -1
    assert data.arrays("1")["row"].tolist() == [0]


@pytest.mark.parametrize("name", ["batch_size", "epochs", "buffer_size", "buckets"])
def test_bad_arguments_fail_at_the_call(data, name):
    with pytest.raises(cd.InputError, match=name):
        cd.pooled_batches(data, **{"batch_size": 1, name: 0})


def test_batches_are_not_pooled_or_mapped_as_examples(data):
    batched = data.preprocess(lambda dataset: dataset.batch(20))
    with pytest.raises(cd.InputError, match=r"pooled_batches counts examples.*unbatch"):
        cd.pooled_batches(batched, 5)
    with pytest.raises(cd.InputError, match=r"map_clients counts examples.*unbatch"):
        batched.map_clients(lambda client: client)
    unbatched = batched.preprocess(lambda dataset: dataset.unbatch()).map_clients(lambda own: own)
    assert rows(unbatched, shuffle=False) == rows(data, shuffle=False)
