"""TensorFlow's eager iterator, with less to do at its start and for each element."""

from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops
from tensorflow.python.framework.ops import colocate_with
from tensorflow.python.ops import gen_dataset_ops as ops
from tensorflow.python.ops import gen_optional_ops

OTHER_POOL = "This iterator was restored from a checkpoint of other data or another seed."


class Iterator(iterator_ops.OwnedIterator):
    """The iterator of a `FastDataset`."""

    def _create_iterator(self, dataset: Any) -> None:
        layout, variant = dataset.layout, dataset.finished_variant
        self._dataset, self._layout, self._element_spec = dataset, layout, dataset.element_spec
        self._flat_output_types, self._flat_output_shapes = layout.attributes.values()
        self._pool = dataset.traits.pool
        self._expected = int(ops.dataset_cardinality(variant))
        with colocate_with(variant):
            self._iterator_resource = ops.anonymous_iterator_v3(**layout.attributes)
            ops.make_iterator(variant, self._iterator_resource)

    def _next_internal(self) -> Any:
        if not tf.executing_eagerly():
            return super()._next_internal()
        layout = self._layout
        return layout.unflatten(ops.iterator_get_next(self._iterator_resource, **layout.attributes))

    def __next__(self) -> Any:
        self._expected -= 1
        if self._expected >= 0 or not tf.executing_eagerly():
            return super().__next__()
        # The end may be here. TensorFlow leaks 700 bytes with each error that it raises, which
        # then keep freed batches from being reused, so ask in the way that raises none.
        attributes = self._layout.attributes
        element = ops.iterator_get_next_as_optional(self._iterator_resource, **attributes)
        if not gen_optional_ops.optional_has_value(element)._numpy():
            raise StopIteration
        return self._layout.unflatten(gen_optional_ops.optional_get_value(element, **attributes))

    # The pooled dataset checks its tag too, but not once a prefetch has read it to the end.

    def _serialize_to_tensors(self) -> dict[str, Any]:
        tensors = super()._serialize_to_tensors()
        if self._pool is not None:
            tensors["_POOL"] = tf.constant(self._pool, tf.int64)
        return tensors

    def _restore_from_tensors(self, restored_tensors: dict[str, Any]) -> Any:
        if self._pool is not None:
            same = tf.equal(restored_tensors["_POOL"], tf.constant(self._pool, tf.int64))
            tf.raw_ops.Assert(condition=same, data=[OTHER_POOL])
        return super()._restore_from_tensors(restored_tensors)
