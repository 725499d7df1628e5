"""Opening a store by URL: whole copies, versions, credentials and kinds of filesystem."""

import base64
import collections
import concurrent.futures
import functools
import json
import os
import pathlib
import pickle
import subprocess
import sys
import threading
import traceback

import fsspec
import numpy as np
import pyarrow as pa
import pytest

import tff_clientdata as cd
from tests.store.server import Server
from tff_clientdata import store
from tff_clientdata.files.chunk_cache import finish_writes
from tff_clientdata.store import manifest, shards


def write(path, first=0):
    rows = np.arange(first, first + 6000)
    keyed = [(pa.array(rows % 3), pa.record_batch({"x": rows}))]
    target = store.Target(path, overwrite=True, memory_limit=1 << 16)
    return store.write_rows({"x": store.Feature("int64")}, keyed, target)


def assert_holds(data, first=0):
    assert data.client_ids == ["0", "1", "2"]
    for n in range(3):
        assert data.arrays(str(n))["x"].tolist() == list(range(first + n, first + 6000, 3))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, pauses):
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shards, "SHARD_BYTES", 1 << 12)
    return tmp_path / "cache" / "stores"


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "site") as server:
        server.folder, server.url = tmp_path / "site" / "s", f"{server.address}/s"
        server.shard = server.folder / write(server.folder).manifest.shards[1].name
        yield server


def copies(cache):
    return [path for path in cache.glob("*") if path.suffix != ".lock"]


def test_a_copy_is_made_once_of_only_the_stores_own_files(server, cache):
    (server.folder / "notes.txt").write_text("not the store's")
    data = cd.load(server.url)
    assert_holds(data)
    assert not copies(cache)
    assert set(os.listdir(data.path)) == set(os.listdir(server.folder)) - {"notes.txt"}
    cd.verify(data.path)
    server.requests.clear()
    assert cd.load(server.url + "/").path == data.path == str(*copies(cache))
    assert server.requests == ["/s/manifest.json"]


def test_four_processes_cause_one_download(server):
    everyone = threading.Barrier(4)

    def start_together(request):
        if request.path.endswith(manifest.NAME):
            everyone.wait(120)

    server.intercept = start_together
    code = "import sys, tff_clientdata as cd\n"
    code += "print(cd.load(cd.load(sys.argv[1]).path).arrays('0')['x'].sum())"
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        outputs = pool.map(subprocess.check_output, [[sys.executable, "-c", code, server.url]] * 4)
    assert list(map(int, outputs)) == [sum(range(0, 6000, 3))] * 4
    fetched = collections.Counter(path for path in server.requests if "shard" in path)
    assert fetched == {f"/s/{path.name}": 1 for path in server.folder.glob("shard*")}


def test_an_overwritten_store_is_picked_up_and_never_mixed_with_the_old_one(server):
    old = cd.load(server.url)
    first = old.arrays("0")["x"].tolist()
    write(server.folder, 300)
    assert_holds(cd.load(server.url), 300)
    assert old.arrays("0")["x"].tolist() == first
    for read in lambda: old.arrays("2"), lambda: old.path:
        with pytest.raises(cd.StoreError, match="overwritten since it was opened, load it again"):
            read()


def test_a_copy_outlives_its_original(server):
    old = cd.load(server.url)
    assert os.path.isdir(old.path)
    write(server.folder, 300)
    assert_holds(old)


def test_a_store_overwritten_while_it_is_opened_is_opened_anew(server):
    (blocks,) = server.folder.glob("blocks*")
    server.intercept = lambda own: own.path.endswith(blocks.name) and not write(server.folder, 300)
    assert_holds(cd.load(server.url), 300)


