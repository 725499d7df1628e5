"""A store at a URL is fetched as it is read, through a cache with a size limit."""

import concurrent.futures
import itertools
import multiprocessing
import os
import pathlib
import pickle
import shutil
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pytest

import tff_clientdata as cd
from tests.store.server import Server
from tff_clientdata import store
from tff_clientdata.files.chunk_cache import finish_writes
from tff_clientdata.store import remote, shards

CLIENT_BYTES = 100 * (784 * 4 + 8)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`images` has 100 clients of 314 KB. `mixed` has each kind of buffer, in several shards."""
    root, rng = tmp_path_factory.mktemp("site"), np.random.default_rng(0)
    rows = np.arange(10_000)
    pixels = rng.random((len(rows), 784), np.float32)
    cd.from_table({"c": rows // 100, "x": pixels, "y": rows}, "c", path=root / "images")
    rows = range(30_000)
    table = {
        "c": [f"user {n % 15_000}" for n in rows],
        "n": list(rows),
        "text": [f"é{n}" * (n % 9) for n in rows],
        "tokens": [[n] * (n % 5) for n in rows],
        "words": [[str(n)] * (n % 3) for n in rows],
    }
    data = cd.from_table(pa.table(table), "c")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "SHARD_BYTES", 1 << 19)
        data.with_attributes({"age": np.arange(15_000)}).save(root / "mixed", memory_limit=1 << 21)
    return root


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, pauses):
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@pytest.fixture
def server(site):
    with Server(site) as server:
        server.both = lambda name: (cd.load(f"{server.address}/{name}"), cd.load(site / name))
        yield server


def plain(value):
    if isinstance(value, dict):
        return {key: plain(own) for key, own in value.items()}
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.shape, value.tobytes()
    return [*map(plain, value)] if isinstance(value, list | tuple | np.ndarray) else value


def rounds(data, count=1, size=20):
    cohorts = cd.cohorts(data, cd.sampling.Uniform(data, size), count, 32)
    return [plain([*cohort]) for cohort in cohorts]


def disk_bytes(folder):
    finish_writes()
    return sum(path.stat().st_blocks * 512 for path in folder.glob("*"))


READS = {
    "client": lambda data: data.arrays("user 7777"),
    "rounds": lambda data: rounds(data, 3),
    "ids": lambda data: data.client_ids,
    "members": lambda data: [own in data for own in ("user 1", "user", "", "x" * 99)],
    "sizes": lambda data: data.client_sizes(),
    "attributes": lambda data: data.attributes,
    "subset": lambda data: data.subset(["user 9", "user 14999"]).select(["words"]).arrays("user 9"),
    "split": lambda data: rounds(data.split_clients(0.5)[1].split_examples(0.5)[1]),
    "pooled": lambda data: [*itertools.islice(cd.pooled_batches(data, 64, seed=1), 3)],
    "saved": lambda data: rounds(data.save(f"memory://lazy/{id(data)}", overwrite=True)),
    "pickled": lambda data: rounds(pickle.loads(pickle.dumps(data.split_clients(0.5)[0]))),
}


@pytest.mark.parametrize("read", READS)
def test_each_read_gives_what_the_local_store_does_without_a_copy(server, cache, read):
    there, here = server.both("mixed")
    assert plain(READS[read](there)) == plain(READS[read](here))
    assert not (cache / "stores").exists()


def test_a_cohort_fetches_little_more_than_its_own_bytes_and_only_once(server):
    there, here = server.both("images")
    assert server.sent < 50_000
    assert rounds(there) == rounds(here)
    assert server.sent < 1.15 * 20 * CLIENT_BYTES and len(server.requests) <= 4 + 2 * 20
    server.forget()
    assert rounds(server.both("images")[0]) == rounds(here)
    assert server.requests == ["/images/manifest.json"]


def test_only_the_selected_features_are_fetched(server):
    there, _ = server.both("images")
    assert there.select(["y"]).arrays("7")["y"].tolist() == list(range(700, 800))
    assert server.sent < 80_000


def test_opening_a_million_clients_and_reading_one_fetches_little(server, site):
    rows = np.arange(1_000_000)
    with store.Writer({"x": store.Feature("int64")}, store.Target(site / "million")) as writer:
        writer.append(pa.record_batch({"x": rows}), np.ones_like(rows))
        writer.commit(pa.array(rows))
    data = cd.load(f"{server.address}/million")
    assert "1,000,000 clients" in repr(data) and data.arrays("765432")["x"].tolist() == [765432]
    assert server.sent < 400_000


def test_a_cohorts_requests_run_together(server):
    there, here = server.both("images")
    ids, together = sorted(here.client_ids)[:60:3], threading.Barrier(20)
    server.intercept = lambda request: together.wait(60) is None
    assert len(next(cd.cohorts(there.select(["x"]), lambda _: ids, 1, 32))) == 20


def test_a_list_of_ids_is_looked_up_together(server):
    there, _ = server.both("mixed")
    server.forget()
    there.subset([f"user {n}" for n in range(0, 15_000, 30)])
    assert len(server.requests) < 20


def test_the_next_round_is_fetched_while_this_one_trains(server):
    there, here = server.both("mixed")
    loop = cd.cohorts(there, cd.sampling.Uniform(there, 3), 2, 32)
    rounds(cd.load(f"{server.address}/mixed"), 1, 3)  # The first round is now in the cache.
    asked = threading.Event()
    server.intercept = lambda request: "shard" in request.path and asked.set()
    first = plain([*next(loop)])
    assert asked.wait(60)
    assert [first, plain([*next(loop)])] == rounds(here, 2, 3)


def test_a_store_five_times_the_limit_is_read_within_it(server, cache, monkeypatch):
    limit = 20 * CLIENT_BYTES
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE_BYTES", str(limit))
    monkeypatch.setattr(remote, "WINDOW_BYTES", 1 << 21)
    there, here = server.both("images")
    for client_id in np.random.default_rng(0).permutation(here.client_ids):
        assert plain(there.arrays(client_id)) == plain(here.arrays(client_id))
        assert disk_bytes(cache / "chunks") <= limit
    assert disk_bytes(cache / "chunks") > limit / 2
    assert rounds(there, 2, 50) == rounds(here, 2, 50)  # Each is larger than the whole cache.
    assert disk_bytes(cache / "chunks") <= limit and not (cache / "stores").exists()


def test_what_is_read_often_stays_in_the_cache(server, monkeypatch):
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE_BYTES", str(20 * CLIENT_BYTES))
    server.both("images")[0].arrays("0")
    for other in range(40, 90, 5):
        data = server.both("images")[0]
        for client_id in range(other, other + 5):
            data.arrays(str(client_id))
        server.forget()
        server.both("images")[0].arrays("0")
        assert server.requests == ["/images/manifest.json"]


def test_scattered_rows_are_read_a_window_at_a_time(server, monkeypatch):
    monkeypatch.setattr(remote, "WINDOW_BYTES", 1 << 18)
    there, here = server.both("mixed")
    assert rounds(there, 1, 300) == rounds(here, 1, 300)


def test_a_cache_that_is_deleted_or_damaged_under_a_reader_changes_nothing(server, cache):
    there, here = server.both("images")
    examples = iter(there.create_tf_dataset_for_client("3").as_numpy_iterator())
    finish_writes()
    for path in (cache / "chunks").glob("*.arrow.*"):
        path.write_bytes(path.read_bytes()[:0:-1])
    assert plain(server.both("images")[0].arrays("3")) == plain(here.arrays("3"))
    finish_writes()
    shutil.rmtree(cache)
    assert plain(np.stack([own["x"] for own in examples])) == plain(here.arrays("3")["x"])
    assert rounds(there) == rounds(here)


def test_graphs_get_a_whole_copy_made_of_what_was_fetched_already(server, site):
    there, here = server.both("images")
    rounds(there)
    pooled = there.select(["y"]).create_tf_dataset_from_all_clients(seed=0).batch(1 << 20)
    assert sorted(next(iter(pooled))["y"].numpy()) == list(range(10_000))
    assert server.sent < 1.01 * disk_bytes(site / "images")
    cd.verify(there.path)
    server.forget()
    assert rounds(there, 3) == rounds(server.both("images")[0], 3) == rounds(here, 3)
    assert server.requests == ["/images/manifest.json"]


def test_a_graph_finds_any_id(server):
    import tensorflow as tf

    there, here = server.both("mixed")
    read = tf.function(there.select(["n"]).serializable_dataset_fn)
    found = [int(example["n"]) for example in read(tf.constant("user 9876"))]
    assert found == here.arrays("user 9876")["n"].tolist()


@pytest.mark.parametrize("name", ["images", "mixed"])
def test_a_server_that_ignores_range_sends_each_file_about_once(server, site, name):
    server.takes_ranges = False
    there, here = server.both(name)
    assert rounds(there, 2) == rounds(here, 2)
    server.forget()
    assert rounds(there, 5) == rounds(server.both(name)[0], 5) == rounds(here, 5)
    assert server.requests == [f"/{name}/manifest.json"]


@pytest.mark.parametrize("fault", ["cut", "flipped", "busy"])
def test_passing_faults_give_the_right_data(server, fault):
    failed = set()

    def fails(path, key):
        is_first = "manifest" not in path and (path, key) not in failed
        failed.add((path, key))
        return is_first

    def spoil(path, body):
        if not fails(path, body[-64:]):
            return body
        return body[: len(body) // 2] if fault == "cut" else bytes([body[0] ^ 1]) + body[1:]

    def refuse(request):
        return fails(request.path, request.headers["Range"]) and not request.send_error(503)

    setattr(server, *(("intercept", refuse) if fault == "busy" else ("spoil", spoil)))
    there, here = server.both("mixed")
    assert rounds(there) == rounds(here) and len(failed) > 20


@pytest.mark.parametrize("kind", ["shard", "clients", "checksums", "blocks", "attributes"])
def test_lasting_damage_is_an_error_and_is_not_cached(server, kind):
    server.spoil = lambda path, body: bytes(len(body)) if kind in path else body
    with pytest.raises(cd.StoreError, match=f"{kind}-.* is damaged"):
        there, _ = server.both("mixed")
        rounds(there), there.attributes
    server.spoil = lambda path, body: body
    there, here = server.both("mixed")
    assert rounds(there) == rounds(here)


def test_killed_readers_leave_a_sound_cache_within_its_limit(server, cache, monkeypatch):
    limit = 10 * CLIENT_BYTES
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE_BYTES", str(limit))
    code = """if True:
        import sys, tff_clientdata as cd
        while data := cd.load(sys.argv[1]):
            for n in range(int(sys.argv[2]), 100, 3):
                assert data.arrays(str(n))["y"][0] == 100 * n
                print(flush=True)
    """
    command = [sys.executable, "-c", code, f"{server.address}/images"]
    readers = [subprocess.Popen([*command, str(n)], stdout=subprocess.PIPE) for n in range(3)]
    for reader in readers:
        with reader:
            assert all(reader.stdout.readline() for _ in range(15))
            reader.kill()
    assert disk_bytes(cache / "chunks") <= limit
    there, here = server.both("images")
    assert rounds(there, 1, 100) == rounds(here, 1, 100)
    assert disk_bytes(cache / "chunks") <= limit


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_make_their_own_connections(server):
    there, here = server.both("images")
    ports, context = [], multiprocessing.get_context("fork")
    server.intercept = lambda request: ports.append(request.client_address[1])
    there.arrays("0")
    expected, parents = plain(here.arrays("77")), set(ports)
    ports.clear()
    child = context.Process(target=lambda: os._exit(plain(there.arrays("77")) != expected))
    child.start()
    child.join()
    assert child.exitcode == 0 and ports and parents.isdisjoint(ports)


def test_threads_share_a_store(server, monkeypatch):
    monkeypatch.setattr(remote, "WINDOW_BYTES", 1 << 19)
    there, here = server.both("mixed")
    ids = [f"user {n}" for n in range(0, 15_000, 250)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert plain([*pool.map(there.arrays, ids)]) == plain([*map(here.arrays, ids)])


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_earlier_stores_are_read_by_url(name):
    folder = pathlib.Path(__file__).parent
    with Server(folder) as server:
        there, here = cd.load(f"{server.address}/{name}"), cd.load(folder / name)
        assert there.client_ids == here.client_ids
        assert all(repr(there.arrays(own)) == repr(here.arrays(own)) for own in here.client_ids)


def test_a_limit_that_is_no_number_is_refused(server, monkeypatch):
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE_BYTES", "5 GB")
    with pytest.raises(ValueError, match=r"TFF_CLIENTDATA_CACHE_BYTES must be .*'5 GB'"):
        server.both("images")
