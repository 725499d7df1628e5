"""From Parquet to a store, beside Polars' stable sort: `python -m benchmarks.parquet`.

A store that is kept is flushed to the disk, so Polars' file is flushed too in those rows.
"""

import functools
import os
import sys
import tempfile

import numpy as np
import polars
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

import tff_clientdata as cd
from benchmarks.compare import Report, medians
from benchmarks.import_tables import ratings

ROWS = 5_000_000


def tables() -> dict[str, pa.Table]:
    numbers = ratings(ROWS)
    users, items = (numbers[name].cast(pa.string()) for name in ("user", "item"))
    return {
        "numbers": numbers,
        "a column of text": numbers.append_column("title", prefixed("The film numbered ", items)),
        "ids of text": numbers.set_column(0, "user", prefixed("user-", users)),
    }


def prefixed(prefix: str, texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(prefix, texts, "")


def sort_with_polars(source: str, target: str, flush: bool) -> None:
    with open(target, "wb") as file:
        polars.read_parquet(source).sort("user", maintain_order=True).write_ipc(file)
        if flush:
            os.fsync(file.fileno())


def main() -> int:
    report = Report(f"Parquet of {ROWS:,} rows, to a store")
    for name, table in tables().items():
        with tempfile.TemporaryDirectory() as folder:
            source, target, kept = (os.path.join(folder, own) for own in ("a.parquet", "b", "c"))
            pyarrow.parquet.write_table(table, source)
            for how, options in ("temporary", {}), ("kept", {"path": kept, "overwrite": True}):
                theirs = functools.partial(sort_with_polars, source, target, bool(options))
                ours = functools.partial(cd.from_table, source, "user", **options)
                times = medians(theirs, ours, least=7)  # The disk's times vary widely.
                report.row(f"{name}, {how}", "Polars' stable sort", *times, 1)
            user = table["user"][0].as_py()
            rows = polars.read_ipc(target).filter(user=user)
            np.testing.assert_array_equal(cd.load(kept).arrays(str(user))["time"], rows["time"])
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
