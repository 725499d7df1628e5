"""Saving to a URL, reading tables from one, and both on a real S3 server where one is installed."""

import gzip
import itertools
import os

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import tff_clientdata as cd
from tests.store.server import Server

_numbers = itertools.count()


@pytest.fixture(scope="module")
def s3_options():
    pytest.importorskip("s3fs")
    moto = pytest.importorskip("moto.server")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "127.0.0.1")
        server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        options = {"key": "made-up", "secret": "made-up", "endpoint_url": endpoint}
        fsspec.filesystem("s3", **options).mkdir("bucket")
        yield options
        server.stop()


class Place:
    """An empty folder in a bucket."""

    def __init__(self, protocol, options):
        self.url, self.options = f"{protocol}://bucket/{next(_numbers)}", options
        self.fs = fsspec.filesystem(protocol, **options)

    def names(self):
        self.fs.invalidate_cache()
        return {os.path.basename(path) for path in self.fs.find(self.url)}

    def put(self, files):
        for name, content in files.items():
            self.fs.pipe_file(f"{self.url}/{name}", content)

    def save(self, data, **options):
        return data.save(self.url, storage_options=self.options, **options)

    def load(self):
        return cd.load(self.url, storage_options=self.options)

    def table(self, name, *arguments, function=cd.from_table):
        return function(f"{self.url}/{name}", *arguments, storage_options=self.options)


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch, pauses):
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(params=["memory", "s3"])
def place(request):
    is_s3 = request.param == "s3"
    return Place(request.param, request.getfixturevalue("s3_options") if is_s3 else {})


def numbered(first=0):
    return cd.from_table({"c": ["a", "b", "a"], "x": np.arange(first, first + 3)}, "c")


def contents(data):
    return {own: data.arrays(own)["x"].tolist() for own in data.client_ids}


def test_a_saved_store_is_read_in_parts_and_whole(place):
    x = np.random.default_rng(0).random((4000, 100))
    data = cd.from_table({"c": np.arange(4000) // 40, "x": x}, "c")
    saved = place.save(data.with_attributes({"n": np.arange(100)}))
    np.testing.assert_array_equal(saved.arrays("7")["x"], x[280:320])
    again = place.load()
    assert contents(again) == contents(data) and again.attributes["n"].tolist() == [*range(100)]
    assert set(os.listdir(again.path)) == place.names()
    cd.verify(again.path)


def test_a_store_is_replaced_only_on_request_even_by_a_view_of_itself(place):
    place.save(numbered())
    place.put({"notes.txt": b"mine"})
    before = place.names()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        place.save(numbered(5))
    assert place.names() == before
    place.save(place.load().subset(["b"]), overwrite=True)
    assert contents(place.load()) == {"b": [1]}
    assert place.names() & before == {"manifest.json", "notes.txt"}


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "sub/table.csv"])
def test_anything_but_a_store_is_never_overwritten(place, name):
    place.put({name: b"{}"})
    with pytest.raises(FileExistsError, match="never overwritten"):
        place.save(numbered(), overwrite=True)
    assert place.names() == {os.path.basename(name)}


def test_a_missing_store_is_named(place):
    with pytest.raises(FileNotFoundError, match=f"no store at {place.url}"):
        place.load()


class Watched(MemoryFileSystem):
    """Calls `before` ahead of each upload."""

    protocol = "watched"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.replace("watched://", "memory://"))

    def put_file(self, source, path, **options):
        self.before(path)
        super().put_file(source, path, **options)


@pytest.fixture
def watched():
    fsspec.register_implementation("watched", Watched, clobber=True)
    place = Place("watched", {})
    Watched.before = lambda self, path: None
    place.save(numbered())
    return place


def test_readers_see_the_old_store_until_every_file_is_there(watched):
    seen = []
    Watched.before = lambda self, path: seen.append(contents(watched.load()))
    watched.save(numbered(5), overwrite=True)
    assert seen == [contents(numbered())] * 4
    assert contents(watched.load()) == contents(numbered(5))


