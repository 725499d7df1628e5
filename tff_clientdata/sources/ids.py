"""The ids of a `ClientData`: look-ups that cost the same whatever the population.

A client's *position* is its place in `client_ids`. Backends and views work with positions.
"""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from tff_clientdata.base import seeds
from tff_clientdata.base.cached import Cached
from tff_clientdata.base.errors import InputError, UnknownClientError
from tff_clientdata.store import Store
from tff_clientdata.store.ids import IdIndex, as_text, hash_ids

NOT_A_CLIENT = "is not a client in this ClientData. See `client_ids` for the list of valid ids."
_REMEMBERED = 1 << 16
_WIDEST_NUMBER = 20


class Ids(Cached, abc.ABC):
    """Distinct ids in a fixed order.

    Attributes:
        kind: The type that callers see them as: `str`, `int` or `bytes`.
    """

    kind: type

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def text(self, positions: np.ndarray | None = None) -> pa.Array:
        """Returns the ids at these positions, or all of them, as Arrow text."""

    @abc.abstractmethod
    def find_text(self, encoded: bytes) -> int:
        """Returns the position of the id with this UTF-8 text, or -1."""

    def expect(self, encoded: Iterable[bytes]) -> None:
        """Announces ids that are about to be looked up, so that a remote index fetches them."""

    @property
    @abc.abstractmethod
    def identity(self) -> int:
        """A hash of the ids and their order, the same in every process."""

    @functools.cached_property
    def _recent(self) -> dict[Any, int]:
        """Positions of ids lately seen: an id that was sampled is about to be read."""
        return {}

    def find(self, client_id: Any) -> int:
        """Returns the position of an id, or -1. NumPy scalars and eager tensors are accepted."""
        if type(client_id) is not self.kind:
            value = client_id.numpy() if hasattr(client_id, "numpy") else client_id
            if isinstance(value, np.generic | np.ndarray) and not value.ndim:
                value = value.item()
            accepted: Any = int if self.kind is int else str | bytes
            if type(value) is bool or not isinstance(value, accepted):
                return -1
            return self.find_text(_encode(value))
        position = self._recent.get(client_id)
        if position is None:
            position = self.find_text(_encode(client_id))
            if position >= 0:
                self._remember([client_id], [position])
        return position

    def position(self, client_id: Any) -> int:
        """Returns the position of an id, or raises `UnknownClientError`."""
        position = self.find(client_id)
        if position < 0:
            raise UnknownClientError(f"ID {client_id!r} {NOT_A_CLIENT}{self._hint(client_id)}")
        return position

    def _hint(self, client_id: Any) -> str:
        """Names the id that may have been meant: of another type, or with other leading zeros."""
        if not isinstance(client_id, int | np.integer | str):
            return ""
        text, kind = _encode(client_id), self.kind.__name__
        if self.find_text(text) >= 0:
            return f" Its ids are of type {kind}: pass {kind}(id)."
        for width in range(1, _WIDEST_NUMBER + 1) if text.isdigit() else ():
            if (position := self.find_text(text.lstrip(b"0").zfill(width))) >= 0:
                return f" Did you mean {self.at(position)!r}? Ids are exact, leading zeros too."
        return ""

    def positions(self, client_ids: Iterable[Any]) -> np.ndarray:
        """Returns the position of each id, or raises `UnknownClientError`."""
        listed = list_ids(client_ids)
        if len(listed) > max(1000, len(self) // 20) and set(map(type, listed)) == {self.kind}:
            positions = self.find_all(as_text(listed))
            if positions.min() >= 0:
                return positions
        self.expect(_encode(own) for own in listed if isinstance(own, str | bytes | int))
        return np.array([self.position(client_id) for client_id in listed], np.int64)

    def resolve(self, client_ids: Iterable[Any]) -> tuple[list[Any], np.ndarray]:
        """Returns a new list of the ids, as `client_ids` has them, and their `positions`."""
        if type(client_ids) is list and {*map(type, client_ids)} == {self.kind}:
            try:
                positions = np.fromiter(map(self._recent.__getitem__, client_ids), np.int64)
            except KeyError:
                self.expect(map(_encode, client_ids))
                positions = np.fromiter(map(self.position, client_ids), np.int64)
            return client_ids.copy(), positions
        positions = self.positions(client_ids)
        return self.take(positions), positions

    def find_all(self, text: pa.Array) -> np.ndarray:
        """Returns the position of each id, or -1, in one pass over all ids."""
        found = pc.index_in(text, value_set=self.text())
        return found.fill_null(-1).to_numpy().astype(np.int64)

    def take(self, positions: Any = None) -> list[Any]:
        """Returns the ids at these positions, or all of them."""
        text = self.text(None if positions is None else np.asarray(positions, np.int64))
        ids = (text.view(pa.large_binary()) if self.kind is bytes else text).to_pylist()
        ids = list(map(int, ids)) if self.kind is int else ids
        if positions is not None and len(ids) <= _REMEMBERED:
            self._remember(ids, np.asarray(positions).tolist())
        return ids

    def at(self, position: int | np.integer) -> Any:
        """Returns the id at one position."""
        return self.take([position])[0]

    def as_list(self) -> list[Any]:
        """Returns a new list of all the ids."""
        return self._listed.copy()

    @functools.cached_property
    def _listed(self) -> list[Any]:
        return self.take()

    def keys(self, key: int, positions: np.ndarray | None = None) -> np.ndarray:
        """Returns uint64 noise for these ids, or all, that depends on `key` and the id alone."""
        return seeds.mix(seeds.mix(hash_ids(self.text(positions)).view(np.uint64)) ^ np.uint64(key))

    def _remember(self, ids: list[Any], positions: list[int]) -> None:
        if len(self._recent) > _REMEMBERED:
            self._recent.clear()
        self._recent.update(zip(ids, positions, strict=True))


def _encode(client_id: Any) -> bytes:
    if isinstance(client_id, bytes):
        return client_id
    return str(client_id).encode(errors="surrogatepass")


def list_ids(client_ids: Any) -> list[Any]:
    """Returns any iterable of ids as a list of Python values, refusing a single string."""
    if isinstance(client_ids, str | bytes) or not isinstance(client_ids, Iterable):
        raise _NotIdsError(
            f"Expected a list of client ids, found {type(client_ids).__name__}. For one client "
            f"pass [{client_ids!r}]."
        )
    listed = list(client_ids.tolist() if isinstance(client_ids, np.ndarray) else client_ids)
    if any(issubclass(kind, np.generic) for kind in set(map(type, listed))):
        return [value.item() if isinstance(value, np.generic) else value for value in listed]
    return listed


class _NotIdsError(InputError, TypeError):
    """Ids of the wrong type, which TFF reports as a `TypeError`."""


class IndexedIds(Ids):
    """Ids with a hash index of their own: in memory, or mapped from a store."""

    def __init__(self, home: IdIndex | Store, kind: type = str) -> None:
        self.kind, self.home = kind, home

    @classmethod
    def of(cls, client_ids: Iterable[Any]) -> IndexedIds:
        """Indexes a user's ids, refusing none, duplicates, and a mix of types."""
        listed = list_ids(client_ids)
        types = set(map(type, listed))
        for kind in (str, int, bytes):
            if all(issubclass(own, kind) and own is not bool for own in types):
                text = as_text(list(map(str, listed)) if kind is int else listed)
                return cls(IdIndex.build(text), kind)
        names = " and ".join(sorted(own.__name__ for own in types))
        raise _NotIdsError(f"Client ids must be all text or all integers, but there are {names}.")

    @classmethod
    def sorted(cls, client_ids: list[Any]) -> tuple[IndexedIds, list[int]]:
        """Indexes a user's ids in sorted order. It also returns where in the list each one was."""
        order = list(range(len(client_ids)))
        with contextlib.suppress(TypeError):  # Their types are mixed, which `of` reports better.
            order = sorted(order, key=client_ids.__getitem__)
        return cls.of([client_ids[index] for index in order]), order

    @functools.cached_property
    def index(self) -> IdIndex:
        """The ids and their hashes."""
        return self.home.ids if isinstance(self.home, Store) else self.home

    def _reporting_damage(self) -> Any:
        if isinstance(self.home, Store):
            return self.home.reporting_damage(self.home.manifest.clients)
        return contextlib.nullcontext()

    def __len__(self) -> int:
        return len(self.index)

    def text(self, positions: np.ndarray | None = None) -> pa.Array:
        with self._reporting_damage():
            return self.index.take(positions)

    def expect(self, encoded: Iterable[bytes]) -> None:
        self.index.expect(encoded)

    def find_text(self, encoded: bytes) -> int:
        try:
            return self.index.find(encoded)
        except IndexError:
            with self._reporting_damage():
                raise

    @property
    def identity(self) -> int:
        if isinstance(self.home, Store):
            return self.home.manifest.clients.checksum
        return hash_arrays(self.index.hashes, self.index.positions)


class SubsetIds(Ids):
    """Some of another's ids, at distinct `parent_positions`."""

    def __init__(self, parent: Ids, parent_positions: np.ndarray) -> None:
        if isinstance(parent, SubsetIds):
            parent_positions, parent = parent.parent_positions[parent_positions], parent.parent
        self.kind = parent.kind
        self.parent_positions: np.ndarray = parent_positions
        self.parent: Ids = parent

    @functools.cached_property
    def order(self) -> np.ndarray | None:
        """What sorts `parent_positions`, unless they are sorted."""
        positions = self.parent_positions
        return None if (positions[1:] > positions[:-1]).all() else positions.argsort()

    def __len__(self) -> int:
        return len(self.parent_positions)

    def text(self, positions: np.ndarray | None = None) -> pa.Array:
        own = self.parent_positions
        return self.parent.text(own if positions is None else own[positions])

    def expect(self, encoded: Iterable[bytes]) -> None:
        self.parent.expect(encoded)

    def find_text(self, encoded: bytes) -> int:
        wanted, order = self.parent.find_text(encoded), self.order
        rank = min(int(self.parent_positions.searchsorted(wanted, sorter=order)), len(self) - 1)
        position = rank if order is None else int(order[rank])
        return position if self.parent_positions[position] == wanted else -1

    @property
    def identity(self) -> int:
        return hash_arrays(self.parent_positions) ^ self.parent.identity


def hash_arrays(*arrays: np.ndarray) -> int:
    """Returns a hash of the arrays' bytes."""
    digest = xxhash.xxh3_64()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.intdigest()
