"""A `tf.data.Dataset` that costs little to make and to start, with the results of a plain one.

Its `map` and `filter` reuse traces. Iterating a small, cheap pipeline skips tf.data's graph
rewrites and autotuning, which cost more than the whole read. The dataset itself carries no
options, so that a larger pipeline made from it is tuned as usual.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import debug_mode, iterator_ops
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops as ops

from tff_clientdata.clientdata.tfdata import lean, traces
from tff_clientdata.clientdata.tfdata.specs import Layout, layout_of

# A pipeline that handles more examples than this gains from tf.data's threads.
_SMALL = 4096
_BOOL = layout_of(tf.TensorSpec([], tf.bool))
_NO_OPTIONS = tf.data.Options()
_NO_OPTIONS._set_mutable(False)


def _untuned_options(**kept: bool) -> bytes:
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    for name, value in kept.items():
        setattr(options.experimental_optimization, name, value)
    return options._to_proto().SerializeToString()


_UNTUNED = _untuned_options()


class FastDataset(tf.data.Dataset):
    """See the module. Get one from `wrap`.

    Attributes:
        layout: That of its elements.
        work: About how many examples one pass handles; infinite if unknown, or if each is costly.
    """

    def __init__(
        self,
        variant: tf.Tensor,
        layout: Layout,
        work: float,
        source: Any = None,
        trace: traces.Trace | None = None,
    ) -> None:
        # The base class's constructor, without its costly merge of options.
        self._variant_tensor_attr = variant
        self._graph_attr = tf.compat.v1.get_default_graph()
        self._options_attr = _NO_OPTIONS if source is None else source._options_attr
        self.layout, self.work = layout, work
        self._source, self._trace = source, trace

    def _inputs(self) -> list[Any]:
        return [] if self._source is None else [self._source]

    def _functions(self) -> list[Any]:
        return [self._trace] if self._trace else []

    @functools.cached_property
    def element_spec(self) -> Any:
        return self.layout.spec

    def __iter__(self) -> Any:
        if not tf.executing_eagerly() or debug_mode.DEBUG_MODE or context.is_async():
            return super().__iter__()
        return _Iterator(self)

    def map(self, map_func: Any, num_parallel_calls: Any = None, *args: Any, **kwargs: Any) -> Any:
        """See `tf.data.Dataset.map`."""
        parallel = num_parallel_calls is not None
        allowed = {"deterministic"} if parallel else set()
        if args or kwargs.keys() - allowed or debug_mode.DEBUG_MODE:
            return wrap(super().map(map_func, num_parallel_calls, *args, **kwargs))
        trace = traces.trace(map_func, "Dataset.map()", self.layout)
        inputs = [self._variant_tensor, trace.function.captured_inputs]
        attributes = {"f": trace.function, "preserve_cardinality": True, **trace.layout.attributes}
        if parallel:
            ordered = {None: "default", True: "true", False: "false"}[kwargs.get("deterministic")]
            calls = tf.convert_to_tensor(num_parallel_calls, tf.int64)
            variant = ops.parallel_map_dataset_v2(
                *inputs, calls, deterministic=ordered, **attributes
            )
        else:
            variant = ops.map_dataset(*inputs, **attributes)
        return self._through(trace, variant, trace.layout)

    def filter(self, predicate: Any, name: str | None = None) -> Any:
        """See `tf.data.Dataset.filter`."""
        if name is None and not debug_mode.DEBUG_MODE:
            trace = traces.trace(predicate, "Dataset.filter()", self.layout)
            if trace.layout is _BOOL:
                captured, attributes = trace.function.captured_inputs, self.layout.attributes
                variant = ops.filter_dataset(
                    self._variant_tensor, captured, trace.function, **attributes
                )
                return self._through(trace, variant, self.layout)
        return wrap(super().filter(predicate, name))

    def batch(self, batch_size: Any, drop_remainder: Any = False, *args: Any, **kwargs: Any) -> Any:
        """See `tf.data.Dataset.batch`."""
        if args or kwargs or type(batch_size) is not int or type(drop_remainder) is not bool:
            return wrap(super().batch(batch_size, drop_remainder, *args, **kwargs))
        layout = self.layout.batched(batch_size if drop_remainder else None)
        variant = ops.batch_dataset_v2(
            self._variant_tensor, batch_size, drop_remainder, **layout.attributes
        )
        return FastDataset(variant, layout, self.work, self)

    def _through(self, trace: traces.Trace, variant: tf.Tensor, layout: Layout) -> "FastDataset":
        return FastDataset(variant, layout, self.work if trace.is_cheap else math.inf, self, trace)


def _staying_fast(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def fast_method(self: FastDataset, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if not isinstance(result, tf.data.Dataset):
            return result
        return wrap(result, self.layout if result.element_spec is self.element_spec else None)

    return fast_method


for _name in """apply bucket_by_sequence_length cache concatenate enumerate flat_map
    group_by_window ignore_errors interleave padded_batch prefetch ragged_batch rebatch repeat scan
    shard shuffle skip sparse_batch take take_while unbatch unique window
    with_options""".split():  # noqa: SIM905
    setattr(FastDataset, _name, _staying_fast(getattr(tf.data.Dataset, _name)))


class _Iterator(iterator_ops.OwnedIterator):
    """TensorFlow's eager iterator, with less Python for the start and for each element."""

    def _create_iterator(self, dataset: FastDataset) -> None:
        layout, variant = dataset.layout, dataset._variant_tensor
        self._dataset, self._layout, self._element_spec = dataset, layout, dataset.element_spec
        self._flat_output_types, self._flat_output_shapes = layout.attributes.values()
        with tf.compat.v1.colocate_with(variant):
            if dataset.work <= _SMALL:
                variant = ops.options_dataset(variant, _UNTUNED, **layout.attributes)
            self._iterator_resource = ops.anonymous_iterator_v3(**layout.attributes)
            ops.make_iterator(variant, self._iterator_resource)

    def _next_internal(self) -> Any:
        if not tf.executing_eagerly():
            return super()._next_internal()
        layout = self._layout
        return layout.unflatten(ops.iterator_get_next(self._iterator_resource, **layout.attributes))


