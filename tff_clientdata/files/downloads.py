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
_Progress = Callable[[int, int | None], None]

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
        for piece in remote.stream(name):
            content += piece
            if len(content) > limit:
                raise _too_long(remote, name, limit)
        return bytes(content)

    return retried(attempt)


def pieces(
    remote: RemoteFolder, name: str, start: int = 0, stop: int | None = None
) -> Iterator[bytes]:
    """Yields a file, or a range of it, piece by piece, going on from where any cut fell."""
    if stop is None:
        return _resumed(lambda at: remote.stream(name, at), start)
    return _resumed(lambda at: remote.span(name, at, stop), start)


def _resumed(read_from: Callable[[int], Iterator[bytes]], start: int) -> Iterator[bytes]:
    """Yields what `read_from(start)` does. After a cut, it calls that again for the rest."""

    def connect() -> Iterator[bytes]:
        rest = filter(None, read_from(start))
        first = list(itertools.islice(rest, 1))  # Only a try that gains nothing counts as failed.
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
    on_progress: _Progress,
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
                try:
                    _append_rest(remote, name, file, size, on_progress)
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


def _append_rest(
    remote: Streams, name: str, file: IO[bytes], size: int | None, on_progress: _Progress
) -> None:
    """Appends what a local file lacks of a remote one, over any number of connections."""
    total = size

    def on_size(declared: int) -> None:
        nonlocal total
        total = size or declared
        staging.check_room(os.path.dirname(file.name), total - file.tell())

    def read_from(start: int) -> Iterator[bytes]:
        if not size or start < size:
            yield from remote.stream(name, start, on_size)
        if size and file.tell() < size:
            raise TransientError(f"{name} at {remote.name} has {file.tell():,} of {size:,} bytes.")

    for piece in _resumed(read_from, file.tell()):
        file.write(piece)
        if size and file.tell() > size:
            raise _too_long(remote, name, size)
        on_progress(file.tell(), total)
