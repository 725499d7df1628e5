"""The class of every dataset that this library returns, on TensorFlow's public API."""

import dataclasses
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.errors import InputError
from tff_clientdata.tfdata.definitions import Definition
from tff_clientdata.tfdata.specs import SpecLayout, layout_of

OTHER_POOL = "This iterator was restored from a checkpoint of other data, function or seed."

pooled_graphs: weakref.WeakSet[tf.Graph] = weakref.WeakSet()
"""The graphs that make a client's dataset for the pooled one, which reads it only once."""

# The methods that add a step to a dataset, by what they do to its length.
_KEEP_LENGTH = {"cache", "enumerate", "map", "prefetch", "shuffle", "snapshot", "with_options"}
_COMPUTE_LENGTH = {"batch", "ragged_batch", "repeat", "shard", "skip", "take", "window"}
_OTHER_STEPS = """apply bucket_by_sequence_length concatenate filter flat_map group_by_window
    ignore_errors interleave padded_batch rebatch rejection_resample scan sparse_batch take_while
    unbatch unique"""


@dataclasses.dataclass(frozen=True)
class Pool:
    """What a dataset knows of the pooled dataset that it was made from.

    Attributes:
        tag: A hash of the data and the seed, which checkpoints hold.
        is_local: Whether the order differs between processes.
        as_long: Returns a range of this dataset's length, or `None` if that is not known. The
            length is not asserted in the graph, where a worker of the tf.data service reads a part.
    """

    tag: int
    is_local: bool
    as_long: Callable[[], Any] = lambda: None

    def after(self, step: str, *args: Any, **kwargs: Any) -> "Pool":
        """Returns what is known once the method `step` has been called with these arguments."""
        if step in _KEEP_LENGTH:
            return self

        def as_long() -> Any:
            before = self.as_long() if step in _COMPUTE_LENGTH else None
            return None if before is None else getattr(before, step)(*args, **kwargs)

        return Pool(self.tag, self.is_local, as_long)


