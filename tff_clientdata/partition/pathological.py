"""Label skew in which each client holds a fixed number of labels."""

import dataclasses
from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.partition import checks
from tff_clientdata.partition.base import Assignment, ByColumn, Columns, numbered
from tff_clientdata.partition.dealing import Cells, apportion, deal
from tff_clientdata.partition.labels import encode_classes

_MODES = ("random", "deterministic", "first-deterministic")
_TRADING_ROUNDS = 16


@dataclasses.dataclass(frozen=True)
class Pathological(ByColumn):
    """Gives each client exactly `classes_per_client` labels, each split evenly among its holders.

    With `mode="first-deterministic"`, this is the "#C = k" scheme of Li et al., "Federated Learning
    on Non-IID Data Silos: An Experimental Study" (2022). Random choices are made so that every
    label has a holder if there are enough clients, and in the "random" mode so that no label has
    more holders than rows.

    Attributes:
        num_clients: The number of clients.
        by: The label column.
        classes_per_client: The number of distinct labels in every client.
        mode: "random"; "deterministic", where client p holds the sorted labels p, p + 1, ...,
            wrapping around; or "first-deterministic", where it holds label p and random others.
        drop_remainder: Whether labels that no client holds may be left out.
        seed: Fixes the partition; `None` draws one.
    """

    num_clients: int
    by: str
    classes_per_client: int
    mode: str = "random"
    drop_remainder: bool = False

    def _checked(self) -> dict[str, Any]:
        return {
            "classes_per_client": arguments.integer("classes_per_client", self.classes_per_client),
            "mode": arguments.choice("mode", self.mode, _MODES),
        }

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        labels = encode_classes(columns, self.by)
        count, each = len(labels.counts), self.classes_per_client
        if each > count:
            raise InputError(
                f"classes_per_client is {each}, but {self.by!r} has only {count} labels. Lower it."
            )
        checks.enough_rows(num_rows, self.num_clients, each)
        label = self._hands(labels.counts, rng).ravel()
        holders = np.bincount(label, minlength=count)
        if not holders.all() and not self.drop_remainder:
            raise InputError(
                f"num_clients={self.num_clients} with classes_per_client={each} covers only "
                f"{np.count_nonzero(holders)} of the {count} labels in {self.by!r}. Raise either, "
                "or pass drop_remainder=True to leave the other labels out."
            )
        if (holders > labels.counts).any():
            worst = np.argmax(holders - labels.counts)
            raise InputError(
                f"Label {labels.name(worst)} of {self.by!r} has {labels.counts[worst]} rows for "
                f"{holders[worst]} clients. Lower num_clients or classes_per_client."
            )
        rows = apportion(labels.counts, label, np.ones_like(label), rng)
        cells = Cells(label, np.arange(len(label)) // each, rows)
        return numbered(self.num_clients, deal(labels, cells, rng))

    def _hands(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns the labels of each client, as a clients x classes_per_client array."""
        count, each = len(counts), self.classes_per_client
        first = np.arange(self.num_clients)[:, None] % count
        if self.mode == "deterministic" or each == count:
            return (first + np.arange(each)) % count
        if self.mode == "random":
            most = np.minimum(counts, self.num_clients)
            if most.sum() < self.num_clients * each:
                raise InputError(
                    f"The labels of {self.by!r} have too few rows to give {self.num_clients} "
                    f"clients {each} different labels each. Lower num_clients or "
                    "classes_per_client."
                )
            return _random_hands(self.num_clients, each, most, rng)
        most = np.full(count - 1, self.num_clients)
        others = (first + 1 + _random_hands(self.num_clients, each - 1, most, rng)) % count
        return _cover(np.hstack([first, others]), count, rng)


def _random_hands(
    num_clients: int, each: int, most: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Deals `each` distinct labels a client: label c to at most `most[c]`, and if possible to 1."""
    places = num_clients * each
    if places <= len(most):
        return rng.permutation(len(most))[:places].reshape(num_clients, each)
    holders = _holders(num_clients, each, most, rng)
    order = rng.permutation(len(most))
    # A run no longer than the number of clients, laid down column by column, meets none twice.
    hands = np.repeat(order, holders[order]).reshape(each, num_clients).T.copy()
    # Random pairs then trade the labels they do not share: the Curveball algorithm of Strona et al.
    for _ in range(_TRADING_ROUNDS):
        pairs = rng.permutation(num_clients)[: num_clients // 2 * 2]
        pooled = np.sort(hands[pairs].reshape(-1, 2 * each), axis=1)
        keys = rng.random(pooled.shape)
        shared = pooled[:, 1:] == pooled[:, :-1]
        keys[:, :-1][shared], keys[:, 1:][shared] = -1, 2  # One copy for each of the two.
        hands[pairs] = np.take_along_axis(pooled, keys.argsort(axis=1), axis=1).reshape(-1, each)
    return rng.permutation(hands)


def _holders(num_clients: int, each: int, most: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws how many clients would choose each label freely, then brings that within [1, most]."""
    needs = np.arange(each + 1)
    waiting = num_clients * (needs == each)  # Clients, by how many labels they still need.
    holders = np.empty(len(most), np.int64)
    for label in range(len(most)):
        takers = rng.binomial(waiting, np.minimum(needs / (len(most) - label), 1))
        waiting -= takers
        waiting[:-1] += takers[1:]
        holders[label] = takers.sum()
    holders = np.clip(holders, 1, most)
    excess = holders.sum() - num_clients * each
    if excess > 0:
        return holders - rng.multivariate_hypergeometric(holders - 1, excess)
    return holders + rng.multivariate_hypergeometric(most - holders, -excess)


def _cover(hands: np.ndarray, num_labels: int, rng: np.random.Generator) -> np.ndarray:
    """Puts labels that nobody holds in place of repeated ones, leaving the first column alone."""
    flat, num_clients = hands.T.ravel(), len(hands)
    held, first_places = np.unique(flat, return_index=True)
    repeats = np.setdiff1d(np.arange(num_clients, len(flat)), first_places)
    missing = rng.permutation(np.setdiff1d(np.arange(num_labels), held))[: len(repeats)]
    flat[rng.choice(repeats, len(missing), replace=False)] = missing
    return flat.reshape(-1, num_clients).T
