"""Clients with a file each."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from tff_clientdata.base.clutter import is_clutter
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf, tfdata
from tff_clientdata.base.tff_hook import check_is_function
from tff_clientdata.clientdata.base import ClientDataView
from tff_clientdata.sources.ids import IndexedIds, list_ids


class FilePerUserClientData(ClientDataView):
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
        ids, order = IndexedIds.sorted(list_ids(client_ids_to_files))
        paths = [_absolute(*item) for item in client_ids_to_files.items()]
        paths = [paths[index] for index in order]
        super().__init__(tfdata.FunctionOfFile(ids, paths, dataset_fn, element_type_structure))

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
