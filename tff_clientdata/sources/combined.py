"""Views that join several sources: side by side, or one after another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base import nested, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import as_slice, groups, offsets_of, ranges
from tff_clientdata.sources import attributes, origins
from tff_clientdata.sources.ids import Ids, IndexedIds
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Chunk, Rows, Source
from tff_clientdata.store import Attributes, Columns, Feature, Gatherer, Wanted
from tff_clientdata.store.feature import common_classes
from tff_clientdata.store.ids import IdIndex

# The steps that decide which examples of a client a view has, and in what order.
_ROW_STEPS = ("split_examples", "filter_examples", "sort_examples")


class _Combined(Source):
    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts = parts
        self.is_static = all(part.is_static for part in parts)
        self.is_remote = any(part.is_remote for part in parts)
        self.has_index = all(part.has_index for part in parts)

    @property
    def identity(self) -> int:
        return seeds.derive(*(part.identity for part in self.parts))

    def _origin(self, name: str) -> origins.Origin:
        steps = [origins.steps(part.origin) for part in self.parts]
        return {"steps": [{"step": name, "parts": steps}]}


class Zip(_Combined):
    """Sources with the same clients, example by example. `structure` is a nest of them."""

    def __init__(self, structure: Any) -> None:
        first, *others = nested.leaves(structure)
        super().__init__([first, *(_aligned(part, first) for part in others)])
        self.structure, self.ids = nested.pack(structure, self.parts), first.ids
        self.row_bytes = sum(part.row_bytes for part in self.parts)
        _check_same_examples(self.parts)
        _ = self.attributes  # Parts that disagree are refused now.
        if self.is_static:
            self._equal_sizes(self.all_positions())

    @functools.cached_property
    def features(self) -> Any:
        return nested.map_leaves(lambda part: part.features, self.structure)

    @functools.cached_property
    def _homes(self) -> list[tuple[int, int]]:
        """For each feature, its part and its number there."""
        counts = (len(part.gatherer.features) for part in self.parts)
        return [(part, own) for part, count in enumerate(counts) for own in range(count)]

    def _equal_sizes(self, positions: np.ndarray) -> np.ndarray:
        """Returns these clients' sizes, after checking that all parts agree on them."""
        sizes = np.stack([part.sizes(positions) for part in self.parts])
        for column in np.flatnonzero((sizes != sizes[0]).any(axis=0))[:1]:
            raise self._unequal(positions[column], sizes[:, column].tolist())
        return sizes[0]

    def _unequal(self, position: int, sizes: list[int]) -> InputError:
        return InputError(
            "zip needs equal numbers of examples in every part, but client "
            f"{self.ids.at(position)!r} has {sizes}."
        )

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.parts[0].sizes(positions) if self.is_static else self._equal_sizes(positions)

    def expected_sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.parts[0].expected_sizes(positions)

    def shares(self, wanted: Wanted) -> list[tuple[Source, Wanted]]:
        """Returns the parts that have any of these features, and what is wanted of each."""
        return self._whole_shares if wanted is self.gatherer.everything else self._shares(wanted)

    @functools.cached_property
    def _whole_shares(self) -> list[tuple[Source, Wanted]]:
        return self._shares(self.gatherer.everything)

    def _shares(self, wanted: Wanted) -> list[tuple[Source, Wanted]]:
        shares: dict[int, dict[int, int]] = {}
        for column, number in wanted.items():
            part, own = self._homes[number]
            shares.setdefault(part, {})[column] = own
        return [(self.parts[part], share) for part, share in shares.items()]

    def take(self, positions: np.ndarray, rows: Rows | None, wanted: Wanted) -> Columns:
        tables = [part.take(positions, rows, share) for part, share in self.shares(wanted)]
        if not self.is_static and len(counts := {table.num_rows for table in tables}) > 1:
            raise self._unequal(positions.item(0), sorted(counts))
        # Without rows, only some parts may have a piece, which would be taken to hold all columns.
        pieces = [piece for table in tables if table.num_rows for piece in table.pieces]
        return Columns(tables[0].num_rows, pieces)

    def scan(self, positions: np.ndarray, wanted: Wanted, gatherer: Gatherer) -> Iterator[Chunk]:
        if self.is_static:
            return super().scan(positions, wanted, gatherer)
        clients = (self.take(position, None, wanted) for position in positions[:, None])
        return (Chunk(columns, np.array([columns.num_rows])) for columns in clients)

    @property
    def origin(self) -> origins.Origin:
        return self._origin("zip")

    def source_rows(self) -> np.ndarray | None:
        return next((own for part in self.parts if (own := part.source_rows()) is not None), None)

    @functools.cached_property
    def attributes(self) -> Attributes:
        return attributes.united([part.attributes for part in self.parts], self.ids)