class ClientDataset(tf.data.Dataset):
    """A `tf.data.Dataset` with a declared spec, whose methods return datasets of the same class.

    Attributes:
        layout: The spec of its elements.
        pool: Set if it was made from a pooled dataset.
    """

    layout: SpecLayout
    pool: Pool | None = None
    _kept: tuple[Any, ...] = ()

    @classmethod
    def of_variant(
        cls, variant: tf.Tensor, layout: SpecLayout, source: Any = None, work: float | None = None
    ) -> "ClientDataset":
        """Returns the dataset that a dataset op made.

        Args:
            variant: The op's output.
            layout: The spec of its elements.
            source: The dataset that it stands for or was made from, if any.
            work: About how many examples a pass handles, as a hint for the accelerator.
        """
        made = tf.data.experimental.from_variant(variant, layout.spec)
        made.__class__ = _joined_class(ClientDataset, made.__class__)
        made.layout = layout
        return made.keeping(source)

    @classmethod
    def of(cls, dataset: Any, layout: SpecLayout | None = None) -> "ClientDataset":
        """Returns any dataset as one of this class, declaring `layout` as its spec if given."""
        is_own = isinstance(dataset, cls)
        if is_own and layout in (None, dataset.layout):
            return dataset
        variant = tf.data.experimental.to_variant(dataset)
        made = cls.of_variant(variant, layout or layout_of(dataset.element_spec), dataset)
        made.pool = dataset.pool if is_own else None
        return made

    def keeping(self, *objects: Any) -> "ClientDataset":
        """Makes the dataset keep alive what its ops rely on: functions and temporary files."""
        self._kept += objects
        return self

    @unconverted
    def __iter__(self) -> Any:
        return self._tagged(self._new_iterator())

    @unconverted
    def as_numpy_iterator(self) -> Any:
        """See `tf.data.Dataset.as_numpy_iterator`."""
        return self._tagged(super().as_numpy_iterator())

    @unconverted
    def cardinality(self) -> tf.Tensor:
        """See `tf.data.Dataset.cardinality`."""
        as_long = self.pool.as_long() if self.pool else None
        return super().cardinality() if as_long is None else as_long.cardinality()

    @unconverted
    def shard(self, num_shards: Any, index: Any, name: str | None = None) -> Any:
        """See `tf.data.Dataset.shard`."""
        if tf.get_static_value(num_shards) != 1:
            self._check_order_is_shared()
        return self._add_step("shard", num_shards, index, name)

    @unconverted
    def with_options(self, options: tf.data.Options, name: str | None = None) -> Any:
        """See `tf.data.Dataset.with_options`."""
        policy = options.experimental_distribute.auto_shard_policy
        if policy == tf.data.experimental.AutoShardPolicy.DATA:
            self._check_order_is_shared()
        return self._add_step("with_options", options, name)

    def _check_order_is_shared(self) -> None:
        if self.pool and self.pool.is_local:
            raise InputError(
                "This pooled dataset has another order in each process, so shards of it would lose "
                "and repeat examples. Give create_tf_dataset_from_all_clients, and any shuffle in "
                "preprocess, a seed; or pass it num_shards= and shard_index=."
            )

    def _add_step(self, step: str, /, *args: Any, **kwargs: Any) -> Any:
        result = self._run_step(step, *args, **kwargs)
        if step == "apply" and isinstance(result, ClientDataset):
            return result  # The function's own steps have passed the pool on.
        is_same = not isinstance(result, ClientDataset) and result.element_spec is self.element_spec
        result = self.of(result, self.layout if is_same else None)
        joined = (*args, *kwargs.values()) if step == "concatenate" else ()
        pools = [d.pool for d in (self, *joined) if isinstance(d, ClientDataset) and d.pool]
        if pools and result is not self:
            result.pool = max(pools, key=lambda pool: pool.is_local).after(step, *args, **kwargs)
        return result

    def _run_step(self, step: str, /, *args: Any, **kwargs: Any) -> Any:
        """Calls TensorFlow's method of this name. The accelerator has faster ways for some."""
        if step == "shuffle" and tf.compat.v1.get_default_graph() in pooled_graphs:
            return self._shuffle_once(*args, **kwargs)
        result = getattr(tf.data.Dataset, step)(self, *args, **kwargs)
        if step == "snapshot" and self.pool and tf.executing_eagerly():
            # With state, such as a variable, the graph alone would not determine the examples.
            graph = Definition.of(result, refuse_state=True)
            return graph.with_snapshot_named().dataset(self.of(result))
        return result

    def _shuffle_once(
        self,
        buffer_size: Any,
        seed: Any = None,
        reshuffle_each_iteration: Any = True,
        name: Any = None,
    ) -> "ClientDataset":
        """Uses the op's first version, which gives the same first pass and can be checkpointed."""
        first, second = shuffle_seeds(seed)
        variant = tf.raw_ops.ShuffleDataset(
            input_dataset=tf.data.experimental.to_variant(self),
            buffer_size=tf.convert_to_tensor(buffer_size, tf.int64),
            seed=first,
            seed2=second,
            reshuffle_each_iteration=reshuffle_each_iteration,
            **self.layout.attributes,
        )
        return self.of_variant(variant, self.layout, self)

    def _new_iterator(self) -> Any:
        return super().__iter__()

    def _tagged(self, iterator: Any) -> Any:
        """Adds the pool's tag to what a checkpoint saves of an iterator.

        The pooled dataset checks its tag too, but not once a prefetch has read it to the end.
        """
        if self.pool and tf.executing_eagerly():
            iterator.__class__ = _joined_class(iterator.__class__, tf.Module)
            tf.Module.__init__(iterator)
            iterator.pool_tag = _PoolTag(self.pool.tag)  # A module's attributes are saved with it.
        return iterator


class _PoolTag(tf.train.experimental.PythonState):
    def __init__(self, tag: int) -> None:
        self._text = str(tag)

    def serialize(self) -> str:
        return self._text

    def deserialize(self, string_value: Any) -> None:
        if tf.compat.as_str(string_value) != self._text:
            raise tf.errors.InvalidArgumentError(None, None, OTHER_POOL)


def shuffle_seeds(seed: Any) -> list[Any]:
    """Returns the two seeds that `Dataset.shuffle` gives its op. Two zeros mean no seed."""
    first, second = tf.compat.v1.random.get_seed(seed)
    if tf.is_tensor(second):
        second = tf.convert_to_tensor(second, tf.int64)
        second = tf.where(
            tf.equal(second, 0) & (first == 0), tf.constant(2**31 - 1, tf.int64), second
        )
    return [0 if value is None else value for value in (first, second)]


@functools.cache
def _joined_class(*bases: Any) -> type:
    """Returns a subclass to give an existing object: TensorFlow's constructors are private."""
    return types.new_class(bases[0].__name__, bases)


def _step_method(step: str) -> Callable[..., Any]:
    @functools.wraps(getattr(tf.data.Dataset, step))
    def method(self: ClientDataset, /, *args: Any, **kwargs: Any) -> Any:
        return self._add_step(step, *args, **kwargs)

    return unconverted(method)


for _step in {*_KEEP_LENGTH, *_COMPUTE_LENGTH, *_OTHER_STEPS.split()} - vars(ClientDataset).keys():
    if hasattr(tf.data.Dataset, _step):
        setattr(ClientDataset, _step, _step_method(_step))
