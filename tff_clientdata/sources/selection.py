"""The view that chooses among one source's clients, examples and features."""

from __future__ import annotations

import collections
import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata.base import arguments, nested, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import cuts, offsets_of, ranges
from tff_clientdata.sources import attributes, origins
from tff_clientdata.sources.ids import SubsetIds, hash_arrays
from tff_clientdata.sources.source import Chunk, Rows, Source
from tff_clientdata.store import Attributes, Columns, Gatherer, Wanted

_INDEXED_ROWS = 1 << 18  # So many int64 row numbers are worked on at a time.


class RowMap(NamedTuple):
    """For each client of a view, which of its examples in the parent the view has, in order.

    Client `i` has the examples `indices[starts[i] : starts[i] + sizes[i]]`.
    """

    starts: np.ndarray
    sizes: np.ndarray
    indices: np.ndarray

    @classmethod
    def of(cls, sizes: np.ndarray, indices: np.ndarray) -> RowMap:
        """Takes the indices of client after client, and keeps them in as few bytes as hold them."""
        narrow = np.min_scalar_type(-1 - int(indices.max(initial=0)))
        return cls(offsets_of(sizes)[:-1], sizes, indices.astype(narrow, copy=False))

    @classmethod
    def joined(cls, maps: Sequence[RowMap]) -> RowMap:
        """Returns the clients of each map in turn. The maps come from `of`."""
        sizes = np.concatenate([own.sizes for own in maps])
        return cls.of(sizes, np.concatenate([own.indices for own in maps]))

    def in_parent(self, positions: np.ndarray, rows: Rows | None) -> Rows:
        """Returns what these rows of the view's clients, or all of them, are in the parent."""
        if rows is None and len(positions) == 1:
            start, size = self.starts.item(positions.item()), self.sizes.take(positions)
            return Rows(size, self.indices[start : start + size.item()].astype(np.int64))
        starts = self.starts.take(positions)
        if rows is None:
            counts = self.sizes.take(positions)
            stops = starts + counts
            if len(starts) and (starts[1:] == stops[:-1]).all():  # Neighbours, as in a scan.
                return Rows(counts, self.indices[starts[0] : stops[-1]].astype(np.int64))
            return Rows(counts, self.indices.take(ranges(starts, counts)).astype(np.int64))
        found = self.indices.take(rows.spread(starts) + rows.indices)
        return Rows(rows.counts, found.astype(np.int64))


