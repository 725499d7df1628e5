import itertools
import pickle
import random
from collections import OrderedDict

import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2, struct_pb2, timestamp_pb2
from google.protobuf.message import DecodeError

from tests.protos import generated
from tests.protos.generated import actual, delimited, expected, rows, to_lists
from tff_clientdata import InputError, protos
from tff_clientdata.base import limits

CLASSES = {syntax: generated.classes(syntax) for syntax in ("proto2", "proto3")}
Leaf, Branch, Tree, Node = (CLASSES["proto3"][n] for n in ("Leaf", "Branch", "Tree", "Node"))
REFUSED = (tf.errors.DataLossError, tf.errors.InvalidArgumentError)


def assert_agrees(cls, records, singles=30):
    decode = protos.decoder(cls)
    wanted = [expected(cls.FromString(record)) for record in records]
    dataset = tf.data.Dataset.from_tensor_slices(records)
    batch = decode(dataset.batch(len(records))).get_single_element()
    assert [actual(row, cls.DESCRIPTOR) for row in rows(to_lists(batch))] == wanted
    elements = decode(dataset.take(singles))
    assert [actual(to_lists(e), cls.DESCRIPTOR) for e in elements] == wanted[:singles]


@pytest.mark.parametrize("name", ["Scalars", "Tree"])
@pytest.mark.parametrize("syntax", CLASSES)
def test_agrees_with_protobuf_on_random_encodings(syntax, name):
    cls, rng = CLASSES[syntax][name], random.Random(0)
    assert_agrees(cls, [b"", *(generated.random_encoding(rng, cls.DESCRIPTOR) for _ in range(300))])


@pytest.mark.parametrize("syntax", CLASSES)
def test_agrees_with_protobuf_in_every_order(syntax):
    cls = CLASSES[syntax]["Branch"]
    parts = [{"picked": {"id": 1}}, {"picked": {"tags": ["a"]}}, {"number": 5}]
    parts += [{"counts": {"k": 1}}, {"counts": {"k": 2}}]
    pieces = [cls(**part).SerializeToString() for part in parts] + [b"\x38\x4d"]  # color: 77
    assert_agrees(cls, [b"".join(order) for order in itertools.permutations(pieces)])


def test_dtypes_and_shapes():
    decode = protos.decoder(CLASSES["proto2"]["Scalars"])
    spec = decode(tf.data.Dataset.from_tensors(b"")).element_spec
    named = {"double": "float64", "float": "float32", "bytes": "string", "Color": "int32"}
    for kind in [*generated.SCALARS, "Color"]:
        dtype = named.get(kind, kind.replace("sfixed", "int").replace("fixed", "uint"))
        dtype = dtype.replace("sint", "int")
        assert spec[f"one_{kind}"] == tf.TensorSpec([], dtype)
        assert spec[f"many_{kind}"] == tf.TensorSpec([None], dtype)


def test_each_repeated_level_adds_a_dimension():
    spec = protos.decoder(Tree)(tf.data.Dataset.from_tensors(b"")).element_spec
    assert type(spec) is type(spec["branch"]) is OrderedDict
    assert list(spec) == ["branch", "branches", "named", "flags"]
    assert spec["branch"]["leaf"]["id"] == tf.TensorSpec([], tf.int32)
    assert spec["branches"]["leaf"]["id"] == tf.TensorSpec([None], tf.int32)
    assert spec["branches"]["leaves"]["tags"] == tf.RaggedTensorSpec([None] * 3, tf.string)


def test_an_empty_batch():
    batch = protos.decoder(Tree)([])
    assert {tensor.shape[0] for tensor in tf.nest.flatten(batch)} == {0}


def test_fields_choose_and_order_the_output():
    cls = CLASSES["proto2"]["Tree"]
    message = cls(branch={"leaf": {"id": 3}}, named={9: CLASSES["proto2"]["Leaf"](id=4)})
    message.Extensions[cls.DESCRIPTOR.file.extensions_by_name["extra"]].id = 5
    decode = protos.decoder(cls, ["test.extra.id", "named.value.id", "branch.leaf.id"])
    assert list(to_lists(decode(message.SerializeToString())).items()) == [
        ("test.extra", {"id": 5}),
        ("named", {"value": {"id": [4]}}),
        ("branch", {"leaf": {"id": 3}}),
    ]


@pytest.mark.parametrize("fields", [["leaf", "leaf.id"], ["leaf.id", "leaf"]])
def test_a_whole_message_includes_its_paths(fields):
    assert list(protos.decoder(Branch, fields)(b"")["leaf"]) == ["id", "tags", "weight"]


@pytest.mark.parametrize("syntax", CLASSES)
def test_a_oneof_names_its_member_and_unchosen_members_still_clear_it(syntax):
    cls, rng = CLASSES[syntax]["Branch"], random.Random(1)
    records = [generated.random_encoding(rng, cls.DESCRIPTOR) for _ in range(100)]
    parsed = [cls.FromString(record) for record in records]
    assert to_lists(protos.decoder(cls, ["choice"])(records)) == {
        "choice": [(message.WhichOneof("choice") or "").encode() for message in parsed]
    }
    assert to_lists(protos.decoder(cls, ["number"])(records)) == {
        "number": [message.number for message in parsed]
    }


