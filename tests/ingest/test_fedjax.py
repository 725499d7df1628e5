import contextlib
import sqlite3
import subprocess
import sys
import zlib

import ml_dtypes
import numpy as np
import pytest

import tff_clientdata as cd
from tests.ingest.sources import fedjax_blob, write_fedjax, write_fedjax_rows
from tff_clientdata.base import limits
from tff_clientdata.ingest import fedjax


@pytest.mark.parametrize("memory_limit", [None, 1 << 16])
def test_values_and_dtypes_are_kept(tmp_path, memory_limit):
    rng = np.random.default_rng(0)
    clients = {
        name.encode(): {
            "x": rng.normal(size=(size, 2, 3)),
            "half": rng.normal(size=size).astype(ml_dtypes.bfloat16),
            "wave": rng.normal(size=size).astype(np.complex64) * 1j,
            "flag": rng.random(size) < 0.5,
            "words": np.array([[b"\xff\0" * i, b""] for i in range(size)], object).reshape(-1, 2),
        }
        for name, size in {"z": 0, "o'b": 3, "é": 200, "": 1}.items()
    }
    data = cd.from_fedjax(write_fedjax(tmp_path / "a?#%.db", clients), memory_limit=memory_limit)
    assert data.client_ids == ["", "o'b", "z", "é"]
    for name, wanted in clients.items():
        for key, array in data.arrays(name.decode()).items():
            assert array.dtype == wanted[key].dtype
            assert array.tolist() == wanted[key].tolist()


def test_ids_that_are_not_text_need_hex_ids(tmp_path):
    file = write_fedjax(tmp_path / "a.db", {b"\xff\0": {"x": np.ones(1)}, b"a": {"x": np.ones(1)}})
    with pytest.raises(cd.InputError, match="hex_ids=True"):
        cd.from_fedjax(file)
    assert cd.from_fedjax(file, hex_ids=True).client_ids == ["61", "ff00"]


BAD = {
    "cut short": lambda: fedjax_blob({"x": np.ones(2)})[:-3],
    "default serializer": lambda: b"\x80\x04a pickle",
    "no array of 2": lambda: fedjax_blob({"x": np.ones(3)}),
    "not a map": lambda: fedjax_blob([1, 2]),
    "datetime64": lambda: fedjax_blob({"x": np.zeros(2, "M8[s]")}),
    "other than bytes": lambda: fedjax_blob({"x": np.array([1, None])}),
    "over the limit": lambda: zlib.compress(bytes(20_000)),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_blob_names_its_client(tmp_path, monkeypatch, message):
    pytest.importorskip("msgpack")
    monkeypatch.setattr(fedjax, "_STEP", 100)
    monkeypatch.setattr(limits, "MAX_FEDJAX_CLIENT_BYTES", 10_000)
    rows = [(b"a", fedjax_blob({"x": np.ones(99)}), 99), (b"b", BAD[message](), 2)]
    with pytest.raises(cd.InputError, match=f"client 'b'.*{message}"):
        cd.from_fedjax(write_fedjax_rows(tmp_path / "a.db", rows))


def test_a_large_blob_is_read_up_to_the_limit_exactly(tmp_path, monkeypatch):
    pytest.importorskip("msgpack")
    values = np.random.default_rng(0).integers(9, size=20_000)
    blob = fedjax_blob({"x": values})
    file, size = (
        write_fedjax_rows(tmp_path / "a.db", [(b"a", blob, 20_000)]),
        len(zlib.decompress(blob)),
    )
    monkeypatch.setattr(fedjax, "_STEP", 100)
    monkeypatch.setattr(limits, "MAX_FEDJAX_CLIENT_BYTES", size)
    assert cd.from_fedjax(file).arrays("a")["x"].tolist() == values.tolist()
    monkeypatch.setattr(limits, "MAX_FEDJAX_CLIENT_BYTES", size - 1)
    with pytest.raises(cd.InputError, match="over the limit"):
        cd.from_fedjax(file)


def test_nothing_is_left_beside_a_file_in_wal_mode(tmp_path):
    file = write_fedjax(tmp_path / "a.db", {b"a": {"x": np.ones(2)}})
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    assert cd.from_fedjax(file).client_ids == ["a"]
    assert [path.name for path in tmp_path.iterdir()] == ["a.db"]


def test_other_files_are_refused_and_none_is_made(tmp_path):
    pytest.importorskip("msgpack")
    with pytest.raises(FileNotFoundError):
        cd.from_fedjax(tmp_path / "a.db")
    assert not list(tmp_path.iterdir())
    for content, message in [(b"", "federated_data"), (b"text" * 99, "cannot be read")]:
        (tmp_path / "a.db").write_bytes(content)
        with pytest.raises(cd.InputError, match=message):
            cd.from_fedjax(tmp_path / "a.db")


def test_importing_and_exporting_need_no_tensorflow(tmp_path):
    write_fedjax(tmp_path / "a.db", {b"a": {"x": np.ones(2)}})
    program = (
        "import sys, tff_clientdata as cd; data = cd.from_fedjax('a.db');"
        "cd.export.to_parquet(data, 'a.parquet'); cd.export.to_csv(data, 'a.csv');"
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
