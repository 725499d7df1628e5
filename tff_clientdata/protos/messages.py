"""Decodes any message from its descriptor.

`decode_proto` alone is not a protobuf parser: it does not merge repeated occurrences of a nested
message, clear a oneof, or look inside what it skips. So each record first passes through
TensorFlow's full parser, which does, and its canonical bytes are then read level by level.
"""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import Message

from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.protos import schema, wire
from tff_clientdata.protos.base import Decoder, checked
from tff_clientdata.protos.plan import FieldPlan, MessagePlan, plan


def decoder(message_class: type[Message], fields: Iterable[str] | None = None) -> Decoder:
    """Returns a function for `preprocess` that decodes serialized `message_class` messages.

    Values are those that the `protobuf` library parses, whatever the order of fields in the
    bytes. A singular field is a scalar, with its default if absent, and an enum is its int32
    number. A nested message is an `OrderedDict`. Each repeated field on the way to a value adds
    a dimension: one gives a vector, more give a `tf.RaggedTensor`. A map is a repeated message of
    `key` and `value`, with keys in order of first appearance.

    Reading corrupt bytes raises `tf.errors.DataLossError`. Text that must be UTF-8 and is not
    raises `tf.errors.InvalidArgumentError`. A singular number encoded as a string or a list,
    which `protobuf` would skip, raises one of the two.

    Each record is parsed whole, whichever fields are chosen. While a repeated field is read,
    its lists in one batch or one repeated message are padded to the longest.

    Args:
        message_class: A message class, such as one from a `_pb2` module.
        fields: What to decode, in output order: field names, extensions' full names, and dotted
            paths into nested messages. The name of a oneof gives the name of the member that is
            set, or `b""`. By default, all fields as declared, then the known extensions.

    Returns:
        A `Decoder`, which takes a dataset, one record or a batch.

    Raises:
        InputError: If `message_class` is not a message class, a field is unknown, or the message
            is recursive and `fields` does not say how deep to go.
    """
    descriptor = getattr(message_class, "DESCRIPTOR", None)
    if not (isinstance(message_class, type) and issubclass(message_class, Message) and descriptor):
        raise InputError(
            "message_class must be a message class such as my_pb2.Record, "
            f"but got {message_class!r} of type {type(message_class).__name__}."
        )
    paths = None
    if fields is not None:
        paths = list(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else []
        if not paths or not all(isinstance(path, str) for path in paths):
            raise InputError(
                f"fields must be a list of one or more names, or None for all, but got {fields!r}."
            )
    return _MessageDecoder(schema.envelope(descriptor), plan(descriptor, paths))


@dataclasses.dataclass(frozen=True)
class _Column:
    """One output for many messages: flat values, and row lengths per repeated level."""

    values: tf.Tensor
    lengths: tuple[tf.Tensor, ...]


@dataclasses.dataclass(frozen=True, repr=False)
class _MessageDecoder(Decoder):
    envelope: schema.DecodeArguments
    root: MessagePlan

    def _decode(self, records: tf.Tensor) -> OrderedDict[str, Any]:
        single = records.shape.rank == 0
        messages = wire.canonical(self.envelope, tf.reshape(records, [-1]))

        def finish(column: _Column) -> Any:
            if single and not column.lengths:
                return tf.reshape(column.values, [])
            lengths = column.lengths[1:] if single else column.lengths
            return tf.RaggedTensor.from_nested_row_lengths(
                column.values, [tf.cast(n, tf.int64) for n in lengths], validate=False
            )

        return tf.nest.map_structure(finish, _columns(self.root, messages, ()))


def _columns(
    message: MessagePlan, messages: tf.Tensor, outer: tuple[tf.Tensor, ...]
) -> OrderedDict[str, Any]:
    """Reads a vector of canonical messages, which lie in lists of the `outer` lengths."""
    read = _read(message, messages)
    columns: OrderedDict[str, Any] = OrderedDict()
    for name, source in message.outputs:
        if not isinstance(source, int):
            which = tf.fill(tf.shape(messages), "")
            for member, index in source:
                which = tf.where(_is_set(message.fields[index], *read[index]), member, which)
            columns[name] = _Column(which, outer)
            continue
        field = message.fields[source]
        if field.repeated:
            values, counts = _repeated(field, *read[source])
            lengths = (*outer, counts)
        else:
            values, lengths = _singular(field, *read[source]), outer
        if field.utf8:
            valid = tf.equal(tf.strings.unicode_transcode(values, "UTF-8", "UTF-8"), values)
            values = checked(values, valid, f"Field `{field.path}` is not valid UTF-8.")
        if field.group_tag_bytes:  # A group comes with its opening and closing tags.
            start = tf.fill(tf.shape(values), field.group_tag_bytes)
            size = tf.strings.length(values)
            values = tf.strings.substr(
                values, tf.minimum(start, size), tf.maximum(size - 2 * start, 0)
            )
        if field.message is None:
            columns[name] = _Column(values, lengths)
        else:
            columns[name] = _columns(field.message, values, lengths)
    return columns


def _read(message: MessagePlan, messages: tf.Tensor) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """Each field's values, padded to `[messages, at least 1]`, and its count in each message."""
    if not message.fields:
        return []
    if message.number_paths:
        # The op would read these as packed lists, and return a number that nobody wrote.
        strays, _ = wire.read(message.numbers, messages)
        valid = tf.equal(tf.reduce_sum(strays, axis=0), 0)
        messages = checked(
            messages,
            valid,
            "A record has a string, message or list where the message class declares one number. "
            "Check that the records were written with this class. Field:",
            tf.gather(message.number_paths, tf.argmin(tf.cast(valid, tf.int32))),
        )
    counts, padded = wire.read(message.layout, messages)
    return list(zip(padded, tf.unstack(counts, len(padded), axis=1), strict=True))


def _is_set(field: FieldPlan, padded: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    present = tf.greater(counts, 0)
    return present & _is_known(field, padded[:, 0]) if field.closed_values else present


def _is_known(field: FieldPlan, numbers: tf.Tensor) -> tf.Tensor:
    known = tf.constant(field.closed_values)
    flat = tf.reshape(numbers, [-1])
    nearest = tf.gather(known, tf.searchsorted(known[:-1], flat))
    return tf.reshape(tf.equal(nearest, flat), tf.shape(numbers))


def _singular(field: FieldPlan, padded: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    if field.default is not None:
        default = tf.constant(field.default, padded.dtype)
        return tf.where(_is_set(field, padded, counts), padded[:, 0], default)
    return tf.ensure_shape(tf.reshape(padded, [-1]), counts.shape)


def _repeated(
    field: FieldPlan, padded: tf.Tensor, counts: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The values of all messages end to end, and how many each message has."""
    if counts.shape == [1] and not field.closed_values:
        values = padded[0, : counts[0]]
    else:
        keep = tf.sequence_mask(counts, tf.shape(padded)[1])
        if field.closed_values:
            keep &= _is_known(field, padded)
            counts = tf.reduce_sum(tf.cast(keep, tf.int32), axis=1)
        values = tf.gather_nd(padded, tf.where(keep))
    if field.map_entry is None:
        return values, counts
    return _last_of_each_key(field.map_entry, values, counts)


def _last_of_each_key(
    entry: MessagePlan, entries: tf.Tensor, counts: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Keeps the entries that each message's map ends up with."""
    (keys, _), *enum = _read(entry, entries)
    _, key_ids = tf.unique(keys[:, 0], tf.int64)
    rows = tf.repeat(tf.range(tf.size(counts, tf.int64)), counts)
    slots = rows * tf.size(entries, tf.int64) + key_ids
    positions = tf.range(tf.size(entries))
    if enum:  # An entry whose value a closed enum does not know is skipped whole.
        ((numbers, found),) = enum
        keep = tf.equal(found, 0) | _is_set(entry.fields[1], numbers, found)
        slots, positions = slots[keep], positions[keep]
    distinct, slot_ids = tf.unique(slots)
    last = tf.math.unsorted_segment_max(positions, slot_ids, tf.size(distinct))
    kept = tf.math.unsorted_segment_sum(tf.ones_like(last), tf.gather(rows, last), tf.size(counts))
    return tf.gather(entries, last), tf.ensure_shape(kept, counts.shape)
