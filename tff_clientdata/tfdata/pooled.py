"""The dataset of all clients' examples: one that can be checkpointed, and shared between hosts."""

import functools
import math
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source
from tff_clientdata.tfdata import captures, checks, mapped, serving
from tff_clientdata.tfdata.dataset import OTHER_POOL, ClientDataset, Pool, pooled_graphs
from tff_clientdata.tfdata.definitions import Definition
from tff_clientdata.tfdata.engine import Engine
from tff_clientdata.tfdata.gate import engine
from tff_clientdata.tfdata.reader import DatasetReader
from tff_clientdata.tfdata.readers import reader_of
from tff_clientdata.tfdata.specs import SpecLayout, layout_of
from tff_clientdata.tfdata.steps import Steps

_STEP = layout_of(tf.TensorSpec([], tf.variant))
_Policy = tf.data.experimental.AutoShardPolicy
_variant = tf.data.experimental.to_variant
# Hosts whose orders differ must not shard them, so such a dataset asks to be sharded by file. On
# several hosts that fails at the op that makes the order, and the error quotes the op's name.
_ADVICE = b"on_several_hosts_give_create_tf_dataset_from_all_clients_a_seed_or_num_shards"
_NAMED_BY_ADVICE = bytes([10, len(_ADVICE)]) + _ADVICE  # A dataset op's `metadata` message.


def pooled(
    source: Source, reader: DatasetReader, seed: seeds.LegacySeed, num_shards: int, shard_index: int
) -> ClientDataset:
    """Does `ClientData.create_tf_dataset_from_all_clients`, given the source's reader."""
    seeds.check_numpy_random_seed(seed)
    if not 0 <= shard_index < num_shards <= len(source):
        raise InputError(
            f"shard_index={shard_index} must be below num_shards={num_shards}, and that at "
            f"most the {len(source):,} clients."
        )
    if is_shard := num_shards != 1:
        source = Selection(source, None, np.arange(shard_index, len(source), num_shards))
        reader = reader_of(source)
    count = len(source)
    pooling = serving.Pooling(may_call_python=tf.executing_eagerly())
    tags: list[int] = []

    def make() -> ClientDataset:
        if seed is None:
            indices = tf.data.Dataset.range(count)
        else:
            indices = tf.data.Dataset.from_tensor_slices(seeds.legacy_order(count, seed))
        # Users' functions are traced anew, since their Python state may have changed.
        if not source.is_static or engine() not in reader.pool_readers:
            with pooling:
                pool = PoolReader(reader.graph_dataset, reader.layout, reader.steps)
            reader.pool_readers[engine()] = pool
        # The iterator's state holds the key of an unseeded order, so that a restore brings that
        # order back, and a tag, so that a restore against other data, functions or seed fails.
        functions = sorted({trial.digest for trial in pooling.trials})
        tag = seeds.derive(source.identity, str(np.asarray(seed).tolist()), *functions) >> 65
        tags.append(tag)
        pool = reader.pool_readers[engine()]
        if pool.steps:
            indices = indices.batch(pool.steps.clients_per_plan)
        positions = tagged_positions(indices, tag, count, seed is None)
        return pool(positions, tf.constant(tag, tf.int64))

    dataset = captures.call(make, [], reader.traces)
    is_local = not is_shard and (seed is None or pooling.is_local)
    if is_local or is_shard:
        options = tf.data.Options()
        policy = _Policy.FILE if is_local else _Policy.OFF
        options.experimental_distribute.auto_shard_policy = policy
        dataset = dataset.with_options(options)
    # Slicing a store gains nothing from tf.data's rewrites and threads, however long it goes on.
    is_cheap = source.is_static and all(f.kind != "image" for f in source.gatherer.features)
    work = 0 if is_cheap else math.inf
    result = engine().datasets.of_variant(_variant(dataset), reader.layout, dataset, work)

    def as_long() -> Any:
        total = source.known_total
        return None if total is None else tf.data.Dataset.range(total)

    result.pool = Pool(tags[0], is_local, as_long)
    return result


