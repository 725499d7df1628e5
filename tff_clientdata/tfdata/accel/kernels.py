"""Running dataset ops eagerly without building their kernels again.

TensorFlow after 2.14 wraps each eager dataset op in a function that it never caches, which costs
ten times the op. A function of our own, made once for an op with its attributes, is cached.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, execute

from tff_clientdata.tfdata.specs import SpecLayout

_USES_BEFORE_TRACING = 2
_INLINE = ("executor_type", "SINGLE_THREADED_EXECUTOR")  # Saves a hop to another thread.


class _Kernel:
    def __init__(self, op: Callable[..., tf.Tensor], layout: SpecLayout, **attributes: Any) -> None:
        self._build = functools.partial(op, **attributes, **layout.attributes)
        self._uses = 0
        self._function: Any = None

    def run(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        if self._function is None:
            self._uses += 1
            if self._uses <= _USES_BEFORE_TRACING:
                return self._build(*inputs)
            specs = [tf.TensorSpec(None, tensor.dtype) for tensor in inputs]
            function = tf.function(self._build_on_cpu, autograph=False)
            self._function = function.get_concrete_function(*specs)
        return execute.quick_execute(self._function.name, 1, inputs, _INLINE, context.context())[0]

    def _build_on_cpu(self, *inputs: tf.Tensor) -> tf.Tensor:
        with tf.device("/CPU:0"):
            return self._build(*inputs)


_kernel = functools.lru_cache(256)(_Kernel)


def run(op: Any, layout: SpecLayout, inputs: list[tf.Tensor], **attributes: Hashable) -> tf.Tensor:
    """Returns `op(*inputs, **attributes, output_types=..., output_shapes=...)`."""
    if tf.executing_eagerly():
        return _kernel(op, layout, **attributes).run(inputs)
    return op(*inputs, **attributes, **layout.attributes)