@pytest.mark.parametrize("takes_ranges", [True, False])
@pytest.mark.parametrize("fault", ["flipped", "short", "long", "missing", "dropped", "refused"])
def test_a_bad_download_never_looks_whole_and_a_retry_succeeds(server, cache, fault, takes_ranges):
    good = server.shard.read_bytes()
    flipped = good[:900] + bytes([good[900] ^ 1]) + good[901:]
    body = {"flipped": flipped, "long": b"?" + good * 9}.get(fault, good[:-9])

    def spoil(request):
        if not request.path.endswith(server.shard.name):
            return False
        request.send_response({"missing": 404, "refused": 503}.get(fault, 200))
        request.send_header("Content-Length", len(good if fault == "dropped" else body))
        request.end_headers()
        request.wfile.write(body)
        request.close_connection = True
        return True

    server.intercept, server.takes_ranges = spoil, takes_ranges
    with pytest.raises(cd.StoreError, match=server.shard.name):
        cd.verify(cd.load(server.url).path)
    assert not [*cache.rglob(manifest.NAME), *cache.rglob(server.shard.name)]
    server.intercept = lambda request: False
    assert_holds(cd.load(cd.load(server.url).path))


@pytest.mark.parametrize("fault", ["lost", "changed", "unfinished"])
def test_only_what_a_copy_lacks_is_fetched_again(server, cache, fault):
    folder = pathlib.Path(cd.load(server.url).path)
    shard = folder / server.shard.name
    shard.unlink()
    if fault == "changed":
        shard.write_bytes(server.shard.read_bytes()[::-1])
    elif fault == "unfinished":
        (folder / manifest.NAME).unlink()
        (folder / f"{shard.name}.partial").write_bytes(server.shard.read_bytes()[:99])
    server.requests.clear()
    assert_holds(cd.load(cd.load(server.url).path))
    assert server.requests == ["/s/manifest.json", f"/s/{shard.name}"]
    assert copies(cache) == [folder] and set(os.listdir(folder)) == set(os.listdir(server.folder))


def test_a_manifest_that_names_other_files_is_refused(server):
    path = server.folder / manifest.NAME
    body = json.loads(path.read_text())
    del body["checksum"]
    body["shards"][0]["name"] = "../elsewhere.arrow"
    path.unlink()
    path.write_text(json.dumps({**body, "checksum": manifest._checksum(body)}))
    with pytest.raises(cd.StoreError, match="not the name of a store's file"):
        cd.load(server.url)
    assert set(server.requests) == {"/s/manifest.json"}


def test_credentials_reach_the_server_but_no_file_or_error(server, cache):
    secret = "opensesame"
    header = "Basic " + base64.b64encode(f"me:{secret}".encode()).decode()

    def check(request):
        if request.headers["Authorization"] != header and not request.path.endswith(f"={secret}"):
            request.send_error(403)
            return True

    server.intercept = check
    with_password = server.url.replace("://", f"://me:{secret}@")
    for url in (with_password, f"{server.url}?token={secret}"):
        assert_holds(cd.load(url))
    assert_holds(cd.load(server.url, storage_options={"headers": {"Authorization": header}}))
    for path in cache.parent.rglob("*"):
        assert secret not in str(path)
        assert path.is_dir() or secret.encode() not in path.read_bytes()

    for url, cause in [
        (with_password.replace("me:", "you:"), "403"),
        (f"{server.url}?token={secret}2", "403"),
        (with_password + "-misspelt", "no store at http://127.0.0.1"),
        (f"unheardof://me:{secret}?@host/s", "Cannot copy"),
        (f"unheardof://me:a/{secret}@host/s", "from unheardof://host/s "),
        (f"unheardof://a/b::unheardof://me:{secret}@host/s", "Cannot copy"),
    ]:
        with pytest.raises(cd.StoreError, match=cause) as caught:
            cd.load(url)
        assert secret not in "".join(traceback.format_exception(caught.value))


def test_a_malformed_header_is_not_shown(server):
    headers = {"Authorization": "Bearer opensesame\n"}  # As it is when read from a file.
    with pytest.raises(cd.StoreError, match="InvalidHeader") as caught:
        cd.load(server.url, storage_options={"headers": headers})
    assert "opensesame" not in "".join(traceback.format_exception(caught.value))


def test_credentials_are_kept_out_of_spark_tasks(server):
    from tff_clientdata.spark.mapping import dumps

    assert_holds(pickle.loads(dumps(cd.load(server.url))))
    for data in (
        cd.load(f"{server.url}?token=opensesame"),
        cd.load(server.url, storage_options={"headers": {"Authorization": "opensesame"}}),
    ):
        for task in data.split_examples(0.5), lambda batch, data=data: len(data):
            with pytest.raises(cd.InputError, match=r"with credentials.*save\(path\)") as caught:
                dumps(task)
            assert "opensesame" not in str(caught.value)
        assert_holds(pickle.loads(pickle.dumps(data)))  # Other workers get them through a pipe.


