"""The accelerator: the engine's primitives, made faster with private parts of TensorFlow.

No other package may use a private name of TensorFlow's, and only `gate` may import this one.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.tfdata.accel import file_datasets, kernels, lean
from tff_clientdata.tfdata.accel.dataset import FastDataset
from tff_clientdata.tfdata.accel.traits import Traits, is_narrow
from tff_clientdata.tfdata.engine import Engine, slice_op
from tff_clientdata.tfdata.serving import concrete
from tff_clientdata.tfdata.specs import SpecLayout


class Accelerator(Engine):
    """See `Engine` for what each method does."""

    datasets = FastDataset

    def slices(self, components: list[tf.Tensor], layout: SpecLayout, count: float) -> FastDataset:
        traits = Traits(count, is_narrow=is_narrow(layout))
        return FastDataset(kernels.run(slice_op, layout, components), layout, traits)

    def function(self, fn: Callable[..., Any], *specs: tf.TensorSpec, is_light: bool) -> Any:
        function = concrete(fn, *specs, experimental_attributes={"_tf_data_function": True})
        return lean.single_device(function) if is_light else function

    def file_dataset(self, fn: Callable[[Any], Any], path: str) -> Any:
        return file_datasets.read(fn, path)

    def map_file(self, path: str, count: int, dtype: tf.DType) -> tf.Tensor:
        vector = tf.raw_ops.ImmutableConst(dtype=dtype, shape=[count], memory_region_name=path)
        # Constant folding leaves alone any op that has this attribute, and an empty list has no
        # other effect.
        empty_list = tf.compat.v1.AttrValue(list=tf.compat.v1.AttrValue.ListValue())
        vector.op._set_attr("_scoped_allocator", empty_list)
        return vector
