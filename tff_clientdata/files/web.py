"""HTTP requests for files and ranges of them, cheap enough to make thousands a second."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tff_clientdata.base import lazy

requests = lazy.module("requests")  # It is slow to import, and most programs never need it.

REQUESTS_AT_ONCE = 64
_KEPT_HOSTS = 4  # Each holds open sockets, of which a process may often have only 1,024.
_SILENT_SECONDS = 60


class Body(NamedTuple):
    """An answer that is being read.

    Attributes:
        read: Returns up to so many more bytes, or none at the end.
        start: The byte of the file at which it begins.
        size: The file's size, if the answer tells where it ends.
    """

    read: Callable[[int], bytes]
    start: int
    size: int | None = None


class Client:
    """Sends these headers, with the proxies, passwords and certificates that `requests` finds."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self._headers = {**headers, "Accept-Encoding": "identity"}
        self._session, self._adapter = requests.Session(), _adapter(os.getpid())
        for scheme in "http://", "https://":
            self._session.mount(scheme, self._adapter)
        self._routes = functools.lru_cache(1024)(self._route)

    def _route(self, url: str) -> tuple[Any, Any, Any, str]:
        """Returns a URL's request, settings, pool and target, which cost more than sending does."""
        request = self._session.prepare_request(requests.Request("GET", url, self._headers))
        settings = self._session.merge_environment_settings(url, {}, True, None, None)
        verify, proxies, cert = settings["verify"], settings["proxies"], settings["cert"]
        pool = self._adapter.get_connection_with_tls_context(request, verify, proxies, cert)
        self._adapter.cert_verify(pool, request.url, verify, cert)
        return request, settings, pool, self._adapter.request_url(request, proxies)

    def get(self, url: str, start: int, stop: int | None, stack: contextlib.ExitStack) -> Body:
        """Asks for a file from `start` on, or up to `stop`. Leaving `stack` ends the request."""
        request, settings, pool, target = self._routes(url)
        wanted = {"Range": f"bytes={start}-{stop - 1 if stop else ''}"} if start or stop else {}
        raw = pool.urlopen(
            "GET",
            target,
            headers={**request.headers, **wanted},
            timeout=_SILENT_SECONDS,
            retries=False,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
        )
        stack.callback(raw.release_conn)
        stack.callback(raw.close)
        if raw.status not in (200, 206):
            (request := request.copy()).headers.update(wanted)
            response = self._adapter.build_response(request, raw)
            redirected = self._session.resolve_redirects(
                response, request, timeout=_SILENT_SECONDS, **settings
            )
            for later in redirected:
                response = stack.enter_context(later)
            if start and response.status_code == 416:  # Nothing lies past `start`.
                return Body(lambda count: b"", start)
            response.raise_for_status()
            raw = response.raw
        at, length = start if raw.status == 206 else 0, raw.length_remaining
        if stop and "Content-Encoding" not in raw.headers:
            return Body(functools.partial(raw.read, decode_content=False), at)
        # `read1` hands over what has come, so that a cut loses none of it.
        return Body(
            lambda count: raw.read1(min(count, 1 << 18), decode_content=True),
            at,
            None if length is None else at + length,
        )


@functools.cache
def _adapter(process: int) -> Any:
    """Returns a process's pools of connections. Several threads may each make many requests."""
    return requests.adapters.HTTPAdapter(_KEPT_HOSTS, pool_maxsize=8 * REQUESTS_AT_ONCE)
