"""What the graph of a dataset or a function tells: its batching, randomness and identity."""

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
import xxhash

from tff_clientdata.base import seeds

_FLATTENING = re.compile("FlatMap|Interleave|GroupByWindow")
# The steps that look at the elements to decide which ones follow, or in what order.
_CHOOSING = re.compile("FlatMap|Interleave|GroupBy|Filter|Unbatch|TakeWhile|UniqueD|IgnoreErrors")
_DRAWING = re.compile(
    r"Random(?!Dataset|Index)|\w*TruncatedNormal|Multinomial|SampleDistorted|\w+CandidateSampler"
    r"|Rng|Stateful(?!Partitioned)"
)
_OPAQUE = re.compile("PyFunc|Assign")
# For each step that takes seeds, the place of the first of the two among its inputs.
_SEED_INPUTS = {"ShuffleDataset": 2, "ShuffleAndRepeat": 2, "SamplingDataset": 2}
_SEED_INPUTS |= {"GlobalShuffle": 1, "RandomDataset": 0}
# These attributes of nodes differ between two traces of one function.
_SERIAL = re.compile("_.*|metadata|hash")
# And these between processes or machines, since they name a table, a callback or a file.
_LOCAL = ("shared_name", "token", "config_proto", "memory_region_name")


def serialized(dataset: tf.data.Dataset, refuse_state: bool = False) -> bytes:
    """Returns the graph of an eager dataset, with the tensors and the tables that it holds."""
    variant, policy = tf.data.experimental.to_variant(dataset), 2 if refuse_state else 1
    return tf.raw_ops.DatasetToGraphV2(input_dataset=variant, external_state_policy=policy).numpy()


def global_seed() -> int | None:
    """Returns the seed that `tf.random.set_seed` gave to eager ops, if it gave one."""
    with tf.init_scope():
        return None if (seed := tf.compat.v1.random.get_seed(1)[0]) == _default_seed() else seed


@functools.cache
def _default_seed() -> int:
    with tf.Graph().as_default():
        return tf.compat.v1.random.get_seed(1)[0]


