import datetime
import gzip
import json
import pathlib
import re
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import tff_clientdata as cd
from tests.ingest.tables.reading import SMALL, contents, plain, saved, whole

TABLE = pa.table(
    {
        "user": ["007", "7", "007"],
        "n": [1, None, 3],
        "x": [0.1, 1.234, -3.0],
        "text": ["é", "", "b"],
        "flag": [True, False, True],
        "day": [datetime.date(2024, 1, 2)] * 3,
    }
)
DAY = "2024-01-02"
EXPECTED = {
    "007": {"n": [1, 3], "x": [0.1, -3], "text": ["é", "b"], "flag": [True] * 2, "day": [DAY] * 2},
    "7": {"n": [None], "x": [1.234], "text": [""], "flag": [False], "day": [DAY]},
}


def lines(records):
    return "".join(json.dumps(record, default=str) + "\n" for record in records)


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def write_workbook(path, **sheets):
    workbook = pytest.importorskip("openpyxl").Workbook()
    pytest.importorskip("python_calamine")
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def as_rows(table):
    return [table.column_names, *(list(row.values()) for row in table.to_pylist())]


WRITERS = {
    "csv": pyarrow.csv.write_csv,
    "parquet": pq.write_table,
    "feather": pyarrow.feather.write_feather,
    "stream": write_stream,
    "json lines": lambda table, path: path.write_text(lines(table.to_pylist())),
    "json": lambda t, path: path.write_text(json.dumps(t.to_pylist(), default=str, indent=1)),
    "excel": lambda table, path: write_workbook(path, data=as_rows(table)),
}


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_same_clients_whatever_its_name(tmp_path, kind, is_packed):
    path = tmp_path / "table [1]*.bin"
    WRITERS[kind](TABLE, path)
    if is_packed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    data = cd.from_table(path, "user")
    assert contents(data) == EXPECTED
    assert repr(data) == repr(cd.from_table(TABLE, "user"))


