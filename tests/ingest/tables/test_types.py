import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tff_clientdata as cd
from tests.ingest.tables.reading import SMALL, contents, plain, saved, whole
from tff_clientdata.ingest.tables import files

BIG = 2**53 + 1


def column(folder, cells, repeats=1, **options):
    """Reads a CSV column whose first cell comes `repeats` times."""
    rows = [f'u,"{cell}"\n' for cell in [cells[0]] * repeats + cells[1:]]
    return whole(saved(folder, "user,v\n" + "".join(rows)), memory_limit=SMALL, **options)["v"]


@pytest.mark.parametrize("repeats", [1, 25_000])
@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["1", "-2", "+3", " 4 ", "0"], "int64", [1, -2, 3, 4, 0]),
        (["1", "1.5", ".5", "1e3", "-inf"], "float64", [1, 1.5, 0.5, 1000, -np.inf]),
        (["1", "NA", "?", "", "#DIV/0!"], "float64", [1, None, None, None, None]),
        (["0.1", "nan", "1e300"], "float64", [0.1, None, 1e300]),
        (["", "7"], "float64", [None, 7]),
        (["1", str(BIG), str(-(2**63))], "int64", [1, BIG, -(2**63)]),
        (["1", str(2**63 + 5)], "uint64", [1, 2**63 + 5]),
        (["1", "1,234,567", "1,000"], "int64", [1, 1234567, 1000]),
        (["1,234", "1,234.5"], "float64", [1234, 1234.5]),
        (["1,234", "2,5"], "float64", [1.234, 2.5]),
        (["1", "1.234,5"], "float64", [1, 1234.5]),
        (["1.234", "2.345"], "float64", [1.234, 2.345]),
        (["1", "\u22125", "\uff11\uff12", "1\u00a0234\u00a0567"], "int64", [1, -5, 12, 1234567]),
        (["true", "FALSE"], "bool", [True, False]),
        (["True", "", "false"], "float64", [1, None, 0]),
        (["31/01/2024", "01/02/2024", ""], "object", ["2024-01-31", "2024-02-01", ""]),
        (["1/2/2024", "1/31/2024 5:30 PM"], "object", ["2024-01-02", "2024-01-31 17:30:00"]),
        (
            ["01.02.2024", "2024/3/4", "5 Jun 2024"],
            "object",
            ["2024-02-01", "2024-03-04", "2024-06-05"],
        ),
        *(
            (cells, "object", cells)
            for cells in (
                ["7", "007"],
                ["0.5", "-01.5"],
                ["many", "1.50", "NA", ""],
                ["+14155550100", "+4930123456"],
                ["-1", str(2**63)],
                ["1", str(10**30)],
                ["192.168.100.200"],
                ["2024-01-31", "2024-02-01T10:00:00+01:00"],
                ["1/2/2024", "soon"],
            )
        ),
    ],
    ids=str,
)
def test_cells_get_the_type_that_holds_them_all(tmp_path, cells, dtype, values, repeats):
    found = column(tmp_path, cells, repeats)
    assert found.dtype == dtype
    assert plain(found[[0, *range(repeats, len(found))]]) == values
    assert len(found) == repeats + len(cells) - 1


@pytest.mark.parametrize("repeats", [1, 25_000])
@pytest.mark.parametrize(
    ("cells", "message", "remedy", "values"),
    [
        ([str(BIG), ""], f"round {BIG}", {"dtypes": {"v": str}}, [str(BIG), ""]),
        (["0.5", str(BIG)], f"round {BIG}", {"dtypes": {"v": "float64"}}, [0.5, 2**53]),
        (["1", "1,234"], "decimal=", {"decimal": "."}, [1, 1234]),
        (["1", "1,234"], "decimal=", {"decimal": ","}, [1, 1.234]),
        (["1.234", "2,5"], "decimal=", {"decimal": ","}, [1234, 2.5]),
        (["1.5", "2,5"], "decimal=", {"dtypes": {"v": "string"}}, ["1.5", "2,5"]),
        (["01/02/2024"], "day_first=", {"day_first": True}, ["2024-02-01"]),
        (["01/02/2024"], "day_first=", {"day_first": False}, ["2024-01-02"]),
        (
            ["13/01/2024", "01/13/2024"],
            "day first",
            {"dtypes": {"v": str}},
            ["13/01/2024", "01/13/2024"],
        ),
    ],
    ids=str,
)
def test_ambiguous_cells_name_the_argument(tmp_path, cells, message, remedy, values, repeats):
    with pytest.raises(cd.InputError, match=f"'v'.*{message}"):
        column(tmp_path, cells, repeats)
    assert plain(column(tmp_path, cells, repeats, **remedy)[repeats - 1 :]) == values


