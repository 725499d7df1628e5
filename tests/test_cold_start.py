"""Making and reading a store imports nothing large that it does not use."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.rounds.made import run_python
from tff_clientdata.base import arrow

PROGRAM = """
import sys, numpy as np, tff_clientdata as cd

rows = np.arange(300)
arrays = {"x": np.ones((300, 8), np.float32), "y": rows % 10, "user": rows % 30}
for source, options in [
    (arrays, {"client_column": "user"}),
    (arrays, {"partitioner": cd.partition.Dirichlet(5, by="y", alpha=1)}),
    ({**arrays, "user": [f"u{row % 30}" for row in rows]}, {"client_column": "user"}),
    ("table.parquet", {"client_column": "user"}),
    ("table.csv", {"client_column": "user"}),
]:
    data = cd.from_table(source, **options)
    for cohort in cd.cohorts(cd.load(data.path), cd.sampling.Uniform(data, 3), 2, 10):
        cohort.stacked()
    assert not {"pandas", "cv2", "PIL", "tensorflow"} & sys.modules.keys(), (source, options)
"""


def test_tables_of_numbers_do_not_import_pandas(tmp_path):
    pytest.importorskip("pandas")
    table = pa.table({"x": np.arange(90) / 7, "y": range(90), "user": [*"abc"] * 30})
    pyarrow.parquet.write_table(table, tmp_path / "table.parquet")
    pyarrow.csv.write_csv(table, tmp_path / "table.csv")
    run_python(PROGRAM, cwd=tmp_path)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "u8", "f2", "f4", "f8", "U2", "M8[s]"])
@pytest.mark.parametrize("rows", [np.s_[:], np.s_[::-2], np.s_[:0]])
def test_conversions_agree_with_pyarrows(dtype, rows):
    values = np.arange(9).astype(dtype)[rows]
    array = arrow.from_numpy(values)
    assert array.equals(pa.array(values))
    np.testing.assert_array_equal(arrow.to_numpy(array[1:]), values[1:])


@pytest.mark.parametrize("texts", [[], [""], ["a", "", "bc"], ["é", "b", "\U0001f600"]])
def test_texts_agree_with_pyarrows(texts):
    assert arrow.from_texts(texts).equals(pa.array(texts, pa.large_string()))
