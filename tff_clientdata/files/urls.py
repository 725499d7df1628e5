"""Reading the files of a folder at a URL, with errors that never show credentials."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tff_clientdata.base import lazy
from tff_clientdata.base.errors import DownloadError

# These are slow to import, and a program with a full cache needs none of them.
_fsspec, _requests, _urllib3 = map(lazy.module, ("fsspec", "requests", "urllib3"))

_SILENT_SECONDS = 60
_PIECE_BYTES = 8 << 20
_TRANSIENT_STATUSES = 408, 425, 429, 500, 502, 503, 504
# What comes before a host's "@", or else a password that has a "/", as no port does.
_USER = re.compile(r"(?<=://)(?:[^/]*|[^/\[:]*:(?!\d+/).*)@")


class TransientError(DownloadError):
    """A failure that may pass. The server asked for a pause of `retry_after` seconds."""

    retry_after = 0


class MissingRemoteFileError(DownloadError, FileNotFoundError):
    """A file that the server does not have."""


def without_secrets(url: str) -> str:
    """Returns a URL without its user, password and query."""
    if any("?" in user for user in _USER.findall(url)):  # Either of them may hold the other's mark.
        return url.partition("://")[0] + "://..."
    return _USER.sub("", url).partition("?")[0]


class RemoteFolder:
    """A folder at a URL. HTTP goes through `requests`, and all else through fsspec.

    Attributes:
        name: The URL without its credentials.
        local_path: The folder's path, if the URL is of this machine's own files.
    """

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        """Takes the URL, and the arguments of its fsspec filesystem."""
        self.name = without_secrets(url)
        self.local_path: str | None = None
        self._has_secrets, self._options = self.name != url, options or {}
        self._folder, self._query = url, ""
        self._filesystem: Any = None
        is_http = url.lower().startswith(("http://", "https://"))
        if is_http:
            self._folder, mark, query = url.partition("?")
            self._query = mark + query
        if not is_http or self._options.keys() - {"headers"}:
            with self._reporting("the store"):
                self._filesystem, self._folder = _fsspec.url_to_fs(self._folder, **self._options)
            if isinstance(self._filesystem, _fsspec.get_filesystem_class("file")):
                self.local_path = self._folder

    def forget_listings(self) -> None:
        """Drops the sizes and listings that the filesystem has cached, as they may be stale."""
        if self._filesystem is not None:
            self._filesystem.invalidate_cache()

    def stream(self, name: str, start: int, on_size: Callable[[int], Any]) -> Iterator[bytes]:
        """Yields a file's bytes from `start` on, after telling `on_size` any size that it declares.

        Raises:
            DownloadError: Or its subclasses `TransientError` and `MissingRemoteFileError`.
        """
        path = f"{self._folder.rstrip('/')}/{name}{self._query}"
        with contextlib.ExitStack() as stack:
            with self._reporting(name):
                begin = self._request if self._filesystem is None else self._open
                read, at, size = begin(path, start, stack)
            if size is not None:
                on_size(size)
            while True:
                with self._reporting(name):
                    piece = read(_PIECE_BYTES)
                if not piece:
                    return
                yield piece[max(0, start - at) :]  # A server that ignores Range starts again at 0.
                at += len(piece)

    def _open(self, path: str, start: int, stack: contextlib.ExitStack) -> tuple[Any, int, Any]:
        """Returns a function that reads on, the byte at which it starts, and the file's size."""
        file = stack.enter_context(self._filesystem.open(path, "rb"))
        return file.read, file.seek(start) if start else 0, None

    def _request(self, url: str, start: int, stack: contextlib.ExitStack) -> tuple[Any, int, Any]:
        """Does as `_open`, with an HTTP request."""
        headers = {**self._options.get("headers", {}), "Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={start}-"} if start else {}
        response = _requests.get(url, headers=headers, stream=True, timeout=_SILENT_SECONDS)
        stack.enter_context(response)
        if start and response.status_code == 416:  # Nothing lies past `start`.
            return lambda count: b"", start, None
        response.raise_for_status()
        at = start if response.status_code == 206 else 0
        length = response.raw.length_remaining
        # `read1` hands over what has come, so that a cut loses none of it.
        return (
            lambda count: response.raw.read1(min(count, 1 << 18), decode_content=True),
            at,
            None if length is None else at + length,
        )

    @contextlib.contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise ImportError(f"Opening {self.name} needs another package: {error}") from None
        except Exception as error:  # Each filesystem has its own exceptions.
            response = getattr(error, "response", None)
            status = getattr(response, "status_code", None) or getattr(error, "status", None)
            detail: object = error
            if status or self._has_secrets:  # The error's own text may quote the URL.
                code = getattr(error, "errno", None)
                detail = status or (os.strerror(code) if isinstance(code, int) else "")
            failure = _kind_of(error, status)(
                f"Cannot copy {name} from {self.name} ({type(error).__name__} {detail})."
            )
            pause = getattr(response, "headers", {}).get("Retry-After", "")
            if isinstance(failure, TransientError) and pause.isdecimal():
                failure.retry_after = int(pause)
            raise failure from None


def _kind_of(error: Exception, status: int | None) -> type[DownloadError]:
    if status == 404 or isinstance(error, FileNotFoundError):
        return MissingRemoteFileError
    if status:
        return TransientError if status in _TRANSIENT_STATUSES else DownloadError
    lasting = PermissionError, ValueError, _requests.exceptions.SSLError
    may_pass = isinstance(error, (OSError, _urllib3.exceptions.HTTPError))
    return TransientError if may_pass and not isinstance(error, lasting) else DownloadError
