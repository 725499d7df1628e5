"""The dataset of all clients' examples: one that can be checkpointed, and shared between hosts."""

import secrets
from typing import Any

import numpy as np
import tensorflow as tf

from tff_clientdata import seeds
from tff_clientdata.clientdata.tfdata import checks
from tff_clientdata.clientdata.tfdata.fast import FastDataset
from tff_clientdata.clientdata.tfdata.iterator import OTHER_POOL
from tff_clientdata.clientdata.tfdata.traits import Traits

_Policy = tf.data.experimental.AutoShardPolicy
_variant = tf.data.experimental.to_variant
# Hosts whose orders differ must not shard them, so such a dataset asks to be sharded by file. On
# several hosts that fails at the op that makes the order, and the error quotes the op's name.
_ADVICE = "on_several_hosts_give_create_tf_dataset_from_all_clients_a_seed_or_num_shards"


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
    tag = seeds.derive(data._identity, str(np.asarray(seed).tolist())) >> 65
    state = np.array([tag, secrets.randbits(31), secrets.randbits(31)], np.int64)

    def step(state: tf.Tensor, index: tf.Tensor) -> Any:
        return state, (_permuted(index, state[1:], count) if seed is None else index, state[0])

    def read(position: tf.Tensor, saved_tag: tf.Tensor) -> Any:
        same = tf.equal(saved_tag, tf.constant(tag, tf.int64))
        with tf.control_dependencies([tf.raw_ops.Assert(condition=same, data=[OTHER_POOL])]):
            position = tf.identity(position)
        # The branch hides any file reader from automatic sharding, which would split its input.
        variant = tf.cond(
            same, lambda: client(position), lambda: _variant(checks.empty(data._layout))
        )
        return tf.data.experimental.from_variant(variant, data._layout.spec)

    def client(position: tf.Tensor) -> Any:
        nonlocal is_local
        graph = tf.compat.v1.get_default_graph()
        graph._reads_datasets_once = True  # See `FastDataset.shuffle`.
        dataset = data._graph_at(position)
        is_local |= _shuffles_unseeded(graph)
        return _variant(dataset)

    step.autograph_info__ = read.autograph_info__ = None  # type: ignore[attr-defined]
    dataset = source.scan(state, step, name=_ADVICE).flat_map(read)
    is_local &= not is_shard
    if is_local or is_shard:
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = (
            _Policy.FILE if is_local else _Policy.OFF
        )
        dataset = dataset.with_options(options)
    traits = Traits(pool=tag, is_local=is_local)
    return FastDataset(dataset._variant_tensor, data._layout, traits, dataset)


def _permuted(index: tf.Tensor, key: tf.Tensor, count: int) -> tf.Tensor:
    """Returns the item at `index` of the permutation of `range(count)` that `key` names."""

    def shuffle(index: Any, last: int) -> tf.Tensor:
        index, largest = (tf.convert_to_tensor(value, tf.int64) for value in (index, last))
        return tf.reshape(tf.random.experimental.index_shuffle(index, key, largest), [])

    if (count - 1).bit_count() != 1:
        return shuffle(index, count - 1)
    # The op repeats an item if the largest is a power of two: permute one more, and skip it.
    item = shuffle(index, count)
    return tf.where(tf.equal(item, count), shuffle(count, count), item)


def _shuffles_unseeded(graph: tf.Graph) -> bool:
    return any(
        op.type.startswith("Shuffle") and not any(map(tf.get_static_value, op.inputs[2:4]))
        for op in graph.get_operations()
    )
