"""Importers of image folders and of other libraries' federated formats."""

import collections
import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tff_clientdata import protos, store
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tfdata
from tff_clientdata.clientdata.base import ArrowClientData
from tff_clientdata.ingest import by_client, dataset_grouper, fedjax, hdf5, leaf
from tff_clientdata.ingest.image_folder import ImageFolder
from tff_clientdata.ingest.tables import paths
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.shared_classes import with_shared_classes
from tff_clientdata.sources import origins, partitioned
from tff_clientdata.sources.attributes import settled

_Path = str | os.PathLike[str]


def from_image_folder(
    root: _Path,
    partitioner: Any = None,
    *,
    layout: str | None = None,
    class_names: Sequence[str] | None = None,
    channels: int | None = None,
    path: _Path | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
) -> ArrowClientData:
    """Imports image files that are in folders by client, by class, or both.

    An example has `image`, uint8 of shape (height, width, channels) with `None` for a size that
    varies, and, where there are classes, an int64 `label` that indexes `origin["class_names"]`.
    Images stay encoded in the store. Clients are sorted, and a client's examples are in the order
    of their paths. Hidden files are skipped. A client's folder with no image is an empty client.

    Args:
        root: The folder.
        partitioner: What makes the clients, where folders do not; it may go `by="label"`.
        layout: What the folders are, from the outside in: `"client"`, `"class"`, `"client/class"`
            or `"class/client"`. By default one level is clients, or classes if there is a
            partitioner, and two levels are `"client/class"`.
        class_names: The classes in the order of their labels. By default they are the folders,
            sorted. Splits that stand side by side, such as `train` and `test`, share one list:
            the training split's classes, and then any others.
        channels: 1, 3 or 4; by default 1 if all images are grey, 4 if one is transparent, else 3.
        path: The folder to write the store to; by default a temporary one.
        overwrite: Whether to replace a store at `path`.
        memory_limit: Bytes of examples to hold in memory; by default 1 GiB.

    Raises:
        InputError: If the layout is ambiguous, or an image is corrupt, animated, too large, or has
            over 8 bits a channel.
    """
    origin = origins.started("image_folder", root, {"layout": layout, "channels": channels})
    target = store.Target(path, overwrite, memory_limit, origin)
    folder = ImageFolder(root, layout, class_names, partitioner is not None)
    element = folder.element(channels)
    rows = folder.rows(by_client.chunk_bytes(target))
    if partitioner is not None:
        batches = (batch for _, batch in rows)
        return ArrowClientData(partitioned.write(element, batches, partitioner, target))
    return ArrowClientData(store.write_rows(element, rows, target, folder.client_ids))


def from_leaf(
    source: _Path | Sequence[_Path],
    *,
    dtypes: Mapping[str, Any] | None = None,
    path: _Path | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
) -> ArrowClientData:
    """Imports one split of a dataset in LEAF's JSON layout, holding one user in memory at a time.

    An example has `x` and `y`. Whole numbers are int64, other numbers float64, objects are nested
    features, and lists are dimensions: `None` where their length varies, and ragged where an inner
    one's does. Clients are sorted, and examples keep their order. Sizes come from the lists, as
    `num_samples` can be wrong. Any `hierarchies` are in `origin["hierarchies"]`, by client.
    A user's entries that are not lists become `attributes`, but for the source text `raw`.

    Args:
        source: A file, a folder of `.json` files, a glob, or a list of files.
        dtypes: Other dtypes for some features, such as `{"x": "float32"}`, as in `from_table`.
        path: The folder to write the store to; by default a temporary one.
        overwrite: Whether to replace a store at `path`.
        memory_limit: Bytes of examples to hold in memory; by default 1 GiB.

    Raises:
        InputError: If a user occurs twice, `x` and `y` differ in length, or a value is null.
    """
    facts: leaf.Facts = {}

    def attributes(ids: pa.Array) -> store.Attributes:
        users = ids.to_pylist() if facts else []
        return {name: _attribute(name, [*map(own.get, users)]) for name, own in facts.items()}

    def read_beside(other: Any, _: Any) -> Any:
        return by_client.chunks(leaf.read(_files(other, ".json"), budget, {}, {}), [])

    origin = origins.started("leaf", source, {"dtypes": dtypes})
    target = store.Target(path, overwrite, memory_limit, origin, attributes)
    files, budget = _files(source, ".json"), by_client.chunk_bytes(target)
    options = with_shared_classes(Options(dtypes=dtypes), source, read_beside)
    read = functools.partial(leaf.read, files, budget, target.origin, facts)
    return ArrowClientData(by_client.write_inferred(read, target, options))


def _attribute(name: str, values: list[Any]) -> pa.Array:
    """Returns JSON's values as an attribute: as JSON text, if they are objects or of mixed type."""
    try:
        return settled(name, values)
    except InputError:
        return settled(name, [None if own is None else json.dumps(own) for own in values])


