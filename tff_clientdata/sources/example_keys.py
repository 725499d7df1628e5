"""Features with one value for each example, by which examples are sorted, grouped or stratified."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import arguments, nested, progress
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import cuts, offsets_of
from tff_clientdata.sources import stored
from tff_clientdata.sources.selection import RowMap, Selection, select
from tff_clientdata.sources.source import Source
from tff_clientdata.store.flat import flatten

CHUNK_ROWS = 1 << 18
"""How many examples, and clients, are worked on at a time, unless one client has more."""


class ExampleKey:
    """The feature that an argument names: a top-level name, or a path such as `meta/age`."""

    def __init__(self, source: Source, name: str | int, argument: str) -> None:
        self._what = f"{argument}={name!r}"
        if isinstance(name, str) and name in source.gatherer.numbers:
            path, _ = list(nested.items(source.features))[source.gatherer.numbers[name]]
            self._source = Selection(source, None, paths=([*path],))
        else:
            self._source = select(source, name)
        self._feature, *others = self._source.gatherer.features
        is_single = self._feature.is_fixed and self._feature.shape in ((), (1,))
        if others or not is_single or self._feature.dtype.startswith("complex"):
            raise InputError(f"{self._what} must be one value per example, not {self._feature}.")

    def values(self, positions: np.ndarray) -> pa.Array:
        """Returns the value of each example of these clients."""
        gatherer = self._source.gatherer
        batches = (gatherer.batch(chunk.columns) for chunk in self._source.chunks(positions))
        column = pa.concat_arrays([batch.column(0) for batch in batches])
        values = flatten(self._feature, column)["values"].values
        if pa.types.is_floating(values.type):  # Arrow would tell -0.0 from 0.0.
            return pc.add(values.cast(pa.float64()), 0.0)
        return values

    def codes(self, positions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Numbers each client's distinct values as they first occur, client after client."""
        encoded = self.values(positions).dictionary_encode()
        distinct = encoded.dictionary
        is_number = self._feature.dtype != "string"
        if is_number and self._feature.is_missing(distinct.to_numpy(zero_copy_only=False)).any():
            raise InputError(
                f"The value of {self._what} is missing (NaN, or the category -1) in some "
                "examples. Fill it in with with_features, or remove them with filter_examples."
            )
        pairs = np.arange(len(sizes)).repeat(sizes) * len(distinct)
        pairs += encoded.indices.to_numpy()
        return pa.array(pairs).dictionary_encode().indices.to_numpy().astype(np.int64)


def client_chunks(sizes: np.ndarray, label: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the positions and sizes of consecutive clients, about `CHUNK_ROWS` at a time."""
    with progress.bar(label=label, unit=" clients", total=len(sizes)) as bar:
        for first, last in cuts(sizes + 1, CHUNK_ROWS):
            yield np.arange(first, last), sizes[first:last]
            bar.update(last - first)


def sort_examples(source: Source, by: str | int | Sequence[str | int], descending: bool) -> Source:
    """Does `ClientData.sort_examples`."""
    names: list[Any] = list(by) if isinstance(by, list | tuple) else [by]
    if not names or not all(isinstance(name, str | int) for name in names):
        raise arguments.refusal("by", "a feature's name, or a list of names", by)
    direction = "descending" if arguments.flag("descending", descending) else "ascending"
    source = stored.static(source)
    keys = {str(at): ExampleKey(source, name, "by") for at, name in enumerate(names)}
    sort_keys = [("client", "ascending"), *((at, direction) for at in keys)]
    maps = []
    for positions, sizes in client_chunks(source.sizes(source.all_positions()), "Sorting"):
        columns = {at: key.values(positions) for at, key in keys.items()}
        table = pa.record_batch({"client": positions.repeat(sizes), **columns})
        order = pc.sort_indices(table, sort_keys).to_numpy().astype(np.int64)
        maps.append(RowMap.of(sizes, order - offsets_of(sizes)[:-1].repeat(sizes)))
    step = {"step": "sort_examples", "by": names, "descending": bool(descending)}
    return Selection(source, step, rows=RowMap.joined(maps))
