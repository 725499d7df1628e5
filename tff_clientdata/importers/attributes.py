"""Columns of a table that hold one value for each client, gathered as its attributes."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata import store
from tff_clientdata.base import arrow
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables.scan import ScannedRows
from tff_clientdata.sources import attributes
from tff_clientdata.store.flat import flatten
from tff_clientdata.store.ids import as_text


def write(
    element: Any,
    features: Mapping[str, store.Feature],
    rows: Iterable[tuple[pa.Array, ScannedRows]],
    target: store.Target,
    clients: Sequence[str] = (),
    check_ids: Callable[[pa.Array], None] = lambda ids: None,
) -> store.Store:
    """Does `store.write_rows` for rows with their ids, and makes attributes of these `features`.

    `check_ids` is given the ids of all clients before the store is committed.
    """
    columns = {name: _ClientColumn(name, feature) for name, feature in features.items()}

    def keyed() -> Iterator[tuple[pa.Array, pa.RecordBatch]]:
        for ids, (_, batch, aside) in rows:
            for name, column in columns.items():
                column.add(ids, aside[name])
            yield ids, batch

    def collected(ids: pa.Array) -> store.Attributes:
        check_ids(ids)
        return {name: column.of(ids) for name, column in columns.items()}

    target = dataclasses.replace(target, attributes=collected)
    return store.write_rows(element, keyed(), target, clients)


class _ClientColumn:
    """Collects one feature's value for each client. A row in which it is missing is ignored."""

    def __init__(self, name: str, feature: store.Feature) -> None:
        if not (feature.is_fixed and feature.kind == "dense") or "complex" in feature.dtype:
            raise InputError(
                f"A client attribute is one value, or an array of fixed shape, but {name!r} is "
                f"{feature}. Pass dtypes={{{name!r}: 'json'}} to keep it as text."
            )
        self._name, self._feature = name, feature
        self._held: list[tuple[pa.Array, pa.Array]] = []

    def add(self, ids: pa.Array, column: pa.Array) -> None:
        values = flatten(self._feature, column)["values"].values
        if names := self._feature.class_names:
            values = pa.array(["", *names], pa.large_string()).take(values.to_numpy().clip(-1) + 1)
        is_known: Any = ~arrow.is_missing(values)
        for size in reversed(self._feature.shape or ()):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        is_known = is_known.reshape(len(ids), -1).any(axis=1)
        self._held.append(self._distinct(ids.filter(is_known), values.filter(is_known)))
        if sum(len(own) for own, _ in self._held) > 2 * len(self._held[0][0]):
            self._join()

    def _join(self) -> None:
        self._held = [self._distinct(*map(pa.concat_arrays, zip(*self._held, strict=True)))]

    def _distinct(self, ids: pa.Array, values: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Returns each id once, with its value, which all of its rows must have."""
        encoded = ids.dictionary_encode()
        owners = encoded.indices.to_numpy()
        firsts = attributes.first_of_each(values, owners, len(encoded.dictionary))
        if (row := attributes.first_difference(firsts.take(owners), values)) is not None:
            raise InputError(
                f"client_attributes names {self._name!r}, but the client {str(ids[row].as_py())!r} "
                f"has both {firsts[owners[row]].as_py()!r} and {values[row].as_py()!r}. Correct "
                "one, or leave the column as a feature."
            )
        return as_text(encoded.dictionary), firsts

    def of(self, ids: pa.Array) -> pa.Array:
        self._join()
        ((known, values),) = self._held
        return attributes.settled(self._name, values.take(pc.index_in(ids, known)))
