"""Label skew in which each label is divided among the clients."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.partition import checks
from tff_clientdata.partition.base import Assignment, ByColumn, Columns, numbered
from tff_clientdata.partition.dealing import Cells, apportion, deal, join, runs, total_by
from tff_clientdata.partition.draws import dirichlet_counts
from tff_clientdata.partition.labels import encode_classes


@dataclasses.dataclass(frozen=True)
class Dirichlet(ByColumn):
    """Divides each label's rows among the clients by shares drawn from Dirichlet(alpha).

    Both label mixes and sizes vary. The scheme is from Yurochkin et al., "Bayesian Nonparametric
    Federated Learning of Neural Networks" (2019). Their code always balances, as does that of Li
    et al., "Federated Learning on Non-IID Data Silos: An Experimental Study" (2022): to match
    either, pass `balance=True, min_examples=10`.

    Instead of drawing again until every client is large enough, this moves just the missing rows:
    a small client gets more of the labels it has, an empty one a single label where supply allows,
    and the donors keep their mixes.

    Attributes:
        num_clients: The number of clients.
        by: The label column.
        alpha: The concentration, or one for each client. Smaller is more skewed.
        min_examples: The least size of a client; 0 allows empty clients.
        balance: Whether a client that has reached the mean size gets no further labels. Labels
            are dealt in sorted order.
        seed: Fixes the partition; `None` draws one.
    """

    num_clients: int
    by: str
    alpha: float | Sequence[float]
    min_examples: int = 1
    balance: bool = False

    def _checked(self) -> dict[str, Any]:
        alpha = checks.concentration("alpha", self.alpha)
        checks.one_each("alpha", alpha, self.num_clients, "clients")
        return {"alpha": alpha, "balance": arguments.flag("balance", self.balance)}

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        checks.enough_rows(num_rows, self.num_clients, self.min_examples)
        labels = encode_classes(columns, self.by)
        alpha = checks.one_each("alpha", self.alpha, self.num_clients, "clients")
        if self.balance:
            cells = _draw_balanced(labels.counts, alpha, rng)
        else:
            cells = Cells(*dirichlet_counts(labels.counts, alpha, rng, sample=False))
        cells = _top_up(cells, len(labels.counts), self.num_clients, self.min_examples, rng)
        return numbered(self.num_clients, deal(labels, cells, rng))


def _draw_balanced(counts: np.ndarray, alpha: np.ndarray, rng: np.random.Generator) -> Cells:
    sizes, mean = np.zeros(len(alpha), np.int64), counts.sum() / len(alpha)
    parts = []
    for label in range(len(counts)):
        small = np.flatnonzero(sizes < mean)
        _, bins, rows = dirichlet_counts(counts[[label]], alpha[small], rng, sample=False)
        np.add.at(sizes, small[bins], rows)
        parts.append(Cells(np.full(len(rows), label), small[bins], rows))
    return join(parts)


def _top_up(
    cells: Cells, num_labels: int, num_clients: int, minimum: int, rng: np.random.Generator
) -> Cells:
    """Moves the fewest rows that bring every client to `minimum`."""
    label, client, rows = cells
    sizes = total_by(client, rows, num_clients)
    lacking = np.maximum(minimum - sizes, 0)
    if not lacking.any():
        return cells
    spare = apportion(np.maximum(sizes - minimum, 0), client, rows, rng)
    supply = total_by(label, spare, num_labels)

    # Small clients grow in their own proportions, as far as each label can be spared.
    wanted = apportion(lacking, client, rows, rng)
    moved = np.minimum(total_by(label, wanted, num_labels), supply)
    granted = apportion(moved, label, wanted, rng)
    lacking -= total_by(client, granted, num_clients)

    # The rest is handed out in runs of one label.
    rest = apportion(lacking.sum(keepdims=True), np.zeros_like(supply), supply - moved, rng)
    takers = rng.permutation(np.flatnonzero(lacking))
    handed = Cells(runs(rest), np.repeat(takers, lacking[takers]), np.ones(rest.sum(), np.int64))

    taken = apportion(moved + rest, label, spare, rng)
    return join([Cells(label, client, rows + granted - taken), handed])
