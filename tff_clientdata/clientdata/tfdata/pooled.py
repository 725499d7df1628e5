"""The dataset of all clients' examples, whose iterator can be saved and restored exactly."""

import secrets
from typing import Any

import numpy as np
import tensorflow as tf

from tff_clientdata import seeds
from tff_clientdata.clientdata.tfdata.fast import wrap


def pooled(data: Any, seed: seeds.LegacySeed) -> Any:
    """Returns every client's examples, client by client, in the order that `seed` gives."""
    count = len(data)
    if seed is None:
        source, order_name = tf.data.Dataset.range(count), "unseeded"
    else:
        order = seeds.legacy_order(count, seed)
        source, order_name = tf.data.Dataset.from_tensor_slices(order), str(np.ravel(seed).tolist())
    # The iterator's state holds the key of the order, so that a restore brings the order back,
    # and a tag, so that a restore against other data or another order fails.
    tag = seeds.derive(data._identity, order_name) >> 65
    state = np.array([tag, secrets.randbits(31), secrets.randbits(31)], np.int64)

    def step(state: tf.Tensor, index: tf.Tensor) -> Any:
        if seed is None:
            index = tf.random.experimental.index_shuffle(
                index, state[1:], tf.constant(count - 1, tf.int64)
            )
        return state, (tf.reshape(index, []), state[0])

    def read(position: tf.Tensor, saved_tag: tf.Tensor) -> Any:
        message = "This iterator was restored from a checkpoint of other data or another seed."
        same = tf.equal(saved_tag, tf.constant(tag, tf.int64))
        with tf.control_dependencies([tf.raw_ops.Assert(condition=same, data=[message])]):
            position = tf.identity(position)
        return data._graph_at(position)

    step.autograph_info__ = read.autograph_info__ = None  # type: ignore[attr-defined]
    return wrap(source.scan(state, step).flat_map(read), data._layout)
