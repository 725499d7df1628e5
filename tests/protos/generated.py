"""Message classes built from descriptors, random encodings of them, and protobuf's reading."""

import struct

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

F = descriptor_pb2.FieldDescriptorProto
SCALARS = ["double", "float", "int64", "uint64", "int32", "fixed64", "fixed32", "bool"]
SCALARS += ["string", "bytes", "uint32", "sfixed32", "sfixed64", "sint32", "sint64"]
DEFAULTS = {
    "double": "-inf",
    "float": "0.1",
    "bool": "true",
    "string": 'é"\\',
    "bytes": r"\000\377",
}
DEFAULTS |= {
    "sfixed32": "0",
    "uint64": str(2**64 - 1),
    "fixed32": str(2**32 - 1),
    "sint64": str(-(2**63)),
}
FIXED = {F.TYPE_DOUBLE: "d", F.TYPE_FLOAT: "f", F.TYPE_FIXED64: "Q", F.TYPE_FIXED32: "I"}
FIXED |= {F.TYPE_SFIXED32: "i", F.TYPE_SFIXED64: "q"}
TEXTS = ["", "a", "b", "\0", "\ufeffé", "\ufffd\uffff", "\U0001f600" * 40]


def example(**lists):
    """A serialized `tf.train.Example`."""
    kinds = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
    feature = {
        name: tf.train.Feature(**({kinds[type(values[0])]: {"value": values}} if values else {}))
        for name, values in lists.items()
    }
    return tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString()


def add(fields, name, kind, repeated=False, **more):
    more.setdefault("number", len(fields) + 1)
    if kind in SCALARS:
        more["type"] = F.Type.Value(f"TYPE_{kind.upper()}")
    else:
        more.setdefault("type", F.TYPE_ENUM if kind in ("Color", "Shade") else F.TYPE_MESSAGE)
        more["type_name"] = f".test.{kind}"
    return fields.add(name=name, label=F.LABEL_REPEATED if repeated else F.LABEL_OPTIONAL, **more)


def add_map(message, name, key, value):
    entry = message.nested_type.add(name=f"{name.title()}Entry", options={"map_entry": True})
    add(entry.field, "key", key)
    add(entry.field, "value", value)
    add(message.field, name, f"{message.name}.{entry.name}", repeated=True)


def build(file):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        m.name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"test.{m.name}"))
        for m in file.message_type
    }


def classes(syntax):
    file = descriptor_pb2.FileDescriptorProto(name="test.proto", package="test", syntax=syntax)
    proto2 = syntax == "proto2"
    color = file.enum_type.add(name="Color")
    for name, number in [("RED", 2 if proto2 else 0), ("GREEN", 1), ("BLUE", -1)]:
        color.value.add(name=name, number=number)

    scalars = file.message_type.add(name="Scalars")
    for kind in [*SCALARS, "Color"]:
        add(scalars.field, f"one_{kind}", kind)
        add(scalars.field, f"many_{kind}", kind, repeated=True)
        if proto2:
            default = "BLUE" if kind == "Color" else DEFAULTS.get(kind, "7")
            add(scalars.field, f"default_{kind}", kind, default_value=default)

    leaf = file.message_type.add(name="Leaf")
    add(leaf.field, "id", "int32")
    add(leaf.field, "tags", "string", repeated=True)
    add(leaf.field, "weight", "float")

    file.message_type.add(name="Empty")
    branch = file.message_type.add(name="Branch")
    add(branch.field, "leaf", "Leaf")
    add(branch.field, "leaves", "Leaf", repeated=True)
    add(branch.field, "nothing", "Empty")
    add_map(branch, "counts", "string", "sint64")
    branch.oneof_decl.add(name="choice")
    for name, kind in [("number", "uint32"), ("picked", "Leaf"), ("color", "Color")]:
        add(branch.field, name, kind, oneof_index=0)

    tree = file.message_type.add(name="Tree")
    add(tree.field, "branch", "Branch")
    add(tree.field, "branches", "Branch", repeated=True)
    add_map(tree, "named", "uint64", "Leaf")
    add_map(tree, "flags", "bool", "bytes")
    if proto2:
        shades = [{"name": "DARK", "number": 0}, {"name": "LIGHT", "number": 1}]
        file.enum_type.add(name="Shade", value=shades)
        add_map(tree, "shades", "fixed32", "Shade")
        for name, number in [("Part", 15), ("Parts", 3000)]:
            group = tree.nested_type.add(name=name)
            add(group.field, "size", "int64")
            add(group.field, "leaf", "Leaf")
            kind, repeated = f"Tree.{name}", name == "Parts"
            add(tree.field, name.lower(), kind, repeated, type=F.TYPE_GROUP, number=number)
        tree.extension_range.add(start=100, end=200)
        add(file.extension, "scores", "sint32", True, number=100, extendee=".test.Tree")
        add(file.extension, "extra", "Leaf", number=101, extendee=".test.Tree")

    node = file.message_type.add(name="Node")
    add(node.field, "value", "int32")
    add(node.field, "children", "Node", repeated=True)
    return build(file)


