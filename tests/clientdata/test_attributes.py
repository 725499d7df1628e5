"""Facts about clients, and the names of classes, follow the data wherever they go."""

import datetime
import pickle

import numpy as np
import pyarrow as pa
import pytest

import tff_clientdata as cd
from tff_clientdata import store

pd = pytest.importorskip("pandas")

SITES = {"a": "north", "b": "south", "c": "north", "d": "east"}


def table(ids="abcd"):
    return cd.from_table({"c": [*ids] * 3, "x": range(3 * len(ids))}, "c")


def labelled(ids, names):
    element = {"y": store.Feature("int64").with_classes(names), "x": store.Feature("int64")}
    rows = pa.record_batch({"y": [0] * len(ids), "x": range(len(ids))})
    return cd.ArrowClientData(store.write_rows(element, [(pa.array([*ids]), rows)], store.Target()))


VIEWS = {
    "subset": lambda d, _: d.subset(["d", "a", "c"]).subset(["c", "d"]),
    "select": lambda d, _: d.select("x"),
    "filter": lambda d, _: d.filter_clients(1),
    "clients": lambda d, _: d.split_clients(2)[1],
    "examples": lambda d, _: d.split_examples(1)[0],
    "zip": lambda d, _: cd.zip((table("dcba").subset(["d", "c", "b", "a"]), d)),
    "concatenate": lambda d, _: cd.concatenate([d.subset(["d"]), d.subset(["b", "a"])]),
    "save": lambda d, path: cd.load(d.subset(["d", "b"]).save(path / "again").path),
    "pickle": lambda d, _: pickle.loads(pickle.dumps(d.subset(["d", "b"]))),
    "preprocess": lambda d, _: d.preprocess(lambda x: x.take(2)).split_examples(1)[1],
}


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("view", VIEWS)
def test_attributes_follow(view, saved, tmp_path):
    data = table().with_attributes({"site": SITES})
    data = VIEWS[view](data.save(tmp_path / "s") if saved else data, tmp_path)
    assert dict(zip(data.client_ids, data.attributes["site"], strict=True)) == {
        client_id: SITES[client_id] for client_id in data.client_ids
    }


def test_expanded_clients_have_their_base_clients_attributes():
    data = cd.TransformingClientData(
        table("ab").with_attributes({"n": [1, 2]}),
        lambda _: lambda example: example,
        lambda own: [f"1{own}", f"2{own}"],
        lambda own: own[1:],
    )
    assert data.attributes["n"].tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([True, False], np.array([True, False])),
        (np.array([1, 2], np.int8), np.array([1, 2], np.int8)),
        ([1, 2.5], np.array([1, 2.5])),
        ([1, None], np.array([1, np.nan])),
        (np.ma.masked_array([1, 2], [False, True]), np.array([1, np.nan])),
        (["é", None], np.array(["é", ""], object)),
        (np.array(["x", "y"]), np.array(["x", "y"], object)),
        ([b"\xff", b"\0"], np.array([b"\xff", b"\0"], object)),
        ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]])),
        (np.ones((2, 3, 1), np.float32), np.ones((2, 3, 1), np.float32)),
        ({"b": 2, "z": 9, "a": 1}, np.array([1, 2])),
        (pd.Series([2, 1], ["b", "a"]), np.array([1, 2])),
        (pd.Series(["u", "v"], dtype="category"), np.array(["u", "v"], object)),
        ([datetime.date(2020, 1, 2)] * 2, np.array(["2020-01-02"] * 2, "datetime64[D]")),
    ],
)
def test_values_keep_their_type_in_a_store(values, expected, tmp_path):
    found = table("ab").with_attributes({"v": values}).save(tmp_path / "s").attributes["v"]
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1], "1 values, but there are 2 clients"),
        ({"a": 1}, "no value for the client 'b'"),
        ("ab", "a sequence"),
        (3, "a sequence"),
        ([1, "x"], "of one type"),
        (["x", b"y"], "text and bytes"),
        ([[1], [1, 2]], "one shape"),
        ([{"k": 1}] * 2, "of one type"),
        (pd.Series([1, 2], ["a", "a"]), "more than once"),
    ],
)
def test_bad_values_are_refused(values, message):
    with pytest.raises(cd.InputError, match=message):
        table("ab").with_attributes({"v": values})


def test_arrays_are_private_to_the_user():
    given = np.array([1, 2])
    data = table("ab").with_attributes({"v": given})
    given[0] = data.attributes["v"][1] = 9
    assert data.attributes["v"].tolist() == [1, 2]


def test_replacing_and_removing(tmp_path):
    data = table("ab").with_attributes({"u": [1, 2], "v": [3, 4]}).save(tmp_path / "s")
    data = data.with_attributes({"u": None, "v": ["x", "y"]}).subset(["b"])
    assert {name: own.tolist() for name, own in data.attributes.items()} == {"v": ["y"]}


def test_concatenated_parts_widen_and_fill_or_refuse():
    first = table("a").with_attributes({"n": [1], "t": ["x"], "only": [7]})
    joined = cd.concatenate([first, table("b").with_attributes({"n": [0.5]})]).attributes
    np.testing.assert_equal(joined, {"n": [1, 0.5], "t": ["x", ""], "only": [7, np.nan]})
    with pytest.raises(cd.InputError, match="attributes 'n' cannot be joined"):
        cd.concatenate([first, table("b").with_attributes({"n": ["one"]})])


def test_zipped_parts_must_agree():
    one, same, other = (table("ab").with_attributes({"v": [np.nan, n]}) for n in (1, 1, 2))
    np.testing.assert_equal(cd.zip((one, same)).attributes, {"v": [np.nan, 1]})
    with pytest.raises(cd.InputError, match="disagree on the attribute 'v' of client 'b'"):
        cd.zip((one, other))


def test_damaged_attributes_are_found_on_first_use_and_by_verify(tmp_path):
    table().with_attributes({"site": SITES}).save(tmp_path / "s")
    (file,) = tmp_path.glob("s/attributes-*")
    content = file.read_bytes().replace(b"south", b"mouth")
    file.unlink()
    file.write_bytes(content)
    data = cd.load(tmp_path / "s")
    assert data.arrays("a")["x"].tolist() == [0, 4, 8]
    for use in (lambda: data.attributes, lambda: cd.verify(tmp_path / "s")):
        with pytest.raises(cd.StoreError, match="attributes-"):
            use()


def test_class_names_follow_their_feature(tmp_path):
    data = labelled("ab", ["cat", "dog"])
    assert data.select("x").class_names == {}
    assert data.select("y").split_clients(1)[0].class_names == {"y": ["cat", "dog"]}
    assert cd.zip({"in": data}).save(tmp_path / "s").class_names == {"in/y": ["cat", "dog"]}
    assert data.repartition(cd.partition.IID(2)).class_names == {"y": ["cat", "dog"]}


def test_concatenated_parts_agree_on_the_classes_or_are_refused():
    data = labelled("ab", ["cat", "dog"])
    joined = cd.concatenate([data, labelled("c", ["cat", "dog", "eel"])])
    assert joined.class_names == {"y": ["cat", "dog", "eel"]}
    assert cd.concatenate([data, labelled("c", [])]).class_names == {}
    with pytest.raises(cd.InputError, match="number their classes differently: 'y'"):
        cd.concatenate([data, labelled("c", ["dog"])])
