"""What a step's function is given: features that are decoded on first use, and extras by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, MutableMapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources import stored
from tff_clientdata.sources.source import SCAN_BYTES, Rows, Source
from tff_clientdata.store import Columns, Feature, Gatherer

_OBJECT_BYTES = 100  # What a Python string or an array costs beside its contents.
_IMAGE_GROWTH = 20  # About how many times larger an image is than its file.


def by_name(element: Any) -> dict[Any, Any]:
    """Returns an element's top level. A tuple's names are 0, 1...; a lone feature's is `value`."""
    pairs = element._asdict().items() if nested.is_namedtuple(element) else nested.children(element)
    return {"value": element} if pairs is None else dict(pairs)


def paths_by_name(element: Any) -> dict[Any, list[Any]]:
    """Returns the keys that lead to each name of `by_name`, as a `Selection` takes them."""
    paths = [[key] for key, _ in nested.children(element) or ()] or [[]]
    return dict(zip(by_name(element), paths, strict=True))


class Reader:
    """Reads a source's top-level features one at a time, with text as `str`.

    Attributes:
        source: The source or, if its rows cannot be read in any order, a temporary copy.
        features: Its features, by name.
        unread: The entries of a new `Batch` of them.
        budget: About how many bytes a task may decode, and may return.
    """

    def __init__(self, source: Source, memory: int) -> None:
        if not (source := stored.static(source)).has_index:
            source = stored.frozen(source)
        self.source, self.features = source, by_name(source.features)
        self.budget = min(SCAN_BYTES, memory // 32)
        self._numbers = by_name(nested.numbered(source.features))
        self.unread = unread(self.features)
        self._gatherers: dict[Any, Gatherer] = {}

    def gatherer(self, name: Any) -> Gatherer:
        """Returns what copies out the result of `find`."""
        if name not in self._gatherers:
            self._gatherers[name] = Gatherer(self.features[name], "str")
        return self._gatherers[name]

    def find(self, name: Any, positions: np.ndarray, rows: Rows | None) -> Columns:
        """Finds one feature of these rows, and decodes nothing."""
        wanted = dict(enumerate(nested.leaves(self._numbers[name])))
        return self.source.take(positions, rows, wanted)

    def decoded_bytes(self, name: Any, columns: Columns) -> int:
        """Returns about how much memory some found rows take once they are decoded."""
        gatherer = self.gatherer(name)
        return _decoded_bytes(gatherer.features, gatherer.nbytes(columns), columns.num_rows)

    @property
    def row_bytes(self) -> int:
        """About how much memory a mean example takes once all of it is decoded."""
        return _decoded_bytes(self.source.gatherer.features, self.source.row_bytes, 1)


def _decoded_bytes(features: list[Feature], encoded: int, num_rows: int) -> int:
    images = [feature for feature in features if feature.kind == "image"]
    pixels = sum(int(np.prod(np.array(own.shape))) for own in images if own.is_fixed)
    objects = _OBJECT_BYTES * sum(not feature.is_plain for feature in features)
    growth = 1 if all(image.is_fixed for image in images) else _IMAGE_GROWTH
    return encoded * growth + num_rows * (pixels + objects)


class Unread(NamedTuple):
    """Stands for the feature of this `name` in a `Batch`, until the function asks for it."""

    name: Any


def unread(names: Iterable[Any]) -> dict[Any, Unread]:
    """Returns the entries of a new `Batch`."""
    return {name: Unread(name) for name in names}


if TYPE_CHECKING:
    _LazyDict = dict[Any, Any]
else:

    class _LazyDict(MutableMapping, dict):
        """A dict whose `get`, `items` and so on go through `__getitem__`."""

        __slots__ = ()
        __setitem__, __delitem__ = dict.__setitem__, dict.__delitem__
        __len__, __contains__, update = dict.__len__, dict.__contains__, dict.update


class Batch(_LazyDict):
    """A dict of features, each of which `read` decodes when it is first asked for.

    It derives from `dict` because pandas and others take no other mapping for a table.
    """

    __slots__ = ("_read",)

    def __init__(self, entries: Any, read: Callable[[Any], Any]) -> None:
        self.update(entries)
        self._read = read

    def __getitem__(self, name: Any) -> Any:
        value = dict.__getitem__(self, name)
        if type(value) is Unread:
            value = self[name] = self._read(value.name)
        return value

    def __missing__(self, name: Any) -> Any:
        raise KeyError(f"There is no {name!r}; the names are {list(self)}.")

    def __iter__(self) -> Any:
        # With `dict`'s own method here, `{**batch}` would copy the placeholders.
        return dict.__iter__(self)

    def copy(self) -> Batch:
        return Batch(dict.items(self), self._read)

    def __or__(self, other: Any) -> Any:
        joined = self.copy()
        joined.update(other)
        return joined

    def __ror__(self, other: Any) -> Any:
        return {**other, **self}

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)

    def __repr__(self) -> str:
        return repr(dict(self))


def extras_of(fn: Any, step: str, offered: Collection[str]) -> list[str]:
    """Returns which of the `offered` arguments a function names, and refuses one it cannot call."""
    if not callable(fn):
        raise TypeError(f"{step} takes a function, not {type(fn).__name__}.")
    try:
        signature = inspect.signature(fn)
    except ValueError:  # Some compiled functions have none.
        return []
    bound = fn.keywords if isinstance(fn, functools.partial) else ()
    named = [name for name in [*signature.parameters][1:] if name in offered and name not in bound]
    try:
        signature.bind(None, **dict.fromkeys(named))
    except TypeError as error:
        raise InputError(
            f"{step} cannot call a function of {signature}: {error}. It passes the features first, "
            f"and then by name any of {', '.join(offered)}."
        ) from None
    return named


def failure(step: str, where: str, error: Exception) -> InputError:
    """Returns the error for a function that failed, or whose result cannot be used."""
    kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return InputError(f"{step} failed on {where}. {kind}{error}")
