"""What the steps take, return, refuse and leave behind."""

import collections
import gc
import os
import pathlib
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import tff_clientdata as cd
from tests.pipelines.made import everything, lists, pooled, table
from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.sources.source import source_of

STEPS = {
    "with_features": lambda x: {"x": x},
    "filter_examples": lambda x: x > 0,
    "map_clients": lambda x: {"x": x},
}


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    """Returns a function that lists the temporary stores."""
    root = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TFF_CLIENTDATA_TMPDIR", str(root))
    return lambda: {path for path in root.iterdir() if path.is_dir()}


def features(data):
    return {nested.path_name(p): str(own) for p, own in nested.items(source_of(data).features)}


def mapped(*results):
    """Maps a client to each result."""
    data = table([1] * len(results))[0]
    by_id = dict(zip(data.client_ids, results, strict=True))
    return data.map_clients(lambda _, client_id: by_id[client_id])


@pytest.fixture
def pictures(tmp_path):
    for number, name in enumerate(["cat", "cat", "dog", "dog"]):
        (tmp_path / "in" / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (300, 200), (number, 0, 0)).save(tmp_path / "in" / name / f"{number}.png")
    return cd.from_image_folder(tmp_path / "in", partitioner=cd.partition.IID(2))


def test_untouched_features_are_not_decoded(pictures, monkeypatch):
    def changed(client):
        client["twice"] = client["label"] * 2
        return client

    with monkeypatch.context() as patch:
        patch.setattr("tff_clientdata.store.images.decode", None)
        with pytest.raises(cd.InputError, match="not callable"):
            pictures.with_features(lambda batch: {"pixels": batch["image"]})
        results = [
            pictures.with_features(lambda batch: {"twice": batch["label"] * 2}),
            pictures.with_features(changed),
            pictures.filter_examples(lambda batch: batch["label"] >= 0),
            pictures.map_clients(changed),
            pictures.map_clients(lambda client: client | {"twice": client["label"] * 2}),
        ]
    for result in results:
        assert features(result)["image"] == "image uint8[200,300,3]"
        assert result.class_names == {"label": ["cat", "dog"]}
        assert np.array_equal(result.arrays("1")["image"], pictures.arrays("1")["image"])


def test_class_names_go_when_the_labels_change(pictures):
    for step in pictures.with_features, pictures.map_clients:
        assert not step(lambda batch: {"label": 1 - batch["label"]}).class_names
        assert step(lambda batch: {"label": batch["label"]}).class_names == pictures.class_names


def test_only_new_features_are_written(temporary):
    data = cd.from_table({"id": np.arange(999) % 9, "wide": np.ones((999, 500))}, "id")
    before = temporary()
    result = data.filter_examples(lambda batch: batch["wide"][:, 0] > 0)
    assert temporary() == before
    result = result.with_features(lambda batch: {"sum": batch["wide"].sum(axis=1)})
    (new,) = temporary() - before
    assert sum(file.stat().st_size for file in new.iterdir()) < 20_000
    del result
    gc.collect()
    assert temporary() == before


def test_a_batch_is_a_dict_of_private_writable_arrays():
    data = table([2, 3])[0]
    before = everything(data)

    def check(batch):
        assert list(batch) == ["n", "word", "tokens"] and len(batch) == 3 and "no" not in batch
        for copy in {**batch.copy()}, dict(batch.copy()), pickle.loads(pickle.dumps(batch.copy())):
            assert {type(values) for values in copy.values()} == {np.ndarray}
        assert batch.get("no") is None and {*map(type, batch.get("word"))} == {str}
        batch["n"] += 1
        batch["tokens"][1][:] = 7
        return pd.DataFrame(batch)[["n", "word"]]

    for step in data.with_features, data.map_clients:
        assert lists(step(check), "c1")["n"] == [3, 4, 5]
    assert everything(data) == before


def test_a_function_may_fill_one_array_again_and_again():
    data, buffer = table([300] * 4)[0], np.empty(5000)

    def reusing(batch):
        return {"n": np.multiply(batch["n"], 1, out=buffer[: len(batch["n"])])}

    for step in data.with_features, data.map_clients:
        assert pooled(step(reusing), "n") == list(range(1200))


