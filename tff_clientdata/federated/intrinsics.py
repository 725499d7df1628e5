"""Finding the intrinsics that a computation calls."""

from collections.abc import Iterable
from typing import Any

import tensorflow_federated as tff

from tff_clientdata.base.errors import InputError
from tff_clientdata.federated import private


def count_intrinsics(computation: Any, uri: str | Iterable[str] | None = None) -> int:
    """Returns how many calls of intrinsics a computation holds, as written, before any lowering.

    Args:
        computation: A `tff.Computation`, a building block, or a process, for its `next`.
        uri: The intrinsic to count, such as `"federated_sum"`, or several; by default all.

    Raises:
        InputError: If TFF has no such intrinsic.
    """
    called = called_uris(building_block(computation))
    if uri is None:
        return len(called)
    wanted = list(uri) if isinstance(uri, Iterable) and not isinstance(uri, str) else [uri]
    for name in wanted:
        if private.definition_of(name) is None:
            raise InputError(
                f"uri must name an intrinsic of TFF, not {name!r}. This computation calls: "
                f"{', '.join(sorted(set(called))) or 'none'}."
            )
    return sum(name in wanted for name in called)


def round_of(value: Any) -> Any:
    """Returns a process's `next`, or anything else as it is."""
    return value.next if isinstance(value, tff.templates.IterativeProcess) else value


def building_block(value: Any) -> Any:
    """Returns the syntax tree of a computation, or of a process's round."""
    value = round_of(value)
    if isinstance(value, tff.framework.ComputationBuildingBlock):
        return value
    if isinstance(value, tff.framework.ConcreteComputation):
        return value.to_building_block()
    raise TypeError(
        "Expected a process, or a tff.Computation with declared parameter types, found "
        f"{type(value).__name__}."
    )


def nodes(block: Any, kind: type) -> list[Any]:
    """Returns the nodes of a syntax tree that are of one class, children first."""
    found = []

    def visit(node: Any) -> tuple[Any, bool]:
        if isinstance(node, kind):
            found.append(node)
        return node, False

    tff.framework.transform_postorder(block, visit)
    return found


def called_uris(block: Any) -> list[str]:
    """Returns the intrinsic of each call of one."""
    functions = (call.function for call in nodes(block, tff.framework.Call))
    return [f.uri for f in functions if isinstance(f, tff.framework.Intrinsic)]
