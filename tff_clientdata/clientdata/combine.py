"""Views that join several `ClientData`: side by side, or one after another."""

from __future__ import annotations

import builtins
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.clientdata.backend import Backend, check_is_client_data
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import Ids, IndexedIds, tfdata
from tff_clientdata.clientdata.subset import SubsetClientData
from tff_clientdata.store.ids import IdIndex


def zip(structure: Any) -> ClientData:
    """Joins `ClientData` client by client and example by example, as `tf.data.Dataset.zip` does.

    Args:
        structure: A nest of tuples and dicts of `ClientData` with the same ids, in any order.

    Returns:
        A view whose elements have that structure, and whose clients are in the first one's order.

    Raises:
        TypeError: If the structure holds a list, or anything else that is no `ClientData`.
        InputError: If ids differ, or a client's sizes do: now for stores, or else when it is read.
    """
    for path, leaf in nested.items(structure):
        if isinstance(leaf, list):
            raise TypeError("zip does not take a list, whose meaning is unclear: use a tuple.")
        check_is_client_data(leaf, f"zip's part {nested.path_name(path)!r}")
    parts = nested.leaves(structure)
    if not parts:
        raise InputError("zip needs at least one ClientData.")
    return ZipClientData(nested.pack(structure, [_aligned(part, parts[0]) for part in parts]))


def _aligned(data: ClientData, like: ClientData) -> ClientData:
    """Returns the data with its clients in the order of `like`, which must have the same."""
    if data._id_lookup is like._id_lookup or (text := like._id_lookup.text()).equals(
        data._id_lookup.text()
    ):
        return data
    positions = data._id_lookup.find_all(text)
    if positions.min() < 0:
        stray = like._id_lookup.at(positions.argmin())
    elif len(data) > len(like):
        stray = data._id_lookup.at(like._id_lookup.find_all(data._id_lookup.text()).argmin())
    else:
        return SubsetClientData(data, positions)
    raise InputError(
        f"zip needs the same client ids in every part, but only some have {stray!r}. Take a "
        "subset() of the ids that they share."
    )


class _Combined(Backend):
    _parts: Sequence[ClientData]

    @property
    def _content_hash(self) -> int:
        return seeds.derive(*(part._content_hash for part in self._parts))


class ZipClientData(_Combined):
    """See `zip`."""

    def __init__(self, structure: Any) -> None:
        self._structure, self._parts = structure, nested.leaves(structure)
        self._own_ids = self._parts[0]._id_lookup
        self._is_static = all(part._is_static for part in self._parts)
        if self._is_static:
            self._equal_sizes(np.arange(len(self)))

    @property
    def element_type_structure(self) -> Any:
        return nested.map_leaves(lambda part: part.element_type_structure, self._structure)

    @functools.cached_property
    def _feature_tree(self) -> Any:
        if not self._is_static:
            return tfdata.element_of(self.element_type_structure)
        return nested.map_leaves(lambda part: part._feature_tree, self._structure)

    def _equal_sizes(self, positions: np.ndarray) -> np.ndarray:
        sizes = np.stack([part._sizes_at(positions) for part in self._parts])
        for column in np.flatnonzero((sizes != sizes[0]).any(axis=0))[:1]:
            raise InputError(
                "zip needs equal numbers of examples in every part, but client "
                f"{self._own_ids.at(positions[column])!r} has {sizes[:, column].tolist()}."
            )
        return sizes[0]

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        return (
            self._parts[0]._sizes_at(positions) if self._is_static else self._equal_sizes(positions)
        )

    def _read(self, position: int) -> tf.data.Dataset:
        datasets = nested.map_leaves(lambda part: part._dataset_at(position), self._structure)
        if self._is_static:
            return tfdata.joined(datasets, self._spec_layout)
        if tf.executing_eagerly():
            self._equal_sizes(np.array([position]))
        # Checked again while reading, since a part with a random filter has no fixed size.
        return tfdata.joined(datasets, self._spec_layout, str(self._own_ids.at(position)))

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        datasets = nested.map_leaves(lambda part: part._graph_at(position), self._structure)
        client = None if self._is_static else self._own_ids.graph_text(position)
        return tfdata.joined(datasets, self._spec_layout, client)

    def _arrays_at(self, position: int) -> Any:
        if not self._is_static:
            return super()._arrays_at(position)
        return nested.map_leaves(lambda part: part._arrays_at(position), self._structure)

    def _rows_at(self, positions: np.ndarray) -> Iterator[store.Rows]:
        if not self._is_static:
            return super()._rows_at(positions)
        streams = [(rows.batch for rows in part._rows_at(positions)) for part in self._parts]
        schema = store.feature.schema(self._feature_tree)
        return _by_client(_side_by_side(streams, schema), self._sizes_at(positions), schema)


