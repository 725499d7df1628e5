"""What a partitioner is, and what the built-in ones share."""

import abc
import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tff_clientdata.base import arguments, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import inverse
from tff_clientdata.partition import checks

Columns = Mapping[str, np.ndarray]

# A store's manifest holds the description, and opening it must not cost a number per client.
_MAX_DESCRIBED_VALUES = 10_000


class Assignment(NamedTuple):
    """The client of every row.

    Attributes:
        client_ids: The ids, sorted as text.
        clients: For each row, a position in `client_ids`, or -1 if the row is left out.
    """

    client_ids: list[str]
    clients: np.ndarray


class Partitioner(abc.ABC):
    """Assigns the rows of a table to clients."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the features that `assign` reads."""
        return ()

    @property
    def row_order(self) -> np.ndarray | None:
        """The rows that are kept, in the order that their clients hold them.

        By default it is `None`, and a client's rows keep the table's order.
        """
        return None

    @property
    def class_names(self) -> Mapping[str, tuple[str, ...]]:
        """What it takes the integers in some of those features to stand for, if it assumes that."""
        return {}

    @abc.abstractmethod
    def assign(self, num_rows: int, columns: Columns) -> Assignment:
        """Returns the client of every row; the same arguments give the same result.

        Args:
            num_rows: The number of rows in the table.
            columns: An array of `num_rows` values for each name in `self.columns`.

        Raises:
            InputError: If the request cannot be met with these rows.
        """

    def describe(self) -> dict[str, Any]:
        """Returns the `name`, `parameters` and `seed` that a store records, as JSON values."""
        return {"name": type(self).__name__, "parameters": {}, "seed": None}


@dataclasses.dataclass(frozen=True)
class Seeded(Partitioner):
    """A partitioner whose fields are its parameters. `seed=None` is replaced by fresh entropy."""

    seed: seeds.Seed = dataclasses.field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            name, value = field.name, getattr(self, field.name)
            if name in checks.SHARED and not (value is None and field.default is None):
                object.__setattr__(self, name, checks.SHARED[name](name, value))
        for name, value in {"seed": seeds.check_seed(self.seed), **self._checked()}.items():
            object.__setattr__(self, name, value)

    def _checked(self) -> dict[str, Any]:
        """Checks the parameters that `checks.SHARED` lacks, and returns them as plain values."""
        return {}

    @abc.abstractmethod
    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        """Does the work of `assign`, on columns known to be present and of the right length."""

    def assign(self, num_rows: int, columns: Columns) -> Assignment:
        num_rows = arguments.integer("num_rows", num_rows, minimum=0)
        if num_rows == 0:
            raise InputError("There are no rows to partition. Pass a table with at least one row.")
        arrays = {}
        for name in self.columns:
            if name not in columns:
                raise InputError(
                    f"{type(self).__name__} reads the column {name!r}, which is not among "
                    f"{list(columns)}. Name one of those."
                )
            array = arrays[name] = np.asanyarray(columns[name])
            if array.shape[:1] != (num_rows,):
                raise InputError(
                    f"Column {name!r} has shape {array.shape}, but there are {num_rows} rows. "
                    "Pass one value for each row."
                )
        rng = seeds.generator(seeds.check_seed(self.seed), "partition")
        return self._assign(num_rows, arrays, rng)

    def describe(self) -> dict[str, Any]:
        parameters = {f.name: as_json(getattr(self, f.name)) for f in dataclasses.fields(self)}
        seed = parameters.pop("seed")
        return {"name": type(self).__name__, "parameters": parameters, "seed": seed}


class ByColumn(Seeded):
    """A partitioner that reads the one column named by its field `by`."""

    by: str

    def __post_init__(self) -> None:
        checks.column_name("by", self.by)
        super().__post_init__()

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.by,)


def numbered(num_clients: int, clients: np.ndarray) -> Assignment:
    """Names the clients 0, 1, ..., padded with zeros so that text order is numeric order."""
    width = len(str(num_clients - 1))
    ids = [str(i).zfill(width) for i in range(num_clients)]
    return Assignment(ids, clients.astype(np.int32, copy=False))


def named(client_ids: Sequence[str], clients: np.ndarray) -> Assignment:
    """Gives the clients these distinct ids, which may come in any order."""
    order = sorted(range(len(client_ids)), key=client_ids.__getitem__)
    positions = np.append(inverse(np.array(order)), -1)  # The last is for rows left out.
    return Assignment([client_ids[i] for i in order], positions.astype(np.int32)[clients])


def as_json(value: Any) -> Any:
    """Returns a parameter as a description holds it: a long list by its hash."""
    if isinstance(value, tuple | np.ndarray):
        array = np.asarray(value)
        if array.size <= _MAX_DESCRIBED_VALUES:
            return array.tolist()
        is_text = array.dtype.kind == "U"
        digest = hashlib.sha256(json.dumps(value).encode() if is_text else array.astype("<f8").data)
        size = f"{' x '.join(map(str, array.shape))} {'texts' if is_text else 'numbers'}"
        return f"{size}, SHA-256 {digest.hexdigest()}"
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return value
