"""Other people's files, beside Python's `csv` module and DuckDB."""

import csv
import datetime

import pytest

import tff_clientdata as cd
from tests.ingest.tables.reading import by_client, contents


def number(cell):
    return None if cell in ("NA", "?") else float(cell)


def test_course_ratings(real_data):
    path = real_data / "InstEval.csv"
    rows = csv.DictReader(path.read_text().splitlines())
    expected = by_client(({k: v if k == "s" else int(v) for k, v in r.items()} for r in rows), "s")
    data = cd.from_table(path, "s")
    assert (len(data), data.client_sizes().sum()) == (2972, 73421)
    assert contents(data) == expected
    assert (len(cd.from_table(path, "d")), len(cd.from_table(path, "dept"))) == (1128, 14)


def test_penguins(real_data):
    path = real_data / "penguins_raw.csv"
    rows = [
        {k: number(v) if k.endswith((")", "Number")) else v for k, v in row.items()}
        for row in csv.DictReader(path.read_text().splitlines())
    ]
    data = cd.from_table(path, "Island")
    assert data.client_sizes().tolist() == [168, 124, 52]
    assert contents(data) == by_client(rows, "Island")
    assert sum(own["Body Mass (g)"].count(None) for own in contents(data).values()) == 2


@pytest.mark.parametrize("names", [None, list("abcdefghijklmn")])
def test_heart_disease(real_data, names):
    data = cd.from_table_per_client(real_data / "heart_disease", names)
    assert data.client_sizes().tolist() == [303, 294, 123, 200]
    missing = []
    for client, own in contents(data).items():
        lines = (real_data / "heart_disease" / f"{client}.data").read_text().splitlines()
        rows = [tuple(map(number, row)) for row in csv.reader(lines)]
        assert list(zip(*own.values(), strict=True)) == rows
        missing.append(sum(row.count(None) for row in rows))
    assert missing == [6, 782, 273, 698]


def pick(value, kind, path):
    """Follows a feature's path in a value of DuckDB's, by the documented rules."""
    if kind.id == "list":
        return [pick(item, kind.child, path) for item in value or ()]
    if kind.id == "map":
        parts = {"key": (value or {}).keys(), "value": (value or {}).values()}[path[0]]
        return [pick(part, dict(kind.children)[path[0]], path[1:]) for part in parts]
    if kind.id == "struct":
        return pick((value or {}).get(path[0]), dict(kind.children)[path[0]], path[1:])
    if kind.id in ("varchar", "blob"):
        return value.decode() if isinstance(value, bytes) else value or ""
    return str(value) if isinstance(value, datetime.datetime) else value


@pytest.mark.parametrize(
    "name",
    ["alltypes_dictionary", "alltypes_plain", "datapage_v2.snappy", "list_columns",
     "nullable.impala", "nulls.snappy"],
)  # fmt: skip
def test_parquet(real_data, name):
    path = str(real_data / "parquet" / f"{name}.parquet")
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    table = pytest.importorskip("duckdb").connect(config=config).read_parquet(path)
    rows = table.fetchall()
    found = contents(cd.from_table(path, partitioner=cd.partition.IID(1)))["0"]
    assert list(dict.fromkeys(feature.split("/")[0] for feature in found)) == table.columns
    for feature, values in found.items():
        column, *inner = feature.split("/")
        at = table.columns.index(column)
        assert values == [pick(row[at], table.types[at], inner) for row in rows], feature
