"""FedJAX."""

import fedjax
import numpy as np
from fedjax.core import sqlite_federated_data as sqlite

from benchmarks.peers import fedavg, workloads

imports = workloads.importing("import fedjax")


def _write(path, clients):
    with sqlite.SQLiteFederatedDataBuilder(path) as builder:  # SQLite syncs when it commits.
        builder.add_many(clients)


def _clients(job):
    return {client.encode(): columns for client, columns in job.clients.items()}


def _file(job):
    return job.file("fedjax.sqlite", lambda path: _write(path, _clients(job).items()))


def _open(job):
    if job.backend == "memory":
        return fedjax.InMemoryFederatedData(_clients(job))
    return sqlite.SQLiteFederatedData.new(_file(job))


def _read(path):
    clients = sqlite.SQLiteFederatedData.new(path).clients()
    return ((client.decode(), dataset.all_examples()) for client, dataset in clients)


def _feed(data, job):
    def cohort(round_num, ids):
        for client, dataset in data.get_clients([client.encode() for client in ids]):
            batches = dataset.shuffle_repeat_batch(batch_size=job.batch_size, seed=round_num)
            yield client.decode(), batches

    return lambda rounds: (cohort(*pair) for pair in enumerate(rounds))


def cohorts(job):
    return workloads.read_cohorts(job, _feed(_open(job), job))


def cold(job):
    return workloads.read_cold(job, _file(job), lambda path: _feed(_open(job), job))


def write(job):
    clients = _clients(job)
    return workloads.write_anew(job, lambda path: _write(path, clients.items()), _read)


def save(job):
    data, ids = _open(job), list(_clients(job))[::-1]

    def copy(path):
        _write(path, ((client, own.all_examples()) for client, own in data.get_clients(ids)))

    return workloads.write_anew(job, copy, _read)


def label_counts(job):
    data = _open(job)

    def run(meter):
        counts = [np.bincount(own.all_examples()["y"], minlength=10) for _, own in data.clients()]
        meter.see({"counts": np.stack(counts)})

    return run


def fedavg_tensorflow(job):
    return fedavg.in_tensorflow(job, _feed(_open(job), job))


def fedavg_jax(job):
    return fedavg.in_jax(job, _feed(_open(job), job))
