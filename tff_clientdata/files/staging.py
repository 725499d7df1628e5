"""Writing to a path: one writer at a time, and the name only when the work is complete."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import xxhash

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.files.locks import Lock


def local(path: Any, remedy: str = "Write it locally, and copy it there after.") -> str:
    """Returns a user's path as an absolute one, or raises `InputError` if it is none or a URL."""
    if not isinstance(path, str | os.PathLike) or not (text := os.fsdecode(path)):
        raise arguments.refusal("path", "the name of a file or folder", path)
    if "://" in text:  # The rest of a URL may hold credentials.
        scheme = text.partition("://")[0]
        raise InputError(f"path must be a local folder or file, not {scheme}://... {remedy}")
    return os.path.abspath(os.path.expanduser(text))


def check_room(folder: str, count: int) -> None:
    """Raises the `OSError` of a full disk now, if `count` more bytes would not fit in a folder."""
    usage = shutil.disk_usage(folder)
    if usage.total and count > usage.free:  # Some network filesystems report no size at all.
        needed = f"{count / 1e9:,.2f} GB are needed, and {usage.free / 1e9:,.2f} GB are free"
        raise OSError(errno.ENOSPC, needed)


def make_read_only(path: str) -> None:
    """Guards a finished file against `cp` and the like, which would crash whoever has mapped it."""
    # Windows guards mapped files itself, and could not delete a read-only one.
    if os.name == "posix":
        with contextlib.suppress(OSError):  # Some filesystems have no modes.
            os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) & ~0o222)


def write_read_only(path: str, content: bytes) -> None:
    """Writes a new file that is never to be changed."""
    with open(path, "xb") as file:
        file.write(content)
    make_read_only(path)


def sync(path: str) -> None:
    """Flushes a file to disk, or a folder's list of names where the system can."""
    is_folder = os.path.isdir(path)
    try:
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if not (is_folder and error.errno in (errno.EACCES, errno.EINVAL, errno.EBADF)):
            raise


def publish(draft: str, final: str) -> None:
    """Gives a finished file or folder its name, so that even a power cut leaves old or new."""
    sync(draft)
    os.replace(draft, final)
    sync(os.path.dirname(final))


@contextlib.contextmanager
def workspace(path: str, wait: bool = False) -> Iterator[str]:
    """Makes this the only writer of `path`, and yields an empty, hidden folder beside it.

    The folder is removed afterwards, or by the next writer if this one is killed. If there is
    another writer, this one waits for it or raises `LockedError`.
    """
    scratch = _places(path)[0]
    with Lock(f"{scratch}.lock", path, wait):
        shutil.rmtree(scratch, ignore_errors=True)
        os.mkdir(scratch, 0o700)
        try:
            yield scratch
        finally:
            settled(path)
            shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def staged(
    path: str, check: Callable[[str], None] = lambda path: None, stale: Iterable[str] = ()
) -> Iterator[str]:
    """Yields where to make a file or a flat folder, which then replaces whatever is at `path`.

    `check` raises if that must be kept. It is called before the work and again after it.
    Files named as `path` with a suffix in `stale` belong to the old one, and go with it.
    """
    final = settled(path)
    check(final)
    _, new, old = _places(final)
    with workspace(final):
        yield new
        for name in os.listdir(new) if os.path.isdir(new) else ():
            sync(os.path.join(new, name))
        check(final)
        for suffix in stale:
            with contextlib.suppress(FileNotFoundError):
                os.remove(final + suffix)
        if os.path.isdir(final):  # Only an empty folder can be replaced in one step.
            sync(new)
            os.rename(final, old)  # From here on, `settled` finishes the work.
        else:
            publish(new, final)


@contextlib.contextmanager
def uploaded(
    filesystem: Any, url: str, check: Callable[[str], None], stale: Iterable[str] = ()
) -> Iterator[str]:
    """Does as `staged` for a file at a URL, given a module with the functions of `tf.io.gfile`."""

    def remove(*paths: str) -> None:
        for path in filter(filesystem.exists, paths):
            filesystem.remove(path)

    folder = url.rpartition("/")[0]
    filesystem.makedirs(folder)
    partial = f"{folder}/.{secrets.token_hex(8)}.partial"
    try:
        with tempfile.TemporaryDirectory() as scratch:
            yield (new := os.path.join(scratch, "new"))
            filesystem.copy(new, partial)
        check(url)
        remove(*(url + suffix for suffix in stale))
        filesystem.rename(partial, url, overwrite=True)
    finally:
        remove(partial)


def settled(path: str) -> str:
    """Returns the real path, after finishing a replacement that has set the old folder aside."""
    final = os.path.realpath(path)
    _, new, old = _places(final)
    if os.path.isdir(old):
        with contextlib.suppress(FileNotFoundError):  # It is in place already.
            publish(new, final)
    return final


def _places(final: str) -> tuple[str, str, str]:
    """Returns a path's hidden scratch folder, and where the new and the old version go in it."""
    parent, name = os.path.split(final)
    digest = xxhash.xxh3_64_hexdigest(os.fsencode(name))
    scratch = os.path.join(parent, f".{name[:24]}.{digest}.partial")
    return scratch, os.path.join(scratch, "new"), os.path.join(scratch, "old")