class Selection(Source):
    """Some clients, examples and features of a parent. Nested selections fold into one.

    Args:
        parent: What to choose from.
        step: What the origin records, or `None` for a selection that users never see.
        positions: Distinct clients, or `None` for all. The others cannot be read through it.
        rows: The examples of each of those clients, or `None` for all. It needs a static parent.
        paths: The new element, with each leaf a list of the keys that lead to its value in the
            parent's; or `None` for the parent's element.
        added: Attributes of its own clients, beside or in place of the parent's; `None` hides one.
    """

    def __init__(
        self,
        parent: Source,
        step: dict[str, Any] | None,
        positions: np.ndarray | None = None,
        rows: RowMap | None = None,
        paths: Any = None,
        added: Mapping[str, pa.Array | None] | None = None,
    ) -> None:
        self.ids = parent.ids if positions is None else SubsetIds(parent.ids, positions)
        self._origin = self._origin_after(parent.origin, step, positions, rows)
        self._added: dict[str, pa.Array | None] = dict(added or {})
        if isinstance(parent, Selection):
            for_all = parent._added
            kept = {name: column for name, column in for_all.items() if column is not None}
            self._added = {**for_all, **attributes.taken(kept, positions), **self._added}
            rows = parent._rows_in_parent(positions, rows)
            positions = _composed(parent.positions, positions)
            paths, parent = _paths_in_parent(parent.paths, paths), parent.parent
        self.parent: Source = parent
        self.positions: np.ndarray | None = positions
        self.rows: RowMap | None = rows
        self.paths: Any = paths
        self.is_static, self.has_index = parent.is_static, parent.has_index
        self.row_bytes, self.is_remote = parent.row_bytes, parent.is_remote

    def _origin_after(
        self, origin: origins.Origin, step: Any, positions: Any, rows: Any
    ) -> origins.Origin:
        untrue = [] if positions is None and rows is None else ["partitioner"]
        origin = origins.after(origin, step, untrue) if step else origin
        if step and positions is not None and "hierarchies" in origin:
            own = origin["hierarchies"].items()
            origin["hierarchies"] = {i: value for i, value in own if self.ids.find(i) >= 0}
        return origin

    def _rows_in_parent(self, positions: np.ndarray | None, rows: RowMap | None) -> RowMap | None:
        """Returns the row map of a selection of this one, in terms of this one's parent."""
        if self.rows is None or (positions is None and rows is None):
            return rows or self.rows
        positions = self.all_positions() if positions is None else positions
        if rows is None:
            return RowMap(
                self.rows.starts[positions], self.rows.sizes[positions], self.rows.indices
            )
        own = rows.in_parent(np.arange(len(positions)), None)
        return RowMap.of(rows.sizes, self.rows.in_parent(positions, own).indices)

    def arrange(self, element: Any) -> Any:
        """Returns an element, spec or example of the parent as this view has it."""
        return element if self.paths is None else nested.arranged(element, self.paths)

    @functools.cached_property
    def features(self) -> Any:
        return self.arrange(self.parent.features)

    @functools.cached_property
    def _parent_features(self) -> list[int]:
        """The number in the parent of each of this view's features."""
        return nested.leaves(self.arrange(nested.numbered(self.parent.features)))

    def wanted_of_parent(self, wanted: Wanted) -> Wanted:
        """Returns the parent's numbers for these features."""
        if self.paths is None:
            return wanted
        return {column: self._parent_features[number] for column, number in wanted.items()}

    def _positions_in_parent(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.positions is None else self.positions.take(positions)

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        if self.rows is not None:
            return self.rows.sizes.take(positions)
        return self.parent.sizes(self._positions_in_parent(positions))

    def expected_sizes(self, positions: np.ndarray) -> np.ndarray:
        if self.is_static:
            return self.sizes(positions)
        return self.parent.expected_sizes(self._positions_in_parent(positions))

    def take(self, positions: np.ndarray, rows: Rows | None, wanted: Wanted) -> Columns:
        if self.rows is not None:
            rows = self.rows.in_parent(positions, rows)
        positions = self._positions_in_parent(positions)
        return self.parent.take(positions, rows, self.wanted_of_parent(wanted))

    def scan(self, positions: np.ndarray, wanted: Wanted, gatherer: Gatherer) -> Iterator[Chunk]:
        if self.rows is not None:
            return super().scan(positions, wanted, gatherer)
        positions = self._positions_in_parent(positions)
        return self.parent.scan(positions, self.wanted_of_parent(wanted), gatherer)

    def source_rows(self) -> np.ndarray | None:
        found = self.parent.source_rows()
        if found is None or (self.positions is None and self.rows is None):
            return found
        starts = offsets_of(self.parent.sizes(self.parent.all_positions()))
        sizes, pieces = self.sizes(self.all_positions()), []
        for first, last in cuts(sizes + 1, _INDEXED_ROWS):
            own = np.arange(first, last)
            rows = self.rows.in_parent(own, None) if self.rows else Rows.all_of(sizes[own])
            pieces.append(found[rows.spread(starts[self._positions_in_parent(own)]) + rows.indices])
        return np.concatenate(pieces)

    @property
    def known_total(self) -> int | None:
        return super().known_total if self.rows is None else int(self.rows.sizes.sum())

    @property
    def identity(self) -> int:
        rows = hash_arrays(*self.rows or ())
        return seeds.derive(self.parent.identity, self.ids.identity, rows, str(self.paths))

    @property
    def origin(self) -> origins.Origin:
        return self._origin

    @functools.cached_property
    def attributes(self) -> Attributes:
        found = {**attributes.taken(self.parent.attributes, self.positions), **self._added}
        return {name: column for name, column in found.items() if column is not None}


def _composed(outer: np.ndarray | None, inner: np.ndarray | None) -> np.ndarray | None:
    return inner if outer is None else outer if inner is None else outer[inner]


def _paths_in_parent(outer: Any, inner: Any) -> Any:
    def follow(path: list[Any]) -> Any:
        found = outer
        for depth, key in enumerate(path):
            if isinstance(found, list):
                return [*found, *path[depth:]]
            found = found[key]
        return found

    return inner if outer is None else outer if inner is None else nested.map_leaves(follow, inner)


def subset(source: Source, ids: Iterable[Any]) -> Source:
    """Does `ClientData.subset`."""
    positions = source.ids.positions(ids)
    if not len(positions):
        raise InputError("At least one client_id is needed, but the subset has none.")
    ordered = np.sort(positions)
    for repeated in ordered[1:][ordered[1:] == ordered[:-1]][:1]:
        raise InputError(f"Duplicate client id {source.ids.at(repeated)!r}: give each client once.")
    return Selection(source, {"step": "subset", "num_clients": len(positions)}, positions)


def filter_clients(
    source: Source,
    min_examples: int | None,
    max_examples: int | None,
    where: Callable[[dict[str, np.ndarray]], Any] | None,
) -> Source:
    """Does `ClientData.filter_clients`."""
    bounds = {"min_examples": min_examples, "max_examples": max_examples}
    for name, bound in bounds.items():
        if bound is not None and not isinstance(bound, numbers.Real):
            wanted = "a number (to choose by id use subset, and by attributes where=)"
            raise arguments.refusal(name, wanted, bound)
    step = {"step": "filter_clients"} | {k: np.asarray(v).tolist() for k, v in bounds.items()}
    positions = source.all_positions()
    if where is not None:
        positions, step["where"] = _where(source, where), origins.name_of(where)
    if min_examples is None and max_examples is None:
        return Selection(source, step, positions)
    if (min_examples or 0) > 1 or max_examples:  # Only an empty client has no batch.
        origins.check_unbatched(origins.steps(source.origin), "filter_clients")
    sizes = source.sizes(positions)
    keep = sizes >= (min_examples or 0)
    if max_examples is not None:
        keep &= sizes <= max_examples
    if not keep.any():
        raise InputError(
            f"No client has min_examples={min_examples} and max_examples={max_examples}: their "
            f"sizes go from {sizes.min():,} to {sizes.max():,}."
        )
    return Selection(source, step, positions[keep])


def _where(source: Source, where: Callable[[dict[str, np.ndarray]], Any]) -> np.ndarray:
    if not callable(where):
        raise arguments.refusal("where", "a function of the attributes", where)
    keep = np.asarray(where(attributes.to_arrays(source.attributes)))
    if keep.dtype != bool or keep.shape != (len(source),):
        raise InputError(
            f"where must return a boolean for each of the {len(source):,} clients, such as "
            f"attributes['age'] > 17, but it returned {keep.dtype} of shape {keep.shape}."
        )
    if not keep.any():
        raise InputError("where is false for every client, and at least one is needed.")
    return np.flatnonzero(keep)


def with_attributes(source: Source, values: Mapping[str, Any]) -> Source:
    """Does `ClientData.with_attributes`."""
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise arguments.refusal("attributes", "a dict from each name to its values", values)
    added = {
        name: None if own is None else attributes.column_of(name, own, source.ids)
        for name, own in values.items()
    }
    return Selection(source, {"step": "with_attributes", "names": list(values)}, added=added)


def select(
    source: Source, features: str | int | Sequence[str | int], spec: Any = None
) -> Selection:
    """Does `ClientData.select`. The source's `spec` serves where it may have no `features`."""
    if isinstance(features, Mapping):
        raise arguments.refusal("features", "a name or a list of names", features)
    wanted = [features] if isinstance(features, str | int) else list(features)
    element = source.features if spec is None else spec
    chosen = _keys(element, wanted)
    if not chosen or len(set(chosen)) < len(chosen):
        raise InputError(f"features must name one or more features, each once, not {wanted}.")
    like = type(element).fromkeys(chosen) if isinstance(element, dict) else ()
    paths = nested.rebuild(like, [[key] for key in chosen])
    return Selection(source, {"step": "select", "features": chosen}, paths=paths)


def rename(source: Source, names: Mapping[Any, str], spec: Any = None) -> Source:
    """Does `ClientData.rename`. The source's `spec` serves where it may have no `features`."""
    if not isinstance(names, Mapping) or not all(isinstance(new, str) for new in names.values()):
        raise arguments.refusal("names", "a dict from old names to new ones, which are text", names)
    element = source.features if spec is None else spec
    given = dict(zip(_keys(element, list(names)), names.values(), strict=True))
    fields = dict(enumerate(getattr(element, "_fields", ())))
    paths: dict[Any, list[Any]] = {} if type(element) is dict else collections.OrderedDict()
    for key, _ in nested.children(element) or ():
        name = given.get(key, fields.get(key, key))
        if name in paths:
            raise InputError(f"Two features would be named {name!r}: rename or drop the other too.")
        if isinstance(element, tuple) and not isinstance(name, str):
            raise InputError(f"The examples are tuples, so give each item a name, also {key}.")
        paths[name] = [key]
    step = {"step": "rename", "names": {str(old): new for old, new in names.items()}}
    return Selection(source, step, paths=paths or None)


def _keys(element: Any, names: list[Any]) -> list[Any]:
    """Returns the key in an element of each name, which may also be a named tuple's field."""
    keys = {key: key for key, _ in nested.children(element) or ()}
    keys |= {name: index for index, name in enumerate(getattr(element, "_fields", ()))}
    for name in names:
        if name not in keys:
            raise InputError(f"There is no feature {name!r}; the features are {list(keys)}.")
    return [keys[name] for name in names]
