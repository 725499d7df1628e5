import itertools

import numpy as np
import pytest

import tff_clientdata as cd
from tests.rounds.made import assert_distributed, joined, numbered
from tff_clientdata.rounds import gather, pooled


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


def test_what_fits_the_buffer_is_shuffled_across_clients():
    orders = rows(numbered([1, 3]), 4, seed=0, epochs=1000)
    counts = [orders.count(list(order)) for order in itertools.permutations(range(4))]
    assert_distributed(counts, np.ones(24))


def test_many_clients_stream_through_a_bounded_buffer(monkeypatch):
    monkeypatch.setattr(pooled, "_BUFFER_BYTES", 1000)
    monkeypatch.setattr(pooled, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(pooled, "_CLIENTS_AT_ONCE", 100)
    data, read = numbered([2] * 5000), []
    assert sorted(joined(rows(data, 64, seed=0))) == list(range(10_000))
    source = gather.Gatherer.rows
    monkeypatch.setattr(gather.Gatherer, "rows", lambda *a: read.extend(a[1]) or source(*a))
    first = next(cd.pooled_batches(data, 20, seed=0))
    assert len(read) == 100 and np.ptp(first["row"]) > 5000


@pytest.mark.parametrize("options", [{}, {"buffer_size": 70}, {"shuffle": False}])
def test_a_store_of_many_blocks_gives_the_batches_of_the_same_data_in_memory(options):
    stored = numbered([9, 0, 400, 30, 1] * 3, width=30, memory_limit=1 << 16)
    assert stored._store.manifest.splits_clients
    in_memory = cd.TestClientData({i: stored.arrays(i) for i in stored.client_ids})
    sides = (data.subset(stored.client_ids[:1:-1]) for data in (stored, in_memory))
    ours, others = ([*cd.pooled_batches(data, 64, 3, epochs=2, **options)] for data in sides)
    np.testing.assert_equal(ours, others)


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
