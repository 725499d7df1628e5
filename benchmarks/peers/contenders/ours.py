"""This library."""

import numpy as np

import tff_clientdata as cd
from benchmarks.peers import fedavg, workloads

imports = workloads.importing("from tff_clientdata import cohorts, from_table, load")


def _pipelines():
    from benchmarks.peers import pipelines

    return pipelines


def _writer(job):
    table = {"client": np.repeat(job.ids, job.sizes), **job.columns}
    return lambda path: cd.from_table(table, "client", path=path)


def _open(job):
    if job.backend in ("", "datasets"):
        return cd.load(job.file("store", _writer(job)))
    return _pipelines().open_class(cd, job)


def _read(path):
    data = cd.load(path)
    return ((client, data.arrays(client)) for client in data.client_ids)


def _feed(data, job):
    if job.backend == "datasets":
        return _pipelines().feed(data, job)
    # The rounds' clients are listed beforehand, so they may be read ahead.
    return lambda rounds: cd.cohorts(
        data, rounds.__getitem__, len(rounds), job.batch_size, prefetch=1
    )


def client(job):
    data = _open(job).preprocess(_pipelines().preprocessing(job))
    return _pipelines().read_clients(job, data.create_tf_dataset_for_client)


def views(job):
    data = _open(job).subset(job.ids[::2]).filter_clients(min_examples=1).select(["x", "y"])
    for stage in _pipelines().stages(job):
        data = data.preprocess(stage)
    return _pipelines().read_clients(job, data.create_tf_dataset_for_client, job.ids[:20:2])


def pooled(job):
    return _pipelines().read_pooled(job, _open(job).create_tf_dataset_from_all_clients)


def cohorts(job):
    return workloads.read_cohorts(job, _feed(_open(job), job))


def cold(job):
    path = job.file("cold.store", _writer(job))
    return workloads.read_cold(job, path, lambda path: _feed(cd.load(path), job))


def write(job):
    return workloads.write_anew(job, _writer(job), _read)


def save(job):
    return workloads.write_anew(job, _open(job).subset(job.ids[::-1]).save, _read)


def label_counts(job):
    data = _open(job)
    return lambda meter: meter.see({"counts": cd.stats.label_counts(data, "y").counts})


def csv(job):
    def run(meter):
        data = cd.from_table(job.folder / "table.csv", "client")
        first = data.arrays(data.client_ids[0])
        return lambda meter: meter.see(first, f"first of {len(data.client_ids)}")

    return run


def dirichlet(job):
    table = dict(np.load(job.folder / "labels.npz"))

    def run(meter):
        scheme = cd.partition.Dirichlet(job.num_partitions, "y", 0.5, min_examples=10)
        data = cd.from_table(table, partitioner=scheme)
        data.arrays(data.client_ids[0])
        ids = data.client_ids
        return lambda meter: meter.read((f"one of {len(ids)}", [data.arrays(i)]) for i in ids)

    return run


def fedavg_tensorflow(job):
    return fedavg.in_tensorflow(job, _feed(_open(job), job))


def fedavg_jax(job):
    return fedavg.in_jax(job, _feed(_open(job), job))


def fedavg_tff(job):
    return fedavg.in_tff(job, _feed(_open(job), job))
