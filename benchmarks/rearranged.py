"""Times sorted, folded and encoded views beside their saved copies, on every way of reading."""

import collections
import sys
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import tff_clientdata as cd
from benchmarks import compare

NUM_CLIENTS, NUM_ROWS = 1000, 200_000


def drain(items: Iterable[Any]) -> None:
    """Reads all of an iterable."""
    collections.deque(items, maxlen=0)


def reads(data: cd.ClientData) -> dict[str, Callable[[], object]]:
    """Returns a function for each way of reading."""
    ids, sampler = data.client_ids[::10], cd.sampling.Uniform(data, 50)
    pooled = data.create_tf_dataset_from_all_clients(0).batch(256).take(40)
    return {
        "arrays": lambda: drain(map(data.arrays, ids)),
        "pooled_arrays": data.pooled_arrays,
        "cohorts": lambda: drain(b for c in cd.cohorts(data, sampler, 5, 32) for i in c for b in i),
        "pooled_batches": lambda: drain(cd.pooled_batches(data, 256)),
        "a client's dataset": lambda: drain(
            batch for i in ids[:20] for batch in data.create_tf_dataset_for_client(i).batch(32)
        ),
        "the pooled dataset": lambda: drain(pooled),
    }


def main() -> int:
    """Prints the table. A view must take at most twice the time of its copy."""
    rng = np.random.default_rng(0)
    table = {
        "user": rng.integers(NUM_CLIENTS, size=NUM_ROWS),
        "values": rng.random((NUM_ROWS, 32), np.float32),
        "time": rng.random(NUM_ROWS),
        "y": rng.integers(10, size=NUM_ROWS),
    }
    data = cd.from_table(table, "user")
    views = {
        "sorted and renamed": data.sort_examples("time").rename({"values": "x"}),
        "a fold of examples": data.folds(5)[0][0],
        "encoded": cd.prepare.Encoder.fit(data, "time", "y")(data),
    }
    report = compare.Report("Views beside their saved copies")
    for name, view in views.items():
        with tempfile.TemporaryDirectory() as folder:
            copy = view.save(folder)
            np.testing.assert_equal(view.pooled_arrays(), copy.pooled_arrays())
            for (path, ours), theirs in zip(reads(view).items(), reads(copy).values(), strict=True):
                times = compare.medians(theirs, ours, seconds=0.3)
                # A store's pooled_arrays is one plain copy, which no reordering can keep up with.
                must = None if path == "pooled_arrays" else 0.5
                report.row(f"{name}: {path}", "its saved copy", *times, must)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
