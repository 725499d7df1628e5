"""Times shuffled batches beside the best general tools: `python -m benchmarks.cohorts`."""

import functools
import sys
import tempfile

import lmdb
import numpy as np

import tff_clientdata as cd
from benchmarks.compare import Report, medians

ROUNDS = 20
COHORT, BATCH, POOLED_BATCH = 50, 20, 256


def make_tables(rng: np.random.Generator) -> dict:
    """Returns by name a function that makes one client, and the number of clients."""

    def images():
        return {"x": rng.random((100, 28, 28), np.float32), "y": rng.integers(10, size=100)}

    def single():
        return {"x": rng.random((1, 8), np.float32), "y": rng.integers(10, size=1)}

    def wide():
        return {f"c{column}": rng.random(30) for column in range(200)}

    def text():
        return {"text": np.array([rng.bytes(n) for n in rng.integers(80, size=30)], object)}

    def long():
        return {"x": rng.random((20_000, 4), np.float32), "y": rng.integers(10, size=20_000)}

    return {
        "100 examples, 28x28 float32": (images, 400),
        "1 example": (single, 5000),
        "30 examples, 200 columns": (wide, 100),
        "30 short texts": (text, 1000),
        "20,000 examples, 4 floats": (long, 60),
    }


def shuffled_batches(arrays: dict, size: int, rng: np.random.Generator) -> None:
    order = rng.permutation(len(next(iter(arrays.values()))))
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        {name: array[rows] for name, array in arrays.items()}


def pack(data: cd.ClientData, path: str) -> lmdb.Environment:
    """Writes each feature of each client as one value, of its raw bytes."""
    database = lmdb.open(path, map_size=1 << 32)
    with database.begin(write=True) as transaction:
        for client_id in data.client_ids:
            for name, array in data.arrays(client_id).items():
                transaction.put(f"{client_id}/{name}".encode(), array.tobytes())
    return database


def unpack(transaction, client_id: str, like: dict) -> dict:
    values = ((name, transaction.get(f"{client_id}/{name}".encode())) for name in like)
    return {
        name: np.frombuffer(value, like[name].dtype).reshape(-1, *like[name].shape[1:])
        for name, value in values
    }


def from_lmdb(database: lmdb.Environment, sampler, like: dict) -> None:
    with database.begin(buffers=True) as transaction:
        for round_num in range(ROUNDS):
            rng = np.random.default_rng(round_num)
            for client_id in sampler(round_num):
                shuffled_batches(unpack(transaction, client_id, like), BATCH, rng)


def cohorts(data: cd.ClientData, sampler) -> None:
    for cohort in cd.cohorts(data, sampler, ROUNDS, BATCH):
        for _ in cohort:
            pass


def pooled(data: cd.ClientData) -> None:
    for _ in cd.pooled_batches(data, POOLED_BATCH, 0):
        pass


def main() -> int:
    report, rng = Report("Shuffled batches"), np.random.default_rng(0)
    for name, (make, num_clients) in make_tables(rng).items():
        with tempfile.TemporaryDirectory() as folder:
            data = cd.TestClientData({str(i): make() for i in range(num_clients)})
            data = data.save(f"{folder}/store")
            if "28x28" in name:
                sampler, like = cd.sampling.Uniform(data, COHORT), data.arrays("0")
                with pack(data, f"{folder}/lmdb") as database:
                    with database.begin() as transaction:
                        np.testing.assert_equal(unpack(transaction, "7", like), data.arrays("7"))
                    theirs = functools.partial(from_lmdb, database, sampler, like)
                    times = medians(theirs, functools.partial(cohorts, data, sampler))
                report.row(f"{ROUNDS} cohorts; {name}", "Hand-packed LMDB", *times, 1)
            whole = next(cd.pooled_batches(data, int(data.client_sizes().sum()), shuffle=False))
            theirs = functools.partial(shuffled_batches, whole, POOLED_BATCH, rng)
            times = medians(theirs, functools.partial(pooled, data), seconds=0.5)
            report.row(f"Pooled batches; {name}", "One array in memory", *times, 1)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
