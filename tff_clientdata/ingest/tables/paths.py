"""Which files a path, a folder, a glob or a list stands for, and what their names say."""

import contextlib
import functools
import glob
import json
import os
import re
import unicodedata
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from absl import logging

from tff_clientdata.base.clutter import is_clutter
from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.ingest import splits

_NOT_DATA = re.compile(
    r"(?i)(readme|licen[cs]e)(\.md|\.txt)?"
    r"|_(SUCCESS|(common_)?metadata|temporary|(started|committed)_\d+)"
)
_SUFFIXES = re.compile(r"(?i)(\.[a-z][a-z0-9]*)??(\.(gz|bz2|xz|zst|lz4|zip))?$")
_HUGGING_FACE = re.compile(r"dataset_info\.json|state\.json|cache-.*\.arrow")
_VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi"}

Files = list[tuple[str, dict[str, str | None]]]
"""Paths, each with the values of columns that its folders' names hold, as in `user=7/`."""


def is_path(value: Any) -> bool:
    """Tells whether a value is a path."""
    return isinstance(value, str | os.PathLike)


def expand(source: Any, subfolders: bool = True, suffix: str = "") -> Files:
    """Returns the files of a source: a list's in its order, others in that of their names.

    Args:
        source: A file, a folder, a glob, or a list of those. Only a list may mix splits.
        subfolders: Whether a folder stands for the files in its subfolders too.
        suffix: What the names of a folder's files must end with.
    """
    if not is_path(source):
        if not isinstance(source, list | tuple | Iterator):
            raise TypeError(f"Expected a path or a list of paths, not {type(source).__name__}.")
        return distinct([file for item in source for file in expand(item, subfolders, suffix)])
    path = os.path.expanduser(os.fsdecode(source))
    if os.path.isfile(path):  # An existing name is never a pattern.
        return [(path, {})]
    root, found = _search(path, subfolders, suffix)
    names = {file: os.path.normpath(file[len(root) :].lstrip(os.sep)) for file in found}
    found = [f for f in found if not any(map(_is_skipped, names[f].split(os.sep)))]
    found = _without_caches(sorted(found, key=_natural))
    if not found and os.path.isdir(path) and (entries := _entries(path)):
        raise InputError(
            f"{path} holds {entries[:10]}, and no {suffix or 'data'} file. Pass the folder of one "
            f"split, or a glob such as {os.path.join(path, '*', '*' + suffix)!r}."
        )
    if not found:
        remedy = "Download it first." if "://" in path else f"The working folder is {os.getcwd()}."
        raise MissingFileError(f"There is no file at {path}. {remedy}")
    _refuse_splits(path, (names[file] for file in found))
    folders = (names[file].split(os.sep)[:-1] for file in found)
    constants = (dict(_partition(name) for name in own if "=" in name[1:]) for own in folders)
    return distinct(list(zip(found, constants, strict=True)))


def distinct(files: Files) -> Files:
    """Returns the files, of which there must be at least one, and none twice under any name."""
    if not files:
        raise MissingFileError("source names no file. Pass at least one.")
    names: dict[Any, list[str]] = {}
    for path, _ in files:
        names.setdefault(_identity(path), []).append(path)
    if len(same := max(names.values(), key=len)) > 1:
        raise InputError(
            f"source names one file {len(same)} times, as {same[0]} and {same[1]}, which would "
            "repeat its rows. Remove the link or the repeat, or list each file once."
        )
    return files


def by_id(tables: Mapping[Any, Any]) -> dict[str, Any]:
    """Returns a user's dict of clients with its ids as text."""
    clients = {}
    for key, table in tables.items():
        if isinstance(key, bytes):
            with contextlib.suppress(UnicodeDecodeError):
                key = key.decode()
        if isinstance(key, bool) or not (isinstance(key, str) or hasattr(key, "__index__")):
            raise InputError(f"A client id must be text, UTF-8 bytes or an integer, not {key!r}.")
        if str(key) in clients:
            raise InputError(f"Two keys would both be the client {str(key)!r}. Give it one.")
        clients[str(key)] = table
    return clients


def by_client(source: Any) -> dict[str, Files]:
    """Returns each client's files, under ids that come from their paths."""
    if folders := _client_folders(source):
        pairs = [(os.path.basename(folder), expand(folder)) for folder in folders]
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
        client_id = unicodedata.normalize("NFC", client_id)  # Some filesystems split `é` in two.
        if clients.setdefault(client_id, own) is not own:
            raise InputError(
                f"{clients[client_id][0][0]} and {own[0][0]} would both be the client "
                f"{client_id!r}. Pass a dict from each id to its file or files."
            )
    return clients


