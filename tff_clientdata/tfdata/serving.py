"""Running backends' and users' dataset functions, in or out of a graph."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.base.errors import InputError, SpecMismatchError, UnknownClientError
from tff_clientdata.tfdata import captures
from tff_clientdata.tfdata.gate import wrap
from tff_clientdata.tfdata.specs import SpecLayout


class UnknownClientOpError(UnknownClientError, tf.errors.InvalidArgumentError):
    """An unknown id in an eager call. It is also of the class that a graph raises for one."""

    def __init__(self, message: str) -> None:
        tf.errors.InvalidArgumentError.__init__(self, None, None, message)
        self.args = (message,)

    def __reduce__(self) -> Any:
        return type(self), self.args


def serve(data: Any, client_id: Any) -> Any:
    """Returns a backend's dataset for an id, which may be a symbolic tensor."""
    if tf.is_symbolic_tensor(client_id):
        read, arguments = lambda i: data._trace(data._own_ids.graph_position(i)), [client_id]
    else:
        try:
            read, arguments = functools.partial(data._read, data._own_ids.position(client_id)), []
        except UnknownClientError as error:
            raise UnknownClientOpError(str(error)) from None
    dataset = captures.call(
        lambda *own: data._spec_checked(read(*own), client_id), arguments, data._concrete_functions
    )
    return wrap(dataset, data._spec_layout)


class UntraceableFunctionError(InputError, TypeError):
    """A user's function that works eagerly only."""


def call_traced(fn: Callable[..., Any], argument: Any, name: str = "the id") -> Any:
    """Calls a user's function while tracing, through AutoGraph as `tf.function` would.

    Args:
        fn: The function.
        argument: What it is given: symbolic here, where eager reads give a real value.
        name: What that is, for the error.
    """
    try:
        return _converted_call()(fn, argument)
    except SpecMismatchError:
        raise
    except Exception as error:
        raise UntraceableFunctionError(
            f"{getattr(fn, '__qualname__', fn)} could not be traced, as the pooled dataset, "
            f"tf.function and TFF need: there {name} is symbolic, with no Python value. Use "
            "TensorFlow ops on it, or call save(path), which reads eagerly, and use the store. "
            f"The cause: {type(error).__name__}: {error}"
        ) from error


def _call(fn: Callable[..., Any], argument: Any) -> Any:
    return fn(argument)


@functools.cache
def _converted_call() -> Callable[..., Any]:
    """Returns `_call` as AutoGraph converts it, which converts whatever it calls in turn."""
    return tf.autograph.to_graph(_call)


def traced_by_position(
    trace: Callable[[tf.Tensor], Any], layout: SpecLayout
) -> Callable[[int], Any]:
    """Returns an eager function from a position to the dataset that `trace` builds in a graph."""
    function = tf.function(trace, input_signature=[tf.TensorSpec([], tf.int64)], autograph=False)
    return lambda position: wrap(function(position), layout).keeping(function)
