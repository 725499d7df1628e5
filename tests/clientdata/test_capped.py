"""Splits, sorts, merges and statistics in a process with no TensorFlow and a cap on memory."""

import os
import subprocess
import sys

import pytest

CAPPED = """
import pathlib, resource, sys
sys.modules["tensorflow"] = None
import numpy as np, pytest
import tff_clientdata as cd
from tff_clientdata import store

LIMIT = 16 << 20

def made(blocks):
    '''A block is 1 MiB, half of it text. The first half of them all belong to one client.'''
    rows = {
        "n": np.arange(256) % 7,
        "x": np.ones((256, 512), np.float32),
        "text": np.array(["abcdefg hijklmn " * 128] * 256, object),
    }
    features = store.Feature("int64"), store.Feature("float32", (512,)), store.Feature("string")
    element = {name: feature.as_text for name, feature in zip(rows, features)}
    with store.Writer(element, store.Target(memory_limit=LIMIT)) as writer:
        for block in range(blocks):
            writer.append(store.to_batch(element, rows), [256], 0 < block < blocks // 2)
        data = cd.ArrowClientData(writer.commit([*map(str, range(blocks // 2 + 1))]))
    return data.with_attributes({"site": np.arange(len(data)) % 3})

def run(data):
    options, total = {"memory_limit": LIMIT}, data.client_sizes().sum()
    encoder = cd.prepare.Encoder.fit(data, "x", "n")
    for step in [
        lambda: [data.sort_examples("n").rename({"n": "m"}).merge_clients("site", **options)],
        lambda: [cd.concatenate(data.split_examples(0.3, group="n"), merge=True, **options)],
        lambda: data.folds(3, stratify="n")[0],
        lambda: data.folds(3, "clients", stratify="site")[0],
        lambda: data.split_clients(0.3, group="site"),
        lambda: [encoder(data, **options)],
    ]:
        assert sum(part.client_sizes().sum() for part in step()) == total
    assert cd.stats.features(data, per_client=True)["text"].count.sum() == total
    assert cd.stats.token_counts(data, "text", max_per_client=2)["abcdefg"] == 2 * len(data)

run(made(4))
data = made(10 * LIMIT >> 20)
used = int(pathlib.Path("/proc/self/status").read_text().split("VmData:")[1].split()[0]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + 6 * LIMIT,) * 2)
run(data)
with pytest.raises(MemoryError):
    data.pooled_arrays()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on private memory")
def test_ten_times_the_memory_limit_pass_each_one(pytestconfig):
    # The cap counts reserved addresses too, which these allocators would take in large steps.
    settings = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, "-c", CAPPED]
    subprocess.run(command, cwd=pytestconfig.rootpath, env=settings, check=True)
