"""Partitions that ignore the labels: equal sizes, or chosen ones."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.partition import checks
from tff_clientdata.partition.base import Assignment, Columns, Seeded, numbered
from tff_clientdata.partition.dealing import equal_sizes, proportional_sizes
from tff_clientdata.partition.draws import log_gammas

_LAWS = ("linear", "square", "exponential", "log-normal", "power-law", "dirichlet")
# The law that each parameter belongs to, and the parameter's range.
_LAW_PARAMETERS = {
    "sigma": ("log-normal", 0.0, 100.0),
    "exponent": ("power-law", 0.0, 100.0),
    "alpha": ("dirichlet", *checks.ALPHA_RANGE),
}


@dataclasses.dataclass(frozen=True)
class IID(Seeded):
    """Deals the rows at random into clients whose sizes differ by at most one.

    The baseline of McMahan et al., "Communication-Efficient Learning of Deep Networks from
    Decentralized Data" (2017).

    Attributes:
        num_clients: The number of clients.
        shuffle: If false, clients are consecutive blocks, which are IID only if the table is.
        seed: Fixes the partition; `None` draws one.
    """

    num_clients: int
    shuffle: bool = True

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        return _deal_sizes(client_sizes(num_rows, self.num_clients), num_rows, self.shuffle, rng)


@dataclasses.dataclass(frozen=True)
class Sizes(Seeded):
    """Deals the rows at random into clients of chosen sizes.

    The "dirichlet" law is the quantity skew of Li et al., "Federated Learning on Non-IID Data
    Silos: An Experimental Study" (2022). Log-normal sizes follow Acar et al., "Federated Learning
    Based on Dynamic Regularization" (2021). With `sigma=2`, they are also what the code of Li et
    al., "Federated Optimization in Heterogeneous Networks" (2020), draws for its "power law".

    Attributes:
        sizes: A number of rows for each client, or a fraction of the rows for each, or a law that
            weighs client i = 1, 2, ...: "linear" (i), "square" (i ** 2), "exponential" (e ** i),
            "power-law" (i ** -exponent), "log-normal" or "dirichlet" (both random), or a function
            of i.
        num_clients: The number of clients; needed with a law.
        sigma: The standard deviation of the log-size, for "log-normal".
        exponent: The exponent for "power-law".
        min_examples: The least size of a client; 0 allows empty clients. A law's smallest
            clients are raised to it; listed sizes below it are refused.
        shuffle: If false, clients are consecutive blocks of the table.
        drop_remainder: Whether listed sizes may leave rows out.
        alpha: The concentration for "dirichlet". Smaller is more skewed.
        seed: Fixes the partition; `None` draws one.
    """

    sizes: Sequence[int] | Sequence[float] | str | Callable[[int], float]
    num_clients: int | None = None
    sigma: float = 1.0
    exponent: float = 1.0
    min_examples: int = 1
    shuffle: bool = True
    drop_remainder: bool = False
    alpha: float = 0.5

    def _checked(self) -> dict[str, Any]:
        sizes, num_clients = self.sizes, self.num_clients
        if isinstance(sizes, str):
            arguments.choice("sizes", sizes, _LAWS)
        elif not callable(sizes):
            sizes = check_listed(sizes)
            num_clients = len(sizes) if num_clients is None else num_clients
        if num_clients is None:
            raise InputError(f"sizes={sizes!r} is a law, so pass num_clients= too.")
        if isinstance(sizes, tuple):
            checks.one_each("sizes", sizes, num_clients, "clients")
        checked: dict[str, Any] = {"sizes": sizes, "num_clients": num_clients}
        for name, (law, low, high) in _LAW_PARAMETERS.items():
            checked[name] = arguments.number(name, getattr(self, name), low, high)
            if checked[name] != getattr(Sizes, name) and sizes != law:
                raise InputError(f"{name} applies only to sizes={law!r}. Leave it out.")
        return checked

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        count = cast(int, self.num_clients)
        checks.enough_rows(num_rows, count, self.min_examples)
        if isinstance(self.sizes, tuple):
            sizes = listed_sizes(self.sizes, num_rows, self.drop_remainder, self.min_examples)
        else:
            sizes = proportional_sizes(num_rows, self._weights(count, rng))
            if (sizes < self.min_examples).any():
                spare = np.maximum(sizes - self.min_examples, 0)
                rest = num_rows - count * self.min_examples
                sizes = self.min_examples + (proportional_sizes(rest, spare) if rest else 0 * spare)
        return _deal_sizes(sizes, num_rows, self.shuffle, rng)

    def _weights(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if callable(self.sizes):
            weights = [self.sizes(i) for i in range(1, count + 1)]
            floats = [
                float(w) if isinstance(w, int) else w for w in weights
            ]  # They may pass int64.
            return arguments.amounts("The results of sizes", floats, 1, "numbers")
        rank = np.arange(1.0, count + 1)
        if self.sizes == "log-normal":
            logs = rng.normal(0, self.sigma, count)
        elif self.sizes == "dirichlet":
            logs = log_gammas(np.full(count, self.alpha), rng)
        elif self.sizes == "exponential":
            logs = rank
        else:
            power = {"linear": 1, "square": 2, "power-law": -self.exponent}[str(self.sizes)]
            logs = power * np.log(rank)
        return np.exp(logs - logs.max())


def check_listed(sizes: Any) -> tuple[Any, ...]:
    """Checks a list of row counts or of fractions."""
    array = arguments.amounts(
        "sizes", sizes, 1, "a list with a count or a fraction for each client"
    )
    if array.dtype.kind == "f" and array.sum() > 1 + 1e-6:
        raise arguments.refusal(
            "sizes", "integer counts, or fractions that sum to at most 1", sizes
        )
    return tuple(array.tolist())


def listed_sizes(
    sizes: Sequence[Any], num_rows: int, drop_remainder: bool, minimum: int = 1
) -> np.ndarray:
    """Returns the row counts that a checked list of counts or fractions asks for."""
    if isinstance(sizes[0], float):
        share = math.fsum(sizes)
        used = num_rows if share > 1 - 1e-6 else round(share * num_rows)
        counts = proportional_sizes(used, np.array(sizes))
    else:
        used, counts = sum(sizes), np.array(sizes)
    checks.uses_all("sizes", used, num_rows, drop_remainder)
    if counts.min() < minimum:
        raise InputError(
            f"sizes gives client {counts.argmin()} {counts.min()} of the {num_rows} rows, but a "
            f"client needs at least {minimum}. Give it more."
        )
    return counts


def client_sizes(num_rows: int, num_clients: int) -> np.ndarray:
    """Returns sizes that are as equal as possible, refusing to leave a client empty."""
    checks.enough_rows(num_rows, num_clients)
    return equal_sizes(num_rows, num_clients)


def _deal_sizes(
    sizes: np.ndarray, num_rows: int, shuffle: bool, rng: np.random.Generator
) -> Assignment:
    owners = np.append(np.arange(len(sizes)), -1).astype(np.int32)  # The last is for rows left out.
    clients = np.repeat(owners, np.append(sizes, num_rows - sizes.sum()))
    if shuffle:
        rng.shuffle(clients)
    return numbered(len(sizes), clients)
