"""Making datasets in a TensorFlow 1 graph, which is where TFF traces, as they are made eagerly."""

import concurrent.futures
import contextlib
import itertools
import uuid
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.base.errors import InputError
from tff_clientdata.tfdata.serving import concrete

_TABLE_KEYS = (tf.string, tf.int64, tf.int32)
_TABLE_VALUES = (*_TABLE_KEYS, tf.float32, tf.float64, tf.bool)


def call(fn: Callable[..., Any], arguments: list[tf.Tensor], traces: list[Any]) -> Any:
    """Returns `fn(*arguments)`. In a TensorFlow 1 graph it is traced, and added to `traces`.

    There `tensor == x` is Python's `False`, so a user's filter would drop every example. A new
    thread traces outside of that graph.
    """
    if tf.compat.v1.executing_eagerly_outside_functions():
        return fn(*arguments)
    specs = [tf.TensorSpec([], argument.dtype) for argument in arguments]

    def self_contained(*own: tf.Tensor) -> Any:
        # TensorFlow makes a lookup table outside of any function, where the graph cannot reach it.
        function = concrete(fn, *specs)
        function.set_external_captures([_copy(value) for value in function.captured_inputs])
        return function(*own)

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        traces.append(traced := thread.submit(concrete, self_contained, *specs).result())
    return traced(*arguments)


def _copy(value: tf.Tensor) -> tf.Tensor:
    """Rebuilds a captured tensor, dataset or lookup table inside the function being traced."""
    if tf.is_symbolic_tensor(value):  # It is the graph's own.
        return value
    if value.dtype == tf.variant:  # A dataset.
        with tf.init_scope():
            graph = tf.raw_ops.DatasetToGraphV2(input_dataset=value, external_state_policy=2)
        return tf.raw_ops.DatasetFromGraph(graph_def=_copy(graph))
    if value.dtype != tf.resource:
        return tf.constant(value.numpy(), value.dtype)
    with tf.init_scope():
        keys, values = _table_dtypes(value)
        filled = tf.raw_ops.LookupTableSizeV2(table_handle=value).numpy()
        if filled:
            items = tf.raw_ops.LookupTableExportV2(table_handle=value, Tkeys=keys, Tvalues=values)
    table = tf.raw_ops.HashTableV2(key_dtype=keys, value_dtype=values, shared_name=uuid.uuid4().hex)
    if filled:  # Otherwise the function that made it fills it.
        tf.raw_ops.LookupTableImportV2(
            table_handle=table, keys=_copy(items.keys), values=_copy(items.values)
        )
    return table


def _table_dtypes(handle: tf.Tensor) -> tuple[tf.DType, tf.DType]:
    """A handle does not tell its dtypes, but a look-up with any others is refused."""
    for keys, values in itertools.product(_TABLE_KEYS, _TABLE_VALUES):
        with contextlib.suppress(tf.errors.InvalidArgumentError, tf.errors.NotFoundError):
            with contextlib.suppress(tf.errors.FailedPreconditionError):  # Not filled yet.
                tf.raw_ops.LookupTableFindV2(
                    table_handle=handle,
                    keys=tf.zeros([1], keys),
                    default_value=tf.zeros([], values),
                )
            return keys, values
    raise InputError(
        "The dataset function uses a tf.Variable or another resource that TFF's worker cannot "
        "reach. Use its value instead, or call save(path) and use the store."
    )
