"""Generated tables and other people's, saved again as people save them, give the same clients."""

import csv
import gzip
import io
import json
import random
import re

import pytest

import tff_clientdata as cd
from tests.ingest.tables.reading import by_client, contents

HEART = [f"c{number}" for number in range(14)]
TABLES = {
    "InstEval.csv": ("s", None),
    "penguins_raw.csv": ("Island", None),
    **{
        f"heart_disease/processed.{site}.data": ("c13", HEART)
        for site in ("cleveland", "hungarian", "switzerland", "va")
    },
}
NUMBER = re.compile(r"-?(\d+\.?\d*|\.\d+)")


def text(rows, above="", encoding="utf-8", **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return (above + file.getvalue()).encode(encoding)


def with_commas(rows):
    return [[c.replace(".", ",") if NUMBER.fullmatch(c) else c for c in row] for row in rows]


def typed(rows):
    """Returns the header, and columns in which numbers are numbers and missing ones are `None`."""
    columns = []
    for column in zip(*rows[1:], strict=True):
        known = [cell for cell in column if cell not in ("NA", "?")]
        kind = int if all(re.fullmatch(r"-?\d+", cell) for cell in known) else float
        is_numeric = all(map(NUMBER.fullmatch, known))
        numbers = (kind(cell) if NUMBER.fullmatch(cell) else None for cell in column)
        columns.append(list(numbers if is_numeric else column))
    return dict(zip(rows[0], columns, strict=True))


def records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in zip(*typed(rows).values(), strict=True)]


def by_pandas(method, **options):
    def save(rows):
        frame = pytest.importorskip("pandas").DataFrame(typed(rows))
        getattr(frame, method)(file := io.BytesIO(), **options)
        return file.getvalue()

    return save


FORMS = {
    "tabs": lambda rows: text(rows, delimiter="\t", lineterminator="\n"),
    "pipes": lambda rows: text(rows, delimiter="|"),
    "semicolons": lambda rows: text(rows, delimiter=";"),
    "decimal commas": lambda rows: text(with_commas(rows), delimiter=";"),
    "quoted numbers": lambda rows: text(rows, quoting=csv.QUOTE_ALL),
    "a byte-order mark": lambda rows: text(rows, encoding="utf-8-sig"),
    "a sep= line": lambda rows: text(rows, "sep=;\r\n", delimiter=";"),
    "a title": lambda rows: text(rows, "Export of the study\r\n\r\n"),
    "empty rows": lambda rows: text([*rows[:9], [], [""] * len(rows[0]), *rows[9:], [], []]),
    "gzip under another suffix": lambda rows: gzip.compress(text(rows), 1),
    "JSON Lines": lambda rows: "\n".join(map(json.dumps, records(rows))).encode(),
    "Parquet": by_pandas("to_parquet"),
    "Arrow": by_pandas("to_feather"),
    "Excel": lambda rows: (
        pytest.importorskip("openpyxl") and by_pandas("to_excel", index=False)(rows)
    ),
}


def generated(size):
    """Returns a header and rows with codes, words, dates, integers, fractions and gaps."""
    rng = random.Random(size)
    makers = {
        "site": lambda: rng.choice(["North", "Zoé", "St. Mary, East", "007", "7"]),
        "visit": lambda: str(rng.randrange(-5, 5000)),
        "mass (kg)": lambda: rng.choice(["NA", *[f"{rng.uniform(-9, 200):.2f}"] * 9]),
        "age": lambda: rng.choice(["?", *[str(rng.randrange(99))] * 9]),
        "day": lambda: f"2024-{rng.randrange(1, 13):02}-{rng.randrange(1, 29):02}",
        "scan": lambda: f"1.2.840.{rng.randrange(99)}.{rng.randrange(9999)}",
        "note": lambda: rng.choice(["well", 'said "no"', "a; b", "two\nlines", "mean", "NA"]),
    }
    return [list(makers), *([make() for make in makers.values()] for _ in range(size))]


@pytest.fixture(scope="module", params=[12, 1500, *TABLES])  # Python parses 12 rows, Arrow more.
def table(request):
    """The rows, the client column, and the clients that they should give."""
    if request.param not in TABLES:
        rows = generated(request.param)
        return rows, "site", by_client(records(rows), "site")
    path = request.getfixturevalue("real_data") / request.param
    client_column, names = TABLES[request.param]
    rows = [*filter(None, [names]), *csv.reader(path.read_text().splitlines())]
    return rows, client_column, contents(cd.from_table(path, client_column, column_names=names))


@pytest.mark.parametrize("form", FORMS)
def test_the_same_result(table, form, tmp_path):
    rows, client_column, expected = table
    (path := tmp_path / "table.txt").write_bytes(FORMS[form](rows))
    assert contents(cd.from_table(path, client_column)) == expected