def test_an_upload_is_tried_again_and_if_it_fails_leaves_the_old_store(watched):
    before, failures = watched.names(), [PermissionError, ConnectionResetError, TimeoutError]

    def fail(self, path):
        if "shard" in path:
            raise failures.pop()

    Watched.before = fail
    with pytest.raises(cd.StoreError, match=r"Cannot copy shard-.* to watched://"):
        watched.save(numbered(5), overwrite=True)
    assert not failures and watched.names() == before
    assert contents(watched.load()) == contents(numbered())


def test_a_file_url_is_saved_in_place_and_a_web_server_is_refused(tmp_path):
    assert numbered().save(f"file://{tmp_path}/s").path == str(tmp_path / "s")
    with Server(tmp_path) as server, pytest.raises(cd.InputError, match="can only be read"):
        numbered().save(f"{server.address}/t")
    assert not server.requests


def test_tables_come_from_a_file_a_folder_or_a_glob(place):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"x": [5, 6]}), sink)
    place.put({"t/1.csv": b"c,x\na,1\n", "t/10.csv": b"c,x\na,3\n", "t/2.csv": b"c,x\na,2\n"})
    place.put({"t/_SUCCESS": b"", "p/c=u/0.parquet": sink.getvalue().to_pybytes()})
    assert contents(place.table("t/2.csv", "c")) == {"a": [2]}
    assert contents(place.table("t", "c")) == contents(place.table("t/", "c")) == {"a": [1, 2, 3]}
    assert contents(place.table("t/1*.csv", "c")) == {"a": [1, 3]}
    assert contents(place.table("p", "c")) == {"u": [5, 6]}
    each = place.table("t", function=cd.from_table_per_client)
    assert contents(each) == {"1": [1], "10": [3], "2": [2]}


def test_errors_name_the_url_and_leave_no_copy(place, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TFF_CLIENTDATA_TMPDIR", str(tmp_path / "tmp"))
    place.put({"train.csv": b"c,x\na,1\n", "test.csv": b"c,x\na,2\n"})
    with pytest.raises(cd.InputError, match=f"{place.url}.* splits"):
        place.table("", "c")
    with pytest.raises(FileNotFoundError, match=f"no file at {place.url}/absent"):
        place.table("absent*.csv", "c")
    twice = [f"{place.url}/train.csv", f"{place.url}/tr*.csv"]
    with pytest.raises(cd.InputError, match=f"one file 2 times, as {place.url}/train.csv"):
        cd.from_table(twice, "c", storage_options=place.options)
    assert not [*(tmp_path / "tmp").rglob("*.csv")]


def test_tables_come_from_a_web_server_beside_local_ones(tmp_path):
    (tmp_path / "my visits.csv.gz").write_bytes(gzip.compress(b"c,x\na,1\n"))
    (tmp_path / "own.csv").write_text("c,x\na,2\n")
    with Server(tmp_path) as server:
        url, cuts = f"{server.address}/my%20visits.csv.gz", [9]
        server.spoil = lambda path, body: body[: cuts.pop()] if cuts else body
        sources = [f"{url}?page=1", tmp_path / "own.csv", f"{url}?page=2"]
        assert contents(cd.from_table(sources, "c")) == {"a": [1, 2, 1]}
        assert contents(cd.from_table_per_client({"u": url})) == {"u": [1]}
        assert "opensesame" not in str(cd.from_table(f"{url}?token=opensesame", "c").origin)
        for name, cause in ("own.csv", "columns are"), ("absent.csv", "no file"):
            with pytest.raises(cd.InputError, match=cause) as caught:
                cd.from_table(f"{server.address}/{name}?token=opensesame", "user")
            assert "opensesame" not in str(caught.value)


def test_a_column_of_urls_is_data():
    data = cd.from_table({"c": ["a"], "x": ["memory://bucket/absent.csv"]}, "c")
    assert contents(data) == {"a": [b"memory://bucket/absent.csv"]}
