"""Many small files, tables past the limits, and images in files."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tff_clientdata as cd
from tests.ingest.tables.reading import contents, saved
from tff_clientdata.ingest.tables import small_files


@pytest.mark.parametrize("header", ["a,b,c\n", '\ufeff"a","b","c"\r\n'])
@pytest.mark.parametrize(
    "body",
    [
        *("", "3,4,y", '3,4,"y,""z"""\n', '3,4,"y\nz"\n', "3,4,y\n\n,,\n", "a,b,c\n3,4,y\n"),
        *("3,4,y\nTotal,4,\n", "kg,cm,\n3,4,y\n", "3,4\n", "3,4,y,z\n", '3,4,"y\n', '3,4,"y"z\n'),
        *("3,4,y\n1,1,y\n4,5,\n", "3,4,y\n1,1,y\n4,6,\n"),
        *('3,4,"y\\"z"\n', "3, 4, y\n", "3,4,y\r5,6,z\r", "3,NA,y\n", "3,oops,y\n", "3,4,\udce9\n"),
    ],
)
def test_small_files_read_together_as_they_do_alone(tmp_path, monkeypatch, header, body):
    for name, rows in {"p": "1,2,x\n" * 3, "q": body, "r": "5,6,w\n"}.items():
        saved(tmp_path, (header + rows).encode("utf-8", "surrogateescape"), f"{name}.csv")

    def outcome():
        try:
            return contents(cd.from_table_per_client(tmp_path))
        except cd.InputError as error:
            return str(error)

    together = outcome()
    monkeypatch.setattr(small_files, "read", lambda *_: None)
    assert together == outcome()


@pytest.mark.parametrize("is_nested", [False, True])
def test_ids_used_as_keys_are_refused(tmp_path, is_nested):
    rows = [
        {"u": 1, "v": 2, **({"m": {f"k{n}": 1}} if is_nested else {f"k{n}": 1})}
        for n in range(20_000)
    ]
    for source in (rows, saved(tmp_path, "\n".join(map(json.dumps, rows)), "t.jsonl")):
        with pytest.raises(cd.InputError, match=r"different keys.*columns="):
            cd.from_table(source, "u")
        assert len(cd.from_table(source, "u", columns=["v"]).arrays("1")["v"]) == 20_000


def test_a_value_far_from_a_sheets_table_is_refused(tmp_path):
    pytest.importorskip("python_calamine")
    book, path = pytest.importorskip("openpyxl").Workbook(), tmp_path / "t.xlsx"
    book.active.append(["u", "v"])
    book.active.append(["a", 1])
    book.active["XFD9000"].number_format = "0.0"
    book.save(path)
    assert contents(cd.from_table(path, "u")) == {"a": {"v": [1]}}
    book.active["XFD9000"] = "note"
    book.save(path)
    with pytest.raises(cd.InputError, match="row 9,000 and column 16,384"):
        cd.from_table(path, "u")


def test_images_in_parquet_files_are_images(tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    metadata = {"huggingface": json.dumps({"info": {"features": {"x": {"_type": "Image"}}}})}
    pixels = {"a": np.full((2, 3, 3), 7, np.uint8), "b": np.full((4, 3, 3), 9, np.uint8)}
    for client, image in pixels.items():
        pillow.fromarray(image).save(file := io.BytesIO(), "PNG")
        table = pa.table({"u": [client], "x": [{"bytes": file.getvalue(), "path": "x.png"}]})
        pq.write_table(table.replace_schema_metadata(metadata), tmp_path / f"{client}.parquet")
    data = cd.from_table(tmp_path, "u")
    raw = cd.from_table(tmp_path, "u", columns=["x/bytes"])
    assert raw.arrays("b")["x"]["bytes"][0] == file.getvalue()
    cd.export.to_parquet(data, tmp_path / "again.parquet", client_column="u")
    for found in (data, cd.from_table(tmp_path / "again.parquet", "u")):
        for client, image in pixels.items():
            np.testing.assert_array_equal(found.arrays(client)["x"][0], image)
