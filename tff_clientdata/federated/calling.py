"""Computations that can be called with any client id."""

from typing import Any

import tensorflow_federated as tff

from tff_clientdata.base.errors import InputError


class TextComputation(tff.framework.ConcreteComputation):
    """A computation that passes `str` arguments as UTF-8, where TFF would accept only ASCII."""

    def __init__(self, computation: Any) -> None:
        super().__init__(
            computation_proto=tff.framework.serialize_computation(computation),
            context_stack=tff.framework.get_context_stack(),
            annotated_type=computation.type_signature,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*_encoded(args), **_encoded(kwargs))


def _encoded(value: Any) -> Any:
    if isinstance(value, str):
        if value.endswith("\0"):
            raise InputError(f"TFF would drop the last character of {value!r}: rename the client.")
        return value if value.isascii() else value.encode()
    if isinstance(value, list):
        return [_encoded(item) for item in value]
    if type(value) is tuple:
        return tuple(map(_encoded, value))
    return {k: _encoded(item) for k, item in value.items()} if type(value) is dict else value
