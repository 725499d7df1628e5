"""Nothing is lost: kills, full disks, overwrites, and writers and readers at the same time."""

import json
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tests.store import sample
from tff_clientdata import store


def test_a_kill_leaves_the_old_store_or_the_new(tmp_path, pytestconfig):
    command = [sys.executable, "-m", "tests.store.kills", tmp_path / "store", "15"]
    counts = json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))
    assert counts["random"] == 15 and counts["old"] and counts["new"] and counts["none"]


def large(value):
    """Returns 12 MB of examples, of two clients."""
    return cd.from_table(
        {"c": np.arange(300) % 2, "x": np.full((300, 10_000), value, np.int32)}, "c"
    )


def test_a_full_disk_leaves_the_old_store(tmp_path):
    sample.write(tmp_path / "store")
    data, before = large(1), sorted(os.listdir(tmp_path / "store"))
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, limits[1]))
    try:
        for path in (tmp_path / "store", tmp_path / "new"):
            with pytest.raises(cd.StoreError, match="no room"):
                data.save(path, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert os.listdir(tmp_path) == ["store"] and sorted(os.listdir(tmp_path / "store")) == before
    assert sample.contents(cd.load(tmp_path / "store")) == sample.expected()


def test_data_is_flushed_before_the_manifest_is_in_place(tmp_path, monkeypatch):
    folder, flushed, fsync = tmp_path / "store", set(), os.fsync

    def record(descriptor):
        flushed.add((os.fstat(descriptor).st_ino, (folder / "manifest.json").exists()))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record)
    sample.write(folder)
    before = {(path.stat().st_ino, False) for path in (folder, *folder.iterdir())}
    assert before | {(folder.stat().st_ino, True), (tmp_path.stat().st_ino, True)} <= flushed


def test_a_stores_files_are_read_only(tmp_path):
    sample.write(tmp_path)
    assert [path.stat().st_mode & 0o222 for path in tmp_path.iterdir()] == [0] * 5


def test_a_store_is_replaced_only_when_asked(tmp_path):
    sample.write(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        sample.write(tmp_path, 1)
    with pytest.raises(cd.InputError, match="overwrite must be True or False"):
        sample.write(tmp_path, 1, overwrite="no")
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "shard-1.arrow").write_text("mine too")
    assert sample.contents(sample.write(tmp_path, 1, overwrite=True)) == sample.expected(1)
    assert (tmp_path / "notes.txt").read_text() == "mine" and len(os.listdir(tmp_path)) == 7


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_overwrite_never_touches_what_is_no_store(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(cd.StoreError, match="is not a store"):
            sample.write(path, overwrite=True)
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize("path", ["", 3, "memory://me:opensesame@bucket/s"])
def test_what_is_no_local_path_is_refused_without_showing_credentials(path):
    for call in (sample.write, cd.verify):
        with pytest.raises(cd.InputError, match="path must be") as caught:
            call(path)
        assert "opensesame" not in str(caught.value)


def test_the_memory_limit_is_any_finite_number():
    table = {"c": [1], "x": [2]}
    assert len(cd.from_table(table, "c", memory_limit=np.int64(1 << 20))) == 1
    with pytest.raises(cd.InputError, match="memory_limit"):
        cd.from_table(table, "c", memory_limit=float("inf"))


def test_a_view_is_saved_over_its_own_store(tmp_path):
    data = large(1).save(tmp_path)
    view = data.subset(["1"]).preprocess(lambda d: d.map(lambda e: {"x": e["x"] + 1}))
    view.save(tmp_path, overwrite=True)
    assert cd.load(tmp_path).client_ids == ["1"] and (cd.load(tmp_path).arrays("1")["x"] == 2).all()


def test_a_failing_source_leaves_nothing(tmp_path):
    def read(client_id):
        return tf.data.Dataset.from_tensors([1] * client_id)

    with pytest.raises(cd.SpecMismatchError):
        cd.ConcreteClientData([1, 2], read).save(tmp_path / "store")
    assert not os.listdir(tmp_path)


def test_two_writers_do_not_mix(tmp_path):
    with store.Writer(sample.ELEMENT, store.Target(tmp_path)) as first:
        first.append(store.to_batch(sample.ELEMENT, sample.arrays(0, 3)), [3])
        with pytest.raises(cd.StoreError, match="Another writer"):
            sample.write(tmp_path, 1, overwrite=True)
        first.commit(["b"])
    assert sample.contents(cd.load(tmp_path)) == {"b": sample.expected()["b"]}


def test_a_reader_keeps_its_version_or_raises(tmp_path):
    data = large(1).save(tmp_path)
    traced = tf.function(
        data.serializable_dataset_fn, input_signature=[tf.TensorSpec([], "string")]
    )
    traced("0")
    pooled = iter(data.create_tf_dataset_from_all_clients(0).batch(150))
    assert (next(pooled)["x"].numpy() == 1).all()
    large(2).save(tmp_path, overwrite=True)
    assert (data.arrays("0")["x"] == 1).all()
    assert all((e["x"].numpy() == 1).all() for e in data.create_tf_dataset_for_client("1"))
    try:
        assert (next(pooled)["x"].numpy() == 1).all()  # It may have been read ahead.
    except tf.errors.OpError as error:
        assert "shard-" in str(error)
    for read in (lambda: traced("1"), data.create_tf_dataset_from_all_clients):
        with pytest.raises(tf.errors.OpError, match="shard-"):
            list(read())
