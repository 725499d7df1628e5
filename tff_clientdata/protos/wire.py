"""Runs TensorFlow's protobuf ops on vectors of serialized messages, empty vectors included."""

from __future__ import annotations

from tff_clientdata.base.lazy import tf
from tff_clientdata.protos import schema


def canonical(envelope: schema.DecodeArguments, messages: tf.Tensor) -> tf.Tensor:
    """Parses messages with protobuf's full parser and serializes them again.

    In the result each singular field occurs once and each list of numbers is one packed run.
    Corrupt bytes raise `tf.errors.DataLossError`.
    """
    # `decode_proto` returns only fields, so each message is made the field of an envelope.
    column = tf.expand_dims(_with_spare(messages), 1)
    wrapped = tf.io.encode_proto(
        tf.ones_like(column, tf.int32), [column], envelope.names, schema.ROOT, envelope.source
    )
    _, (result,) = _decode(envelope, wrapped, sanitize=True)
    return tf.ensure_shape(tf.reshape(_without_spare(result, messages), [-1]), messages.shape)


def read(layout: schema.DecodeArguments, messages: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Counts as `[messages, fields]`, and each field's values as `[messages, at least 1]`."""
    counts, padded = _decode(layout, _with_spare(messages), sanitize=False)
    return _without_spare(counts, messages), [_without_spare(p, messages) for p in padded]


def _decode(
    layout: schema.DecodeArguments, messages: tf.Tensor, sanitize: bool
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    dtypes = [tf.as_dtype(dtype) for dtype in layout.dtypes]
    return tf.io.decode_proto(
        messages, schema.ROOT, layout.names, dtypes, layout.source, sanitize=sanitize
    )


def _with_spare(messages: tf.Tensor) -> tf.Tensor:
    """Adds an empty message to a vector that may have none, which the ops refuse."""
    return messages if messages.shape[0] else tf.concat([messages, [""]], axis=0)


def _without_spare(rows: tf.Tensor, messages: tf.Tensor) -> tf.Tensor:
    return rows if messages.shape[0] else rows[:-1]
