"""A `ClientData` as a folder with one TFRecord file per client."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import pathlib
import urllib.parse
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.base.lazy import tf
from tff_clientdata.base.spans import cuts
from tff_clientdata.export import examples
from tff_clientdata.files import staging
from tff_clientdata.sources import bulk, stored
from tff_clientdata.sources.source import Source, source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

_INDEX = ".clients.json"
_ATTRIBUTES = ".attributes.parquet"
_MAX_STEM = 120  # Some disks allow names of only 143 bytes.
_ENCODED_BYTES = 1 << 20  # Encoding takes many times the memory of its rows.


def to_tfrecords(
    data: ClientData, folder: str | os.PathLike[str], *, overwrite: bool = False
) -> dict[str, str]:
    """Writes each client's examples, in order, as a file of `tf.train.Example` records.

    `protos.example_decoder(data.element_type_structure)` reads the records of flat elements back.
    A nested feature is named by its path, such as `meta/age`, and an image is its file's bytes.
    An empty client gets an empty file. Memory is bounded. The folder appears only when complete.
    Client attributes go in its hidden file `.attributes.parquet`, with a row for each client.

    Args:
        data: Any `ClientData`.
        folder: A new or empty folder.
        overwrite: Whether to replace an earlier export. A folder with other files never is.

    Returns:
        Each client's file, as `FilePerUserClientData` takes them; see `tfrecord_files`.

    Raises:
        FileExistsError: If the folder must not be replaced.
        InputError: If float32 or int64 would change a value, or a feature is sparse, complex, or
            dense with several unknown dimensions.
    """
    examples.check(source_of(data).features)
    source = stored.with_known_text(source_of(data))
    ids = source.ids.text().to_pylist()
    names = list(map(_file_name, ids))
    check = functools.partial(_check_free, arguments.flag("overwrite", overwrite))
    with staging.staged(staging.local(folder), check) as new:
        os.mkdir(new)
        _write(source, [os.path.join(new, name) for name in names])
        pathlib.Path(new, _INDEX).write_text(json.dumps(dict(zip(ids, names, strict=True))))
        if source.attributes:
            table = pa.table(
                [source.ids.text(), *source.attributes.values()],
                [_id_column(source), *source.attributes],
            )
            pq.write_table(table, os.path.join(new, _ATTRIBUTES))
    return tfrecord_files(folder)


def tfrecord_files(folder: str | os.PathLike[str]) -> dict[str, str]:
    """Returns the absolute path of each client's file in a folder that `to_tfrecords` wrote."""
    root = staging.local(folder, "Copy it to a local folder first.")
    staging.settled(root)
    try:
        ids = json.loads(pathlib.Path(root, _INDEX).read_bytes()).keys()
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        raise MissingFileError(
            f"{root} has no readable {_INDEX}, so to_tfrecords did not write it, or it was copied "
            "without its hidden file."
        ) from error
    return {client_id: os.path.join(root, _file_name(client_id)) for client_id in ids}


def _id_column(source: Source) -> str:
    name = "client_id"
    while name in source.attributes:
        name += "_"
    return name


def _file_name(client_id: str) -> str:
    """Returns an ASCII name that no other id has, even where case is ignored."""
    stem = urllib.parse.quote(client_id, safe="").replace("~", "%7E")
    if capitals := sum(1 << at for at, letter in enumerate(client_id) if "A" <= letter <= "Z"):
        stem += f"~{capitals:x}"
    if len(stem) > _MAX_STEM:
        stem = f"{stem[: _MAX_STEM - 66]}~~{hashlib.sha256(client_id.encode()).hexdigest()}"
    return f"client-{stem}.tfrecord"


def _check_free(overwrite: bool, folder: str) -> None:
    if not os.path.exists(folder):
        return
    if not os.path.isdir(folder):
        raise InputError(f"folder must name a folder, but {folder} is a file.")
    found = set(os.listdir(folder))
    own = tfrecord_files(folder).values() if _INDEX in found else ()
    if others := found - {_INDEX, _ATTRIBUTES, *map(os.path.basename, own)}:
        raise FileExistsError(
            f"{folder} holds {min(others)!r}, which no export wrote. Choose a new or empty folder."
        )
    if found and not overwrite:
        raise FileExistsError(f"{folder} holds an export. Pass overwrite=True to replace it.")


def _write(source: Source, paths: list[str]) -> None:
    writer, current = tf.io.TFRecordWriter(paths[0]), 0

    def advance(position: int) -> None:
        nonlocal writer, current
        while current < position:
            writer.close()
            current += 1
            writer = tf.io.TFRecordWriter(paths[current])

    try:
        for owners, batch in bulk.batches(source, "Exporting"):
            weights = np.full(len(batch), batch.nbytes // len(batch) + 1)
            for start, stop in cuts(weights, _ENCODED_BYTES):
                records = examples.serialize(source.features, batch[start:stop]).to_pylist()
                for owner, record in zip(owners[start:stop].tolist(), records, strict=True):
                    if owner != current:
                        advance(owner)
                    writer.write(record)
        advance(len(paths) - 1)
    finally:
        writer.close()
