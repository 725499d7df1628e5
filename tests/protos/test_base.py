import inspect

import pytest
import tensorflow as tf
from google.protobuf import wrappers_pb2

from tests.protos.generated import example
from tff_clientdata import InputError, protos


@pytest.fixture(params=["message", "example"])
def case(request):
    """A decoder, and records whose `value` is 0 to 3."""
    if request.param == "message":
        decode = protos.decoder(wrappers_pb2.Int32Value)
        records = [wrappers_pb2.Int32Value(value=i).SerializeToString() for i in range(4)]
    else:
        decode = protos.example_decoder({"value": tf.TensorSpec([], tf.int8)})
        records = [example(value=[i]) for i in range(4)]
    return decode, tf.data.Dataset.from_tensor_slices(records)


def values(dataset):
    return [int(element["value"]) for element in dataset]


def test_every_way_to_call_gives_the_same(case):
    decode, records = case
    assert len(decode(records)) == 4
    assert values(decode(records)) == values(records.map(decode)) == [0, 1, 2, 3]
    assert values(decode(records.batch(3)).unbatch()) == [0, 1, 2, 3]
    assert values(tf.function(lambda: decode(records), autograph=False)()) == [0, 1, 2, 3]
    assert values(decode(record) for record in records.as_numpy_iterator()) == [0, 1, 2, 3]


def test_autograph_leaves_a_decoder_alone():
    files = []

    class Probe(protos.Decoder):
        def _decode(self, records):
            files.extend(frame.filename for frame in inspect.stack(0))
            return records

    Probe()(tf.data.Dataset.from_tensors(b""))
    assert __file__ in files
    assert not any("__autograph_generated" in file for file in files)


def test_an_iterator_resumes_from_a_checkpoint(case, tmp_path):
    decode, records = case
    pooled = tf.data.Dataset.range(2).flat_map(lambda _: decode(records))
    first, second = iter(pooled), iter(pooled)
    next(first)
    tf.train.Checkpoint(it=second).read(tf.train.Checkpoint(it=first).write(str(tmp_path / "c")))
    assert values(second) == [1, 2, 3, 0, 1, 2, 3]


def test_only_records_are_taken(case):
    decode, records = case
    for wrong in (3, [[b""]], {"a": b""}, tf.data.Dataset.zip((records, records))):
        with pytest.raises(InputError, match="string scalar or vector"):
            decode(wrong)
