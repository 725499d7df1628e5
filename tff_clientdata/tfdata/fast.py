"""A `tf.data.Dataset` that costs little to make and to start, with the results of a plain one.

Its `map` and `filter` reuse traces. Iterating a small, cheap pipeline skips tf.data's graph
rewrites and autotuning, which cost more than the whole read. The options that do so are added
last, so that a larger pipeline made from it is tuned as usual.
"""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import debug_mode
from tensorflow.python.data.util import random_seed
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops as ops

from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.errors import InputError
from tff_clientdata.tfdata import kernels, traces
from tff_clientdata.tfdata.iterator import Iterator
from tff_clientdata.tfdata.specs import Layout, layout_of
from tff_clientdata.tfdata.traits import Traits, traits_of

# A pipeline that handles more examples than this gains from tf.data's rewrites and threads,
# unless they are so narrow that watching each one costs more than handling it.
_SMALL = 4096
_MAX_BUFFER = 1 << 30
_INTO_A_FUNCTION = tf.data.DatasetSpec._to_components.__code__
_BOOL = layout_of(tf.TensorSpec([], tf.bool))
_NO_OPTIONS = tf.data.Options()
_NO_OPTIONS._set_mutable(False)


def _untuned_options() -> bytes:
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return options._to_proto().SerializeToString()


_UNTUNED = _untuned_options()