class PoolReader:
    """Makes the dataset of examples from one of tagged positions, with functions traced once.

    Attributes:
        steps: The data's `Steps`, if it has any. The positions then come as vectors.
    """

    def __init__(
        self, dataset_at: Callable[[tf.Tensor], Any], layout: SpecLayout, steps: Steps | None = None
    ) -> None:
        self._layout, self.steps = layout, steps
        pending = [dataset_at]  # Emptied, so that the trace does not keep the data alive.

        def read(position: tf.Tensor, saved_tag: tf.Tensor, tag: tf.Tensor) -> Any:
            same = tf.equal(saved_tag, tag)
            position = checks.guarded(position, same, OTHER_POOL)
            if self.steps:
                return self.steps.plan(position, tag)
            # The branch hides any file reader from automatic sharding, which would split its input.
            return tf.cond(same, lambda: client(position), lambda: _variant(checks.empty(layout)))

        def client(position: tf.Tensor) -> tf.Tensor:
            graph = tf.compat.v1.get_default_graph()
            pooled_graphs.add(graph)
            dataset = pending[0](position)
            serving.pooling().is_local |= not all(Definition(graph.as_graph_def()).shuffles())
            return _variant(dataset)

        position = tf.TensorSpec([None] if self.steps else [], tf.int64)
        tags = [tf.TensorSpec([], tf.int64)] * 2
        self._functions = [engine().function(read, position, *tags, is_light=bool(self.steps))]
        pending.clear()
        if self.steps:
            read_step = engine().function(self.steps.read, _STEP.spec, tags[0], is_light=True)
            self._functions.append(read_step)

    def __call__(self, positions: tf.Tensor, tag: tf.Tensor) -> ClientDataset:
        for folder in set().union(*map(mapped.folders_of, self._functions)):
            mapped.keep_alive(tf.compat.v1.get_default_graph(), folder)
        of_variant = engine().datasets.of_variant
        if not self.steps:
            (read_client,) = self._functions
            variant = tf.raw_ops.FlatMapDataset(
                input_dataset=positions,
                other_arguments=[tag, *read_client.captured_inputs],
                f=read_client,
                **self._layout.attributes,
            )
            return of_variant(variant, self._layout).keeping(self)
        (plan, read_step), decoder = self._functions, self.steps.decoder
        steps = _rows_of(plan, positions, [tag], _STEP)
        parts = _rows_of(read_step, steps, [tag], decoder.sliced, self.steps.are_many)
        return decoder.decode(of_variant(parts, decoder.sliced).keeping(self))


def _rows_of(
    function: Any, source: tf.Tensor, arguments: list[Any], layout: SpecLayout, ahead: bool = False
) -> tf.Tensor:
    """Returns `source.map(function).unbatch()`, which costs less than a dataset for each call."""
    calls = ("Case", "If", "While", "Call")
    whole = {
        "input_dataset": source,
        "other_arguments": arguments,
        "f": function,
        # Running inline is faster, but the op that picks among shards waits for the thread pool,
        # which deadlocks once inline calls occupy all of it.
        "use_inter_op_parallelism": any(
            op.type.endswith(calls) for op in function.graph.get_operations()
        ),
        "preserve_cardinality": True,
        "output_types": layout.attributes["output_types"],
        "output_shapes": [
            [None, *shape] if shape.rank is not None else None
            for shape in layout.attributes["output_shapes"]
        ],
    }
    if ahead:
        results = tf.raw_ops.ParallelMapDatasetV2(
            num_parallel_calls=2, deterministic="true", **whole
        )
    else:
        results = tf.raw_ops.MapDataset(**whole)
    return tf.raw_ops.UnbatchDataset(input_dataset=results, **layout.attributes)


def tagged_positions(indices: Any, tag: int, count: int, permute: bool) -> Any:
    """Returns (position, tag) pairs, from a scan whose state holds the tag and the order's key."""
    # `index_shuffle` repeats an item if the largest is a power of two. Then it is given one item
    # more, and `_step` replaces that with the item of the extra index.
    largest = count if (count - 1).bit_count() == 1 else count - 1
    # A seeded order has no key, so that its graph, which names a snapshot, is the same each time.
    key = [secrets.randbits(31) if permute else 0 for _ in range(2)]
    state = np.array([tag, count, largest, *key], np.int64)
    # `Dataset.scan` would trace the step each time, and TensorFlow never frees that trace.
    return tf.raw_ops.ScanDataset(
        input_dataset=_variant(indices),
        initial_state=[state],
        other_arguments=[],
        f=_step(engine(), permute, indices.element_spec),
        output_types=[tf.int64] * 2,
        output_shapes=[indices.element_spec.shape, []],
        preserve_cardinality=True,
        metadata=_NAMED_BY_ADVICE,
    )


@functools.cache
def _step(tracer: Engine, permute: bool, spec: tf.TensorSpec) -> Any:
    def step(state: tf.Tensor, index: tf.Tensor) -> Any:
        tag, count, largest = tf.unstack(state[:3])
        if permute:
            item, spare = (
                tf.reshape(tf.random.experimental.index_shuffle(i, state[3:], largest), tf.shape(i))
                for i in (index, largest)
            )
            index = tf.where(tf.equal(item, count), spare, item)
        return state, tf.cast(index, tf.int64), tag

    return tracer.function(step, tf.TensorSpec([5], tf.int64), spec, is_light=True)
