"""From shares to whole counts, and from counts to rows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tff_clientdata.base.spans import group_order, offsets_of
from tff_clientdata.partition.labels import Labels


class Cells(NamedTuple):
    """A sparse table of how many rows of a label go to a client. A pair may appear twice."""

    label: np.ndarray
    client: np.ndarray
    rows: np.ndarray

    def where(self, keep: np.ndarray) -> "Cells":
        """Returns the cells that a mask or an index selects."""
        return Cells(self.label[keep], self.client[keep], self.rows[keep])


def join(parts: Iterable[Cells]) -> Cells:
    """Returns the cells of all parts."""
    return Cells(*map(np.concatenate, zip(*parts, strict=True)))


def total_by(groups: np.ndarray, counts: np.ndarray, num_groups: int) -> np.ndarray:
    """Returns the sum of `counts` in each group."""
    return np.bincount(groups, counts, num_groups).astype(np.int64)


def runs(sizes: np.ndarray) -> np.ndarray:
    """Returns `sizes[0]` zeros, then `sizes[1]` ones, and so on."""
    return np.repeat(np.arange(len(sizes)), sizes)


def equal_sizes(total: int, parts: int) -> np.ndarray:
    """Returns sizes that sum to `total` and differ by at most one, the larger first."""
    return total // parts + (np.arange(parts) < total % parts)


def proportional_sizes(total: int, weights: np.ndarray) -> np.ndarray:
    """Returns sizes that sum to `total`, by the largest-remainder method."""
    exact = weights / weights.sum() * total
    sizes = exact.astype(np.int64)
    sizes[np.argsort(sizes - exact, kind="stable")[: total - sizes.sum()]] += 1
    return sizes


def apportion(
    totals: np.ndarray, groups: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Divides each group's total among its members, in proportion to their integer weights.

    Every share is its exact value rounded up or down, without bias. So no share exceeds its
    weight if the total does not exceed the group's. A group with no weight gets nothing.
    """
    order = group_order(groups)
    group, weight = groups[order], weights[order]
    sums = total_by(groups, weights, len(totals))
    divisors = np.maximum(sums, 1)
    total, divisor = totals[group], divisors[group]
    upper = (np.cumsum(weight) - offsets_of(sums)[group]) * total + rng.integers(divisors)[group]
    shares = np.empty(len(groups), np.int64)
    shares[order] = upper // divisor - (upper - weight * total) // divisor
    return shares


def cut(order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Cuts the rows, taken in `order`, into pieces. Returns each row's piece, -1 past the last."""
    pieces = np.full(len(order), -1)
    pieces[order[: sizes.sum()]] = runs(sizes)
    return pieces


def deal(labels: Labels, cells: Cells, rng: np.random.Generator) -> np.ndarray:
    """Gives each cell random rows of its label. Returns each row's client, -1 if it has none."""
    count = len(labels.counts)
    unused = labels.counts - total_by(cells.label, cells.rows, count)
    cells = join([cells, Cells(np.arange(count), np.full(count, -1), unused)])
    cells = cells.where(group_order(cells.label))
    owners = np.repeat(cells.client, cells.rows)
    # Shuffling label by label stays in the processor's cache; one permutation of all rows does not.
    offsets, several = offsets_of(labels.counts), np.flatnonzero(labels.counts > 1)
    for start, stop in zip(offsets[several].tolist(), offsets[several + 1].tolist(), strict=True):
        rng.shuffle(owners[start:stop])
    clients = np.empty_like(owners)
    clients[group_order(labels.codes)] = owners
    return clients