def wrap(dataset: Any, layout: Layout | None = None, work: float | None = None) -> FastDataset:
    """Returns the same dataset as a `FastDataset`.

    Args:
        dataset: Any dataset.
        layout: To declare instead of the dataset's own, which must fit it.
        work: How many examples it holds, where the caller knows better than a look at its ops.
    """
    if type(dataset) is FastDataset and layout in (None, dataset.layout) and work is None:
        return dataset
    layout = layout or layout_of(dataset.element_spec)
    return FastDataset(dataset._variant_tensor, layout, _work(dataset, work), dataset)


def _work(dataset: Any, source_work: float | None = None) -> float:
    if type(dataset) is FastDataset and source_work is None:
        return dataset.work
    name = type(dataset).__name__
    if not tf.executing_eagerly() or name == "_OptionsDataset":
        return math.inf
    if not all(lean.is_cheap(wrapper.function) for wrapper in dataset._functions()):
        return math.inf
    inputs = dataset._inputs()
    if inputs:
        work = sum(_work(source, source_work) for source in inputs)
        count = int(dataset._count) if name == "_RepeatDataset" else 1
    else:
        work, count = 1, int(dataset.cardinality()) if source_work is None else source_work
    return work * count if count > 0 else 0 if count == 0 else math.inf


def from_components(components: Sequence[Any], layout: Layout, count: float) -> FastDataset:
    """Returns `from_tensor_slices` of a dataset's component tensors, which have `count` rows."""
    shapes = layout.attributes["output_shapes"]
    return FastDataset(ops.tensor_slice_dataset(components, shapes), layout, count)
