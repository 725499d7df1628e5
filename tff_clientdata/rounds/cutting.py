"""Cutting arrays of examples into batches of views."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import nested
from tff_clientdata.store import Gatherer

Arrays = Sequence[np.ndarray]
Bounds = Iterable[Sequence[int]]


class Cutter:
    """Makes batches from the arrays that a gatherer's `tables` returns."""

    def __init__(self, gatherer: Gatherer) -> None:
        self._structure = structure = gatherer.element
        self._kind, self._places, self.by_feature = (
            type(structure),
            gatherer.places,
            gatherer.by_feature,
        )
        is_flat = self._kind in (dict, collections.OrderedDict) and not any(
            isinstance(child, dict | tuple) for child in structure.values()
        )
        self._keys = list(structure) if is_flat else []
        self._has_tables = tuple in map(type, self._places)

    def cut(self, arrays: Arrays, lists: Bounds) -> Iterator[list[Any]]:
        """Yields a list of batches for each list of bounds."""
        if not self._keys:
            return self._nested(self.by_feature(arrays), lists)
        if self._has_tables:
            return self._wide(arrays, lists)
        return self._flat(self.by_feature(arrays), lists)

    def _nested(self, arrays: Arrays, lists: Bounds) -> Iterator[list[Any]]:
        pack = nested.packer(self._structure)
        for spans in map(itertools.pairwise, lists):
            yield [pack(iter([array[a:b] for array in arrays])) for a, b in spans]

    # These two are most of a round's time where batches are small, and `strict` would add a third.

    def _flat(self, arrays: Arrays, lists: Bounds) -> Iterator[list[Any]]:
        kind, pairs = self._kind, [*zip(self._keys, arrays)]  # noqa: B905
        for bounds in lists:
            batches, start = [], bounds[0]
            for stop in bounds[1:]:
                batch = kind()
                for key, array in pairs:
                    batch[key] = array[start:stop]
                batches.append(batch)
                start = stop
            yield batches

    def _wide(self, arrays: Arrays, lists: Bounds) -> Iterator[list[Any]]:
        """Iterating over a table's rows makes views faster than slicing each."""
        tables = [
            ([*map(self._keys.__getitem__, place)], array)
            if isinstance(place, tuple)
            else ([self._keys[place]], array[None])
            for place, array in zip(self._places, arrays, strict=True)
        ]
        for bounds in lists:
            batches = []
            for start, stop in itertools.pairwise(bounds):
                batches.append(batch := self._kind.fromkeys(self._keys))
                for keys, table in tables:
                    dict.update(batch, zip(keys, table[:, start:stop]))  # noqa: B905
            yield batches
