"""Restates message descriptors in the plain proto2 that every TensorFlow version reads.

Extensions become fields, maps become lists of entries, and imports, `required` and editions
disappear, so TensorFlow's own copy of protobuf need not be as new as the caller's.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, message, message_factory

Field: TypeAlias = descriptor_pb2.FieldDescriptorProto
LENGTH_DELIMITED = (Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE, Field.TYPE_GROUP)
ROOT = "Root"
"""The message to name when passing one of this module's descriptor sources to an op."""

_DTYPES = {
    "int32": (Field.TYPE_INT32, Field.TYPE_SINT32, Field.TYPE_SFIXED32, Field.TYPE_ENUM),
    "int64": (Field.TYPE_INT64, Field.TYPE_SINT64, Field.TYPE_SFIXED64),
    "uint32": (Field.TYPE_UINT32, Field.TYPE_FIXED32),
    "uint64": (Field.TYPE_UINT64, Field.TYPE_FIXED64),
    "float32": (Field.TYPE_FLOAT,),
    "float64": (Field.TYPE_DOUBLE,),
    "bool": (Field.TYPE_BOOL,),
    "string": LENGTH_DELIMITED,
}
_DTYPE_OF = {kind: dtype for dtype, kinds in _DTYPES.items() for kind in kinds}


@dataclasses.dataclass(frozen=True)
class DecodeArguments:
    """The arguments of one `decode_proto` op."""

    source: bytes
    names: tuple[str, ...]
    dtypes: tuple[str, ...]


def fields_of(descriptor: Any) -> dict[str, Any]:
    """A message's fields by name, then the extensions in its pool by full name."""
    extensions = sorted(descriptor.file.pool.FindAllExtensions(descriptor), key=lambda f: f.number)
    return {f.name: f for f in descriptor.fields} | {f.full_name: f for f in extensions}


def is_repeated(field: Any) -> bool:
    """Whether a field is a list or a map."""
    if hasattr(field, "is_repeated"):  # It replaces `label` in new versions of protobuf.
        return field.is_repeated
    return field.label == Field.LABEL_REPEATED


def closed_values(field: Any) -> tuple[int, ...]:
    """The numbers that a closed enum admits; empty for any other field."""
    if field.enum_type is None or not field.enum_type.is_closed:
        return ()
    return tuple(sorted({value.number for value in field.enum_type.values}))


def needs_utf8(field: Any) -> bool:
    """Whether protobuf refuses bytes that are not UTF-8 in this field."""
    if field.type != Field.TYPE_STRING:
        return False
    # Descriptors do not expose the rule, which depends on syntax and edition: ask the parser.
    tag = field.number << 3 | 2
    varint = bytes(tag >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7))
    try:
        message_factory.GetMessageClass(field.containing_type).FromString(varint + b"\x01\xff")
    except (message.DecodeError, UnicodeDecodeError):
        return True
    return False


def envelope(descriptor: Any) -> DecodeArguments:
    """A message whose one field is `descriptor`, with every type that it reaches."""
    file = descriptor_pb2.FileDescriptorProto(name="envelope.proto")
    file.message_type.add(name=ROOT).field.add(
        name="f1", number=1, label=Field.LABEL_OPTIONAL, type=Field.TYPE_MESSAGE, type_name=".M0"
    )
    reached, names = [descriptor], {descriptor.full_name: "M0"}
    for original in reached:
        copy = file.message_type.add(name=names[original.full_name])
        for index in range(len(original.oneofs)):
            copy.oneof_decl.add(name=f"o{index}")
        # The members of a oneof must be declared next to each other.
        members = [(f, i) for i, oneof in enumerate(original.oneofs) for f in oneof.fields]
        others = [(f, None) for f in fields_of(original).values() if f.containing_oneof is None]
        for field, oneof_index in [*members, *others]:
            entry = copy.field.add(oneof_index=oneof_index)
            entry.MergeFrom(_plain(field, is_repeated(field)))
            if field.message_type is not None:
                if field.message_type.full_name not in names:
                    names[field.message_type.full_name] = f"M{len(names)}"
                    reached.append(field.message_type)
                entry.type, entry.type_name = field.type, names[field.message_type.full_name]
            elif values := closed_values(field):
                enum = copy.enum_type.add(name=f"E{field.number}")
                for index, number in enumerate(values):
                    enum.value.add(name=f"{enum.name}_{index}", number=number)
                entry.type, entry.type_name = Field.TYPE_ENUM, enum.name
    return DecodeArguments(_source(file), ("f1",), ("string",))


def flat(fields: Sequence[Any]) -> DecodeArguments:
    """Reads `fields` of one message, with zeros if absent, leaving nested messages serialized."""
    entries = []
    for field in fields:
        # A closed enum's unknown numbers follow its value, so all of them are read.
        entry = _plain(field, is_repeated(field) or bool(closed_values(field)))
        if field.type == Field.TYPE_GROUP:
            entry.type, entry.type_name = Field.TYPE_GROUP, ROOT
        entries.append(entry)
    return _layout(entries)


def as_bytes(fields: Sequence[Any]) -> DecodeArguments:
    """Reads only the length-delimited values that carry the numbers of `fields`."""
    entries = [_plain(field, repeated=False) for field in fields]
    for entry in entries:
        entry.type = Field.TYPE_BYTES
    return _layout(entries)


def _plain(field: Any, repeated: bool) -> Field:
    """A field of the same number and encoding that refers to no other type."""
    entry = Field(name=f"f{field.number}", number=field.number, type=field.type)
    entry.label = Field.LABEL_REPEATED if repeated else Field.LABEL_OPTIONAL
    if field.type in LENGTH_DELIMITED:
        entry.type = Field.TYPE_BYTES
    elif repeated:
        entry.options.packed = True
    if field.type == Field.TYPE_ENUM:
        entry.type = Field.TYPE_INT32
    return entry


def _layout(entries: Sequence[Field]) -> DecodeArguments:
    file = descriptor_pb2.FileDescriptorProto(name="flat.proto")
    file.message_type.add(name=ROOT, field=entries)
    return DecodeArguments(
        _source(file), tuple(e.name for e in entries), tuple(_DTYPE_OF[e.type] for e in entries)
    )


def _source(file: descriptor_pb2.FileDescriptorProto) -> bytes:
    return b"bytes://" + descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString()
