"""`tf.data` datasets of clients. It imports TensorFlow, so its users import it lazily."""

from tff_clientdata.tfdata.checks import check_fits, checked, empty, first_spec, is_empty, size_of
from tff_clientdata.tfdata.compose import choose, joined, masked, picked
from tff_clientdata.tfdata.convert import from_batches, from_runs, to_chunks
from tff_clientdata.tfdata.fast import wrap
from tff_clientdata.tfdata.lookup import GraphIds, GraphSubset, check_found
from tff_clientdata.tfdata.mapped import GraphArray, GraphStrings, keep_alive
from tff_clientdata.tfdata.pooled import PoolReader, pooled
from tff_clientdata.tfdata.serving import call_traced, reusable_source, serve, traced_by_position
from tff_clientdata.tfdata.specs import Layout, element_of, layout_of, spec_of
from tff_clientdata.tfdata.steps import steps_of
from tff_clientdata.tfdata.store_graph import StoreGraph

__all__ = [
    "GraphArray",
    "GraphIds",
    "GraphStrings",
    "GraphSubset",
    "Layout",
    "PoolReader",
    "StoreGraph",
    "call_traced",
    "check_fits",
    "check_found",
    "checked",
    "choose",
    "element_of",
    "empty",
    "first_spec",
    "from_batches",
    "from_runs",
    "is_empty",
    "joined",
    "keep_alive",
    "layout_of",
    "masked",
    "picked",
    "pooled",
    "reusable_source",
    "serve",
    "size_of",
    "spec_of",
    "steps_of",
    "to_chunks",
    "traced_by_position",
    "wrap",
]
