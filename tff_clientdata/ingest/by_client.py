"""Writing a source that comes client by client, and so needs no sorting."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import batched, offsets_of
from tff_clientdata.ingest.tables import arrays, columns
from tff_clientdata.ingest.tables.chunk import Chunk, Ready, Span
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.scan import Scan, ScannedRows

_OVERHEAD = 256  # Bytes that an array costs beside its values.


class ClientSizes(NamedTuple):
    """Consecutive clients, which some rows belong to.

    Attributes:
        where: What an error calls them.
        ids: The clients that start here, or `None` to number them.
        sizes: How many of the rows each client has.
        continued: Whether the first rows belong to the last client of the group before.
    """

    where: str
    ids: Sequence[str] | None
    sizes: Any
    continued: bool = False


Group = tuple[ClientSizes, Mapping[nested.Path, Any]]
"""Clients, and their rows as a table's columns, by each feature's path."""


class ClientArrays(NamedTuple):
    """A client's arrays by path, each with `size` examples; if `continued`, more of them."""

    file: str
    client_id: str
    arrays: Mapping[nested.Path, np.ndarray]
    size: int
    continued: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ClientsChunk(Chunk):
    clients: ClientSizes

    def where(self, row: int) -> str:
        return self.clients.where


def chunk_bytes(target: store.Target) -> int:
    """Returns how much of a source to hold at a time."""
    return min(8 << 20, target.memory // 16)


def where(file: str, client_id: str) -> str:
    """Returns what an error calls a client."""
    return f"client {client_id!r} of {file}"


def num_examples(lengths: Mapping[nested.Path, int | None], file: str, client_id: str) -> int:
    """Returns the length that all of a client's features share. `None` marks a single value."""
    found = set(lengths.values())
    if len(found) > 1 or None in found:
        listed = {nested.path_name(p): "no list" if n is None else n for p, n in lengths.items()}
        raise InputError(
            f"Each feature needs one entry per example, but {where(file, client_id)} has {listed}."
        )
    return next(iter(found), 0) or 0


def gather(pieces: Iterable[ClientArrays], budget: int) -> Iterator[Group]:
    """Joins neighbours with the same dtypes and ranks into groups of about `budget` bytes."""
    return map(_joined, batched(pieces, _weight, budget, _form))


def _form(piece: ClientArrays) -> Any:
    """Returns what a piece must share with its neighbours. One that is `continued` stays alone."""
    arrays = piece.arrays.items()
    kinds = {p: a.shape[1:] if a.dtype.kind in "OSU" else (a.dtype, a.ndim) for p, a in arrays}
    return object() if piece.continued else (piece.file, kinds)


def _weight(piece: ClientArrays) -> int:
    return sum(
        _OVERHEAD + array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0)
        for array in piece.arrays.values()
    )


def _joined(held: list[ClientArrays]) -> Group:
    first, sizes = held[0], [piece.size for piece in held]
    filled = [piece.arrays for piece in itertools.compress(held, sizes)]
    joined = {
        path: _column(nested.path_name(path), [own[path] for own in filled])
        for path in (first.arrays if filled else ())
    }
    ids = [piece.client_id for piece in held if not piece.continued]
    return ClientSizes(where(first.file, first.client_id), ids, sizes, first.continued), joined


def _column(name: str, parts: list[np.ndarray]) -> Any:
    """Joins arrays into a column that keeps their dtype. Strings are text if all are UTF-8."""
    dtype = parts[0].dtype
    if dtype.kind not in "OSU":
        feature = arrays.feature_of(name, dtype, arrays.common_shape([a.shape[1:] for a in parts]))
        if feature.is_fixed:
            return arrays.ready(feature, np.concatenate(parts))
        return Ready(feature, pa.concat_arrays([store.to_column(feature, a) for a in parts]))
    array = np.concatenate(parts, dtype=object)  # One long string would widen all the others.
    if array.size and isinstance(array.flat[0], np.ndarray):  # Rows of variable length.
        if array.ndim == 1:
            return arrays.column(name, array)
        offsets = offsets_of(list(map(len, array.flat)))
        rows = pa.LargeListArray.from_arrays(offsets, np.concatenate(list(array.flat)))
        return columns.as_lists(array, rows)
    column = arrays.ready(store.Feature("string", array.shape[1:]), array)
    with contextlib.suppress(pa.ArrowInvalid):
        text = dataclasses.replace(column.feature, text=True)
        return Ready(text, column.array.cast(text.arrow_type))
    return column


def chunks(groups: Iterable[Group], empty: list[str]) -> Iterator[Chunk]:
    """Yields clients as the chunks of a table, and lists those without examples in `empty`."""
    empty.clear()
    first = None
    for clients, by_path in groups:
        if not any(clients.sizes):
            empty.extend(clients.ids or ())
            continue
        paths = sorted(by_path)
        first = first or (clients.where, paths)
        if paths != first[1]:
            raise InputError(
                f"All clients need the same features, but {clients.where} has "
                f"{list(map(nested.path_name, paths))} and {first[0]} has "
                f"{list(map(nested.path_name, first[1]))}."
            )
        tree: dict[Any, Any] = {}
        for path in paths:
            node = tree
            for key in path[:-1]:
                node = node.setdefault(key, {})
            node[path[-1]] = by_path[path]
        span = Span(clients.where, 0, sum(clients.sizes))
        yield _ClientsChunk(list(tree), tree, [span], clients=clients)
    if first is None:
        raise InputError("The source has no examples.")


def write_inferred(
    read: Callable[[], Iterable[Group]], target: store.Target, options: Options
) -> store.Store:
    """Writes what `read` yields, with the types that a table of all its rows would get.

    Features are sorted by name. Empty clients have no say in the types, since the dtype and the
    shape of an empty array are often arbitrary.
    """
    empty: list[str] = []

    def write_rows(element: Any, _: Any, rows: Iterator[ScannedRows]) -> store.Store:
        def groups() -> Iterator[tuple[ClientSizes, pa.RecordBatch]]:
            for chunk, batch, _ in rows:
                yield chunk.clients, batch  # type: ignore[attr-defined]
            yield ClientSizes("", empty, [0] * len(empty)), batch[:0]

        return write(element, groups(), target)

    return Scan(lambda _: chunks(read(), empty), options, None).run(write_rows)


def write(
    element: Any, groups: Iterable[tuple[ClientSizes, pa.RecordBatch]], target: store.Target
) -> store.Store:
    """Writes clients and their rows as a store, which lists them sorted as text."""
    ids, count = [], 0
    with store.Writer(element, target) as writer:
        for clients, batch in groups:
            writer.append(batch, clients.sizes, clients.continued)
            count += len(clients.sizes) - clients.continued
            if clients.ids:
                ids.append(pa.array(clients.ids, pa.large_string()))
        if ids or not count:
            return writer.commit(pa.chunked_array(ids, pa.large_string()), sort=True)
        return writer.commit(np.char.zfill(np.arange(count).astype(str), len(str(count - 1))))
