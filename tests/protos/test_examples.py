import pickle
from collections import OrderedDict

import numpy as np
import pytest
import tensorflow as tf

from tests.protos.generated import delimited, example
from tff_clientdata import InputError, protos

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def ragged(flat, *lengths):
    lists = {f"x/ragged_row_lengths_{i}": level for i, level in enumerate(lengths)}
    return example(**lists, **{"x/ragged_flat_values": flat})


def dataset(spec, *records):
    return protos.example_decoder({"x": spec})(tf.data.Dataset.from_tensor_slices(list(records)))


def as_list(tensor):
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.RaggedTensor.from_sparse(tensor) if tensor.shape.rank == 2 else tensor.values
    return tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist()


def test_every_dtype_keeps_its_extremes_in_the_order_of_the_spec():
    lists = {d: [int(np.iinfo(d).min), min(int(np.iinfo(d).max), 2**63 - 1)] for d in INTEGERS}
    lists |= {d: [-0.5, float("inf")] for d in ("float64", "float32", "float16", "bfloat16")}
    lists |= {"string": [b"", b"\xff\0"], "bool": [0, 1]}
    spec = OrderedDict((d, tf.TensorSpec([2], d)) for d in lists)
    decoded = protos.example_decoder(spec)(tf.data.Dataset.from_tensors(example(**lists, more=[1])))
    assert list(decoded.element_spec.items()) == list(spec.items())
    assert {k: as_list(v) for k, v in decoded.get_single_element().items()} == lists


def test_nan_fits_every_float():
    assert np.isnan(next(iter(dataset(tf.TensorSpec([], tf.half), example(x=[np.nan]))))["x"])


@pytest.mark.parametrize(
    ("spec", "records", "wanted"),
    [
        (tf.TensorSpec([], tf.int8), [example(x=[1]), example(x=[2])], [1, 2]),
        (tf.TensorSpec([2, 1], tf.int8), [example(x=[1, 2])], [[[1], [2]]]),
        (tf.TensorSpec([0], tf.int8), [example(x=[]), example()], [[], []]),
        (
            tf.TensorSpec([None], tf.string),
            [example(x=[b"a", b""]), example(x=[]), example()],
            [[b"a", b""], [], []],
        ),
        (
            tf.TensorSpec([None, 2], tf.uint16),
            [example(x=[1, 2, 3, 4]), example()],
            [[[1, 2], [3, 4]], []],
        ),
        (
            tf.TensorSpec([2, None, 1], tf.int32),
            [example(x=[1, 2, 3, 4]), example(), example(x=[5, 6])],
            [[[[1], [2]], [[3], [4]]], [[], []], [[[5]], [[6]]]],
        ),
        (tf.SparseTensorSpec([None], tf.int32), [example(x=[0, 5]), example()], [[0, 5], []]),
        (
            tf.RaggedTensorSpec([None, None, None], tf.int8),
            [ragged([1, 2, 3], [2, 0], [1, 2]), example(), ragged([4], [1], [1])],
            [[[[1], [2, 3]], []], [], [[[4]]]],
        ),
        (
            tf.RaggedTensorSpec([2, None, 2], tf.int64, ragged_rank=1, row_splits_dtype=tf.int32),
            [ragged([1, 2], [0, 1])],
            [[[], [[1, 2]]]],
        ),
    ],
)
def test_shapes_alone_and_in_a_batch(spec, records, wanted):
    decoded, decode = dataset(spec, *records), protos.example_decoder({"x": spec})
    assert decoded.element_spec["x"] == spec
    assert [as_list(element["x"]) for element in decoded] == wanted
    assert as_list(decode(records)["x"]) == wanted
    assert decode([])["x"].shape[0] == 0


@pytest.mark.parametrize("shape", [[], [None]])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (300, "int8"),
        (-129, "int8"),
        (2**31, "int32"),
        (2, "bool"),
        (-1, "uint8"),
        (-1, "uint32"),
        (-1, "uint64"),
        (70000.0, "float16"),
        (257.0, "bfloat16"),
    ],
)
def test_a_value_that_does_not_fit_raises(value, dtype, shape):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"`x`.*{dtype}.*{int(value)}"):
        list(dataset(tf.TensorSpec(shape, dtype), example(x=[value])))


