"""The obvious NumPy code, over arrays in memory or a `.npy` file per feature."""

import os

import numpy as np

from benchmarks.peers import workloads


def _feed(job, arrays_of):
    size = job.batch_size

    def batches(arrays, rng):
        order = rng.permutation(len(next(iter(arrays.values()))))
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            batch = {key: array[rows] for key, array in arrays.items()}
            if job.backend == "private":  # So that changing an example leaves the data as it is.
                batch["x"] = np.fromiter(map(np.ndarray.copy, batch["x"]), object)
            yield batch

    def feed(rounds):
        for round_num, ids in enumerate(rounds):
            rng = np.random.default_rng(round_num)
            yield [(client, batches(arrays_of(client), rng)) for client in ids]

    return feed


def _write(job, path):
    os.mkdir(path)
    for key, column in job.columns.items():
        with open(f"{path}/{key}", "wb") as file:
            np.save(file, column)
            file.flush()
            os.fsync(file.fileno())


def _mapped(job, path):
    """Returns a function from a client to its arrays."""
    columns = {key: np.load(f"{path}/{key}", mmap_mode="r") for key in job.columns}
    ends = job.sizes.cumsum()
    rows = dict(zip(job.ids, map(slice, ends - job.sizes, ends), strict=True))
    return lambda client: {key: column[rows[client]] for key, column in columns.items()}


def cohorts(job):
    return workloads.read_cohorts(job, _feed(job, job.clients.__getitem__))


def cold(job):
    path = job.file("npy", lambda path: _write(job, path))
    return workloads.read_cold(job, path, lambda path: _feed(job, _mapped(job, path)))


def write(job):
    def read(path):
        return zip(job.ids, map(_mapped(job, path), job.ids), strict=True)

    return workloads.write_anew(job, lambda path: _write(job, path), read)


def label_counts(job):
    labels = [columns["y"] for columns in job.clients.values()]
    return lambda meter: meter.see(
        {"counts": np.stack([np.bincount(own, minlength=10) for own in labels])}
    )
