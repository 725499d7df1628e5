import collections
import os

import numpy as np
import pyarrow as pa
import pytest

import tff_clientdata as cd
from tff_clientdata import ArrowClientData, store
from tff_clientdata.base import errors, nested
from tff_clientdata.store import shards, sort

ELEMENT = collections.OrderedDict(row=store.Feature("int64"), note=store.Feature("string"))


def batches(keys, step):
    for start in range(0, len(keys), step):
        rows = np.arange(start, min(start + step, len(keys)))
        yield pa.array(keys[rows]), pa.record_batch({"row": rows, "note": [f"n{r}" for r in rows]})


def column(written, position, number):
    data = ArrowClientData(written)
    return nested.leaves(data.arrays(data.client_ids[position]))[number]


def assert_grouped(written, keys):
    ids = written.ids.ids.to_pylist()
    assert ids == sorted(map(str, set(keys.tolist())))
    for position, client_id in enumerate(ids):
        rows = np.flatnonzero(keys == int(client_id))
        arrays = ArrowClientData(written).arrays(client_id)
        assert written.ids.find(client_id.encode()) == position
        assert arrays["row"].tolist() == rows.tolist()
        assert arrays["note"].tolist() == [b"n%d" % row for row in rows]


@pytest.mark.parametrize("memory_limit", [None, 1 << 16])
@pytest.mark.parametrize("layout", ["mixed", "grouped", "one giant"])
def test_rows_are_grouped_in_source_order(tmp_path, monkeypatch, memory_limit, layout):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1 << 15)
    keys = np.random.default_rng(0).integers(0, 300, 20_000)
    if layout == "grouped":
        keys = np.sort(keys % 10)
    elif layout == "one giant":
        keys[keys > 30] = 7
    target = store.Target(tmp_path / "s", memory_limit=memory_limit)
    written = store.write_rows(ELEMENT, batches(keys, 700), target)
    assert_grouped(written, keys)
    assert_grouped(store.Store.open(tmp_path / "s"), keys)
    names = {file.name for file in written.manifest.files}
    assert set(os.listdir(tmp_path / "s")) == names | {"manifest.json"}

    positions = np.random.default_rng(1).permutation(len(written.ids))
    data = ArrowClientData(written)
    ids = [data.client_ids[position] for position in positions]
    rows = cd.export.to_arrow(data.subset(ids))["row"].to_pylist()
    assert rows == [row for client_id in ids for row in data.arrays(client_id)["row"]]


@pytest.mark.parametrize("memory_limit", [None, 1 << 16])
def test_partitioned_rows_may_be_left_out_and_clients_empty(memory_limit):
    def assign(table):
        return ["a", "b", "c", "d"], np.array([2, 0, -1])[table["row"].to_numpy() % 3]

    rows = (batch for _, batch in batches(np.zeros(9000), 500))
    target = store.Target(memory_limit=memory_limit)
    written = store.write_partitioned(ELEMENT, rows, assign, target)
    assert written.sizes.tolist() == [3000, 0, 3000, 0]
    assert column(written, 0, 0).tolist() == list(range(1, 9000, 3))
    assert column(written, 3, 1).tolist() == []


def test_nested_lists_become_a_ragged_feature():
    element = store.Feature("int32", (None, None), "ragged", ragged_rank=1)
    lists = [[[1], [2, 3]], [], [[], [4]]]
    rows = [(pa.array(["a", "b", "a"]), pa.record_batch({"x": lists}))]
    written = store.write_rows(element, rows, store.Target())
    assert [value.to_list() for value in column(written, 0, 0)] == [lists[0], lists[2]]


@pytest.mark.parametrize(
    ("ids", "values", "message"),
    [(["a", None], [1, 2], "no client id"), (["a"], [None], "missing"), (["a"], [300], "int8")],
)
def test_bad_rows_leave_nothing(tmp_path, ids, values, message):
    rows = [(pa.array(ids), pa.record_batch({"x": pa.array(values, pa.int64())}))]
    with pytest.raises(errors.InputError, match=message):
        store.write_rows({"x": store.Feature("int8")}, rows, store.Target(tmp_path / "s"))
    assert not os.listdir(tmp_path)


def encoded(keys, way, number):
    """The same ids, as sources hand them over."""
    text = keys.cast(pa.string())
    if way == "unused and repeated entries":
        words = pa.array([None, *map(str, range(2000)), *map(str, range(2000))])
        return pa.DictionaryArray.from_arrays(
            keys.to_numpy() + 1 + np.arange(len(keys)) % 2 * 2000, words
        )
    ways = {"own dictionary": text.dictionary_encode(), "integers": keys, "text": text}
    return ways[way] if way in ways else list(ways.values())[number % 3]


