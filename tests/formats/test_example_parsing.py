"""Records that TensorFlow's protobuf classes wrote, parsed without TensorFlow."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tff_clientdata import store
from tff_clientdata.formats import example_parsing

RNG = np.random.default_rng(0)
ARRAYS = {
    "pixels": RNG.integers(256, size=(5, 40, 3), dtype=np.uint8),
    "number": np.array([0, -1, 2**63 - 1, -(2**63), 128]),
    "flag": np.array([True, False, True, True, False]),
    "x": RNG.random((5, 5000), np.float32),
    "text": np.array([b"", b"\xff", b"a" * 200, b"b", b""], object),
}
ELEMENT = {
    name: store.Feature("string" if name == "text" else own.dtype.name, own.shape[1:])
    for name, own in ARRAYS.items()
}


def record(row, **changed):
    example = tf.train.Example()
    for name, values in ({n: own[row] for n, own in ARRAYS.items()} | changed).items():
        if values is not None:
            values = [values] if isinstance(values, bytes) else np.ravel(values).tolist()
            kind = {bytes: "bytes_list", float: "float_list"}.get(type(values[0]), "int64_list")
            values = [*map(int, values)] if kind == "int64_list" else values
            getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString()


def parse(*records):
    batch = example_parsing.parse(ELEMENT, pa.array(records, pa.large_binary()))
    return store.to_arrays(ELEMENT, batch)


def test_values_are_exact_and_other_keys_are_passed_over():
    found = parse(record(0), record(1, other=1.5), *map(record, range(2, 5)))
    for name, expected in ARRAYS.items():
        assert found[name].dtype == expected.dtype
        np.testing.assert_array_equal(found[name], expected)


@pytest.mark.parametrize(
    "wrong",
    [
        record(1, number=None),
        record(1, number=0.5),
        record(1, number=[1, 2]),
        record(1, pixels=[1]),
        record(1, x=[0.5]),
        record(1, flag=2),
        record(1)[:-1],
        record(1) + b"\n",
        b"",
    ],
)
@pytest.mark.parametrize("before", [[], [record(0)]], ids=["alone", "last"])
def test_a_record_of_other_data_is_refused(before, wrong):
    with pytest.raises(cd.InputError, match="A record"):
        parse(*before, wrong)
