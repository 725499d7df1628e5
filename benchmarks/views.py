"""Times every static view beside its own saved copy: `python -m benchmarks.views`."""

import argparse
import collections
import functools
import sys
import tempfile

import numpy as np

import tff_clientdata as cd
from benchmarks.compare import Report, medians

MUST = 0.5  # A view takes at most twice the time of its saved copy.


def inputs(scale: int) -> dict[str, dict]:
    rng = np.random.default_rng(1)

    def table(clients: int, size: int, x) -> dict:
        ids = np.arange(clients * scale).repeat(rng.poisson(size, clients * scale) + 2)
        return {"id": ids, "x": x(len(ids)), "y": rng.integers(10, size=len(ids))}

    return {
        "images": table(120, 100, lambda n: rng.random((n, 28, 28), np.float32)),
        "vectors": table(500, 60, lambda n: rng.random((n, 16), np.float32)),
        "text": table(500, 60, lambda n: ["word " * k for k in rng.integers(1, 30, size=n)]),
    }


def views(table: dict) -> dict[str, cd.ClientData]:
    data = cd.from_table(table, "id")
    odd = table["id"] % 2 == 1
    halves = [
        cd.from_table({key: np.asarray(column)[own] for key, column in table.items()}, "id")
        for own in (odd, ~odd)
    ]
    train, test = data.split_examples(0.2)
    joined = cd.concatenate(halves)
    chain = joined.filter_clients(min_examples=3).split_clients(0.2)[0].split_examples(0.2)[0]
    return {
        "subset": data.subset(data.client_ids[::-2]),
        "select": data.select(["y", "x"]),
        "split_examples, 80%": train,
        "split_examples, 20%": test,
        "zip": cd.zip({"a": data.select("x"), "b": joined.select("y")}),
        "concatenate": joined,
        "a chain of five": chain.select(["y", "x"]),
    }


def drain(items) -> None:
    collections.deque(items, maxlen=0)


def cohorts(data: cd.ClientData) -> None:
    for cohort in cd.cohorts(data, cd.sampling.Uniform(data, 40), 5, 20):
        drain(cohort)


def datasets(data: cd.ClientData) -> None:
    for client_id in data.client_ids[:10]:
        drain(data.create_tf_dataset_for_client(client_id).batch(20))


READS = {
    "Cohorts": cohorts,
    "Pooled batches": lambda data: drain(cd.pooled_batches(data, 64, seed=0)),
    "Clients' arrays": lambda data: drain(map(data.arrays, data.client_ids[:40])),
    "Clients' datasets": datasets,
    "Pooled dataset": lambda data: drain(data.create_tf_dataset_from_all_clients(0).batch(256)),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1, help="times the number of clients")
    parser.add_argument("--reads", nargs="+", choices=READS, default=list(READS))
    options, report = parser.parse_args(), Report("Views beside their saved copies")
    for kind, table in inputs(options.scale).items():
        for name, view in views(table).items():
            with tempfile.TemporaryDirectory() as folder:
                copy = view.save(folder)
                np.testing.assert_equal(*(next(cd.pooled_batches(d, 500, 0)) for d in (copy, view)))
                for read in options.reads:
                    sides = (functools.partial(READS[read], data) for data in (copy, view))
                    times = medians(*sides, seconds=0.1)
                    report.row(f"{read}, {kind}", f"{name}, saved", *times, MUST)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