class Definition:
    """A `GraphDef`: the nodes of a dataset or a function, and the functions that they call."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._functions = {function.signature.name: function for function in graph.library.function}

    @classmethod
    def of(cls, dataset: tf.data.Dataset, refuse_state: bool = False) -> "Definition":
        """Returns an eager dataset's graph, or an empty one if TensorFlow cannot serialize it."""
        try:
            return cls(tf.compat.v1.GraphDef.FromString(serialized(dataset, refuse_state)))
        except tf.errors.OpError:  # Such as one with over 2 GB of tensors.
            return cls(tf.compat.v1.GraphDef())

    def __bool__(self) -> bool:
        return bool(self._graph.node)

    def dataset(self, like: Any) -> Any:
        """Returns the dataset of the graph as edited, given the `ClientDataset` it came from."""
        if not self:
            return like
        variant = tf.raw_ops.DatasetFromGraph(graph_def=self._graph.SerializeToString())
        return like.of_variant(variant, like.layout, like, math.inf)

    def _called(self, node: Any) -> list[Any]:
        attributes = (node.attr[key] for key in sorted(node.attr))
        names = [node.op, *(f.name for a in attributes for f in (a.func, *a.list.func))]
        return [self._functions[name] for name in names if name in self._functions]

    def _nodes(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Yields the nodes, those in functions too, each with its function's nodes by name."""
        pending, seen = [self._graph.node], set[str]()
        while pending:
            scope = {node.name: node for node in pending.pop()}
            for node in scope.values():
                yield node, scope
                new = {f.signature.name: f.node_def for f in self._called(node)}
                pending += [body for name, body in new.items() if name not in seen]
                seen |= new.keys()

    def digest(self, is_portable: bool = True) -> int:
        """Returns a hash that is the same for each trace of the same ops.

        A portable one leaves out the names of files and callbacks, to be the same on any machine.
        """

        @functools.cache
        def of_function(name: str) -> int:
            function = self._functions[name]
            results = (function.ret[result.name] for result in function.signature.output_arg)
            return of_nodes(function.node_def, function.signature.input_arg, results)

        def of_nodes(nodes: Any, arguments: Any, results: Any) -> int:
            numbers = {item.name: number for number, item in enumerate([*arguments, *nodes])}

            def numbered(inputs: Any) -> list[Any]:
                parts = (name.partition(":") for name in inputs if not name.startswith("^"))
                return [(numbers.get(name), output) for name, _, output in parts]

            # An assertion's message may quote the client, and changes no example.
            checks = (node for node in nodes if node.op == "Assert")
            messages = {name.partition(":")[0] for node in checks for name in node.input[1:]}
            state = xxhash.xxh3_128(repr(numbered(results)).encode())
            for node in nodes:
                called = [of_function(function.signature.name) for function in self._called(node)]
                op = "" if node.op in self._functions else node.op
                state.update(repr((op, numbered(node.input), called)).encode())
                for key, value in () if node.name in messages else sorted(node.attr.items()):
                    if not (_is_serial(key, value) or (is_portable and _is_local(key, value))):
                        state.update(key.encode() + value.SerializeToString(deterministic=True))
            return state.intdigest()

        return of_nodes(self._graph.node, (), ())

    def draws(self) -> list[Any]:
        """Returns the stateful random ops, which give other values each time that they run."""
        return [node for node, _ in self._nodes() if _DRAWING.match(node.op)]

    def shuffles(self) -> list[bool]:
        """Tells, for each step that shuffles or samples, whether it has a seed."""
        found = []
        for node, scope in self._nodes():
            for first in (n for kind, n in _SEED_INPUTS.items() if node.op.startswith(kind)):
                found.append(any(_constant(name, scope) != 0 for name in node.input[first:][:2]))
        return found

    def is_random(self) -> bool:
        """Tells whether the graph shows that two runs of it may give different results."""
        orders = (node.attr.get("deterministic") for node, _ in self._nodes())
        is_unordered = any(order and order.s == b"false" for order in orders)
        return is_unordered or bool(self.draws()) or not all(self.shuffles())

    def without_last_maps(self) -> "Definition":
        """Returns a dataset's graph without the functions that only change each element's values.

        What is left decides which examples the dataset has, and in what order.
        """
        nodes, dropped = [*self._graph.node], set()
        graph = tf.compat.v1.GraphDef()
        graph.CopyFrom(self._graph)
        last = max((i for i, node in enumerate(nodes) if _CHOOSING.search(node.op)), default=-1)
        for node in graph.node[last + 1 :]:
            if "MapDataset" in node.op:
                dropped.update(node.input[1:])
                del node.attr["f"]
        for node in graph.node:
            if node.name in dropped:
                node.attr.clear()
        return Definition(graph)

    def last_maps_call_python(self) -> bool:
        """Tells whether a function that `without_last_maps` drops runs Python or keeps state."""
        counts = [
            sum(bool(_OPAQUE.search(node.op)) for node, _ in definition._nodes())
            for definition in (self, self.without_last_maps())
        ]
        return counts[0] > counts[1]

    def reseeded(self, seed: int) -> "Definition":
        """Gives the stateful random ops seeds that depend on `seed` alone. Returns itself."""
        for number, node in enumerate(self.draws()):
            if "seed2" in node.attr:
                node.attr["seed"].i, node.attr["seed2"].i = seeds.derive(seed) >> 97, number + 1
        return self

    def with_snapshot_named(self) -> "Definition":
        """Names the folder of the last snapshot step by the graph's contents. Returns itself.

        TensorFlow's own hash of a graph with several functions differs from call to call, so a
        snapshot of the pooled dataset would be written anew each time.
        """
        for node in [node for node in self._graph.node if node.op == "SnapshotDatasetV2"][-1:]:
            node.attr["hash"].i, node.attr["hash_valid"].b = self.digest(False) >> 65, True
        return self

    def without_randomness(self) -> "Definition":
        """Makes a dataset give the same examples on each run, where it can. Returns itself."""
        scope, has_seed = {node.name: node for node in self._graph.node}, global_seed() is not None
        for node in scope.values():
            is_shuffle = node.op.startswith("Shuffle")
            if node.op.startswith("ParallelMapDataset"):  # One call at a time draws in order.
                place = -1
            elif is_shuffle and (has_seed or not _constant(node.input[3], scope)):
                place = 1  # A buffer of one keeps the order.
            else:
                continue
            value = scope[node.input[place]].attr["value"].tensor
            value.CopyFrom(tf.make_tensor_proto(1, value.dtype))
        return self.reseeded(0)

    def ends_in_batches(self, or_packs: bool = False) -> bool:
        """Tells whether a dataset's elements are batches that it made, of a size that may vary.

        With `or_packs`, batches of a fixed size and windows count too.
        """
        scope = {node.name: node for node in self._graph.node}
        has_windows = any(node.op == "WindowDataset" for node in scope.values())
        pending = [node for node in scope.values() if node.op == "_Retval"]
        while pending:
            node = pending.pop()
            if "Batch" in node.op:
                return or_packs or node.attr["output_shapes"].list.shape[0].dim[0].size < 0
            if _FLATTENING.search(node.op):  # Its function makes the elements.
                ops = {step.op for function in self._called(node) for step in function.node_def}
                is_undone = (has_windows and not or_packs) or "UnbatchDataset" in ops
                if not is_undone and any("BatchDataset" in op for op in ops):
                    return True
            elif node.op != "UnbatchDataset":
                inputs = (scope[name.lstrip("^").partition(":")[0]] for name in node.input)
                pending += [source for source in inputs if "Dataset" in source.op]
        return False


def _is_serial(key: str, value: Any) -> bool:
    """Tells whether an attribute holds a serial number, as names of functions and handles do."""
    is_handle = value.tensor.dtype == tf.resource.as_datatype_enum
    return bool(_SERIAL.fullmatch(key) or value.func.name or value.list.func or is_handle)


def _is_local(key: str, value: Any) -> bool:
    # The plain engine names a file within a serialized graph: see `Engine.map_file`.
    return key in _LOCAL or any(b"ImmutableConst" in text for text in value.tensor.string_val)


def _constant(name: str, scope: dict[str, Any]) -> Any:
    """Returns the value of a node's input, or `None` if it is computed."""
    node = scope.get(name.partition(":")[0])
    return tf.make_ndarray(node.attr["value"].tensor) if node and node.op == "Const" else None


def may_be_batched(spec: Any) -> bool:
    """Tells whether every feature of a spec has a first dimension of unknown size."""
    shapes = [getattr(leaf, "shape", tf.TensorShape([])) for leaf in tf.nest.flatten(spec)]
    return all(shape.rank != 0 and shape[0] is None for shape in shapes)


def is_batched(dataset: tf.data.Dataset) -> bool:
    """Tells a dataset of batches from one of examples whose length varies, which has the same spec.

    Rows that `batch(n, drop_remainder=True)` packed, and windows, are examples.
    """
    if not may_be_batched(dataset.element_spec):
        return False
    definition = Definition.of(dataset)
    return definition.ends_in_batches() if definition else "Batch" in type(dataset).__name__


def may_be_packed(spec: Any) -> bool:
    """Tells whether a spec has a vector, and all of its features have that first dimension."""
    shapes = [getattr(leaf, "shape", tf.TensorShape([])) for leaf in tf.nest.flatten(spec)]
    ranks = {shape.rank for shape in shapes}
    return 1 in ranks and 0 not in ranks and len({shape[0] for shape in shapes}) == 1


def is_packed(dataset: tf.data.Dataset) -> bool:
    """Tells whether each element is several rows, so that a vector has a value for each row."""
    spec = dataset.element_spec
    return may_be_packed(spec) and Definition.of(dataset).ends_in_batches(or_packs=True)
