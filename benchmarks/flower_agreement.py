"""Compares label and size statistics with Flower Datasets' partitioners, over many seeds.

In an environment with flwr-datasets (TensorFlow is not needed), from the repository's root:

    PYTHONPATH=. python benchmarks/flower_agreement.py

Each cell is our mean / Flower's mean. The exit status is 1 if a statistic differs by more than four
standard errors and more than 2%, in a case that docs/partitioning.md does not list as different.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tff_clientdata import partition as p

ROWS, CLIENTS, LABELS = 4000, 20, 10
STATISTICS = ("Rows used", "Size CV", "Labels held", "Top label share", "Distance from pooled")


class Case(NamedTuple):
    name: str
    ours: Callable[[int], p.Partitioner]
    flower: Callable[[int], Any]
    difference: str = ""


def cases(f: Any) -> list[Case]:
    def case(name: str, ours: Any, flower: Any, difference: str = "") -> None:
        found.append(Case(name, ours, flower, difference))

    found: list[Case] = []
    n, sizes = CLIENTS, [100, 300] * (CLIENTS // 2)
    case("IID", lambda s: p.IID(n, seed=s), lambda s: f.IidPartitioner(n))
    for a, b in [(0.05, False), (0.5, False), (100.0, False), (0.5, True)]:
        case(
            f"Dirichlet, alpha {a}{', balanced' * b}",
            lambda s, a=a, b=b: p.Dirichlet(n, "y", a, 0, b, seed=s),
            lambda s, a=a, b=b: f.DirichletPartitioner(n, "y", a, 0, b, seed=s),
            "Flower's last client gets a row of most labels" * (a < 0.1),
        )
    case(
        "Dirichlet, alpha 0.05, at least 10",
        lambda s: p.Dirichlet(n, "y", 0.05, 10, seed=s),
        lambda s: f.DirichletPartitioner(n, "y", 0.05, 10, seed=s),
        "Flower draws again",
    )
    for a, z in [(0.1, [200] * n), (1.0, [200] * n), (100.0, [200] * n), (0.5, sizes)]:
        case(
            f"DirichletPerClient, alpha {a}{', unequal' * (z is sizes)}",
            lambda s, a=a, z=z: p.DirichletPerClient(n, "y", a, z, seed=s),
            lambda s, a=a, z=z: f.InnerDirichletPartitioner(z, "y", a, seed=s),
            "first choices are served first" * (a < 0.5),
        )
    for m in ("random", "deterministic", "first-deterministic"):
        case(
            f"Pathological, {m}",
            lambda s, m=m: p.Pathological(n, "y", 3, m, seed=s),
            lambda s, m=m: f.PathologicalPartitioner(n, "y", 3, m, seed=s),
            "Flower's first holders get the odd rows" * (m == "deterministic"),
        )
    for k, z in [(2, None), (None, 70), (2, 70)]:
        case(
            f"Shards, count {k}, size {z}",
            lambda s, k=k, z=z: p.Shards(n, "y", k, z, drop_remainder=True, seed=s),
            lambda s, k=k, z=z: f.ShardPartitioner(n, "y", k, z, seed=s),
        )
    case("Sizes, listed", lambda s: p.Sizes(sizes, seed=s), lambda s: f.SizePartitioner(sizes))
    for law, k in [("linear", n), ("square", n), ("exponential", 6)]:
        case(
            f"Sizes, {law}",
            lambda s, law=law, k=k: p.Sizes(law, k, seed=s),
            lambda s, law=law, k=k: getattr(f, f"{law.title()}Partitioner")(k),
        )
    case(
        "Distribution",
        lambda s: p.Distribution(clients_by_labels(weights(s)), "y", min_per_label=5, seed=s),
        lambda s: f.DistributionPartitioner(weights(s), n, 2, "y", 5, seed=s),
    )
    for t in (0.3, 1.0):
        case(
            f"Continuous, strictness {t}",
            lambda s, t=t: p.Continuous(n, "x", t, seed=s),
            lambda s, t=t: f.ContinuousPartitioner(n, "x", t, seed=s),
        )
    modes = {"smaller": "allow-smaller", "bigger": "allow-bigger", "drop": "drop-reminder"}
    for r, m in modes.items():
        case(
            f"Grouped, {r}",
            lambda s, r=r: p.Grouped("user", 7, remainder=r, order="first-seen"),
            lambda s, m=m: f.GroupedNaturalIdPartitioner("user", 7, m),
        )
    return found


def weights(seed: int) -> np.ndarray:
    """Returns Flower's table for two labels a client: a row per label, a column per holder."""
    table = np.random.default_rng(seed).lognormal(size=(LABELS, 2 * CLIENTS // LABELS))
    return table / table.sum(axis=1, keepdims=True)


def clients_by_labels(by_holder: np.ndarray) -> np.ndarray:
    holds = (np.arange(LABELS)[:, None] - np.arange(CLIENTS)) % LABELS < 2
    table = np.zeros(holds.shape)
    table[holds] = by_holder.ravel()
    return table.T


def make_table(seed: int) -> dict[str, np.ndarray]:
    """Returns shuffled rows: some of Flower's partitioners have no randomness of their own."""
    rng = np.random.default_rng([seed, 1])
    y = rng.permutation(ROWS) % LABELS
    user = y * 6 + rng.integers(6, size=ROWS)
    return {"row": np.arange(ROWS), "y": y, "x": y + rng.normal(size=ROWS), "user": user}


def statistics(labels_by_client: list[np.ndarray]) -> list[float]:
    counts = np.array([np.bincount(y, minlength=LABELS) for y in labels_by_client])
    sizes = counts.sum(axis=1)
    mixes, weight = counts / np.maximum(sizes, 1)[:, None], sizes / sizes.sum()
    return [
        sizes.sum(),
        sizes.std() / sizes.mean(),
        (counts > 0).sum(axis=1).mean(),
        weight @ mixes.max(axis=1),
        weight @ np.abs(mixes - 1 / LABELS).sum(axis=1) / 2,
    ]


def run(case: Case, seed: int, table: dict[str, np.ndarray], dataset: Any) -> Any:
    """Returns our statistics and Flower's, or None where Flower gives up."""
    ids, clients = case.ours(seed).assign(ROWS, table)
    ours = statistics([table["y"][clients == i] for i in range(len(ids))])
    flower = case.flower(seed)
    flower.dataset = dataset
    try:
        parts = [flower.load_partition(i) for i in range(flower.num_partitions)]
    except ValueError:
        return ours, None
    return ours, statistics([part.with_format("arrow")[:]["y"].to_numpy() for part in parts])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    args = parser.parse_args()
    os.environ.update(FLWR_TELEMETRY_ENABLED="0", HF_DATASETS_OFFLINE="1")
    import datasets
    from flwr_datasets import partitioner

    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    tables = [make_table(seed) for seed in range(args.seeds)]
    sets = [datasets.Dataset.from_dict(table) for table in tables]
    print(f"| Case | {' | '.join(STATISTICS)} | Verdict |\n{'|---' * (len(STATISTICS) + 2)}|")
    failed = False
    for case in cases(partitioner):
        if args.only not in case.name:
            continue
        results = [run(case, seed, tables[seed], sets[seed]) for seed in range(args.seeds)]
        ours = np.array([result[0] for result in results])
        theirs = np.array([result[1] for result in results if result[1] is not None])
        if not len(theirs):
            print(f"| {case.name} {'| ' * len(STATISTICS)}| Flower raised on every seed |")
            failed |= not case.difference
            continue
        a, b = ours.mean(axis=0), theirs.mean(axis=0)
        error = np.sqrt(ours.var(axis=0) / len(ours) + theirs.var(axis=0) / len(theirs))
        differs = (np.abs(a - b) > np.maximum(4 * error, 0.02 * b)).any()
        failed |= differs and not case.difference
        verdict = f"differs: {case.difference or 'UNEXPECTED'}" if differs else "agrees"
        if len(theirs) < len(ours):
            verdict += f"; Flower raised on {len(ours) - len(theirs)} of {len(ours)} seeds"
        cells = " | ".join(f"{x:.4g} / {y:.4g}" for x, y in zip(a, b, strict=True))
        print(f"| {case.name} | {cells} | {verdict} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