def _aligned(source: Source, like: Source) -> Source:
    """Returns a source with its clients in the order of `like`, which must have the same."""
    if source.ids is like.ids or (text := like.ids.text()).equals(source.ids.text()):
        return source
    positions = source.ids.find_all(text)
    if positions.min() < 0:
        stray = like.ids.at(positions.argmin())
    elif len(source) > len(like):
        stray = source.ids.at(like.ids.find_all(source.ids.text()).argmin())
    else:
        return Selection(source, None, positions)
    raise InputError(
        f"zip needs the same client ids in every part, but only some have {stray!r}. Take a "
        "subset() of the ids that they share."
    )


def _check_same_examples(parts: Sequence[Source]) -> None:
    """Refuses parts whose examples were chosen in different ways, and so do not belong together."""
    choices: dict[tuple[str, ...], set[int]] = {}  # For each choice, the backends it was made of.
    for part in parts:
        steps = origins.all_steps(origins.steps(part.origin))
        of_rows = (s for s in steps if s["step"] in _ROW_STEPS or s.get("over") == "examples")
        choice = tuple(dict.fromkeys(map(str, of_rows)))
        choices.setdefault(choice, set()).update(id(own) for own in part.walk() if not own.inputs)
    # A part with no such step may have come in that order, unless another was sorted from it.
    sorted_roots = (roots for own, roots in choices.items() if "'sort_examples'" in "".join(own))
    if choices.get((), set()).isdisjoint(itertools.chain(*sorted_roots)):
        choices.pop((), None)
    if len(found := sorted(choices)) > 1:
        one, other = (", ".join(choice) or "all, as they came" for choice in found[:2])
        raise InputError(
            "zip would pair examples that do not belong together, since its parts chose theirs "
            f"differently: {one} against {other}. Zip first, and split, filter or sort the result."
        )