def test_a_recursive_message_needs_fields():
    for cls in (Node, struct_pb2.Struct):
        with pytest.raises(InputError, match=r"recursive.*fields="):
            protos.decoder(cls)
    record = Node(children=[{"children": [{"value": 1}, {"value": 2}]}, {}]).SerializeToString()
    decoded = protos.decoder(Node, ["children.children.value"])(record)
    assert decoded["children"]["children"]["value"].to_list() == [[1, 2], []]


def test_compiled_classes_with_imports_and_required_fields():
    assert_agrees(tf.train.Example, [generated.example(x=[1, 2], y=[b"a"])])
    assert_agrees(descriptor_pb2.UninterpretedOption.NamePart, [b"\x0a\x01a\x10\x01"])
    decode = protos.decoder(descriptor_pb2.FileDescriptorProto, ["message_type.field.name"])
    names = decode(timestamp_pb2.DESCRIPTOR.serialized_pb)["message_type"]["field"]["name"]
    assert names.to_list() == [[b"seconds", b"nanos"]]


@pytest.mark.skipif(not hasattr(descriptor_pb2, "EDITION_2024"), reason="protobuf has no editions")
def test_editions():
    file = descriptor_pb2.FileDescriptorProto(
        name="test.proto", package="test", syntax="editions", edition="EDITION_2023"
    )
    generated.add(file.message_type.add(name="Inner").field, "text", "string")
    outer = file.message_type.add(name="Outer")
    generated.add(outer.field, "inner", "Inner").options.features.message_encoding = "DELIMITED"
    generated.add(outer.field, "count", "int32", default_value="4")
    cls, rng = generated.build(file)["Outer"], random.Random(0)
    assert_agrees(cls, [generated.random_encoding(rng, cls.DESCRIPTOR) for _ in range(30)])


def test_truncated_records_raise_where_protobuf_does_even_in_unchosen_fields():
    message = Branch(leaf={"id": -1, "tags": ["abc"], "weight": 1}, counts={"k": 300}, number=2**31)
    whole, decode, refused = message.SerializeToString(), protos.decoder(Branch, ["number"]), 0
    cuts = [whole[:size] for size in range(len(whole))]
    for record in [*cuts, b"\0", b"\x0c", b"\x0f", b"\xff" * 11, delimited(1, b"\x08")]:
        try:
            number = Branch.FromString(record).number
        except DecodeError:
            refused += 1
            with pytest.raises(tf.errors.DataLossError):
                decode(record)
        else:
            assert decode(record)["number"] == number
    assert refused > 30


@pytest.mark.parametrize("text", [b"\xff", b"a\xc3", b"\xed\xa0\x80", b"\xc0\x80"])
def test_text_must_be_utf8_where_protobuf_requires_it(text):
    dataset = tf.data.Dataset.from_tensors(delimited(2, text))
    with pytest.raises(tf.errors.InvalidArgumentError, match="`tags` is not valid UTF-8"):
        list(protos.decoder(Leaf)(dataset))
    assert to_lists(protos.decoder(CLASSES["proto2"]["Leaf"])(delimited(2, text)))["tags"] == [text]


def test_a_string_in_place_of_a_number_raises():
    dataset = tf.data.Dataset.from_tensors(delimited(1, delimited(3, b"abcd")))
    with pytest.raises(REFUSED, match=r"leaf\.weight"):
        list(protos.decoder(Branch)(dataset))


@pytest.mark.parametrize(
    ("cls", "fields", "message"),
    [
        (Leaf(), None, "message class"),
        (dict, None, "message class"),
        (Leaf, "id", "list of one or more names"),
        (Leaf, [], "list of one or more names"),
        (Leaf, [1], "list of one or more names"),
        (Branch, ["leaf.idd"], r"'leaf\.idd'.*'id', 'tags', 'weight'"),
        (Branch, ["number.x"], "'number' is not a message"),
        (Node, ["children." * limits.MAX_NESTING + "value"], "levels deep"),
    ],
)
def test_bad_arguments(cls, fields, message):
    with pytest.raises(InputError, match=message):
        protos.decoder(cls, fields)


def test_too_many_fields(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FEATURES", 10)
    with pytest.raises(InputError, match="more than 10 fields"):
        protos.decoder(Tree)


def test_pickles_although_the_class_does_not():
    decode = pickle.loads(pickle.dumps(protos.decoder(Leaf)))
    assert decode(Leaf(id=4).SerializeToString())["id"] == 4
    assert {decode.trace_key} == {protos.decoder(Leaf).trace_key}
    assert decode.trace_key != protos.decoder(CLASSES["proto2"]["Leaf"]).trace_key
    assert decode.trace_key != protos.decoder(Leaf, ["id"]).trace_key