@pytest.mark.parametrize(
    ("spec", "record"),
    [
        (tf.TensorSpec([], tf.int64), example(y=[1])),
        (tf.TensorSpec([], tf.int64), example(x=[1.0])),
        (tf.TensorSpec([None], tf.int64), example(x=[b"1"])),
        (tf.TensorSpec([2], tf.int64), example(x=[1])),
        (tf.TensorSpec([2], tf.float32), example(x=[1.0, 2.0, 3.0])),
        (tf.TensorSpec([0], tf.int64), example(x=[1])),
        (tf.TensorSpec([None, 2], tf.int64), example(x=[1, 2, 3])),
        (tf.RaggedTensorSpec([None, None], tf.int64), example(x=[1])),
        (tf.RaggedTensorSpec([None, None], tf.int64), ragged([1, 2], [1])),
        (tf.RaggedTensorSpec([None, None], tf.int64), ragged([1, 2], [2, 1, -1])),
        (tf.RaggedTensorSpec([2, None], tf.int64), ragged([1], [1])),
    ],
)
def test_a_record_that_does_not_match_names_the_feature(spec, record):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(Feature:?|Key:) `?x\b"):
        list(dataset(spec, record))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(Feature:?|Key:) `?x\b"):
        protos.example_decoder({"x": spec})([record, record])


def test_truncated_records_raise():
    record = example(x=[1, 300])
    decode = protos.example_decoder({"x": tf.TensorSpec([None], tf.int64)})
    for size in range(1, len(record)):
        for records in (record[:size], [record[:size]]):
            with pytest.raises(tf.errors.DataLossError):
                decode(records)


@pytest.mark.parametrize(
    "feature",
    [
        delimited(3, delimited(1, b"\1") + delimited(1, b"\2")),
        delimited(3, delimited(1, b"\1") + b"\x08\2"),
        delimited(3, b"\x08\1") + delimited(3, b"\x08\2"),
    ],
)
def test_a_list_written_in_pieces_is_read_whole(feature):
    record = example(x=[9]) + delimited(1, delimited(1, delimited(2, feature) + delimited(1, b"x")))
    assert tf.train.Example.FromString(record).features.feature["x"].int64_list.value == [1, 2]
    for shape in ([2], [None]):
        decode = protos.example_decoder({"x": tf.TensorSpec(shape, tf.int64)})
        assert as_list(decode(record)["x"]) == [1, 2]
        assert as_list(decode([record])["x"]) == [[1, 2]]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "one or more"),
        (tf.TensorSpec([]), "one or more"),
        ({1: tf.TensorSpec([])}, "must be a str"),
        ({"x": {"y": tf.TensorSpec([])}}, "'x'.*flat"),
        ({"x": tf.TensorSpec([], tf.complex64)}, "'x'.*only integers"),
        ({"x": tf.TensorSpec(None)}, "'x'.*rank"),
        ({"x": tf.TensorSpec([None, None])}, "'x'.*all dimensions but one"),
        ({"x": tf.SparseTensorSpec([5])}, "'x'.*no indices"),
        ({"x": tf.RaggedTensorSpec([None, 2])}, "'x'.*ragged_rank"),
    ],
)
def test_bad_specs(spec, message):
    with pytest.raises(InputError, match=message):
        protos.example_decoder(spec)


def test_pickles_and_trace_keys_follow_the_spec():
    a, b = tf.TensorSpec([], tf.int8), tf.TensorSpec([None], tf.int8)
    specs = [{"x": a, "y": b}, {"y": b, "x": a}, {"x": b, "y": b}]
    decoders = [protos.example_decoder(spec) for spec in specs]
    copies = pickle.loads(pickle.dumps(decoders))
    assert copies[0](example(x=[3]))["x"] == 3
    assert len({decode.trace_key for decode in decoders + copies}) == len(specs)
