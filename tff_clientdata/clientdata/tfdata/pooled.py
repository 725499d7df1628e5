"""The dataset of all clients' examples: one that can be checkpointed, and shared between hosts."""

import functools
import secrets
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import dataset_metadata_pb2

from tff_clientdata import seeds
from tff_clientdata.clientdata.tfdata import checks, lean
from tff_clientdata.clientdata.tfdata.fast import FastDataset
from tff_clientdata.clientdata.tfdata.iterator import OTHER_POOL
from tff_clientdata.clientdata.tfdata.traits import Traits

_Policy = tf.data.experimental.AutoShardPolicy
_variant = tf.data.experimental.to_variant
# Hosts whose orders differ must not shard them, so such a dataset asks to be sharded by file. On
# several hosts that fails at the op that makes the order, and the error quotes the op's name.
_ADVICE = b"on_several_hosts_give_create_tf_dataset_from_all_clients_a_seed_or_num_shards"


def pooled(data: Any, seed: seeds.LegacySeed, is_shard: bool = False) -> FastDataset:
    """Returns every client's examples, client by client, in the order that `seed` gives.

    Args:
        data: The `ClientData`.
        seed: That of TFF's order, or `None`.
        is_shard: Whether the data is one host's share already.
    """
    count, is_local = len(data), seed is None
    if seed is None:
        source = tf.data.Dataset.range(count)
    else:
        source = tf.data.Dataset.from_tensor_slices(seeds.legacy_order(count, seed))
    # The iterator's state holds the key of an unseeded order, so that a restore brings that order
    # back, and a tag, so that a restore against other data or another seed fails.
    tag = seeds.derive(data._content_hash, str(np.asarray(seed).tolist())) >> 65

    def read(position: tf.Tensor, saved_tag: tf.Tensor) -> Any:
        same = tf.equal(saved_tag, tf.constant(tag, tf.int64))
        with tf.control_dependencies([tf.raw_ops.Assert(condition=same, data=[OTHER_POOL])]):
            position = tf.identity(position)
        # The branch hides any file reader from automatic sharding, which would split its input.
        variant = tf.cond(
            same, lambda: client(position), lambda: _variant(checks.empty(data._spec_layout))
        )
        return tf.data.experimental.from_variant(variant, data._spec_layout.spec)

    def client(position: tf.Tensor) -> Any:
        nonlocal is_local
        graph = tf.compat.v1.get_default_graph()
        graph._reads_datasets_once = True  # See `FastDataset.shuffle`.
        dataset = data._graph_at(position)
        is_local |= _shuffles_unseeded(graph)
        return _variant(dataset)

    read.autograph_info__ = None  # type: ignore[attr-defined]
    dataset = _tagged_positions(source, tag, count, seed is None).flat_map(read)
    is_local &= not is_shard
    if is_local or is_shard:
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = (
            _Policy.FILE if is_local else _Policy.OFF
        )
        dataset = dataset.with_options(options)
    traits = Traits(pool=tag, is_local=is_local)
    return FastDataset(dataset._variant_tensor, data._spec_layout, traits, dataset)


def _tagged_positions(indices: Any, tag: int, count: int, permute: bool) -> Any:
    """Returns (position, tag) pairs, from a scan whose state holds the tag and the order's key."""
    # `index_shuffle` repeats an item if the largest is a power of two: one more is permuted then.
    largest = count if (count - 1).bit_count() == 1 else count - 1
    state = np.array([tag, count, largest, secrets.randbits(31), secrets.randbits(31)], np.int64)
    # `Dataset.scan` would trace the step each time, and TensorFlow never frees that trace.
    variant = tf.raw_ops.ScanDataset(
        input_dataset=indices._variant_tensor,
        initial_state=[state],
        other_arguments=[],
        f=_step(permute),
        output_types=[tf.int64] * 2,
        output_shapes=[[]] * 2,
        preserve_cardinality=True,
        metadata=dataset_metadata_pb2.Metadata(name=_ADVICE).SerializeToString(),
    )
    return tf.data.experimental.from_variant(variant, (tf.TensorSpec([], tf.int64),) * 2)


@functools.cache
def _step(permute: bool) -> Any:
    def step(state: tf.Tensor, index: tf.Tensor) -> Any:
        tag, count, largest = tf.unstack(state[:3])
        if permute:
            item, spare = (
                tf.reshape(tf.random.experimental.index_shuffle(i, state[3:], largest), [])
                for i in (index, largest)
            )
            index = tf.where(tf.equal(item, count), spare, item)
        return state, index, tag

    function = tf.function(step, autograph=False, experimental_attributes=lean.SINGLE_DEVICE)
    return function.get_concrete_function(tf.TensorSpec([5], tf.int64), tf.TensorSpec([], tf.int64))


def _shuffles_unseeded(graph: tf.Graph) -> bool:
    return any(
        op.type.startswith("Shuffle") and not any(map(tf.get_static_value, op.inputs[2:4]))
        for op in graph.get_operations()
    )
