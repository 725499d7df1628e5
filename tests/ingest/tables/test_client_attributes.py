"""Columns that describe a client become its attributes, and columns again in an export."""

import json

import numpy as np
import pandas as pd
import pytest

import tff_clientdata as cd
from tff_clientdata import cli

CSV = "user,site,age,x\nb,south,,1\na,north,30,2\nb,,41,3\nc,,,4\na,north,30,5\n"
EXPECTED = {"site": ["north", "south", ""], "age": [30, 41, np.nan]}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "t.csv").write_text(CSV)
    return tmp_path / "t.csv"


def test_a_value_in_any_of_a_clients_rows_is_its_value(file):
    data = cd.from_table(file, "user", client_attributes=["site", "age"])
    np.testing.assert_equal(data.attributes, EXPECTED)
    np.testing.assert_equal(dict(data.pooled_arrays()), {"x": [2, 5, 1, 3, 4]})
    both = cd.from_table(
        file, "user", client_attributes=["site"], columns=["site"], dtypes={"site": "category"}
    )
    assert both.attributes["site"].tolist() == EXPECTED["site"] and list(both.arrays("a")) == [
        "site"
    ]
    assert cd.export.to_arrow(both).column_names == ["client_id", "site", "client_site"]


def test_the_command(file, tmp_path):
    words = ["--client-column", "user", "--client-attributes", "site,age", "--dtype", "x=category"]
    with pytest.raises(SystemExit, match="0"):
        cli.main(["import", str(file), str(tmp_path / "s"), *words])
    np.testing.assert_equal(cd.load(tmp_path / "s").attributes, EXPECTED)
    assert cd.load(tmp_path / "s").class_names == {"x": [*"12345"]}


def test_many_shuffled_chunks_give_what_pandas_gives(tmp_path):
    users = np.random.default_rng(0).integers(3000, size=60_000)
    frame = pd.DataFrame({"user": users, "odd": users % 2 == 1, "n": users // 7, "x": 0.5})
    frame.to_csv(tmp_path / "t.csv", index=False)
    options = {"client_attributes": ["odd", "n"], "memory_limit": 1 << 20}
    data = cd.from_table(tmp_path / "t.csv", "user", **options)
    expected = frame.groupby(frame["user"].astype(str))[["odd", "n"]].first()
    pd.testing.assert_frame_equal(pd.DataFrame(data.attributes), expected.reset_index(drop=True))
    with open(tmp_path / "t.csv", "a") as text:
        text.write("7,True,2,0.5\n")
    with pytest.raises(cd.InputError, match="the client '7' has both 1 and 2"):
        cd.from_table(tmp_path / "t.csv", "user", **options, path=tmp_path / "s")
    assert not (tmp_path / "s").exists()


def test_a_table_for_each_client_and_vectors():
    tables = {i: {"at": np.full((2, 2), n), "x": [1, 2]} for n, i in enumerate("ba")}
    data = cd.from_table_per_client(tables, client_attributes=["at"])
    assert data.attributes["at"].tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"client_attributes": ["sight"]}, "client_attributes names 'sight'.*Did you mean 'site'"),
        ({"client_attributes": "site"}, "must be a list"),
        ({"client_attributes": ["x"]}, "has both"),
        ({"client_attributes": ["x"], "client_column": None, "partitioner": len}, "goes with"),
    ],
)
def test_mistakes_are_named(file, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.from_table(file, **{"client_column": "user", **options})


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_tables_go_out_and_come_back(file, tmp_path, suffix):
    data = cd.from_table(file, "user", client_attributes=["site", "age"])
    getattr(cd.export, f"to_{suffix}")(data, tmp_path / f"out.{suffix}")
    back = cd.from_table(tmp_path / f"out.{suffix}", "client_id", client_attributes=["site", "age"])
    np.testing.assert_equal(back.attributes, EXPECTED)


def test_tfrecords_have_a_file_of_attributes(file, tmp_path):
    pytest.importorskip("tensorflow")
    data = cd.from_table(file, "user", client_attributes=["site", "age"])
    for _ in range(2):
        cd.export.to_tfrecords(data, tmp_path / "out", overwrite=True)
    found = pd.read_parquet(tmp_path / "out/.attributes.parquet").to_dict("list")
    np.testing.assert_equal(found, {"client_id": [*"abc"], **EXPECTED})


def test_a_leaf_users_single_values(tmp_path):
    users = {
        "b": {"x": [1], "age": 7, "play": "Lear", "mixed": {"k": [1]}, "raw": "..."},
        "a": {"x": [], "age": 9, "mixed": 2},
    }
    (tmp_path / "all.json").write_text(json.dumps({"user_data": users}))
    expected = {"age": [9, 7], "play": ["", "Lear"], "mixed": ["2", '{"k": [1]}']}
    np.testing.assert_equal(cd.from_leaf(tmp_path / "all.json").attributes, expected)
