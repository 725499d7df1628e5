"""FedJAX's SQLite files: a row per client, holding its arrays as zlib-compressed msgpack."""

import contextlib
import functools
import sqlite3
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tff_clientdata.base import limits, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import require
from tff_clientdata.formats.tff_sqlite import read_only_uri
from tff_clientdata.ingest import by_client
from tff_clientdata.store.feature import DTYPES, numpy_dtype
from tff_clientdata.store.values import objects

_NUMBERS, _BYTES = 1, 4  # The msgpack extension types of arrays.
_STEP = 64 << 20
_MEASURED_BYTES = 1 << 10  # So many packed bytes give at most a megabyte, which fits the cache.


def read(file: str, hex_ids: bool) -> Iterator[by_client.ClientArrays]:
    """Yields the clients of a file."""
    unpack = require("msgpack").unpackb
    hook = functools.partial(_array, unpack)
    for key, blob, count in _rows(file):
        try:
            client_id = key.hex() if hex_ids else key.decode()
        except UnicodeDecodeError:
            raise InputError(
                f"The id {key!r} in {file} is not UTF-8 text. Pass hex_ids=True to name every "
                "client by its bytes in hexadecimal."
            ) from None
        try:
            arrays = dict(nested.items(unpack(_inflate(blob), ext_hook=hook)))
            for path, array in arrays.items():
                if not path or not all(isinstance(name, str) for name in path):
                    raise ValueError("it is not a map from names to arrays")
                if not isinstance(array, np.ndarray) or array.shape[:1] != (count,):
                    raise ValueError(f"{nested.path_name(path)!r} is no array of {count} examples")
            if count and not arrays:
                raise ValueError("it has no features")
        except (zlib.error, ValueError, TypeError, RecursionError) as error:
            raise InputError(
                f"The data of {by_client.where(file, client_id)} is damaged, or was not written by "
                f"FedJAX's default serializer: {error}."
            ) from error
        yield by_client.ClientArrays(file, client_id, arrays, int(count or 0))


def _rows(file: str) -> Iterator[tuple[bytes, bytes, int]]:
    try:
        with contextlib.closing(sqlite3.connect(read_only_uri(file), uri=True)) as database:
            query = "SELECT name FROM sqlite_master WHERE type = 'table'"  # Views can run code.
            tables = [name for (name,) in database.execute(query)]
            if "federated_data" not in tables:
                raise InputError(
                    f"{file} has the tables {tables}, not FedJAX's federated_data. Open TFF's "
                    "files with load_and_parse_sql_client_data."
                )
            yield from database.execute(
                "SELECT CAST(IFNULL(client_id, '') AS BLOB), data, num_examples FROM federated_data"
            )
    except sqlite3.Error as error:
        raise InputError(f"{file} cannot be read as a FedJAX SQLite file: {error}.") from error


def _inflate(blob: bytes) -> bytes:
    """Decompresses a blob. A large one is measured first, without being kept."""
    stream = zlib.decompressobj()
    data = stream.decompress(blob, _STEP)
    size, limit = len(data), limits.MAX_FEDJAX_CLIENT_BYTES
    rest = memoryview(stream.unconsumed_tail)
    for start in range(0, len(rest) + 1, _MEASURED_BYTES):
        if stream.eof or size > limit:
            break
        size += len(stream.decompress(rest[start : start + _MEASURED_BYTES]))
    if size > limit:
        raise ValueError(f"it unpacks to over the limit of {limit:,} bytes")
    if not stream.eof:
        raise ValueError("it is cut short")
    return data if size == len(data) else zlib.decompress(blob, bufsize=size)


def _array(unpack: Any, code: int, payload: bytes) -> np.ndarray | None:
    if code == _NUMBERS:
        shape, name, data = unpack(payload)
        if name not in DTYPES or name == "string":
            raise ValueError(f"the dtype {name!r} is not supported")
        return np.frombuffer(data, numpy_dtype(name)).reshape(shape)
    if code == _BYTES:
        shape, values = unpack(payload, raw=True)
        if set(map(type, values)) - {bytes}:
            raise ValueError("an array of objects holds something other than bytes")
        return objects(values).reshape(shape)
    return None  # The other types are single numbers.
