"""Renaming, sorting, pooling and merging give what pandas gives."""

import collections

import numpy as np
import pytest

import tff_clientdata as cd
from tests.clientdata import frames
from tff_clientdata.sources import example_keys, source

pd = pytest.importorskip("pandas")

pytestmark = pytest.mark.usefixtures("without_tensorflow")
each_seed = pytest.mark.parametrize("seed", frames.SEEDS)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(source, "SCAN_BYTES", 2000)
    monkeypatch.setattr(example_keys, "CHUNK_ROWS", 50)


def test_rename_keeps_the_order_and_may_swap():
    frame, data = frames.make(0)
    names = {"y": "row", "row": "y", "word": "text"}
    frames.assert_equal(data.rename(names), frame.rename(columns=names))
    frames.assert_equal(data.rename(names).rename({v: k for k, v in names.items()}), frame)


def test_rename_makes_dicts_of_tuples():
    pair = collections.namedtuple("Pair", "x y")
    data = cd.from_table(pair(np.array([1]), np.array([2])), partitioner=cd.partition.IID(1))
    assert data.rename({"y": "label"}).arrays("0") == {"x": [1], "label": [2]}
    assert data.select([1, 0]).rename({0: "y", 1: "x"}).arrays("0") == {"y": [2], "x": [1]}
    with pytest.raises(cd.InputError, match="give each item a name"):
        data.select([0, 1]).rename({0: "x"})


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda d: d.rename({"nope": "x"}), "no feature 'nope'"),
        (lambda d: d.rename({"y": "row"}), "Two features would be named 'row'"),
        (lambda d: d.rename(["y"]), "a dict from old names"),
        (lambda d: d.sort_examples("nope"), "no feature 'nope'"),
        (lambda d: d.sort_examples([]), "a feature's name"),
        (lambda d: cd.zip({"all": d}).sort_examples("all"), "one value per example"),
        (lambda d: cd.zip((d.sort_examples("y"), d.sort_examples("size"))), "belong together"),
        (lambda d: cd.zip((d.sort_examples("y").select("y"), d.select("row"))), "belong together"),
        (lambda d: d.merge_clients("site"), "no 'site' among"),
        (lambda d: d.merge_clients({"a": "x"}), "no value for the client 'c0"),
        (lambda d: d.merge_clients(dict.fromkeys(d.client_ids, "")), "missing for the client 'a'"),
        (lambda d: d.merge_clients(dict.fromkeys(d.client_ids)), "missing .NaN. for the client"),
        (lambda d: d.filter_clients(where=lambda a: True), "a boolean for each"),
        (lambda d: d.filter_clients(where=lambda a: np.zeros(len(d), bool)), "false for every"),
        (lambda d: cd.concatenate([d, d]), "merge=True"),
    ],
)
def test_mistakes_are_named(use, message):
    with pytest.raises(cd.InputError, match=message):
        use(frames.make(0)[1])


@each_seed
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("by", [["size"], ["word"], ["y", "size"]])
def test_sort_examples(seed, by, descending):
    frame, data = frames.make(seed)
    found = data.sort_examples(by if len(by) > 1 else by[0], descending=descending)
    ascending = [True] + [not descending] * len(by)
    frames.assert_equal(found, frame.sort_values(["client", *by], ascending=ascending))
    assert found.client_ids == data.client_ids


@pytest.mark.parametrize("step", [1, -1, 7])
def test_a_sorted_store_of_several_blocks_is_pooled_in_any_order_of_clients(step):
    rows = np.arange(40_000)
    data = cd.from_table({"c": 100 + rows // 400, "row": rows}, "c", memory_limit=1 << 20)
    order = np.arange(100) * step % 100
    view = data.subset(np.array(data.client_ids)[order]).sort_examples("row", descending=True)
    assert frames.rows(view) == rows.reshape(100, -1)[order, ::-1].ravel().tolist()


@pytest.mark.parametrize("dtype", ["float16", "bool", "uint64", "int8"])
def test_any_real_dtype_in_any_nest_is_a_key(dtype):
    keys = np.array([[1], [0], [1], [0]], dtype)
    data = cd.TestClientData({"a": {"meta": {"key": keys}, "row": np.arange(4)}})
    assert frames.rows(data.sort_examples("meta/key")) == [1, 3, 0, 2]


@each_seed
def test_pooled_arrays(seed):
    frame, data = frames.make(seed)
    found = pd.DataFrame(data.pooled_arrays(text="str"))
    pd.testing.assert_frame_equal(found, frame.drop(columns="client"), check_dtype=False)
    data.pooled_arrays()["row"][:] = 0
    assert frames.rows(data) == frame["row"].tolist()
    assert data.pooled_arrays()["word"].tolist() == frame["word"].str.encode("utf-8").tolist()
    assert data.subset(["a"]).pooled_arrays()["size"].shape == (0,)


@each_seed
def test_merge_clients(seed):
    frame, data = frames.make(seed)
    sites = np.random.default_rng(seed).choice([2.0, 10.0, 7.5], len(data))
    sites[0] = 3  # The empty client stays.
    data = data.with_attributes({"site": sites, "twice": 2 * sites, "own": range(len(data))})
    names = dict(zip(data.client_ids, (f"{site:g}" for site in sites), strict=True))
    expected = frame.assign(client=frame["client"].map(names)).sort_values("client", kind="stable")
    for merged in data.merge_clients("site"), data.merge_clients(names, memory_limit=1 << 16):
        frames.assert_equal(merged, expected)
        assert merged.client_ids == sorted(set(names.values()))
        own = np.array(merged.client_ids, float)
        np.testing.assert_equal(merged.attributes, {"site": own, "twice": 2 * own})


@each_seed
def test_concatenate_with_merge(seed):
    made = [frames.make(seed + n, num_clients) for n, num_clients in enumerate([5, 9, 7])]
    parts = [data.subset(data.client_ids[::-1]) for _, data in made]
    merged = cd.concatenate([parts[0], cd.concatenate(parts[1:], merge=True)], merge=True)
    ids = list(dict.fromkeys(client_id for part in parts for client_id in part.client_ids))
    expected = pd.concat([frame for frame, _ in made])
    assert merged.client_ids == ids
    frames.assert_equal(
        merged, expected.sort_values("client", key=lambda c: c.map(ids.index), kind="stable")
    )


def test_merged_parts_share_their_attributes_and_keep_integer_ids():
    def part(ids, **attributes):
        return cd.TestClientData({i: {"row": [i]} for i in ids}).with_attributes(attributes)

    merged = cd.concatenate([part([1, 2], n=[5, 6]), part([2], m=["x"])], merge=True)
    assert merged.client_ids == [1, 2] and merged.attributes["n"].dtype == np.int64
    np.testing.assert_equal(merged.attributes, {"n": [5, 6], "m": ["", "x"]})
    with pytest.raises(cd.InputError, match="attribute 'n' of client 2: 6 and 7"):
        cd.concatenate([part([1, 2], n=[5, 6]), part([2], n=[7])], merge=True)


def test_filter_clients_by_attributes_and_size():
    frame, data = frames.make(0)
    data = data.with_attributes({"odd": np.arange(len(data)) % 2})
    odd, sizes = data.client_ids[1::2], frame["client"].value_counts()
    assert data.filter_clients(where=lambda a: a["odd"] == 1).client_ids == odd
    large = data.filter_clients(20, where=lambda a: a["odd"] == 1)
    assert large.client_ids == [client_id for client_id in odd if sizes[client_id] >= 20]
