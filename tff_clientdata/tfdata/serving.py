"""Calling users' functions while a graph is traced, and trying out what their traces would be."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
import xxhash

from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.errors import InputError, SpecMismatchError
from tff_clientdata.tfdata.definitions import Definition


class UntraceableFunctionError(InputError, TypeError):
    """A user's function that works eagerly only."""


def concrete(fn: Callable[..., Any], *specs: tf.TensorSpec, **options: Any) -> Any:
    """Traces a function of this library's, which AutoGraph leaves alone, with these arguments."""
    function = tf.function(unconverted(lambda *inputs: fn(*inputs)), **options)
    return function.get_concrete_function(*specs)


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


@dataclasses.dataclass
class Pooling:
    """What a dataset of many clients and the functions in it tell each other while it is traced.

    Attributes:
        may_call_python: Whether it is an eager dataset, which runs in this process.
        trials: The trials of the users' functions that it holds.
        is_local: Whether a client's examples may come in another order in each process.
    """

    may_call_python: bool = False
    trials: list["Trial"] = dataclasses.field(default_factory=list)
    is_local: bool = False

    def __enter__(self) -> "Pooling":
        self._token = _pooling.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _pooling.reset(self._token)


_pooling = contextvars.ContextVar[Pooling]("pooling")


def pooling() -> Pooling:
    """Returns the `Pooling` of the dataset being traced. Any other graph gets a throwaway one."""
    return _pooling.get(Pooling())


@contextlib.contextmanager
def graph_seed(seed: int | None) -> Iterator[None]:
    """Makes the ops that are traced within take this seed in place of `tf.random.set_seed`'s."""
    graph = tf.compat.v1.get_default_graph()
    before, graph.seed = graph.seed, seed
    try:
        yield
    finally:
        graph.seed = before


class Trial:
    """A trace of a function of one scalar, which is only looked at.

    Attributes:
        function: The concrete function.
        takes_text: Whether the function formatted its argument, as `str` and f-strings do. A
            symbolic tensor gives the same text for every client.
    """

    def __init__(self, fn: Callable[[tf.Tensor], Any], dtype: tf.DType) -> None:
        self.takes_text = False

        def watched(argument: Any) -> Any:
            argument.__class__, argument.trial = _watched_class(argument.__class__), self
            return fn(argument)

        self.function = concrete(watched, tf.TensorSpec([], dtype))

    @functools.cached_property
    def definition(self) -> Definition:
        """The graph of the trace."""
        return Definition(self.function.graph.as_graph_def())

    @functools.cached_property
    def digest(self) -> int:
        """A hash of the graph, and of the values of the tensors that it captured."""
        state = xxhash.xxh3_128(str(self.definition.digest()).encode())
        with tf.init_scope():
            for value in self.function.captured_inputs:
                if value.dtype.is_numpy_compatible and not tf.is_symbolic_tensor(value):
                    state.update(tf.io.serialize_tensor(value).numpy())
        return state.intdigest()


@functools.cache
def _watched_class(base: Any) -> type:
    def text(tensor: Any) -> str:
        tensor.trial.takes_text = True
        return "<the id or path of the client that is read>"

    return type(base.__name__, (base,), {"__slots__": (), "__str__": text, "__repr__": text})
