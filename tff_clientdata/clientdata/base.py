"""The abstract `ClientData`: three members that a subclass supplies, and all that follows."""

from __future__ import annotations

import abc
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import lazy, nested, seeds
from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.cached import Cached
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata import overrides, tff_hook
from tff_clientdata.clientdata.ids import Ids, IndexedIds, tfdata
from tff_clientdata.files import staging

if TYPE_CHECKING:
    from tff_clientdata.clientdata.arrow import ArrowClientData
    from tff_clientdata.clientdata.splits import Shares

# These subclass `ClientData`, so they cannot be imported before it exists.
_arrow, _concrete, _examples, _preprocess, _select, _splits, _subset = (
    lazy.module(f"tff_clientdata.clientdata.{name}")
    for name in ("arrow", "concrete", "examples", "preprocess", "select", "splits", "subset")
)


class ClientData(Cached, abc.ABC):
    """Examples grouped by client. It is immutable: every transformation returns a lazy view.

    A subclass supplies `client_ids`, `serializable_dataset_fn` and `element_type_structure`.
    Membership, look-up and reading one client cost the same whatever the number of clients.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is ClientData:
            raise TypeError(
                "ClientData is abstract. Make one with tff_clientdata.from_table(...) or "
                "ClientData.from_clients_and_tf_fn(...), or subclass it."
            )
        return super().__new__(cls)

    @property
    @abc.abstractmethod
    def client_ids(self) -> list[Any]:
        """The ids, as a list that is the caller's own. It is built only when asked for."""

    @property
    @abc.abstractmethod
    def serializable_dataset_fn(self) -> Callable[[Any], tf.data.Dataset]:
        """A function from an id to its dataset, which traces to TensorFlow ops only."""

    @property
    @abc.abstractmethod
    def element_type_structure(self) -> Any:
        """The `element_spec` of every client's dataset."""

    def __len__(self) -> int:
        return len(self._id_lookup)

    def __contains__(self, client_id: object) -> bool:
        return self._id_lookup.find(client_id) >= 0

    def create_tf_dataset_for_client(self, client_id: Any) -> tf.data.Dataset:
        """Returns one client's examples, in order.

        Raises:
            UnknownClientError: If the id is not one of `client_ids`.
            SpecMismatchError: If its examples do not fit `element_type_structure`.
        """
        if tf.is_symbolic_tensor(client_id):
            return self._graph_for(client_id)
        position = self._id_lookup.position(client_id)
        if type(client_id) is not self._id_lookup.kind:
            client_id = self._id_lookup.at(position)
        return self._spec_checked(self.serializable_dataset_fn(client_id), client_id)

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
        seeds.check_numpy_random_seed(seed)
        if not 0 <= shard_index < num_shards <= len(self):
            raise InputError(
                f"shard_index={shard_index} must be below num_shards={num_shards}, and that at "
                f"most the {len(self):,} clients."
            )
        if num_shards == 1:
            return tfdata.pooled(self, seed)
        own = _subset.SubsetClientData(self, np.arange(shard_index, len(self), num_shards))
        return tfdata.pooled(own, seed, is_shard=True)

    def datasets(
        self, limit_count: int | None = None, seed: seeds.LegacySeed = None
    ) -> Iterator[tf.data.Dataset]:
        """Yields the datasets of at most `limit_count` clients, in TFF's seeded order."""
        count = len(self) if limit_count is None else min(max(limit_count, 0), len(self))
        count = math.ceil(count)
        if seed is None:
            order = np.random.default_rng().choice(len(self), count, replace=False)
        else:
            order = seeds.legacy_order(len(self), seed)[:count]
        for position in order:
            yield self.create_tf_dataset_for_client(self._id_lookup.at(position))

    @property
    def dataset_computation(self) -> Any:
        """A `tff.Computation` from an id to its dataset. It needs TensorFlow Federated."""
        return self._tff_computation

    def num_examples(self, client_id: Any) -> int:
        """Returns a client's size: from metadata if there is any, or else by reading it."""
        return int(self._sizes_at(np.array([self._id_lookup.position(client_id)]))[0])

    def client_sizes(self) -> np.ndarray:
        """Returns `num_examples` of every client, as int64, in the order of `client_ids`."""
        return self._sizes_at(np.arange(len(self)))

    def arrays(self, client_id: Any) -> Any:
        """Returns a client's examples as NumPy arrays, in the element's structure.

        Axis 0 is examples. Strings are `bytes`. A feature whose shape varies is a vector of
        objects: arrays, `RaggedValue`s or `SparseValue`s. From a store, numbers are read-only views
        of the mapped file, and TensorFlow is not imported.
        """
        return self._arrays_at(self._id_lookup.position(client_id))

    def save(
        self,
        path: str | os.PathLike[str],
        overwrite: bool = False,
        *,
        memory_limit: int | None = None,
    ) -> ArrowClientData:
        """Writes a store with the same clients, in the same order, and returns it, opened.

        A random `preprocess` is frozen at one draw. Ids become text. The write is atomic.

        Args:
            path: The store's folder.
            overwrite: Whether to replace a store that is there, even the one being read.
            memory_limit: Bytes of examples to hold at a time; 1 GiB by default.
        """
        target = store.Target(staging.local(path), overwrite, memory_limit, self._saved_origin)
        return _arrow.write(self, target)

    def preprocess(
        self,
        preprocess_fn: Callable[[tf.data.Dataset], tf.data.Dataset],
        *,
        element_type_structure: Any = None,
    ) -> ClientData:
        """Returns a view that passes each client's dataset through `preprocess_fn`."""
        return _preprocess.PreprocessClientData(self, preprocess_fn, element_type_structure)

    def subset(self, ids: Iterable[Any]) -> ClientData:
        """Returns a view of these clients, in this order."""
        return _subset.by_ids(self, ids)

    def filter_clients(
        self, min_examples: int | None = None, max_examples: int | None = None
    ) -> ClientData:
        """Returns a view of the clients whose size is within the bounds, both included."""
        return _subset.by_size(self, min_examples, max_examples)

    def select(self, features: str | int | Sequence[str | int]) -> ClientData:
        """Returns a view with only these top-level features, in this order."""
        return _select.select(self, features)

    def split_clients(self, test: Shares, seed: seeds.Seed = 0) -> tuple[ClientData, ...]:
        """Splits the clients at random into views, each of which keeps their order.

        Args:
            test: The fraction or number of clients to hold out, or a list of several. The clients
                that remain come first in the result, unless the list accounts for all.
            seed: What the split depends on.
        """
        return _splits.split_clients(self, test, seed)

    def split_examples(
        self,
        test: Shares,
        seed: seeds.Seed = 0,
        *,
        stratify: str | int | None = None,
        ordered: bool = False,
        gap: int = 0,
    ) -> tuple[ClientData, ...]:
        """Splits every client's examples into views with the same clients, keeping their order.

        Shares are rounded to the nearest example, and the first part keeps at least one of every
        client that has any. A client's split depends only on the seed, its id and its examples. A
        source that could differ between reads is first saved to a temporary store.

        Args:
            test: The fraction or number of each client's examples to hold out, or a list of
                several. What remains comes first in the result, unless fractions add up to 1.
            seed: What the split depends on.
            stratify: A label, whose mix in each client every part then has.
            ordered: Whether to hold out each client's last examples instead of random ones.
            gap: With `ordered`, how many examples to drop before each held-out part.
        """
        return _examples.split_examples(self, test, seed, stratify, ordered, gap)

    def repartition(self, partitioner: Any, **options: Any) -> ArrowClientData:
        """Deals all examples to new clients, in a new store. Takes `from_table`'s `path=`."""
        return lazy.module("tff_clientdata.importers.partitioned").repartition(
            self, partitioner, **options
        )

    @classmethod
    def from_clients_and_tf_fn(
        cls,
        client_ids: Iterable[Any],
        serializable_dataset_fn: Callable[[Any], tf.data.Dataset],
        *,
        element_type_structure: Any = None,
    ) -> ClientData:
        """Returns a `ConcreteClientData` of these ids, in this order."""
        return _concrete.ConcreteClientData(
            client_ids, serializable_dataset_fn, element_type_structure
        )

    @classmethod
    def train_test_client_split(
        cls, client_data: ClientData, num_test_clients: int, seed: seeds.LegacySeed = None
    ) -> tuple[ClientData, ClientData]:
        """Returns TFF's (train, test) split of the clients. No test client is empty."""
        return _splits.train_test_client_split(client_data, num_test_clients, seed)

    def __repr__(self) -> str:
        facts = [f"{len(self):,} clients"]
        if self._known_total is not None:
            facts.append(f"{self._known_total:,} examples")
        try:
            items = list(nested.items(self._feature_tree))
        except InputError:
            items = list(nested.items(self.element_type_structure))
        shown = [f"{nested.path_name(path)!r}: {feature}" for path, feature in items[:12]]
        more = [f"and {len(items) - 12:,} more"] if len(items) > 12 else []
        return f"<{type(self).__name__}: {', '.join(facts)}, {{{', '.join(shown + more)}}}>"

    def _repr_html_(self) -> str:
        return lazy.module("tff_clientdata.analysis.notebook").to_html(self)

    # What the rest of the library reads through. Clients are positions in `client_ids` here. Each
    # member is derived from the three abstract ones, and a backend overrides it to be faster.
    # The names are long so that the attributes of users' subclasses do not hide them.

    _is_static = False
    """Whether every read gives the same examples, and sizes and arrays need no dataset."""

    _is_reader_checked = False

    @functools.cached_property
    def _id_lookup(self) -> Ids:
        return IndexedIds.of(self.client_ids)

    @functools.cached_property
    def _spec_layout(self) -> Any:
        return tfdata.layout_of(self.element_type_structure)

    @functools.cached_property
    def _feature_tree(self) -> Any:
        """The structure of `store.Feature`s that `_rows_at` and `_arrays_at` follow."""
        return tfdata.element_of(self.element_type_structure)

    @functools.cached_property
    def _pool_reader(self) -> Any:
        return tfdata.PoolReader(self)

    @functools.cached_property
    def _concrete_functions(self) -> list[Any]:
        """Traces that TensorFlow 1 graphs call, kept alive with the files that they read."""
        return []

    @functools.cached_property
    def _tff_computation(self) -> Any:
        return lazy.module("tff_clientdata.federated").dataset_computation(self)

    @property
    def _content_hash(self) -> int:
        """A hash that tells this data from other data, as far as that is known without reading."""
        return self._id_lookup.identity

    @property
    def _known_total(self) -> int | None:
        """The total, if it is known without reading examples."""
        return int(self.client_sizes().sum()) if self._is_static else None

    @property
    def _saved_origin(self) -> dict[str, Any]:
        """What a saved copy records of how its clients were made."""
        return {}

    def _spec_checked(self, dataset: Any, client_id: Any) -> tf.data.Dataset:
        return tfdata.checked(dataset, self._spec_layout, client_id)

    def _dataset_at(self, position: int) -> tf.data.Dataset:
        client_id = self._id_lookup.at(position)
        return self._spec_checked(self.create_tf_dataset_for_client(client_id), client_id)

    @unconverted
    def _graph_for(self, client_id: tf.Tensor) -> tf.data.Dataset:
        # An override that gets here is being traced itself, so nothing bypasses it.
        return self._served_at(self._id_lookup.graph_position(client_id))

    def _graph_at(self, position: tf.Tensor) -> tf.data.Dataset:
        if type(self).create_tf_dataset_for_client is not ClientData.create_tf_dataset_for_client:
            overrides.check_once(self)
        return self._served_at(position)

    def _served_at(self, position: tf.Tensor) -> tf.data.Dataset:
        client_id = self._id_lookup.graph_id(position)
        return self._spec_checked(
            tfdata.call_traced(self.serializable_dataset_fn, client_id), client_id
        )

    def _graph_steps(self) -> Any:
        """Returns its `Steps` if clients can be read in a graph without a dataset each."""
        return None

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        """Returns a new int64 array."""
        return np.array([tfdata.size_of(self._dataset_at(p)) for p in positions.tolist()], np.int64)

    def _arrays_at(self, position: int) -> Any:
        chunks = list(tfdata.to_chunks(self._dataset_at(position), self._feature_tree))
        return nested.map_leaves(lambda *a: np.concatenate(a), *chunks) if chunks[1:] else chunks[0]

    def _rows_at(self, positions: np.ndarray) -> Iterator[store.Rows]:
        """Yields these clients' examples in the store's layout, in batches of bounded size."""
        for position in positions.tolist():
            if self._is_static:
                chunks = [self._arrays_at(position)]
            else:
                chunks = tfdata.to_chunks(self._dataset_at(position), self._feature_tree)
            for number, chunk in enumerate(chunks):
                batch = store.to_batch(self._feature_tree, chunk)
                yield store.Rows(batch, [len(batch)], number > 0)

    def _with_features(self, keys: tuple[Any, ...]) -> ClientData:
        return _select.SelectedClientData(self, keys)


tff_hook.register(ClientData)
