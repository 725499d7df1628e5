"""More bytes than memory, than one shard, or than the limit on open files."""

import os
import re
import resource
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import tff_clientdata as cd
from benchmarks import memory
from tff_clientdata import store
from tff_clientdata.store import shards

MIB = 1 << 20
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def texts(numbers, size):
    """Strings of `size` bytes with 32-bit offsets, each of which repeats its number."""
    data = np.repeat(np.asarray(numbers, np.int64), size // 8)
    offsets = np.arange(len(numbers) + 1, dtype=np.int32) * size
    return pa.Array.from_buffers(
        pa.binary(), len(numbers), [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    )


@pytest.mark.parametrize("full_size", [False, True])
def test_a_string_column_and_a_client_larger_than_a_shard(tmp_path, monkeypatch, full_size):
    if full_size and not os.environ.get("TFF_CLIENTDATA_TEST_LARGE"):
        pytest.skip("writes 2.3 GB; set TFF_CLIENTDATA_TEST_LARGE=1")
    import tensorflow as tf

    size, count = (MIB if full_size else 1024), 2200
    monkeypatch.setattr(shards, "SHARD_BYTES", 256 * size)
    owners = np.where(np.arange(count) % 100, "giant", np.where(np.arange(count) % 200, "a", "z"))
    rows = (
        (pa.array(owners[part]), pa.record_batch({"text": texts(part, size)}))
        for part in np.split(np.arange(count), 100)
    )
    target = store.Target(tmp_path / "s", memory_limit=1024 * size)
    written = store.write_rows({"text": store.Feature("string")}, rows, target)
    assert max(shard.size for shard in written.manifest.shards) < count * size / 3
    data = cd.load(tmp_path / "s")

    def numbers(strings):
        found = []
        for string in strings:
            assert string == string[:8] * (size // 8)
            found.append(int.from_bytes(string[:8], "little"))
        return found

    def read(dataset):
        return numbers(example["text"] for example in dataset.as_numpy_iterator())

    traced = tf.function(data.serializable_dataset_fn)
    for client_id in ("a", "giant", "z"):
        expected = np.flatnonzero(owners == client_id).tolist()
        assert numbers(data.arrays(client_id)["text"]) == expected
        assert read(data.create_tf_dataset_for_client(client_id)) == expected
        assert read(traced(tf.constant(client_id))) == expected
    assert sorted(read(data.create_tf_dataset_from_all_clients(seed=0))) == list(range(count))
    shutil.rmtree(tmp_path / "s")


def test_thousands_of_shards_read_under_the_usual_limit_of_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_GROWTH", 1 << 30)
    element, count = {"x": store.Feature("int64")}, 2000
    with store.transaction.Transaction(store.Target(tmp_path / "s")) as transaction:
        with shards.ShardWriter(transaction.folder, element, 16 * 8, False, 1) as writer:
            writer.append(pa.record_batch({"x": np.arange(count)}), np.ones(count))
            written, sizes = writer.finish()
        store.writer.commit_shards(transaction, element, written, np.arange(count), sizes)
    assert len(written) == count
    limits, already_open = resource.getrlimit(resource.RLIMIT_NOFILE), len(os.listdir("/dev/fd"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(already_open + 1000, limits[0]), limits[1]))
    try:
        data = cd.load(transaction.folder)
        assert [data.arrays(i)["x"].item() for i in data.client_ids] == list(range(count))
        for n in range(0, count, 97):
            assert [int(e["x"]) for e in data.create_tf_dataset_for_client(str(n))] == [n]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_the_number_of_shards_grows_with_the_logarithm_of_the_size(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1 << 12)
    with store.Writer({"x": store.Feature("int64")}, store.Target(memory_limit=1 << 16)) as writer:
        writer.append(pa.record_batch({"x": np.arange(5000 * 512)}), np.full(5000, 512))
        assert len(writer.commit(np.arange(5000)).manifest.shards) <= 128


def write_floats(path, num_clients):
    values = np.repeat(np.arange(num_clients, dtype=np.float32), MIB // 4)
    with store.Writer({"x": store.Feature("float32")}, store.Target(path)) as writer:
        writer.append(pa.record_batch({"x": values}), np.full(num_clients, MIB // 4))
        writer.commit(np.arange(num_clients))


def test_a_copied_folder_opens_elsewhere(tmp_path):
    write_floats(tmp_path / "here", 3)
    copy = shutil.copytree(tmp_path / "here", tmp_path / "ailleurs é" / "renamed")
    shutil.rmtree(tmp_path / "here")
    cd.verify(copy)
    assert cd.load(copy).arrays("2")["x"].tolist() == [2] * (MIB // 4)


@linux_only
def test_processes_share_one_copy_of_the_pages(tmp_path):
    write_floats(tmp_path / "s", 48)
    code = (
        "import sys, tff_clientdata as cd; data = cd.load(sys.argv[1]);"
        "print(sum(data.arrays(i)['x'].mean() for i in data.client_ids), flush=True); input()"
    )
    command = [sys.executable, "-c", code, tmp_path / "s"]
    readers = [subprocess.Popen(command, stdin=-1, stdout=-1) for _ in range(3)]
    try:
        for reader in readers:
            assert float(reader.stdout.readline()) == pytest.approx(sum(range(48)))
        for reader in readers:
            with open(f"/proc/{reader.pid}/smaps") as file:
                shard = file.read().split(f"{tmp_path}/s/shard-")[1].partition("VmFlags")[0]
            sizes = {name: int(size) << 10 for name, size in re.findall(r"(\w+): +(\d+) kB", shard)}
            assert sizes["Rss"] >= 48 * MIB and sizes["Anonymous"] == 0
            assert sizes["Pss"] == pytest.approx(sizes["Rss"] / 3, rel=0.05)
    finally:
        for reader in readers:
            reader.communicate(b"\n")


@linux_only
@pytest.mark.parametrize("name", ["tiny rows, Parquet", "wide rows, Dirichlet", "heavy tail, CSV"])
def test_five_times_the_memory_limit_is_imported_and_saved_near_the_limit(
    tmp_path, monkeypatch, name
):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # Each of Arrow's threads has an arena of its own.
    limit = 48 * MIB
    source = memory.make_source(name, tmp_path, 5 * limit // MIB)
    _, importing = memory.measure("import", name, source, tmp_path / "s", limit)
    _, saving = memory.measure("save", name, tmp_path / "s", tmp_path / "copy", limit)
    assert sum(file.stat().st_size for file in tmp_path.glob("copy/shard-*")) > 4.9 * limit
    assert not list(tmp_path.rglob("scratch-*"))
    shutil.rmtree(tmp_path)
    # The allocator and the file's reader add some dozens of megabytes, whatever the limit.
    assert max(importing, saving) < limit + 64 * MIB


def test_many_small_batches_are_not_all_held():
    element = {"x": store.Feature("int64")}
    with store.Writer(element, store.Target(memory_limit=16 * MIB)) as writer:
        before = pa.total_allocated_bytes()
        for number in range(20_000):
            writer.append(pa.record_batch({"x": pa.array([number])}), [1])
        assert pa.total_allocated_bytes() - before < 3 * 8 * 20_000
        written = writer.commit(np.arange(20_000))
    assert written.block(0).values(0).tolist() == list(range(20_000))
