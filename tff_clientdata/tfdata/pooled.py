"""The dataset of all clients' examples: one that can be checkpointed, and shared between hosts."""

import functools
import math
import secrets
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import dataset_metadata_pb2
from tensorflow.python.ops import gen_dataset_ops as ops

from tff_clientdata.base import nested, seeds
from tff_clientdata.tfdata import captures, checks, lean
from tff_clientdata.tfdata.fast import FastDataset
from tff_clientdata.tfdata.iterator import OTHER_POOL
from tff_clientdata.tfdata.specs import Layout, layout_of
from tff_clientdata.tfdata.traits import Traits

_STEP = layout_of(tf.TensorSpec([], tf.variant))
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
    count, readers = len(data), []
    # The iterator's state holds the key of an unseeded order, so that a restore brings that order
    # back, and a tag, so that a restore against other data or another seed fails.
    tag = seeds.derive(data._content_hash, str(np.asarray(seed).tolist())) >> 65

    def make() -> FastDataset:
        if seed is None:
            source = tf.data.Dataset.range(count)
        else:
            source = tf.data.Dataset.from_tensor_slices(seeds.legacy_order(count, seed))
        # Users' functions are traced anew, since their Python state may have changed.
        readers.append(reader := data._pool_reader if data._is_static else PoolReader(data))
        if reader.steps:
            source = source.batch(reader.steps.clients_per_plan)
        positions = _tagged_positions(source, tag, count, seed is None)
        return reader(positions, tf.constant(tag, tf.int64))

    dataset = captures.call(make, [], data._concrete_functions)
    is_local = not is_shard and (seed is None or readers[0].shuffles_unseeded)
    if is_local or is_shard:
        options = tf.data.Options()
        policy = _Policy.FILE if is_local else _Policy.OFF
        options.experimental_distribute.auto_shard_policy = policy
        dataset = dataset.with_options(options)
    # Slicing a store gains nothing from tf.data's rewrites and threads, however long it goes on.
    is_cheap = data._is_static and all(f.kind != "image" for f in nested.leaves(data._feature_tree))
    traits = Traits(0 if is_cheap else math.inf, pool=tag, is_local=is_local)
    return FastDataset(dataset._variant_tensor, data._spec_layout, traits, dataset)


class PoolReader:
    """Makes the dataset of examples from one of tagged positions, with functions traced once.

    Attributes:
        steps: The data's `Steps`, if it has any. The positions then come as vectors.
        shuffles_unseeded: Whether reading a client shuffles without a seed.
    """

    def __init__(self, data: Any) -> None:
        self.shuffles_unseeded = False
        self._layout, self.steps = data._spec_layout, data._graph_steps()
        pending = [data]  # Emptied, so that the trace does not keep the data alive.

        def read(position: tf.Tensor, saved_tag: tf.Tensor, tag: tf.Tensor) -> Any:
            same = tf.equal(saved_tag, tag)
            with tf.control_dependencies([tf.raw_ops.Assert(condition=same, data=[OTHER_POOL])]):
                position = tf.identity(position)
            if self.steps:
                return self.steps.plan(position)
            # The branch hides any file reader from automatic sharding, which would split its input.
            return tf.cond(
                same, lambda: client(position), lambda: _variant(checks.empty(self._layout))
            )

        def client(position: tf.Tensor) -> tf.Tensor:
            graph = tf.compat.v1.get_default_graph()
            graph._reads_datasets_once = True  # See `FastDataset.shuffle`.
            dataset = pending[0]._graph_at(position)
            self.shuffles_unseeded = _shuffles_unseeded(graph)
            return _variant(dataset)

        position = tf.TensorSpec([None] if self.steps else [], tf.int64)
        self.function = lean.traced(read, position, *[tf.TensorSpec([], tf.int64)] * 2)
        pending.clear()
        if self.steps:
            self.function = lean.single_device(self.function)
            self._read = lean.single_device(lean.traced(self.steps.read, _STEP.spec))

    def __call__(self, positions: tf.Tensor, tag: tf.Tensor) -> FastDataset:
        if not self.steps:
            arguments = [tag, *self.function.captured_inputs]
            variant = ops.flat_map_dataset(
                positions, arguments, self.function, **self._layout.attributes
            )
            return FastDataset(variant, self._layout, Traits(), None, self)
        decoder = self.steps.graph.decoder
        steps = _rows_of(self.function, positions, [tag], _STEP)
        parts = _rows_of(self._read, steps, [], decoder.sliced, self.steps.are_many)
        return decoder.decode(FastDataset(parts, decoder.sliced, Traits(), None, self))


def _rows_of(
    function: Any, source: tf.Tensor, arguments: list[Any], layout: Layout, ahead: bool = False
) -> tf.Tensor:
    """Returns `source.map(function).unbatch()`, which costs less than a dataset for each call."""
    whole = {
        "f": function,
        # Running inline is faster, but the op that picks among shards waits for the thread pool,
        # which deadlocks once inline calls occupy all of it.
        "use_inter_op_parallelism": bool(function.graph._functions),
        "preserve_cardinality": True,
        "output_types": layout.attributes["output_types"],
        "output_shapes": [
            [None, *shape] if shape.rank is not None else None
            for shape in layout.attributes["output_shapes"]
        ],
    }
    if ahead:
        results = ops.parallel_map_dataset_v2(source, arguments, 2, deterministic="true", **whole)
    else:
        results = ops.map_dataset(source, arguments, **whole)
    return tf.raw_ops.UnbatchDataset(input_dataset=results, **layout.attributes)


def _tagged_positions(indices: Any, tag: int, count: int, permute: bool) -> Any:
    """Returns (position, tag) pairs, from a scan whose state holds the tag and the order's key."""
    # `index_shuffle` repeats an item if the largest is a power of two: one more is permuted then.
    largest = count if (count - 1).bit_count() == 1 else count - 1
    state = np.array([tag, count, largest, secrets.randbits(31), secrets.randbits(31)], np.int64)
    # `Dataset.scan` would trace the step each time, and TensorFlow never frees that trace.
    return tf.raw_ops.ScanDataset(
        input_dataset=indices._variant_tensor,
        initial_state=[state],
        other_arguments=[],
        f=_step(permute, indices.element_spec),
        output_types=[tf.int64] * 2,
        output_shapes=[indices.element_spec.shape, []],
        preserve_cardinality=True,
        metadata=dataset_metadata_pb2.Metadata(name=_ADVICE).SerializeToString(),
    )


@functools.cache
def _step(permute: bool, spec: tf.TensorSpec) -> Any:
    def step(state: tf.Tensor, index: tf.Tensor) -> Any:
        tag, count, largest = tf.unstack(state[:3])
        if permute:
            item, spare = (
                tf.reshape(tf.random.experimental.index_shuffle(i, state[3:], largest), tf.shape(i))
                for i in (index, largest)
            )
            index = tf.where(tf.equal(item, count), spare, item)
        return state, tf.cast(index, tf.int64), tag

    function = tf.function(step, autograph=False, experimental_attributes=lean.SINGLE_DEVICE)
    return function.get_concrete_function(tf.TensorSpec([5], tf.int64), spec)


def _shuffles_unseeded(graph: tf.Graph) -> bool:
    return any(
        op.type.startswith("Shuffle") and not any(map(tf.get_static_value, op.inputs[2:4]))
        for op in graph.get_operations()
    )
