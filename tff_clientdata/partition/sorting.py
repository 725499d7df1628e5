"""Partitions that sort the rows by a column and cut them into pieces."""

import contextlib
import dataclasses
import re
import warnings
from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import group_order
from tff_clientdata.partition import checks
from tff_clientdata.partition.base import Assignment, ByColumn, Columns, numbered
from tff_clientdata.partition.dealing import cut, equal_sizes
from tff_clientdata.partition.labels import encode, encode_column, scalars
from tff_clientdata.partition.sizes import client_sizes

_DATE = re.compile(rb"\d{4}-\d\d-\d\d")


@dataclasses.dataclass(frozen=True)
class Shards(ByColumn):
    """Sorts the rows by label, cuts them into shards, and deals the shards at random.

    The non-IID scheme of McMahan et al., "Communication-Efficient Learning of Deep Networks from
    Decentralized Data" (2017). Rows of one label are in random order. A shard can span labels: for
    an exact number of labels per client, use `Pathological`.

    Attributes:
        num_clients: The number of clients.
        by: The label column.
        shards_per_client: The shards in each client. By default 2, or with `shard_size`, as many
            as there are.
        shard_size: The rows in each shard. By default, shards cover all rows and differ by at most
            one. Without `shards_per_client`, the last shard may be short.
        drop_remainder: Whether to make all shards equal and leave out the rows that are over.
        seed: Fixes the partition; `None` draws one.
    """

    num_clients: int
    by: str
    shards_per_client: int | None = None
    shard_size: int | None = None
    drop_remainder: bool = False

    def _checked(self) -> dict[str, Any]:
        each = arguments.optional_integer("shards_per_client", self.shards_per_client)
        return {
            "shards_per_client": 2 if each is None and self.shard_size is None else each,
            "shard_size": arguments.optional_integer("shard_size", self.shard_size),
        }

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        sizes = self._shard_sizes(num_rows)
        codes = encode_column(columns, self.by).codes
        # An incomplete shard is left out before sorting, or it would come from the last label.
        rows = rng.permutation(num_rows)[: sizes.sum()]
        dealt = self.num_clients * self.shards_per_client if self.shards_per_client else len(sizes)
        owners = cut(rng.permutation(len(sizes)), equal_sizes(dealt, self.num_clients))
        clients = np.full(num_rows, -1)
        clients[rows[group_order(codes[rows])]] = np.repeat(owners, sizes)
        return numbered(self.num_clients, clients)

    def _shard_sizes(self, num_rows: int) -> np.ndarray:
        each, size = self.shards_per_client or 1, self.shard_size
        count = self.num_clients * each
        if size is None:
            checks.enough_rows(num_rows, self.num_clients, each)
            return equal_sizes(num_rows - num_rows % count * self.drop_remainder, count)
        if self.shards_per_client is not None:
            request = f"Dealing {count} shards of shard_size={size}"
            checks.uses_all(request, count * size, num_rows, self.drop_remainder)
        sizes = np.full(num_rows // size, size)
        if num_rows % size and not self.drop_remainder:
            sizes = np.append(sizes, num_rows % size)
        if len(sizes) < self.num_clients:
            raise InputError(
                f"shard_size={size} cuts {num_rows} rows into {len(sizes)} shards, too few for "
                f"num_clients={self.num_clients}. Lower either."
            )
        return sizes


@dataclasses.dataclass(frozen=True)
class Continuous(ByColumn):
    """Sorts the rows by a number, blurred with noise, and cuts them into clients of equal size.

    A row's score is `strictness * z + (1 - strictness) * noise`, where z is its standardised value
    and the noise is standard normal, as in Flower Datasets (Beutel et al., "Flower: A Friendly
    Federated Learning Research Framework", 2020). Client 0 has the lowest scores. Ties are broken
    at random.

    Attributes:
        num_clients: The number of clients.
        by: A column of numbers or times. Text must be ISO 8601, as `from_table` makes of dates.
        strictness: From 0, which is IID, to 1, where each client is a range of values.
        seed: Fixes the partition; `None` draws one.
    """

    num_clients: int
    by: str
    strictness: float = 1.0

    def _checked(self) -> dict[str, Any]:
        return {"strictness": arguments.number("strictness", self.strictness, 0, 1)}

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        sizes = client_sizes(num_rows, self.num_clients)
        what = f"Column {self.by!r}"
        values = scalars(columns[self.by], what)
        if values.dtype.kind in "OSUT":
            values = _parsed(values, what)
        if values.dtype.kind not in "biufmM" or np.isinf(values).any():
            raise InputError(
                f"{what} must hold finite numbers or times, but has infinite or complex ones. "
                "Replace or remove them."
            )
        if self.strictness > 0 and values.min() == values.max():
            raise InputError(f"{what} is {values[0]} in every row. Choose a column that varies.")
        if self.strictness == 1:  # Large integers would lose their last digits as floats.
            rows = rng.permutation(num_rows)
            order = rows[np.argsort(values[rows], kind="stable")]
        else:
            scores = (1 - self.strictness) * rng.standard_normal(num_rows)
            if self.strictness > 0:
                scores += self.strictness * _standardised(values)
            order = np.argsort(scores)
        return numbered(self.num_clients, cut(order, sizes))


def _parsed(texts: np.ndarray, what: str) -> np.ndarray:
    """Returns ISO 8601 text as times."""
    labels = encode(texts, what)
    times = np.full(len(labels.values), "NaT", "datetime64[us]")
    with warnings.catch_warnings(), contextlib.suppress(ValueError, TypeError):
        warnings.simplefilter("ignore")  # NumPy warns as it converts a time zone to UTC.
        for code, text in enumerate(labels.values):
            if _DATE.match(text):  # NumPy also takes "12" and "today".
                times[code] = text.decode()
    if (bad := np.isnat(times)).any():
        raise InputError(
            f"{what} must hold numbers or times, but has the text {labels.name(bad.argmax())}. "
            "Convert it or remove such rows, or for categories use Dirichlet or Shards."
        )
    return times[labels.codes]


def _standardised(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "iumM":  # Exact even where the difference overflows the signed type.
        values = values.astype(np.uint64) - values.min().astype(np.uint64)
    floats = values.astype(np.float64)
    floats /= np.abs(floats).max()  # Keeps the squares finite.
    return (floats - floats.mean()) / floats.std()
