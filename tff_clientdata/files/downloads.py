"""Downloading a file into a cache: once across processes, checked, and resumed after any cut."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from typing import IO, Any, Protocol, TypeVar

import tenacity

from tff_clientdata.base.errors import DownloadError
from tff_clientdata.files import staging
from tff_clientdata.files.locks import Lock
from tff_clientdata.files.urls import RemoteFolder, TransientError

T = TypeVar("T")

_ATTEMPTS = 7
_backoff = tenacity.wait_exponential(0.25) + tenacity.wait_random(0, 0.25)
_MAX_WAIT_SECONDS = 60


class Streams(Protocol):
    """What a download needs of a `RemoteFolder`."""

    name: str

    def stream(self, name: str, start: int, on_size: Callable[[int], Any]) -> Iterator[bytes]: ...


def retried(attempt: Callable[[], T]) -> T:
    """Calls `attempt` until it raises no `TransientError`, for about 16 seconds."""

    def wait(state: tenacity.RetryCallState) -> float:
        asked = getattr(state.outcome and state.outcome.exception(), "retry_after", 0)
        return min(max(asked, _backoff(state)), _MAX_WAIT_SECONDS)

    retry = tenacity.retry_if_exception_type(TransientError)
    stop = tenacity.stop_after_attempt(_ATTEMPTS)
    return tenacity.Retrying(retry=retry, stop=stop, wait=wait, reraise=True)(attempt)


def read(remote: RemoteFolder, name: str, limit: int) -> bytes:
    """Returns a small file as it is now. It may have changed, so it is never resumed or cached."""

    def attempt() -> bytes:
        remote.forget_listings()
        content = bytearray()
        for piece in remote.stream(name, 0, lambda size: None):
            content += piece
            if len(content) > limit:
                raise _too_long(remote, name, limit)
        return bytes(content)

    return retried(attempt)


def pieces(
    remote: RemoteFolder, name: str, start: int = 0, stop: int | None = None
) -> Iterator[bytes]:
    """Yields a file, or a range of it, piece by piece, going on from where any cut fell."""

    def connect() -> Iterator[bytes]:
        rest: Iterator[bytes]
        if stop is None:
            rest = filter(None, remote.stream(name, start, lambda size: None))
        else:
            rest = remote.span(name, start, stop)
        first = list(itertools.islice(rest, 1))  # Only a try that gains nothing fails.
        return itertools.chain(first, rest)

    while True:
        connection = retried(connect)
        with contextlib.suppress(TransientError):
            for piece in connection:
                start += len(piece)
                yield piece
            return


def fetch(
    remote: Streams,
    name: str,
    folder: str,
    find_fault: Callable[[str], str | None],
    on_progress: Callable[[int, int | None], None],
    size: int | None = None,
) -> str:
    """Returns the path of a sound copy of a remote file in `folder`, downloading it if need be.

    The bytes gather in `<name>.partial`, from which a later call goes on if this one fails.

    Args:
        remote: Where the file is. What it holds under this name must never change.
        name: The file's name, there and here.
        folder: Where it is kept.
        find_fault: Given a local file, returns what is wrong with it, or `None`.
        on_progress: Is told how many bytes are here, and of how many if that is known.
        size: The file's size, if it is known.

    Raises:
        DownloadError: If it cannot be fetched whole, or what comes is not sound.
        OSError: If `folder` cannot be written, or has too little room.
    """
    path = os.path.join(folder, name)
    if _is_sound(path, find_fault):
        return path
    partial = f"{path}.partial"
    with Lock(f"{path}.lock", path, wait=True):
        while not _is_sound(path, find_fault):
            with open(partial, "ab") as file:
                was_begun = file.tell() > 0
                transfer = _Transfer(remote, name, file, size, on_progress)
                try:
                    while not retried(transfer.advance):
                        pass
                finally:
                    if not file.tell() or (size and file.tell() > size):
                        file.close()
                        os.remove(partial)
            if not (fault := find_fault(partial)):
                staging.make_read_only(partial)
                staging.publish(partial, path)
                break
            os.remove(partial)
            if not was_begun:  # Otherwise the fault may lie in what an earlier call left.
                raise DownloadError(f"{name} at {remote.name} is damaged: {fault}.")
    return path


def _is_sound(path: str, find_fault: Callable[[str], str | None]) -> bool:
    return os.path.isfile(path) and not find_fault(path)


def _too_long(remote: Streams, name: str, limit: int) -> DownloadError:
    return DownloadError(f"{name} at {remote.name} is damaged: it is over {limit:,} bytes.")


class _Transfer:
    """The appending of a remote file to a local one, over any number of connections."""

    def __init__(
        self,
        remote: Streams,
        name: str,
        file: IO[bytes],
        size: int | None,
        on_progress: Callable[[int, int | None], None],
    ) -> None:
        self._remote, self._name, self._file, self._on_progress = remote, name, file, on_progress
        self._size = self._total = size

    def advance(self) -> bool:
        """Reads on, and tells whether it reached the end. Only a try that gains nothing fails."""
        file, size, start = self._file, self._size, self._file.tell()
        if size and start >= size:
            return True
        try:
            for piece in self._remote.stream(self._name, start, self._expect):
                file.write(piece)
                if size and file.tell() > size:
                    raise _too_long(self._remote, self._name, size)
                self._on_progress(file.tell(), self._total)
            if size and file.tell() < size:
                raise TransientError(
                    f"{self._name} at {self._remote.name} has {file.tell():,} of {size:,} bytes."
                )
        except TransientError:
            if file.tell() == start:
                raise
            return False
        return True

    def _expect(self, total: int) -> None:
        self._total = self._size or total
        staging.check_room(os.path.dirname(self._file.name), self._total - self._file.tell())
