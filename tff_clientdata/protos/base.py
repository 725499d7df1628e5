"""What every decoder shares: how it is called, and how it refuses a record."""

from __future__ import annotations

import abc
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf


class Decoder(abc.ABC):
    """A picklable function from serialized records to an `OrderedDict` of tensors.

    Pass it to `ClientData.preprocess` or `Dataset.map`, or call it on records.
    """

    @property
    def trace_key(self) -> Hashable:
        """A value that is equal for decoders that trace to the same graph."""
        return type(self), tuple(vars(self).values())

    @unconverted
    def __call__(self, serialized: Any) -> Any:
        """Decodes one record, a batch, or each element of a dataset, keeping their order.

        Args:
            serialized: A scalar string, a vector of strings, or a `tf.data.Dataset` of either.

        Returns:
            An `OrderedDict` of tensors, or a dataset of them. For a vector, each tensor has a
            leading batch dimension, and one whose shape can vary is a `tf.RaggedTensor`.

        Raises:
            InputError: If `serialized` is anything else.
        """
        if isinstance(serialized, tf.data.Dataset):
            _check_records(serialized.element_spec)
            return serialized.map(self)
        try:
            records = tf.convert_to_tensor(serialized, dtype_hint=tf.string)
        except (TypeError, ValueError) as error:
            raise _not_records(type(serialized).__name__) from error
        _check_records(tf.TensorSpec(records.shape, records.dtype))
        return self._decode(records)

    @abc.abstractmethod
    def _decode(self, records: tf.Tensor) -> OrderedDict[str, Any]:
        """Decodes a string tensor whose rank is known to be 0 or 1."""


def checked(value: tf.Tensor, valid: tf.Tensor, *message: Any) -> tf.Tensor:
    """Returns `value`, which raises `message` when computed unless all of `valid` is true."""
    # `tf.debugging.Assert` adds a conditional, whose functions every new iterator instantiates.
    check = tf.raw_ops.Assert(condition=tf.reduce_all(valid), data=list(message))
    with tf.control_dependencies([check]):
        return tf.identity(value)


def _check_records(spec: Any) -> None:
    if not (
        isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string and spec.shape.rank in (0, 1)
    ):
        raise _not_records(spec)


def _not_records(received: Any) -> InputError:
    return InputError(
        f"A decoder takes serialized records as a string scalar or vector, but got {received}. "
        "Select the feature that holds the records, and give it a rank with tf.ensure_shape "
        "if it has none."
    )
