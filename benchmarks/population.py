"""What opening, sampling and reading cost at several populations.

    python benchmarks/population.py [--clients N ...]

Each store has two short examples a client, and is measured in a new process, after imports and a
warm-up on another store. Times are medians, with the store in the page cache.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import pyarrow as pa

import tff_clientdata as cd


def private_mb():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) / 1024


def milliseconds(work, repeats=9):
    times = []
    for number in range(repeats):
        started = time.perf_counter()
        work(number)
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def write(path, clients):
    rows = np.arange(2 * clients)
    words = pa.array(["federated", "learning", "needs clients"]).take(rows % 3)
    cd.from_table(pa.table({"user": rows // 2, "y": rows, "text": words}), "user", path=path)


def read_through(path):
    """Brings the store into the page cache, from which the system may have dropped parts."""
    for entry in os.scandir(path):
        with open(entry, "rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def measure(path):
    import tensorflow as tf

    def sample(number):
        data = cd.load(path)
        return data, cd.sampling.Uniform(data, 100)(number)

    def read_arrays(number):
        data, ids = sample(number)
        return [data.arrays(client_id) for client_id in ids]

    def read_datasets(number):
        data, ids = sample(100 + number)
        return [list(data.create_tf_dataset_for_client(client_id)) for client_id in ids]

    def first_pooled(data, seed):
        return next(iter(data.create_tf_dataset_from_all_clients(seed)))

    def graph_kb(data):
        function = tf.function(data.serializable_dataset_fn)
        graph = function.get_concrete_function(tf.TensorSpec([], tf.string)).graph
        return graph.as_graph_def().ByteSize() / 1000

    warm = cd.from_table({"user": ["a"], "text": ["b"]}, "user")
    first_pooled(warm, None), warm.arrays(cd.sampling.Uniform(warm, 1)(0)[0])
    read_through(path)
    before, data = private_mb(), cd.load(path)
    row = {
        "Open (ms)": milliseconds(lambda _: cd.load(path)),
        "Open, sample 100 (ms)": milliseconds(sample),
        "Open, sample 100, read as NumPy (ms)": milliseconds(read_arrays, 21),
        "Open, sample 100, read as datasets (ms)": milliseconds(read_datasets),
        "First pooled example, unseeded (ms)": milliseconds(lambda _: first_pooled(data, None), 3),
        "Private memory added by all of those (MB)": private_mb() - before,
        "First pooled example, seeded (ms)": milliseconds(lambda n: first_pooled(data, n), 3),
        "TFF's seeded permutation alone (ms)": milliseconds(
            lambda n: np.random.RandomState(n).permutation(len(data)), 3
        ),
        "Graph of the serializable function (KB)": graph_kb(data),
        "`split_clients` (ms)": milliseconds(lambda n: data.split_clients(0.2, n), 3),
        "`filter_clients` (ms)": milliseconds(lambda _: data.filter_clients(2), 3),
    }
    view = data.split_clients(0.2)[0].filter_clients(2)
    sampler = cd.sampling.Uniform(view, 100)
    return row | {
        "A view: sample 100, read as NumPy (ms)": milliseconds(
            lambda n: [view.arrays(client_id) for client_id in sampler(n)]
        ),
        "A view: first pooled example (ms)": milliseconds(lambda _: first_pooled(view, None), 1),
        "A view: graph (KB)": graph_kb(view),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, nargs="+", default=[10_000, 1_000_000, 15_600_000])
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure)))
        return
    columns = []
    for clients in arguments.clients:
        with tempfile.TemporaryDirectory() as folder:
            seconds = milliseconds(lambda _, n=clients: write(folder, n), 1) / 1000
            size = sum(entry.stat().st_size for entry in os.scandir(folder)) / 1e6
            command = [sys.executable, __file__, "--measure", folder]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            columns.append({"Import (s)": seconds, "On disk (MB)": size} | json.loads(output))
    print("| Clients |", " | ".join(f"{clients:,}" for clients in arguments.clients), "|")
    print("|---|" + "--:|" * len(columns))
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{column[name]:,.1f}" for column in columns), "|")


if __name__ == "__main__":
    main()
