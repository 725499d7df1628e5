"""`ClientData`: the documented interface, whose methods hand their work to a `Source`.

The subclasses that those methods return are here too, since each needs the other.
"""

from __future__ import annotations

import abc
import copy
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from tff_clientdata import store
from tff_clientdata.adapters.examples import Examples
from tff_clientdata.base import arguments, lazy, nested, seeds, tff_hook
from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.cached import Cached, overridable
from tff_clientdata.base.errors import IncompatiblePreprocessFnError, InputError
from tff_clientdata.base.lazy import tf, tfdata
from tff_clientdata.sources import (
    client_splits,
    example_keys,
    example_splits,
    fingerprints,
    merging,
    origins,
    selection,
    stored,
)
from tff_clientdata.sources.attributes import to_arrays
from tff_clientdata.sources.ids import IndexedIds
from tff_clientdata.sources.shares import Shares
from tff_clientdata.sources.source import Source, source_of

_partitioned = lazy.module("tff_clientdata.sources.partitioned")
_row_steps = lazy.module("tff_clientdata.pipelines.rows")
_client_steps = lazy.module("tff_clientdata.pipelines.clients")

_PUBLIC_READS = (
    "client_ids",
    "create_tf_dataset_for_client",
    "element_type_structure",
    "serializable_dataset_fn",
)
_FOLDS: dict[str, Any] = {"examples": example_splits.folds, "clients": client_splits.folds}


