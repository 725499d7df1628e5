"""Files and folders that get their name only when they are complete."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator

from tff_clientdata.store import files


@contextlib.contextmanager
def staged(path: str, check: Callable[[str], None], stale: Iterable[str] = ()) -> Iterator[str]:
    """Yields where to make a file or a flat folder, which then replaces whatever is at `path`.

    `check` raises if that must be kept. It is called before the work and again after it.
    Files named as `path` with a suffix in `stale` belong to the old one, and go with it.
    """
    final = os.path.realpath(path)
    check(final)
    parent = os.path.dirname(final)
    os.makedirs(parent, exist_ok=True)
    scratch = tempfile.mkdtemp(".partial", ".", parent)
    new, old = (
        os.path.join(scratch, f"new{os.path.splitext(path)[1]}"),
        os.path.join(scratch, "old"),
    )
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
            os.rename(final, old)
        os.replace(new, final)
        files.sync(parent)
    finally:
        if os.path.exists(old) and not os.path.exists(final):
            os.rename(old, final)
        shutil.rmtree(scratch)
