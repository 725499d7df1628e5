"""The files of a store: writing, mapping and checksumming them."""

import dataclasses
import os
import stat
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import xxhash

from tff_clientdata.base import arrow
from tff_clientdata.base.errors import StoreError
from tff_clientdata.files import staging

MANIFEST_NAME = "manifest.json"
CHUNK_BYTES = 16 << 10
"""The most that one checksum covers. A reader of a URL fetches whole chunks."""

Attributes = Mapping[str, pa.Array]
"""Facts about clients: for each name, a column with a row for each client."""


@dataclasses.dataclass(frozen=True)
class File:
    """A manifest's record of a file. The checksum is that of its `chunk_checksums`."""

    name: str
    size: int
    checksum: int
    chunk_bytes: int

    @property
    def num_chunks(self) -> int:
        """How many checksums it has."""
        return -(-self.size // self.chunk_bytes)


class MappedFile:
    """A file mapped into memory, which holds no file descriptor and outlives its deletion."""

    def __init__(self, path: str) -> None:
        self.path = path
        with pa.memory_map(path) as source:
            self.buffer = source.read_buffer()

    def offset_of(self, array: np.ndarray) -> int | None:
        """Returns where `array` starts in the file, or `None` if it is no view of it."""
        offset = array.ctypes.data - self.buffer.address
        return offset if 0 <= offset < self.buffer.size else None

    def batches(self) -> pa.ipc.RecordBatchFileReader:
        """Opens the file as Arrow."""
        return pa.ipc.open_file(self.buffer)


def buffer_offsets(column: pa.Array, base: int) -> Iterator[int]:
    """Yields where a mapped column's buffers start: list offsets, string offsets, then data."""
    kind = column.type
    if pa.types.is_struct(kind):
        for child in column.flatten():
            yield from buffer_offsets(child, base)
        return
    own = [] if pa.types.is_fixed_size_list(kind) else column.buffers()[1 : kind.num_buffers]
    for buffer in own:
        yield buffer.address - base if buffer is not None and buffer.size else 0
    if pa.types.is_nested(kind):
        yield from buffer_offsets(column.values, base)


def coarse_chunk_size(file_size: int) -> int:
    """Returns the size that cuts a file into at most 4,096 chunks."""
    return max(64, 1 << (file_size >> 12).bit_length())


def chunk_checksums(path: str, size: int) -> np.ndarray:
    """Returns the XXH3 checksum of each chunk of a file, which has `size` bytes."""
    buffer = memoryview(bytearray(max(size, 1 << 18)))
    sums: list[int] = []
    with open(path, "rb") as file:
        while count := file.readinto(buffer):
            chunks = (buffer[at : min(at + size, count)] for at in range(0, count, size))
            sums.extend(map(xxhash.xxh3_64_intdigest, chunks))
    return np.array(sums, np.uint64)


def checksum_of(checksums: np.ndarray) -> int:
    """Returns a file's checksum, given those of its chunks."""
    return xxhash.xxh3_64_intdigest(checksums.tobytes())


def describe(path: str, chunk_bytes: int | None = None) -> tuple[File, np.ndarray]:
    """Returns the record of a finished file, and the checksums of its chunks.

    By default a small file has small chunks, so that damage can be traced to a few clients.
    """
    size = os.path.getsize(path)
    chunk_bytes = chunk_bytes or min(CHUNK_BYTES, coarse_chunk_size(size))
    checksums = chunk_checksums(path, chunk_bytes)
    return File(os.path.basename(path), size, checksum_of(checksums), chunk_bytes), checksums


def write_table(
    path: str, columns: dict[str, object], chunk_bytes: int | None = None
) -> tuple[File, np.ndarray]:
    """Writes columns as an Arrow file of one batch, and returns what `describe` does."""
    batch = pa.record_batch(
        {
            name: arrow.from_numpy(own) if isinstance(own, np.ndarray) else own
            for name, own in columns.items()
        }
    )
    with pa.OSFile(path, "wb") as sink, pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    staging.make_read_only(path)
    return describe(path, chunk_bytes)


def _check_link(folder: str, path: str) -> None:
    """Allows links only where the whole store is linked, so that none leads to another file."""
    home, target = (os.path.realpath(p) for p in (os.path.join(folder, MANIFEST_NAME), path))
    if target != os.path.join(os.path.dirname(home), os.path.basename(path)):
        raise StoreError(f"{path} is a link to a file outside the store: replace it with a copy.")


def check_size(folder: str, file: File) -> str:
    """Returns the file's path, after checking that it is there with the size on record."""
    path = os.path.join(folder, file.name)
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            _check_link(folder, path)
            status = os.stat(path)
    except FileNotFoundError:
        raise StoreError(
            f"{path} is missing. If the store was overwritten since it was opened, load it again; "
            "otherwise restore it from a copy."
        ) from None
    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
    if size != file.size or not size:
        raise StoreError(
            f"{path} has {size:,} bytes instead of {file.size:,}: restore it from a copy."
        )
    return path
