"""What a step's function returns, as columns: arrays, tensors or lists, ragged ones too."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import lazy, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.ingest.tables.chunk import check_depth
from tff_clientdata.pipelines.inputs import Batch, Reader, Unread
from tff_clientdata.sources.source import Rows
from tff_clientdata.store import Feature, RaggedValue, SparseValue
from tff_clientdata.store.decode import ColumnReader
from tff_clientdata.store.feature import DTYPES
from tff_clientdata.store.values import objects

# Importing it imports pandas, which would double the time that a worker takes to start.
_arrays = lazy.module("tff_clientdata.ingest.tables.arrays")

_PLAIN = (np.ndarray, list, Unread)
_NUMBERS = (int, float, complex, np.number)
_OFFSETS = Feature("int64")


class Column(NamedTuple):
    """Some rows of one feature, in the store's layout.

    Attributes:
        feature: What they are.
        array: The rows.
        is_blank: Whether they hold no value, like `[[], []]`, so that their dtype says nothing.
    """

    feature: Feature
    array: pa.Array
    is_blank: bool = False


def by_path(result: Any, path: nested.Path = ()) -> dict[nested.Path, Any]:
    """Returns the features of a function's result, each an array, a list or `Unread`."""
    if not isinstance(result, dict | Mapping) and not _is_frame(result):
        raise InputError(
            "The function must return a dict from names to a value for each example, not "
            f"{type(result).__name__}."
        )
    found = {}
    for key, values in dict.items(result) if type(result) is Batch else result.items():
        own = (*path, key)
        if type(values) in _PLAIN:
            found[own] = values
        elif isinstance(values, Mapping) or _is_frame(values):
            check_depth(str(own[0]), len(own))
            found.update(by_path(values, own))
        else:
            found[own] = plain(values)
    return found


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "items")


def plain(values: Any) -> Any:
    """Returns a tensor or a series as an array, and any other sequence as a list."""
    if isinstance(values, tuple | range):
        return list(values)
    if hasattr(values, "nested_row_splits"):  # A tf.RaggedTensor.
        return values.numpy() if values.ragged_rank == 1 else values.to_list()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.to_numpy(zero_copy_only=False)
    if np.ma.is_masked(values):
        raise InputError("A result has masked values. Replace them, with its method `filled`.")
    if hasattr(values, "detach"):  # PyTorch converts no tensor that has a gradient or is on a GPU.
        values = values.detach().cpu()
    return np.asarray(values) if hasattr(values, "__array__") else values


def num_rows(path: nested.Path, values: Any) -> int:
    """Returns how many examples one of the features of `by_path` has."""
    if type(values) is list or getattr(values, "shape", None):
        return len(values)
    shown = "a single value" if np.isscalar(values) or hasattr(values, "ndim") else type(values)
    raise InputError(
        f"The feature {nested.path_name(path)!r} must be an array or a list, with an entry for "
        f"each example, but is {shown}. For one example, write [value]."
    )


