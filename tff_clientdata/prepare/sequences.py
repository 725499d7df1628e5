"""Cutting each client's sequences into examples of one length, a batch at a time."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import arguments, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.clientdata.base import ClientData, data_of
from tff_clientdata.pipelines import inputs, writing
from tff_clientdata.rounds import padding
from tff_clientdata.sources import origins
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Rows, Source, Span, source_of, span_of
from tff_clientdata.store import Feature

PadValue = int | float | str | bytes
_Appended = tuple[pa.RecordBatch, np.ndarray, bool]  # The arguments of `Writer.append`.


def pack(
    data: ClientData,
    features: str | Sequence[str],
    length: int,
    *,
    pad: PadValue | Mapping[str, PadValue] | None = None,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
) -> ClientData:
    """Joins each client's sequences, in order, and cuts them into examples of `length` items.

    No example spans two clients. The result has only `features`, and every client stays.

    Args:
        data: The clients.
        features: One or more features that hold a sequence in each example, such as token ids. In
            any one example they must be equally long.
        length: How many items an example of the result has.
        pad: What fills up a client's last example: one value, or one for each feature by name. Each
            feature then gains a boolean `<name>_mask`, which is false for the padding. By default,
            the items that do not fill an example are dropped.
        path: A folder in which to keep the result.
        overwrite: Whether to replace a store at `path`.
        memory_limit: Bytes of examples to hold at a time; 1 GiB by default.
    """
    source, length = source_of(data), arguments.integer("length", length, maximum=2**31 - 1)
    target = store.Target(path, overwrite, memory_limit)
    names = [features] if isinstance(features, str) else list(features)
    paths = inputs.paths_by_name(source.features)
    padding.check_names("features", dict.fromkeys(names), list(paths))
    if not names or len(set(names)) < len(names):
        raise InputError(f"features must name one or more features, each once, not {names}.")
    chosen = Selection(source, None, paths={name: paths[name] for name in names})
    for name, own in chosen.features.items():
        if getattr(own, "kind", "") != "dense" or not own.shape or not all(own.shape[1:]):
            raise InputError(
                f"pack needs a sequence of items of one shape in each example, but {name!r} is "
                f"{nested.map_leaves(str, own)}. Tokenise text first, with with_features."
            )
    reader = inputs.Reader(chosen, target.memory)
    source = reader.source
    element = {
        name: dataclasses.replace(own, shape=(length, *own.shape[1:]))
        for name, own in source.features.items()
    }
    fills = {} if pad is None else _fills(element, pad)
    element |= {f"{name}_mask": Feature("bool", (length,)) for name in fills}
    step = {"step": "pack", "features": names, "length": length, "pad": repr(pad)}
    return _written(source, step, element, _packed(reader, element, length, fills), target)


def _fills(features: dict[str, Feature], pad: Any) -> dict[str, Any]:
    given = pad if isinstance(pad, Mapping) else dict.fromkeys(features, pad)
    if given.keys() != features.keys():
        raise arguments.refusal("pad", f"one value, or a dict with the keys {list(features)}", pad)
    for name in features:
        if f"{name}_mask" in features:
            raise InputError(f"The mask of {name!r} would replace '{name}_mask'. Rename that.")
    return {name: padding.filler("pad", given[name], own) for name, own in features.items()}


def _packed(
    reader: inputs.Reader, element: dict[str, Feature], length: int, fills: dict[str, Any]
) -> Iterator[_Appended]:
    left: dict[str, np.ndarray] = {}  # The items of a client that goes on in the next part.
    for span, columns, goes_on in _parts(reader):
        items, counts = _items(reader.source, columns, span)
        if span.continued:
            counts[0] += len(next(iter(left.values())))
            items = {name: np.concatenate([left[name], own]) for name, own in items.items()}
        sizes = -(-counts // length) if fills else counts // length
        if goes_on:
            sizes[-1] = counts[-1] // length
        kept, starts = np.minimum(counts, sizes * length), offsets_of(counts)[:-1]
        left = {name: own[starts[-1] + kept[-1] :] for name, own in items.items()}
        is_kept, total = _first_of_each(kept, counts), int(sizes.sum())
        arrays = {name: own[is_kept] for name, own in items.items()}
        if fills:
            mask = _first_of_each(kept, sizes * length)
            for name, fill in fills.items():
                padded = padding.filled(
                    name, (len(mask), *items[name].shape[1:]), element[name], fill
                )
                padded[mask] = arrays[name]
                arrays |= {name: padded, f"{name}_mask": mask}
        shaped = {name: own.reshape(total, length, *own.shape[1:]) for name, own in arrays.items()}
        yield store.to_batch(element, shaped), sizes, span.continued


def _parts(reader: inputs.Reader) -> Iterator[tuple[Span, store.Columns, bool]]:
    """Yields all rows in parts that fit the budget, and whether each one's last client goes on."""
    source = reader.source
    offsets = offsets_of(source.sizes(source.all_positions()))

    def parts(first: int, last: int, step: int) -> Iterator[Any]:
        for start in range(first, max(last, 1), step):
            span = span_of(offsets, start, stop := min(start + step, last))
            columns = source.take(span.positions, span.rows, source.gatherer.everything)
            if stop - start > 1 and source.gatherer.nbytes(columns) > 2 * reader.budget:
                yield from parts(start, stop, (stop - start + 1) // 2)
            else:
                yield span, columns, stop < offsets[span.positions[-1] + 1]

    return parts(0, offsets.item(-1), max(1, reader.budget // (source.row_bytes + 24)))


def _first_of_each(counts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns a mask of consecutive runs of these lengths, true for the first `counts` of each."""
    return np.tile([True, False], len(counts)).repeat(np.c_[counts, lengths - counts].reshape(-1))


def _items(
    source: Source, columns: store.Columns, span: Span
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Returns each feature's items in some clients' examples, and how many each client has."""
    items, bounds, starts = {}, {}, offsets_of(span.sizes)
    for name, (values, offsets) in zip(source.features, source.gatherer.runs(columns), strict=True):
        if offsets is None:
            offsets = np.arange(len(values) + 1) * values.shape[1]
            values = values.reshape(offsets[-1], *values.shape[2:])
        items[name], bounds[name] = values, offsets
    lengths = np.diff(list(bounds.values()))
    for row in np.flatnonzero((lengths != lengths[0]).any(axis=0))[:1]:
        client_id = source.ids.at(span.positions[starts.searchsorted(row, "right") - 1])
        found = dict(zip(bounds, lengths[:, row].tolist(), strict=True))
        raise InputError(
            f"pack needs its features equally long in every example, but one of client "
            f"{client_id!r} has {found}. Pack them apart."
        )
    return items, np.diff(offsets[starts])


def windows(
    data: ClientData,
    size: int,
    stride: int = 1,
    *,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
) -> ClientData:
    """Makes an example of every `size` consecutive examples of a client.

    Each feature gains a first dimension of `size`, and a sequence of varying length becomes ragged.
    No window spans two clients, so a client with fewer examples ends up empty. Split first, with
    `split_examples(..., ordered=True)`: splitting windows that overlap would put test examples into
    training windows, and is refused unless a `group` keeps them apart.

    Args:
        data: The clients, with their examples in order.
        size: How many examples a window has.
        stride: How many examples after the start of one window the next starts.
        path: A folder in which to keep the result.
        overwrite: Whether to replace a store at `path`.
        memory_limit: Bytes of examples to hold at a time; 1 GiB by default.
    """
    size = arguments.integer("size", size, maximum=2**31 - 1)
    stride = arguments.integer("stride", stride)
    target = store.Target(path, overwrite, memory_limit)
    origins.check_unbatched(origins.steps(source_of(data).origin), "windows")
    reader = inputs.Reader(source_of(data), target.memory)
    source = reader.source
    features = [_windowed(key, own, size) for key, own in nested.items(source.features)]
    element = nested.pack(source.features, features)
    step = {"step": "windows", "size": size, "stride": stride}
    return _written(source, step, element, _windows(reader, features, size, stride), target)


def _windowed(path: nested.Path, feature: Feature, size: int) -> Feature:
    shape: Any = feature.shape
    feature = dataclasses.replace(feature, struct_axes=())  # The new first axis is no struct's.
    if feature.is_fixed:
        return dataclasses.replace(feature, shape=(size, *shape), kind="dense")
    if feature.kind == "dense" and len(feature.parts) == 1:
        return dataclasses.replace(feature, shape=(None, *shape), kind="ragged", ragged_rank=1)
    raise InputError(
        f"windows cannot stack the feature {nested.path_name(path)!r}, which is {feature}. Give it "
        "one shape with with_features, or leave it out with select."
    )


def _windows(
    reader: inputs.Reader, features: list[Feature], size: int, stride: int
) -> Iterator[_Appended]:
    source, stacked = reader.source, functools.partial(_stacked, size=size)
    offsets = offsets_of(np.maximum(0, (source.sizes(source.all_positions()) - size) // stride + 1))
    total, step = offsets.item(-1), max(1, reader.budget // (size * (reader.row_bytes + 24)))
    for start in range(0, total or 1, step):
        span = span_of(offsets, start, min(start + step, total))
        indices = (span.rows.indices[:, None] * stride + np.arange(size * bool(total))).reshape(-1)
        rows = Rows(span.sizes * size, indices)
        batch = source.gatherer.batch(source.take(span.positions, rows, source.gatherer.everything))
        columns = [*map(stacked, source.gatherer.features, features, batch.columns)]
        yield pa.record_batch(columns, batch.schema.names), span.sizes, span.continued


def _stacked(old: Feature, new: Feature, column: pa.Array, size: int) -> pa.Array:
    """Returns every `size` rows of a column as one."""
    if not old.is_fixed:
        return pa.LargeListArray.from_arrays(np.arange(0, len(column) + 1, size), column)
    values = store.to_arrays(old, pa.record_batch({"values": column}))
    return store.to_column(new, values.reshape(len(values) // size, size, *values.shape[1:]))


def _written(
    source: Source, step: Any, element: Any, batches: Iterable[_Appended], target: store.Target
) -> ClientData:
    with store.Writer(element, writing.target_after(source, step, target)) as writer:
        for batch in batches:
            writer.append(*batch)
        return data_of(writing.opened(source, writer.commit(source.ids.text())))
