"""Running backends' and users' dataset functions, in or out of a graph."""

import functools
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.errors import InputError, SpecMismatchError, UnknownClientError
from tff_clientdata.tfdata import captures, lean, traces
from tff_clientdata.tfdata.fast import wrap
from tff_clientdata.tfdata.fingerprint import fingerprint
from tff_clientdata.tfdata.specs import Layout

_EXAMPLE_BYTES = 256  # To guess from a file's size whether its dataset is small.


class UnknownClientOpError(UnknownClientError, tf.errors.InvalidArgumentError):
    """What the function raises eagerly for an unknown id: also the error of its graph."""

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
    autograph = tf.__internal__.autograph
    try:
        return autograph.tf_convert(fn, autograph.control_status_ctx())(argument)
    except SpecMismatchError:
        raise
    except Exception as error:
        raise UntraceableFunctionError(
            f"{getattr(fn, '__qualname__', fn)} could not be traced, as the pooled dataset, "
            f"tf.function and TFF need: there {name} is symbolic, with no Python value. Use "
            "TensorFlow ops on it, or call save(path), which reads eagerly, and use the store. "
            f"The cause: {type(error).__name__}: {error}"
        ) from error


def reusable_source(fn: Callable[[Any], Any], path: str) -> Any:
    """Returns `fn(path)`, from one trace of `fn` where that is sure to give the same dataset."""
    key = fingerprint(fn)
    source = _source_trace(_Keyed(key, fn)) if key is not None and tf.executing_eagerly() else None
    return fn(path) if source is None else source(path)


class _Keyed(tuple):
    """A function that compares by its fingerprint."""

    fn: Any

    def __new__(cls, key: Any, fn: Any) -> "_Keyed":
        made = super().__new__(cls, [key])
        made.fn = fn
        return made


@functools.lru_cache(16)
def _source_trace(keyed: _Keyed) -> Any:
    try:
        traced = tf.function(lambda path: keyed.fn(_without_text(path)))
        function = traced.get_concrete_function(tf.TensorSpec([], tf.string))
    except Exception:  # It needs the path as Python text, which the eager call gives it.
        return None
    kinds = {node.op for node in lean.all_nodes(function)}
    random = any(
        word in kind for kind in kinds for word in ("Random", "Shuffle", "Sampl", "Multinomial")
    )
    uses_path = bool(function.inputs[0].consumers())
    if random or kinds & traces.CALLBACKS or not uses_path or fingerprint(keyed.fn) != keyed[0]:
        return None
    is_cheap = all("Dataset" in kind or kind in lean.CHEAP for kind in kinds)

    def read(path: str) -> Any:
        dataset = function(tf.constant(path))
        if not (is_cheap and isinstance(dataset, tf.data.Dataset) and os.path.isfile(path)):
            return dataset
        return wrap(dataset, work=os.path.getsize(path) // _EXAMPLE_BYTES)

    return read


@unconverted
def _without_text(tensor: tf.Tensor) -> tf.Tensor:
    """Makes `str(tensor)` and f-strings fail, where they would give the same text for any path."""
    tensor.__class__ = _textless(tensor.__class__)
    return tensor


@functools.cache
def _textless(cls: Any) -> type:
    return type(cls.__name__, (cls,), {"__slots__": (), "__str__": None, "__repr__": None})


def traced_by_position(trace: Callable[[tf.Tensor], Any], layout: Layout) -> Callable[[int], Any]:
    """Returns an eager function from a position to the dataset that `trace` builds in a graph."""
    function = tf.function(trace, input_signature=[tf.TensorSpec([], tf.int64)], autograph=False)

    def read(position: int) -> Any:
        dataset = wrap(function(position), layout)
        dataset._made_by = function  # Which keeps the temporary files that it reads.
        return dataset

    return read
