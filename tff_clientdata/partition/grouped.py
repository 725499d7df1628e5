"""Clients made of whole groups of rows."""

import dataclasses
from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.partition.base import Assignment, ByColumn, Columns, numbered
from tff_clientdata.partition.dealing import cut, equal_sizes
from tff_clientdata.partition.labels import encode_column

_REMAINDERS = ("smaller", "bigger", "drop", "strict")
_ORDERS = ("random", "sorted", "first-seen")


@dataclasses.dataclass(frozen=True)
class Grouped(ByColumn):
    """Merges natural ids, such as users, into larger clients, never splitting one.

    Makes a cross-silo federation out of a cross-device one, as in Flower Datasets (Beutel et al.,
    "Flower: A Friendly Federated Learning Research Framework", 2020).

    Attributes:
        by: The column of natural ids.
        group_size: The ids in each client.
        num_clients: Instead of `group_size`: the number of clients, which then hold numbers of ids
            that differ by at most one.
        remainder: Where the ids go that `group_size` leaves over: "smaller" (a last, smaller
            client), "bigger" (spread over the first clients), "drop" (left out) or "strict" (an
            error).
        order: Which ids go together: "random", or neighbours in "sorted" or "first-seen" order.
        seed: Fixes the "random" order; `None` draws one.
    """

    by: str
    group_size: int | None = None
    num_clients: int | None = None
    remainder: str = "smaller"
    order: str = "random"

    def _checked(self) -> dict[str, Any]:
        if (self.group_size is None) == (self.num_clients is None):
            raise InputError(
                f"Pass exactly one of group_size and num_clients, not {self.group_size!r} and "
                f"{self.num_clients!r}."
            )
        if self.group_size is None and self.remainder != "smaller":
            raise InputError("remainder applies only with group_size. Leave it out.")
        return {
            "group_size": arguments.optional_integer("group_size", self.group_size),
            "remainder": arguments.choice("remainder", self.remainder, _REMAINDERS),
            "order": arguments.choice("order", self.order, _ORDERS),
        }

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        ids = encode_column(columns, self.by)
        count = len(ids.counts)
        sizes = self._ids_per_client(count)
        if self.order == "first-seen":
            order = np.argsort(np.unique(ids.codes, return_index=True)[1])
        else:
            order = rng.permutation(count) if self.order == "random" else np.arange(count)
        return numbered(len(sizes), cut(order, sizes)[ids.codes])

    def _ids_per_client(self, count: int) -> np.ndarray:
        size = self.group_size or 1
        whole, over = divmod(count, size)
        if whole < (self.num_clients or 1):
            name = "group_size" if self.num_clients is None else "num_clients"
            raise InputError(
                f"{name} is {getattr(self, name)}, but {self.by!r} has only {count} ids. Lower it."
            )
        if self.num_clients or self.remainder == "bigger":
            return equal_sizes(count, self.num_clients or whole)
        if over and self.remainder == "strict":
            raise InputError(
                f"group_size={size} leaves {over} of the {count} ids in {self.by!r} over. Choose "
                "a size that divides them, or another remainder."
            )
        sizes = np.full(whole, size)
        return np.append(sizes, over) if over and self.remainder == "smaller" else sizes
