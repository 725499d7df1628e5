"""A `ClientData` as a folder with one TFRecord file per client."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import operator
import os
import pathlib
import urllib.parse
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.base.lazy import tf
from tff_clientdata.files import staging
from tff_clientdata.formats import example_records
from tff_clientdata.sources import bulk, stored
from tff_clientdata.sources.source import Source, source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

_INDEX = ".clients.json"
_ATTRIBUTES = ".attributes.parquet"
_REMEDY = "Change it with preprocess, leave it out with select, or use to_parquet or save."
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
    _check_features(source_of(data))
    source = stored.with_known_text(source_of(data))
    ids = source.ids.text().to_pylist()
    names = list(map(_file_name, ids))
    check = functools.partial(_check_free, arguments.flag("overwrite", overwrite))
    with staging.staged(staging.local(folder), check) as new:
        os.mkdir(new)
        _write(source, [os.path.join(new, name) for name in names])
        pathlib.Path(new, _INDEX).write_text(json.dumps(dict(zip(ids, names, strict=True))))
        if source.attributes:
            table = pa.table({_id_column(source): source.ids.text(), **source.attributes})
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


def _check_features(source: Source) -> None:
    """Raises `InputError` for a feature that could not be read back from an `Example`."""
    for name, feature in zip(source.gatherer.schema.names, source.gatherer.features, strict=True):
        dims = feature.shape
        if feature.kind == "image":
            continue
        if feature.kind == "sparse" or feature.dtype.startswith("complex") or dims is None:
            readable = False
        elif rank := feature.ragged_rank:
            readable = all(dims[rank + 1 :])
        else:
            readable = dims.count(None) + (0 in dims and None in dims) <= 1
        if not readable:
            raise InputError(
                f"The feature {name!r} is {feature}, but a tf.train.Example holds only flat lists "
                f"of real numbers or strings, with no shapes or indices. {_REMEDY}"
            )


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
    for position, records in itertools.groupby(_records(source), operator.itemgetter(0)):
        with tf.io.TFRecordWriter(paths[position]) as writer:
            for _, record in records:
                writer.write(record)
    for path in paths:  # Empty clients have no file yet.
        pathlib.Path(path).touch()


def _records(source: Source) -> Iterator[tuple[int, bytes]]:
    """Yields each example's client, as its position, and its record."""
    element, names = source.features, source.gatherer.schema.names
    for owners, batch in bulk.batches(source, "Exporting"):
        step = max(1, _ENCODED_BYTES // (batch.nbytes // len(batch) + 1))
        for at in range(0, len(batch), step):
            try:
                records = example_records.serialize(element, batch[at : at + step], names)
            except example_records.ChangedValueError as error:
                raise InputError(f"{error} {_REMEDY}") from None
            yield from zip(owners[at : at + step].tolist(), records.to_pylist(), strict=True)
