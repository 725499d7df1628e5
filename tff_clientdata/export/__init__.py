"""The way out: any `ClientData` as an Arrow table, a data frame, Parquet, CSV or TFRecords."""

from tff_clientdata.export.partitions import to_partition
from tff_clientdata.export.tables import to_arrow, to_csv, to_pandas, to_parquet
from tff_clientdata.export.tfrecords import tfrecord_files, to_tfrecords

__all__ = [
    "tfrecord_files",
    "to_arrow",
    "to_csv",
    "to_pandas",
    "to_parquet",
    "to_partition",
    "to_tfrecords",
]
