"""A column of labels as dense integer codes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tff_clientdata.base.errors import InputError

# Half-star ratings and grades are classes with fractions, but no such scale has more steps.
_MAX_FRACTIONAL_CLASSES = 32
# In a table with so few labels, any of them may have a single row by chance.
_FEW_LABELS = 50


class Labels(NamedTuple):
    """A column's distinct values in sorted order, each row's position in them, and their counts."""

    values: np.ndarray
    codes: np.ndarray
    counts: np.ndarray

    def name(self, code: int | np.integer) -> str:
        """Returns a label as an error message shows it."""
        value = self.values[code]
        return repr(value.decode(errors="replace")) if isinstance(value, bytes) else str(value)


def masked(column: np.ndarray, has_class_names: bool) -> np.ndarray:
    """Masks what a store holds for a missing label: empty text, or a class number below 0."""
    if has_class_names and column.dtype.kind == "i":
        return np.ma.masked_array(column, column < 0)
    is_text = isinstance(column, np.ndarray) and isinstance(next(column.flat, 0), str | bytes)
    return np.ma.masked_array(column, ~column.astype(bool)) if is_text else column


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


def encode_classes(columns: Mapping[str, np.ndarray], name: str) -> Labels:
    """Encodes `columns[name]`, refusing measurements and ids: they give no label skew."""
    labels = encode_column(columns, name)
    count, num_rows = len(labels.values), len(labels.codes)
    mostly_single = 2 * np.count_nonzero(labels.counts == 1) > num_rows
    values = np.array(labels.values.tolist()) if type(labels.values[0]) is float else labels.values
    if values.dtype.kind == "f" and (values != np.floor(values)).any():
        refused = mostly_single or count > _MAX_FRACTIONAL_CLASSES
    else:
        refused = mostly_single and count > _FEW_LABELS
    if refused:
        raise InputError(
            f"Column {name!r} has {count:,} different values in {num_rows:,} rows, such as "
            f"{labels.name(count // 2)}, so it holds measurements or ids and not classes. Dealing "
            "out its values would give IID clients. For skew in a number or a time, use "
            f"partition.Continuous(num_clients, by={name!r}), or put the values into bins first. "
            "For ids, use Grouped."
        )
    return labels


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
        f"{what} has a missing value (NaN, null, empty text or the category -1) in row {row}, "
        "counting from 0. Fill in or remove such rows first."
    )
