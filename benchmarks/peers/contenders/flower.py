"""Flower Datasets."""

import tempfile

import datasets
import numpy as np
from flwr_datasets import partitioner

from benchmarks.peers import fedavg, workloads

imports = workloads.importing("import flwr_datasets")


def _arrays(partition):
    table = partition.with_format("arrow")[:]
    return {name: table[name].to_numpy() for name in table.column_names if name != "client"}


def csv(job):
    def run(meter):
        cache = tempfile.mkdtemp(dir=job.folder)
        scheme = partitioner.NaturalIdPartitioner("client")
        scheme.dataset = datasets.Dataset.from_csv(str(job.folder / "table.csv"), cache_dir=cache)
        first = _arrays(scheme.load_partition(0))
        return lambda meter: meter.see(first, f"first of {scheme.num_partitions}")

    return run


def dirichlet(job):
    table = dict(np.load(job.folder / "labels.npz"))

    def run(meter):
        scheme = partitioner.DirichletPartitioner(job.num_partitions, "y", 0.5, 10)
        scheme.dataset = datasets.Dataset.from_dict(table)
        _arrays(scheme.load_partition(0))

        def show(meter):
            count = scheme.num_partitions
            for index in range(count):
                meter.see(_arrays(scheme.load_partition(index)), f"one of {count}")

        return show

    return run


def fedavg_jax(job):
    features = {"x": datasets.Array2D((28, 28), "float32"), "y": datasets.Value("int64")}
    scheme = partitioner.IidPartitioner(len(job.ids))  # Equal runs of rows, which are the clients.
    scheme.dataset = datasets.Dataset.from_dict(job.columns, datasets.Features(features))
    loaded = {c: scheme.load_partition(i).with_format("numpy") for i, c in enumerate(job.ids)}

    def feed(rounds):
        for round_num, ids in enumerate(rounds):
            yield ((c, loaded[c].shuffle(round_num).iter(job.batch_size)) for c in ids)

    return fedavg.in_jax(job, feed)
