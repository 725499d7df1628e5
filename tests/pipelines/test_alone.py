"""The steps in a process of their own: without TensorFlow, and under a cap on memory."""

import os
import pathlib
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[2]
CAPPED = """
import pathlib, resource, sys
sys.modules["tensorflow"] = None
import numpy as np, pytest
import tff_clientdata as cd
from tff_clientdata import store

LIMIT = 16 << 20

def made(blocks):
    '''A block is 1 MiB of ragged tokens. The first half of them all belong to one client.'''
    element = {"n": store.Feature("int64"), "tokens": store.Feature("int32", (None,))}
    rows = {"n": np.arange(256), "tokens": np.ones((256, 1024), np.int32)}
    with store.Writer(element, store.Target(memory_limit=LIMIT)) as writer:
        for block in range(blocks):
            writer.append(store.to_batch(element, rows), [256], 0 < block < blocks // 2)
        return cd.ArrowClientData(writer.commit([*map(str, range(blocks // 2 + 1))]))

def run(data):
    options, total = {"memory_limit": LIMIT}, data.client_sizes().sum()
    rest = data.subset(data.client_ids[1:])
    for step, count in [
        (lambda: data.with_features(lambda b: {"t": b["tokens"] * 2}, **options), total),
        (lambda: data.filter_examples(lambda b: [t.all() for t in b["tokens"]], **options), total),
        (lambda: rest.map_clients(lambda c: {"t": c["tokens"].repeat(2)}, **options), total),
        (lambda: cd.prepare.pack(data, "tokens", 512, pad=0, **options), 2 * total),
        (lambda: cd.prepare.windows(data, 2, 2, **options), total // 2),
    ]:
        assert step().client_sizes().sum() == count

run(made(4))
data = made(10 * LIMIT >> 20)
used = int(pathlib.Path("/proc/self/status").read_text().split("VmData:")[1].split()[0]) << 10
resource.setrlimit(resource.RLIMIT_DATA, (used + 4 * LIMIT,) * 2)
run(data)
with pytest.raises(MemoryError):
    data.arrays("0")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on private memory")
def test_ten_times_the_memory_limit_pass_each_step_without_tensorflow():
    # The cap counts reserved addresses too, which these allocators would take in large steps.
    settings = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1"}
    subprocess.run([sys.executable, "-c", CAPPED], cwd=ROOT, env=os.environ | settings, check=True)
