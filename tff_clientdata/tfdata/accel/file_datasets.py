"""Users' datasets of one file each, from a single trace of their function."""

import dataclasses
import functools
import os
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from tff_clientdata.tfdata.accel import lean
from tff_clientdata.tfdata.accel.dataset import FastDataset
from tff_clientdata.tfdata.purity import fingerprint
from tff_clientdata.tfdata.serving import Trial, call_traced
from tff_clientdata.tfdata.specs import layout_of

_EXAMPLE_BYTES = 256  # To guess from a file's size whether its dataset is small.


def read(fn: Callable[[Any], Any], path: str) -> Any:
    """Returns `fn(path)`, from one trace of `fn` where that is sure to give the same dataset."""
    key = fingerprint(fn)
    source = _source_trace(_Keyed(key, fn)) if key is not None and tf.executing_eagerly() else None
    return fn(path) if source is None else source(path)


@dataclasses.dataclass(frozen=True)
class _Keyed:
    """A function that compares by its fingerprint."""

    key: Hashable
    fn: Any = dataclasses.field(compare=False)


@functools.lru_cache(16)
def _source_trace(keyed: _Keyed) -> Any:
    try:
        trial = Trial(functools.partial(call_traced, keyed.fn), tf.string)
    except Exception:  # It needs the path as Python text, which the eager call gives it.
        return None
    function, kinds = trial.function, {node.op for node in lean.all_nodes(trial.function)}
    is_random = trial.definition.draws() or trial.definition.shuffles()
    uses_path = function.inputs[0].consumers() and not trial.takes_text
    if is_random or kinds & lean.CALLBACKS or not uses_path or fingerprint(keyed.fn) != keyed.key:
        return None
    is_cheap = all("Dataset" in kind or kind in lean.CHEAP for kind in kinds)

    def read_file(path: str) -> Any:
        dataset = function(tf.constant(path))
        if not (is_cheap and isinstance(dataset, tf.data.Dataset) and os.path.isfile(path)):
            return dataset
        layout, work = layout_of(dataset.element_spec), os.path.getsize(path) // _EXAMPLE_BYTES
        return FastDataset.of_variant(dataset._variant_tensor, layout, dataset, work)

    return read_file
