"""Stores on Spark: writing a DataFrame as one, reading one as a DataFrame, and mapping clients."""

from tff_clientdata.spark.mapping import map_clients
from tff_clientdata.spark.reading import read
from tff_clientdata.spark.writing import write

__all__ = ["map_clients", "read", "write"]
