"""Feeding a PyTorch DataLoader, beside Flower Datasets on the same examples in the same order.

Flower Datasets gets its fastest setting: a warm cache, no shuffle, and contiguous partitions. Both
sides run in the environment of `make test-frameworks`, which this builds and enters if it must.
"""

import functools
import importlib.util
import io
import os
import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.compare import Report, medians
from benchmarks.peers.environments import ROOT, VARIABLES

CLIENTS, BATCH_SIZE = 20, 32
SAME = 0.8  # The least ratio at which two costs of a few microseconds count as the same.

# Each program leaves one client's examples in `dataset`. A worker imports only what its side needs.
THEIRS = """
from flwr_datasets import FederatedDataset
fds = FederatedDataset(
    dataset="parquet", data_files=f"{stem}.parquet", partitioners={"train": 20}, shuffle=False
)
dataset = fds.load_partition(3).with_format("torch")
"""
EXAMPLES = """
import tff_clientdata as cd
dataset = cd.load(stem).examples("3")
"""
ADAPTER = """
import tff_clientdata as cd
dataset = cd.flower.FederatedDataset(cd.load(stem)).load_partition(3).with_format("torch")
"""
FIRST_BATCH = """
from torch.utils.data import DataLoader
assert len(next(iter(DataLoader(dataset, 32)))["y"]) == 32
"""


def jpegs(count, side):
    from PIL import Image

    rng, files = np.random.default_rng(0), []
    for _ in range(min(count, 50)):
        coarse = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8))
        coarse.resize((side, side), Image.BICUBIC).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    return [files[index % len(files)] for index in range(count)]


def write(stem, x, **options):
    """Writes the examples as a store and as Parquet, with each client's rows together."""
    import pyarrow.parquet

    import tff_clientdata as cd

    rows = np.arange(len(x))
    table = {"client": rows * CLIENTS // len(x), "x": x, "y": rows}
    data = cd.from_table(table, "client", path=stem, **options)
    in_order = data.subset(map(str, range(CLIENTS)))
    table = cd.export.to_arrow(in_order).drop_columns("client_id")
    pyarrow.parquet.write_table(table, f"{stem}.parquet")


def dataset_of(program, stem):
    exec(program, names := {"stem": stem})
    return names["dataset"]


def with_pixels(dataset):
    """Gives images as arrays, by the cheapest transform that an app could use."""
    return dataset.with_transform(lambda batch: batch | {"x": [*map(np.array, batch["x"])]})


def epoch(dataset):
    import torch

    order = torch.Generator().manual_seed(0)
    return list(torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, generator=order))


def compare_epochs(report, work, stem, must, prepare=lambda dataset: dataset):
    sides = [prepare(dataset_of(own, stem)) for own in (THEIRS, ADAPTER)]
    sides.append(dataset_of(EXAMPLES, stem))
    for batches in zip(*map(epoch, sides), strict=True):
        if not all(own[name].equal(batches[0][name]) for own in batches for name in "xy"):
            raise SystemExit(f"{work}: the sides give different batches.")
    theirs, adapter, ours = medians(*(functools.partial(epoch, own) for own in sides))
    report.row(f"{work}, `examples`", "Flower Datasets", theirs, ours, must)
    report.row(f"{work}, `cd.flower`", "Flower Datasets", theirs, adapter, None)


def compare_workers(report, stem):
    def worker(program):
        command = [sys.executable, "-c", f"stem = {stem!r}{program}{FIRST_BATCH}"]
        return lambda: subprocess.run(command, check=True, cwd=ROOT)

    theirs, adapter, ours = medians(*map(worker, (THEIRS, ADAPTER, EXAMPLES)), seconds=0, least=2)
    work = "A new process to its first batch, importing PyTorch"
    report.row(f"{work}, `examples`", "Flower Datasets", theirs, ours, 2)
    report.row(f"{work}, `cd.flower`", "Flower Datasets", theirs, adapter, None)


def compare_items(report, stem):
    import tff_clientdata as cd

    def items(examples):
        indices = np.random.default_rng(0).integers(len(examples), size=100).tolist()
        return lambda: [examples[index] for index in indices]

    def row(work, beside, *sides):
        report.row(work, beside, *(own / 100 for own in medians(*map(items, sides))), SAME)

    arrays = cd.load(stem)
    table = {"client": ["small"] * 10 + ["large"] * 10_000, "x": jpegs(10_010, 64)}
    images = cd.from_table(table, "client", dtypes={"x": "image"})
    for name, data, client_id in ("array", arrays, "3"), ("JPEG", images, "large"):
        sides = data.examples(client_id), data.split_examples(0.2)[0].examples(client_id)
        row(f"One {name} of a split view", "One of the store", *sides)
    row("One JPEG of 10,000", "One of 10", images.examples("small"), images.examples("large"))


def main():
    if importlib.util.find_spec("flwr_datasets") is None:
        subprocess.run(["make", "-s", ".venv-frameworks/dev.stamp"], check=True, cwd=ROOT)
        command = [ROOT / ".venv-frameworks/bin/python", "-m", "benchmarks.flower"]
        return subprocess.run(command, check=False, cwd=ROOT).returncode
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(VARIABLES, HF_HOME=folder, OMP_NUM_THREADS="1")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or workers would compile every import.
        arrays, images = os.path.join(folder, "arrays"), os.path.join(folder, "images")
        write(arrays, np.random.default_rng(0).random((20_000, 784), np.float32))
        write(images, jpegs(4000, 224), dtypes={"x": "image"})
        report = Report("PyTorch's DataLoader")
        compare_epochs(report, "An epoch of 1,000 float32[784]", arrays, 3)
        compare_epochs(report, "An epoch of 200 JPEGs, 224 pixels a side", images, 1, with_pixels)
        compare_items(report, arrays)
        compare_workers(report, arrays)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