def _side_by_side(streams: list[Any], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Joins the columns of streams that hold the same number of rows, however they are cut."""
    streams = [filter(len, stream) for stream in streams]
    heads: list[Any] = [next(stream, None) for stream in streams]
    while heads[0] is not None:
        count = min(map(len, heads))
        columns = [column for head in heads for column in head.slice(0, count).columns]
        yield pa.RecordBatch.from_arrays(columns, schema=schema)
        heads = [
            head.slice(count) if len(head) > count else next(stream, None)
            for head, stream in builtins.zip(heads, streams, strict=True)
        ]


def _by_client(
    batches: Iterable[pa.RecordBatch], sizes: np.ndarray, schema: pa.Schema
) -> Iterator[store.Rows]:
    """Tells, for batches cut anywhere, how many of their rows each client has."""
    offsets, begun, row = offsets_of(sizes), 0, 0
    for batch in batches:
        continued = bool(offsets[begun] > row)
        stop = row + len(batch)
        first, begun = begun - continued, int(offsets.searchsorted(stop))
        yield store.Rows(batch, np.diff(offsets[first : begun + 1].clip(row, stop)), continued)
        row = stop
    if begun < len(sizes):
        yield store.Rows(pa.RecordBatch.from_pylist([], schema), sizes[begun:])


def concatenate(client_data: Iterable[ClientData]) -> ClientData:
    """Returns a view of the clients of each `ClientData` in turn.

    Raises:
        InputError: If an id is in more than one.
        SpecMismatchError: If one's spec does not fit the first one's.
    """
    if isinstance(client_data, ClientData):
        raise TypeError("concatenate takes a list of ClientData, not one.")
    parts = list(client_data)
    for number, part in enumerate(parts):
        check_is_client_data(part, f"concatenate's part {number}")
    if not parts:
        raise InputError("concatenate needs at least one ClientData.")
    return ConcatenatedClientData(parts)


class ConcatenatedClientData(_Combined):
    """See `concatenate`."""

    def __init__(self, parts: Sequence[ClientData], ids: Ids | None = None) -> None:
        self._parts, self._starts = parts, offsets_of([len(part) for part in parts])
        self._is_static = all(part._is_static for part in parts) and all(
            dict(nested.items(part._feature_tree)) == dict(nested.items(parts[0]._feature_tree))
            for part in parts
        )
        if not self._is_static:
            for part in parts:
                tfdata.check_fits(part._spec_layout, self._spec_layout, part._id_lookup.at(0))
        kinds = {part._id_lookup.kind for part in parts}
        self._own_ids = ids or IndexedIds(
            IdIndex.build(pa.concat_arrays([part._id_lookup.text() for part in parts])),
            kinds.pop() if len(kinds) == 1 else str,
        )

    @property
    def element_type_structure(self) -> Any:
        return self._parts[0].element_type_structure

    @functools.cached_property
    def _feature_tree(self) -> Any:
        if not self._is_static:
            return tfdata.element_of(self.element_type_structure)

        def common(*features: store.Feature) -> store.Feature:
            return min(features, key=lambda feature: feature.text)

        return nested.map_leaves(common, *(part._feature_tree for part in self._parts))

    def _locate(self, position: int) -> tuple[ClientData, int]:
        number = int(self._starts.searchsorted(position, "right")) - 1
        return self._parts[number], position - self._starts.item(number)

    def _read(self, position: int) -> tf.data.Dataset:
        part, own = self._locate(position)
        return part._dataset_at(own)

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        def read(number: int) -> Any:
            return self._parts[number]._graph_at(position - self._starts.item(number))

        return tfdata.choose(position, self._starts.tolist(), read, self._spec_layout)

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        numbers = self._starts.searchsorted(positions, "right") - 1
        sizes = np.empty(len(positions), np.int64)
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            own = numbers == number
            sizes[own] = self._parts[number]._sizes_at(positions[own] - self._starts[number])
        return sizes

    def _arrays_at(self, position: int) -> Any:
        if not self._is_static:
            return super()._arrays_at(position)
        part, own = self._locate(position)
        return nested.map_leaves(lambda _, array: array, self._feature_tree, part._arrays_at(own))

    def _rows_at(self, positions: np.ndarray) -> Iterator[store.Rows]:
        if not self._is_static:
            yield from super()._rows_at(positions)
            return
        schema = store.feature.schema(self._feature_tree)
        numbers = self._starts.searchsorted(positions, "right") - 1
        edges = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))
        for first, last in itertools.pairwise(edges):
            part = self._parts[numbers.item(first)]
            numbered = nested.pack(part._feature_tree, range(len(schema)))
            columns = nested.leaves(nested.map_leaves(lambda _, n: n, self._feature_tree, numbered))
            for rows in part._rows_at(positions[first:last] - self._starts[numbers[first]]):
                batch = store.encode.conform(self._feature_tree, schema, rows.batch.select(columns))
                yield rows._replace(batch=batch)

    def _with_features(self, keys: tuple[Any, ...]) -> ClientData:
        return ConcatenatedClientData(
            [part._with_features(keys) for part in self._parts], self._own_ids
        )
