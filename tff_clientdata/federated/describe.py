"""What a round sends between the server and the clients."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow_federated as tff

from tff_clientdata.federated.intrinsics import building_block


@dataclasses.dataclass(frozen=True)
class Transfer:
    """One broadcast or aggregate.

    Attributes:
        direction: `"broadcast"`, to the clients, or `"aggregate"`, from them.
        uri: The intrinsic, such as `"federated_sum"`.
        type: The `tff.Type` of what one client receives or sends.
        bytes_per_client: The size of its tensors; `None` if the type does not fix it, as with
            strings, sequences and unknown dimensions.
        uses_client_data: Whether what is sent depends on an argument placed at the clients. Every
            result of a TensorFlow computation is taken to depend on all of its arguments.
    """

    direction: str
    uri: str
    type: Any
    bytes_per_client: int | None
    uses_client_data: bool


@dataclasses.dataclass(frozen=True)
class Round:
    """A round's transfers, each kind in the order of its calls. `str` gives the printed text."""

    broadcasts: tuple[Transfer, ...]
    aggregates: tuple[Transfer, ...]

    def __str__(self) -> str:
        lines = []
        for title, transfers in ("Broadcast", self.broadcasts), ("Aggregated", self.aggregates):
            sizes = [t.bytes_per_client for t in transfers]
            total = sum(size or 0 for size in sizes)
            lines.append(f"{title}: {'at least ' * (None in sizes)}{total:,} bytes per client")
            for transfer, size in zip(transfers, sizes, strict=True):
                facts = ["size varies" if size is None else f"{size:,} bytes"]
                if transfer.direction == "aggregate":
                    facts.append(f"{'consumes' if transfer.uses_client_data else 'no'} client data")
                lines.append(f"  {transfer.uri}, {', '.join(facts)}: {transfer.type}")
        return "\n".join(lines)

    def _ipython_display_(self) -> None:
        """Keeps a notebook from showing again what `describe_round` has printed."""


def describe_round(process: Any) -> Round:
    """Prints what a round broadcasts and aggregates, and returns the same facts. Nothing is run.

    Sizes are those of the tensors, without any framing or cryptography that a deployment adds.

    Args:
        process: A learning or iterative process, or a `tff.Computation`.
    """
    block, flow = building_block(process), _Flow()
    flow.call(flow.value(block, {}), _placed_at_clients(block.type_signature.parameter))
    found = Round(
        broadcasts=tuple(t for t in flow.transfers if t.direction == "broadcast"),
        aggregates=tuple(t for t in flow.transfers if t.direction == "aggregate"),
    )
    print(found)
    return found


class _Flow:
    """Evaluates a syntax tree over one fact: whether a value depends on client data.

    A value is a bool, a list for a struct (placed or not), or a Python function.
    """

    def __init__(self) -> None:
        self.transfers: list[Transfer] = []

    def value(self, node: Any, scope: Mapping[str, Any]) -> Any:
        match node:
            case tff.framework.Reference():
                return scope[node.name]
            case tff.framework.Selection():
                return _field(self.value(node.source, scope), node.as_index())
            case tff.framework.Struct():
                return [self.value(child, scope) for child in node]
            case tff.framework.Block():
                scope = dict(scope)
                for name, local in node.locals:
                    scope[name] = self.value(local, scope)
                return self.value(node.result, scope)
            case tff.framework.Lambda():
                outer = dict(scope)  # A later local may take a name that the body uses.
                return lambda arg: self.value(node.result, outer | {node.parameter_name: arg})
            case tff.framework.Call():
                argument = False if node.argument is None else self.value(node.argument, scope)
                return self.call(self.value(node.function, scope), argument)
            case tff.framework.Intrinsic():
                return lambda arg: self._intrinsic(node, arg)
        return False

    def call(self, function: Any, argument: Any) -> Any:
        return function(argument) if callable(function) else _any([function, argument])

    def _intrinsic(self, node: Any, argument: Any) -> Any:
        uri, definition, signature = node.uri, node.intrinsic_def(), node.type_signature
        if uri in ("federated_map", "federated_map_all_equal", "federated_apply"):
            return self.call(_field(argument, 0), _field(argument, 1))
        if uri.startswith(("federated_zip_at", "federated_value_at")):
            return argument
        if definition.broadcast_kind:
            self._record("broadcast", uri, signature.result.member, argument)
            return argument if uri == "federated_broadcast" else _any(argument)
        if definition.aggregation_kind:
            sent = signature.parameter
            if isinstance(sent, tff.FederatedType):
                sent = sent.member
            elif uri == "federated_weighted_mean":
                sent = tff.StructType([("value", sent[0].member), ("weight", sent[1].member)])
            else:
                sent = sent[0].member
            self._record("aggregate", uri, sent, argument)
        return _any(argument)

    def _record(self, direction: str, uri: str, sent: Any, value: Any) -> None:
        self.transfers.append(Transfer(direction, uri, sent, _size(sent), _any(value)))


def _placed_at_clients(kind: Any) -> Any:
    if isinstance(kind, tff.StructType):
        return [_placed_at_clients(child) for child in kind]
    return isinstance(kind, tff.FederatedType) and kind.placement is tff.CLIENTS


def _field(value: Any, index: int) -> Any:
    return value[index] if isinstance(value, list) else value


def _any(value: Any) -> bool:
    return any(map(_any, value)) if isinstance(value, list) else value is True


def _size(kind: Any) -> int | None:
    if isinstance(kind, tff.StructType):
        sizes = [_size(child) for child in kind]
        return None if None in sizes else sum(size or 0 for size in sizes)
    if not isinstance(kind, tff.TensorType) or not tff.types.is_shape_fully_defined(kind.shape):
        return None
    dtype = np.dtype(kind.dtype)
    return None if dtype.kind in "OSU" else math.prod(kind.shape) * dtype.itemsize
