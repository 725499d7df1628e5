"""Calling users' functions while a graph is traced."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.base.errors import InputError, SpecMismatchError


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