def from_hdf5(
    source: _Path | Sequence[_Path],
    *,
    group: str | None = None,
    path: _Path | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
) -> ArrowClientData:
    """Imports one split in the HDF5 layout of TFF and FedML: `examples/<client id>/<feature>`.

    Clients and features are sorted, and examples keep their order. Dtypes are kept, or widened
    without loss where clients differ; a dimension in which clients differ is `None`.

    Args:
        source: A file, or a glob or list of files with different clients.
        group: The group that holds a group per client, if it is not `examples`.
        path: The folder to write the store to; by default a temporary one.
        overwrite: Whether to replace a store at `path`.
        memory_limit: Bytes of examples to hold in memory; by default 1 GiB.

    Raises:
        InputError: If clients have different features, or the file refers to other files.
    """
    origin = origins.started("hdf5", source, {"group": group})
    target = store.Target(path, overwrite, memory_limit, origin)
    budget = by_client.chunk_bytes(target)
    return _from_arrays(source, lambda file: hdf5.read(file, group, budget), target)


def from_fedjax(
    source: _Path | Sequence[_Path],
    *,
    hex_ids: bool = False,
    path: _Path | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
) -> ArrowClientData:
    """Imports one split from FedJAX's SQLite layout, without needing FedJAX.

    Order, dtypes and shapes are as in `from_hdf5`. A client's blob is unpacked whole.

    Args:
        source: A file, or a glob or list of files with different clients.
        hex_ids: Whether to name clients by their ids' bytes in hexadecimal, instead of as UTF-8.
        path: The folder to write the store to; by default a temporary one.
        overwrite: Whether to replace a store at `path`.
        memory_limit: Bytes of examples to hold in memory; by default 1 GiB.

    Raises:
        InputError: If a blob is damaged, unpacks to over 1 GiB, or is from a custom serializer.
    """
    origin = origins.started("fedjax", source, {"hex_ids": bool(hex_ids)})
    target = store.Target(path, overwrite, memory_limit, origin)
    return _from_arrays(source, lambda file: fedjax.read(file, hex_ids), target)


def _from_arrays(source: Any, read: Callable[[str], Any], target: store.Target) -> ArrowClientData:
    """Imports the files of a source, given what yields the `ClientArrays` of one."""
    files, budget = _files(source), by_client.chunk_bytes(target)

    def groups() -> Iterator[by_client.Group]:
        return by_client.gather((piece for file in files for piece in read(file)), budget)

    return ArrowClientData(by_client.write_inferred(groups, target, Options()))


def from_dataset_grouper(
    pattern: _Path | Sequence[_Path],
    element_spec: Mapping[str, Any] | None = None,
    *,
    id_feature: str | None = None,
    path: _Path | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
) -> ArrowClientData:
    """Imports the TFRecord shards that Dataset Grouper wrote, with each group as a client.

    The files hold no ids, so clients are numbered from 0, padded with zeros, in the order of the
    sorted files and their records. Examples keep their order. A group's record is read whole.

    Args:
        pattern: A glob such as `"out/train.tfrecord-*"`, a file, or a list of files.
        element_spec: The features to decode, as `protos.example_decoder` takes them. Without it an
            element is a serialized `tf.train.Example`.
        id_feature: A scalar string or integer of `element_spec` that the data was grouped by, to
            name the clients instead.
        path: The folder to write the store to; by default a temporary one.
        overwrite: Whether to replace a store at `path`.
        memory_limit: Bytes of examples to hold in memory; by default 1 GiB.

    Raises:
        InputError: If a file is damaged, a glob finds that shards are missing, or an example does
            not fit `element_spec`.
    """
    origin = origins.started("dataset_grouper", pattern, {"id_feature": id_feature})
    target = store.Target(path, overwrite, memory_limit, origin)
    files = _files(pattern)
    if isinstance(pattern, str | os.PathLike) and not os.path.isfile(os.path.expanduser(pattern)):
        dataset_grouper.check_shards(files)
    decode: Any = lambda examples: examples  # noqa: E731
    element: Any = store.Feature("string")
    if element_spec is not None:
        decode = protos.example_decoder(element_spec)
        element = tfdata.element_of(collections.OrderedDict(element_spec))
    if id_feature is not None:
        key = element.get(id_feature) if element_spec else None
        if key is None or key.shape != () or not key.dtype.startswith(("string", "int", "uint")):
            raise InputError(
                f"id_feature must name a scalar string or integer in element_spec, but "
                f"{id_feature!r} is {key or 'not there'}."
            )
    groups = dataset_grouper.read(files, element, decode, id_feature, by_client.chunk_bytes(target))
    return ArrowClientData(by_client.write(element, groups, target))


def _files(source: Any, suffix: str = "") -> list[str]:
    """Returns the files of a source. A folder stands for those directly in it with `suffix`."""
    return [file for file, _ in paths.expand(source, subfolders=False, suffix=suffix)]