class ClientData(Cached, abc.ABC):
    """Examples grouped by client. It is immutable: every transformation returns a lazy view.

    A subclass supplies `client_ids`, `serializable_dataset_fn` and `element_type_structure`.
    Membership, look-up and reading one client cost the same whatever the number of clients.
    """

    if not TYPE_CHECKING:  # A type checker would take each class's constructor to return `Any`.

        def __new__(cls, *args, **kwargs):
            if cls is ClientData:
                raise TypeError(
                    "ClientData is abstract. Make one with tff_clientdata.from_table(...) or "
                    "ClientData.from_clients_and_tf_fn(...), or subclass it."
                )
            return super().__new__(cls)

    @property
    @abc.abstractmethod
    def client_ids(self) -> list[Any]:
        """The ids, as a new list. With many clients, keep it instead of asking again."""

    @property
    @abc.abstractmethod
    def serializable_dataset_fn(self) -> Callable[[Any], tf.data.Dataset]:
        """A function from an id to its dataset, which traces to TensorFlow ops only."""

    @property
    @abc.abstractmethod
    def element_type_structure(self) -> Any:
        """The `element_spec` of every client's dataset."""

    def __len__(self) -> int:
        return len(self.__client_source__)

    def __contains__(self, client_id: object) -> bool:
        return self.__client_source__.ids.find(client_id) >= 0

    def __getitems__(self, indices: object) -> NoReturn:
        # A DataLoader tries this first. Unlike `__getitem__`, it does not make a sequence.
        raise TypeError(
            "A ClientData is no dataset of examples. Give the DataLoader data.examples(client_id), "
            "or data.examples() for all clients."
        )

    @unconverted
    def create_tf_dataset_for_client(self, client_id: Any) -> tf.data.Dataset:
        """Returns one client's examples, in order.

        Raises:
            UnknownClientError: If the id is not one of `client_ids`.
            SpecMismatchError: If its examples do not fit `element_type_structure`.
        """
        return self._dataset_reader.without_override.serve(client_id)

    @unconverted
    def create_tf_dataset_from_all_clients(
        self, seed: seeds.LegacySeed = None, *, num_shards: int = 1, shard_index: int = 0
    ) -> tf.data.Dataset:
        """Returns all examples: clients in a shuffled order, each one's examples together.

        Every pass over the result has the same order, which under a seed is TFF's. Its iterator
        can be saved in a `tf.train.Checkpoint`, and resumes exactly, seeded or not.

        Args:
            seed: What the order depends on; `None` for a fresh one.
            num_shards: How many hosts share the clients, each reading only its own.
            shard_index: Which of them this is.
        """
        source, reader = self.__client_source__, self._dataset_reader
        return tfdata.pooled(source, reader, seed, num_shards, shard_index)

    def datasets(
        self, limit_count: int | None = None, seed: seeds.LegacySeed = None
    ) -> Iterator[tf.data.Dataset]:
        """Yields the datasets of at most `limit_count` clients, in TFF's seeded order."""
        count = len(self) if limit_count is None else math.ceil(min(max(limit_count, 0), len(self)))
        if seed is None:
            order = np.random.default_rng().choice(len(self), count, replace=False)
        else:
            order = seeds.legacy_order(len(self), seed)[:count]
        for position in order:
            yield self.create_tf_dataset_for_client(self.__client_source__.ids.at(position))

    @property
    def dataset_computation(self) -> Any:
        """A `tff.Computation` from an id to its dataset. It needs TensorFlow Federated."""
        return self._tff_computation

    @overridable
    def origin(self) -> dict[str, Any]:
        """How the data were made: the `steps` so far, and facts such as the `partitioner`."""
        origin, named = copy.deepcopy(self.__client_source__.origin), _class_names(self)
        origin["steps"] = origins.steps(origin)
        return origin | ({"class_names": named["label"]} if "label" in named else {})

    @overridable
    def class_names(self) -> dict[str, list[str]]:
        """For each feature whose integers stand for classes, the name of 0, of 1 and so on."""
        return _class_names(self)

    @overridable
    def attributes(self) -> dict[str, np.ndarray]:
        """Facts about the clients: new arrays in the order of `client_ids`, with text as `str`."""
        return to_arrays(self.__client_source__.attributes)

    def with_attributes(self, attributes: Mapping[str, Any]) -> ClientData:
        """Returns a view with these facts about the clients, beside or in place of the present.

        Attributes follow every view, `preprocess`, `save` and export.

        Args:
            attributes: For each name, a sequence of values in the order of `client_ids`, or
                `{id: value}`, or a pandas Series indexed by id; `None` removes the attribute.
                Values are numbers, text, times, or arrays of numbers in one shape.
        """
        return ClientDataView(selection.with_attributes(self.__client_source__, attributes))

    def fingerprint(self) -> str:
        """Reads all examples, and returns a SHA-256 hash of them and the ids, in hexadecimal.

        It covers the order of clients and examples, and each feature's name, dtype, shapes and
        values. It does not depend on how the data were made or are stored, on the order of the
        features, or on attributes. Data with a random `preprocess` give that of one draw.
        """
        return fingerprints.fingerprint(self.__client_source__)

    def source_rows(self) -> dict[Any, np.ndarray]:
        """Returns each client's examples as int64 row numbers in the table that was partitioned.

        That is the table given to `from_table` with a partitioner. For data that `repartition`
        first dealt out, it is their examples, client after client. Row numbers follow splits,
        subsets, filters, `with_features` and `save`. `partition.Indices` takes the result.

        Raises:
            InputError: If no partitioner made the clients, or a function remade their examples.
        """
        return _partitioned.rows_by_client(self.__client_source__)

    def num_examples(self, client_id: Any) -> int:
        """Returns a client's size: from metadata if there is any, or else by reading it."""
        source = self.__client_source__
        return source.sizes(source.only(source.ids.position(client_id))).item()

    def client_sizes(self) -> np.ndarray:
        """Returns `num_examples` of every client, as int64, in the order of `client_ids`."""
        return self.__client_source__.sizes(np.arange(len(self)))

    def arrays(self, client_id: Any, *, text: store.Text = "bytes") -> Any:
        """Returns a client's examples as NumPy arrays, in the element's structure.

        Axis 0 is examples. A feature whose shape varies is a vector of objects: arrays,
        `RaggedValue`s or `SparseValue`s. They are writable, and changing them does not change the
        data. On a store, TensorFlow is not imported.

        Args:
            client_id: The client.
            text: Whether text comes as `"bytes"` or as `"str"`. Binary data beside it stay `bytes`.
        """
        source = self.__client_source__
        return source.gatherer.with_text(text).arrays(source.client(source.ids.position(client_id)))

    def examples(
        self, client_id: Any = None, transform: Callable[[Any], Any] | None = None
    ) -> Examples:
        """Returns a client's examples as a sequence: a map-style dataset for a `DataLoader`.

        An item is NumPy values in the element's structure, which are yours to change. Text is
        `str`, and a list of structs is a list of dicts. It costs only its own decoding, on views
        too. Data that cannot be read at random, such as a `preprocess` view, are first copied to
        a temporary store, which freezes any randomness in them.

        Args:
            client_id: The client; by default all of them, in `client_ids` order.
            transform: A function that replaces each item as it is read.
        """
        return Examples(self.__client_source__, client_id, transform)

    def pooled_arrays(self, *, text: store.Text = "bytes") -> Any:
        """Returns `arrays` of all clients as one, in the order of `client_ids`, all in memory.

        `client_sizes` tells which rows are whose. `text` is as in `arrays`.
        """
        source = self.__client_source__
        return source.gatherer.with_text(text).arrays(source.everything())

    def save(
        self,
        path: str | os.PathLike[str],
        overwrite: bool = False,
        *,
        memory_limit: int | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> ArrowClientData:
        """Writes a store with the same clients, in the same order, and returns it, opened.

        A random `preprocess` is frozen at one draw. Ids become text. The write is atomic.

        Args:
            path: The store's folder, or a URL to upload it to.
            overwrite: Whether to replace a store that is there, even the one being read.
            memory_limit: Bytes of examples to hold at a time; 1 GiB by default.
            storage_options: For a URL, arguments of its fsspec filesystem, such as credentials.
        """
        source = self.__client_source__
        return ArrowClientData(stored.save(source, path, overwrite, memory_limit, storage_options))

    def preprocess(
        self,
        preprocess_fn: Callable[[tf.data.Dataset], tf.data.Dataset],
        *,
        element_type_structure: Any = None,
    ) -> ClientData:
        """Returns a view that passes each client's dataset through `preprocess_fn`."""
        return PreprocessClientData(self, preprocess_fn, element_type_structure)

    def with_features(
        self,
        fn: Callable[..., Mapping[str, ArrayLike | Sequence[object]]],
        *,
        workers: int | None = None,
        path: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        memory_limit: int | None = None,
    ) -> ClientData:
        """Adds or replaces the features that `fn` returns, row for row. It runs once, now.

        Only the features that `fn` uses are decoded, and only those that it returns are written.

        Args:
            fn: From a batch to a dict of arrays, tensors or lists, with an entry for each of its
                examples. A batch maps names to writable arrays, with text as `str`, and spans
                clients. Parameters named `client_id` and `attributes` get a value for each row.
            workers: How many processes to use; by default all cores, if the work is large. The
                result is the same for any number.
            path: A folder in which to keep all of the result, as `save` would.
            overwrite: Whether to replace a store at `path`.
            memory_limit: Bytes of examples for a process to hold at a time; 1 GiB by default.

        Raises:
            InputError: If `fn` fails or its result does not fit, naming the client. Or if a row's
                result is seen to depend on the other rows of its batch.
        """
        target = store.Target(path, overwrite, memory_limit)
        return data_of(_row_steps.with_features(self.__client_source__, fn, target, workers))

    def filter_examples(
        self,
        fn: Callable[..., ArrayLike],
        *,
        workers: int | None = None,
        path: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        memory_limit: int | None = None,
    ) -> ClientData:
        """Keeps the examples for which `fn` is true, and every client. It runs once, now.

        `fn` returns a boolean for each example of a batch. Batches and the other arguments are as
        in `with_features`. Without `path`, no example is copied.
        """
        target = store.Target(path, overwrite, memory_limit)
        return data_of(_row_steps.filter_examples(self.__client_source__, fn, target, workers))

    def map_clients(
        self,
        fn: Callable[..., Mapping[str, ArrayLike | Sequence[object]]],
        seed: seeds.Seed = 0,
        *,
        workers: int | None = None,
        path: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        memory_limit: int | None = None,
    ) -> ClientData:
        """Replaces each client's examples with what `fn` makes of them. It runs once, now.

        `fn` gets all the features of one client, even an empty one, and returns a dict with any
        number of examples; `{}` for none. It may also name the parameters `client_id`, `attributes`
        and `rng`, a NumPy generator that depends on `seed` and the id alone. The other arguments
        are as in `with_features`.
        """
        target = store.Target(path, overwrite, memory_limit)
        return data_of(_client_steps.map_clients(self.__client_source__, fn, seed, target, workers))

    def subset(self, ids: Iterable[Any]) -> ClientData:
        """Returns a view of these clients, in this order."""
        return ClientDataView(selection.subset(self.__client_source__, ids))

    def filter_clients(
        self,
        min_examples: int | None = None,
        max_examples: int | None = None,
        *,
        where: Callable[[dict[str, np.ndarray]], Any] | None = None,
    ) -> ClientData:
        """Returns a view of the clients that meet every condition given.

        Args:
            min_examples: The fewest examples that a client may have.
            max_examples: The most.
            where: From `attributes` to an array with a boolean for each client.
        """
        source = self.__client_source__
        return ClientDataView(selection.filter_clients(source, min_examples, max_examples, where))

    def select(self, features: str | int | Sequence[str | int]) -> ClientData:
        """Returns a view with only these top-level features, in this order."""
        source = self.__client_source__
        spec = None if source.is_static else self.element_type_structure
        return ClientDataView(selection.select(source, features, spec))

    def rename(self, names: Mapping[Any, str]) -> ClientData:
        """Returns a view whose top-level features have new names, given as `{old: new}`.

        Their order stays. Examples that are tuples become dicts, as with `{0: "x", 1: "y"}`.
        """
        source = self.__client_source__
        spec = None if source.is_static else self.element_type_structure
        return ClientDataView(selection.rename(source, names, spec))

    def sort_examples(
        self, by: str | int | Sequence[str | int], *, descending: bool = False
    ) -> ClientData:
        """Returns a view with each client's examples sorted. Equal ones keep their order.

        A source that could differ between reads is first saved to a temporary store.

        Args:
            by: A feature with one value per example, or several, of which the first counts most.
                Text goes by its code points, and NaN comes last.
            descending: Whether the largest come first.
        """
        return ClientDataView(example_keys.sort_examples(self.__client_source__, by, descending))

    def merge_clients(
        self,
        by: str | Mapping[Any, Any],
        *,
        path: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        memory_limit: int | None = None,
    ) -> ArrowClientData:
        """Joins whole clients into larger ones, in a new store whose ids are sorted as text.

        A new client has the examples of its members, in the order of `client_ids`. An attribute is
        kept if the members of every new client agree on it.

        Args:
            by: The attribute whose values are the new ids, or `{id: new id}` for every client.
            path: The folder to write the store to; by default a temporary one.
            overwrite: Whether to replace a store at `path`.
            memory_limit: Bytes of examples to hold at a time; 1 GiB by default.
        """
        target = store.Target(path, overwrite, memory_limit)
        return ArrowClientData(merging.merge_clients(self.__client_source__, by, target))

    def split_clients(
        self,
        test: Shares,
        seed: seeds.Seed = 0,
        *,
        stratify: str | None = None,
        group: str | None = None,
    ) -> tuple[ClientData, ...]:
        """Splits the clients at random into views, each of which keeps their order.

        Clients are ranked by a hash of the seed and their id. So their order does not matter, and a
        new client moves at most one other across each boundary between parts, or two if stratified.

        Args:
            test: The fraction or number of clients to hold out, or a list of several. The clients
                that remain come first in the result, unless the list accounts for all.
            seed: What the split depends on.
            stratify: An attribute, whose mix every part then has.
            group: An attribute. Clients with the same value stay in one part, and `test` counts
                such groups. For `stratify`, a group has the commonest value of its clients.
        """
        parts = client_splits.split_clients(self.__client_source__, test, seed, stratify, group)
        return tuple(map(ClientDataView, parts))

    def split_examples(
        self,
        test: Shares,
        seed: seeds.Seed = 0,
        *,
        stratify: str | int | None = None,
        group: str | int | None = None,
        ordered: bool = False,
        gap: int = 0,
    ) -> tuple[ClientData, ...]:
        """Splits every client's examples into views with the same clients, keeping their order.

        Shares are rounded by largest remainders. What remains keeps at least one example of every
        client that has any. A client's split depends only on the seed, its id and its examples, and
        one more example at its end moves at most one other across each boundary. A source that
        runs your functions is first saved to a temporary store, or refused if its order is random.

        Args:
            test: The fraction or number of each client's examples to hold out, or a list of
                several. What remains comes first in the result, unless fractions add up to 1.
            seed: What the split depends on.
            stratify: A label, whose mix in each client every part then has.
            group: A feature. A client's examples with the same value stay in one part. `test` and
                `gap` then count such groups, which have their commonest label, and are ordered by
                their first examples.
            ordered: Whether to hold out each client's last examples instead of random ones.
            gap: With `ordered`, how many examples to drop before each held-out part.
        """
        parts = example_splits.split_examples(
            self.__client_source__, test, seed, stratify, group, ordered, gap
        )
        return tuple(map(ClientDataView, parts))

    def folds(
        self,
        k: int,
        over: Literal["examples", "clients"] = "examples",
        seed: seeds.Seed = 0,
        stratify: str | int | None = None,
        *,
        group: str | int | None = None,
    ) -> list[tuple[ClientData, ClientData]]:
        """Returns `(train, test)` views for cross-validation: each example is in one test part.

        A view costs nothing until it is used, so that `k` may be as large as the population.

        Args:
            k: The number of folds, whose sizes differ by at most one.
            over: `"examples"` divides every client, as `split_examples` does, and `"clients"`
                divides the clients. With `k=len(data)`, fold i then leaves out client i.
            seed: What the folds depend on.
            stratify: As in `split_examples` or `split_clients`.
            group: As in `split_examples` or `split_clients`.
        """
        k = arguments.integer("k", k, 2, 2**31)
        folds = _FOLDS[arguments.choice("over", over, _FOLDS)]
        part = folds(self.__client_source__, k, seeds.check_seed(seed), stratify, group)
        return [(FoldView(part, fold, 0), FoldView(part, fold, 1)) for fold in range(k)]

    def repartition(
        self,
        partitioner: Any,
        *,
        path: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        memory_limit: int | None = None,
    ) -> ArrowClientData:
        """Deals all examples to new clients, in a new store. Its options are `merge_clients`'s."""
        source, target = self.__client_source__, store.Target(path, overwrite, memory_limit)
        return ArrowClientData(_partitioned.repartition(source, partitioner, target))

    @classmethod
    def from_clients_and_tf_fn(
        cls,
        client_ids: Iterable[Any],
        serializable_dataset_fn: Callable[[Any], tf.data.Dataset],
        *,
        element_type_structure: Any = None,
    ) -> ClientData:
        """Returns a `ConcreteClientData` of these ids, in this order."""
        return ConcreteClientData(client_ids, serializable_dataset_fn, element_type_structure)

    @classmethod
    def train_test_client_split(
        cls, client_data: ClientData, num_test_clients: int, seed: seeds.LegacySeed = None
    ) -> tuple[ClientData, ClientData]:
        """Returns TFF's (train, test) split of the clients. No test client is empty."""
        source = source_of(client_data, "client_data")

        def has_examples(position: int) -> bool:
            if source.is_static:
                return bool(source.sizes(source.only(position)))
            return not tfdata.is_empty(client_data._dataset_reader.dataset(position))

        parts = client_splits.train_test_client_split(source, num_test_clients, seed, has_examples)
        return ClientDataView(parts[0]), ClientDataView(parts[1])

    def __repr__(self) -> str:
        facts = [f"{len(self):,} clients"]
        if (total := self.__client_source__.known_total) is not None:
            facts.append(f"{total:,} examples")
        try:
            items = list(nested.items(self.__client_source__.features))
        except InputError:
            items = list(nested.items(self.element_type_structure))
        shown = [f"{nested.path_name(path)!r}: {feature}" for path, feature in items[:12]]
        more = [f"and {len(items) - 12:,} more"] if len(items) > 12 else []
        return f"<{type(self).__name__}: {', '.join(facts)}, {{{', '.join(shown + more)}}}>"

    def _repr_html_(self) -> str:
        return lazy.module("tff_clientdata.analysis.notebook").to_html(self)

    # The names below are long so that the attributes of users' subclasses do not hide them.

    @functools.cached_property
    def __client_source__(self) -> Source:
        """What the rest of the library reads through, by `source_of`."""
        create = type(self).create_tf_dataset_for_client
        is_own = create is ClientData.create_tf_dataset_for_client
        return tfdata.Subclassed(self) if is_own else tfdata.Overridden(self)

    @functools.cached_property
    def _dataset_reader(self) -> tfdata.DatasetReader:
        return tfdata.reader_of(self.__client_source__)

    @functools.cached_property
    def _tff_computation(self) -> Any:
        return lazy.module("tff_clientdata.federated").dataset_computation(self)


def _class_names(data: ClientData) -> dict[str, list[str]]:
    try:
        return store.feature.class_names(source_of(data).features)
    except InputError:  # A function made examples that have no NumPy form.
        return {}


class ClientDataView(ClientData):
    """The clients of a `Source`. Views are of this class, and the other classes derive from it."""

    def __init__(self, source: Source) -> None:
        self._own_source = source

    @property
    def client_ids(self) -> list[Any]:
        return self._own_source.ids.as_list()

    @property
    def serializable_dataset_fn(self) -> Callable[[Any], tf.data.Dataset]:
        return self._own_reader.serve

    @property
    def element_type_structure(self) -> Any:
        return self._own_reader.layout.spec

    @functools.cached_property
    def __client_source__(self) -> Source:
        # A user's subclass that changes the clients or their datasets must not be bypassed.
        if any(getattr(type(self), n) is not getattr(ClientDataView, n) for n in _PUBLIC_READS):
            return super().__client_source__
        return self._own_source

    @functools.cached_property
    def _own_reader(self) -> tfdata.DatasetReader:
        return tfdata.reader_of(self._own_source)

    @functools.cached_property
    def _dataset_reader(self) -> tfdata.DatasetReader:
        is_own = self.__client_source__ is self._own_source
        return self._own_reader if is_own else tfdata.reader_of(self.__client_source__)


class FoldView(ClientDataView):
    """The training or test part of a fold, whose index is built when it is first used."""

    def __init__(self, make: Callable[[int, int], Source], fold: int, part: int) -> None:
        self._make_source = functools.partial(make, fold, part)

    @functools.cached_property
    def _own_source(self) -> Source:  # type: ignore[override]
        return self._make_source()


class ArrowClientData(ClientDataView):
    """Clients in a store of memory-mapped Arrow files. `load`, `save` and the importers return one.

    Ids, sizes and `arrays` need no TensorFlow, and processes that read one store share its pages.

    Args:
        source: The store's folder.
    """

    _own_source: stored.StoreSource

    def __init__(self, source: str | os.PathLike[str] | store.Store) -> None:
        opened = source if isinstance(source, store.Store) else store.Store.open(source)
        super().__init__(stored.StoreSource(opened))

    @property
    def path(self) -> str:
        """The store's folder. A temporary one lasts only while something made from it does.

        For a store at a URL it is a local copy, and the first use downloads the whole store.
        """
        return self._own_source.store.local().folder


def data_of(source: Source) -> ClientData:
    """Returns a source's public face: an `ArrowClientData` if it is just a store."""
    if isinstance(source, stored.StoreSource) and source.ids.kind is str:
        return ArrowClientData(source.store)
    return ClientDataView(source)


class ConcreteClientData(ClientDataView):
    """Clients whose datasets a function makes.

    Eager reads call the function each time, with the id as given, so it may be any Python. The
    pooled dataset and TFF trace it, with the id as a tensor. Where that would give other examples,
    the pooled dataset calls it for each client, and TFF refuses it.

    Args:
        client_ids: Distinct ids, all text or all integers. Their order is kept.
        serializable_dataset_fn: From an id to its `tf.data.Dataset`.
        element_type_structure: The spec of every client; by default the first non-empty one's.
    """

    def __init__(
        self,
        client_ids: Iterable[Any],
        serializable_dataset_fn: Callable[[Any], tf.data.Dataset],
        element_type_structure: Any = None,
    ) -> None:
        tff_hook.check_is_function(serializable_dataset_fn, "serializable_dataset_fn")
        ids = IndexedIds.of(client_ids)
        super().__init__(tfdata.FunctionOfId(ids, serializable_dataset_fn, element_type_structure))


class PreprocessClientData(ClientDataView):
    """Another `ClientData`'s clients, each passed through a function.

    Every eager read calls the function, so Python state and seeds act as in plain `tf.data`; only
    the traces of what it gives to `map` and `filter` are reused, where they would be the same. The
    pooled dataset and TFF use one trace of the function. If its Python code is random or counts its
    calls, the pooled dataset calls it for each client, and TFF refuses it.

    Args:
        underlying_client_data: The clients.
        preprocess_fn: From a client's dataset to a dataset.
        element_type_structure: The spec of every result; by default the first non-empty client's.
    """

    def __init__(
        self,
        underlying_client_data: ClientData,
        preprocess_fn: Callable[[tf.data.Dataset], tf.data.Dataset],
        element_type_structure: Any = None,
    ) -> None:
        parent = source_of(underlying_client_data, "underlying_client_data")
        tff_hook.check_is_function(preprocess_fn, "preprocess_fn", IncompatiblePreprocessFnError)
        super().__init__(tfdata.Preprocessed(parent, preprocess_fn, element_type_structure))


tff_hook.register(ClientData)
