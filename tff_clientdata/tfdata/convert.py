"""From stored runs of values to datasets, in or out of a graph, and from datasets to NumPy."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tff_clientdata.base import nested
from tff_clientdata.base.autograph import unconverted
from tff_clientdata.store import Feature, RaggedValue, SparseValue
from tff_clientdata.store.decode import ColumnReader, Run
from tff_clientdata.store.feature import Part
from tff_clientdata.store.values import objects
from tff_clientdata.tfdata import checks
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.gate import engine, wrap
from tff_clientdata.tfdata.specs import SpecLayout, layout_of

_CHUNK_BYTES = 16 << 20
_VARYING_EXAMPLES = 256  # In a chunk, where the size of an example is not known.


class PartsDecoder:
    """Makes examples from their stored parts. It is also the function that `map` traces.

    Attributes:
        is_direct: Whether the parts are the examples, so that no function is needed.
        sliced: The layout of a dataset of the parts.
    """

    def __init__(self, features: tuple[Feature, ...], layout: SpecLayout) -> None:
        self._features, self.layout = features, layout
        self.trace_key = features, layout
        self.is_direct = all(feature.is_fixed and feature.kind == "dense" for feature in features)
        self.parts = [part for feature in features for part in feature.parts]
        self.sliced = layout if self.is_direct else layout_of(tuple(map(_sliced_spec, self.parts)))

    def components(self, runs: Sequence[Run]) -> list[tf.Tensor]:
        """Returns the tensors whose rows are the elements of a dataset of `sliced`."""
        tensors = [_component(*pair) for pair in zip(self.parts, runs, strict=True)]
        return [tensors[i] for i in self.layout.component_order] if self.is_direct else tensors

    def decode(self, parts: ClientDataset) -> ClientDataset:
        """Returns the dataset of examples, given that of their parts."""
        return parts if self.is_direct else wrap(parts.map(self), self.layout)

    @unconverted
    def __call__(self, *parts: tf.Tensor) -> Any:
        values = iter(parts)
        examples = [_example(f, [next(values) for _ in f.parts]) for f in self._features]
        return nested.pack(self.layout.spec, examples)


decoder = functools.lru_cache(256)(PartsDecoder)


def _sliced_spec(part: Part) -> tf.TypeSpec:
    if part.is_list:
        return tf.RaggedTensorSpec((None, *part.inner), tf.as_dtype(part.dtype), 0)
    return tf.TensorSpec(part.inner, tf.as_dtype(part.dtype))


def _component(part: Part, run: Run) -> tf.Tensor:
    values = tf.convert_to_tensor(run.values, tf.as_dtype(part.dtype))
    if not part.is_list:
        return values
    return tf.raw_ops.RaggedTensorToVariant(
        rt_nested_splits=[run.offsets], rt_dense_values=values, batched_input=True
    )


def _example(feature: Feature, parts: list[tf.Tensor]) -> Any:
    values, *others = parts
    shape: Any = feature.shape
    if feature.kind == "image":
        # The op decodes PNG too. This method gives the same pixels as Pillow; the default does not.
        image = tf.io.decode_jpeg(values, channels=shape[2], dct_method="INTEGER_ACCURATE")
        return tf.ensure_shape(image, shape)
    if feature.kind == "sparse":
        dense_shape, indices = others
        indices = tf.reshape(indices, [tf.size(values), tf.size(dense_shape)])
        return tf.SparseTensor(indices, values, dense_shape)
    rank = feature.ragged_rank
    if len(others) > rank:
        values = tf.reshape(values, others.pop(0))
        values.set_shape([None, *shape[rank + 1 :]] if rank and shape else shape)
    if feature.kind == "dense":
        return values
    dtype = tf.as_dtype(feature.row_splits_dtype)
    splits = [tf.cast(tf.concat([[0], tf.cumsum(lengths)], 0), dtype) for lengths in others]
    # A dataset holds a ragged tensor, even of rank 0, in this form.
    return tf.raw_ops.RaggedTensorToVariant(
        rt_nested_splits=splits, rt_dense_values=values, batched_input=False
    )


def from_runs(
    features: tuple[Feature, ...], layout: SpecLayout, runs: Sequence[Run], count: float = math.inf
) -> ClientDataset:
    """Returns the dataset of `count` examples, given each part of each feature."""
    made = decoder(features, layout)
    return made.decode(engine().slices(made.components(runs), made.sliced, count))


def from_batch(features: tuple[Feature, ...], layout: SpecLayout, batch: pa.RecordBatch) -> Any:
    """Returns the dataset of the examples in a batch of the store's layout."""
    readers = map(ColumnReader.of_column, features, batch.columns)
    runs = [run for reader in readers for run in reader.runs(0, len(batch))]
    return from_runs(features, layout, runs, len(batch))


def to_chunks(dataset: Any, element: Any) -> Iterator[Any]:
    """Yields a dataset's examples in their NumPy form, in one or more chunks of bounded size."""
    checks.finite_cardinality(dataset)
    features = nested.leaves(element)
    chunks: Iterator[Any]
    if all(feature.is_fixed for feature in features):
        size = sum(math.prod(f.shape) * max(f.numpy_dtype.itemsize, 8) for f in features)
        batches = checks.batches(dataset, max(1, min(_CHUNK_BYTES // max(size, 1), 4096)))
        chunks = (nested.map_leaves(lambda _, t: t.numpy(), element, batch) for batch in batches)
    elif all(f.is_fixed or _is_list(f) for f in features):
        batches = wrap(dataset).ragged_batch(_VARYING_EXAMPLES)
        chunks = (nested.map_leaves(lambda _, t: _rows(t), element, batch) for batch in batches)
    else:
        chunks = _chunks_of_examples(dataset, element)
    found = False
    for chunk in chunks:
        found = True
        yield chunk
    if not found:
        yield nested.map_leaves(lambda feature: _stack(feature, []), element)


def _is_list(feature: Feature) -> bool:
    """Tells whether a dense feature varies in its first dimension alone."""
    shape = feature.shape or ()
    return feature.kind == "dense" and shape[:1] == (None,) and all(shape[1:])


def _rows(batch: Any) -> np.ndarray:
    if not isinstance(batch, tf.RaggedTensor):
        return batch.numpy()
    values, splits = batch.values.numpy(), batch.row_splits.numpy().tolist()
    return objects([values[start:stop] for start, stop in itertools.pairwise(splits)])


def _chunks_of_examples(dataset: Any, element: Any) -> Iterator[Any]:
    examples = (nested.map_leaves(_to_numpy, element, example) for example in wrap(dataset))
    while held := list(itertools.islice(examples, _VARYING_EXAMPLES)):
        yield nested.map_leaves(lambda feature, *values: _stack(feature, values), element, *held)


def _to_numpy(feature: Feature, value: Any) -> Any:
    def array(tensor: tf.Tensor) -> np.ndarray:
        return np.asarray(tensor.numpy(), feature.numpy_dtype)

    if feature.kind == "sparse":
        return SparseValue(value.indices.numpy(), array(value.values), value.dense_shape.numpy())
    if feature.ragged_rank:
        lengths = (np.diff(splits.numpy()).astype(np.int64) for splits in value.nested_row_splits)
        return RaggedValue(array(value.flat_values), tuple(lengths))
    return array(value)


def _stack(feature: Feature, values: Sequence[Any]) -> np.ndarray:
    if not feature.is_fixed:
        return objects(values)
    shape: Any = feature.shape
    return np.stack(values) if values else np.empty((0, *shape), feature.numpy_dtype)
