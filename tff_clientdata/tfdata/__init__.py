"""`tf.data` datasets of clients. It imports TensorFlow, so its users import it lazily."""

from tff_clientdata.tfdata.batches import is_batched
from tff_clientdata.tfdata.checks import check_fits, checked, empty, first_spec, is_empty, size_of
from tff_clientdata.tfdata.compose import choose, joined, masked, picked
from tff_clientdata.tfdata.convert import from_batches, from_runs, to_chunks
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.gate import reusable_source, wrap
from tff_clientdata.tfdata.lookup import GraphIds, GraphSubset, check_found
from tff_clientdata.tfdata.mapped import GraphArray, GraphStrings, folders_of, keep_alive
from tff_clientdata.tfdata.pooled import PoolReader, pooled
from tff_clientdata.tfdata.purity import is_pure
from tff_clientdata.tfdata.serving import call_traced, serve, traced_by_position
from tff_clientdata.tfdata.specs import SpecLayout, element_of, layout_of, spec_of
from tff_clientdata.tfdata.steps import steps_of
from tff_clientdata.tfdata.store_graph import StoreGraph

__all__ = [
    "ClientDataset",
    "GraphArray",
    "GraphIds",
    "GraphStrings",
    "GraphSubset",
    "PoolReader",
    "SpecLayout",
    "StoreGraph",
    "call_traced",
    "check_fits",
    "check_found",
    "checked",
    "choose",
    "element_of",
    "empty",
    "first_spec",
    "folders_of",
    "from_batches",
    "from_runs",
    "is_batched",
    "is_empty",
    "is_pure",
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