@pytest.mark.parametrize("kind", ["parquet", "feather", "stream", "json", "json lines", "excel"])
def test_a_file_cut_short_is_named(tmp_path, kind):
    path = tmp_path / "cut"
    WRITERS[kind](TABLE, path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(cd.InputError, match="cut"):
        cd.from_table(path, "user")


@pytest.mark.parametrize("kind", ["csv", "parquet", "feather", "json lines"])
def test_a_table_many_times_the_memory_limit(tmp_path, kind):
    rng = np.random.default_rng(0)
    users, values = rng.integers(0, 50, 30_000), rng.random(30_000)
    WRITERS[kind](pa.table({"user": users, "x": values}), tmp_path / "table")
    data = cd.from_table(tmp_path / "table", "user", memory_limit=SMALL)
    assert contents(data) == {str(u): {"x": values[users == u].tolist()} for u in range(50)}


@pytest.mark.parametrize("repeats", [1, 6000])
@pytest.mark.parametrize(
    ("first", "last", "values"),
    [
        ({"v": 1}, {"v": 0.5}, {"v": [1, 0.5]}),
        ({"v": 1}, {"v": "NA"}, {"v": [1, None]}),
        ({"v": "1"}, {"v": 2}, {"v": [1, 2]}),
        ({"v": "1"}, {"v": "2"}, {"v": ["1", "2"]}),
        ({"v": "many"}, {"v": 1}, {"v": ["many", "1"]}),
        ({"v": 1}, {"v": 2**63 + 5}, {"v": [1, 2**63 + 5]}),
        ({"v": "2024-01-02"}, {"v": "2024-01-02T03:04:05Z"}, {"v": [DAY, f"{DAY}T03:04:05Z"]}),
        ({"v": 1}, {"w": "a"}, {"v": [1, None], "w": ["", "a"]}),
        ({"v": None}, {"v": [1]}, {"v": [[], [1]]}),
        ({"v": [None, 1]}, {"v": [None, None, 2]}, {"v": [[None, 1], [None, None, 2]]}),
        ({"v": [None, None]}, {"v": [None]}, {"v": [[None, None], [None]]}),
        ({"v": [1]}, {"v": [1, 2]}, {"v": [[1], [1, 2]]}),
        ({"v": []}, {"v": [{"a": 1}]}, {"v/a": [[], [1]]}),
        ({"v": None}, {"v": {"a": [1]}}, {"v/a": [[], [1]]}),
        ({"v": {"a": 1}}, {"v": {"b": True}}, {"v/a": [1, None], "v/b": [None, 1]}),
    ],
    ids=str,
)
def test_json_types_come_from_every_line(tmp_path, first, last, values, repeats):
    records = [{"u": 1, **first}] * repeats + [{"u": "1", **last}]
    data = cd.from_table(saved(tmp_path, lines(records)), "u", memory_limit=SMALL)
    assert contents(data) == {"1": {k: [a] * repeats + [b] for k, (a, b) in values.items()}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"u": 1, "v": 1}\n{"u": 1, "v": }\n', "Line 2 "),
        ('{"u": 1, "v": 1}\n7\n', "Line 2 "),
        ('{"u": 1, "v": 1}\nnull\n', "Line 2 |row 2 "),
        ('{"u": 1, "v": 1}\n' * 3856 + "null\n" * 20_000, "Line 3857 |row 3857 "),
        ('{"u": 1, "v": 1, "v": 2}\n', "repeated"),
        ('{"u": 1, "v": 1}\n{"v": 1}\n', "row 2 .* no client id"),
        ('{"u": 1, "v": 1}\n{"u": 1, "v": [1]}\n', "'v'"),
        ('{"u": 1, "v": 0.5}\n{"u": 1, "v": 9007199254740993}\n', "round 9007199254740993"),
        ('{"u": 1, "v": ' + "[" * 100_000 + "]" * 100_000 + "}\n", "Line 1 |nested"),
        ('{"u": {"0": 1, "1": 2}, "v": {"0": 3, "1": 4}}', "one JSON object"),
        ('{"count": 2, "rows": [{"u": 1}, {"u": 2}]}', "one JSON object"),
        ("[1, 2]\n[3, 4]\n", "Line 1 .* not a JSON object"),
        ('{"user": 1, "v": 1}\n', "client_column names 'u'"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_json(tmp_path, text, message):
    with pytest.raises(cd.InputError, match=message):
        cd.from_table(saved(tmp_path, text), "u", memory_limit=SMALL)


def test_fields_are_named_by_their_paths(tmp_path):
    path = saved(
        tmp_path, lines([{"user": {"id": 7, "age": 30}, "m": {"a": 1, "b": [{}]}, "y": 2}])
    )
    assert contents(cd.from_table(path, "user/id")) == {
        "7": {"user/age": [30], "m/a": [1], "y": [2]}
    }
    data = cd.from_table(path, "user/id", columns=["y", "m/a"])
    assert list(contents(data)["7"].items()) == [("y", [2]), ("m/a", [1])]
    with pytest.raises(cd.InputError, match="'m/c'"):
        cd.from_table(path, "user/id", columns=["y", "m/c"])


def test_legacy_parquet_times_neither_wrap_nor_lose_digits(tmp_path):
    times = {"far": [datetime.datetime(9999, 12, 31)], "fine": pa.array([1], pa.timestamp("ns"))}
    pq.write_table(pa.table(times), tmp_path / "t", use_deprecated_int96_timestamps=True)
    assert list(map(plain, whole(tmp_path / "t").values())) == [
        ["9999-12-31 00:00:00"],
        ["1970-01-01 00:00:00.000000001"],
    ]


def test_a_workbook_with_notes_a_title_and_a_margin(tmp_path):
    rows = [["Ratings"], [], *([None, *row] for row in as_rows(TABLE))]
    rows[0] = [None, "Ratings"]
    path = write_workbook(tmp_path / "b.xlsx", notes=[["Read me"]], data=rows)
    assert contents(cd.from_table(path, "user")) == EXPECTED


def test_sheets_and_numeric_ids(tmp_path):
    path = write_workbook(tmp_path / "b.xlsx", a=[["u", "x"], [7, 1]], b=[["u", "x"], [10**12, 2]])
    with pytest.raises(cd.InputError, match=r"\['a', 'b'\]. Pass sheet="):
        cd.from_table(path, "u")
    assert cd.from_table(path, "u", sheet=0).client_ids == ["7"]
    assert cd.from_table(path, "u", sheet="b").client_ids == [str(10**12)]


@pytest.mark.parametrize("suffix", ["xls", "xlsb", "ods"])
def test_other_spreadsheets(suffix):
    """The files hold `TABLE`, as xlwt, pyxlsbwriter and odfpy write it."""
    pytest.importorskip("python_calamine")
    path = pathlib.Path(__file__).with_name("spreadsheets") / f"table.{suffix}"
    assert contents(cd.from_table(path, "user")) == EXPECTED


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    path = write_workbook(tmp_path / "b.xlsx", a=[["u", "x"], ["a", 1], [None, 2], ["b", None]])
    book = pytest.importorskip("openpyxl").load_workbook(path)
    book["a"].merge_cells("A2:A3")
    book.save(path)
    assert contents(cd.from_table(path, "u")) == {"a": {"x": [1, 2]}, "b": {"x": [None]}}


def test_a_formula_without_a_result_is_not_a_missing_value(tmp_path):
    path = write_workbook(tmp_path / "b.xlsx", a=[["u", "x", "y"], ["a", 1, "=B2*2"]])
    with pytest.raises(cd.InputError, match=r"Row 2, column 3 .* formula"):
        cd.from_table(path, "u")
    assert contents(cd.from_table(path, "u", columns=["x"])) == {"a": {"x": [1]}}


def test_ids_that_excel_cut_to_15_digits_are_refused(tmp_path):
    path = write_workbook(tmp_path / "b.xlsx", a=[["u", "x"], [1234567890123450, 1]])
    with pytest.raises(cd.InputError, match="rounded"):
        cd.from_table(path, "u")
    assert cd.from_table(path, "u", dtypes={"u": "int64"}).client_ids == ["1234567890123450"]


def test_an_index_that_pandas_saves_as_a_range_is_a_column(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"x": [1, 2]}, pandas.RangeIndex(5, 9, 2, name="u"))
    frame.to_parquet(tmp_path / "t")
    assert contents(cd.from_table(tmp_path / "t", "u")) == {"5": {"x": [1]}, "7": {"x": [2]}}


def test_a_merged_cell_in_ods_counts_for_each_of_its_rows(tmp_path):
    pytest.importorskip("python_calamine")

    def cell(text, rows=1):
        return (
            f'<table:table-cell office:value-type="string" table:number-rows-spanned="{rows}">'
            f"<text:p>{text}</text:p></table:table-cell>"
        )

    covered = "<table:covered-table-cell/>"
    rows = [
        cell("u") + cell("x"),
        cell("a", 2) + cell(1),
        covered + cell(2, 2),
        cell("b") + covered,
    ]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with (
        zipfile.ZipFile(pathlib.Path(__file__).with_name("spreadsheets") / "table.ods") as model,
        zipfile.ZipFile(tmp_path / "merged.ods", "w") as merged,
    ):
        for name in model.namelist():
            text = re.sub(
                "(?s)<table:table-row.*</table:table-row>", body, model.read(name).decode()
            )
            merged.writestr(name, text)
    data = cd.from_table(tmp_path / "merged.ods", "u")
    assert contents(data) == {"a": {"x": [1, 2]}, "b": {"x": [2]}}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"+1 2:1 5:1\n-1 3:1 4:1\n", "libsvm.*load_svmlight_file"),
        (b"# made by a tool\n3 qid:1" + b" 12:0.25" * 200 + b"\n", "libsvm"),
        (
            b"% a comment\n" * 99 + b"\n@RELATION iris\n@attribute x real\n@data\n1\n",
            "ARFF.*loadarff",
        ),
        (b"MATLAB 5.0 MAT-file, Platform: posix" + bytes(100), "MATLAB.*loadmat"),
        (b"RIFF\x24\x08\0\0WAVEfmt " + bytes(100), "WAV.*soundfile"),
        (b"<stata_dta><header>", "Stata.*pandas"),
        (bytes(range(256)), "binary format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_named_with_the_way_in(tmp_path, data, message):
    with pytest.raises(cd.InputError, match=message):
        whole(saved(tmp_path, data, "data"))


def test_times_of_day_are_not_libsvm(tmp_path):
    arrays = whole(saved(tmp_path, "1\t12:30\n2\t13:45\n"), column_names=["n", "time"])
    assert plain(arrays["time"]) == ["12:30", "13:45"]


@pytest.mark.parametrize("repeats", [1, 6000])
def test_values_of_mixed_forms_can_be_kept_as_json(tmp_path, repeats):
    values = ["é"] * repeats + [["a", 1], {"b": None}, 7, None]
    rows = [{"u": "a", "v": value, "m": {"w": value, "n": 1}} for value in values]
    sources = [saved(tmp_path, lines(rows)), rows, {k: [row[k] for row in rows] for k in rows[0]}]
    for source in [*sources, pytest.importorskip("pandas").DataFrame(rows)]:
        with pytest.raises(cd.InputError, match=r"dtypes=\{'v': 'json'\}"):
            cd.from_table(source, "u", columns=["v"], memory_limit=SMALL)
        data = cd.from_table(source, "u", dtypes={"v": "json", "m/w": "json"}, memory_limit=SMALL)
        found = contents(data)["a"]
        assert (
            found["v"] == found["m/w"] == ['"é"'] * repeats + ['["a", 1]', '{"b": null}', "7", ""]
        )
        assert set(found["m/n"]) == {1}


def test_typed_columns_can_be_kept_as_json(tmp_path):
    table = pa.table({"v": [[1, 2], None], "m": [{"w": [True]}, {"w": []}]})
    pq.write_table(table, tmp_path / "t")
    for source in (table, tmp_path / "t"):
        arrays = whole(source, dtypes={"v": "json", "m/w": "json"})
        assert (plain(arrays["v"]), plain(arrays["m"]["w"])) == (["[1, 2]", ""], ["[true]", "[]"])
