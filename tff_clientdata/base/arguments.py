"""Checks of arguments. Each returns the argument as a plain value, or raises `InputError`."""

import math
import numbers
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np

from tff_clientdata.base.errors import InputError

_INTEGERS = (int, np.integer)


def refusal(name: str, wanted: str, value: Any) -> InputError:
    """Returns the error for an argument that is not what it must be."""
    return InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")


def integer(name: str, value: Any, minimum: int = 1, maximum: int = 2**62) -> int:
    """Checks a whole number."""
    if isinstance(value, bool) or not isinstance(value, _INTEGERS) or value < minimum:
        raise refusal(name, f"an integer of at least {minimum}", value)
    if value > maximum:
        raise refusal(name, f"at most {maximum:,}", value)
    return int(value)


def optional_integer(name: str, value: Any) -> int | None:
    """Checks a positive whole number that may be absent."""
    return None if value is None else integer(name, value)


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
