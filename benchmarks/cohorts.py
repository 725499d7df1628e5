"""Times cohorts beside a plain copy and hand-written NumPy: python benchmarks/cohorts.py."""

import argparse
import functools
import tempfile
import time
import timeit

import numpy as np

import tff_clientdata as cd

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


def plain_copy(data, sampler, rounds):
    for round_num in rounds:
        for client_id in sampler(round_num):
            [array.copy() for array in data.arrays(client_id).values()]


def by_hand(data, sampler, rounds):
    for round_num in rounds:
        rng = np.random.default_rng(round_num)
        for client_id in sampler(round_num):
            arrays = data.arrays(client_id)
            order = rng.permutation(len(next(iter(arrays.values()))))
            for start in range(0, len(order), BATCH):
                rows = order[start : start + BATCH]
                {name: array[rows] for name, array in arrays.items()}


def batches(data, sampler, rounds, prefetch=1):
    for cohort in cd.cohorts(data, sampler, rounds, BATCH, prefetch=prefetch):
        for _ in cohort:
            pass


def stacked(data, sampler, rounds):
    for cohort in cd.cohorts(data, sampler, rounds, BATCH):
        cohort.stacked()


def pooled(data, seed):
    for _ in cd.pooled_batches(data, POOLED_BATCH, seed):
        pass


def pooled_by_hand(arrays, seed):
    order = np.random.default_rng(seed).permutation(len(next(iter(arrays.values()))))
    for start in range(0, len(order), POOLED_BATCH):
        rows = order[start : start + POOLED_BATCH]
        {name: array[rows] for name, array in arrays.items()}


def time_pooled(data, repeats):
    """Returns the median nanoseconds an example, by hand from memory and by `pooled_batches`."""
    count = int(data.client_sizes().sum())
    arrays = next(cd.pooled_batches(data, count, shuffle=False))
    reads = functools.partial(pooled_by_hand, arrays, 0), functools.partial(pooled, data, 0)
    times = [timeit.repeat(read, number=1, repeat=repeats) for read in reads]
    return np.median(times, axis=1) * 1e9 / count


READERS = {
    "Plain copy": plain_copy,
    "NumPy by hand": by_hand,
    "cohorts": batches,
    "cohorts, prefetch=0": functools.partial(batches, prefetch=0),
    "stacked()": stacked,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    print(
        f"Median CPU microseconds a client, all threads; cohorts of {COHORT}, batches of {BATCH}."
    )
    print(f"\n| Client | {' | '.join(READERS)} | cohorts / copy |\n|---|{'---:|' * 6}")
    pooled_times = {}
    for name, (make, num_clients) in make_tables(np.random.default_rng(0)).items():
        with tempfile.TemporaryDirectory() as folder:
            data = cd.TestClientData({str(i): make() for i in range(num_clients)})
            data = data.save(f"{folder}/store")
            sampler = cd.sampling.Uniform(data, COHORT)
            seconds = np.empty((args.repeats + 1, len(READERS)))
            for repeat, column in np.ndindex(seconds.shape):
                start = time.process_time()
                list(READERS.values())[column](data, sampler, range(args.rounds))
                seconds[repeat, column] = time.process_time() - start
            pooled_times[name] = time_pooled(data, args.repeats)
        micros = np.median(seconds[1:], axis=0) * 1e6 / (args.rounds * COHORT)
        cells = " | ".join(f"{value:.1f}" for value in [*micros, micros[2] / micros[0]])
        print(f"| {name} | {cells} |", flush=True)
    print(f"\nMedian nanoseconds an example, in shuffled batches of {POOLED_BATCH}.")
    print("\n| Client | NumPy in memory | pooled_batches | Ratio |\n|---|---:|---:|---:|")
    for name, (theirs, ours) in pooled_times.items():
        print(f"| {name} | {theirs:,.0f} | {ours:,.0f} | {theirs / ours:.2f}x |")


if __name__ == "__main__":
    main()