def weight(values: Any) -> int:
    """Returns about how many bytes some values take, judging long lists by a few of their items."""
    if type(values) is np.ndarray and not values.dtype.hasobject:
        return values.nbytes
    if isinstance(values, list | tuple | np.ndarray):
        sample = values[:: len(values) // 3 + 1]
        return len(values) * sum(map(weight, sample)) // (len(sample) or 1)
    return 32 + (len(values) if isinstance(values, str | bytes) else getattr(values, "nbytes", 0))


def encoded(
    reader: Reader, name: Any, positions: np.ndarray, rows: Rows | None = None
) -> dict[nested.Path, Column]:
    """Returns rows of one of the source's features as they are stored, by their path within it."""
    gatherer = reader.gatherer(name)
    batch = gatherer.batch(reader.find(name, positions, rows))
    pairs = zip(nested.items(gatherer.element), batch.columns, strict=True)
    return {path: Column(feature, array) for (path, feature), array in pairs}


def with_meaning(
    reader: Reader, path: nested.Path, new: Column, positions: np.ndarray, rows: Rows | None = None
) -> Column:
    """Keeps what is known of a feature that a function returned under the same name.

    A field of a list of structs stays one. Class names stay if the values are unchanged.
    """
    before = dict(nested.items(reader.features.get(path[0]))).get(path[1:])
    if before is not None and before.struct_axes:
        feature = dataclasses.replace(new.feature, struct_axes=before.struct_axes)
        return new._replace(feature=feature)
    if getattr(reader.features.get(path[0]), "class_names", None):
        old = encoded(reader, path[0], positions, rows)[()]
        if old.array.equals(new.array):
            return old
    return new


def column(name: str, values: np.ndarray | list[Any]) -> Column:
    """Returns examples as a column. Arrays keep their dtype, and Python numbers get NumPy's."""
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OSUT":
        return _dense(name, [], values)
    # Only an array of objects is known to be ragged, even where its rows happen to be alike.
    is_ragged = isinstance(values, np.ndarray) and values.dtype.hasobject
    shape = values.shape if isinstance(values, np.ndarray) else (len(values),)
    items = values.reshape(-1).tolist() if isinstance(values, np.ndarray) else values
    levels = [np.full(math.prod(shape[:axis]), shape[axis]) for axis in range(1, len(shape))]
    varying = len(levels) if is_ragged else None
    while items:
        check_depth(name, len(levels))
        types = set(map(type, items))
        if types in ({RaggedValue}, {SparseValue}) and not levels:
            ready = _arrays.column(name, items)
            return _of_objects(ready.feature, items, ready.array)
        if not all(map(_is_sequence, types)):
            return _dense(name, levels, _single_values(name, items, types), varying)
        if not types <= {list, tuple}:
            items = [own.to_list() if type(own) is RaggedValue else plain(own) for own in items]
            if not all(type(own) is list or own.ndim for own in items):  # Tensors of one number.
                items = [own if type(own) is list else own[()] for own in items]
                break
            if all(type(own) is not list and own.dtype.kind not in "OSUT" for own in items):
                filled = [own for own in items if len(own)] or items[:1]
                if len(inner := {own.shape[1:] for own in filled}) == 1 and all(*inner):
                    return _dense(name, [*levels, _lengths(items)], _joined(name, filled), varying)
                if not levels:
                    return _of_shapes(name, items)
        levels.append(_lengths(items))
        items = list(itertools.chain.from_iterable(items))
    return _dense(name, levels, _single_values(name, items, set(map(type, items))), varying)


def _is_sequence(kind: type) -> bool:
    is_array = hasattr(kind, "__array__") and not issubclass(kind, np.generic)
    return is_array or issubclass(kind, list | tuple | range | RaggedValue)


def _lengths(items: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64, len(items))


def _common_dtype(name: str, parts: list[np.ndarray]) -> np.dtype:
    dtypes = {own.dtype for own in parts if own.size} or {parts[0].dtype}
    if len(dtypes) > 1 and any(dtype.kind not in "iuf" for dtype in dtypes):
        raise _mixed(name, map(str, dtypes))
    return np.result_type(*dtypes)


def _joined(name: str, parts: list[np.ndarray]) -> np.ndarray:
    dtype = _common_dtype(name, parts)
    for part in parts if dtype.kind == "f" else ():
        if part.dtype.kind in "iu" and part.size:
            _check_exact(name, int(part.min()), int(part.max()))
    return np.concatenate(parts, dtype=dtype, casting="unsafe")


def _check_exact(name: str, *integers: int) -> None:
    if abs(largest := max(integers, key=abs)) > 2**53:
        raise InputError(
            f"The feature {name!r} fits no integer dtype, and as a float its value {largest} "
            "would round. Give it one dtype."
        )


def _mixed(name: str, kinds: Any) -> InputError:
    return InputError(
        f"The feature {name!r} holds {', '.join(sorted(kinds))}, which make no tensor. Return all "
        "numbers, all booleans, all text or all bytes, with NaN or '' for what is missing."
    )


def _single_values(name: str, items: list[Any], types: set[type]) -> np.ndarray:
    if types == {int}:  # Such as token ids. This is twice as fast as letting NumPy find the dtype.
        with contextlib.suppress(OverflowError):
            return np.fromiter(items, np.int64, len(items))
    if types and any(all(issubclass(own, kind) for own in types) for kind in (str, bytes)):
        return objects(items)
    are_flags = types <= {bool, np.bool_}
    if not are_flags and (bool in types or not all(issubclass(own, _NUMBERS) for own in types)):
        raise _mixed(name, (own.__name__ for own in types))
    array = np.array(items)
    if array.dtype.kind in "fO" and any(issubclass(own, int | np.integer) for own in types):
        _check_exact(name, *(int(own) for own in items if isinstance(own, int | np.integer)))
    return array


def _dense(
    name: str, levels: list[np.ndarray], flat: np.ndarray, varying: int | None = None
) -> Column:
    """Returns items, which `levels` of lengths group into examples, outermost first.

    The level numbered `varying`, if there is one, counts as ragged whatever its lengths.
    """
    sizes = [
        None if level == varying or own.min() != own.max() else own.item(0)
        for level, own in enumerate(own if len(own) else np.zeros(1, int) for own in levels)
    ]
    while sizes and (size := sizes[-1]) is not None and (size or None not in sizes):
        flat = flat.reshape(len(levels[len(sizes) - 1]), size, *flat.shape[1:])
        sizes.pop()
    rank = max(0, len(sizes) - 1)
    shape = (None,) * len(sizes) + flat.shape[1:]
    feature = _feature(name, flat.dtype, shape, "ragged" if rank else "dense", rank)
    if flat.dtype.hasobject and flat.size and isinstance(flat.flat[0], str):
        feature = feature.as_text
    array = _items(name, Feature(feature.dtype, flat.shape[1:], text=feature.text), flat)
    for lengths in reversed(levels[: len(sizes)]):
        array = pa.LargeListArray.from_arrays(_items(name, _OFFSETS, offsets_of(lengths)), array)
    if rank:
        batch = pa.record_batch({name: array})
        array = store.encode.conform(feature, store.feature.schema(feature), batch)[0]
    return Column(feature, array, not flat.size)


def _feature(name: str, dtype: np.dtype, *details: Any) -> Feature:
    if dtype.name in DTYPES:
        return Feature(dtype.name, *details)
    return _arrays.feature_of(name, dtype, *details)  # It takes strings, and refuses the rest.


def _items(name: str, feature: Feature, flat: np.ndarray) -> pa.Array:
    if feature.is_plain and flat.size:  # Unlike `to_column`, this spares a worker importing pandas.
        values = np.ascontiguousarray(flat, feature.numpy_dtype)
        return ColumnReader.of_values(feature, values).arrow
    try:
        return store.to_column(feature, flat)
    except UnicodeError as error:
        raise InputError(f"The feature {name!r} holds text that is not Unicode: {error}") from None


def _of_shapes(name: str, items: list[np.ndarray]) -> Column:
    """Returns arrays that differ in more than their length, such as images."""
    dtype = _joined(name, [own.reshape(-1) for own in items]).dtype
    feature = _feature(name, dtype, _arrays.common_shape([own.shape for own in items]))
    rows = objects(own.astype(dtype, copy=False) for own in items)
    return Column(feature, store.to_column(feature, rows), not any(own.size for own in items))


def _of_objects(feature: Feature, items: list[Any], array: pa.Array) -> Column:
    """Returns the column of some `RaggedValue`s or `SparseValue`s, marked if they hold text."""
    flats = (own.flat_values if feature.ragged_rank else own.values for own in items)
    first = next((flat.flat[0] for flat in flats if flat.size), None)
    if isinstance(first, str):
        return Column(feature.as_text, array.cast(feature.as_text.arrow_type))
    return Column(feature, array, first is None)