class FastDataset(tf.data.Dataset):
    """See the module. Get one from `wrap`.

    Attributes:
        layout: That of its elements.
        traits: What decides how its iterator is made.
    """

    _shuffle: tuple[list[tf.Tensor], bool] | None = None
    """If this is a shuffle, the inputs of its op and whether it reshuffles."""

    def __init__(
        self,
        variant: tf.Tensor,
        layout: Layout,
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
        return kernels.run(ops.options_dataset, self.layout, [variant], _UNTUNED)

    @property
    def _variant_tensor(self) -> tf.Tensor:
        # TensorFlow reads this both to add a step and to pass the dataset to a `tf.function`, and
        # only the caller tells which.
        if sys._getframe(1).f_code is _INTO_A_FUNCTION and tf.executing_eagerly():
            return self.finished_variant
        return self._variant_tensor_attr

    def __iter__(self) -> Any:
        if not tf.executing_eagerly() or debug_mode.DEBUG_MODE or context.is_async():
            return super().__iter__()
        return Iterator(self)

    def map(self, map_func: Any, num_parallel_calls: Any = None, *args: Any, **kwargs: Any) -> Any:
        """See `tf.data.Dataset.map`."""
        parallel = num_parallel_calls is not None
        allowed = {"deterministic"} if parallel else set()
        if args or kwargs.keys() - allowed or debug_mode.DEBUG_MODE:
            return wrap(super().map(map_func, num_parallel_calls, *args, **kwargs))
        trace = traces.trace(map_func, "Dataset.map()", self.layout)
        if not parallel:
            return self._through(trace, _map, trace.layout, (), not trace.runs_inline)
        ordered = {None: "default", True: "true", False: "false"}[kwargs.get("deterministic")]
        return self._through(
            trace, _parallel_map, trace.layout, [_int64(num_parallel_calls)], ordered
        )

    def filter(self, predicate: Any, name: str | None = None) -> Any:
        """See `tf.data.Dataset.filter`."""
        if name is None and not debug_mode.DEBUG_MODE:
            trace = traces.trace(predicate, "Dataset.filter()", self.layout)
            if trace.layout is _BOOL:
                return self._through(trace, _filter, self.layout)
        return wrap(super().filter(predicate, name))

    def batch(self, batch_size: Any, drop_remainder: Any = False, *args: Any, **kwargs: Any) -> Any:
        """See `tf.data.Dataset.batch`."""
        if args or kwargs or type(batch_size) is not int or type(drop_remainder) is not bool:
            return wrap(super().batch(batch_size, drop_remainder, *args, **kwargs))
        layout = self.layout.batched(batch_size if drop_remainder else None)
        variant = kernels.run(
            ops.batch_dataset_v2,
            layout,
            [self._variant_tensor_attr, _int64(batch_size), tf.convert_to_tensor(drop_remainder)],
        )
        return FastDataset(variant, layout, self.traits._replace(ends_in_shuffle=False), self)

    def shuffle(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: Any = True,
        name: Any = None,
    ) -> Any:
        """See `tf.data.Dataset.shuffle`."""
        if getattr(self._graph_attr, "_reads_datasets_once", False):
            # The first version of the op gives the same first pass, and can be checkpointed.
            inputs = [self._variant_tensor_attr, _int64(buffer_size), *random_seed.get_seed(seed)]
            variant = ops.shuffle_dataset(
                *inputs, reshuffle_each_iteration=reshuffle_each_iteration, **self.layout.attributes
            )
            return FastDataset(variant, self.layout, self.traits, self)
        is_usual = type(buffer_size) is int and buffer_size <= _MAX_BUFFER and name is None
        if not is_usual or type(reshuffle_each_iteration) is not bool or not tf.executing_eagerly():
            return wrap(
                super().shuffle(buffer_size, seed, reshuffle_each_iteration, name), self.layout
            )
        seeds = random_seed.get_seed(seed)
        generator, deleter = ops.anonymous_seed_generator(*seeds, reshuffle_each_iteration)
        inputs = [self._variant_tensor_attr, _int64(buffer_size), *seeds, generator]
        variant = kernels.run(_shuffle, self.layout, inputs, reshuffle_each_iteration)
        result = FastDataset(variant, self.layout, self.traits._replace(ends_in_shuffle=True), self)
        result._shuffle, result._generator_deleter = (inputs, reshuffle_each_iteration), deleter
        return result

    def repeat(self, count: Any = None, name: Any = None) -> Any:
        """See `tf.data.Dataset.repeat`. It does the two rewrites that affect a shuffle's order."""
        if type(count) is int and name is None and tf.executing_eagerly():
            if count == 1:
                return self
            if count > 1 and self._shuffle:
                (*inputs, generator), reshuffles = self._shuffle
                inputs += [_int64(count), generator]
                variant = kernels.run(_shuffle_and_repeat, self.layout, inputs, reshuffles)
                traits = self.traits._replace(work=self.traits.work * count)
                return FastDataset(variant, self.layout, traits, self)
        return wrap(super().repeat(count, name), self.layout)

    def _through(
        self, trace: traces.Trace, op: Any, layout: Layout, inputs: Any = (), *attributes: Any
    ) -> "FastDataset":
        inputs = [self._variant_tensor_attr, *inputs]
        if trace.is_reused and not trace.function.captured_inputs:
            variant = kernels.run(op, layout, inputs, trace.function, *attributes)
        else:
            variant = op(*inputs, trace.function, *attributes, **layout.attributes)
        traits = self.traits if trace.is_cheap else self.traits._replace(work=math.inf)
        traits = traits._replace(is_narrow=traits.is_narrow and layout.is_narrow)
        return FastDataset(variant, layout, traits, self, trace)

    def shard(self, *args: Any, **kwargs: Any) -> Any:
        """See `tf.data.Dataset.shard`."""
        self._check_is_shared()
        return wrap(super().shard(*args, **kwargs), self.layout)

    def with_options(self, options: tf.data.Options, name: str | None = None) -> Any:
        """See `tf.data.Dataset.with_options`."""
        if (
            options.experimental_distribute.auto_shard_policy
            == tf.data.experimental.AutoShardPolicy.DATA
        ):
            self._check_is_shared()
        return wrap(super().with_options(options, name), self.layout)

    def _check_is_shared(self) -> None:
        if self.traits.is_local:
            raise InputError(
                "This pooled dataset has another order in each process, so shards of it would lose "
                "and repeat examples. Give create_tf_dataset_from_all_clients, and any shuffle in "
                "preprocess, a seed; or pass it num_shards= and shard_index=."
            )


def _int64(value: Any) -> tf.Tensor:
    return tf.convert_to_tensor(value, tf.int64)


# These take their inputs and then their attributes, as `kernels.run` gives them.


def _map(source: tf.Tensor, fn: Any, threads: bool, **layout: Any) -> tf.Tensor:
    return ops.map_dataset(
        source,
        fn.captured_inputs,
        fn,
        use_inter_op_parallelism=threads,
        preserve_cardinality=True,
        **layout,
    )


def _parallel_map(source: tf.Tensor, calls: tf.Tensor, fn: Any, ordered: str, **layout: Any) -> Any:
    return ops.parallel_map_dataset_v2(
        source,
        fn.captured_inputs,
        calls,
        fn,
        deterministic=ordered,
        preserve_cardinality=True,
        **layout,
    )


def _filter(source: tf.Tensor, fn: Any, **layout: Any) -> tf.Tensor:
    return ops.filter_dataset(source, fn.captured_inputs, fn, **layout)


def _shuffle(*inputs: Any, **layout: Any) -> tf.Tensor:
    return ops.shuffle_dataset_v3(*inputs[:-1], reshuffle_each_iteration=inputs[-1], **layout)


def _shuffle_and_repeat(*inputs: Any, **layout: Any) -> tf.Tensor:
    return ops.shuffle_and_repeat_dataset_v2(
        *inputs[:-1], reshuffle_each_iteration=inputs[-1], **layout
    )


def _slices(*components: tf.Tensor, output_types: Any, output_shapes: Any) -> tf.Tensor:
    return ops.tensor_slice_dataset(components, output_shapes)


def _staying_fast(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def fast_method(self: FastDataset, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if not isinstance(result, tf.data.Dataset):
            return result
        return wrap(result, self.layout if result.element_spec is self.element_spec else None)

    return fast_method


for _name in """apply bucket_by_sequence_length cache concatenate enumerate flat_map
    group_by_window ignore_errors interleave padded_batch prefetch ragged_batch rebatch scan skip
    sparse_batch take take_while unbatch unique window""".split():  # noqa: SIM905
    setattr(FastDataset, _name, _staying_fast(getattr(tf.data.Dataset, _name)))
for _method in filter(inspect.isfunction, vars(FastDataset).values()):
    unconverted(_method)


def wrap(dataset: Any, layout: Layout | None = None, work: float | None = None) -> FastDataset:
    """Returns the same dataset as a `FastDataset`.

    Args:
        dataset: Any dataset.
        layout: To declare instead of the dataset's own, which must fit it.
        work: How many examples its source holds, where its ops do not tell.
    """
    if type(dataset) is FastDataset and layout in (None, dataset.layout):
        return dataset
    layout = layout or layout_of(dataset.element_spec)
    return FastDataset(dataset._variant_tensor, layout, traits_of(dataset, work), dataset)


def from_components(components: Sequence[Any], layout: Layout, count: float) -> FastDataset:
    """Returns `from_tensor_slices` of a dataset's component tensors, which have `count` rows."""
    traits = Traits(count, is_narrow=layout.is_narrow)
    return FastDataset(kernels.run(_slices, layout, list(components)), layout, traits)
