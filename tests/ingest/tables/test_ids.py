"""Client ids and column names as people type them, and rows that have no id."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tff_clientdata as cd
from tests.ingest.tables.reading import SMALL, contents, saved

COMPOSED, DECOMPOSED = "Zo\u00e9", "Zoe\u0301"


def written(folder, kind, ids, name="u"):
    rows = [{name: key, "X": at} for at, key in enumerate(ids)]
    if kind == "csv":
        return saved(folder, f"{name},X\n" + "".join(f"{row[name]},{row['X']}\n" for row in rows))
    if kind == "json":
        return saved(folder, "\n".join(map(json.dumps, rows)), "table.jsonl")
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), folder / "table")
        return folder / "table"
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [rows[0].keys(), *map(dict.values, rows)]:
        book.active.append(list(row))
    book.save(folder / "table.xlsx")
    return folder / "table.xlsx"


@pytest.mark.parametrize("kind", ["csv", "excel", "json"])
def test_composed_and_decomposed_accents_are_one_client(tmp_path, kind):
    path = written(tmp_path, kind, [COMPOSED, DECOMPOSED])
    assert contents(cd.from_table(path, "u")) == {COMPOSED: {"X": [0, 1]}}
    assert len(cd.from_table(path, "u", dtypes={"u": "string"})) == 2


def test_an_id_from_a_files_name_is_composed(tmp_path):
    saved(tmp_path, "x\n1\n", f"{DECOMPOSED}.csv")
    assert cd.from_table_per_client(tmp_path).client_ids == [COMPOSED]


@pytest.mark.parametrize("kind", ["csv", "excel"])
def test_spaces_around_an_id_are_no_part_of_it(tmp_path, kind):
    path = written(tmp_path, kind, ["North", " North ", "North\u00a0"])
    assert contents(cd.from_table(path, "u")) == {"North": {"X": [0, 1, 2]}}
    assert " North " in cd.from_table(path, "u", strip=False, dtypes={"u": "string"}).client_ids


def both(*ids):
    return " and ".join(map(repr, sorted(ids)))


@pytest.mark.parametrize(
    "other", ["NORTH END", "North End.", "North  End", "North\u200b End", "\uff2eorth End"]
)
@pytest.mark.parametrize(("kind", "repeats"), [("csv", 1), ("csv", 20_000), ("excel", 1)])
def test_ids_that_look_alike_are_named(tmp_path, kind, repeats, other):
    path = written(tmp_path, kind, ["North End", *["South"] * repeats, other])
    with pytest.raises(cd.InputError, match=re.escape(both("North End", other))):
        cd.from_table(path, "u", memory_limit=SMALL, path=tmp_path / "store")
    assert not (tmp_path / "store").exists()
    assert len(cd.from_table(path, "u", dtypes={"u": "string"})) == 3


def test_ids_of_a_declared_type_stay_apart(tmp_path, caplog):
    for kind in ("parquet", "json"):
        assert cd.from_table(written(tmp_path, kind, ["aB", "Ab"]), "u").client_ids == ["Ab", "aB"]
    assert caplog.text.count(both("aB", "Ab")) == 1


@pytest.mark.parametrize("kind", ["csv", "excel", "json", "parquet"])
def test_a_name_finds_its_column_in_any_letter_case(tmp_path, kind):
    path = written(tmp_path, kind, ["a"], "CLINIC")
    assert contents(cd.from_table(path, "clinic")) == {"a": {"X": [0]}}
    data = cd.from_table(path, "Clinic", columns=["x"], dtypes={"x": "int8"})
    assert data.arrays("a")["x"].dtype == np.int8


def test_a_name_that_fits_two_columns_is_refused_unless_it_is_exact(tmp_path):
    path = saved(tmp_path, "Site,SITE,x\na,b,1\n")
    assert contents(cd.from_table(path, "SITE")) == {"b": {"Site": ["a"], "x": [1]}}
    with pytest.raises(cd.InputError, match="names 'site'"):
        cd.from_table(path, "site")


@pytest.mark.parametrize("gap", [1, 20_000])
def test_rows_without_an_id_can_be_left_out(tmp_path, gap):
    rows = [{"u": "a", "x": 1}, *[{"x": "junk"}] * gap, {"u": "", "x": 0.5}, {"u": "b", "x": 2}]
    text = "u,x\n" + "".join(f"{row.get('u', ' ')},{row['x']}\n" for row in rows)
    lines = saved(tmp_path, "\n".join(map(json.dumps, rows)), "table.jsonl")
    for source in (saved(tmp_path, text), lines, rows):
        with pytest.raises(cd.InputError, match=r"row 2 of.*drop_missing_ids=True"):
            cd.from_table(source, "u", dtypes={"x": "string"})
        if source is rows:
            source = {"u": ["a", None, "b"], "x": np.array([1, 9, 2])}
        data = cd.from_table(source, "u", drop_missing_ids=True, memory_limit=SMALL)
        assert contents(data) == {"a": {"x": [1]}, "b": {"x": [2]}}
        assert data.arrays("a")["x"].dtype == np.int64


def test_rows_keep_their_numbers_in_messages_when_others_are_left_out(tmp_path):
    path = saved(tmp_path, "u,x\na,1\n,2\n,3\nb,4\nb,5\nc,oops\n")
    with pytest.raises(cd.InputError, match="'oops' in row 6 "):
        cd.from_table(path, "u", drop_missing_ids=True)


@pytest.mark.parametrize("other", ["NORTH", " North "])
def test_json_ids_that_look_alike_stay_apart_and_are_named(tmp_path, caplog, other):
    path = written(tmp_path, "json", ["North", other])
    assert set(cd.from_table(path, "u").client_ids) == {"North", other}
    assert both("North", other) in caplog.text
    assert "kept as two clients" in caplog.text and "dtypes" not in caplog.text
    caplog.clear()
    assert len(cd.from_table(path, "u", dtypes={"u": "string"})) == 2 and not caplog.text


def test_ids_of_tables_may_be_utf8_bytes():
    table = {"x": [1]}
    assert cd.from_table_per_client({"é".encode(): table, b"a": table}).client_ids == ["a", "é"]
    with pytest.raises(cd.InputError, match="UTF-8 bytes"):
        cd.from_table_per_client({b"\xff": table})
    with pytest.raises(cd.InputError, match="both be the client 'a'"):
        cd.from_table_per_client({b"a": table, "a": table})