def test_other_options_than_headers_go_to_fsspec(server):
    aiohttp = pytest.importorskip("aiohttp")
    server.intercept = lambda request: server.requests.append(request.headers["Cookie"])
    options = {"client_kwargs": {"timeout": aiohttp.ClientTimeout(60)}, "cookies": {"a": "b"}}
    assert_holds(cd.load(server.url, storage_options=options))
    assert "a=b" in server.requests


def test_an_at_sign_in_a_path_is_shown():
    with pytest.raises(cd.StoreError, match="no store at memory://team/data@v2/s:"):
        cd.load("memory://team/data@v2/s")


class Bucket(fsspec.AbstractFileSystem):
    """Local files behind a cache of sizes and a connection that fails once in each shard."""

    protocol = "bucket"

    def __init__(self, is_flaky=False, **options):
        super().__init__(**options)
        self.is_flaky, self.failed = is_flaky, set()

    def invalidate_cache(self, path=None):
        self.dircache.clear()

    def info(self, path, **options):
        return self.dircache.setdefault(path, fsspec.filesystem("file").info(path))

    def _open(self, path, mode="rb", **options):
        return BucketFile(self, path, mode, **options)

    def get_file(self, source, target, callback, **options):
        if self.is_flaky:  # As gcsfs does, it starts again and keeps on counting.
            callback.relative_update(self.size(source) // 2)
        super().get_file(source, target, callback=callback, **options)


class BucketFile(fsspec.spec.AbstractBufferedFile):
    def _fetch_range(self, start, end):
        if self.fs.is_flaky and "shard" in self.path and self.path not in self.fs.failed:
            self.fs.failed.add(self.path)
            raise ConnectionResetError
        return pathlib.Path(self.path).read_bytes()[start : min(end, self.size)]


@pytest.mark.parametrize("is_flaky", [False, True])
def test_a_filesystem_that_caches_sizes_or_starts_again(tmp_path, is_flaky):
    fsspec.register_implementation("bucket", Bucket, clobber=True)
    load = functools.partial(cd.load, storage_options={"is_flaky": is_flaky})
    cd.from_table({"c": [1], "x": [2]}, "c", path=tmp_path / "s")
    assert len(load(f"bucket://{tmp_path}/s")) == 1
    write(tmp_path / "s")
    assert_holds(load(f"bucket://{tmp_path}/s"))


def test_other_filesystems(tmp_path, cache):
    write(tmp_path / "s")
    assert cd.load(f"file://{tmp_path}/s").path == str(tmp_path / "s")
    assert not copies(cache)
    memory = fsspec.filesystem("memory")
    memory.put(str(tmp_path / "s"), "/bucket/s", recursive=True)
    assert_holds(cd.load("memory://bucket/s"))
    memory.rm("/bucket", recursive=True)
    with pytest.raises(FileNotFoundError, match="no store at memory://bucket/s"):
        cd.load("memory://bucket/s")


def test_a_missing_package_is_named(monkeypatch):
    entry = {"class": "absentfs.FileSystem", "err": "Install absentfs to access it"}
    monkeypatch.setitem(sys.modules["fsspec.registry"].known_implementations, "absent", entry)
    with pytest.raises(ImportError, match=r"absent://bucket/s needs .* Install absentfs"):
        cd.load("absent://bucket/s")


def test_a_cache_that_cannot_be_written_names_the_variable(server, cache, caplog):
    cache.parent.mkdir(exist_ok=True)
    cache.write_text("a file")
    (cache.parent / "chunks").write_text("a file")
    data = cd.load(server.url)
    assert_holds(data)
    finish_writes()
    assert caplog.text.count("Set TFF_CLIENTDATA_CACHE") == 1
    with pytest.raises(cd.StoreError, match="TFF_CLIENTDATA_CACHE"):
        cd.verify(data.path)