def test_one_column_settles_another(tmp_path):
    arrays = whole(saved(tmp_path, "a;b;c;d\n1,234;2,5;1/2/2024;13/2/2024\n"))
    assert (plain(arrays["a"]), plain(arrays["c"])) == ([1.234], ["2024-02-01"])
    with pytest.raises(cd.InputError, match="'labels' holds '8,20'"):
        whole(saved(tmp_path, "score\tlabels\n0.5\t8,20\n"))


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["007", "1.0", "1e2"], "int8", [7, 1, 100]),
        (["0.5", ""], np.float32, [0.5, None]),
        (["0", "1"], bool, [False, True]),
        (["1970-01-02", "1970-01-01 00:01:00"], "datetime64[s]", [86400, 60]),
        (["31/01/1970"], "datetime64[D]", [30]),
    ],
)
def test_dtypes_convert(tmp_path, cells, dtype, values):
    found = column(tmp_path, cells, dtypes={"v": dtype})
    assert plain(found) == values
    assert found.dtype == ("int64" if "datetime" in str(dtype) else dtype)


@pytest.mark.parametrize(
    ("cell", "dtype"),
    [("300", "int8"), ("1.5", "int64"), ("-1", "uint8"), ("", "int32"), ("2", "bool"),
     ("1e300", "float32"), ("many", "float32"), ("0x1F", "int64"), ("soon", "datetime64[s]")],
)  # fmt: skip
def test_dtypes_never_wrap_or_cut(tmp_path, cell, dtype):
    with pytest.raises(cd.InputError, match="The column 'v'"):
        column(tmp_path, [cell], dtypes={"v": dtype})


@pytest.mark.parametrize("rows", [2, 40_000])
@pytest.mark.parametrize(
    ("cell", "value"),
    [("(25.1)", -25.1), ("25.1-", -25.1), ("37.8 mm", 37.8), ("$1,200.5", 1200.5), ("12%", 12)],
)
def test_a_number_with_a_unit_or_sign_needs_a_dtype(tmp_path, cell, value, rows):
    cells = ["1.5"] * rows + [cell]
    with pytest.raises(cd.InputError, match=f"'v' is mostly numbers.* row {rows + 1} .*dtypes="):
        column(tmp_path, cells)
    assert column(tmp_path, cells, dtypes={"v": "float64"})[-1] == value
    assert plain(column(tmp_path, cells, dtypes={"v": "string"})[-1]) == cell


@pytest.mark.parametrize("cells", [["1 kg", "2 lb"], ["$1", "2 M"], ["1", "<5"], ["1", "(-5)"]])
def test_a_dtype_drops_nothing_that_changes_a_value(tmp_path, cells):
    with pytest.raises(cd.InputError, match="The column 'v'"):
        column(tmp_path, cells, dtypes={"v": "float64"})


@pytest.mark.parametrize(
    "cells",
    [
        ["113803"] * 30 + [f"PC {n}" for n in range(10)],
        ["1984", "Emma", "Dune"],
        ["K1A 0B1", "10115", "10117", "01067"],
        ["10.0.0.1", "192.168.100.200", "localhost"],
        ["1.2.3", "1.2.4", "beta"],
    ],
)
def test_text_with_digits_is_text(tmp_path, cells):
    assert plain(column(tmp_path, cells)) == cells


@pytest.mark.parametrize("cell", ["0x1F", "many", "12e345", "1_000", "true", "01.05.2024"])
def test_a_cell_that_is_nearly_a_number_is_a_stray(tmp_path, cell):
    assert plain(column(tmp_path, ["1", cell])) == ["1", cell]
    with pytest.raises(cd.InputError, match=f"'{cell}' in row 25001 .*missing="):
        column(tmp_path, ["1", cell], 25_000)


def test_a_stray_word_in_json_is_refused(tmp_path):
    path = saved(tmp_path, '{"v": [1, 2]}\n' * 6000 + '{"v": [3, "many"]}\n')
    with pytest.raises(cd.InputError, match="'many' in row 6001 "):
        whole(path, memory_limit=SMALL)


