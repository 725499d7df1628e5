"""`tf.data` datasets of clients. It imports TensorFlow, so its users import it lazily."""

from tff_clientdata.tfdata.checks import check_fits as check_fits
from tff_clientdata.tfdata.checks import is_empty as is_empty
from tff_clientdata.tfdata.convert import from_batch as from_batch
from tff_clientdata.tfdata.convert import to_chunks as to_chunks
from tff_clientdata.tfdata.definitions import is_batched as is_batched
from tff_clientdata.tfdata.definitions import is_packed as is_packed
from tff_clientdata.tfdata.functions import FunctionOfFile as FunctionOfFile
from tff_clientdata.tfdata.functions import FunctionOfId as FunctionOfId
from tff_clientdata.tfdata.functions import Overridden as Overridden
from tff_clientdata.tfdata.functions import Preprocessed as Preprocessed
from tff_clientdata.tfdata.functions import Subclassed as Subclassed
from tff_clientdata.tfdata.functions import Transformed as Transformed
from tff_clientdata.tfdata.functions import declared_as as declared_as
from tff_clientdata.tfdata.mapped import folders_of as folders_of
from tff_clientdata.tfdata.pooled import pooled as pooled
from tff_clientdata.tfdata.reader import DatasetReader as DatasetReader
from tff_clientdata.tfdata.readers import reader_of as reader_of
from tff_clientdata.tfdata.repeatable import zipped as zipped
from tff_clientdata.tfdata.specs import element_of as element_of
from tff_clientdata.tfdata.specs import layout_of as layout_of
from tff_clientdata.tfdata.specs import spec_of as spec_of
from tff_clientdata.tfdata.sql import ParsedRecords as ParsedRecords
