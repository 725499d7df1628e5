"""Facts about clients: an Arrow column for each, with a row for each client and no nulls.

A column holds booleans, numbers, text, bytes, times, or arrays of numbers in one shape. As in an
imported table, a missing number is NaN, and missing text is empty.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import inverse
from tff_clientdata.sources.ids import Ids, IndexedIds
from tff_clientdata.store import Attributes
from tff_clientdata.store.ids import IdIndex, as_text

_ARROW_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)


def taken(attributes: Attributes, positions: np.ndarray | None) -> Attributes:
    """Returns the attributes of these clients, which may repeat, or of all."""
    if positions is None:
        return attributes
    return {name: column.take(positions) for name, column in attributes.items()}


def to_arrays(attributes: Attributes) -> dict[str, np.ndarray]:
    """Returns attributes as new writable arrays, with text as `str`."""
    return {name: to_array(column) for name, column in attributes.items()}


def to_array(column: pa.Array) -> np.ndarray:
    """Returns one attribute as a new writable array."""
    if pa.types.is_fixed_size_list(column.type):
        items = to_array(column.flatten())
        return items.reshape(len(column), column.type.list_size, *items.shape[1:])
    return column.to_numpy(zero_copy_only=False, writable=True)


def find(attributes: Attributes, name: Any, argument: str) -> pa.Array:
    """Returns the attribute that an argument names, which must have one value for a client."""
    if not isinstance(name, str) or name not in attributes:
        raise InputError(
            f"{argument} must name an attribute of the clients, but there is no {name!r} among "
            f"{list(attributes)}. Add it with with_attributes(...) or client_attributes=."
        )
    if pa.types.is_nested(attributes[name].type):
        raise InputError(f"{argument} needs one value for each client, but {name!r} has arrays.")
    return attributes[name]


def levels(column: pa.Array, ids: Ids, argument: str) -> tuple[np.ndarray, Ids]:
    """Returns each client's position among the distinct values, and those as sorted text."""
    if pa.types.is_floating(column.type):
        column = pc.add(column.cast(pa.float64()), 0.0)  # Arrow would tell -0.0 from 0.0.
        if (row := pc.index(pc.is_nan(column), True).as_py()) >= 0:
            raise InputError(
                f"The value of {argument}= is missing (NaN) for the client {ids.at(row)!r}. Fill "
                "it in with with_attributes, or leave such clients out with filter_clients."
            )
    encoded = column.dictionary_encode()
    text = as_text(encoded.dictionary)
    order = pc.sort_indices(text).to_numpy().astype(np.int64)
    return inverse(order)[encoded.indices.to_numpy()], IndexedIds(IdIndex.build(text.take(order)))


def column_of(name: str, values: Any, ids: Ids) -> pa.Array:
    """Returns the column for a user's values: a sequence in the clients' order, or them by id."""
    what = f"The attribute {name!r}"
    if (places := label_places(getattr(values, "index", None), ids, what)) is not None:
        return settled(name, values.tolist()).take(places)
    if isinstance(values, Mapping):
        places = _places(list(values), ids, what)
        return settled(name, list(values.values())).take(places)
    if isinstance(values, str | bytes | set) or not hasattr(values, "__len__"):
        raise arguments.refusal(what, "a sequence with a value for each client, or a dict", values)
    if len(values) != len(ids):
        raise InputError(f"{what} has {len(values):,} values, but there are {len(ids):,} clients.")
    return settled(name, values)


def label_places(index: Any, ids: Ids, what: str) -> np.ndarray | None:
    """Returns where each client is in a pandas index of ids, whose order need not be the clients'.

    It returns `None` for anything else, and for the index that pandas makes up by counting.
    """
    if not hasattr(index, "is_unique") or not (index.name or type(index).__name__ != "RangeIndex"):
        return None
    if not index.is_unique:
        raise InputError(f"{what} is labelled with a client id more than once.")
    return _places(index.tolist(), ids, what)


def _places(labels: list[Any], ids: Ids, what: str) -> np.ndarray:
    places = pc.index_in(ids.text(), value_set=as_text(labels))
    if places.null_count:
        absent = ids.at(pc.index(places.is_null(), True).as_py())
        raise InputError(f"{what} has no value for the client {absent!r}: give one for each.")
    return places.to_numpy()


