"""Making one client of several. The result is a store, so that a client is again one range."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources import attributes, origins, stored
from tff_clientdata.sources.combined import Concatenation, common_kind
from tff_clientdata.sources.ids import Ids, IndexedIds
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source
from tff_clientdata.store.ids import IdIndex, as_text


def merge_clients(source: Source, by: str | Mapping[Any, Any], target: store.Target) -> store.Store:
    """Does `ClientData.merge_clients`."""
    if isinstance(by, str):
        column = attributes.find(source.attributes, by, "by")
    elif hasattr(by, "items"):
        column = attributes.column_of("by", by, source.ids)
    else:
        raise arguments.refusal("by", "an attribute's name, or a dict from id to new id", by)
    owners, ids = attributes.levels(column, source.ids, "by")
    if (unnamed := ids.find("")) >= 0:
        client_id = source.ids.at(np.argmax(owners == unnamed))
        raise InputError(f"The value of by= is missing for the client {client_id!r}: give it one.")
    kept = {}
    for name, values in source.attributes.items():
        merged = attributes.first_of_each(values, owners, len(ids))
        if attributes.first_difference(merged.take(owners), values) is None:
            kept[name] = merged
    step = {"step": "merge_clients", "by": by if isinstance(by, str) else None}
    origin = origins.after(source.origin, step, ["partitioner", "hierarchies"])
    return _write(source, owners, ids, dataclasses.replace(target, origin=origin), kept)


def concatenate(parts: Sequence[Source], target: store.Target) -> Source:
    """Returns each client of any of the parts, with its examples from every part in turn."""
    encoded = pa.concat_arrays([part.ids.text() for part in parts]).dictionary_encode()
    if len(encoded.dictionary) == len(encoded):
        return Concatenation(parts)
    ids = IndexedIds(IdIndex.build(encoded.dictionary), common_kind(parts))
    owners = encoded.indices.to_numpy().astype(np.int64)
    joined = Concatenation(parts, IndexedIds(IdIndex.build(as_text(np.arange(len(owners))))))
    counts = np.array([len(part) for part in parts])
    kept = {}
    for name in joined.attributes:
        has_it = np.array([name in part.attributes for part in parts])
        given = [{name: part.attributes[name]} for part in parts if name in part.attributes]
        values = attributes.chained(given, counts[has_it].tolist())[name]
        own = owners[has_it.repeat(counts)]
        kept[name] = attributes.settled(name, attributes.first_of_each(values, own, len(ids)))
        if (row := attributes.first_difference(kept[name].take(own), values)) is not None:
            raise attributes.conflict(name, ids.at(own[row]), kept[name][own[row]], values[row])
    (step,) = joined.origin["steps"]
    target = dataclasses.replace(target, origin={"steps": [step | {"merge": True}]})
    written = _write(joined, owners, ids, target, kept)
    return stored.StoreSource(written, IndexedIds(written, ids.kind))


def _write(
    source: Source, owners: np.ndarray, ids: Ids, target: store.Target, kept: store.Attributes
) -> store.Store:
    """Writes a store, given the position among `ids` of the new client of each old one."""
    source, order = stored.with_known_text(source), owners.argsort(kind="stable")
    owners, previous = owners[order], -1
    rows = Selection(source, None, order).source_rows()
    target = dataclasses.replace(target, attributes=lambda _: kept, source_rows=lambda _: rows)
    with store.Writer(source.features, target) as writer:
        for scanned, (columns, sizes, _) in source.placed_chunks(order):
            own = owners[scanned]
            merged = np.add.reduceat(sizes, np.flatnonzero(np.diff(own, prepend=-1)))
            writer.append(source.gatherer.batch(columns), merged, own.item(0) == previous)
            previous = own.item(-1)
        return writer.commit(ids.text())
