"""TensorFlow's eager iterator, with less to do at its start and for each element."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import iterator_ops
from tensorflow.python.data.util import structure
from tensorflow.python.framework.ops import colocate_with
from tensorflow.python.ops import gen_dataset_ops as ops
from tensorflow.python.ops import gen_optional_ops

from tff_clientdata.base import nested
from tff_clientdata.tfdata.specs import SpecLayout


class FastIterator(iterator_ops.OwnedIterator):
    """The iterator of a `FastDataset`."""

    def _create_iterator(self, dataset: Any) -> None:
        layout, variant = dataset.layout, dataset.finished_variant
        self._dataset, self._layout, self._element_spec = dataset, layout, dataset.element_spec
        self._flat_output_types, self._flat_output_shapes = layout.attributes.values()
        self._unflatten = _unflattener(layout)
        self._expected = iter(range(int(ops.dataset_cardinality(variant))))
        with colocate_with(variant):
            self._iterator_resource = ops.anonymous_iterator_v3(**layout.attributes)
            ops.make_iterator(variant, self._iterator_resource)

    def _next_internal(self) -> Any:
        if not tf.executing_eagerly():
            return super()._next_internal()
        attributes = self._layout.attributes
        return self._unflatten(ops.iterator_get_next(self._iterator_resource, **attributes))

    def __next__(self) -> Any:
        if next(self._expected, None) is not None or not tf.executing_eagerly():
            return super().__next__()
        # The end may be here. TensorFlow leaks 700 bytes with each error that it raises, which
        # then keep freed batches from being reused, so ask in the way that raises none.
        attributes = self._layout.attributes
        element = ops.iterator_get_next_as_optional(self._iterator_resource, **attributes)
        if not gen_optional_ops.optional_has_value(element)._numpy():
            raise StopIteration
        return self._unflatten(gen_optional_ops.optional_get_value(element, **attributes))


@functools.lru_cache(1024)
def _unflattener(layout: SpecLayout) -> Callable[[Sequence[Any]], Any]:
    """Returns a function that makes an element from a dataset's component tensors."""
    spec = layout.spec
    leaves = nested.leaves(spec)
    is_plain = all(issubclass(cls, tuple) and hasattr(cls, "_fields") for cls in layout.classes)
    if not is_plain or any(type(leaf) is not tf.TensorSpec for leaf in leaves):
        return functools.partial(structure.from_compatible_tensor_list, spec)
    pack = nested.packer(spec)
    order = sorted(range(len(leaves)), key=layout.component_order.__getitem__)
    return lambda tensors: pack(map(tensors.__getitem__, order))
