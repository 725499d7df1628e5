"""The files of a folder at a URL, with errors that never show credentials."""

import contextlib
import io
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
REQUESTS_AT_ONCE = 64
_TRANSIENT_STATUSES = 408, 425, 429, 500, 502, 503, 504
# What comes before a host's "@", or else a password that has a "/", as no port does.
_USER = re.compile(r"(?<=://)(?:[^/]*|[^/\[:]*:(?!\d+/).*)@")


class TransientError(DownloadError):
    """A failure that may pass. The server asked for a pause of `retry_after` seconds."""

    retry_after = 0


class MissingRemoteFileError(DownloadError, FileNotFoundError):
    """A file that the server does not have."""


class RangeIgnoredError(DownloadError):
    """A server that sends only whole files."""


def is_url(path: object) -> bool:
    """Tells whether a user's path is a URL."""
    return isinstance(path, str) and "://" in path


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
        is_http: Whether the URL is a web server's, which can be neither listed nor written.
    """

    def __init__(self, url: str, options: Mapping[str, Any] | None = None) -> None:
        """Takes the URL, and the arguments of its fsspec filesystem."""
        self.name = without_secrets(url)
        self.is_http = url.lower().startswith(("http://", "https://"))
        self._url, self._options = url, dict(options or {})
        self._uses_fsspec = not self.is_http or bool(self._options.keys() - {"headers"})
        self._ignores_range = False
        self._connect()

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFolder, (self._url, self._options)

    def _connect(self) -> None:
        """Makes this process's own connections. A forked child must not use its parent's."""
        folder, mark, query = self._url.partition("?") if self.is_http else (self._url, "", "")
        self.local_path: str | None = None
        if self._uses_fsspec:
            options = self._options
            if folder.startswith(("s3://", "s3a://")):  # It would have 10 connections.
                given = {**_fsspec.config.conf.get("s3", {}), **options}.get("config_kwargs") or {}
                own = {"max_pool_connections": REQUESTS_AT_ONCE, **given}
                options = {**options, "config_kwargs": own}
            with self.reporting("the folder"):
                self._filesystem, folder = _fsspec.url_to_fs(folder, **options)
            if isinstance(self._filesystem, _fsspec.get_filesystem_class("file")):
                self.local_path = folder
        else:
            self._session = _requests.Session()
            self._prepared: dict[str, tuple[Any, Any]] = {}
            for scheme in "http://", "https://":  # Several threads may each make many requests.
                adapter = _requests.adapters.HTTPAdapter(pool_maxsize=8 * REQUESTS_AT_ONCE)
                self._session.mount(scheme, adapter)
        self._folder, self._query, self._pid = folder.rstrip("/"), mark + query, os.getpid()

    @property
    def filesystem(self) -> Any:
        """The fsspec filesystem, or `None` if `requests` does the work."""
        if self._pid != os.getpid():
            self._connect()
        return self._filesystem if self._uses_fsspec else None

    def path_of(self, name: str = "") -> str:
        """Returns what `filesystem` calls a file in the folder, or the folder itself."""
        return f"{self._folder}{'/' * bool(name)}{name}{self._query}"

    def forget_listings(self) -> None:
        """Drops the sizes and listings that the filesystem has cached, as they may be stale."""
        if self.filesystem is not None:
            self.filesystem.invalidate_cache()

    def stream(self, name: str, start: int, on_size: Callable[[int], Any]) -> Iterator[bytes]:
        """Yields a file's bytes from `start` on, after telling `on_size` any size that it declares.

        Raises:
            DownloadError: Or its subclasses `TransientError` and `MissingRemoteFileError`.
        """
        with contextlib.ExitStack() as stack:
            with self.reporting(name):
                begin = self._request if self.filesystem is None else self._open
                read, at, size = begin(self.path_of(name), start, stack)
            if size is not None:
                on_size(size)
            while True:
                with self.reporting(name):
                    piece = read(_PIECE_BYTES)
                if not piece:
                    return
                yield piece[max(0, start - at) :]  # A server that ignores Range starts again at 0.
                at += len(piece)

    def span(self, name: str, start: int, stop: int) -> Iterator[bytes]:
        """Yields a file's bytes from `start` to `stop`, with one request.

        Raises:
            DownloadError: As `stream` does, or `RangeIgnoredError`.
        """
        path, count = self.path_of(name), stop - start
        if start and self._ignores_range:
            raise RangeIgnoredError(f"{self.name} sends only whole files.")
        with contextlib.ExitStack() as stack, self.reporting(name):
            if self.filesystem is None:
                read, at, _ = self._request(path, start, stack, stop)
            else:
                content = self._cat(path, start, stop)
                read, at = io.BytesIO(content).read, 0 if len(content) > count else start
            while at == start and count and (piece := read(count)[:count]):
                count -= len(piece)
                yield piece
        if at != start:
            self._ignores_range = True
            raise RangeIgnoredError(f"{self.name} sends only whole files.")
        if count:
            raise TransientError(f"{name} at {self.name} ends before byte {stop:,}.")

    def _cat(self, path: str, start: int, stop: int) -> bytes:
        # The general `cat_file` opens the file, which would read megabytes ahead.
        opens = type(self.filesystem).cat_file is _fsspec.AbstractFileSystem.cat_file
        options = {"cache_type": "none"} if opens and not self.filesystem.async_impl else {}
        return self.filesystem.cat_file(path, start=start, end=stop, **options)

    def _open(self, path: str, start: int, stack: contextlib.ExitStack) -> tuple[Any, int, Any]:
        """Returns a function that reads on, the byte at which it starts, and the file's size."""
        file = stack.enter_context(self.filesystem.open(path, "rb"))
        return file.read, file.seek(start) if start else 0, None

    def _request(
        self, url: str, start: int, stack: contextlib.ExitStack, stop: int | None = None
    ) -> tuple[Any, int, Any]:
        """Does as `_open`, with an HTTP request."""
        if url not in self._prepared:  # Looking up proxies and passwords outweighs a request.
            headers = {**self._options.get("headers", {}), "Accept-Encoding": "identity"}
            self._prepared[url] = (
                self._session.prepare_request(_requests.Request("GET", url, headers)),
                self._session.merge_environment_settings(url, {}, True, None, None),
            )
        request, settings = self._prepared[url]
        request = request.copy()
        if start or stop:
            request.headers["Range"] = f"bytes={start}-{stop - 1 if stop else ''}"
        response = self._session.send(request, timeout=_SILENT_SECONDS, **settings)
        stack.enter_context(response)
        if start and response.status_code == 416:  # Nothing lies past `start`.
            return lambda count: b"", start, None
        response.raise_for_status()
        at = start if response.status_code == 206 else 0
        length = response.raw.length_remaining
        # `read1` hands over what has come, so that a cut loses none of it.
        return (
            lambda count: response.raw.read1(min(count, 1 << 20), decode_content=True),
            at,
            None if length is None else at + length,
        )

    @contextlib.contextmanager
    def reporting(self, name: str, way: str = "from") -> Iterator[None]:
        """Turns whatever copying a file raises into a `DownloadError` without credentials."""
        try:
            yield
        except ImportError as error:
            raise ImportError(f"Opening {self.name} needs another package: {error}") from None
        except Exception as error:  # Each filesystem has its own exceptions.
            response = getattr(error, "response", None)
            status = getattr(response, "status_code", None) or getattr(error, "status", None)
            detail: object = error
            if status or self.name != self._url:  # The error's own text may quote the URL.
                code = getattr(error, "errno", None)
                detail = status or (os.strerror(code) if isinstance(code, int) else "")
            failure = _kind_of(error, status)(
                f"Cannot copy {name} {way} {self.name} ({type(error).__name__} {detail})."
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
