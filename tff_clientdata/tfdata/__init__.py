"""`tf.data` datasets of clients. It imports TensorFlow, so its users import it lazily."""

from tff_clientdata.tfdata.checks import check_fits, is_empty
from tff_clientdata.tfdata.convert import from_batch, to_chunks
from tff_clientdata.tfdata.definitions import is_batched
from tff_clientdata.tfdata.functions import (
    FunctionOfFile,
    FunctionOfId,
    Overridden,
    Preprocessed,
    Subclassed,
    Transformed,
    declared_as,
)
from tff_clientdata.tfdata.mapped import folders_of
from tff_clientdata.tfdata.pooled import pooled
from tff_clientdata.tfdata.reader import DatasetReader
from tff_clientdata.tfdata.readers import reader_of
from tff_clientdata.tfdata.repeatable import zipped
from tff_clientdata.tfdata.specs import element_of, layout_of, spec_of
from tff_clientdata.tfdata.sql import ParsedRecords

__all__ = [
    "DatasetReader",
    "FunctionOfFile",
    "FunctionOfId",
    "Overridden",
    "ParsedRecords",
    "Preprocessed",
    "Subclassed",
    "Transformed",
    "check_fits",
    "declared_as",
    "element_of",
    "folders_of",
    "from_batch",
    "is_batched",
    "is_empty",
    "layout_of",
    "pooled",
    "reader_of",
    "spec_of",
    "to_chunks",
    "zipped",
]
