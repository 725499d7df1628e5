"""Client ids, and the hash index that finds one in constant time, in Python and in a graph.

An id's hash is `sum((byte + 1) * coefficient[i]) mod 2**63`, which NumPy computes in bulk and
TensorFlow with three ops. The writer picks coefficients under which no two ids collide. Hashes are
sorted, and cut by value into as many buckets as there are clients.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from tff_clientdata.base import arrow, limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of

HASH_MASK = (1 << 63) - 1
_CHUNK = 1 << 16


def as_text(ids: Any) -> pa.Array:
    """Returns ids (text, UTF-8 bytes or integers; a list or an Arrow array) as one text array."""
    try:
        array = ids if isinstance(ids, pa.Array | pa.ChunkedArray) else _as_array(ids)
        array = array.cast(pa.large_string())
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"Client ids must be valid UTF-8 text or integers: {error}") from error
    if array.null_count:
        raise InputError("A client id is missing; give every client an id.")
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _as_array(ids: Any) -> pa.Array:
    if isinstance(ids, np.ndarray):
        return arrow.from_numpy(ids)
    kinds = {*map(type, ids := list(ids))}
    return arrow.from_texts([*map(str, ids)]) if kinds <= {str} or kinds == {int} else pa.array(ids)


@functools.lru_cache(64)
def coefficients(salt: int, count: int) -> tuple[int, ...]:
    """Returns the hash's coefficient for each byte position."""
    return tuple(
        xxhash.xxh3_64_intdigest(i.to_bytes(8, "little"), salt) & HASH_MASK for i in range(count)
    )


def text_buffers(ids: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns views of a large string array's offsets and bytes."""
    _, offsets, data = ids.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(ids) + 1, ids.offset * 8)
    return bounds, np.frombuffer(data or b"", np.uint8)


def hash_ids(ids: pa.Array, salt: int = 0) -> np.ndarray:
    """Returns the hash of each id."""
    factors = np.array(coefficients(salt, pc.max(pc.binary_length(ids)).as_py()), np.int64)
    offsets, data = text_buffers(ids)
    hashes = np.empty(len(ids), np.int64)
    step = max(1, (16 * _CHUNK) // max(len(factors), 16))
    for start in range(0, len(ids), step):
        bounds = offsets[start : start + step + 1]
        lengths = np.diff(bounds)
        terms = data[bounds[0] : bounds[-1]].astype(np.int64) + 1
        if lengths.min() == lengths.max():
            sums = terms.reshape(len(lengths), lengths[0]) @ factors[: lengths[0]]
        else:
            terms *= factors[np.arange(bounds[0], bounds[-1]) - np.repeat(bounds[:-1], lengths)]
            sums = np.diff(offsets_of(terms)[bounds - bounds[0]])
        hashes[start : start + step] = sums & HASH_MASK
    return hashes


class IdIndex:
    """Distinct ids in a fixed order. Its arrays may be views of a mapped file.

    Attributes:
        ids: The ids.
        offsets: Where each id starts in `data`, and last where they end.
        data: Their UTF-8 bytes.
        hashes: The ids' hashes, sorted.
        positions: The position of the id that has each of `hashes`.
        bucket_ends: For each bucket, where it ends in `hashes`.
        salt: What the coefficients come from.
        max_bytes: The longest id's length.
    """

    def __init__(
        self,
        ids: pa.Array,
        hashes: np.ndarray,
        positions: np.ndarray,
        bucket_ends: np.ndarray,
        salt: int,
        max_bytes: int,
    ) -> None:
        self.ids, self.hashes, self.positions = ids, hashes, positions
        self.bucket_ends, self.salt, self.max_bytes = bucket_ends, salt, max_bytes
        self.offsets, self.data = text_buffers(ids)
        self.coefficients = coefficients(salt, max_bytes)
        self.bucket_width = _bucket_width(len(ids))

    @classmethod
    def build(cls, ids: pa.Array, remedy: str = "give each client once") -> "IdIndex":
        """Indexes ids made by `as_text`, refusing none, duplicates and overlong ones."""
        if not len(ids):
            raise InputError("At least one client_id is needed, but there is none.")
        max_bytes = pc.max(pc.binary_length(ids)).as_py()
        if max_bytes > limits.MAX_ID_BYTES:
            raise InputError(
                f"A client id has {max_bytes:,} bytes, and the limit is {limits.MAX_ID_BYTES:,}. "
                "Check that the ids come from the right column."
            )
        salt = 0
        while True:
            hashes = hash_ids(ids, salt)
            positions = hashes.argsort()
            hashes = hashes[positions]
            ties = np.flatnonzero(hashes[1:] == hashes[:-1])
            if not len(ties):
                break
            first, second = ids.take(positions[ties[0] : ties[0] + 2]).to_pylist()
            if first == second:
                raise InputError(f"Duplicate client id {first!r}: {remedy}.")
            salt += 1
        ends = np.bincount(hashes // _bucket_width(len(ids)), minlength=len(ids))
        return cls(ids, hashes, positions, np.cumsum(ends, out=ends), salt, max_bytes)

    def __len__(self) -> int:
        return len(self.ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return IdIndex.build, (self.take(None),)

    def hash_of(self, encoded: bytes) -> int:
        """Returns the hash of the id with these UTF-8 bytes."""
        factors = self.coefficients[: len(encoded)]
        return (sum(map(operator.mul, factors, encoded)) + sum(factors)) & HASH_MASK

    def expect(self, encoded: Iterable[bytes]) -> None:
        """Is told which ids are about to be looked for, so that a remote index fetches once."""

    def find(self, encoded: bytes) -> int:
        """Returns the position of the id with these UTF-8 bytes, or -1."""
        wanted = self.hash_of(encoded)
        bucket = wanted // self.bucket_width
        start = self.bucket_ends.item(bucket - 1) if bucket else 0
        candidates = self.hashes[start : self.bucket_ends.item(bucket)].tolist()
        if wanted not in candidates:
            return -1
        position = self.positions.item(start + candidates.index(wanted))
        found = self.data[self.offsets.item(position) : self.offsets.item(position + 1)]
        return position if found.tobytes() == encoded else -1

    def take(self, positions: np.ndarray | None) -> pa.Array:
        """Returns the ids at these positions, or all of them."""
        if positions is None:
            self.ids.validate(full=True)
            return self.ids
        starts, stops = self.offsets[positions], self.offsets[positions + 1]
        if not ((starts >= 0) & (starts <= stops) & (stops <= len(self.data))).all():
            raise pa.ArrowInvalid("The ids' offsets are out of range.")  # Arrow would crash.
        ids = self.ids.take(arrow.from_indices(positions))
        ids.validate(full=True)
        return ids


def _bucket_width(count: int) -> int:
    return HASH_MASK // count + 1 if count > 1 else HASH_MASK