@pytest.mark.parametrize(
    ("results", "feature"),
    [
        ([np.int8([1]), np.int32([70_000]), np.int16([2])], "int32"),
        ([np.float32([0.5]), np.float64([0.1])], "float64"),
        ([[1], [0.5]], "float64"),
        ([[], np.int16([3]), np.array([])], "int16"),
        ([[[]], [np.uint8([1, 2])]], "uint8[?]"),
        ([[[]], [["a"]]], "string[?]"),
        ([np.ones((1, 2), "f4"), np.ones((2, 3), "f4")], "float32[?]"),
        ([[np.ones((1, 2)), np.ones((2, 3))]], "float64[?,?]"),
        ([[[[1, 2]]], [[[1], []]]], "ragged int64[?,?]"),
        ([np.array(["a", "bc"]), pd.Series(["é"]), ("d",), pa.array(["e"])], "string"),
        ([pd.Series([True]), [False]], "bool"),
    ],
)
def test_results_widen_without_changing_a_value(results, feature, request):
    data = mapped(*({"v": own} for own in results))
    assert features(data) == {"v": feature}
    for client_id, own in zip(data.client_ids, results, strict=True):
        own = own.tolist() if hasattr(own, "tolist") else own
        assert lists(data, client_id)["v"] == [np.asarray(row, object).tolist() for row in own]


def test_a_late_client_widens_all_that_was_written(tmp_path):
    data = table([0, 900, 0, 5, 900, 0, 1, 0])[0]

    def narrow(batch):
        return {"n": batch["n"].astype(np.int64 if 1805 in batch["n"] else np.int16)}

    for step in data.with_features, data.map_clients:
        result = step(narrow, path=tmp_path / "s", overwrite=True, memory_limit=1 << 16)
        assert features(result)["n"] == "int64" and len(list(tmp_path.glob("s/shard*"))) == 1
        assert result.client_sizes().tolist() == data.client_sizes().tolist()
        assert pooled(result, "n") == list(range(1806))


@pytest.mark.parametrize("count", [1, 200])  # Clients are mapped one at a time, or in groups.
@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ({"a": [1]}, {"b": [1]}, r"features \['b'\], but before that \['a'\]"),
        ({"a": [1]}, {"a": ["x"]}, "'a' (is text|holds int, str)"),
        ({"a": ["x"]}, {"a": [b"x"]}, "'a' (is bytes|holds bytes, str)"),
        ({"a": np.ones(1)}, {"a": np.ones(1, bool)}, "'a' is bool, but before that it was float64"),
        ({"a": np.ones(1)}, {"a": np.ones((1, 1))}, "number of dimensions"),
        ({"a": np.ones(1)}, {"a": np.array([2**60 + 1])}, "would round"),
        ({"a": [1]}, {"a": [2**70]}, "would round"),
        ({"a": [1]}, {"a": [1, None]}, "NoneType"),
        ({"a": [1]}, {"a": [1], "b": [1, 2]}, "they have {'a': 1, 'b': 2}"),
        ({"a": [1]}, {"a": 1.5}, r"write \[value\]"),
        ({"a": ["x"]}, {"a": "text"}, r"write \[value\]"),
        ({"a": [1]}, {"a": np.ma.masked_all(1)}, "masked"),
        ({"a": [1]}, None, "must return a dict.* not NoneType"),
    ],
)
def test_a_result_that_does_not_fit_names_its_client(count, good, bad, message):
    with pytest.raises(cd.InputError, match=f"client 'c2'.*{message}"):
        mapped(*[good] * count, bad, good)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("is_kept", [False, True])
def test_an_error_names_the_client_and_leaves_nothing(step, is_kept, tmp_path, temporary):
    data = table([30] * 50)[0]
    before = temporary()

    def fn(batch):
        return STEPS[step](np.array([1 / (n - 1000) for n in batch["n"].tolist()]))

    with pytest.raises(cd.InputError, match=f"{step} failed on client 'c17'. ZeroDiv") as caught:
        getattr(data, step)(fn, path=tmp_path / "s" if is_kept else None)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert temporary() == before and not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("step", "fn", "message"),
    [
        ("with_features", lambda b: {"x": b["n"][1:]}, "1 rows of 'x' for 2 examples"),
        ("with_features", lambda b: {"x": b["m"]}, r"no 'm'; the names are \['n', 'word'"),
        ("with_features", lambda b: {}, "no features"),
        ("with_features", lambda b, rng: {}, "missing a required argument: 'rng'"),
        ("filter_examples", lambda b: b["n"], "a boolean for each example, not int64"),
        ("filter_examples", lambda b: True, "a boolean for each example, not bool"),
        ("filter_examples", lambda b: [True], "1 rows of booleans for 2 examples"),
        ("map_clients", lambda c: {}, "no features"),
        ("map_clients", lambda c: {"x": [c["n"].max()]}, "'c1', which has no examples"),
    ],
)
def test_a_bad_function_is_refused(step, fn, message):
    with pytest.raises(cd.InputError, match=message):
        getattr(table([2, 0])[0], step)(fn)


