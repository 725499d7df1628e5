"""The few primitives that datasets are built from, as TensorFlow's public API does them."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.serving import concrete
from tff_clientdata.tfdata.specs import SpecLayout


class Engine:
    """The plain engine. The accelerator is its subclass, and must give the same results.

    Attributes:
        datasets: The class of the datasets that it makes.
    """

    datasets: type[ClientDataset] = ClientDataset

    def slices(
        self, components: list[tf.Tensor], layout: SpecLayout, count: float
    ) -> ClientDataset:
        """Returns the dataset of the rows of some tensors, which have about `count` rows."""
        return self.datasets.of_variant(slice_op(*components, **layout.attributes), layout)

    def function(self, fn: Callable[..., Any], *specs: tf.TensorSpec, is_light: bool) -> Any:
        """Traces a function of this library's, for a dataset op to call.

        Args:
            fn: The function.
            *specs: Its arguments.
            is_light: Whether it only moves data on the CPU, so that optimising it gains nothing.
        """
        return concrete(fn, *specs)

    def file_dataset(self, fn: Callable[[Any], Any], path: str) -> Any:
        """Returns `fn(path)`, a user's dataset of one file. The accelerator traces `fn` once."""
        return fn(path)

    def map_file(self, path: str, count: int, dtype: tf.DType) -> tf.Tensor:
        """Returns a file's first `count` values as a vector, mapped each time the graph runs."""
        # Constant folding would copy the whole file into private memory. So the op is in a graph of
        # its own, which is run without optimisation, and that graph is picked by a zero that
        # folding cannot compute.
        zero = tf.data.Dataset.range(0).cardinality()
        serialized = tf.gather([_graph_that_maps(path, count, dtype)], zero)
        (vector,) = tf.raw_ops.GetElementAtIndex(
            dataset=tf.raw_ops.DatasetFromGraph(graph_def=serialized),
            index=zero,
            output_types=[dtype],
            output_shapes=[[count]],
        )
        return vector


def slice_op(*components: tf.Tensor, output_types: Any, output_shapes: Any) -> tf.Tensor:
    """Runs the op of `from_tensor_slices`, given the attributes that other dataset ops take."""
    return tf.raw_ops.TensorSliceDataset(components=components, output_shapes=output_shapes)


def unoptimised() -> tf.data.Options:
    """Returns the options that turn off tf.data's rewrites and autotuning."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return options


def _graph_that_maps(path: str, count: int, dtype: tf.DType) -> bytes:
    """Returns a serialized dataset whose only element is the mapped file."""
    with tf.Graph().as_default() as graph:
        vector = tf.raw_ops.ImmutableConst(dtype=dtype, shape=[count], memory_region_name=path)
        dataset = tf.data.Dataset.from_tensors(vector).with_options(unoptimised())
    definition = graph.as_graph_def()
    definition.node.append(_result_node())
    definition.node[-1].input[:] = [tf.data.experimental.to_variant(dataset).op.name]
    return definition.SerializeToString(deterministic=True)


@functools.cache
def _result_node() -> Any:
    """Returns the node that ends every serialized dataset, and names its result."""
    with tf.init_scope():
        variant = tf.data.experimental.to_variant(tf.data.Dataset.range(0))
        serialized = tf.raw_ops.DatasetToGraphV2(input_dataset=variant).numpy()
    return tf.compat.v1.GraphDef.FromString(serialized).node[-1]
