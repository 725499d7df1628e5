"""Naming a snapshot by its pipeline's contents.

TensorFlow's own hash of a graph with several functions differs from call to call, so a snapshot of
the pooled dataset would be written anew each time.
"""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf
import xxhash

_FAIL_ON_STATE = 2
_HANDLE = tf.resource.as_datatype_enum


def with_stable_name(variant: tf.Tensor) -> tf.Tensor:
    """Returns a dataset that has a snapshot step, with the hash that names its folder set."""
    try:
        graph = tf.raw_ops.DatasetToGraphV2(
            input_dataset=variant, external_state_policy=_FAIL_ON_STATE
        )
    except tf.errors.OpError:  # The graph alone does not determine the examples.
        return variant
    definition = tf.compat.v1.GraphDef.FromString(graph.numpy())
    functions = {function.signature.name: function for function in definition.library.function}
    last = [node for node in definition.node if node.op == "SnapshotDatasetV2"][-1]
    last.attr["hash"].i = _hash(definition.node, functions) >> 1
    last.attr["hash_valid"].b = True
    return tf.raw_ops.DatasetFromGraph(graph_def=definition.SerializeToString())


def _hash(nodes: Iterable[Any], functions: dict[str, Any]) -> int:
    """Hashes nodes without what differs between two builds: serial numbers and handles."""
    parts: list[Any] = []
    for node in nodes:
        parts += [node.name, node.op, *node.input]
        for name, value in sorted(node.attr.items()):
            called = [functions[f.name] for f in (value.func, *value.list.func) if f.name]
            if called:
                parts += [(_hash(f.node_def, functions), sorted(f.ret.items())) for f in called]
            elif name not in ("hash", "metadata") and value.tensor.dtype != _HANDLE:
                parts += [name, value.SerializeToString(deterministic=True)]
    return xxhash.xxh3_64_intdigest(repr(parts).encode())
