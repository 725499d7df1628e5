"""What is known about a pipeline that decides how its iterator is made."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tff_clientdata.tfdata import lean

# Steps that tf.data removes where they do nothing, before it fuses a shuffle with a repeat.
_MAYBE_NO_OPS = frozenset(["Map", "ParallelMap", "Prefetch", "Repeat", "Shard", "Skip", "Take"])


class Traits(NamedTuple):
    """See the module.

    Attributes:
        work: About how many examples one pass handles. It is infinite, which leaves the pipeline
            to tf.data's rewrites, if that is unknown, if each is costly, or if a rewrite could
            change the results.
        ends_in_shuffle: Whether its last step is a shuffle, but for steps that may do nothing.
        pool: Of a pooled dataset, the tag of its data and order.
        is_local: Whether it is a pooled dataset whose order differs between processes.
        is_narrow: Whether every step's elements are a few numbers an example.
    """

    work: float = math.inf
    ends_in_shuffle: bool = False
    pool: int | None = None
    is_local: bool = False
    is_narrow: bool = False


def traits_of(dataset: Any, source_work: float | None = None) -> Traits:
    """Returns the traits of any dataset, whose sources hold `source_work` examples if given."""
    known = getattr(dataset, "traits", None)
    if known is not None:
        return known
    inputs = [traits_of(source, source_work) for source in dataset._inputs()]
    if not tf.executing_eagerly():
        return inputs[0]._replace(work=math.inf) if len(inputs) == 1 else Traits()
    if not inputs:
        count = int(dataset.cardinality()) if source_work is None else source_work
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
    pool = before.pool if len(inputs) == 1 else None
    is_narrow = not dataset._functions() and all(traits.is_narrow for traits in inputs)
    return Traits(work, shuffled, pool, any(traits.is_local for traits in inputs), is_narrow)
