"""No read uses a byte that has not passed its checksum, and a file that passed is remembered."""

import os
import shutil
import time

import numpy as np
import pytest
import tensorflow as tf
import xxhash

import tff_clientdata as cd
from tff_clientdata import store

ROWS = np.arange(40_000)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE", str(tmp_path / "cache"))
    table = {
        "c": [f"client {row // 400:02}" for row in ROWS],
        "x": ROWS + 1_000_000,
        "label": ROWS % 3 + 100 * (ROWS == 20_200),
        "text": [f"word {row};" for row in ROWS],
        "wide": ROWS[:, None].repeat(20, 1),
    }
    cd.from_table(table, "c", path=tmp_path / "store")
    return tmp_path / "store"


def flip(folder, value, kind="shard"):
    """Changes one bit in place, and puts the file's modification time back."""
    (path,) = folder.glob(f"{kind}-*")
    before, at = path.stat(), path.read_bytes().index(value)
    path.chmod(0o644)
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(bytes([value[0] ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def traced(data):
    return list(tf.function(data.serializable_dataset_fn)("client 50"))


READS = {
    "arrays": lambda data: data.arrays("client 50"),
    "dataset": lambda data: list(data.create_tf_dataset_for_client("client 50")),
    "graph": traced,
    "pooled dataset": lambda data: list(data.create_tf_dataset_from_all_clients().batch(9999)),
    "cohort": lambda data: next(iter(cd.cohorts(data, lambda n: ["client 50"], 1, 9))),
    "pooled batches": lambda data: list(cd.pooled_batches(data, 9999)),
    "view": lambda data: [part.arrays("client 50") for part in data.split_examples(0.5)],
    "save": lambda data: data.save(os.path.join(data.path, "..", "copy")),
    "export": lambda data: cd.export.to_parquet(data, f"{data.path}.parquet"),
}


@pytest.mark.parametrize("value", [np.int64(1_020_200).tobytes(), b"word 20200;"])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_flipped_bit_fails_every_read_that_would_use_it(folder, read, value):
    flip(folder, value)
    with pytest.raises(cd.StoreError, match=r"shard-.* is damaged"):
        read(cd.load(folder))


def test_labels_are_checked_before_they_are_counted(folder):
    flip(folder, np.int64([0, 101, 2]).tobytes()[8:])
    with pytest.raises(cd.StoreError, match="is damaged"):
        cd.stats.label_counts(cd.load(folder), "label")


def test_a_changed_id_is_found_on_opening(folder):
    flip(folder, b"50client 51", "clients")
    with pytest.raises(cd.StoreError, match=r"clients-.* is damaged"):
        cd.load(folder)


def test_only_the_rows_and_columns_that_are_asked_for_must_be_sound(folder):
    flip(folder, b"word 20200;")
    opened = store.Store.open(folder)
    for _ in range(20):  # By the end, all the rest has been checked too.
        opened.make_ready(np.array([0, 20_500]), np.array([19_900, 40_000]), [0, 1, 2, 3])
        opened.make_ready(np.array([0]), np.array([40_000]), [0, 1, 3])
        with pytest.raises(cd.StoreError, match="is damaged"):
            opened.make_ready(np.array([7, 20_200]), np.array([7, 20_201]), [2])
    assert not opened.is_ready


@pytest.fixture
def hashed(monkeypatch):
    """Counts the bytes of chunks that are hashed, of files old enough to be remembered."""
    counts, digest, now = [], xxhash.xxh3_64_intdigest, time.time_ns

    def count(content, *seed):
        counts.append(len(content) if isinstance(content, memoryview) else 0)
        return digest(content, *seed)

    monkeypatch.setattr(xxhash, "xxh3_64_intdigest", count)
    monkeypatch.setattr(time, "time_ns", lambda: now() + 9 * 10**9)
    return counts


def test_a_store_written_here_is_not_checked_again(hashed, folder):
    hashed.clear()
    cd.load(folder).arrays("client 50")
    assert not sum(hashed)


def test_a_copy_is_checked_once_as_it_is_read(folder, hashed):
    copy = shutil.copytree(folder, folder.with_name("copy"))
    size, opened = sum(path.stat().st_size for path in copy.glob("*.arrow")), store.Store.open(copy)
    opened.make_ready(np.array([5]), np.array([9]), [0])
    assert sum(hashed) < size / 4
    for _ in range(9):
        opened.make_ready(np.array([5]), np.array([9]), [0])
    assert opened.is_ready and store.Store.open(copy).is_ready and sum(hashed) == size


def test_a_cache_that_cannot_be_written_only_costs_time(folder, monkeypatch):
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE", str(folder / "manifest.json"))
    time.sleep(0.05)
    assert cd.load(folder).arrays("client 00")["x"][7] == 1_000_007
    cd.verify(folder)


def test_verify_trusts_no_memory_and_what_it_finds_fails_reads(folder, hashed, monkeypatch):
    (shard,) = folder.glob("shard-*")
    cd.verify(folder)
    status, stat = shard.stat(), os.stat
    flip(folder, b"word 20200;")  # A disk that decays changes none of the file's times.
    monkeypatch.setattr(os, "stat", lambda p, **k: status if p == str(shard) else stat(p, **k))
    assert store.Store.open(folder).is_ready
    with pytest.raises(cd.StoreError, match="Clients affected: 'client 50'"):
        cd.verify(folder)
    with pytest.raises(cd.StoreError, match="is damaged"):
        cd.load(folder).arrays("client 50")
