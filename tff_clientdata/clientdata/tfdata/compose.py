"""How views make their datasets from their parents', eagerly and in graphs alike."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tff_clientdata import nested
from tff_clientdata.clientdata.tfdata.fast import FastDataset, wrap
from tff_clientdata.clientdata.tfdata.specs import Layout


class _Pick:
    autograph_info__ = None

    def __init__(self, keys: tuple[Any, ...], source: Layout, layout: Layout) -> None:
        self.trace_key = keys, layout
        self._keys, self._unpacked, self._like = keys, type(source.spec) is tuple, layout.spec

    def __call__(self, *args: Any) -> Any:
        example = args if self._unpacked else args[0]
        return nested.rebuild(self._like, [example[key] for key in self._keys])


def picked(dataset: FastDataset, keys: tuple[Any, ...], layout: Layout) -> FastDataset:
    """Returns a dataset with only the features under `keys`."""
    return wrap(dataset.map(_Pick(keys, dataset.layout, layout)), layout)


def _is_kept(keep: tf.Tensor, _: Any) -> tf.Tensor:
    return keep


def _second(_: Any, example: Any) -> Any:
    return example


def masked(dataset: FastDataset, mask: tf.Tensor) -> FastDataset:
    """Returns the examples of a dataset at which `mask` is true."""
    pairs = wrap(tf.data.Dataset.zip((tf.data.Dataset.from_tensor_slices(mask), dataset)))
    count = tf.math.count_nonzero(mask)
    kept = pairs.filter(_is_kept).map(_second).apply(tf.data.experimental.assert_cardinality(count))
    return wrap(kept, dataset.layout)


def choose(
    position: tf.Tensor, starts: Sequence[int], read: Callable[[int], Any], layout: Layout
) -> FastDataset:
    """Returns `read(i)` for the `i` at which `starts[i] <= position < starts[i + 1]`."""

    def among(first: int, stop: int) -> tf.Tensor:
        if stop - first == 1:
            return tf.data.experimental.to_variant(read(first))
        middle = (first + stop) // 2
        # An iterator can be checkpointed over `If` ops, but not over a `Case`.
        is_early = position < starts[middle]
        return tf.cond(is_early, lambda: among(first, middle), lambda: among(middle, stop))

    return wrap(tf.data.experimental.from_variant(among(0, len(starts) - 1), layout.spec), layout)


def _count_one(count: tf.Tensor, _: Any) -> tf.Tensor:
    return count + 1


def _length(dataset: FastDataset) -> tf.Tensor:
    """Returns a dataset's length, reading it once if that is not known."""
    known = dataset.cardinality()
    is_unknown = tf.equal(known, tf.data.UNKNOWN_CARDINALITY)
    return tf.cond(
        is_unknown, lambda: dataset.reduce(tf.zeros([], tf.int64), _count_one), lambda: known
    )


def joined(datasets: Any, layout: Layout, client: Any = None) -> FastDataset:
    """Zips a structure of datasets. Given their client's id, it fails if their lengths differ."""
    if client is None:
        return wrap(tf.data.Dataset.zip(datasets), layout)
    parts = nested.leaves(datasets)
    lengths = tf.stack([_length(part) for part in parts])
    message = [
        "zip needs equal numbers of examples in every part, but client",
        client,
        "has",
        lengths,
    ]
    equal = tf.reduce_all(tf.equal(lengths, lengths[0]))
    with tf.control_dependencies([tf.raw_ops.Assert(condition=equal, data=message, summarize=32)]):
        length = tf.identity(lengths[0])
    # Checked again while reading, since a part with a random filter has no fixed length.
    exact = tf.data.experimental.assert_cardinality(length)
    return wrap(tf.data.Dataset.zip(nested.map_leaves(exact, datasets)), layout)
