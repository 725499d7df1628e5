"""From what a user names as a source to its files."""

import glob
import os
from typing import Any

from tff_clientdata.errors import InputError, MissingFileError

_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


def visible(folder: str) -> list[os.DirEntry[str]]:
    """Returns a folder's entries, without hidden ones and those that systems leave behind."""
    with os.scandir(folder) as entries:
        return [e for e in entries if e.name[0] != "." and e.name.lower() not in _LITTER]


def files_of(source: Any, suffixes: tuple[str, ...] = ()) -> list[str]:
    """Returns the files of a path, a glob (sorted), or a list of these (in its order).

    With `suffixes`, a folder stands for its files that have one.
    """
    if isinstance(source, list | tuple) and source:
        return [file for each in source for file in files_of(each, suffixes)]
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"The source must be a path, a glob or a list of paths, not {source!r}.")
    path = os.path.expanduser(source)
    if os.path.isdir(path):
        entries = visible(path)
        files = sorted(e.path for e in entries if e.is_file() and e.name.lower().endswith(suffixes))
        if not files:
            raise InputError(
                f"{path} is a folder that holds {sorted(e.name for e in entries)[:10]}. Name the "
                "files of one split, by their path or by a glob."
            )
        return files
    files = [path] if os.path.isfile(path) else sorted(filter(os.path.isfile, glob.glob(path)))
    if not files:
        raise MissingFileError(f"No local file is at {path}, or matches it as a glob.")
    return files
