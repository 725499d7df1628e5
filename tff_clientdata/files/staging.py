"""Writing to a path: one writer at a time, and the name only when the work is complete."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import xxhash

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError, StoreError
from tff_clientdata.store import files


def local(path: Any, remedy: str = "Write it locally, and copy it there after.") -> str:
    """Returns a user's path as an absolute one, or raises `InputError` if it is none or a URL."""
    if not isinstance(path, str | os.PathLike) or not (text := os.fsdecode(path)):
        raise arguments.refusal("path", "the name of a file or folder", path)
    if "://" in text:  # The rest of a URL may hold credentials.
        scheme = text.partition("://")[0]
        raise InputError(f"path must be a local folder or file, not {scheme}://... {remedy}")
    return os.path.abspath(os.path.expanduser(text))


@contextlib.contextmanager
def only_writer(path: str, lock: str) -> Iterator[None]:
    """Holds the file `lock`, and removes it after. Raises `StoreError` if `path` has a writer."""
    descriptor, held = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), False
    try:
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A writer that just finished has removed the file that we locked.
            held = os.path.samestat(os.fstat(descriptor), os.stat(lock))
        if not held:
            raise StoreError(f"Another writer is using {path}: wait for it, or use another path.")
        try:
            yield
        finally:
            os.remove(lock)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def staged(path: str, check: Callable[[str], None], stale: Iterable[str] = ()) -> Iterator[str]:
    """Yields where to make a file or a flat folder, which then replaces whatever is at `path`.

    `check` raises if that must be kept. It is called before the work and again after it.
    Files named as `path` with a suffix in `stale` belong to the old one, and go with it.
    What a killed writer of `path` left is removed.
    """
    final = settled(path)
    check(final)
    scratch, new, old = _places(final)
    os.makedirs(os.path.dirname(final), exist_ok=True)
    with only_writer(final, f"{scratch}.lock"):
        shutil.rmtree(scratch, ignore_errors=True)
        os.mkdir(scratch, 0o700)
        try:
            yield new
            for name in os.listdir(new) if os.path.isdir(new) else ():
                files.sync(os.path.join(new, name))
            files.sync(new)
            check(final)
            for suffix in stale:
                with contextlib.suppress(FileNotFoundError):
                    os.remove(final + suffix)
            if os.path.isdir(final):  # Only an empty folder can be replaced in one step.
                os.rename(final, old)  # From here on, `settled` finishes the work.
            else:
                os.replace(new, final)
        finally:
            settled(final)
            files.sync(os.path.dirname(final))
            shutil.rmtree(scratch)


def settled(path: str) -> str:
    """Returns the real path, after finishing a replacement that has set the old folder aside."""
    final = os.path.realpath(path)
    _, new, old = _places(final)
    if os.path.isdir(old):
        with contextlib.suppress(FileNotFoundError):  # It is in place already.
            os.rename(new, final)
    return final


def _places(final: str) -> tuple[str, str, str]:
    """Returns a path's hidden scratch folder, and where the new and the old version go in it."""
    parent, name = os.path.split(final)
    digest = xxhash.xxh3_64_hexdigest(os.fsencode(name))
    scratch = os.path.join(parent, f".{name[:24]}.{digest}.partial")
    return scratch, os.path.join(scratch, "new"), os.path.join(scratch, "old")
