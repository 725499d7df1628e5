"""Examples by index: a map-style dataset, as PyTorch's `DataLoader` and Grain take."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tff_clientdata.augment.compose import Augmentation
from tff_clientdata.base import arguments, nested
from tff_clientdata.base.cached import Cached
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.export import structs
from tff_clientdata.export.table_form import TableForm
from tff_clientdata.sources import stored
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Rows, Source
from tff_clientdata.store import Columns, Feature, Gatherer

_AT_A_TIME = 32  # Iterating reads so many together, since each may be a large image.


class Examples(Cached, Sequence[Any]):
    """What `ClientData.examples` returns. Its pickle holds a store's path, not the examples."""

    def __init__(
        self, source: Source, client_id: Any, transform: Callable[[Any], Any] | None
    ) -> None:
        if transform is not None and not callable(transform):
            raise arguments.refusal("transform", "a function of one example", transform)
        if isinstance(transform, Augmentation):
            raise InputError(
                "A transform from augment works on batches, with a generator, and not on one "
                "example. Pass it to cohorts(transform=), or call transform(batch, rng) on each "
                "batch of pooled_batches."
            )
        positions = None if client_id is None else source.only(source.ids.position(client_id))
        if not (source.has_index and source.is_static):
            source, positions = stored.frozen(Selection(source, None, positions)), None
        self._positions = source.all_positions() if positions is None else positions
        self._offsets = offsets_of(source.sizes(self._positions))
        self._rows: np.ndarray | None = None
        if positions is not None and isinstance(source, Selection) and source.rows is not None:
            # With the client's rows looked up now, an item costs what it does without the view,
            # and a pickle does not hold the rows of all the other clients.
            self._rows = source.rows.in_parent(positions, None).indices
            self._positions = positions if source.positions is None else source.positions[positions]
            paths, source = source.paths, source.parent
            source = source if paths is None else Selection(source, None, paths=paths)
        self._source, self._transform = source, transform

    def __len__(self) -> int:
        return self._offsets.item(-1)

    def __repr__(self) -> str:
        return f"<Examples: {len(self):,} examples of {len(self._positions):,} clients>"

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        return self.__getitems__([index])[0]

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _AT_A_TIME):
            yield from self[start : start + _AT_A_TIME]

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        """Returns several examples, found together. A `DataLoader` calls this for each batch."""
        numbers, size = [*map(operator.index, indices)], len(self)
        if not numbers:
            return []
        if (least := min(numbers)) < -size or max(numbers) >= size:
            wrong = least if least < -size else max(numbers)
            raise IndexError(f"The index {wrong} is out of range: there are {size:,} examples.")
        found = np.array(numbers, np.int64) % size if least < 0 else np.array(numbers, np.int64)
        if len(positions := self._positions) == 1:
            rows = Rows(np.array([len(found)]), found if self._rows is None else self._rows[found])
        else:
            positions = self._offsets.searchsorted(found, "right") - 1
            rows = Rows(None, found - self._offsets.take(positions))
        examples = self._reader.read(self._source, positions, rows)
        return examples if self._transform is None else [*map(self._transform, examples)]

    @functools.cached_property
    def _reader(self) -> "_ExampleReader":
        return _reader_of(self._source.gatherer)


class _ExampleReader:
    """Reads rows as one Python object each. Lists of structs go through Arrow, the rest NumPy."""

    def __init__(self, element: Any) -> None:
        parts, numbered = dict(structs.parts(element)), nested.numbered(element)
        tensors = {path: own for path, own in parts.items() if isinstance(own, Feature)}
        lists = {path: own for path, own in parts.items() if path not in tensors}
        self._readers = [
            (dict(enumerate(nested.leaves(tuple(nested.at(numbered, p) for p in own)))), read)
            for own, read in (
                (tensors, functools.partial(_tensors, Gatherer((*tensors.values(),), "str"))),
                (lists, functools.partial(_lists, Gatherer((*lists.values(),)))),
            )
            if own
        ]
        self._pack = _packer(element, {path: at for at, path in enumerate(tensors | lists)})

    def read(self, source: Source, positions: np.ndarray, rows: Rows) -> list[Any]:
        """Returns these examples."""
        columns = [read(source.take(positions, rows, wanted)) for wanted, read in self._readers]
        return [*self._pack([*itertools.chain(*columns)])]


@functools.lru_cache(16)
def _reader_of(gatherer: Gatherer) -> _ExampleReader:
    """Returns one reader for all the clients of a source."""
    return _ExampleReader(gatherer.element)


def _tensors(gatherer: Gatherer, found: Columns) -> list[Iterable[Any]]:
    """Returns each feature's examples. Strings are in lists, which PyTorch can collate."""
    arrays = gatherer.by_feature(gatherer.tables(found))
    return [
        map(_as_list, array) if feature.dtype == "string" and feature.shape != () else array
        for feature, array in zip(gatherer.features, arrays, strict=True)
    ]


def _as_list(strings: Any) -> Any:
    return strings.tolist() if isinstance(strings, np.ndarray) else strings


def _lists(gatherer: Gatherer, found: Columns) -> list[Iterable[Any]]:
    form = TableForm(gatherer.element, (((at,), own) for at, own in enumerate(gatherer.element)))
    return [column.to_pylist() for column in form.columns(gatherer.batch(found))]


def _packer(
    element: Any, places: dict[nested.Path, int], path: nested.Path = ()
) -> Callable[[list[Iterable[Any]]], Iterable[Any]]:
    """Returns a function from a column for each of `places` to examples like `element`."""
    if path in places:
        return operator.itemgetter(places[path])
    keys = [key for key, _ in nested.children(element) or ()]
    packers = [_packer(element[key], places, (*path, key)) for key in keys]

    def pack(columns: list[Iterable[Any]]) -> Iterable[Any]:
        rows = zip(*[own(columns) for own in packers], strict=True)
        if isinstance(element, tuple):
            return map(functools.partial(nested.rebuild, element), rows)
        return map(dict, map(zip, itertools.repeat(keys), rows))

    return pack