@pytest.mark.parametrize("memory_limit", [None, 1 << 16])
@pytest.mark.parametrize("way", ["own dictionary", "text", "mixed", "unused and repeated entries"])
def test_ids_may_come_in_any_encoding(way, memory_limit):
    keys = np.random.default_rng(0).integers(0, 1500, 5000)
    rows = [(encoded(k, way, n), batch) for n, (k, batch) in enumerate(batches(keys, 150))]
    assert_grouped(store.write_rows(ELEMENT, rows, store.Target(memory_limit=memory_limit)), keys)


@pytest.mark.parametrize("at_once", [2, 3, 7])
def test_many_runs_merge_in_passes_that_give_their_space_back(tmp_path, monkeypatch, at_once):
    monkeypatch.setattr(sort, "_RUNS_AT_ONCE", at_once)
    keys = np.random.default_rng(0).zipf(1.3, 9000) % 2000
    spills = []
    append = store.Writer.append

    def counting(*arguments):
        spills.append(len(list(tmp_path.glob("s/scratch-*/*"))))
        append(*arguments)

    monkeypatch.setattr(store.Writer, "append", counting)
    target = store.Target(tmp_path / "s", memory_limit=1 << 16)
    assert_grouped(store.write_rows(ELEMENT, batches(keys, 9000), target), keys)
    assert set(spills) == {3 * at_once}
    assert not list(tmp_path.glob("s/scratch-*"))


def test_clients_without_rows_take_their_place_among_spilled_ones():
    keys = np.random.default_rng(0).integers(0, 600, 5000) * 2
    ids = [str(n) for n in [*range(1300, 0, -1), 7]]
    written = store.write_rows(ELEMENT, batches(keys, 500), store.Target(memory_limit=1 << 16), ids)
    assert written.ids.ids.to_pylist() == sorted(map(str, range(1301)))
    for position, client_id in enumerate(written.ids.ids.to_pylist()):
        rows = column(written, position, 0)
        assert rows.tolist() == np.flatnonzero(keys == int(client_id)).tolist()


@pytest.mark.parametrize("memory_limit", [1 << 16, 1 << 22])
@pytest.mark.parametrize("kind", ["strings", "lists", "pairs of strings", "ragged"])
def test_blocks_stay_within_the_limit_when_a_few_clients_have_large_rows(kind, memory_limit):
    keys = np.random.default_rng(0).integers(0, 100, 3000)
    lengths = np.where(keys < 3, min(memory_limit // 32, 9000), 1).tolist()
    feature, column = {
        "strings": (store.Feature("string"), [b"x" * n for n in lengths]),
        "lists": (store.Feature("int8", (None,)), [[1] * n for n in lengths]),
        "pairs of strings": (store.Feature("string", (2,)), [[b"", b"x" * n] for n in lengths]),
        "ragged": (store.Feature("int8", (None, None), "ragged", 1), [[[1] * n] for n in lengths]),
    }[kind]
    rows = [(pa.array(keys), pa.record_batch({"x": column}))]
    written = store.write_rows(feature, rows, store.Target(memory_limit=memory_limit))
    assert sorted(written.sizes) == sorted(np.bincount(keys))
    files = (shard.batches() for shard in written.shards)
    blocks = (file.get_batch(number) for file in files for number in range(file.num_record_batches))
    for number, block in enumerate(blocks):
        several = np.isin(written.starts, written.block_ends[number] - np.arange(1, len(block)))
        assert block.nbytes <= 1.01 * memory_limit / (16 if several.any() else 4)


@pytest.mark.parametrize(
    "keys",
    [
        np.arange(-128, 128, dtype=np.int8),
        np.arange(200, dtype=np.uint64) + np.uint64(2**64 - 200),
        np.array([-(2**63), 2**63 - 1, 0]),
        np.arange(1000, 1400, 4),
    ],
    ids=["all of int8", "top of uint64", "far apart", "with gaps"],
)
def test_integer_ids_of_any_range_are_sorted_as_text(keys):
    keys = np.random.default_rng(0).choice(keys, 900)
    assert_grouped(store.write_rows(ELEMENT, batches(keys, 400), store.Target()), keys)


@pytest.mark.parametrize("memory_limit", [1 << 24, 1 << 26], ids=["spilled", "in memory"])
def test_a_table_large_enough_for_threads_keeps_its_order(memory_limit):
    keys, rows = np.random.default_rng(0).integers(0, 7, 400_000), pa.array(np.arange(400_000))
    batch = pa.record_batch({"row": rows, "note": rows.cast(pa.string())})
    target = store.Target(memory_limit=memory_limit)
    data = ArrowClientData(store.write_rows(ELEMENT, [(pa.array(keys), batch)], target))
    for key in range(7):
        arrays = data.arrays(str(key))
        np.testing.assert_array_equal(arrays["row"], np.flatnonzero(keys == key))
        np.testing.assert_array_equal(arrays["note"].astype(int), arrays["row"])
