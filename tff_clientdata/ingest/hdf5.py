"""The HDF5 files of TFF and FedML: `/examples/<client id>/<feature>`, with axis 0 as examples."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tff_clientdata.base import limits, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import module, require
from tff_clientdata.ingest import by_client

h5py = module("h5py")

_GROUPS = ("examples", "examples.md")  # One revision of FedML spells it the second way.
_STRING_BYTES = 1024  # A guess at a value of variable length, to size the reads of a large client.


def read(file: str, group: str | None, budget: int) -> Iterator[by_client.ClientArrays]:
    """Yields the clients of a file. One over about `budget` bytes comes in several parts."""
    require("h5py")
    try:
        with h5py.File(file, "r") as opened:
            root = opened.id
            name = group or next((n for n in _GROUPS if n in list(opened)), _GROUPS[0])
            for key in filter(None, name.encode().split(b"/")):
                if not isinstance(root, h5py.h5g.GroupID) or not root.links.exists(key):
                    raise InputError(
                        f"{file} has no group {name!r}; its top level has {list(opened)[:10]}. "
                        "Pass the group that holds a group per client as group=."
                    )
                root = _child(root, key, file)
            # The low-level interface opens small arrays several times faster.
            for key in _names(root, f"{name} in {file}"):
                client_id, client = key.decode(), _child(root, key, file)
                arrays = dict(_arrays(client, (), by_client.where(file, client_id), set()))
                yield from _slices(file, client_id, arrays, budget)
    except (OSError, KeyError, RuntimeError, TypeError, UnicodeError) as error:
        raise InputError(
            f"{file} cannot be read as HDF5 ({error}). If it is an archive, unpack it first."
        ) from error


def _names(group: Any, where: str) -> list[bytes]:
    if not isinstance(group, h5py.h5g.GroupID):
        raise InputError(
            f"Expected a group, but {where} is an array. The layout is "
            "<group>/<client id>/<feature>; pass the outer one as group=."
        )
    names: list[bytes] = []
    group.links.iterate(names.append)
    return names


def _child(group: Any, name: bytes, where: str) -> Any:
    if group.links.get_info(name).type != h5py.h5l.TYPE_HARD:
        raise _elsewhere(name.decode(), where)
    return h5py.h5o.open(group, name)


def _elsewhere(name: str, where: str) -> InputError:
    return InputError(
        f"{name!r} in {where} is a link, or has its data in another file, and these are not "
        "followed. Copy the data itself into the file."
    )


def _arrays(group: Any, path: nested.Path, where: str, seen: set[Any]) -> Iterator[Any]:
    """Yields the path and the unread node of each array under a group."""
    for name in _names(group, where):
        node, own = _child(group, name, where), (*path, name.decode())
        if isinstance(node, h5py.h5d.DatasetID):
            options = node.get_create_plist()
            if options.get_external_count() or options.get_layout() == h5py.h5d.VIRTUAL:
                raise _elsewhere(nested.path_name(own), where)
            yield own, node
        elif node in seen or len(own) >= limits.MAX_NESTING:
            raise InputError(f"The groups of {where} repeat, or are nested too deep.")
        else:
            seen.add(node)
            yield from _arrays(node, own, where, seen)


def _slices(
    file: str, client_id: str, nodes: dict[nested.Path, Any], budget: int
) -> Iterator[by_client.ClientArrays]:
    forms = {path: (node.shape, node.dtype) for path, node in nodes.items()}
    lengths = {path: shape[0] if shape else None for path, (shape, _) in forms.items()}
    count, row_bytes = by_client.num_examples(lengths, file, client_id), 0
    for path, (shape, dtype) in forms.items():
        values, limit = math.prod(shape[1:]), limits.MAX_DECOMPRESSED_BYTES
        size = count * values * dtype.itemsize
        if size > limit and (
            size > limit * count or size > limits.MAX_HDF5_RATIO * nodes[path].get_storage_size()
        ):
            raise InputError(
                f"{nested.path_name(path)!r} of {by_client.where(file, client_id)} would unpack to "
                f"{size:,} bytes. The limit is {limit:,} for one example, and for an array over "
                f"{limits.MAX_HDF5_RATIO:,} times its size in the file."
            )
        if dtype.hasobject and h5py.check_ref_dtype(dtype):
            raise _elsewhere(nested.path_name(path), by_client.where(file, client_id))
        row_bytes += values * (_STRING_BYTES if dtype.hasobject else dtype.itemsize)
    step = max(1, budget // max(1, row_bytes))
    for start in range(0, max(count, 1), step):
        arrays: dict[nested.Path, np.ndarray] = {}
        for path, node in nodes.items():
            shape, dtype = forms[path]
            if count > step or dtype.kind not in "iufS":
                array = h5py.Dataset(node)[start : start + step]
            else:
                array = np.empty(shape, dtype)
                node.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
            arrays.update(_fields(path, array))
        yield by_client.ClientArrays(file, client_id, arrays, min(step, count - start), start > 0)


def _fields(path: nested.Path, array: np.ndarray) -> Iterator[tuple[nested.Path, np.ndarray]]:
    if array.dtype.names is None:
        yield path, array
    for name in array.dtype.names or ():
        yield from _fields((*path, name), array[name])