def _identity(path: str) -> object:
    """Returns what all names of one file share. Some network drives do not number their files."""
    try:
        status = os.stat(path)
    except OSError:  # Reading it will say why.
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _search(path: str, subfolders: bool, suffix: str) -> tuple[str, list[str]]:
    """Returns the folder that a folder or glob starts from, and the files that it finds."""
    root = path
    if os.path.isdir(path):
        _refuse_containers(path)
        pattern = os.path.join(glob.escape(path), *["**"] * subfolders, "*")
    elif os.path.exists(path):
        raise InputError(
            f"{path} is a pipe or a device, which cannot be read twice. Save it first."
        )
    else:
        root, suffix = os.path.dirname(path), ""
        while glob.escape(root) != root and not os.path.isdir(root):
            root = os.path.dirname(root)
        pattern = glob.escape(root) + path[len(root) :]
    found = glob.glob(pattern, recursive=True)
    return root, [f for f in found if f.lower().endswith(suffix) and not os.path.isdir(f)]


def _entries(folder: str) -> list[str]:
    return sorted((name for name in os.listdir(folder) if not _is_skipped(name)), key=_natural)


def _client_folders(source: Any) -> list[str]:
    """Returns the subfolders of a folder that holds nothing else."""
    if not is_path(source) or not os.path.isdir(root := os.path.expanduser(os.fsdecode(source))):
        return []
    _refuse_containers(root)
    entries = [os.path.join(root, name) for name in _entries(root)]
    folders = list(filter(os.path.isdir, entries))
    if len(folders) == len(entries):
        _refuse_splits(root, map(os.path.basename, folders))
        return folders
    if folders:
        logging.warning("Each file in %s is a client. Its subfolders are not read.", root)
    return []


def _refuse_containers(folder: str) -> None:
    """Refuses a folder whose files do not add up to one table."""
    for marker, kind in _VERSIONED.items():
        if os.path.exists(os.path.join(folder, marker)):
            raise InputError(
                f"{folder} is a {kind} table, which keeps deleted rows. Export it first."
            )
    if os.path.isfile(os.path.join(folder, "dataset_dict.json")):
        names = [name for name in _entries(folder) if name != "dataset_dict.json"]
        raise InputError(
            f"{folder} is a saved Hugging Face DatasetDict, with the splits {names}. Pass the "
            "folder of one split, which is inside it."
        )


def _refuse_splits(source: str, names: Iterable[str]) -> None:
    if mixed := splits.mixed(names):
        raise InputError(
            f"{source} holds several splits, such as {mixed}, which would be mixed. Import one "
            "split at a time, by its file, folder or glob; to read them together, pass a list."
        )


def _without_caches(files: list[str]) -> list[str]:
    """Leaves out what Hugging Face keeps beside a dataset's rows, such as the results of `map`."""
    if not any(file.endswith(".arrow") for file in files):
        return files
    listing = functools.cache(_saved_files)

    def is_data(folder: str, name: str) -> bool:
        if (listed := listing(folder)) is not None:
            return name in listed
        is_theirs = os.path.exists(os.path.join(folder, "dataset_info.json"))
        return not (is_theirs and _HUGGING_FACE.fullmatch(name))

    return [file for file in files if is_data(*os.path.split(file))]


def _saved_files(folder: str) -> set[str] | None:
    """Returns the files that `save_to_disk` wrote in a folder, or `None` for any other folder."""
    try:
        with open(os.path.join(folder, "state.json"), "rb") as file:
            names = {entry["filename"] for entry in json.load(file)["_data_files"]}
    except (OSError, ValueError, LookupError, TypeError):
        return None
    if absent := names - set(os.listdir(folder or os.curdir)):
        raise MissingFileError(
            f"The saved dataset {folder} lacks its file {min(absent)}. Copy or save it again."
        )
    return names


def _is_skipped(name: str) -> bool:
    return is_clutter(name) or _NOT_DATA.fullmatch(name) is not None


def _natural(path: str) -> list[Any]:
    """Puts `part2` before `part10`."""
    parts = re.split("([0-9]+)", path)
    return [(int(part), part) if at % 2 else part for at, part in enumerate(parts)]


def _partition(folder: str) -> tuple[str, str | None]:
    name, value = map(urllib.parse.unquote, folder.split("=", 1))
    return name, None if value == "__HIVE_DEFAULT_PARTITION__" else value
