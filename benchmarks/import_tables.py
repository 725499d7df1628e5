"""Times `from_table` on each source, beside what its own library takes just to read it.

python benchmarks/import_tables.py [--rows N] [--repeats N] [--only NAME ...] [--cpu]

An import is timed to the first client's arrays. Sources whose library is missing are left out.
"""

import argparse
import importlib.util
import pathlib
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

import tff_clientdata as cd

Pair = tuple[Callable[[], Any], Callable[[], Any]]
"""The import, and the library's read."""


def ratings(num_rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    return pa.table(
        {
            "user": rng.integers(max(num_rows // 50, 1), size=num_rows),
            "item": rng.integers(50_000, size=num_rows),
            "rating": rng.integers(1, 11, num_rows) / 2,
            "time": rng.integers(10**9, 2 * 10**9, num_rows),
        }
    )


def against(source: Any, read: Callable[[Any], Any]) -> Pair:
    return lambda: cd.from_table(source, "user"), lambda: read(source)


def csv(table: pa.Table, path: pathlib.Path) -> Pair:
    pyarrow.csv.write_csv(table, path)
    return against(path, pyarrow.csv.read_csv)


def csv_widened_by_its_last_row(table: pa.Table, path: pathlib.Path) -> Pair:
    pair = csv(table, path)
    with path.open("a") as file:
        file.write("0,0.5,NA,0\n")
    return pair


def csv_gzipped(table: pa.Table, path: pathlib.Path) -> Pair:
    path = path.with_suffix(".gz")
    with pa.output_stream(path) as stream:
        pyarrow.csv.write_csv(table, stream)
    return against(path, pyarrow.csv.read_csv)


def csv_of_200_columns(table: pa.Table, path: pathlib.Path) -> Pair:
    values = np.random.default_rng(0).normal(size=(200, len(table))).round(4)
    return csv(
        pa.table({"user": table["user"], **{f"x{i}": v for i, v in enumerate(values)}}), path
    )


def csv_per_client(table: pa.Table, path: pathlib.Path) -> Pair:
    path.mkdir()
    for start in range(0, len(table), 100):
        pyarrow.csv.write_csv(table.slice(start, 100), path / f"{start}.csv")
    return (
        lambda: cd.from_table_per_client(path),
        lambda: [pyarrow.csv.read_csv(file) for file in path.iterdir()],
    )


def parquet(table: pa.Table, path: pathlib.Path) -> Pair:
    pyarrow.parquet.write_table(table, path)
    return against(path, pyarrow.parquet.read_table)


def arrow_file(table: pa.Table, path: pathlib.Path) -> Pair:
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, 1 << 16)
    return against(path, lambda file: pa.ipc.open_file(pa.OSFile(str(file))).read_all())


def json_lines(table: pa.Table, path: pathlib.Path) -> Pair:
    table.to_pandas().to_json(path, orient="records", lines=True)
    return against(path, pyarrow.json.read_json)


def excel(table: pa.Table, path: pathlib.Path) -> Pair:
    from python_calamine import load_workbook

    path = path.with_suffix(".xlsx")
    table.to_pandas().to_excel(path, index=False)
    return against(
        path,
        lambda file: load_workbook(file).get_sheet_by_index(0, load_merged_cells=False).to_python(),
    )


def arrays(table: pa.Table, _: pathlib.Path) -> Pair:
    source = {name: table[name].to_numpy() for name in table.column_names}
    return against(source, lambda columns: [array.copy() for array in columns.values()])


def pandas(table: pa.Table, _: pathlib.Path) -> Pair:
    return against(table.to_pandas(), lambda frame: frame.copy())


def polars(table: pa.Table, _: pathlib.Path) -> Pair:
    import polars

    return against(polars.from_arrow(table), lambda frame: frame.to_numpy(structured=True))


def hugging_face(table: pa.Table, _: pathlib.Path) -> Pair:
    import datasets

    return against(datasets.Dataset(table), lambda dataset: dataset.with_format("numpy")[:])


def tf_data(table: pa.Table, _: pathlib.Path) -> Pair:
    import tensorflow as tf

    source = {name: table[name].to_numpy() for name in table.column_names}
    return against(tf.data.Dataset.from_tensor_slices(source), lambda d: list(d.batch(4096)))


# Each with what divides the large size, what the library does, and the packages needed.
SOURCES: list[tuple[Callable[[pa.Table, pathlib.Path], Pair], int, str, str]] = [
    (csv, 1, "pyarrow read_csv", ""),
    (csv_widened_by_its_last_row, 1, "pyarrow read_csv", ""),
    (csv_gzipped, 5, "pyarrow read_csv", ""),
    (csv_of_200_columns, 100, "pyarrow read_csv", ""),
    (csv_per_client, 25, "pyarrow read_csv, each file", ""),
    (parquet, 1, "pyarrow read_table", ""),
    (arrow_file, 1, "pyarrow read_all", ""),
    (json_lines, 5, "pyarrow read_json", "pandas"),
    (excel, 100, "calamine to_python", "pandas openpyxl python_calamine"),
    (arrays, 1, "NumPy copy", ""),
    (pandas, 1, "pandas copy", "pandas"),
    (polars, 1, "Polars to_numpy", "polars"),
    (hugging_face, 1, "datasets, as NumPy", "datasets"),
    (tf_data, 25, "tf.data, in batches", "tensorflow"),
]


def milliseconds(work: Callable[[], Any], repeats: int, clock: Callable[[], float]) -> float:
    """Returns the median, after a run that loads the modules and the page cache."""
    times = []
    for _ in range(repeats + 1):
        start = clock()
        result = work()
        if isinstance(result, cd.ClientData):
            result.arrays(result.client_ids[0])
        times.append(clock() - start)
    return 1e3 * statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=[make.__name__ for make, *_ in SOURCES])
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    args = parser.parse_args()
    clock = time.process_time if args.cpu else time.perf_counter
    print("| Source | Rows | Import, ms | Read alone, ms | Ratio | Read by |")
    print("|---|---:|---:|---:|---:|---|")
    for make, divisor, library, packages in SOURCES:
        is_wanted = not args.only or make.__name__ in args.only
        if not is_wanted or not all(map(importlib.util.find_spec, packages.split())):
            continue
        for num_rows in (1000, max(args.rows // divisor, 1000)):
            with tempfile.TemporaryDirectory() as folder:
                pair = make(ratings(num_rows), pathlib.Path(folder, "table"))
                ours, theirs = (milliseconds(work, args.repeats, clock) for work in pair)
            name = make.__name__.replace("_", " ")
            figures = f"{ours:,.1f} | {theirs:,.2f} | {ours / theirs:,.1f}"
            print(f"| {name} | {num_rows:,} | {figures} | {library} |", flush=True)


if __name__ == "__main__":
    main()
