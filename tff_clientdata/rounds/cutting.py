"""Cutting arrays of examples into batches of views."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import nested

Place = int | tuple[int, ...]
"""What an array holds: the feature with this index or, a row for each, these scalar features."""

Arrays = Sequence[np.ndarray]
Bounds = Iterable[Sequence[int]]


class Cutter:
    """Makes batches in a structure, from an array for each of `places` or else for each leaf."""

    def __init__(self, structure: Any, places: list[Place] | None = None) -> None:
        self._structure, self._kind = structure, type(structure)
        self._places = None if places == [*range(len(places or ()))] else places
        is_flat = self._kind in (dict, collections.OrderedDict) and not any(
            isinstance(child, dict | tuple) for child in structure.values()
        )
        self._keys = list(structure) if is_flat else []
        self._has_tables = tuple in map(type, self._places or ())

    def by_feature(self, arrays: Arrays) -> Arrays:
        """Returns an array for each leaf."""
        if self._places is None:
            return arrays
        found: dict[int, np.ndarray] = {}
        for place, array in zip(self._places, arrays, strict=True):
            pairs = zip(place, array, strict=True) if isinstance(place, tuple) else [(place, array)]
            found.update(pairs)
        return [found[index] for index in range(len(found))]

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
            for place, array in zip(self._places or (), arrays, strict=True)
        ]
        for bounds in lists:
            batches = []
            for start, stop in itertools.pairwise(bounds):
                batches.append(batch := self._kind.fromkeys(self._keys))
                for keys, table in tables:
                    dict.update(batch, zip(keys, table[:, start:stop]))  # noqa: B905
            yield batches
