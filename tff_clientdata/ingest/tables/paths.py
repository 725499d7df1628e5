"""Which files a path, a folder, a glob or a list stands for, and what their names say."""

import collections
import glob
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

from tff_clientdata.base.clutter import is_clutter
from tff_clientdata.base.errors import InputError, MissingFileError

_NOT_DATA = re.compile(
    r"(?i)(readme|licen[cs]e)(\.md|\.txt)?"
    r"|_(SUCCESS|(common_)?metadata|temporary|(started|committed)_\d+)"
)
_SUFFIXES = re.compile(r"(?i)(\.[a-z][a-z0-9]*)??(\.(gz|bz2|xz|zst|lz4|zip))?$")

Files = list[tuple[str, dict[str, str | None]]]
"""Paths, each with the values of columns that its folders' names hold, as in `user=7/`."""


def is_path(value: Any) -> bool:
    """Tells whether a value is a path."""
    return isinstance(value, str | os.PathLike)


def expand(source: Any, subfolders: bool = True) -> Files:
    """Returns the files of a source: a list's in its order, others in that of their names."""
    if not is_path(source):
        if not isinstance(source, list | tuple | Iterator):
            raise TypeError(f"Expected a path or a list of paths, not {type(source).__name__}.")
        return distinct([file for item in source for file in expand(item, subfolders)])
    path = os.path.expanduser(os.fsdecode(source))
    if os.path.isfile(path):  # An existing name is never a pattern.
        return [(path, {})]
    if os.path.isdir(path):
        if os.path.exists(os.path.join(path, "_delta_log")):
            raise InputError(f"{path} is a Delta table, which keeps deleted rows. Export it first.")
        root = path
        found = glob.glob(
            os.path.join(glob.escape(path), *["**"] * subfolders, "*"), recursive=True
        )
    elif os.path.exists(path):
        raise InputError(
            f"{path} is a pipe or a device, which cannot be read twice. Save it first."
        )
    else:
        root = os.path.dirname(path)
        while glob.escape(root) != root and not os.path.isdir(root):
            root = os.path.dirname(root)
        found = glob.glob(glob.escape(root) + path[len(root) :], recursive=True)
    if any(file.endswith(".arrow") for file in found):  # As Hugging Face saves a dataset.
        found = [f for f in found if os.path.basename(f) not in ("dataset_info.json", "state.json")]
    files = []
    for file in sorted(found, key=_natural):
        *folders, name = os.path.normpath(file[len(root) :].lstrip(os.sep)).split(os.sep)
        if not os.path.isdir(file) and not any(map(_is_skipped, [*folders, name])):
            files.append((file, dict(_partition(f) for f in folders if "=" in f[1:])))
    if not files:
        remedy = "Download it first." if "://" in path else f"The working folder is {os.getcwd()}."
        raise MissingFileError(f"There is no file at {path}. {remedy}")
    return files


def distinct(files: Files) -> Files:
    """Returns the files, of which there must be at least one, and none twice."""
    counts = collections.Counter(os.path.abspath(path) for path, _ in files)
    if not counts:
        raise MissingFileError("source names no file. Pass at least one.")
    path, count = counts.most_common(1)[0]
    if count > 1:
        raise InputError(f"source names {path} {count} times, which would repeat its rows.")
    return files


def by_client(source: Any) -> dict[str, Files]:
    """Returns each client's files. Unless a dict gives the ids, they come from the paths."""
    if isinstance(source, Mapping):
        for key in source:
            if isinstance(key, bool) or not (isinstance(key, str) or hasattr(key, "__index__")):
                raise InputError(f"A client id must be text or an integer, not {key!r}.")
        pairs = [(str(key), expand(files)) for key, files in source.items()]
    else:
        files = [path for path, _ in expand(source, subfolders=False)]
        paths = [os.path.abspath(path) for path in files]
        root = os.path.commonpath([os.path.dirname(path) for path in paths])
        names = [path[len(root) :].lstrip(os.sep).replace(os.sep, "/") for path in paths]
        if len(names) > 1 and len(set(map(os.path.basename, names))) == 1:
            names = [os.path.dirname(name) or name for name in names]
        else:
            names = [_SUFFIXES.sub("", name, 1) for name in names]
        pairs = [(name, [(path, {})]) for name, path in zip(names, files, strict=True)]
    clients: dict[str, Files] = {}
    for client_id, own in pairs:
        if clients.setdefault(client_id, own) is not own:
            raise InputError(
                f"{clients[client_id][0][0]} and {own[0][0]} would both be the client "
                f"{client_id!r}. Pass a dict from each id to its file or files."
            )
    return clients


def _is_skipped(name: str) -> bool:
    return is_clutter(name) or _NOT_DATA.fullmatch(name) is not None


def _natural(path: str) -> list[Any]:
    """Puts `part2` before `part10`."""
    parts = re.split("([0-9]+)", path)
    return [(int(part), part) if at % 2 else part for at, part in enumerate(parts)]


def _partition(folder: str) -> tuple[str, str | None]:
    name, value = map(urllib.parse.unquote, folder.split("=", 1))
    return name, None if value == "__HIVE_DEFAULT_PARTITION__" else value
