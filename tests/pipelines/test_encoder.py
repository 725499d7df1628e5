"""`prepare.Encoder` gives what imputing, standardising and one-hot encoding in pandas give."""

import numpy as np
import pandas as pd
import pytest

import tff_clientdata as cd
from tests.clientdata import frames
from tff_clientdata.prepare import Encoder


def one(**columns):
    return cd.from_table({"c": ["a"] * len(next(iter(columns.values()))), **columns}, "c")


def encoded(encoder, data):
    return encoder(data).pooled_arrays()["x"].tolist()


@pytest.mark.parametrize("seed", frames.SEEDS)
def test_only_the_training_clients_set_the_statistics(seed, tmp_path):
    frame, data = frames.make(seed)
    train = data.split_clients(0.5, seed)[0]
    encoder = Encoder.fit(train, numeric=["size", "row"], categorical=["word", "visit"])
    encoder.save(tmp_path / "encoder.json")
    assert Encoder.load(tmp_path / "encoder.json") == encoder
    with pytest.raises(FileExistsError):
        encoder.save(tmp_path / "encoder.json")
    is_seen = frame["client"].isin(train.client_ids)
    filled = frame[["size", "row"]].fillna(frame["size"][is_seen].mean())
    expected = (filled - filled[is_seen].mean()) / filled[is_seen].std(ddof=0)
    for name in ("word", "visit"):
        for level in sorted(set(frame[name][is_seen]) - {""}):
            expected[f"{name}={level}"] = frame[name] == level
    result = Encoder.from_json(encoder.to_json())(data)
    found = result.pooled_arrays(text="str")
    assert found["x"].dtype == np.float32 and encoder.column_names == list(expected)
    np.testing.assert_allclose(found.pop("x"), expected.to_numpy(float), atol=1e-6)
    pd.testing.assert_frame_equal(pd.DataFrame(found), frame.iloc[:, 1:], check_dtype=False)
    assert result.client_ids == data.client_ids and result.origin["steps"][-1]["step"] == "encode"


def test_unseen_and_missing_categories_are_all_zeros():
    encoder = Encoder.fit(one(t=["b", "a", ""], n=[2.0, np.nan, 1.0]), categorical=["t", "n"])
    found = encoded(encoder, one(t=[b"b", b"z", b""], n=[1, 7, 2]))
    assert found == [[0, 1, 1, 0], [0, 0, 0, 0], [0, 0, 0, 1]]


def test_vectors_constants_and_nested_features():
    data = one(x=np.array([[0.1, 1], [0.1, np.nan], [0.1, 5]]), meta=[{"on": True}] * 3)
    encoder = Encoder.fit(data, "x", "meta/on")
    assert encoder.column_names == ["x/0", "x/1", "meta/on=True"]
    root = 1.5**0.5
    np.testing.assert_allclose(
        encoded(encoder, data), [[0, -root, 1], [0, 0, 1], [0, root, 1]], atol=1e-6
    )


def test_classes_are_matched_by_name():
    def classes(values):
        return cd.from_table({"c": ["a"] * len(values), "k": values}, "c", dtypes={"k": "category"})

    encoder = Encoder.fit(classes(["cat", "dog", "eel"]), categorical="k")
    assert encoded(encoder, classes(["eel", "fox"])) == [[0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Encoder.fit(one(n=[1])), "must name features"),
        (lambda: Encoder.fit(one(n=[1]), "n", "n"), "each once"),
        (lambda: Encoder.fit(one(n=[1]), "m"), "numeric must be one of"),
        (lambda: Encoder.fit(one(t=["a"]), "t"), "under categorical="),
        (lambda: Encoder.fit(one(n=[np.nan]), "n"), "only missing values"),
        (lambda: Encoder.fit(one(n=[np.inf]), "n"), "infinite values"),
        (lambda: Encoder.fit(one(n=[1]), "n")(one(m=[1])), "needs \\['n'\\]"),
        (lambda: Encoder.fit(one(n=[1]), "n")(one(n=[1], x=[2])), "would be lost"),
        (lambda: Encoder.fit(one(n=[1]), categorical="n")(one(n=["1"])), "the same dtypes="),
        (lambda: Encoder.from_json("[]"), "not the JSON of an Encoder"),
    ],
)
def test_mistakes_are_named(use, message):
    with pytest.raises(cd.InputError, match=message):
        use()


@pytest.mark.parametrize("dtypes", ["df", "fd", "de", "dd"])
def test_a_fraction_is_one_category_at_any_precision(dtypes):
    train, test = (np.array([0.1, 1 / 3, 0.7], dtype) for dtype in dtypes)
    encoder = Encoder.fit(one(n=train[:2]), categorical="n")
    assert encoded(encoder, one(n=test)) == [[1, 0], [0, 1], [0, 0]]


def test_the_error_tells_how_class_names_are_lost():
    data = cd.from_table({"c": ["a"] * 2, "y": ["p", "q"]}, "c", dtypes={"y": "category"})
    encoder = Encoder.fit(data, categorical="y")
    with pytest.raises(cd.InputError, match=r"map_clients.*encode before that step"):
        encoder(data.map_clients(lambda client: {"y": client["y"][1:]}))
    assert encoded(encoder, data.filter_examples(lambda batch: batch["y"] > 0)) == [[0, 1]]
