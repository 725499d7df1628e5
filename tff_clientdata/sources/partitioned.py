"""Writing a store whose clients a partitioner makes."""

import dataclasses
import os
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata import partition, store
from tff_clientdata.base import arrow, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import group_order, narrow_group_order, offsets_of, ranges
from tff_clientdata.files import temporary
from tff_clientdata.partition.base import ByColumn
from tff_clientdata.partition.labels import masked
from tff_clientdata.sources import fingerprints, origins, stored
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source
from tff_clientdata.store.ids import as_text
from tff_clientdata.store.transaction import check_free

_SORTED_AT_ONCE = 1 << 20


def write(
    element: Any,
    batches: Iterable[pa.RecordBatch],
    partitioner: Any,
    target: store.Target,
    outside: dict[str, tuple[store.Feature, list[pa.Array]]] | None = None,
    earlier_rows: np.ndarray | None = None,
) -> store.Store:
    """Writes rows as the clients that a partitioner, or a user's function, assigns them to.

    `outside` has the columns that only the partitioner reads, complete once `batches` ends.
    `earlier_rows` has each row's number in an earlier table, which the store then records.
    """
    unkept = outside or {}
    partitioner = partition.as_partitioner(partitioner)
    features = dict(zip(store.feature.schema(element).names, nested.leaves(element), strict=True))
    for name in partitioner.columns:
        if name not in features and name not in unkept:
            raise InputError(
                f"The partitioner reads the column {name!r}, but the columns are {list(features)}."
            )

    named = features | {name: feature for name, (feature, _) in unkept.items()}
    for name, assumed in partitioner.class_names.items():
        if name in named:
            _check_classes(name, assumed, named[name])
    assignments: list[partition.Assignment] = []

    def assign(table: pa.Table) -> Any:
        kept = (name for name in partitioner.columns if name not in unkept)
        columns = {name: _values(features[name], table[name]) for name in kept}
        for name, (feature, arrays) in unkept.items():
            columns[name] = _values(feature, pa.chunked_array(arrays))
        if isinstance(partitioner, ByColumn):
            columns = {n: masked(own, bool(named[n].class_names)) for n, own in columns.items()}
        assignments.append(partitioner.assign(len(table), columns))
        return assignments[0]

    def source_rows(ids: pa.Array) -> np.ndarray:
        rows = _rows_in_order(assignments[0], partitioner.row_order, ids)
        return rows if earlier_rows is None else earlier_rows[rows]

    origin = origins.partitioned(target.origin, partitioner.describe())
    target = dataclasses.replace(target, origin=origin, source_rows=source_rows)
    if not isinstance(partitioner, partition.Published) or not partitioner.fingerprint:
        return store.write_partitioned(element, batches, assign, target, partitioner.row_order)
    check_free(target)
    draft = dataclasses.replace(target, path=None)  # Only what has passed goes to the path.
    written = stored.StoreSource(
        store.write_partitioned(element, batches, assign, draft, partitioner.row_order)
    )
    ordered = Selection(written, None, written.ids.positions(partitioner.client_ids))
    partitioner.check(fingerprints.fingerprint(ordered), feature_types(ordered))
    return stored.write(ordered, target)


def _check_classes(name: str, assumed: tuple[str, ...], feature: store.Feature) -> None:
    """Raises if a label may mean one thing here and another in what the partitioner follows."""
    names = store.feature.common_classes(name, [assumed, feature.class_names])
    if bool(assumed) == bool(feature.class_names):
        return
    is_renumbered = any(own.isdigit() and own != str(at) for at, own in enumerate(names))
    if is_renumbered or feature.dtype == "string":
        here, there = ("plain values", "classes") if assumed else ("classes", "plain values")
        raise InputError(
            f"{name!r} holds {here} here, but {there} in the data that the partitioner follows, "
            f"and the classes {list(names[:10])} are numbered from 0. Import both with "
            f"dtypes={{{name!r}: 'category'}}."
        )


def _rows_in_order(
    assignment: partition.Assignment, row_order: np.ndarray | None, ids: pa.Array
) -> np.ndarray:
    """Returns the rows that are kept, in the order of a store that has these clients.

    It sorts some rows at a time, and many go to a temporary file, so that its memory is bounded.
    """
    names, clients = assignment
    clients = clients if row_order is None else clients[row_order]
    # Rows that are left out, whose client is -1, come last.
    ranks = np.append(arrow.to_numpy(pc.index_in(as_text(names), value_set=ids)), len(ids))
    ranks, step = ranks.astype(np.min_scalar_type(len(ids))), max(_SORTED_AT_ONCE, len(ids))
    if len(clients) <= step:
        order = narrow_group_order(ranks[clients])[: np.count_nonzero(clients >= 0)]
    else:
        starts, count = range(0, len(clients), step), len(ids) + 1
        sizes = sum(np.bincount(ranks[clients[at : at + step]], minlength=count) for at in starts)
        places, dtype = offsets_of(sizes), np.min_scalar_type(len(clients))
        os.makedirs(root := temporary.root_folder(), exist_ok=True)
        with tempfile.TemporaryFile(dir=root) as file:
            order = np.memmap(file, dtype, "w+", shape=len(clients))
        kept = places.item(-2)
        for at in starts:
            own = np.bincount(keys := ranks[clients[at : at + step]], minlength=count)
            order[ranges(places[:-1], own)] = group_order(keys) + at
            places[:-1] += own
        order = np.asarray(order[:kept])
    return order if row_order is None else row_order[order]


def rows_by_client(source: Source) -> dict[Any, np.ndarray]:
    """Does `ClientData.source_rows`."""
    rows = source.source_rows()
    if rows is None:
        raise InputError(
            "These data do not know their source rows. Those are recorded when a partitioner makes "
            "the clients, and follow splits, subsets, filters and save, but not preprocess, "
            "map_clients or a join of different tables. Partition the table, and ask before those."
        )
    bounds = offsets_of(source.sizes(source.all_positions()))[1:-1]
    return dict(zip(source.ids.as_list(), np.split(rows.astype(np.int64), bounds), strict=True))


def feature_types(source: Source) -> dict[str, str]:
    """Returns the dtype and shape of each feature, by name."""
    gatherer = source.gatherer
    return dict(zip(gatherer.schema.names, map(str, gatherer.features), strict=True))


def _values(feature: store.Feature, column: pa.ChunkedArray) -> np.ndarray:
    if feature.dtype == "string" and feature.shape == ():
        encoded = column.dictionary_encode().combine_chunks()  # One object per distinct label.
        return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]
    return store.to_arrays(feature, pa.record_batch({"values": column.combine_chunks()}))


def repartition(source: Source, partitioner: Any, target: store.Target) -> store.Store:
    """Does `ClientData.repartition`."""
    origins.check_unbatched(origins.steps(source.origin), "repartition")
    source = stored.with_known_text(source)
    batches = (source.gatherer.batch(chunk.columns) for chunk in source.chunks())
    origin = origins.after(source.origin, {"step": "repartition"}, ["hierarchies"])
    target = dataclasses.replace(target, origin=origin)
    return write(source.features, batches, partitioner, target, None, source.source_rows())
