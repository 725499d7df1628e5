"""Partitioners: labels and a seed in, the client of every row out.

Pass one to `from_table(..., partitioner=)` or `ClientData.repartition`. Every row lands in exactly
one client unless you ask to leave some out, and a client's rows keep the source's order
unless `Indices` lists another.
"""

from tff_clientdata.partition.base import Assignment, Partitioner
from tff_clientdata.partition.dirichlet import Dirichlet
from tff_clientdata.partition.distribution import Distribution
from tff_clientdata.partition.function import Function, as_partitioner
from tff_clientdata.partition.grouped import Grouped
from tff_clientdata.partition.indices import Indices
from tff_clientdata.partition.like import Like
from tff_clientdata.partition.pathological import Pathological
from tff_clientdata.partition.per_client import DirichletPerClient, Pachinko
from tff_clientdata.partition.published import Published
from tff_clientdata.partition.sizes import IID, Sizes
from tff_clientdata.partition.sorting import Continuous, Shards

BY_NAME: dict[str, type[Partitioner]] = {
    "iid": IID,
    "dirichlet": Dirichlet,
    "dirichlet-per-client": DirichletPerClient,
    "pathological": Pathological,
    "shards": Shards,
    "sizes": Sizes,
    "distribution": Distribution,
    "continuous": Continuous,
    "grouped": Grouped,
    "pachinko": Pachinko,
}
"""The partitioners by their names on the command line."""

__all__ = [
    "BY_NAME",
    "IID",
    "Assignment",
    "Continuous",
    "Dirichlet",
    "DirichletPerClient",
    "Distribution",
    "Function",
    "Grouped",
    "Indices",
    "Like",
    "Pachinko",
    "Partitioner",
    "Pathological",
    "Published",
    "Shards",
    "Sizes",
    "as_partitioner",
]
