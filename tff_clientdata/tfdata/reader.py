"""`DatasetReader`: how a source's clients become datasets, eagerly and in graphs."""

import abc
import functools
from typing import Any

import tensorflow as tf

from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.cached import Cached
from tff_clientdata.base.errors import UnknownClientError
from tff_clientdata.sources.ids import Ids
from tff_clientdata.tfdata import captures, checks
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.gate import check_process, wrap
from tff_clientdata.tfdata.lookup import GraphIds, graph_ids
from tff_clientdata.tfdata.specs import SpecLayout, layout_of
from tff_clientdata.tfdata.steps import Steps


class UnknownClientOpError(UnknownClientError, tf.errors.InvalidArgumentError):
    """An unknown id in an eager call. It is also of the class that a graph raises for one."""

    def __init__(self, message: str) -> None:
        tf.errors.InvalidArgumentError.__init__(self, None, None, message)
        self.args = (message,)

    def __reduce__(self) -> Any:
        return type(self), self.args


class DatasetReader(Cached, abc.ABC):
    """A subclass supplies `ids`, `spec`, `eager` and `traced`. Ids and specs are checked here."""

    ids: Ids
    spec: Any

    @abc.abstractmethod
    def eager(self, position: int) -> tf.data.Dataset:
        """Returns the dataset of the client at a position that Python knows."""

    @abc.abstractmethod
    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        """Returns the dataset of the client at a scalar int64 tensor, with TensorFlow ops only."""

    @property
    def steps(self) -> Steps | None:
        """What reads many clients without making a dataset for each, if anything can."""
        return None

    @property
    def without_override(self) -> "DatasetReader":
        """What `ClientData.create_tf_dataset_for_client` reads, for an override to build on."""
        return self

    @functools.cached_property
    def layout(self) -> SpecLayout:
        """The layout of `spec`."""
        return layout_of(self.spec)

    @functools.cached_property
    def graph_ids(self) -> GraphIds:
        """`ids`, in TensorFlow ops."""
        return graph_ids(self.ids)

    @functools.cached_property
    def traces(self) -> list[Any]:
        """Functions that TensorFlow 1 graphs call, kept alive with the files that they read."""
        return []

    @functools.cached_property
    def pool_readers(self) -> dict[Any, Any]:
        """By engine, what the pooled dataset has traced, where that can be used again."""
        return {}

    def dataset(self, position: int) -> ClientDataset:
        """Returns `eager`, with the declared spec."""
        check_process()
        dataset = self.eager(position)
        if isinstance(dataset, ClientDataset) and dataset.layout is self.layout:
            return dataset
        return checks.checked(dataset, self.layout, self.ids.at(position))

    def graph_dataset(self, position: tf.Tensor) -> ClientDataset:
        """Returns `traced`, with the declared spec."""
        return checks.checked(self.traced(position), self.layout, position)

    @unconverted
    def serve(self, client_id: Any) -> ClientDataset:
        """Returns the dataset for an id, which may be a symbolic tensor."""

        def read_traced(own: tf.Tensor) -> ClientDataset:
            return checks.checked(self.traced(self.graph_ids.position(own)), self.layout, own)

        if tf.is_symbolic_tensor(client_id):
            return wrap(captures.call(read_traced, [client_id], self.traces), self.layout)
        try:
            position = self.ids.position(client_id)
        except UnknownClientError as error:
            raise UnknownClientOpError(str(error)) from None
        return wrap(captures.call(lambda: self.dataset(position), [], self.traces), self.layout)