@pytest.mark.parametrize("step", STEPS)
def test_a_path_keeps_the_whole_result_and_is_checked_first(step, tmp_path):
    data, calls = table([2, 0, 3])[0], []

    def fn(batch):
        calls.append(1)
        return STEPS[step](batch["n"])

    want = everything(getattr(data, step)(fn))
    assert pathlib.Path(getattr(data, step)(fn, path=tmp_path / "s").path) == tmp_path / "s"
    kept = cd.load(tmp_path / "s")
    assert everything(kept) == want and kept.attributes["level"].tolist() == [0, 10, 20]
    assert [own["step"] for own in kept.origin["steps"]][-2:] == ["with_attributes", step]
    calls.clear()
    with pytest.raises(FileExistsError):
        getattr(data, step)(fn, path=tmp_path / "s")
    with pytest.raises(cd.InputError, match="workers"):
        getattr(data, step)(fn, workers=0)
    assert not calls


def test_rng_depends_on_the_seed_and_the_id_alone():
    data = table([1] * 5)[0]

    def draws(own, seed):
        return everything(own.map_clients(lambda _, rng: {"x": rng.random(1)}, seed))

    assert draws(data.subset(["c2", "c4"]), 1).items() <= draws(data, 1).items()
    assert len({str(own) for seed in (1, 2) for own in draws(data, seed).values()}) == 10


def test_an_empty_client_is_read_where_only_some_features_are_in_a_kept_store(tmp_path):
    kept = pickle.loads(pickle.dumps(table([0, 2])[0].save(tmp_path / "s")))
    added = kept.with_features(lambda batch: {"m": batch["n"]})
    result = pickle.loads(pickle.dumps(added.filter_examples(lambda batch: batch["m"] > 0)))
    assert lists(result, "c2") == {"n": [], "word": [], "tokens": [], "m": []}


def test_different_filters_do_not_zip():
    data = table([2, 2])[0]
    even, odd = (data.filter_examples(lambda b, k=k: b["n"] % 2 == k) for k in (0, 1))
    with pytest.raises(cd.InputError, match="do not belong together"):
        cd.zip((even, odd))
    assert cd.zip((even, even.with_features(lambda b: {"m": b["n"]}))).client_sizes().sum() == 2


def test_elements_keep_their_structure():
    pair = collections.namedtuple("Pair", "x y")
    x = np.arange(3)
    for element, fn, want in [
        ((x, x), lambda b: {0: b[1] * 2.0}, {"0": "float64", "1": "int64"}),
        (pair(x, x), lambda b: {"z": b["y"]}, {"x": "int64", "y": "int64", "z": "int64"}),
        (x, lambda b: {"z": b["value"] > 0}, {"value": "int64", "z": "bool"}),
        ({"m": {"x": x}}, lambda b: {"k": b["m"]}, {"m/x": "int64", "k/x": "int64"}),
    ]:
        kinds = nested.map_leaves(lambda _: store.Feature("int64"), element)
        with store.Writer(kinds, store.Target()) as writer:
            writer.append(store.to_batch(kinds, element), [3])
            data = cd.ArrowClientData(writer.commit(["a"]))
        assert features(data.with_features(fn)) == want
        assert features(data.map_clients(lambda client, fn=fn: client | fn(client))) == want
    assert (
        type(cd.TestClientData({"a": (x, x)}).with_features(lambda b: {0: x}).arrays("a")) is tuple
    )


def test_integer_ids_stay_integers():
    data = cd.TestClientData({7: {"x": [1, 2]}, 10: {"x": [3]}})
    added = data.with_features(lambda batch, client_id: {"x": batch["x"] * client_id})
    result = added.map_clients(lambda client, client_id: {"x": client["x"] + client_id})
    assert everything(result) == {7: {"x": [14, 21]}, 10: {"x": [40]}}


def test_a_long_chain_of_steps_keeps_only_the_stores_that_it_reads(temporary):
    data = table([2, 1])[0]
    for _ in range(300):
        data = data.with_features(lambda batch: {"n": batch["n"] + 1})
    gc.collect()
    assert lists(data, "c1")["n"] == [302] and len(temporary()) == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: cd.prepare.pack(d, "word", 2), "Tokenise text first"),
        (lambda d: cd.prepare.pack(d, "token", 2), "the features are"),
        (lambda d: cd.prepare.pack(d, "tokens", 0), "length must be"),
        (lambda d: cd.prepare.pack(d, "tokens", 2, pad=0.5), "fits the feature's int32"),
        (lambda d: cd.prepare.pack(d, ["tokens", "two"], 2), "client 'c2' has {'tokens': 0"),
        (lambda d: cd.prepare.windows(d, 2, stride=0), "stride must be"),
    ],
)
def test_bad_packs_and_windows_are_refused(call, message):
    data = table([2, 1])[0].with_features(lambda batch: {"two": np.ones((len(batch["n"]), 2))})
    with pytest.raises(cd.InputError, match=message):
        call(data)


