"""A `tf.data.Dataset` of batches is told from one whose examples vary in length."""

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd

Dataset = tf.data.Dataset


def pairs():
    return Dataset.from_tensor_slices((np.ones((10, 3), np.float32), np.arange(10)))


def sequences():
    return Dataset.range(1, 11).map(tf.range)


BATCHED = {
    "batch": lambda: pairs().batch(4),
    "one batch": lambda: pairs().batch(100),
    "one feature": lambda: Dataset.range(10).batch(4),
    "steps after": lambda: pairs().batch(4).map(lambda x, y: {"x": x}).shuffle(3).prefetch(1),
    "parallel": lambda: pairs().batch(4, num_parallel_calls=2).cache(),
    "padded": lambda: sequences().padded_batch(4),
    "ragged": lambda: sequences().ragged_batch(4),
    "buckets": lambda: sequences().bucket_by_sequence_length(tf.size, [5], [2, 3]),
    "zipped": lambda: Dataset.zip((pairs().batch(4), pairs().batch(4))),
    "interleaved": lambda: Dataset.range(2).interleave(lambda n: Dataset.range(n, 9).batch(4)),
}
EXAMPLES = {
    "sequences": (sequences, 10),
    "unbatched": (lambda: sequences().padded_batch(4).unbatch(), 10),
    "flattened": (lambda: sequences().padded_batch(4).flat_map(Dataset.from_tensor_slices), 10),
    "packed": (lambda: Dataset.range(10).batch(2, drop_remainder=True), 5),
    "packed, then cut": (
        lambda: Dataset.range(10).batch(2, drop_remainder=True).map(lambda r: r[r > 2]),
        5,
    ),
    "windows": (lambda: Dataset.range(10).window(3).flat_map(lambda w: w.batch(3)), 4),
    "generated": (
        lambda: Dataset.from_generator(
            lambda: [[1, 2], [3]], output_signature=tf.TensorSpec([None], tf.int32)
        ),
        2,
    ),
}


@pytest.mark.parametrize("name", BATCHED)
def test_batches_are_refused(name):
    with pytest.raises(cd.InputError, match="unbatch"):
        cd.from_table(BATCHED[name](), partitioner=cd.partition.IID(1))


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_with_a_first_dimension_are_read(name):
    make, count = EXAMPLES[name]
    assert cd.from_table(make(), partitioner=cd.partition.IID(1)).client_sizes().tolist() == [count]