def test_a_stray_word_is_named_and_can_be_declared_missing(tmp_path):
    with pytest.raises(cd.InputError, match="'unknown' in row 1 "):
        column(tmp_path, ["unknown"] * 20_000 + ["1"] * 30_000)
    cells = ["1"] * 30 + ["-999", "unknown"]
    with pytest.raises(cd.InputError, match=r"row 32 .*missing=\['unknown'\]"):
        column(tmp_path, cells)
    assert plain(column(tmp_path, cells, missing=["unknown", -999])[-3:]) == [1, None, None]


def test_a_table_is_read_once_or_at_most_twice(tmp_path, monkeypatch):
    reads, read = [], files.read
    monkeypatch.setattr(files, "read", lambda *args: reads.append(1) or read(*args))
    column(tmp_path, ["1", "2"], 50_000)
    assert len(reads) == 1
    column(tmp_path, [cell for late in ("1", "NA", "0.5", "007") for cell in [late] * 20_000])
    assert len(reads) == 3


MOMENT = datetime.datetime(2024, 1, 31, 10, 0, 0, 500_000)
UUID = uuid.UUID(int=5)


@pytest.mark.parametrize(
    ("array", "feature", "values"),
    [
        (pa.array([1, 2], "int8"), "int8", [1, 2]),
        (pa.array([1, None], "int8"), "float64", [1, None]),
        (pa.array([2**64 - 1], "uint64"), "uint64", [2**64 - 1]),
        (pa.array(np.float16([0.5])), "float16", [0.5]),
        (pa.array([0.5, None], "float32"), "float32", [0.5, None]),
        (pa.array([True, None]), "float64", [1, None]),
        (pa.array(["1", None, "NA"]), "string", ["1", "", "NA"]),
        (pa.array(["a"], pa.string_view()), "string", ["a"]),
        (pa.array([b"\xff", None], pa.binary(1)), "string", ["\\xff", ""]),
        (pa.array(["b", None, "b"]).dictionary_encode(), "string", ["b", "", "b"]),
        (pa.nulls(1), "float64", [None]),
        (pa.array([UUID.bytes], pa.uuid()), "string", [str(UUID)]),
        (pa.array([MOMENT.date(), None]), "string", ["2024-01-31", ""]),
        (pa.array([MOMENT], pa.timestamp("ns")), "string", ["2024-01-31 10:00:00.5"]),
        (pa.array([0], pa.timestamp("ms", "Asia/Tokyo")), "string", ["1970-01-01 00:00:00Z"]),
        (pa.array([datetime.time(10)]), "string", ["10:00:00"]),
        (pa.array([2], pa.duration("s")), "int64", [2 * 10**9]),
        (pa.array([decimal.Decimal("0.10"), decimal.Decimal("1E-9")]), "float64", [0.1, 1e-9]),
        (pa.array([BIG], pa.decimal128(20, 0)), "int64", [BIG]),
        (pa.array([[1, 2], [3, 4]]), "int64[2]", [[1, 2], [3, 4]]),
        (pa.array([[1], None, []]), "int64[?]", [[1], [], []]),
        (pa.array([[[1, 2]], []]), "int64[?,2]", [[[1, 2]], []]),
        (pa.array([[["a"], []], [["b", "c"]]]), "ragged string[?,?]", [[["a"], []], [["b", "c"]]]),
        (pa.array([[[True]], [[False]]]), "bool[1,1]", [[[True]], [[False]]]),
        (
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2).reshape(1, 2, 2)),
            "float64[2,2]",
            [[[1, 0], [0, 1]]],
        ),
    ],
    ids=lambda value: str(value.type) if isinstance(value, pa.Array) else "",
)
def test_arrow_types(array, feature, values):
    data = cd.from_table(pa.table({"u": ["a"] * len(array), "v": array}), "u")
    assert f"'v': {feature}}}" in repr(data)
    assert contents(data) == {"a": {"v": values}}


@pytest.mark.parametrize("values", [[BIG, None], [decimal.Decimal("1234567890.1234567891")]])
def test_typed_values_that_would_be_rounded_are_refused(values):
    table = pa.table({"v": values})
    with pytest.raises(cd.InputError, match=f"'v'.*round {values[0]}"):
        whole(table)
    assert plain(whole(table, dtypes={"v": "string"})["v"])[0] == str(values[0])


