"""What is known about a pipeline that decides how its iterator is made."""

import functools
import math
from typing import Any, NamedTuple

import tensorflow as tf

from tff_clientdata.tfdata.accel import lean
from tff_clientdata.tfdata.specs import SpecLayout

_NARROW = 256
# Steps that tf.data removes where they do nothing, before it fuses a shuffle with a repeat.
_MAYBE_NO_OPS = frozenset(["Map", "ParallelMap", "Prefetch", "Repeat", "Shard", "Skip", "Take"])


class Traits(NamedTuple):
    """The facts about one dataset.

    Attributes:
        work: About how many examples one pass handles. It is infinite, which leaves the pipeline
            to tf.data's rewrites, if that is unknown, if each is costly, or if a rewrite could
            change the results.
        ends_in_shuffle: Whether its last step is a shuffle, but for steps that may do nothing.
        is_narrow: Whether every step's elements are a few numbers an example.
    """

    work: float = math.inf
    ends_in_shuffle: bool = False
    is_narrow: bool = False


@functools.lru_cache(1024)
def is_narrow(layout: SpecLayout) -> bool:
    """Tells whether an element is a few numbers, or a batch of such."""
    total = 0.0
    for dtype, shape in zip(*layout.attributes.values(), strict=True):
        sizes = shape[1:] if shape.rank and shape[0] is None else shape
        is_known = sizes.is_fully_defined() and dtype not in (tf.string, tf.variant)
        total += sizes.num_elements() if is_known else math.inf
    return total <= _NARROW


def traits_of(dataset: Any) -> Traits:
    """Returns the traits of any dataset."""
    known = getattr(dataset, "traits", None)
    if known is not None:
        return known
    inputs = [traits_of(source) for source in dataset._inputs()]
    if not tf.executing_eagerly():
        return inputs[0]._replace(work=math.inf) if len(inputs) == 1 else Traits()
    if not inputs:
        count = int(dataset.cardinality())
        return Traits(count if count >= 0 else math.inf)
    step = type(dataset).__name__.strip("_").removesuffix("Dataset")
    before, work = inputs[0], sum(traits.work for traits in inputs)
    if step == "Options" or not all(lean.is_cheap(f.function) for f in dataset._functions()):
        work = math.inf
    elif step == "Repeat":
        # A repeat starts its input once more than it reads it, unless a rewrite fuses it with a
        # shuffle or removes it. That draws a seed, and so changes the order of the next pass.
        count = int(dataset._count)
        work = work * count if count > 1 and not before.ends_in_shuffle else math.inf
    shuffled = step == "Shuffle" or (step in _MAYBE_NO_OPS and before.ends_in_shuffle)
    narrow = not dataset._functions() and all(traits.is_narrow for traits in inputs)
    return Traits(work, shuffled, narrow)
