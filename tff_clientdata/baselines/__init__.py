"""The data and preprocessing of TFF's seven baseline tasks, without TFF and without its models."""

from tff_clientdata.baselines import cifar100, emnist, landmark, shakespeare, stackoverflow
from tff_clientdata.baselines.client_spec import ClientSpec
from tff_clientdata.baselines.tasks import BaselineTask, BaselineTaskDatasets

__all__ = [
    "BaselineTask",
    "BaselineTaskDatasets",
    "ClientSpec",
    "cifar100",
    "emnist",
    "landmark",
    "shakespeare",
    "stackoverflow",
]
