"""Clients with a file each."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from tff_clientdata.base import seeds
from tff_clientdata.base.clutter import is_clutter
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.backend import Backend
from tff_clientdata.clientdata.concrete import check_is_function, declared_or_first_spec, sorted_ids
from tff_clientdata.clientdata.ids import list_ids, tfdata
from tff_clientdata.store.ids import text_buffers


class FilePerUserClientData(Backend):
    """Clients with a file each, sorted by id.

    Args:
        client_ids_to_files: Each client's path. Relative ones are resolved now.
        dataset_fn: From a path, as text or as a tensor, to its `tf.data.Dataset`.
        element_type_structure: The spec of every client; by default the first non-empty one's.
    """

    def __init__(
        self,
        client_ids_to_files: Mapping[Any, str | os.PathLike[str]],
        dataset_fn: Callable[[Any], tf.data.Dataset],
        element_type_structure: Any = None,
    ) -> None:
        if not isinstance(client_ids_to_files, Mapping):
            found = type(client_ids_to_files).__name__
            raise TypeError(f"Expected collections.abc.Mapping, found {found}: pass {{id: path}}.")
        check_is_function(dataset_fn, "dataset_fn")
        self._own_ids, order = sorted_ids(list_ids(client_ids_to_files))
        paths = [_absolute(*item) for item in client_ids_to_files.items()]
        self._paths, self._fn = [paths[i] for i in order], dataset_fn
        self._spec = declared_or_first_spec(self, element_type_structure)

    @classmethod
    def create_from_dir(
        cls,
        path: str | os.PathLike[str],
        create_tf_dataset_fn: Callable[[Any], tf.data.Dataset] | None = None,
        element_type_structure: Any = None,
    ) -> FilePerUserClientData:
        """Makes each file of a folder a client, named as the file is.

        Subfolders, hidden files and Windows' `Thumbs.db` and `desktop.ini` are skipped.

        Args:
            path: The folder.
            create_tf_dataset_fn: From a path to its dataset; `tf.data.TFRecordDataset` by default.
            element_type_structure: As in the constructor.
        """
        folder = os.fspath(path)
        files = {
            name: file
            for name in tf.io.gfile.listdir(folder)
            if not is_clutter(name)
            if not tf.io.gfile.isdir(file := os.path.join(folder, name))
        }
        if not files:
            raise InputError(f"{folder} holds no files; it needs one for each client.")
        return cls(files, create_tf_dataset_fn or tf.data.TFRecordDataset, element_type_structure)

    @functools.cached_property
    def _graph_paths(self) -> Any:
        return tfdata.GraphStrings(*text_buffers(pa.array(self._paths, pa.large_string())))

    @property
    def _content_hash(self) -> int:
        return seeds.derive(self._own_ids.identity, *map(os.path.basename, self._paths))

    def _read(self, position: int) -> tf.data.Dataset:
        return tfdata.reusable_source(self._fn, self._paths[position])

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return tfdata.call_traced(self._fn, self._graph_paths[position], "the path")


def _absolute(client_id: Any, path: Any) -> str:
    """Resolves a path now, since TFF's workers run in a folder of their own.

    A value that names nothing here is left as it is: it may be a URL, or a key of the function's.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"Client {client_id!r} has {path!r}, but each client needs one path.")
    text = os.fsdecode(path)
    is_local = not os.path.isabs(text) and (
        os.path.lexists(text) or os.path.isdir(os.path.dirname(text))
    )
    return os.path.abspath(text) if is_local else text