class Concatenation(_Combined):
    """The clients of each of some sources in turn, whose features are the same but for order.

    A concatenation of concatenations folds into one.

    Args:
        parts: The sources.
        ids: What to call the clients, in place of their own ids, which must otherwise be distinct.

    Attributes:
        starts: The position of each part's first client, and last the number of clients.
    """

    def __init__(self, parts: Sequence[Source], ids: Ids | None = None) -> None:
        if ids is None:
            text = pa.concat_arrays([part.ids.text() for part in parts])
            index = IdIndex.build(text, "to join its examples from all parts, pass merge=True")
            ids = IndexedIds(index, common_kind(parts))
        self.ids = ids
        flat = (part.parts if isinstance(part, Concatenation) else [part] for part in parts)
        super().__init__(list(itertools.chain(*flat)))
        self.starts = offsets_of([len(part) for part in self.parts])
        self.row_bytes = max(part.row_bytes for part in self.parts)
        _ = self.attributes  # Attributes that cannot be joined are refused now.

    @functools.cached_property
    def features(self) -> Any:
        return common_features(self.parts)

    @functools.cached_property
    def _part_features(self) -> list[list[int] | None]:
        """For each part, its number for each feature; `None` where the numbers are the same."""
        found = [
            nested.leaves(nested.map_leaves(lambda _, own: own, self.features, numbered))
            for numbered in (nested.numbered(part.features) for part in self.parts)
        ]
        return [None if own == found[0] else own for own in found]

    def wanted_of(self, part: int, wanted: Wanted) -> Wanted:
        """Returns a part's numbers for these features."""
        own = self._part_features[part]
        return wanted if own is None else {column: own[n] for column, n in wanted.items()}

    @functools.cached_property
    def _owners(self) -> np.ndarray:
        """The part of each client."""
        numbers = np.arange(len(self.parts), dtype=np.min_scalar_type(len(self.parts)))
        return numbers.repeat(np.diff(self.starts))

    def locate(self, position: int) -> tuple[int, int]:
        """Returns a client's part, and its position there."""
        part = self._owners.item(position)
        return part, position - self.starts.item(part)

    def _by_part(self, positions: np.ndarray) -> Iterator[tuple[int, Any, np.ndarray]]:
        """Yields each part that has some of these clients, which they are, and their positions."""
        for part, own in groups(self._owners.take(positions)):
            yield part, own, positions[own] - self.starts.item(part)

    def _per_client(self, method: str, positions: np.ndarray) -> np.ndarray:
        sizes = np.empty(len(positions), np.int64)
        for part, own, there in self._by_part(positions):
            sizes[own] = getattr(self.parts[part], method)(there)
        return sizes

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        return self._per_client("sizes", positions)

    def expected_sizes(self, positions: np.ndarray) -> np.ndarray:
        return self._per_client("expected_sizes", positions)

    def take(self, positions: np.ndarray, rows: Rows | None, wanted: Wanted) -> Columns:
        if len(positions) == 1:
            part, position = self.locate(positions.item())
            return self.parts[part].take(self.only(position), rows, self.wanted_of(part, wanted))
        counts = self.sizes(positions) if rows is None else rows.counts
        offsets = None if counts is None else offsets_of(counts)
        pieces = []
        for part, own, there in self._by_part(positions):
            places, own_counts = own, None
            if counts is not None and offsets is not None:
                own_counts = counts[own]
                places = as_slice(ranges(offsets[:-1][own], own_counts))
            own_rows = rows and Rows(own_counts, rows.indices[places])
            table = self.parts[part].take(there, own_rows, self.wanted_of(part, wanted))
            pieces += [piece.moved(places) for piece in table.pieces]
        return Columns(len(positions) if offsets is None else offsets.item(-1), pieces)

    def scan(self, positions: np.ndarray, wanted: Wanted, gatherer: Gatherer) -> Iterator[Chunk]:
        if self.is_static:
            yield from super().scan(positions, wanted, gatherer)
            return
        owners = self._owners.take(positions).astype(np.int64)
        for first, last in itertools.pairwise(np.diff(owners, prepend=-1, append=-1).nonzero()[0]):
            part = owners.item(first)
            there = positions[first:last] - self.starts.item(part)
            yield from self.parts[part].scan(there, self.wanted_of(part, wanted), gatherer)

    def source_rows(self) -> np.ndarray | None:
        first, *others = (origins.until_partitioned(origins.steps(p.origin)) for p in self.parts)
        if not first or any(own != first for own in others):  # Their rows are of other tables.
            return None
        found: list[Any] = [part.source_rows() for part in self.parts]
        return None if any(own is None for own in found) else np.concatenate(found)

    @functools.cached_property
    def origin(self) -> origins.Origin:
        return self._origin("concatenate")

    @functools.cached_property
    def attributes(self) -> Attributes:
        return attributes.chained([own.attributes for own in self.parts], [*map(len, self.parts)])


def common_kind(parts: Sequence[Source]) -> type:
    """Returns the type of the parts' ids, which is text if they differ."""
    return parts[0].ids.kind if len({part.ids.kind for part in parts}) == 1 else str


def common_features(parts: Sequence[Source]) -> Any:
    """Returns the first part's element, with only what all parts know of text and of classes.

    Raises:
        InputError: If the parts number some feature's classes differently.
    """

    def common(name: str, *features: Feature) -> Feature:
        named = [feature.class_names for feature in features]
        longest = common_classes(name, named)
        first = features[0] if all(own.text for own in features) else features[0].as_bytes
        return first.with_classes(longest if all(named) else ())

    names = nested.pack(parts[0].features, parts[0].gatherer.schema.names)
    return nested.map_leaves(common, names, *(part.features for part in parts))
