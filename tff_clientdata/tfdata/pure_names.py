"""What is known to be pure: its result in a trace depends on its arguments alone.

TensorFlow's random ops and file readers count, since a trace holds the op and not its result.
Whatever is missing here only costs a new trace.
"""

import builtins
import collections
import functools
import itertools
import math
import operator
import re
from typing import Any

import numpy as np
import tensorflow as tf

# For each module, patterns of the names of its pure functions and classes.
_CALLABLES = {
    builtins: r"""abs all any bool bytes chr complex dict divmod enumerate filter float format
        frozenset int isinstance iter len list map max min next ord pow range reversed round set
        slice sorted str sum tuple zip \w+Error""",
    collections: "OrderedDict namedtuple",
    functools: "partial reduce",
    itertools: "accumulate chain combinations islice permutations product zip_longest",
    math: r"[a-z]\w*",
    operator: "add and_ eq floordiv ge getitem gt itemgetter le lt mod mul ne neg or_ sub truediv",
    np: r"""u?int\d+ float\d+ complex\d+ bool_? dtype [fi]info all any arange argm(ax|in) argsort
        array asarray clip concatenate cumsum diag dot expand_dims eye full(_like)? linspace max
        mean min ones(_like)? outer pad prod repeat reshape round sort squeeze [hv]?stack std sum
        tile transpose tri[lu] unique var where zeros(_like)?""",
    tf: r"""Assert RaggedTensor(Spec)? SparseTensor(Spec)? Tensor(Array|Shape|Spec)? argsort
        assert_\w+ batch_to_space bitcast boolean_mask broadcast_\w+ case cast clip_by_\w+ concat
        cond constant control_dependencies convert_to_tensor dynamic_(partition|stitch)
        edit_distance ensure_shape expand_dims fill fingerprint fold[lr] gather(_nd)?
        histogram_fixed_width(_bins)? identity(_n)? is_tensor linspace map_fn meshgrid name_scope
        one_hot ones(_like)? pad print range rank realdiv repeat reshape reverse(_sequence)? roll
        scan scatter_nd searchsorted sequence_mask shape(_n)? size slice sort split squeeze stack
        stop_gradient strided_slice switch_case tensor_scatter_nd_\w+ tile transpose
        truncate(div|mod) unique(_with_counts)? unravel_index unstack vectorized_map where
        while_loop zeros(_like)?""",
    tf.data: "Dataset FixedLengthRecordDataset TFRecordDataset TextLineDataset",
    tf.data.Dataset: "from_tensor_slices from_tensors range zip",
    tf.data.experimental: "CsvDataset assert_cardinality dense_to_ragged_batch ignore_errors",
    tf.debugging: r"Assert assert_\w+ check_numerics",
    tf.experimental: "Optional",
    tf.io: r"(de|en)code_\w+ (de)?serialize_\w+ parse_\w+ \w+Feature extract_jpeg_shape read_file",
    tf.nn: r"""\w*(elu|pool|conv|soft|norm|dropout|top_k)\w* bias_add embedding_lookup moments
        relu6 sigmoid silu swish tanh""",
    tf.raw_ops: r"[A-Z]\w*",
    tf.random: r"stateless_\w+ categorical gamma normal poisson shuffle truncated_normal uniform",
    **dict.fromkeys((tf.audio, tf.bitwise, tf.dtypes, tf.image, tf.linalg, tf.math), r"[a-z]\w*"),
    **dict.fromkeys((tf.nest, tf.ragged, tf.sets, tf.signal, tf.sparse, tf.strings), r"[a-z]\w*"),
}

# Attributes that are pure on plain data, arrays, tensors, specs, lookup tables and datasets.
_PLAIN_TYPES = (bytes, complex, collections.OrderedDict, float, int, list, set, slice, str, tuple)
_OF_TENSORS = """T all any argmax argmin as_list as_numpy_dtype assert_has_rank
    assert_is_compatible_with astype bounding_shape concat cumsum dense_shape dims dot dtype eps
    flat_values flatten from_nested_row_lengths from_nested_row_splits from_row_lengths
    from_row_splits from_sparse from_tensor from_uniform_row_length from_value from_value_rowids
    get_shape get_value has_value indices is_compatible_with is_floating is_fully_defined is_integer
    item lookup max mean merge_dims min name ndim ndims nested_row_lengths nested_row_splits nrows
    num_elements numpy prod ragged_rank rank ravel read reshape row_lengths row_splits set_shape
    shape size squeeze stack std sum to_sparse to_tensor tolist transpose value value_rowids
    with_flat_values with_row_splits_dtype with_values write RowLengths RowSplits UniformRowLength
    ValueRowIds _asdict _fields _make _replace"""
_OF_DATASETS = """apply batch bucket_by_sequence_length cache cardinality concatenate element_spec
    enumerate filter flat_map from_tensor_slices from_tensors group_by_window interleave map
    padded_batch prefetch ragged_batch range rebatch reduce repeat scan shard shuffle skip take
    take_while unbatch unique window zip"""
ATTRIBUTES = frozenset(
    [name for cls in _PLAIN_TYPES for name in dir(cls) if not name.startswith("_")]
    + f"{_OF_TENSORS} {_OF_DATASETS}".split()
)


def is_listed(value: Any) -> bool:
    """Tells whether a function or class is one of the libraries' pure ones."""
    return id(value) in _listed()


@functools.cache
def _listed() -> dict[int, Any]:
    found = [value for value in vars(np).values() if isinstance(value, np.ufunc)]
    for module, patterns in _CALLABLES.items():
        matches = re.compile("|".join(patterns.split())).fullmatch
        found += [getattr(module, name) for name in filter(matches, list(vars(module)))]
    return {id(value): value for value in found if callable(value)}