def test_features_are_packed_side_by_side():
    words = [["a", "b", "c"], [], ["é", "f"]]
    data = mapped({"w": words, "tag": [[len(word) + 1 for word in own] for own in words]})
    packed = cd.prepare.pack(data, ["w", "tag"], 3, pad={"w": "", "tag": -100})
    assert lists(packed, "c1") == {
        "w": [["a", "b", "c"], ["é", "f", ""]],
        "tag": [[2, 2, 2], [2, 2, -100]],
        **{name: [[True] * 3, [True, True, False]] for name in ("w_mask", "tag_mask")},
    }


SERIES = {"c": np.arange(3000) // 70, "x": np.random.default_rng(0).normal(size=3000).cumsum()}
SERIES["gaps"] = np.where((SERIES["c"] >= 30) & (SERIES["x"] % 1 < 0.5), np.nan, SERIES["x"])
COLLECTED = []


@pytest.mark.parametrize(
    ("step", "fn"),
    [
        ("with_features", lambda b: {"z": b["x"] - b["x"].mean()}),
        ("with_features", lambda b: {"x": b["x"], "z": b["x"].cumsum()}),
        ("with_features", lambda b: {"z": pd.factorize(b["x"].round())[0]}),
        ("with_features", lambda b: {"z": np.nan_to_num(b["gaps"], nan=np.nanmean(b["gaps"]))}),
        ("filter_examples", lambda b: b["x"] > np.median(b["x"])),
    ],
)
def test_a_function_that_mixes_the_rows_of_a_batch_is_refused(step, fn):
    with pytest.raises(cd.InputError, match=r"other rows.*map_clients"):
        getattr(cd.from_table(SERIES, "c"), step)(fn)


def test_looking_for_that_disturbs_no_function_with_state_or_randomness():
    def collect(batch):
        COLLECTED.extend(batch["x"])
        return {"z": batch["x"]}

    data = cd.from_table(SERIES, "c")
    data.with_features(collect)
    assert sorted(COLLECTED) == sorted(SERIES["x"])
    noisy = data.with_features(lambda b: {"z": np.random.default_rng().normal(b["x"])})
    assert 0.9 < np.std(noisy.pooled_arrays()["z"] - noisy.pooled_arrays()["x"]) < 1.1


def test_overlapping_windows_are_not_split(tmp_path):
    data = cd.from_table({"u": ["a"] * 20 + ["b"] * 20, "t": np.arange(40)}, "u")
    windows = cd.prepare.windows(data, 5)
    grouped = windows.with_features(lambda batch: {"day": batch["t"][:, 0] // 10})
    for view in windows, grouped, windows.save(tmp_path / "s"), cd.zip((windows, windows)):
        for options in {}, {"ordered": True}:
            with pytest.raises(cd.InputError, match=r"overlap.*Split first"):
                view.split_examples(0.2, **options)
        with pytest.raises(cd.InputError, match="overlap"):
            view.folds(2)
    assert len(grouped.split_examples(0.5, group="day")) == len(windows.folds(2, "clients")) == 2
    train, test = cd.prepare.windows(data, 5, stride=5).split_examples(0.25)
    assert not np.isin(test.pooled_arrays()["t"], train.pooled_arrays()["t"]).any()


def test_clients_that_share_the_readings_of_windows_are_not_split(tmp_path):
    data = cd.from_table({"u": np.arange(80) // 20, "t": np.arange(80)}, "u")
    windows = cd.prepare.windows(data, 5).with_features(lambda own: {"u": own["t"][:, 0] // 20})
    dealt = windows.repartition(cd.partition.IID(4))
    for view in dealt, dealt.save(tmp_path / "s"), cd.zip((dealt, dealt)):
        for split in (
            lambda own: own.split_clients(1),
            lambda own: own.folds(2, "clients"),
            lambda own: cd.ClientData.train_test_client_split(own, 1),
        ):
            with pytest.raises(cd.InputError, match=r"overlap.*Split first"):
                split(view)
    for view in (
        windows.repartition(cd.partition.Grouped(by="u", num_clients=4)),
        cd.prepare.windows(data.repartition(cd.partition.IID(4)), 5),
        cd.prepare.windows(data, 5, stride=5).repartition(cd.partition.IID(4)),
    ):
        train, test = view.split_clients(1)
        assert not np.isin(test.pooled_arrays()["t"], train.pooled_arrays()["t"]).any()
