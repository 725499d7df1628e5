"""Tables at URLs, downloaded for as long as an import takes: it may read a table twice."""

import contextlib
import functools
import glob
import itertools
import os
import urllib.parse
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tff_clientdata.base import progress
from tff_clientdata.base.errors import DownloadError, InputError, MissingFileError
from tff_clientdata.files import downloads, urls
from tff_clientdata.files.temporary import TemporaryFolder

_FILES_AT_ONCE = 16


@contextlib.contextmanager
def with_local_paths(
    source: Any, storage_options: Mapping[str, Any] | None, by_client: bool = False
) -> Iterator[Any]:
    """Yields a source with the path of a temporary copy in place of each URL.

    An `InputError` that is raised meanwhile names the URLs, and not the copies.

    Args:
        source: What the user passed.
        storage_options: Arguments of the fsspec filesystem.
        by_client: Whether a dict maps ids to tables, and not names to columns.
    """
    copies = _Copies(storage_options)
    try:
        if by_client and isinstance(source, Mapping):
            yield {client_id: copies.local(table) for client_id, table in source.items()}
        else:
            yield copies.local(source)
    except InputError as error:
        if copies.folder:
            error.args = tuple(map(copies.with_urls, error.args))
        raise
    finally:
        if copies.folder:
            copies.folder.release()


class _Copies:
    """Copies that keep their remote paths, from which splits, columns and ids may come."""

    def __init__(self, storage_options: Mapping[str, Any] | None) -> None:
        self.folder: TemporaryFolder | None = None
        self._options = storage_options
        self._sites: dict[str, str] = {}  # What each folder of copies stands for, in messages.
        self._originals: dict[str, Any] = {}  # What each copy is of.

    def local(self, source: Any) -> Any:
        if urls.is_url(source):
            return self._copy(source)
        if isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike):
            return [*map(self.local, source)] if any(map(urls.is_url, source)) else source
        return source

    def with_urls(self, message: Any) -> Any:
        for root, site in self._sites.items() if isinstance(message, str) else ():
            message = message.replace(root + os.sep, site)
        return message

    def _copy(self, url: str) -> str:
        """Downloads a file, a folder or the matches of a glob, and returns its local name."""
        try:
            remote = urls.RemoteFolder(url, self._options)
            if remote.local_path:
                return remote.local_path
            site, path, originals = _find(remote, url)
            root = self._root_for(site, originals)
            new = [own for own in originals if _under(root, own) not in self._originals]
            self._originals |= {_under(root, own): originals[own] for own in new}
            with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
                done = pool.map(functools.partial(_download, remote, root), new)
                list(progress.bar(done, label="Downloading", unit=" files", total=len(new)))
        except urls.MissingRemoteFileError:
            raise MissingFileError(f"There is no file at {urls.without_secrets(url)}.") from None
        except DownloadError as error:
            raise InputError(f"{error} {urls.REMEDY}") from None
        return _under(root, path)

    def _root_for(self, site: str, originals: dict[str, Any]) -> str:
        """Returns a folder where these files meet no others, such as those of another query."""
        folder = self.folder = self.folder or TemporaryFolder()
        return next(
            root
            for root in (os.path.join(folder.path, str(number)) for number in itertools.count())
            if self._sites.setdefault(root, site) == site
            and all(
                self._originals.get(_under(root, p), own) == own for p, own in originals.items()
            )
        )


def _find(remote: urls.RemoteFolder, url: str) -> tuple[str, str, dict[str, Any]]:
    """Returns a URL's site and its path, and the path of each of its files with what it is."""
    if remote.is_http:
        scheme, host, path, *_ = urllib.parse.urlsplit(remote.name)
        path = urllib.parse.unquote(path).rstrip("/") or "table"
        return f"{scheme}://{host}/", path, {path: url}
    filesystem, path = remote.filesystem, remote.path_of()

    def search() -> list[str]:
        with remote.reporting("the table"):
            remote.forget_listings()
            if filesystem.isfile(path):  # An existing name is never a pattern.
                return [path]
            is_glob = glob.escape(path) != path and not filesystem.isdir(path)
            found = (filesystem.glob if is_glob else filesystem.find)(path, detail=True)
            return [own for own in found if found[own]["type"] == "file" and own[-1] != "/"]

    if not (found := downloads.retried(search)):
        raise urls.MissingRemoteFileError
    return f"{url.partition('://')[0]}://", path, {own: (filesystem, own) for own in found}


def _under(root: str, path: str) -> str:
    parts = [part for part in path.replace(os.sep, "/").split("/") if part]
    if ".." in parts or any(os.path.splitdrive(part)[0] for part in parts):
        raise InputError(f"{path!r} cannot be the name of a local file. Rename it.")
    return os.path.join(root, *parts)


def _download(remote: urls.RemoteFolder, root: str, path: str) -> None:
    """Copies one file. It may change, so a copy that is cut starts again."""
    os.makedirs(os.path.dirname(local := _under(root, path)), exist_ok=True)

    def attempt() -> None:
        if remote.is_http:
            with open(local, "wb") as file:
                file.writelines(remote.stream(""))
        else:
            with remote.reporting(os.path.basename(local)):
                remote.filesystem.get_file(path, local)

    downloads.retried(attempt)
