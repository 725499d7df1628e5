"""A column of labels as dense integer codes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tff_clientdata.base.errors import InputError


class Labels(NamedTuple):
    """A column's distinct values in sorted order, each row's position in them, and their counts."""

    values: np.ndarray
    codes: np.ndarray
    counts: np.ndarray

    def name(self, code: int | np.integer) -> str:
        """Returns a label as an error message shows it."""
        value = self.values[code]
        return repr(value.decode(errors="replace")) if isinstance(value, bytes) else str(value)


def scalars(column: np.ndarray, what: str) -> np.ndarray:
    """Returns a column as a 1-D array with no NaN, NaT or masked value; `what` names it."""
    if column.shape[1:] not in ((), (1,)):
        raise InputError(
            f"{what} has shape {column.shape}, but one value per row is needed. "
            "For one-hot labels, use their argmax."
        )
    array = np.asarray(column).reshape(-1)
    if array.dtype == object and isinstance(array[0], np.ndarray):
        raise InputError(f"{what} has a list in each row, but one value is needed. Do not batch.")
    if np.ma.is_masked(column):
        raise _missing(what, np.ma.getmaskarray(column).argmax())
    if array.dtype.kind in "fmM" and (missing := np.isnan(array)).any():
        raise _missing(what, missing.argmax())
    return array


def encode_column(columns: Mapping[str, np.ndarray], name: str) -> Labels:
    """Encodes `columns[name]`."""
    return encode(columns[name], f"Column {name!r}")


def encode(column: np.ndarray, what: str) -> Labels:
    """Encodes numbers, booleans, dates or text. Text comes back as UTF-8 bytes."""
    array = scalars(column, what)
    if array.dtype.kind in "OSUT":
        values, codes = _encode_objects(array.tolist(), what)
    elif np.can_cast(array.dtype, np.int64) and int(array.max()) - int(array.min()) <= len(array):
        return _encode_small_range(array)
    else:
        values, codes = np.unique(array, return_inverse=True)
    return Labels(values, codes, np.bincount(codes))


def _encode_small_range(array: np.ndarray) -> Labels:
    low = int(array.min())
    offsets = np.subtract(array, low, dtype=np.int64)
    counts = np.bincount(offsets)
    present = np.flatnonzero(counts)
    codes = offsets if len(present) == len(counts) else (np.cumsum(counts > 0) - 1)[offsets]
    return Labels((present + low).astype(array.dtype), codes, counts[present])


def _encode_objects(items: list[Any], what: str) -> tuple[np.ndarray, np.ndarray]:
    """Hashes every row, and converts and sorts only the distinct values."""
    try:
        distinct = dict.fromkeys(items)
        keys = [item.encode() if isinstance(item, str) else item for item in distinct]
        for key in keys:
            if key is None or key != key:
                raise _missing(what, items.index(key))
        values = sorted(set(keys))
    except TypeError as error:
        raise InputError(
            f"{what} must hold one number or one text per row, all of one kind: {error}."
        ) from None
    position = {value: code for code, value in enumerate(values)}
    code_of = {item: position[key] for item, key in zip(distinct, keys, strict=True)}
    codes = np.fromiter(map(code_of.__getitem__, items), np.int64, len(items))
    return np.fromiter(values, object, len(values)), codes


def _missing(what: str, row: int | np.integer) -> InputError:
    return InputError(
        f"{what} has a missing value (NaN or null) in row {row}, counting from 0. "
        "Fill in or remove such rows first."
    )
