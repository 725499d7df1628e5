"""Writing a function's results as a store, whose features are known only once all have come."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.pipelines import inputs, widening
from tff_clientdata.pipelines.outputs import Column
from tff_clientdata.sources import origins
from tff_clientdata.sources.source import Source, span_of
from tff_clientdata.sources.stored import StoreSource
from tff_clientdata.store.shards import Shard, ShardWriter
from tff_clientdata.store.transaction import Transaction
from tff_clientdata.store.writer import commit_shards

Table = dict[nested.Path, Column]


class Output(NamedTuple):
    """What a function made of consecutive clients.

    Attributes:
        table: The rows.
        first: The position of the first client.
        sizes: How many of the rows each client has.
        continued: Whether the first client began in the output before.
    """

    table: Table
    first: int
    sizes: np.ndarray
    continued: bool = False

    @property
    def nbytes(self) -> int:
        """The size of the rows."""
        return sum(column.array.nbytes for column in self.table.values())


def element_of(table: Table) -> dict[Any, Any]:
    """Returns the features of a table, as nested dicts."""
    element: dict[Any, Any] = {}
    for path, column in table.items():
        node = element
        for key in path[:-1]:
            node = node.setdefault(key, {})
        node[path[-1]] = column.feature
    return element


def joined(before: Table, now: Table) -> Table:
    """Returns the features that hold the rows of two tables, in the order of the first."""
    widening.check_same_names(before, now)
    return {p: widening.join(nested.path_name(p), own, now[p]) for p, own in before.items()}


class WideningWriter:
    """A context that writes outputs as shards, and rewrites those when a feature must widen.

    Attributes:
        kinds: The features so far, as columns without rows.
    """

    def __init__(
        self, folder: str, memory: int, sync: bool, shard_bytes: int | None = None
    ) -> None:
        self._folder, self._options = folder, (memory, sync, shard_bytes)
        self._stack = contextlib.ExitStack()
        self._shards: ShardWriter | None = None
        self._leading_empty = 0
        self.kinds: Table = {}

    def __enter__(self) -> WideningWriter:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.close()

    @property
    def has_rows(self) -> bool:
        """Whether any client so far has an example."""
        return self._shards is not None

    def append(self, output: Output) -> None:
        """Adds the next clients. Those without rows have a say in the features only if all are."""
        table, _, sizes, continued = output
        if not sizes.any():
            self.kinds = self.kinds or table
            if self._shards is None:
                self._leading_empty += len(sizes)
            else:
                self._append_empty(self._shards, len(sizes))
            return
        if self._shards is None:
            self._shards = self._start(joined(table, table))
        before, self.kinds = self.kinds, joined(self.kinds, table)
        if store.feature.element_to_json(element_of(self.kinds)) != self._layout:
            old, old_sizes = self._shards.finish()
            paths = [os.path.join(self._folder, shard.file.name) for shard in old]
            self._stack.close()
            self._shards = self._start(self.kinds)
            self.rewrite(before, paths, old_sizes)
            for path in paths:
                os.remove(path)
        self._append_rows(table, sizes, continued)

    def rewrite(self, kinds: Table, paths: list[str], sizes: np.ndarray) -> None:
        """Adds the clients of finished shards, whose features are narrower."""
        offsets, start = offsets_of(sizes), 0
        for path in paths:
            with pa.OSFile(path) as file:
                blocks = pa.ipc.open_file(file)
                for block in map(blocks.get_batch, range(blocks.num_record_batches)):
                    pairs = zip(kinds.items(), block.columns, strict=True)
                    table = {key: own._replace(array=array) for (key, own), array in pairs}
                    span = span_of(offsets, start, start + len(block))
                    self._append_rows(table, span.sizes, span.continued)
                    start += len(block)

    def start(self, kinds: Table) -> None:
        """Sets the features, for a caller that knows them."""
        self._shards = self._start(kinds)

    def finish(self) -> tuple[list[Shard], np.ndarray]:
        """Returns the shards, and the size of each client."""
        return (self._shards or self._start(self.kinds)).finish()

    def _start(self, kinds: Table) -> ShardWriter:
        if not kinds:
            raise InputError("The function returned no features. It must return at least one.")
        element = element_of(kinds)
        self.kinds, self._layout = kinds, store.feature.element_to_json(element)
        shards = ShardWriter(self._folder, element, *self._options)
        self._stack.enter_context(shards)
        self._append_empty(shards, self._leading_empty)
        self._leading_empty = 0
        return shards

    @staticmethod
    def _append_empty(shards: ShardWriter, count: int) -> None:
        if count:
            shards.append(pa.RecordBatch.from_pylist([], shards.schema), np.zeros(count, np.int64))

    def _append_rows(self, table: Table, sizes: np.ndarray, continued: bool) -> None:
        shards: Any = self._shards
        arrays = [
            widening.widen(nested.path_name(path), table[path], kind.feature)
            for path, kind in self.kinds.items()
        ]
        shards.append(pa.RecordBatch.from_arrays(arrays, schema=shards.schema), sizes, continued)


def write_shards(
    step: str, source: Source, outputs: Iterable[Output], writer: WideningWriter
) -> None:
    """Appends the outputs of a step on a source, and names the client of any that does not fit."""
    for output in outputs:
        try:
            writer.append(output)
        except InputError as error:
            position = output.first + int(output.sizes.astype(bool).argmax())
            raise inputs.failure(step, f"client {source.ids.at(position)!r}", error) from None


def write(step: str, source: Source, outputs: Iterable[Output], target: store.Target) -> Source:
    """Writes the outputs for all of a source's clients as a store."""
    with Transaction(target) as transaction:
        with WideningWriter(transaction.folder, target.memory, target.path is not None) as writer:
            write_shards(step, source, outputs, writer)
            shards, sizes = writer.finish()
        element = element_of(writer.kinds)
        return opened(source, commit_shards(transaction, element, shards, source.ids.text(), sizes))


def target_after(source: Source, step: dict[str, Any], target: store.Target) -> store.Target:
    """Returns the target for a step that gives a source's clients other examples."""
    origin = origins.after(source.origin, step, ["partitioner"])
    return dataclasses.replace(target, origin=origin, attributes=lambda _: source.attributes)


def opened(source: Source, written: store.Store) -> Source:
    """Returns a new store of a source's clients. Unless it is kept, their ids keep their type."""
    return StoreSource(written, source.ids if written.temporary else None)