@pytest.mark.parametrize(
    ("keys", "ids"),
    [
        ([10, -9, 10], ["-9", "10"]),
        (np.uint64([2**63 + 5]), [str(2**63 + 5)]),
        ([7.0, 7.5, 1e15], ["1000000000000000", "7", "7.5"]),
        ([7, "007", 7.0, "NA"], ["007", "7", "NA"]),
        (pa.array([decimal.Decimal("7.00"), decimal.Decimal("7.50")]), ["7", "7.50"]),
        (np.array([True, False]), ["false", "true"]),
        ([b"a", "é", " o'b "], [" o'b ", "a", "é"]),
        (np.array(["2024-01-31"], "M8[D]"), ["2024-01-31"]),
    ],
    ids=lambda value: str(list(value)),
)
def test_an_id_is_its_keys_own_text(keys, ids):
    assert cd.from_table({"u": keys, "x": np.ones(len(keys))}, "u").client_ids == ids


def test_ids_in_a_file_are_never_parsed(tmp_path):
    path = saved(tmp_path, "u,x\n7,1\n007,2\nNA,3\n7.0,4\n?,5\n1e3,6\n")
    assert cd.from_table(path, "u").client_ids == ["007", "1e3", "7", "7.0", "?", "NA"]


@pytest.mark.parametrize("key", [None, np.nan, ""])
def test_a_row_without_an_id_is_named(key):
    with pytest.raises(cd.InputError, match=r"row 2 of .* has no client id"):
        cd.from_table({"u": [1, key, 3], "x": [1, 2, 3]}, "u")


def test_a_float_too_large_for_an_id_is_refused():
    with pytest.raises(cd.InputError, match="too large to tell ids apart"):
        cd.from_table({"u": np.float32([2**24]), "x": [1]}, "u")


@pytest.mark.parametrize(
    ("keys", "dtype", "ids"),
    [
        (["7.0", "7", "-1.00", "007"], None, ["-1", "007", "7"]),
        (["1.0", "1.1", "1.10"], None, ["1.0", "1.1", "1.10"]),
        (["1.000", "1"], None, ["1", "1.000"]),
        (["7.0", "7", "1e+05"], "string", ["1e+05", "7", "7.0"]),
        (["7.0", "007", "1e+05"], "int64", ["100000", "7"]),
    ],
    ids=str,
)
def test_ids_that_floats_held_are_integers(tmp_path, keys, dtype, ids):
    path = saved(tmp_path, "u,x\n" + "".join(f"{key},1\n" for key in keys))
    assert cd.from_table(path, "u", dtypes=dtype and {"u": dtype}).client_ids == ids


def test_a_late_id_never_changes_what_earlier_ones_were_taken_for(tmp_path):
    path = saved(tmp_path, "u,x\n" + "7.0,1\n" * 30_000 + "7.5,1\n")
    assert cd.from_table(path, "u").client_ids == ["7.0", "7.5"]
    with pytest.raises(cd.InputError, match=r"row 30001 .*'7.5'.*'string'"):
        cd.from_table(path, "u", memory_limit=SMALL)
    path = saved(tmp_path, "u,x\na,1\n" + "7.0,1\n" * 30_000)
    assert cd.from_table(path, "u", memory_limit=SMALL).client_ids == ["7.0", "a"]


def test_long_durations_may_be_missing_if_none_is_rounded():
    found = whole(pa.table({"v": pa.array([10**8, None], pa.duration("s"))}))
    assert plain(found["v"]) == [10**17, None]
    with pytest.raises(cd.InputError, match="round"):
        whole(pa.table({"v": pa.array([10**17 + 1, None], pa.duration("ns"))}))


@pytest.mark.parametrize(
    "cells",
    [
        [f"1.2.840.99.1.{n}" for n in range(1001, 1030)],
        ["192.168.100.200"] * 20_000 + ["10.0.0.1"],
        ["1.2", "1.3", "1.10", "1.10.1"],
        ["1,2,3", "4,5,6,7"],
        [">200", ">300", ">200", "Norm"],
        ["1 bed", "2 bed", "3 bed"],
    ],
    ids=lambda cells: cells[-1],
)
def test_identifiers_made_of_digits_are_text(tmp_path, cells):
    assert plain(column(tmp_path, cells)) == cells


@pytest.mark.parametrize("cell", ["Null", "nUll", "NONE", "na", "N/a", "Nan", "#n/a"])
def test_a_missing_number_in_any_letter_case(tmp_path, cell):
    assert plain(column(tmp_path, ["1", "2", "3", cell])) == [1, 2, 3, None]
    assert plain(column(tmp_path, ["Cl", cell])) == ["Cl", cell]


TIMES = ["2024-01-31 10:00:00.0Z", "2024-01-31 10:00:00.5Z", "2024-01-31 10:00:01.0Z"]


