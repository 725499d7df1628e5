"""Times each partitioner's `assign`: python benchmarks/partitioners.py [--rows N]."""

import argparse
import time
import tracemalloc

import numpy as np

from tff_clientdata import partition as p


def make_columns(num_rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    label, fine = rng.integers(10, size=num_rows), rng.integers(100, size=num_rows)
    return {
        "10 labels": label,
        "100 labels": fine,
        "20 labels": fine // 5,
        "10,000 labels": rng.integers(10_000, size=num_rows),
        "text": np.array([b"class %d" % i for i in label.tolist()], object),
        "number": rng.normal(size=num_rows),
    }


def cases(num_rows: int) -> dict[str, p.Partitioner]:
    few, many = num_rows // 1000, num_rows // 10
    table = np.random.default_rng(0).lognormal(size=(few, 10))
    named: dict[str, p.Partitioner] = {"IID": p.IID(few), "Sizes": p.Sizes("log-normal", few)}
    for scheme in (p.Dirichlet, p.DirichletPerClient):
        for clients, by, alpha in [
            (few, "10 labels", 0.5),
            (few, "10 labels", 0.001),
            (few, "text", 0.5),
            (few, "10,000 labels", 0.5),
            (many, "10 labels", 0.5),
            (many, "10,000 labels", 0.001),
        ]:
            name = f"{scheme.__name__}, {clients:,} clients, {by}, alpha {alpha}"
            named[name] = scheme(clients, by, alpha)
    return named | {
        "Dirichlet, balanced": p.Dirichlet(few, "10 labels", 0.5, balance=True),
        "Pathological": p.Pathological(few, "10 labels", 2),
        f"Pathological, {many:,} clients": p.Pathological(many, "100 labels", 5),
        "Shards": p.Shards(few, "10 labels"),
        "Distribution": p.Distribution(table, "10 labels"),
        "Continuous": p.Continuous(few, "number", 0.5),
        "Grouped": p.Grouped("10,000 labels", 10),
        "Pachinko": p.Pachinko(few, "100 labels", "20 labels"),
        "Function": p.Function(lambda ids: ids % few, by="10,000 labels"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    columns = make_columns(args.rows)
    print(f"{args.rows:,} rows; {args.rows // 1000:,} clients unless stated.\n")
    print("| Partitioner | Median CPU ms | Peak MB |\n|---|---:|---:|")
    for name, partitioner in cases(args.rows).items():
        tracemalloc.start()
        partitioner.assign(args.rows, columns)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = []
        for _ in range(args.repeats):
            start = time.process_time()
            partitioner.assign(args.rows, columns)
            seconds.append(time.process_time() - start)
        print(f"| {name} | {np.median(seconds) * 1e3:.0f} | {peak / 1e6:.0f} |", flush=True)


if __name__ == "__main__":
    main()
