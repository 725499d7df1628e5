"""Fast, checked per-client datasets for federated learning simulations.

Importing this package imports neither TensorFlow nor DuckDB: each name loads when first used.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "partition": "partition",
    "sampling": "rounds.sampling",
    "stats": "analysis.stats",
    "plot": "analysis.plot",
    "protos": "protos",
    "export": "export",
    "spark": "spark",
    "federated": "federated",
    **{n: f"hosted.{n}" for n in ("emnist", "shakespeare", "cifar100", "stackoverflow", "celeba")},
}
_NAMES = {
    "errors": "UnknownClientError SpecMismatchError InputError StoreError InvalidRandomSeedError "
    "IncompatiblePreprocessFnError ElementSpecCompatibilityError DatabaseFormatError",
    "nested": "check_nested_equal",
    "seeds": "check_numpy_random_seed",
    "clientdata.base": "ClientData",
    "clientdata.concrete": "ConcreteClientData",
    "clientdata.file_per_user": "FilePerUserClientData",
    "clientdata.in_memory": "TestClientData",
    "clientdata.preprocess": "PreprocessClientData",
    "clientdata.transforming": "TransformingClientData",
    "clientdata.arrow": "ArrowClientData load",
    "clientdata.combine": "zip concatenate",
    "clientdata.sql": "SqlClientData",
    "clientdata.sql_parsed": "load_and_parse_sql_client_data",
    "clientdata.sql_writer": "save_to_sql_client_data",
    "clientdata.builders": "build_dataset_mixture build_single_label_dataset "
    "build_synthethic_iid_datasets",
    "importers.tables": "from_table from_table_per_client",
    "importers.sources": "from_image_folder from_leaf from_hdf5 from_fedjax from_dataset_grouper",
    "store": "RaggedValue SparseValue",
    "store.verify": "verify",
    "rounds": "cohorts Cohort pooled_batches build_uniform_sampling_fn",
}
_HOME = {name: module for module, names in _NAMES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        value = importlib.import_module(f"{__name__}.{_MODULES[name]}")
    elif name in _HOME:
        value = getattr(importlib.import_module(f"{__name__}.{_HOME[name]}"), name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value