def named_fields(descriptor):
    extensions = sorted(descriptor.file.pool.FindAllExtensions(descriptor), key=lambda f: f.number)
    return [
        (f.full_name if f.is_extension else f.name, f) for f in [*descriptor.fields, *extensions]
    ]


def repeats(field):
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == F.LABEL_REPEATED


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def delimited(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def random_number(rng, field):
    """A wire type and the encoding of a value, often an extreme one."""
    if field.type in (F.TYPE_DOUBLE, F.TYPE_FLOAT):
        value = rng.choice([0.0, -0.0, float("inf"), float("nan"), 1e-40, rng.random()])
        return (1 if field.type == F.TYPE_DOUBLE else 5), struct.pack(
            f"<{FIXED[field.type]}", value
        )
    if field.type in FIXED:
        size = struct.calcsize(FIXED[field.type])
        return (1 if size == 8 else 5), rng.choice(
            [bytes(size), b"\xff" * size, rng.randbytes(size)]
        )
    if field.type == F.TYPE_ENUM:
        return 0, varint(rng.choice([-1, 0, 1, 2, 77]))
    bits = 32 if field.type in (F.TYPE_SINT32, F.TYPE_UINT32) else 64
    return 0, varint(rng.choice([0, 1, 2**bits - 1, 2 ** (bits - 1), rng.getrandbits(bits)]))


def random_encoding(rng, descriptor):
    """Any field any number of times, in any order, packed or not, among unknown fields."""
    is_entry = descriptor.GetOptions().map_entry
    pieces = [] if is_entry else rng.sample([delimited(999, b"\xff"), varint(998 << 3) + b"\1"], 1)
    for _, field in named_fields(descriptor):
        tag = field.number << 3
        for _ in range(rng.choice([0, 1, 1] if is_entry else [0, 0, 1, 2, 3])):
            if field.type == F.TYPE_GROUP:
                body = random_encoding(rng, field.message_type)
                pieces.append(varint(tag | 3) + body + varint(tag | 4))
            elif field.type == F.TYPE_MESSAGE:
                pieces.append(delimited(field.number, random_encoding(rng, field.message_type)))
            elif field.type == F.TYPE_STRING:
                pieces.append(delimited(field.number, rng.choice(TEXTS).encode()))
            elif field.type == F.TYPE_BYTES:
                pieces.append(delimited(field.number, rng.randbytes(rng.randrange(4))))
            elif repeats(field) and rng.random() < 0.5:
                packed = [random_number(rng, field)[1] for _ in range(rng.randrange(4))]
                pieces.append(delimited(field.number, b"".join(packed)))
            else:
                wire_type, value = random_number(rng, field)
                pieces.append(varint(tag | wire_type) + value)
    rng.shuffle(pieces)
    return b"".join(pieces)


def comparable(value):
    """Text as bytes, and floats as text so that NaN equals itself and -0.0 is not 0.0."""
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, float):
        return repr(value)
    return value.encode() if isinstance(value, str) else value


def expected(message):
    """What the protobuf library read, as nested dicts and lists."""
    result = {}
    for name, field in named_fields(message.DESCRIPTOR):
        value = message.Extensions[field] if field.is_extension else getattr(message, name)
        if field.message_type is None:
            result[name] = comparable(list(value) if repeats(field) else value)
        elif field.message_type.GetOptions().map_entry:
            read = expected if field.message_type.fields[1].message_type else comparable
            result[name] = {comparable(key): read(value[key]) for key in value}
        else:
            result[name] = [expected(v) for v in value] if repeats(field) else expected(value)
    return result


def to_lists(tensors):
    def convert(t):
        return t.to_list() if isinstance(t, tf.RaggedTensor) else np.asarray(t).tolist()

    return {k: to_lists(v) if isinstance(v, dict) else convert(v) for k, v in tensors.items()}


def rows(columns):
    """Splits nested dicts of equally long lists into one nested dict per position."""
    split = {k: rows(v) if isinstance(v, dict) else v for k, v in columns.items() if v != {}}
    empty = {k: {} for k in columns if k not in split}
    return [dict(zip(split, row, strict=True)) | empty for row in zip(*split.values(), strict=True)]


def actual(columns, descriptor):
    """The `to_lists` of one decoded message, in the form of `expected`."""
    result = {}
    for name, field in named_fields(descriptor):
        value, inner = columns[name], field.message_type
        if inner is None:
            result[name] = comparable(value)
        elif not repeats(field):
            result[name] = actual(value, inner)
        else:
            result[name] = items = [actual(row, inner) for row in rows(value)]
            if inner.GetOptions().map_entry:
                result[name] = {item["key"]: item["value"] for item in items}
                assert len(result[name]) == len(items)
    return result
