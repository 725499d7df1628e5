"""What `create_*_task` returns."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tff_clientdata.analysis import text
from tff_clientdata.base import arguments, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.sources.source import source_of

PreprocessFn = Callable[[tf.data.Dataset], tf.data.Dataset]


@dataclasses.dataclass(frozen=True)
class BaselineTaskDatasets:
    """A task's raw splits, and the functions that make batches of `(x, y)` from them.

    Attributes:
        train_data: The training clients.
        test_data: The test clients, or one dataset.
        validation_data: The same for validation, if the task has such a split.
        train_preprocess_fn: From a training client's dataset to its batches.
        eval_preprocess_fn: The same for the other splits.
    """

    train_data: ClientData
    test_data: ClientData | tf.data.Dataset
    validation_data: ClientData | tf.data.Dataset | None = None
    train_preprocess_fn: PreprocessFn | None = None
    eval_preprocess_fn: PreprocessFn | None = None

    @functools.cached_property
    def _batches(self) -> ClientData:
        preprocess_fn = self.train_preprocess_fn
        return self.train_data.preprocess(preprocess_fn) if preprocess_fn else self.train_data

    @property
    def element_type_structure(self) -> Any:
        """The spec of a training batch."""
        return self._batches.element_type_structure

    def sample_train_clients(
        self, num_clients: int, replace: bool = False, random_seed: seeds.LegacySeed = None
    ) -> list[tf.data.Dataset]:
        """Returns the preprocessed datasets of random training clients: under a seed, TFF's."""
        seeds.check_numpy_random_seed(random_seed)
        ids = source_of(self.train_data).ids
        if arguments.integer("num_clients", num_clients, 0) > len(ids) and not replace:
            raise InputError(
                f"num_clients={num_clients} is more than the {len(ids):,} training clients. "
                "Ask for fewer, or pass replace=True."
            )
        chosen = np.random.RandomState(random_seed).choice(len(ids), num_clients, replace)
        return [self._batches.create_tf_dataset_for_client(ids.at(at)) for at in chosen]

    def get_centralized_test_data(self) -> tf.data.Dataset:
        """Pools the test clients, in the same order on every call, and then preprocesses them."""
        test = self.test_data
        pooled = (
            test.create_tf_dataset_from_all_clients(0) if isinstance(test, ClientData) else test
        )
        return self.eval_preprocess_fn(pooled) if self.eval_preprocess_fn else pooled

    def summary(self, print_fn: Callable[[str], object] = print) -> None:
        """Prints, line by line, whether each split is federated and how many clients it has."""
        rows = [["Split", "Dataset Type", "Number of Clients"]]
        for name in ("train", "test", "validation"):
            if isinstance(split := getattr(self, f"{name}_data"), ClientData):
                rows.append([name.title(), "Federated", str(len(split))])
            elif split is not None:
                rows.append([name.title(), "Centralized", "N/A"])
        for line in text.table(rows).splitlines():
            print_fn(line)
        print_fn(f"Train Preprocess Function: {self.train_preprocess_fn is not None}")
        print_fn(f"Eval Preprocess Function: {self.eval_preprocess_fn is not None}")


@dataclasses.dataclass(frozen=True)
class BaselineTask:
    """One of TFF's baseline tasks, without its model.

    Attributes:
        datasets: Its data and preprocessing.
    """

    datasets: BaselineTaskDatasets

    @property
    def model_fn(self) -> NoReturn:
        raise AttributeError(
            "A task of tff_clientdata has datasets and no model_fn. Build a model that takes "
            "task.datasets.element_type_structure; docs/baselines.md describes TFF's."
        )


def check_model_id(model_id: object, known: tuple[str, ...]) -> None:
    """Checks the name of one of TFF's models, given as text or as a member of TFF's enum."""
    arguments.choice("model_id", getattr(model_id, "value", model_id), known)
