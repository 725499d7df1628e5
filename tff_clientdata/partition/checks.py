"""Checks of a partitioner's arguments. Each returns the argument as a plain, immutable value."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import arguments, limits
from tff_clientdata.base.errors import InputError

ALPHA_RANGE = (1e-100, 1e100)
"""Concentrations whose draws stay finite in float64."""

SHARED: dict[str, Callable[[str, Any], Any]] = {
    "num_clients": functools.partial(arguments.integer, maximum=limits.MAX_CLIENTS),
    "min_examples": functools.partial(arguments.integer, minimum=0),
    "drop_remainder": arguments.flag,
    "shuffle": arguments.flag,
}
"""The checks of parameters that mean the same in every partitioner."""


def column_name(name: str, value: Any) -> str:
    """Checks the name of a column."""
    if not isinstance(value, str):
        raise arguments.refusal(name, "the name of a column", value)
    return value


def client_ids(what: str, keys: Iterable[Any]) -> tuple[str, ...]:
    """Returns each key's own text, which is its client's id."""
    ids = tuple(_client_id(what, key) for key in keys)
    distinct(what, ids)
    return ids


def _client_id(what: str, key: Any) -> str:
    if isinstance(key, str | int | np.integer | np.bool_):
        return str(key)
    if isinstance(key, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return key.decode()
    raise InputError(
        f"{what} has the key {key!r}, but keys must be integers or UTF-8 text. Convert them, for "
        "example with .astype(int) or .astype(str)."
    )


def distinct(what: str, values: Sequence[Any]) -> None:
    """Checks that no value stands twice."""
    if len(set(values)) < len(values):
        twice = collections.Counter(values).most_common(1)[0][0]
        raise InputError(f"{what} has {twice!r} more than once. List it once.")


def concentration(name: str, value: Any) -> float | tuple[float, ...]:
    """Checks a Dirichlet parameter: one positive number, or a sequence of them."""
    if isinstance(value, list | tuple | range) or np.ndim(value):
        return tuple(arguments.number(name, item, *ALPHA_RANGE) for item in value)
    return arguments.number(name, value, *ALPHA_RANGE)


def one_each(name: str, value: Any, count: int, unit: str) -> np.ndarray:
    """Returns a number or a tuple as an array with one value for each of `count` units."""
    if isinstance(value, tuple) and len(value) != count:
        raise InputError(
            f"{name} has {len(value)} values, but there are {count} {unit}. Pass one for each."
        )
    return np.broadcast_to(value, count)


def enough_rows(num_rows: int, clients: int, each: int = 1) -> None:
    """Checks that every client can have `each` rows."""
    if clients * each > num_rows:
        raise InputError(
            f"num_clients={clients} with at least {each} example{'s' * (each != 1)} each needs "
            f"{clients * each} rows, but there are only {num_rows}. Ask for fewer clients"
            f"{' or fewer examples each' * (each > 1)}."
        )


def uses_all(what: str, used: int, num_rows: int, drop_remainder: bool) -> None:
    """Checks that `used` rows exist, and that the user agreed to leave out any others."""
    if used > num_rows:
        raise InputError(f"{what} needs {used} rows, but there are only {num_rows}. Ask for fewer.")
    if used < num_rows and not drop_remainder:
        raise InputError(
            f"{what} uses only {used} of the {num_rows} rows. Cover them all, or pass "
            "drop_remainder=True to leave the others out."
        )
