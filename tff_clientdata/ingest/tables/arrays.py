"""Dicts of arrays: NumPy arrays, tensors and lists, nested in dicts and tuples."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import columns, image_files, json_text, objects
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, Ready, Span, check_depth, needed
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.store import values as forms

SOURCE = "the table"


def read(
    source: Mapping[Any, Any] | tuple[Any, ...], options: Options, keep: Keep
) -> Iterator[Chunk]:
    """Yields the arrays as one chunk, which shares the memory of contiguous numeric ones."""
    names, given, like = _top_level(source)
    given = json_text.in_columns(given, options.json_columns)
    for name in given.keys() & set(options.image_columns):
        if given[name] is not None and not hasattr(given[name], "to_pylist"):
            given[name] = [*map(image_files.as_file, given[name])]
    kept = {name: column(name, given[name]) for name in needed(SOURCE, names, keep)}
    sizes = {nested.path_name(path): len(leaf) for path, leaf in nested.items(kept)}
    if len(set(sizes.values())) > 1:
        shown = {name: size for size, name in {size: n for n, size in sizes.items()}.items()}
        raise InputError(f"The columns must have the same number of rows, but have {shown}.")
    span = Span(SOURCE, 0, max(sizes.values(), default=0))
    yield Chunk(names, kept, [span], like=like)


def read_records(
    records: Sequence[Mapping[Any, Any]], options: Options, keep: Keep
) -> Iterator[Chunk]:
    """Yields a list of dicts, one for each row. A key that a row lacks is a missing value."""
    keys = dict.fromkeys(key for record in records for key in record)
    kept = {key: [row.get(key) for row in records] for key in objects.keys_of("", records, keep)}
    yield from read(keys | kept, options, keep)


def read_examples(element: Any, chunks: Iterable[Any], keep: Keep) -> Iterator[Chunk]:
    """Yields examples whose element is known, and which come in their NumPy form."""
    names, features, like = _top_level(element)
    kept = needed(SOURCE, names, keep)
    start = 0
    for arrays in chunks:
        given, size = _top_level(arrays)[1], len(nested.leaves(arrays)[0])
        own = {name: nested.map_leaves(ready, features[name], given[name]) for name in kept}
        yield Chunk(names, own, [Span(SOURCE, start, size)], like=like)
        start += size


def column(name: str, values: Any, depth: int = 0) -> Any:
    """Returns anything whose first axis is rows as a chunk's column."""
    check_depth(name, depth)
    if isinstance(values, tuple) and values and np.isscalar(values[0]):
        values = list(values)
    if (pairs := nested.children(values)) is not None:
        parts = {key: column(f"{name}/{key}", part, depth + 1) for key, part in pairs}
        return nested.rebuild(values, parts.values())
    library = type(values).__module__.partition(".")[0]
    if library == "polars":
        values = from_polars(name, values)
    elif library == "pandas" and values.ndim == 1 and not isinstance(values.dtype, np.dtype):
        values = _from_pandas(values)
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    if isinstance(values, pa.Array):
        return values
    if hasattr(values, "nested_row_splits"):  # A tf.RaggedTensor.
        flat = np.asarray(values.flat_values)
        lists = columns.as_lists(flat)
        for splits in reversed(values.nested_row_splits):
            lists = pa.LargeListArray.from_arrays(np.asarray(splits, np.int64), lists)
        return lists
    if isinstance(values, list | range | collections.deque):
        return _from_objects(name, list(values))
    return _from_numpy(name, values)


def from_polars(name: str, series: Any) -> Any:
    """Returns a Polars series in Arrow, which would take objects for their addresses."""
    if str(series.dtype) in ("Object", "Int128", "UInt128"):
        return objects.to_arrow(name, series.to_list())
    return series.to_arrow()


def _from_pandas(series: Any) -> Any:
    """Returns the values of a series with one of pandas' own dtypes."""
    name = str(getattr(series.dtype, "categories", series).dtype)
    if name.startswith("Sparse"):
        return np.asarray(series)
    try:
        return pa.array(
            series.astype("string") if name.startswith(("period", "interval")) else series
        )
    except pa.ArrowException:  # Categories of mixed types.
        return np.asarray(series, object)


