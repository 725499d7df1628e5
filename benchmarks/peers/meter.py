"""The clock of one run, and a digest of the examples that it read."""

import time
import zlib

import numpy as np


def _mix(words):
    words = (words ^ (words >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return words ^ (words >> np.uint64(29))


def _hashes(column):
    """Returns a word for each example, which depends on its values and not on their container."""
    if hasattr(column, "row_splits"):
        column = np.fromiter(column.to_list(), object)
    column = np.asarray(column)
    if column.dtype == object:
        rows = (v if isinstance(v, bytes) else np.asarray(v, np.float64).tobytes() for v in column)
        return np.fromiter(map(zlib.crc32, rows), np.uint64)
    words = column.astype(np.float64).reshape(len(column), -1).view(np.uint64)
    return _mix(_mix(words) + np.arange(words.shape[1], dtype=np.uint64)).sum(1, np.uint64)


class Meter:
    """Times a run. If `checking`, it also digests the examples, whatever their order."""

    def __init__(self, checking: bool) -> None:
        self.checking, self.examples, self.digest, self.units, self.waited = checking, 0, 0, 1, 0.0
        self.start()

    def start(self) -> None:
        """Starts the clocks again, leaving out what the run has done so far."""
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def stop(self) -> None:
        self.seconds, self.cpu = time.perf_counter() - self._wall, time.process_time() - self._cpu

    def see(self, batch, client: str = "") -> None:
        """Counts a batch as that client's. Features named `_...` are derived, and left out."""
        if self.checking:
            words = np.array([zlib.crc32(client.encode())], np.uint64)
            for name in sorted(name for name in batch if not name.startswith("_")):
                words = _mix(words + _hashes(batch[name]))
            self.examples += len(words)
            self.digest = (self.digest + int(words.sum(dtype=np.uint64))) % 2**64

    def read(self, clients) -> None:
        """Reads `(client, batches)` pairs to their end. Each is one unit of work."""
        self.units = 0
        for client, batches in clients:
            self.units += 1
            for batch in batches:
                self.see(batch, client)

    def waiting(self, items):
        """Yields the items, adding the time that each took to come to `waited`."""
        asked = time.perf_counter()
        for item in items:
            self.waited += time.perf_counter() - asked
            yield item
            asked = time.perf_counter()
        self.waited += time.perf_counter() - asked
