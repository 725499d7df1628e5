"""A store at a URL, whose bytes are fetched when a read needs them.

Examples are read into a *window*: blank memory with the shape of the shards. When a window has
taken its fill, later reads get a new one, and the old one is freed with the last rows found in it.
So a reader owns what it reads, and the cache on disk may evict anything at any time.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from tff_clientdata.base import limits
from tff_clientdata.base.errors import DownloadError, MissingStoreError, StoreError
from tff_clientdata.base.spans import as_indices, covering, groups, ranges
from tff_clientdata.files import downloads
from tff_clientdata.files.urls import MissingRemoteFileError, RemoteFolder
from tff_clientdata.store import files, manifest, ready
from tff_clientdata.store.block import Block
from tff_clientdata.store.columns import Columns, Piece, Wanted
from tff_clientdata.store.decode import ColumnReader
from tff_clientdata.store.fetching import Fetcher, RemoteFile, unreachable
from tff_clientdata.store.ids import IdIndex
from tff_clientdata.store.reader import Store

WINDOW_BYTES = 128 << 20
_SMALL_BYTES = 512 << 10  # An index file up to this size costs less whole than in several trips.
_METADATA_BYTES = 4 << 10  # Arrow describes an index file within this much of its two ends.
_MAX_OVERWRITES = 3
_READS = "ids", "is_remote", "starts_at", "sizes_at", "find_clients", "find_in_client", "find_rows"


def open_url(url: str, storage_options: Mapping[str, Any] | None = None) -> Store:
    """Opens the version of a store that is now at `url`.

    Args:
        url: The store's folder, as fsspec takes it. A `file://` store is used where it is.
        storage_options: Arguments of the fsspec filesystem, such as credentials.

    Raises:
        StoreError: If there is no store, or it cannot be reached.
        ImportError: If fsspec needs another package for this kind of URL.
    """
    try:
        remote = RemoteFolder(url, storage_options)
        if remote.local_path:
            return Store.open(remote.local_path)
        text = read_manifest(remote)
        for _ in range(_MAX_OVERWRITES):
            try:
                return open_version(Fetcher(remote, text))
            except StoreError:
                tried, text = text, read_manifest(remote)
                if tried == text:  # It was not an overwrite in between.
                    raise
    except DownloadError as error:
        raise unreachable(error) from None
    raise StoreError(f"{remote.name} keeps changing while it is opened: try again later.")


def open_version(fetcher: Fetcher) -> Store:
    """Opens one version of a store, from its local copy if this machine has a whole one."""
    opened = RemoteStore(fetcher)
    if fetcher.has_copy():
        opened.local()
    return opened


def read_manifest(remote: RemoteFolder) -> bytes:
    """Returns the manifest's file as it is now."""
    try:
        return downloads.read(remote, manifest.NAME, limits.MAX_MANIFEST_BYTES)
    except MissingRemoteFileError:
        raise MissingStoreError(
            f"There is no store at {remote.name}: it has no {manifest.NAME}. Check the URL."
        ) from None


