"""The files of a folder at a URL, with errors that never show credentials."""

import contextlib
import contextvars
import io
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tff_clientdata.base import lazy
from tff_clientdata.base.errors import DownloadError, InputError
from tff_clientdata.files import web

# These are slow to import, and a program with a full cache needs neither.
_fsspec, _urllib3 = map(lazy.module, ("fsspec", "urllib3"))

_PIECE_BYTES = 8 << 20
_SIGNED_SECONDS = 60
_NOT_SECRET = {"anon", "profile", "endpoint_url", "region_name", "use_ssl"}
# Any other option of s3fs may change how it connects, which a signed URL would not follow.
_SIGNABLE = {"key", "secret", "token", *_NOT_SECRET}
_why_no_credentials = contextvars.ContextVar("why_no_credentials", default="")
REMEDY = "Check the URL, the connection and storage_options, and try again."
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
    # With a "?" before an "@", there is no telling where a password ends or a query begins.
    if any("?" in user for user in _USER.findall(url)):
        return url.partition("://")[0] + "://..."
    return _USER.sub("", url).partition("?")[0]


@contextlib.contextmanager
def refusing_credentials(problem: str) -> Iterator[None]:
    """Makes pickling a folder's credentials raise `InputError`, whose message ends in `problem`."""
    token = _why_no_credentials.set(problem)
    try:
        yield
    finally:
        _why_no_credentials.reset(token)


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
        has_credentials = self.name != self._url or self._options.keys() - _NOT_SECRET
        if has_credentials and (problem := _why_no_credentials.get()):
            raise InputError(f"{self.name} was opened with credentials, and {problem}")
        return RemoteFolder, (self._url, self._options)

    def _connect(self) -> None:
        """Makes this process's own connections. A forked child must not use its parent's."""
        folder, mark, query = self._url.partition("?") if self.is_http else (self._url, "", "")
        self.local_path: str | None = None
        self._signs = False
        if self._uses_fsspec:
            options = self._options
            if folder.startswith(("s3://", "s3a://")):
                given = {**_fsspec.config.conf.get("s3", {}), **options}
                config = {"max_pool_connections": web.REQUESTS_AT_ONCE, "signature_version": "s3v4"}
                options = {**options, "config_kwargs": config | (given.get("config_kwargs") or {})}
                self._signs = {*(given.pop("client_kwargs", None) or ()), *given} <= _SIGNABLE
            with self.reporting("the folder"):
                self._filesystem, folder = _fsspec.url_to_fs(folder, **options)
            if isinstance(self._filesystem, _fsspec.get_filesystem_class("file")):
                self.local_path = folder
        self._web = web.Client(self._options.get("headers", {}))
        self._signed: dict[str, tuple[str | None, float]] = {}
        self._signing = threading.Lock()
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

    def stream(
        self, name: str, start: int = 0, on_size: Callable[[int], Any] = lambda size: None
    ) -> Iterator[bytes]:
        """Yields a file's bytes from `start` on, after telling `on_size` any size that it declares.

        Raises:
            DownloadError: Or its subclasses `TransientError` and `MissingRemoteFileError`.
        """
        with contextlib.ExitStack() as stack:
            with self.reporting(name):
                read, at, size = self._begin(name, start, None, stack)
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
        count, at = stop - start, 0
        if not (start and self._ignores_range):
            with contextlib.ExitStack() as stack, self.reporting(name):
                read, at, _ = self._begin(name, start, stop, stack)
                while at == start and count and (piece := read(count)[:count]):
                    count -= len(piece)
                    yield piece
        if at != start:
            self._ignores_range = True
            raise RangeIgnoredError(f"{self.name} sends only whole files.")
        if count:
            raise TransientError(f"{name} at {self.name} ends before byte {stop:,}.")

    def _begin(
        self, name: str, start: int, stop: int | None, stack: contextlib.ExitStack
    ) -> web.Body:
        """Asks for a file from `start` on, or up to `stop`. Leaving `stack` ends the request."""
        filesystem, path = self.filesystem, self.path_of(name)
        if filesystem is None:
            return self._web.get(path, start, stop, stack)
        try:  # A plain request is tried first: s3fs spends longer on a request than S3 does.
            if self._signs and (url := self._signed_url(path)):
                return self._web.get(url, start, stop, stack)
        except Exception:  # s3fs follows regions, renews credentials, and explains refusals.
            self._signed[path] = None, time.monotonic() + _SIGNED_SECONDS
        if stop is None:
            file = stack.enter_context(filesystem.open(path, "rb"))
            return web.Body(file.read, file.seek(start) if start else 0)
        # The general `cat_file` opens the file, which would read megabytes ahead.
        opens = type(filesystem).cat_file is _fsspec.AbstractFileSystem.cat_file
        options = {"cache_type": "none"} if opens and not filesystem.async_impl else {}
        content = filesystem.cat_file(path, start=start, end=stop, **options)
        return web.Body(io.BytesIO(content).read, 0 if len(content) > stop - start else start)

    def _signed_url(self, path: str) -> str | None:
        """Returns a file's signed URL on S3, or `None` for a while after one has failed."""
        with self._signing:
            if self._signed.get(path, (None, 0))[1] <= (now := time.monotonic()):
                signed = self.filesystem.sign(path, expiration=15 * _SIGNED_SECONDS)
                self._signed[path] = signed, now + _SIGNED_SECONDS
            return self._signed[path][0]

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
            # The error's own text may quote the URL, or a header that cannot be sent.
            if status or self.name != self._url or "headers" in self._options:
                code = getattr(error, "errno", None)
                detail = status or (os.strerror(code) if isinstance(code, int) else "")
            name = name or "the file"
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
    lasting = (
        PermissionError,
        ValueError,
        web.requests.exceptions.SSLError,
        _urllib3.exceptions.SSLError,
    )
    may_pass = isinstance(error, (OSError, _urllib3.exceptions.HTTPError))
    return TransientError if may_pass and not isinstance(error, lasting) else DownloadError
