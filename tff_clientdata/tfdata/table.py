"""Static examples as a graph reads them: the counterpart of `Source.take`, in TensorFlow ops."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tff_clientdata.store import Feature
from tff_clientdata.store.decode import Run
from tff_clientdata.store.feature import Part


class Located(NamedTuple):
    """For each of some clients, as int64: its size, its mean example's bytes, and its address."""

    sizes: tf.Tensor
    row_bytes: tf.Tensor
    addresses: tf.Tensor


class Table(abc.ABC):
    """Clients that a graph first locates, and then reads in ranges of examples.

    Attributes:
        features: What an example holds, in order.
        width: How many numbers a client's address has. Only this table knows their meaning.
        max_size: No client has more examples.
        mean_size: About how many examples a client has.
        row_bytes: About how large an example is.
        folders: The temporary folders that it reads.
    """

    features: list[Feature]
    width: int
    max_size: int
    mean_size: float
    row_bytes: int
    folders: set[Any]

    @abc.abstractmethod
    def locate(self, positions: tf.Tensor, weigh: bool) -> Located:
        """Looks up a vector of clients. Unless `weigh`, their `row_bytes` may be a guess."""

    @abc.abstractmethod
    def read(
        self, addresses: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor, is_one: bool
    ) -> list[Run]:
        """Returns each of `parts` for one or more ranges of examples, one after another.

        Args:
            addresses: Each range's client.
            firsts: Each range's first example, within its client.
            counts: Each range's number of examples.
            is_one: Whether there is always exactly one range, which takes fewer ops to read.
        """

    @functools.cached_property
    def parts(self) -> list[Part]:
        """The stored parts of each feature in turn."""
        return [part for feature in self.features for part in feature.parts]


def branch(value: tf.Tensor, starts: Sequence[int], fn: Callable[[int], Any]) -> Any:
    """Returns `fn(i)` for the `i` at which `starts[i] <= value < starts[i + 1]`, in a graph."""

    def among(first: int, stop: int) -> Any:
        if stop - first == 1:
            return fn(first)
        middle = (first + stop) // 2
        # An iterator can be checkpointed over `If` ops, but not over a `Case`.
        is_early = value < starts[middle]
        return tf.cond(is_early, lambda: among(first, middle), lambda: among(middle, stop))

    return among(0, len(starts) - 1)


def offsets_of(lengths: tf.Tensor) -> tf.Tensor:
    """Returns where runs of these lengths start, and last where they end."""
    return tf.pad(tf.cumsum(lengths), [[1, 0]])