def _from_numpy(name: str, values: Any) -> Any:
    array = np.asarray(values)
    if not array.ndim:
        raise InputError(
            f"The column {name!r} must have a value for each row, but is of type "
            f"{type(values).__name__}. Pass a list or a dense array; for sparse tensors, pass the "
            "whole table as a tf.data.Dataset."
        )
    if array.dtype.names:
        return collections.OrderedDict(
            (key, column(f"{name}/{key}", values[key])) for key in array.dtype.names
        )
    kind = array.dtype.kind
    if np.ma.is_masked(values):
        flat = array.reshape(-1).astype(object if kind in "SU" else array.dtype)
        return columns.as_lists(array, pa.array(flat, mask=values.mask.reshape(-1)))
    if kind in "mM":
        unit = np.datetime_data(array.dtype)[0]
        if unit in ("ps", "fs", "as", "generic") or (kind == "m" and unit in "YM"):
            raise InputError(f"The column {name!r} is {array.dtype}. Give it a unit from D to ns.")
        if unit in ("Y", "M", "W", "h", "m") or (unit, kind) == ("D", "m"):
            array = array.astype("M8[D]" if kind == "M" and unit in "YMW" else f"{kind}8[s]")
        return columns.as_lists(array)
    if kind == "O" and array.ndim == 1:
        return _from_objects(name, array.tolist())
    if kind in "OSUT":  # Arrow would cut NumPy's strings at a NUL.
        return columns.as_lists(array, objects.to_arrow(name, array.reshape(-1).tolist()))
    return ready(feature_of(name, array.dtype, array.shape[1:]), array)


def _from_objects(name: str, rows: list[Any]) -> Any:
    types = set(map(type, rows))
    if types == {store.SparseValue}:
        shape = common_shape([tuple(row.dense_shape) for row in rows])
        return ready(feature_of(name, rows[0].values.dtype, shape, "sparse"), forms.objects(rows))
    if types == {store.RaggedValue}:
        flat, rank = rows[0].flat_values, len(rows[0].nested_row_lengths)
        shape = (None,) * (rank + 1) + flat.shape[1:]
        return ready(feature_of(name, flat.dtype, shape, "ragged", rank), forms.objects(rows))
    if types == {complex}:
        return _from_numpy(name, rows)
    if not types or not all(is_tensor(kind) for kind in types):
        return objects.to_arrow(name, rows)
    rows = [np.asarray(row) for row in rows]
    dtypes = {row.dtype for row in rows if row.size} or {rows[0].dtype}
    dtype = next(iter(dtypes))
    if len(dtypes) > 1 or dtype.kind in "OSUTmM":
        return objects.to_arrow(name, [row.tolist() for row in rows])
    rows = [row.astype(dtype, copy=False) for row in rows]  # An empty array's dtype says nothing.
    feature = feature_of(name, dtype, common_shape([row.shape for row in rows]))
    return ready(feature, np.array(rows) if feature.is_fixed else forms.objects(rows))


def is_tensor(kind: type) -> bool:
    """Tells whether values of a type are arrays of some library, or images."""
    is_array = hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")
    return is_array and not issubclass(kind, np.generic)


def common_shape(shapes: list[tuple[int, ...]]) -> tuple[int | None, ...] | None:
    """Returns the shape with `None` for a size that varies, or `None` if the rank does."""
    distinct = set(shapes)
    if len(set(map(len, distinct))) > 1:
        return None
    return tuple(s[0] if len(set(s)) == 1 else None for s in zip(*distinct, strict=True))


def feature_of(name: str, dtype: np.dtype, *details: Any) -> store.Feature:
    """Returns the feature of a NumPy dtype, or names the column that cannot be stored."""
    try:
        return store.Feature("string" if dtype.hasobject else dtype.name, *details)
    except InputError as error:
        raise InputError(f"The column {name!r} cannot be stored. {error}") from error


def ready(feature: store.Feature, array: np.ndarray) -> Ready:
    """Returns a feature's examples, in their NumPy form, as a chunk's column."""
    return Ready(feature, store.to_column(feature, array))


def _top_level(source: Any) -> tuple[list[str], dict[str, Any], Any]:
    """Returns the names of a structure's parts, the parts, and the structure if it is a tuple."""
    pairs = nested.children(source)
    named = [("value", source)] if pairs is None else [(str(key), part) for key, part in pairs]
    like = source if isinstance(source, tuple) else None
    return [name for name, _ in named], dict(named), like