def test_zoned_times_sort_as_times():
    moments = pa.array([1706695200_000 + 500 * n for n in (2, 0, 3, 1)])
    table = pa.table({"t": moments.cast(pa.timestamp("ms", "Europe/Paris")), "n": [2, 0, 3, 1]})
    assert sorted(plain(whole(table)["t"]))[:3] == TIMES
    data = cd.from_table(table, partitioner=cd.partition.Grouped("t", 1, order="sorted"))
    assert [own["n"] for own in contents(data).values()] == [[0], [1], [2], [3]]


@pytest.mark.parametrize("repeats", [1, 5000])
@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31 10:00:00Z", "2024-01-31 10:00:00.5Z", "2024-01-31 10:00:01Z"],
        ["2024-01-31 12:00:00+02:00", "2024-01-31 11:00:00.5+01:00", "2024-01-31 10:00:01Z"],
    ],
)
def test_zoned_times_in_text_files_get_one_zone_and_width(tmp_path, cells, repeats):
    assert plain(column(tmp_path, [*cells, ""], repeats)[-4:]) == [*TIMES, ""]
    assert plain(column(tmp_path, cells, repeats, dtypes={"v": "string"})[-3:]) == cells
    lines = "".join(f'{{"v": "{cell}"}}\n' for cell in cells[:1] * repeats + cells)
    assert plain(whole(saved(tmp_path, lines), memory_limit=SMALL)["v"][-3:]) == TIMES


def test_spark_vectors_are_dense():
    kind = pa.struct(
        {
            "type": "int8",
            "size": "int32",
            "indices": pa.list_(pa.int32()),
            "values": pa.list_(pa.float64()),
        }
    )
    rows = [
        {"type": 0, "size": 3, "indices": [2], "values": [7]},
        {"type": 1, "values": [1, 2, 3]},
        {"type": 0, "size": 3, "indices": [], "values": []},
    ]
    nested = pa.array([[row] for row in rows], pa.list_(kind))
    arrays = whole(pa.table({"v": pa.array(rows, kind), "nested": nested}))
    assert plain(arrays["v"]) == plain(arrays["nested"][:, 0]) == [[0, 0, 7], [1, 2, 3], [0, 0, 0]]
    for wrong, message in (({"indices": [3]}, "do not fit"), ({"size": 2**30}, "too many")):
        with pytest.raises(cd.InputError, match=message):
            whole(pa.table({"v": pa.array([rows[0] | wrong], kind)}))


@pytest.mark.parametrize("marker", ["-999", -999.0])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("form", ["numpy", "pandas", "arrow", "parquet", "xlsx", "jsonl", "csv"])
def test_a_listed_number_is_missing_in_any_source(tmp_path, form, dtype, marker):
    frame = pd.DataFrame({"v": np.array([1, -999, 3], dtype), "n": np.uint8([25, 2, 3])})
    path = tmp_path / f"table.{form}"
    source = {
        "numpy": lambda: {name: own.to_numpy() for name, own in frame.items()},
        "pandas": lambda: frame,
        "arrow": lambda: pa.table(frame),
        "parquet": lambda: frame.to_parquet(path) or path,
        "xlsx": lambda: (
            pytest.importorskip("openpyxl") and (frame.to_excel(path, index=False) or path)
        ),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True) or path,
        "csv": lambda: frame.to_csv(path, index=False) or path,
    }[form]()
    arrays = whole(source, missing=[marker, "none"])
    assert plain(arrays["v"]) == [1, None, 3]
    assert plain(arrays["n"]) == [25, 2, 3] and arrays["n"].dtype.kind in "iu"


def test_a_listed_number_is_missing_in_vectors_decimals_and_later_tables():
    table = {
        "vector": np.float32([[1, -99.9], [2, 3]]),
        "half": np.float16([-99.9, 1]),
        "list": [[-99.9], [1, None]],
        "decimal": pa.array([decimal.Decimal("-99.90"), decimal.Decimal("1.50")]),
    }
    found = [plain(own) for own in whole(table, missing=[-99.9, 1e30]).values()]
    assert found == [[[1, None], [2, 3]], [None, 1], [[None], [1, None]], [None, 1.5]]
    tables = {name: {"v": np.array([value])} for name, value in {"a": 1, "b": -9, "c": 2}.items()}
    data = cd.from_table_per_client(tables, missing=[-9])
    assert plain(data.pooled_arrays()["v"]) == [1, None, 2]
