"""A `tf.data.Dataset` that costs little to make and to start, with the results of a plain one.

Its steps reuse their functions' traces. Iterating a small, cheap pipeline skips tf.data's graph
rewrites and autotuning, which cost more than the whole read. The options that do so are added
last, so that a larger pipeline made from it is tuned as usual.
"""

import functools
import math
import sys
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import debug_mode
from tensorflow.python.data.util import nest
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops as ops

from tff_clientdata.tfdata.accel import kernels, traces
from tff_clientdata.tfdata.accel.iterator import FastIterator
from tff_clientdata.tfdata.accel.traits import Traits, is_narrow, traits_of
from tff_clientdata.tfdata.dataset import ClientDataset, shuffle_seeds
from tff_clientdata.tfdata.engine import unoptimised
from tff_clientdata.tfdata.specs import SpecLayout, layout_of

# A pipeline that handles more examples than this gains from tf.data's rewrites and threads,
# unless they are so narrow that watching each one costs more than handling it.
_SMALL = 4096
_MAX_BUFFER = 1 << 30
_INTO_A_FUNCTION = tf.data.DatasetSpec._to_components.__code__
_BOOL = layout_of(tf.TensorSpec([], tf.bool))
_DETERMINISTIC = {None: "default", True: "true", False: "false"}
_NO_OPTIONS = tf.data.Options()
_NO_OPTIONS._set_mutable(False)
_UNTUNED = unoptimised()._to_proto().SerializeToString()


