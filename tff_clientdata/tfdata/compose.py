"""How views make their datasets from their parents', eagerly and in graphs alike."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tff_clientdata.base import nested
from tff_clientdata.base.autograph import unconverted
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.gate import wrap
from tff_clientdata.tfdata.specs import SpecLayout, layout_of


class _Arrange:
    def __init__(self, paths: Any, source: SpecLayout, layout: SpecLayout) -> None:
        self.trace_key = repr(paths), layout
        self._paths, self._unpacked, self._layout = paths, type(source.spec) is tuple, layout

    @unconverted
    def __call__(self, *args: Any) -> Any:
        return self._layout.flatten(
            nested.arranged(args if self._unpacked else args[0], self._paths)
        )


def arranged(dataset: ClientDataset, paths: Any, layout: SpecLayout) -> ClientDataset:
    """Returns a dataset whose elements are `nested.arranged` by `paths`."""
    numbered = nested.numbered(dataset.layout.spec)
    if tf.nest.flatten(numbered) == tf.nest.flatten(nested.arranged(numbered, paths)):
        return wrap(dataset, layout)  # The same components need no `map`.
    return wrap(dataset.map(_Arrange(paths, dataset.layout, layout)), layout)


def _flat(dataset: ClientDataset) -> ClientDataset:
    """Returns a dataset as tuples of its component tensors, which a `map` passes on as they are."""
    dtypes, shapes = dataset.layout.attributes.values()
    return wrap(dataset, layout_of(tuple(map(tf.TensorSpec, shapes, dtypes))))


def choose(
    position: tf.Tensor, starts: Sequence[int], read: Callable[[int], Any], layout: SpecLayout
) -> ClientDataset:
    """Returns `read(i)` for the `i` at which `starts[i] <= position < starts[i + 1]`."""

    def among(first: int, stop: int) -> tf.Tensor:
        if stop - first == 1:
            return tf.data.experimental.to_variant(read(first))
        middle = (first + stop) // 2
        # An iterator can be checkpointed over `If` ops, but not over a `Case`.
        is_early = position < starts[middle]
        return tf.cond(is_early, lambda: among(first, middle), lambda: among(middle, stop))

    return wrap(tf.data.experimental.from_variant(among(0, len(starts) - 1), layout.spec), layout)


def _present(*components: tf.Tensor) -> Any:
    """Wraps an example in an `Optional`, so that an empty one can mark the end."""
    return tf.experimental.Optional.from_value(components)


def _end_together(client: tf.Tensor, parts: tuple[Any, ...]) -> tf.Tensor:
    present = tf.stack([part.has_value() for part in parts])
    with tf.control_dependencies([_assert_equal(present, client)]):
        return tf.identity(present[0])


def _values(_: tf.Tensor, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part.get_value() for part in parts)


def _assert_equal(values: tf.Tensor, client: Any) -> Any:
    message = "zip needs equal numbers of examples in every part, but they differ for client"
    equal = tf.reduce_all(tf.equal(values, values[0]))
    return tf.raw_ops.Assert(condition=equal, data=[message, client])


def joined(datasets: Any, layout: SpecLayout, client: Any = None) -> ClientDataset:
    """Zips a structure of datasets. Given their client's id, it fails if their lengths differ."""
    if client is None:
        return wrap(tf.data.Dataset.zip(datasets), layout)
    parts = tuple(tf.nest.flatten(datasets))  # In the order of the result's components.
    lengths = tf.stack([part.cardinality() for part in parts])

    def by_length() -> tf.Tensor:
        with tf.control_dependencies([_assert_equal(lengths, client)]):
            return tf.identity(tf.data.experimental.to_variant(tf.data.Dataset.zip(parts)))

    def by_marking_ends() -> tf.Tensor:
        marked = tuple(
            part.map(_present).concatenate(
                tf.data.Dataset.from_tensors(tf.experimental.Optional.empty(part.element_spec))
            )
            for part in map(_flat, parts)
        )
        named = tf.data.Dataset.zip((tf.data.Dataset.from_tensors(client).repeat(), marked))
        return tf.data.experimental.to_variant(wrap(named).filter(_end_together).map(_values))

    variant = tf.cond(tf.reduce_all(lengths >= 0), by_length, by_marking_ends)
    return wrap(tf.data.experimental.from_variant(variant, layout.spec), layout).keeping(parts)
