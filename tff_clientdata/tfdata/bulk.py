"""Reading many clients of a `preprocess` view in one pipeline, as the pooled dataset does."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tff_clientdata import store
from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources.source import Chunk
from tff_clientdata.store import Columns, Wanted
from tff_clientdata.tfdata import checks, convert, definitions, serving
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.dataset_source import DatasetSource
from tff_clientdata.tfdata.gate import wrap
from tff_clientdata.tfdata.pooled import PoolReader, tagged_positions
from tff_clientdata.tfdata.specs import layout_of

_MIN_CLIENTS = 64  # Fewer are read sooner than a trace is made.
_INT = tf.TensorSpec([], tf.int64)


def scan(source: DatasetSource, positions: np.ndarray, wanted: Wanted) -> Iterator[Chunk] | None:
    """Does `Source.scan`, or returns `None` if the clients are better read one by one."""
    examples = _examples(source, positions)
    return None if examples is None else _chunks(source, positions, wanted, examples)


def sizes(source: DatasetSource, positions: np.ndarray) -> np.ndarray | None:
    """Does `Source.sizes`, or returns `None` if the clients are better read one by one."""

    def cardinality(position: tf.Tensor) -> Any:
        return tf.data.Dataset.from_tensors(source.graph_dataset(position).cardinality())

    # One pipeline asks every client for its length, and a second counts those that do not know it.
    distinct, places = np.unique(positions, return_inverse=True)
    if (known := _pool(cardinality, _INT, distinct)) is None:
        return None
    with contextlib.suppress(tf.errors.OpError):  # An eager read gives the clearer error.
        found = np.full(len(distinct), -1)
        if next(iter(known)) >= 0:  # After a filter none knows, and asking all would be wasted.
            found = np.concatenate([*checks.batches(known, 1 << 16).as_numpy_iterator()])
        unknown = np.flatnonzero(found < 0)
        if (examples := _examples(source, distinct[unknown])) is None:
            found[unknown] = DatasetSource.sizes(source, distinct[unknown])
            return found[places]
        found[unknown] = 0
        for owners in checks.batches(examples.map(_owner), 1 << 16).as_numpy_iterator():
            np.add.at(found, distinct.searchsorted(owners), 1)
        return found[places]
    return None


@unconverted
def _owner(position: tf.Tensor, _: Any) -> tf.Tensor:
    return position


def _examples(source: DatasetSource, positions: np.ndarray) -> ClientDataset | None:
    """Returns a dataset of the examples of some clients, each after its client's position."""

    def read(position: tf.Tensor) -> Any:
        dataset = source.graph_dataset(position)
        ends = tf.not_equal(dataset.cardinality(), tf.data.INFINITE_CARDINALITY)
        owner = tf.data.Dataset.from_tensors(checks.guarded(position, ends, position)).repeat()
        return tf.data.Dataset.zip((owner, dataset))

    are_distinct = len(np.unique(positions)) == len(positions)
    return _pool(read, (_INT, source.spec), positions) if are_distinct else None


def _pool(read: Callable[[tf.Tensor], Any], spec: Any, positions: np.ndarray) -> Any:
    """Returns the datasets that `read` traces, joined, or `None` if eager reads would differ."""
    if len(positions) < _MIN_CLIENTS or not tf.executing_eagerly():
        return None
    try:
        with serving.Pooling() as pooling:
            reader = PoolReader(read, layout_of(spec))
    except InputError:
        return None
    # After `set_seed`, each eager read takes the program's next seeds.
    graphs = [trial.definition for trial in pooling.trials]
    if definitions.global_seed() is not None and any(g.draws() or g.shuffles() for g in graphs):
        return None
    indices = tf.data.Dataset.from_tensor_slices(positions.astype(np.int64))
    return wrap(reader(tagged_positions(indices, 0, len(positions), False), tf.zeros([], tf.int64)))


def _chunks(
    source: DatasetSource, positions: np.ndarray, wanted: Wanted, examples: ClientDataset
) -> Iterator[Chunk]:
    def columns(batch: pa.RecordBatch) -> Columns:
        return Columns.of_batch(source.gatherer.features, batch, wanted)

    # `begun` counts the clients that earlier chunks covered. An empty client has no row to show it.
    element, order, begun = source.gatherer.as_bytes, positions.argsort(), 0
    ordered = positions[order]
    try:
        for owners, chunk in convert.to_chunks(examples, (store.Feature("int64"), element)):
            batch, clients = store.to_batch(element, chunk), order[ordered.searchsorted(owners)]
            if len(batch):
                first = min(begun, clients.item(0))
                yield Chunk(columns(batch), np.bincount(clients - first), first < begun)
                begun = clients.item(-1) + 1
    except tf.errors.OpError:
        rest = positions[max(begun - 1, 0) :]
        for _ in DatasetSource.scan(source, rest, wanted, source.gatherer):
            pass  # An eager read gives the clearer error.
        raise
    if begun < len(positions):
        yield Chunk(columns(batch[:0]), np.zeros(len(positions) - begun, np.int64))
