"""Running inside TensorFlow Federated, and looking into its rounds. It needs the `tff` extra."""

from tff_clientdata.base import lazy

lazy.require("tensorflow_federated", "tff")

from tff_clientdata.federated.datasets import by_client_id, dataset_computation  # noqa: E402
from tff_clientdata.federated.describe import Round, Transfer, describe_round  # noqa: E402
from tff_clientdata.federated.intrinsics import count_intrinsics  # noqa: E402
from tff_clientdata.federated.split import run_aggregates, split_at_aggregate  # noqa: E402
from tff_clientdata.federated.workers import stop_workers  # noqa: E402

__all__ = [
    "Round",
    "Transfer",
    "by_client_id",
    "count_intrinsics",
    "dataset_computation",
    "describe_round",
    "run_aggregates",
    "split_at_aggregate",
    "stop_workers",
]