class RemoteStore(Store):
    """One version of a store at a URL. Its `folder` is that URL, without credentials.

    Only the `..._at` and `find_...` methods and `ids` fetch what they read; `starts`, `sizes` and
    the shards are blank until then. Once `local` has been called, all reads go to the local copy.
    """

    is_remote = True

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher = fetcher
        self._local: Store | None = None
        super().__init__(fetcher.name, fetcher.contents)
        self.ids = _RemoteIndex(self)
        self._window = _Window(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return open_version, (self.fetcher,)

    def _open_files(self, just_written: bool) -> list[ready.CheckedFile]:
        return [*self.fetcher.files.values()]

    def _check_index(self) -> None:
        """Fetches the table of blocks, and enough of the other two files to find their columns."""
        self.is_ready, root = False, self.manifest.root_checksums
        clients, blocks, checksums, *shards = cast(
            list[RemoteFile],
            [self.clients_file, self.blocks_file, self._checksums_file, *self.shards],
        )
        wanted = [blocks.extent(0, blocks.record.size)]
        with self.reporting_damage(checksums.record):
            if root:
                checksums.check_by(np.frombuffer(root, np.uint64))
            wanted += _outline(checksums, 8 * len(shards))  # Where each row starts comes first.
            is_lazy = root and clients.record.size > _SMALL_BYTES
            self.fetcher.load(wanted + ([] if is_lazy else _outline(clients)))
            for number, file in enumerate([*shards, clients] if is_lazy else shards):
                file.check_by(self.chunk_checksums(number), checksums)
            self.fetcher.load(_outline(clients))

    def local(self) -> Store:
        if self._local is None:
            self._local = Store(self.fetcher.copy(), self.manifest)
            vars(self).update({name: getattr(self._local, name) for name in _READS})
        return self._local

    def _fetch_clients(self, positions: np.ndarray) -> None:
        """Fetches where these clients' rows are."""
        file = cast(RemoteFile, self.clients_file)
        if not file.is_ready:
            views = self.starts, self.sizes
            self.fetcher.load([file.items(view, positions, positions + 1) for view in views])

    def starts_at(self, positions: np.ndarray) -> np.ndarray:
        self._fetch_clients(positions)
        return super().starts_at(positions)

    def sizes_at(self, positions: np.ndarray) -> np.ndarray:
        self._fetch_clients(positions)
        return super().sizes_at(positions)

    def find_clients(self, positions: np.ndarray, wanted: Wanted) -> Columns:
        sizes = self.sizes_at(positions)
        if len(positions) * self._waste(wanted) > WINDOW_BYTES:
            return self.find_rows(ranges(self.starts.take(positions), sizes), wanted)
        return self._open_window().find_clients(positions, wanted)

    def find_in_client(self, position: int, indices: np.ndarray, wanted: Wanted) -> Columns:
        return self.find_rows(indices + self.starts_at(np.array([position])), wanted)

    def find_rows(self, rows: np.ndarray, wanted: Wanted) -> Columns:
        if len(rows) * (waste := self._waste(wanted)) > WINDOW_BYTES:
            starts, stops = covering(rows, 1)
            wastes = np.minimum(waste, (starts - np.append(0, stops[:-1])) * self.row_bytes)
            if (turns := wastes.cumsum() // WINDOW_BYTES)[-1]:
                # The chunks around scattered rows would outgrow memory, so only the rows are kept.
                pieces = [
                    _copied(piece).moved(places)
                    for _, places in groups(turns[starts.searchsorted(rows, "right") - 1])
                    for piece in self._open_window().find_rows(rows[places], wanted).pieces
                ]
                return Columns(len(rows), pieces)
        return self._open_window().find_rows(rows, wanted)

    def _waste(self, wanted: Wanted) -> int:
        """Returns about how many bytes come in along with a range of rows."""
        firsts = self.columns.first_buffers
        return files.CHUNK_BYTES * sum(firsts[own + 1] - firsts[own] for own in wanted.values())

    def _open_window(self) -> "_Window":
        if self._window.filled > WINDOW_BYTES:
            self._window = _Window(self)
        return self._window


class _Window(Store):
    """A remote store with shards of its own, which its reads fill. It shares the index."""

    def __init__(self, store: RemoteStore) -> None:
        vars(self).update(vars(store), _window=None)
        self._fetcher, self._blocks, self.filled = store.fetcher, {}, 0
        self.shards = [cast(RemoteFile, shard).blank() for shard in store.shards]

    def make_ready(self, starts: np.ndarray, stops: np.ndarray, columns: Sequence[int]) -> None:
        with self.reporting_damage():
            for step in ready.steps(self, starts, stops, columns):
                self.filled += self._fetcher.load(step)

    def _is_cold(self) -> bool:
        return False


class _RemoteIndex(IdIndex):
    """The ids of a remote store, of which each look-up first fetches the parts that it reads."""

    def __init__(self, store: RemoteStore) -> None:
        vars(self).update(vars(store.ids))
        self._file, self._load = cast(RemoteFile, store.clients_file), store.fetcher.load
        self._row_columns = store.starts, store.sizes

    def expect(self, encoded: Iterable[bytes]) -> None:
        if self._file.is_ready:
            return
        items, hashes = self._file.items, np.fromiter(map(self.hash_of, encoded), np.int64)
        buckets = hashes // self.bucket_width
        self._load([items(self.bucket_ends, np.maximum(0, buckets - 1), buckets + 1)])
        starts = np.where(buckets, self.bucket_ends[buckets - 1], 0).clip(0, len(self))
        stops = self.bucket_ends[buckets].clip(starts, len(self))
        self._load([items(view, starts, stops) for view in (self.hashes, self.positions)])
        slots = ranges(starts, stops - starts)
        self._fetch(self.positions[slots[self.hashes[slots] == hashes.repeat(stops - starts)]])

    def find(self, encoded: bytes) -> int:
        self.expect([encoded])
        return super().find(encoded)

    def take(self, positions: np.ndarray | None) -> pa.Array:
        if positions is None:
            views, first = (self.offsets, self.data), np.array([0])
            self._load([self._file.items(own, first, first + len(own)) for own in views])
        elif not self._file.is_ready:
            self._fetch(positions)
        return super().take(positions)

    def _fetch(self, positions: np.ndarray) -> None:
        """Fetches these clients' ids and, as they are about to be read, where their rows are."""
        items = self._file.items
        rows = [items(view, positions, positions + 1) for view in self._row_columns]
        self._load([items(self.offsets, positions, positions + 2), *rows])
        self._load([items(self.data, self.offsets[positions], self.offsets[positions + 1])])


def _outline(file: RemoteFile, more: int = 0) -> list[ready.Extent]:
    """Returns what opening an index file reads: its two ends, or all of a small one."""
    size = file.record.size
    head = size if size <= _SMALL_BYTES else _METADATA_BYTES + more
    return [file.extent(0, head), file.extent(size - _METADATA_BYTES, size)]


def _copied(piece: Piece) -> Piece:
    """Returns a piece whose block holds only its rows."""
    rows, features = as_indices(piece.rows), piece.block.features
    readers = {
        column: ColumnReader.of_column(features[column], piece.block.reader(column).take(rows))
        for column in piece.wanted.values()
    }
    block = Block(features, len(rows), readers.__getitem__)
    return Piece(block, piece.wanted, slice(0, len(rows)), piece.places)
