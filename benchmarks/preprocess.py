"""Saving and counting a `preprocess` view, beside one pass over its pooled dataset."""

import sys
import tempfile

import numpy as np
import tensorflow as tf

import tff_clientdata as cd
from benchmarks.compare import Report, medians

CLIENTS, SIZE = 1000, 20
FUNCTIONS = {
    "scale": lambda d: d.map(lambda e: {"x": e["x"] / 255, "y": e["y"]}),
    "filter": lambda d: d.filter(lambda example: example["y"] > 2),
    "tokenise": lambda d: d.map(
        lambda e: {"y": e["y"], "x": tf.strings.to_hash_bucket_fast(tf.strings.split(e["t"]), 999)}
    ),
}


def measure(report: Report, name: str, view: cd.ClientData, folder: str) -> None:
    """Adds a view's rows, after checking its saved copy against its own clients."""

    def pooled() -> int:
        batches = view.create_tf_dataset_from_all_clients(seed=0).ragged_batch(1024)
        return sum(len(batch["y"]) for batch in batches)

    def save() -> cd.ClientData:
        return view.save(folder, overwrite=True)

    saved = save()
    if not pooled() == saved.client_sizes().sum() == view.client_sizes().sum() or any(
        repr(saved.arrays(i)) != repr(view.arrays(i)) for i in view.client_ids[::20]
    ):
        raise SystemExit(f"The saved copy of {name!r} differs from its clients.")
    read, *times = medians(pooled, save, view.client_sizes, seconds=1)
    for work, time, must in zip(("save", "client_sizes"), times, (0.5, None), strict=True):
        report.row(f"{work}, {name}", "its pooled read", read, time, must)


def main() -> int:
    """Prints the table, and returns the exit code."""
    rng, count = np.random.default_rng(0), CLIENTS * SIZE
    table = {
        "client": np.arange(count) // SIZE,
        "x": rng.random((count, 16), np.float32),
        "y": rng.integers(10, size=count),
        "t": [" ".join(map(str, range(n))) for n in rng.integers(1, 20, count)],
    }
    data, report = cd.from_table(table, "client"), Report(f"A view of {CLIENTS:,} clients")
    with tempfile.TemporaryDirectory() as folder:
        for name, fn in FUNCTIONS.items():
            measure(report, name, data.preprocess(fn), f"{folder}/{name}")
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
