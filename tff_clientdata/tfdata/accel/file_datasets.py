"""Users' datasets of one file each, from a single trace of their function."""

import functools
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.base.autograph import unconverted
from tff_clientdata.tfdata.accel import lean
from tff_clientdata.tfdata.accel.dataset import FastDataset
from tff_clientdata.tfdata.purity import fingerprint
from tff_clientdata.tfdata.specs import layout_of

_EXAMPLE_BYTES = 256  # To guess from a file's size whether its dataset is small.


def read(fn: Callable[[Any], Any], path: str) -> Any:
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
    if random or kinds & lean.CALLBACKS or not uses_path or fingerprint(keyed.fn) != keyed[0]:
        return None
    is_cheap = all("Dataset" in kind or kind in lean.CHEAP for kind in kinds)

    def read_file(path: str) -> Any:
        dataset = function(tf.constant(path))
        if not (is_cheap and isinstance(dataset, tf.data.Dataset) and os.path.isfile(path)):
            return dataset
        layout, work = layout_of(dataset.element_spec), os.path.getsize(path) // _EXAMPLE_BYTES
        return FastDataset.of_variant(dataset._variant_tensor, layout, dataset, work)

    return read_file


@unconverted
def _without_text(tensor: tf.Tensor) -> tf.Tensor:
    """Makes `str(tensor)` and f-strings fail, where they would give the same text for any path."""
    tensor.__class__ = _textless(tensor.__class__)
    return tensor


@functools.cache
def _textless(cls: Any) -> type:
    return type(cls.__name__, (cls,), {"__slots__": (), "__str__": None, "__repr__": None})
