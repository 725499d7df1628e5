"""Building clients' datasets inside TFF, from their ids."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_clientdata import tfdata
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError, SpecMismatchError
from tff_clientdata.federated.intrinsics import round_of
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

# TFF composes computations by copying their graphs, which name files by path, so nothing tells when
# the last copy is gone. These temporary folders are therefore kept until Python exits.
_folders_in_use: set[Any] = set()


def dataset_computation(data: ClientData) -> tff.Computation:
    """Returns a `tff.Computation` from an id to its dataset: `data.dataset_computation`.

    The worker maps a store's files, so the computation's size does not grow with the data.
    Temporary files that it reads are kept until Python exits. Ids are strings, or int64 where
    `client_ids` are integers; one outside `data` fails the call, with an error that names it.
    Dicts become `OrderedDict`s, and a named tuple with unsorted fields becomes a sorted one.

    Raises:
        InputError: If a feature is ragged or sparse, which TFF's sequences cannot hold.
    """
    return _computation(_reader(data, _places(_checked_spec(data))))


def by_client_id(process: Any, data: ClientData | Mapping[str, ClientData]) -> Any:
    """Returns `process`, taking a list of client ids where it took a list of datasets.

    Each dataset is then built on its client, instead of being serialized by Python every round.
    Named features are matched to what the process takes by name, whatever their order.

    Args:
        process: A learning, measured or iterative process, or a federated computation, with one
            argument of datasets placed at the clients. The result is of the same kind.
        data: The clients, preprocessed to the elements that `process` takes. If it takes several
            datasets for each client, as personalization evaluation does, a dict of one `ClientData`
            for each, under the process's names. A sampled client must be in all of them.

    Raises:
        SpecMismatchError: If `process` takes no datasets of these elements.
    """
    if not isinstance(round_of(process), tff.framework.ConcreteComputation):
        raise TypeError(
            "process must be a learning or iterative process, or a federated computation with "
            f"declared parameter types, not {type(process).__name__}."
        )
    taken = dict(_client_datasets(round_of(process).type_signature.parameter))
    fitting = {path: r for path, kind in taken.items() if (r := _readers(data, kind)) is not None}
    if len(fitting) > 1:
        raise InputError(
            "The process has several arguments that these datasets fit, so it is unclear which "
            "takes the ids. Use data.dataset_computation in a computation of your own."
        )
    if not fitting:
        given = nested.map_leaves(_checked_spec, dict(data) if isinstance(data, Mapping) else data)
        expected = (str(getattr(kind, "element", kind)) for kind in taken.values())
        raise SpecMismatchError(
            f"The data's elements are {tff.types.tensorflow_to_type(given)}, but the process takes "
            f"{' or '.join(expected) or 'no datasets placed at the clients'}. Use "
            "data.preprocess(...) to batch, cast or select them, and a dict for several datasets."
        )
    ((path, readers),) = fitting.items()
    by_id = _composed(round_of(process), path, _computation(readers))
    if isinstance(process, tff.learning.templates.LearningProcess):
        return tff.learning.templates.LearningProcess(
            process.initialize,
            by_id,
            process.get_model_weights,
            process.set_model_weights,
            get_hparams_fn=process.get_hparams,
            set_hparams_fn=process.set_hparams,
        )
    if isinstance(process, tff.templates.MeasuredProcess):
        return tff.templates.MeasuredProcess(process.initialize, by_id)
    if isinstance(process, tff.templates.IterativeProcess):
        return tff.templates.IterativeProcess(process.initialize, by_id)
    return by_id


def _checked_spec(data: ClientData) -> Any:
    source_of(data)
    spec = data.element_type_structure
    for path, leaf in nested.items(spec):
        if not isinstance(leaf, tf.TensorSpec):
            raise InputError(
                f"TFF's datasets hold only dense tensors, but the feature "
                f"{nested.path_name(path)!r} is a {leaf}. Make it dense in preprocess(...), with "
                "to_tensor() if it is ragged or tf.sparse.to_dense if sparse, or select the others."
            )
    return spec


def _places(spec: Any, path: nested.Path = ()) -> Any:
    """Returns the structure that TFF gets, with the path of each feature as its leaf."""
    pairs = nested.children(spec)
    if pairs is None:
        return list(path)
    places = {key: _places(child, (*path, key)) for key, child in pairs}
    if nested.is_namedtuple(spec) and list(spec._fields) != sorted(spec._fields):
        # TFF reads these components in field order in some places, and by sorted name in others.
        return collections.OrderedDict(sorted(zip(spec._fields, places.values(), strict=True)))
    if isinstance(spec, tuple):
        return nested.rebuild(spec, places.values())
    return collections.OrderedDict((str(key), place) for key, place in places.items())


def _arranged(places: Any, spec: Any, kind: Any) -> Any:
    """Returns `places` in the order and containers of a TFF type, or `None` if they do not fit it.

    TFF hands a dataset on as flat components, whose order depends on the container: with another
    container than the process expects, two features of one dtype would silently change places.
    """
    if isinstance(places, list):
        own = tff.types.tensorflow_to_type(nested.at(spec, places))
        return places if kind.is_assignable_from(own) else None
    if not isinstance(kind, tff.StructType) or len(kind) != len(places):
        return None
    names = tff.structure.name_list_with_nones(kind)
    given = places._asdict() if nested.is_namedtuple(places) else places
    if isinstance(given, dict):
        if set(given) != set(names):
            return None
        given = [given[name] for name in names]
    children = [_arranged(place, spec, child) for place, child in zip(given, kind, strict=True)]
    if None in children:
        return None
    if hasattr(kind.python_container, "_fields"):
        return kind.python_container(*children)
    named = zip(names, children, strict=True)
    return tuple(children) if None in names else collections.OrderedDict(named)


def _composed(computation: Any, path: tuple[int, ...], datasets: Any) -> tff.Computation:
    """Returns a computation that takes ids at this path of its parameter, and reads them."""

    def with_ids(kind: Any, rest: tuple[int, ...]) -> Any:
        if not rest:
            return tff.FederatedType(datasets.type_signature.parameter, tff.CLIENTS)
        fields = tff.structure.to_elements(kind)
        fields[rest[0]] = fields[rest[0]][0], with_ids(kind[rest[0]], rest[1:])
        return tff.StructType(fields)

    def with_datasets(value: Any, rest: tuple[int, ...]) -> Any:
        if not rest:
            return tff.federated_map(datasets, value)
        names = tff.structure.name_list_with_nones(value.type_signature)
        values = [value[index] for index in range(len(names))]
        values[rest[0]] = with_datasets(values[rest[0]], rest[1:])
        return tff.structure.Struct(zip(names, values, strict=True))

    parameter = with_ids(computation.type_signature.parameter, path)
    composed = tff.federated_computation(lambda v: computation(with_datasets(v, path)), parameter)
    return _TextComputation(composed)


def _client_datasets(kind: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """Yields the path and type of each sequence, or struct with some, placed at the clients."""
    if isinstance(kind, tff.StructType):
        for index, child in enumerate(kind):
            yield from _client_datasets(child, (*path, index))
    elif isinstance(kind, tff.FederatedType) and kind.placement is tff.CLIENTS:
        members = kind.member if isinstance(kind.member, tff.StructType) else [kind.member]
        if any(isinstance(member, tff.SequenceType) for member in members):
            yield path, kind.member


def _readers(data: Any, kind: Any) -> Any:
    """Returns what reads `data` as a TFF type, in its structure, or `None` if they do not fit."""
    if not isinstance(data, Mapping):
        spec = _checked_spec(data)
        is_dataset = isinstance(kind, tff.SequenceType)
        places = _arranged(_places(spec), spec, kind.element) if is_dataset else None
        return None if places is None else _reader(data, places)
    names = tff.structure.name_list_with_nones(kind) if isinstance(kind, tff.StructType) else ()
    if set(names) != set(data):
        return None
    readers = collections.OrderedDict((name, _readers(data[name], kind[name])) for name in names)
    return None if None in readers.values() else readers


def _reader(data: ClientData, places: Any) -> tfdata.DatasetReader:
    return tfdata.reader_of(Selection(source_of(data), None, paths=places))


def _computation(readers: Any) -> tff.Computation:
    """Returns the computation from an id to a reader's dataset, or to a dict of several's."""

    def read(client_id: tf.Tensor) -> Any:
        return nested.map_leaves(lambda reader: reader.serve(client_id), readers)

    listed = nested.leaves(readers)
    are_integers = all(reader.ids.kind is int for reader in listed)
    computation = tff.tensorflow.computation(read, np.int64 if are_integers else np.str_)
    _folders_in_use.update(*(tfdata.folders_of(t) for reader in listed for t in reader.traces))
    return _TextComputation(computation)


class _TextComputation(tff.framework.ConcreteComputation):
    """A computation that passes `str` arguments as UTF-8, where TFF would accept only ASCII."""

    def __init__(self, computation: Any) -> None:
        super().__init__(
            computation_proto=tff.framework.serialize_computation(computation),
            context_stack=tff.framework.get_context_stack(),
            annotated_type=computation.type_signature,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*_encoded(args), **_encoded(kwargs))


def _encoded(value: Any) -> Any:
    if isinstance(value, str):
        if value.endswith("\0"):
            raise InputError(f"TFF would drop the last character of {value!r}: rename the client.")
        return value if value.isascii() else value.encode()
    if isinstance(value, list):
        return [_encoded(item) for item in value]
    if type(value) is tuple:
        return tuple(map(_encoded, value))
    return {k: _encoded(item) for k, item in value.items()} if type(value) is dict else value