def settled(name: str, values: Any) -> pa.Array:
    """Returns values as an attribute's column, which shares no memory with a user's array."""
    try:
        return _settled(values)
    except _ARROW_ERRORS as error:
        raise InputError(
            f"The attribute {name!r} must be numbers, text or times of one type, or arrays of "
            f"numbers in one shape ({error})."
        ) from error


def _settled(values: Any) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if not isinstance(values, pa.Array):
        array = np.array(values, None if hasattr(values, "__array__") else object)
        if array.ndim > 1:
            items = _settled(array.reshape(-1, *array.shape[2:]))
            return pa.FixedSizeListArray.from_arrays(items, array.shape[1])
        if np.ma.is_masked(values):
            array = np.array(values.tolist(), object)  # What is masked becomes None.
        values = pa.array(array, from_pandas=array.dtype.hasobject)
        if pa.types.is_binary(values.type) and any(isinstance(own, str) for own in array):
            raise TypeError("it mixes text and bytes")
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    kind = values.type
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return values.cast(pa.large_string()).fill_null("")
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return values.cast(pa.large_binary()).fill_null(b"")
    if pa.types.is_fixed_size_list(kind) and not values.null_count:
        return pa.FixedSizeListArray.from_arrays(_settled(values.flatten()), kind.list_size)
    if _is_number(kind) or pa.types.is_null(kind):
        if values.null_count:
            values = values if pa.types.is_floating(kind) else values.cast(pa.float64())
            return values.fill_null(np.nan)
        return values
    if (pa.types.is_timestamp(kind) or pa.types.is_date(kind)) and not values.null_count:
        return values
    raise TypeError(f"it is {kind}, with {values.null_count} missing")


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def first_of_each(values: pa.Array, owners: np.ndarray, count: int) -> pa.Array:
    """Returns the first value of each of `count` clients, given each value's; null for none."""
    rows = np.full(count, len(values))
    np.minimum.at(rows, owners, np.arange(len(values)))
    return values.take(pa.array(rows, mask=rows == len(values)))


def first_difference(ours: pa.Array, theirs: pa.Array) -> int | None:
    """Returns the first row at which two columns differ, if any. NaN is equal to NaN."""
    if ours is theirs or ours.equals(theirs):
        return None
    left, right = to_array(ours), to_array(theirs)
    if left.shape != right.shape or _is_number(ours.type) != _is_number(theirs.type):
        return 0
    differs = (left != right) & ((left == left) | (right == right))
    rows = np.flatnonzero(differs.reshape(len(left), -1).any(axis=1))
    return rows.item(0) if len(rows) else None


def united(parts: Sequence[Attributes], ids: Ids) -> Attributes:
    """Returns the attributes of several sources with the same clients, which must agree."""
    found: dict[str, pa.Array] = {}
    for part in parts:
        for name, column in part.items():
            if (row := first_difference(found.setdefault(name, column), column)) is not None:
                raise conflict(name, ids.at(row), found[name][row], column[row])
    return found


def conflict(name: str, client_id: Any, one: pa.Scalar, other: pa.Scalar) -> InputError:
    """Returns the error for parts that say different things of one client."""
    return InputError(
        f"The parts disagree on the attribute {name!r} of client {client_id!r}: {one.as_py()!r} "
        f"and {other.as_py()!r}. Remove it from one with with_attributes({{{name!r}: None}})."
    )


def chained(parts: Sequence[Attributes], counts: Sequence[int]) -> Attributes:
    """Returns the attributes of each part's clients in turn, missing where a part lacks one."""
    found = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        tables = [
            pa.table({name: part[name] if name in part else pa.nulls(count)})
            for part, count in zip(parts, counts, strict=True)
        ]
        try:
            found[name] = _settled(pa.concat_tables(tables, promote_options="permissive")[name])
        except _ARROW_ERRORS as error:
            raise InputError(
                f"The parts' attributes {name!r} cannot be joined ({error}). Give them one type, "
                f"or remove them with with_attributes({{{name!r}: None}})."
            ) from error
    return found
