"""Reading keeps private memory flat, and graphs small."""

import gc
import os
import pathlib
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tff_clientdata.tfdata.mapped import GraphArray

STATUS = pathlib.Path("/proc/self/status")
pytestmark = pytest.mark.skipif(not STATUS.exists(), reason="needs Linux")


def private_mb():
    gc.collect()
    return int(STATUS.read_text().partition("RssAnon:")[2].split()[0]) / 1024


def traced(data):
    return tf.function(data.serializable_dataset_fn).get_concrete_function(
        tf.TensorSpec([], tf.string)
    )


def growth(path):
    """Returns the most memory added on each read path, and by 10,000 create-read-drop cycles."""
    data = cd.load(path)
    paths = {
        "eager": lambda: map(data.create_tf_dataset_for_client, data.client_ids),
        "traced": lambda: map(traced(data), map(tf.constant, data.client_ids)),
        "pooled": lambda: [data.create_tf_dataset_from_all_clients()],
    }
    list(data.create_tf_dataset_for_client("0"))
    added = {}
    for name, datasets in paths.items():
        before, peak, count = private_mb(), 0, 0
        for number, batch in enumerate(b for d in datasets() for b in d.batch(100)):
            count += len(batch["x"])
            peak = max(peak, private_mb()) if number % 400 == 0 else peak
        assert count == data.client_sizes().sum()
        added[name] = max(peak, private_mb()) - before
    view = data.preprocess(lambda d: d.shuffle(100).batch(50).map(lambda e: e["x"] / 255))
    for cycle in range(10_200):
        before = private_mb() if cycle == 200 else before
        list(view.create_tf_dataset_for_client(data.client_ids[cycle % len(data)]))
    return added | {"cycles": private_mb() - before}


def test_a_gigabyte_is_read_in_flat_memory(tmp_path, pytestconfig):
    images = np.zeros((330_000, 28, 28), np.float32)
    cd.from_table({"c": np.arange(len(images)) // 100, "x": images}, "c", path=tmp_path)
    command = [sys.executable, "-m", "tests.clientdata.test_memory", tmp_path]
    output = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    for path in tmp_path.iterdir():
        path.unlink()
    eager, in_graph, pooled, cycles = map(float, output.split())
    assert max(eager, in_graph, pooled) < 100 and cycles < 50, output


def test_the_graph_of_a_large_view_is_small_and_its_index_goes_where_asked(tmp_path, monkeypatch):
    data = cd.from_table({"c": np.arange(200_000), "y": np.arange(200_000)}, "c")
    monkeypatch.setenv("TFF_CLIENTDATA_TMPDIR", str(tmp_path))
    train, test = cd.ClientData.train_test_client_split(data, 1000, seed=0)
    read = traced(train)
    assert read.graph.as_graph_def().ByteSize() < 200_000 and os.listdir(tmp_path)
    client_id = cd.sampling.Uniform(train, 1)(0)[0]
    assert [int(example["y"]) for example in read(tf.constant(client_id))] == [int(client_id)]
    with pytest.raises(tf.errors.InvalidArgumentError, match="not a client"):
        read(tf.constant(test.client_ids[0]))


def peak_mb():
    return int(STATUS.read_text().partition("VmHWM:")[2].split()[0]) / 1024


def test_the_plain_engine_never_copies_a_mapped_file(monkeypatch):
    monkeypatch.setenv("TFF_CLIENTDATA_PLAIN_TF", "1")
    data = cd.from_table({"c": np.arange(50_000) // 10, "x": np.zeros((50_000, 500))}, "c")
    read = traced(data)
    STATUS.with_name("clear_refs").write_text("5")  # Resets the peak.
    before = peak_mb()
    assert len(list(read(tf.constant("7")))) == 10
    assert len(list(data.create_tf_dataset_from_all_clients(0).take(10))) == 10
    assert peak_mb() - before < 100  # The file has 200 MB.


def test_an_op_that_works_in_place_never_gets_the_mapped_file():
    """TensorFlow shares an aligned slice's memory, and writing to this one would crash."""
    array = GraphArray(np.arange(4096))
    negated = tf.data.Dataset.range(0, 4096, 64).map(lambda start: -array.window(start, 64))
    assert np.concatenate(list(negated)).tolist() == list(range(0, -4096, -1))


if __name__ == "__main__":
    print(*growth(sys.argv[1]).values())
