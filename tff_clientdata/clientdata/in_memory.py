"""Clients held in memory, as lists and arrays."""

from __future__ import annotations

from typing import Any

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tfdata
from tff_clientdata.clientdata.base import ClientDataView
from tff_clientdata.sources.memory import MemorySource


class NoClientsError(InputError, IndexError):
    """No clients at all, which TFF reports as an `IndexError`."""


class TestClientData(ClientDataView):
    """Clients held in memory, in the order given. The data is copied.

    Args:
        tensor_slices_dict: For each id, what `tf.data.Dataset.from_tensor_slices` takes: a list,
            or a tuple or dict of lists, NumPy arrays and tensors whose first axis is examples.
        element_type_structure: The spec of every client; by default the first non-empty one's.
            With it, Python lists take its dtypes, may be empty, and may hold examples of
            different shapes.
    """

    __test__ = False  # Not a test class, whatever pytest makes of its name.

    def __init__(
        self, tensor_slices_dict: dict[Any, Any], element_type_structure: Any = None
    ) -> None:
        _check_values(tensor_slices_dict)
        spec = element_type_structure
        declared = None if spec is None else tfdata.element_of(tfdata.layout_of(spec).spec)
        super().__init__(MemorySource(tensor_slices_dict, declared))


def _check_values(clients: Any) -> None:
    if not isinstance(clients, dict):
        raise TypeError(f"Expected dict, found {type(clients).__name__}: pass {{id: examples}}.")
    if not clients:
        raise NoClientsError("At least one client_id is needed, but the dict is empty.")
    first = next(iter(clients.values()))
    if nested.is_namedtuple(first) or not isinstance(first, list | tuple | dict):
        raise TypeError(
            f"Expected list, tuple or dict, found {type(first).__name__}, as a client's examples."
        )
    for client_id, value in clients.items():
        if not isinstance(value, type(first)):
            raise TypeError(
                f"Expected {type(first).__name__}, found {type(value).__name__}, for client "
                f"{client_id!r}: every client needs the same structure."
            )
