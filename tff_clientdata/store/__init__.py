"""The on-disk format: sorting, writing, opening, indexing and verifying. It needs no TensorFlow."""

from tff_clientdata.store.block import Block
from tff_clientdata.store.columns import Columns, RowFinder, Wanted
from tff_clientdata.store.decode import to_arrays
from tff_clientdata.store.encode import to_batch, to_column
from tff_clientdata.store.feature import Feature
from tff_clientdata.store.files import Attributes
from tff_clientdata.store.gather import Gatherer, Text
from tff_clientdata.store.reader import Store
from tff_clientdata.store.sort import write_partitioned, write_rows
from tff_clientdata.store.transaction import Target
from tff_clientdata.store.values import RaggedValue, SparseValue
from tff_clientdata.store.writer import Writer

__all__ = [
    "Attributes",
    "Block",
    "Columns",
    "Feature",
    "Gatherer",
    "RaggedValue",
    "RowFinder",
    "SparseValue",
    "Store",
    "Target",
    "Text",
    "Wanted",
    "Writer",
    "to_arrays",
    "to_batch",
    "to_column",
    "write_partitioned",
    "write_rows",
]