class FastDataset(ClientDataset):
    """The accelerator's dataset.

    Attributes:
        traits: What decides how its iterator is made.
    """

    _inside_step: Any = None
    """While TensorFlow adds a step that maps a function of its own, that step and its arguments."""
    _shuffle: tuple[list[tf.Tensor], dict[str, Any]] | None = None
    """If this is a shuffle, the inputs and the attributes of its op."""

    def __init__(
        self,
        variant: tf.Tensor,
        layout: SpecLayout,
        traits: Traits,
        source: Any = None,
        trace: Any = None,
    ) -> None:
        # The base class's constructor, without its costly merge of options.
        self._variant_tensor_attr = variant
        self._graph_attr = tf.compat.v1.get_default_graph()
        self._options_attr = _NO_OPTIONS if source is None else source._options_attr
        self.layout, self.traits = layout, traits
        self._source, self._trace = source, trace

    @classmethod
    def of_variant(
        cls, variant: tf.Tensor, layout: SpecLayout, source: Any = None, work: float | None = None
    ) -> "FastDataset":
        if work is not None:
            return cls(variant, layout, Traits(work), source)
        return cls(variant, layout, Traits() if source is None else traits_of(source), source)

    def _inputs(self) -> list[Any]:
        return [] if self._source is None else [self._source]

    def _functions(self) -> list[Any]:
        return [self._trace] if self._trace else []

    @functools.cached_property
    def element_spec(self) -> Any:
        return self.layout.spec

    @functools.cached_property
    def finished_variant(self) -> tf.Tensor:
        """The dataset as it is best read, when no step will be added."""
        variant = self._variant_tensor_attr
        if self.traits.work > (sys.maxsize if self.traits.is_narrow else _SMALL):
            return variant
        return kernels.run(ops.options_dataset, self.layout, [variant], serialized_options=_UNTUNED)

    @property
    def _variant_tensor(self) -> tf.Tensor:
        # TensorFlow reads this both to add a step and to pass the dataset to a `tf.function`, and
        # only the caller tells which.
        if sys._getframe(1).f_code is _INTO_A_FUNCTION and tf.executing_eagerly():
            return self.finished_variant
        return self._variant_tensor_attr

    def _new_iterator(self) -> Any:
        if not tf.executing_eagerly() or debug_mode.DEBUG_MODE or context.is_async():
            return super()._new_iterator()
        return FastIterator(self)

    def _run_step(self, step: str, /, *args: Any, **kwargs: Any) -> Any:
        if step in ("unbatch", "ragged_batch") and self._inside_step is None:
            marked = FastDataset(self._variant_tensor_attr, self.layout, self.traits, self)
            marked._inside_step = step, args, kwargs
            return marked._run_step(step, *args, **kwargs)
        fast = None if debug_mode.DEBUG_MODE else getattr(self, f"_fast_{step}", None)
        result = fast(*args, **kwargs) if fast else None
        return super()._run_step(step, *args, **kwargs) if result is None else result

    # Each of these adds the step that it is named after, or returns `None` to leave unusual
    # arguments to TensorFlow.

    def _fast_map(
        self, map_func: Any, num_parallel_calls: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        parallel = num_parallel_calls is not None
        if args or kwargs.keys() - ({"deterministic"} if parallel else set()):
            return None
        trace = traces.trace(map_func, "Dataset.map()", self.layout, self._inside_step)
        inputs, attributes = [], dict[str, Any](preserve_cardinality=True)
        if parallel:
            inputs = [_int64(num_parallel_calls)]
            attributes["deterministic"] = _DETERMINISTIC[kwargs.get("deterministic")]
        else:
            attributes["use_inter_op_parallelism"] = not trace.runs_inline
        op = ops.parallel_map_dataset_v2 if parallel else ops.map_dataset
        return self._through(trace, op, trace.layout, *inputs, **attributes)

    def _fast_filter(self, predicate: Any, name: str | None = None) -> Any:
        trace = None if name else traces.trace(predicate, "Dataset.filter()", self.layout)
        if trace is None or trace.layout is not _BOOL:
            return None
        return self._through(trace, ops.filter_dataset, self.layout)

    def _fast_flat_map(self, map_func: Any, name: str | None = None) -> Any:
        trace = None if name else traces.trace(map_func, "Dataset.flat_map()", self.layout)
        if trace is None or not isinstance(inner := trace.layout.spec, tf.data.DatasetSpec):
            return None
        result = self._through(trace, ops.flat_map_dataset, layout_of(inner.element_spec))
        result.traits = Traits()  # Nothing is known of the datasets that the function returns.
        return result

    def _fast_batch(
        self, batch_size: Any, drop_remainder: Any = False, *args: Any, **kwargs: Any
    ) -> Any:
        if args or kwargs or type(batch_size) is not int or type(drop_remainder) is not bool:
            return None
        layout = _batched(self.layout, batch_size if drop_remainder else None)
        inputs = _int64(batch_size), tf.convert_to_tensor(drop_remainder)
        variant = kernels.run(ops.batch_dataset_v2, layout, [self._variant_tensor_attr, *inputs])
        return FastDataset(variant, layout, self.traits._replace(ends_in_shuffle=False), self)

    def _fast_take(self, count: Any, name: str | None = None) -> Any:
        if name:
            return None
        inputs = [self._variant_tensor_attr, _int64(count)]
        variant = kernels.run(ops.take_dataset, self.layout, inputs)
        return FastDataset(variant, self.layout, self.traits, self)

    def _fast_shuffle(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: Any = True,
        name: Any = None,
    ) -> Any:
        is_usual = type(buffer_size) is int and buffer_size <= _MAX_BUFFER and name is None
        if not is_usual or type(reshuffle_each_iteration) is not bool or not tf.executing_eagerly():
            return None
        seeds = list(map(_int64, shuffle_seeds(seed)))
        generator, deleter = ops.anonymous_seed_generator(*seeds, reshuffle_each_iteration)
        inputs = [self._variant_tensor_attr, _int64(buffer_size), *seeds, generator]
        attributes = {"reshuffle_each_iteration": reshuffle_each_iteration}
        variant = kernels.run(ops.shuffle_dataset_v3, self.layout, inputs, **attributes)
        result = FastDataset(variant, self.layout, self.traits._replace(ends_in_shuffle=True), self)
        result._shuffle = inputs, attributes
        return result.keeping(deleter)

    def _fast_repeat(self, count: Any = None, name: Any = None) -> Any:
        """Does the two rewrites of tf.data's that affect a shuffle's order."""
        if type(count) is not int or name is not None or not tf.executing_eagerly():
            return None
        if count == 1:
            return self
        if count < 1 or not self._shuffle:
            return None
        (*inputs, generator), attributes = self._shuffle
        inputs += [_int64(count), generator]
        variant = kernels.run(ops.shuffle_and_repeat_dataset_v2, self.layout, inputs, **attributes)
        traits = self.traits._replace(work=self.traits.work * count)
        return FastDataset(variant, self.layout, traits, self)

    def _through(
        self, trace: traces.Trace, op: Any, layout: SpecLayout, *inputs: Any, **attributes: Any
    ) -> "FastDataset":
        """Adds the step of an op that calls a traced function."""
        op, attributes["fn"] = _calling(op), trace.function
        if trace.is_reused and not trace.function.captured_inputs:
            variant = kernels.run(op, layout, [self._variant_tensor_attr, *inputs], **attributes)
        else:
            variant = op(self._variant_tensor_attr, *inputs, **attributes, **layout.attributes)
        traits = self.traits if trace.is_cheap else self.traits._replace(work=math.inf)
        traits = traits._replace(is_narrow=traits.is_narrow and is_narrow(layout))
        return FastDataset(variant, layout, traits, self, trace)


@functools.lru_cache(1024)
def _batched(layout: SpecLayout, size: int | None) -> SpecLayout:
    return layout_of(nest.map_structure(lambda leaf: leaf._batch(size), layout.spec))


def _int64(value: Any) -> tf.Tensor:
    if type(value) is int and tf.executing_eagerly():
        return _eager_int64(value)
    return tf.convert_to_tensor(value, tf.int64)


@functools.lru_cache(64)
def _eager_int64(value: int) -> tf.Tensor:
    with tf.device("/CPU:0"):
        return tf.constant(value, tf.int64)


@functools.cache
def _calling(op: Any) -> Any:
    """Adapts an op that calls a function to `kernels.run`, which takes that as the keyword `fn`."""
    return lambda source, *inputs, fn, **rest: op(source, fn.captured_inputs, *inputs, fn, **rest)
