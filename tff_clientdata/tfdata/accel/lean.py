"""Per-element functions that start fast.

Most of the cost of iterating a small dataset is Grappler, which optimises a `map`'s function anew
for every iterator. TensorFlow skips it for a function marked as single-device. That is done here
only for cheap functions whose floating-point arithmetic Grappler would leave as it is, so that the
results are the same bit for bit.
"""

import functools
import itertools
from collections.abc import Hashable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.grappler import tf_optimizer

_COMMUTATIVE = frozenset(["AddV2", "Mul", "Maximum", "Minimum", "SquaredDifference"])
_ARITHMETIC = _COMMUTATIVE | frozenset(
    """Sub RealDiv Div DivNoNan Neg Abs Sign Square Sqrt Rsqrt Reciprocal Exp Log Log1p Pow Floor
    Ceil Round FloorDiv FloorMod ClipByValue Sum Mean Prod Max Min Cumsum""".split()  # noqa: SIM905
)
CHEAP = _ARITHMETIC | frozenset(
    """Placeholder Const Identity NoOp Assert EnsureShape Shape ShapeN Size Rank Reshape ExpandDims
    Squeeze Cast Bitcast Pack Unpack ConcatV2 Split SplitV Slice StridedSlice GatherV2 GatherNd Pad
    PadV2 Tile Fill Range ZerosLike OnesLike OneHot BroadcastTo Transpose ReverseV2 Complex Where
    Select SelectV2 Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr
    LogicalNot All Any ArgMax ArgMin IsNan IsFinite BitwiseAnd BitwiseOr BitwiseXor LeftShift
    RightShift RandomUniform RandomUniformInt RandomStandardNormal StatelessRandomUniformV2
    StatelessRandomUniformIntV2 StatelessRandomNormalV2 StatelessRandomGetKeyCounter DecodeRaw
    ParseExampleV2 ParseTensor DecodeCSV StringLength StringLower StringSplitV2 StringSplit
    StringJoin StringStrip StringToNumber StringToHashBucketFast AsString Substr UnicodeDecode
    LookupTableFindV2 RaggedTensorFromVariant RaggedTensorToVariant RaggedTensorToTensor
    SerializeSparse DeserializeSparse SparseToDense""".split()  # noqa: SIM905
)
# These ops call back into the Python function that was traced, with that call's variables.
CALLBACKS = frozenset(["PyFunc", "PyFuncStateless", "EagerPyFunc"])


def all_nodes(function: Any) -> list[Any]:
    """Returns the nodes of a concrete function and of those it calls."""
    inner = (called.cached_definition.node_def for called in function.graph._functions.values())
    return [*function.function_def.node_def, *itertools.chain.from_iterable(inner)]


def is_cheap(function: Any) -> bool:
    """Tells whether a concrete function does too little for threads or optimisation to pay."""
    return CHEAP.issuperset(op.type for op in function.graph.get_operations())


def runs_inline(function: Any) -> bool:
    """Tells whether to run a concrete function on its caller's thread, with no handover."""
    # That executor cannot span devices, and a resource may be on another.
    is_placed = any(op.device for op in function.graph.get_operations())
    has_resource = any(tensor.dtype == tf.resource for tensor in function.captured_inputs)
    return is_cheap(function) and not is_placed and not has_resource


def lean(function: Any) -> Any:
    """Returns the same concrete function, marked to skip Grappler if that changes no result."""
    operations = function.graph.get_operations()
    if not is_cheap(function) or any(op.device and "CPU" not in op.device for op in operations):
        return function
    graph = function.graph.as_graph_def()
    if any(map(_rounds, graph.node)):
        outputs = [tensor.op.name for tensor in function.graph.outputs]
        if _arithmetic(graph, outputs) != _arithmetic(_optimized(graph, outputs), outputs):
            return function
    return single_device(function)


def single_device(function: Any) -> Any:
    """Returns the same concrete function, marked to skip Grappler."""
    attributes = {"experimental_ints_on_device": True}
    # That makes an int32 output a `_DeviceRetval`, and tf.data's rewrites then mistake the function
    # for a pipeline and fail. They leave alone a function without this mark.
    if all(output.dtype != tf.int32 for output in function.graph.outputs):
        attributes["_tf_data_function"] = True
    return type(function).from_func_graph(function.graph, function.function_type, attributes)


def _rounds(node: Any) -> bool:
    if node.op in CHEAP and node.op not in _ARITHMETIC:
        return False
    dtype = tf.as_dtype(node.attr["T"].type) if "T" in node.attr else tf.float32
    return dtype.is_floating or dtype.is_complex


def _optimized(graph: Any, outputs: list[str]) -> Any:
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph)
    meta_graph.collection_def["train_op"].node_list.value.extend(outputs)
    nodes = meta_graph.graph_def.node
    for node in [node for node in nodes if node.op == "Placeholder"]:
        # At run time Grappler knows the arguments' shapes, but here it trusts no placeholder's.
        fed = nodes.add()
        fed.CopyFrom(node)
        fed.name = f"{node.name}/fed"
        node.op, node.attr["T"].type = "EnsureShape", fed.attr["dtype"].type
        node.input.append(fed.name)
        del node.attr["dtype"]
    for node in nodes:
        node.device = "/device:CPU:0"
    config = context.context().config
    rewrites = config.graph_options.rewrite_options
    rewrites.min_graph_nodes = -1
    rewrites.constant_folding = rewrites.layout_optimizer = rewrites.OFF  # As tf.data has them.
    return tf_optimizer.OptimizeGraph(config, meta_graph, verbose=False)


def _arithmetic(graph: Any, outputs: list[str]) -> list[frozenset[Hashable]]:
    """Returns, for each output, the trees of floating-point operations that lead to it."""
    nodes = {node.name: node for node in graph.node}

    @functools.cache
    def trees(name: str) -> frozenset[Hashable]:
        node = nodes[name]
        inputs = [trees(source.partition(":")[0]) for source in node.input if source[0] != "^"]
        if node.op == "Placeholder" or "Random" in node.op:
            return frozenset(["input"])
        if not any(inputs) or not _rounds(node):
            return frozenset().union(*inputs)
        return frozenset([(node.op, frozenset(inputs) if node.op in _COMMUTATIVE else (*inputs,))])

    for name in nodes:  # In graph order, so that a long chain does not recurse deeply.
        trees(name)
    return [trees(name) for name in outputs]
