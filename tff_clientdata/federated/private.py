"""Every name that is used here and that TFF does not export."""

from tensorflow_federated.python.core.backends.mapreduce import intrinsics as _mapreduce
from tensorflow_federated.python.core.environments.tensorflow_backend import (
    tensorflow_building_block_factory as _factory,
)
from tensorflow_federated.python.core.impl.compiler import intrinsic_defs as _definitions
from tensorflow_federated.python.core.impl.compiler import transformations as _transformations

definition_of = _definitions.uri_to_intrinsic_def
force_align_and_split_by_intrinsics = _transformations.force_align_and_split_by_intrinsics
NonAlignableError = _transformations.NonAlignableAlongIntrinsicError

# For each aggregate that remains after lowering, what makes a call of it that does nothing.
NULL_AGGREGATES = {
    "federated_aggregate": _factory.create_null_federated_aggregate,
    "federated_secure_sum": _factory.create_null_federated_secure_sum,
    "federated_secure_sum_bitwidth": _factory.create_null_federated_secure_sum_bitwidth,
    "federated_secure_modular_sum": _mapreduce.create_null_federated_secure_modular_sum,
}
