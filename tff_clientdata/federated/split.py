"""Cutting a round in two at its aggregates, with TFF's own compiler."""

import collections
import re
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff

from tff_clientdata.base.errors import InputError
from tff_clientdata.federated import private
from tff_clientdata.federated.intrinsics import building_block, called_uris, nodes, round_of

_UNREPEATABLE = re.compile("Random|TruncatedNormal|Multinomial|Timestamp|ShuffleDataset")


def split_at_aggregate(computation: Any) -> tuple[tff.Computation, tff.Computation]:
    """Returns the parts of a round before and after its aggregates, which neither part holds.

    Sums, means, minima and maxima are lowered and merged into one `federated_aggregate`; each kind
    of secure sum is merged into one more call. Inside a `tff.federated_computation`,
    `after(arg, run_aggregates(before(arg)))` is `computation(arg)`.

    Args:
        computation: A `tff.Computation`, or a process, for its `next`.

    Returns:
        `before`, from the original parameter to a struct with the arguments of each merged call,
        named `<uri>_param`; and `after`, from `original_arg` (unless there is no parameter) and
        `intrinsic_results`, named `<uri>_result`, to the original result.

    Raises:
        InputError: If there is no aggregate, one needs the result of another, or both parts need
            the same random value, which each would draw for itself.
    """
    lowered, _ = tff.tensorflow.replace_intrinsics_with_bodies(building_block(computation))
    called = called_uris(lowered)
    aggregates = [make() for uri, make in private.NULL_AGGREGATES.items() if uri in called]
    if not aggregates:
        raise InputError("The computation has no aggregate to split at: pass a process's `next`.")
    try:
        parts = private.force_align_and_split_by_intrinsics(lowered, aggregates)
    except private.NonAlignableError as error:
        raise InputError(
            "The computation aggregates a value that depends on an earlier aggregate, so it has no "
            "single place to split. Split each of its phases instead."
        ) from error
    before, after = map(tff.framework.to_call_dominant, parts)  # Drops what a part does not use.
    _check_repeatable(before, after)

    original = round_of(computation).type_signature
    fields = [("intrinsic_results", after.type_signature.parameter.intrinsic_results)]
    if original.parameter is not None:
        fields.insert(0, ("original_arg", original.parameter))
    return (
        _computation(before, original.parameter, before.type_signature.result),
        _computation(after, tff.StructType(fields), original.result),
    )


def run_aggregates(arguments: tff.Value) -> collections.OrderedDict[str, tff.Value]:
    """Inside a `tff.federated_computation`, turns `before`'s result into what `after` takes."""
    results = collections.OrderedDict()
    for uri in private.NULL_AGGREGATES:
        if f"{uri}_param" in dir(arguments.type_signature):
            home = tff if hasattr(tff, uri) else tff.backends.mapreduce
            results[f"{uri}_result"] = getattr(home, uri)(*arguments[f"{uri}_param"])
    return results


def _computation(block: Any, parameter: Any, result: Any) -> tff.Computation:
    """Makes a syntax tree callable, with the Python containers that only types remember."""
    return tff.framework.ConcreteComputation(
        computation_proto=block.proto,
        context_stack=tff.framework.get_context_stack(),
        annotated_type=tff.FunctionType(parameter, result),
    )


def _check_repeatable(before: Any, after: Any) -> None:
    graphs = [
        {n.proto.tensorflow.graph_def.value for n in nodes(b, tff.framework.CompiledComputation)}
        for b in (before, after)
    ]
    for graph in map(tf.compat.v1.GraphDef.FromString, graphs[0] & graphs[1]):
        for node in [*graph.node, *(n for f in graph.library.function for n in f.node_def)]:
            if _UNREPEATABLE.search(node.op) and not node.op.startswith("Stateless"):
                raise InputError(
                    f"The computation uses the result of {node.op} both before and after its "
                    "aggregates, and each part would draw its own. Use a stateless random op, "
                    "with a seed from the state."
                )
