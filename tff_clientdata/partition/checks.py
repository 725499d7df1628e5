"""Checks of a partitioner's arguments. Each returns the argument as a plain, immutable value."""

import math
import numbers
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np

from tff_clientdata.errors import InputError

MAX_CLIENTS = 100_000_000
"""Clients in one partition."""

ALPHA_RANGE = (1e-100, 1e100)
"""Concentrations whose draws stay finite in float64."""


def refusal(name: str, wanted: str, value: Any) -> InputError:
    """Returns the error for an argument that is not what it must be."""
    return InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")


def integer(name: str, value: Any, minimum: int = 1, maximum: int = 2**62) -> int:
    """Checks a whole number."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise refusal(name, f"an integer of at least {minimum}", value)
    if value > maximum:
        raise refusal(name, f"at most {maximum:,}", value)
    return int(value)


def optional_integer(name: str, value: Any) -> int | None:
    """Checks a positive whole number that may be absent."""
    return None if value is None else integer(name, value)


def num_clients(value: Any) -> int:
    """Checks a number of clients."""
    return integer("num_clients", value, maximum=MAX_CLIENTS)


def number(name: str, value: Any, low: float, high: float) -> float:
    """Checks a real number in `[low, high]`."""
    real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not real or not low <= float(value) <= high:
        raise refusal(name, f"a number from {low:g} to {high:g}", value)
    return float(value)


def flag(name: str, value: Any) -> bool:
    """Checks a boolean, so that text such as "false" does not count as true."""
    if not isinstance(value, bool | np.bool_):
        raise refusal(name, "True or False", value)
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """Checks one of a few words."""
    if not isinstance(value, str) or value not in options:
        raise refusal(name, f"one of {', '.join(map(repr, options))}", value)
    return value


def column_name(name: str, value: Any) -> str:
    """Checks the name of a column."""
    if not isinstance(value, str):
        raise refusal(name, "the name of a column", value)
    return value


def amounts(name: str, value: Any, ndim: int, wanted: str) -> np.ndarray:
    """Checks a non-empty array of finite, non-negative numbers, not all zero."""
    try:
        array = np.asarray(value)
    except ValueError:  # Rows of unequal length.
        raise refusal(name, wanted, value) from None
    if array.ndim != ndim or array.dtype.kind not in "iuf":
        raise refusal(name, wanted, value)
    if not (array >= 0).all() or not 0 < array.sum(dtype=float) < math.inf:
        raise refusal(name, f"{wanted} (finite, none negative, not all zero)", value)
    return array


def concentration(name: str, value: Any) -> float | tuple[float, ...]:
    """Checks a Dirichlet parameter: one positive number, or a sequence of them."""
    if isinstance(value, list | tuple | range) or np.ndim(value):
        return tuple(number(name, item, *ALPHA_RANGE) for item in value)
    return number(name, value, *ALPHA_RANGE)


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
