"""pfl-research, alone or under `torchrun`, with workers balanced by size and no evaluation."""

import itertools
import os
import sys
import time

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

from benchmarks.simulators import tasks, torch_side


class Clock(TrainingProcessCallback):
    def __init__(self):
        self.times = [time.perf_counter()]

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        self.times.append(time.perf_counter())
        return False, Metrics()


def run(folder, name, task):
    arrays, rng = tasks.load(folder, name), np.random.default_rng(0)
    network = torch_side.Perceptron(arrays["weights"])
    model = PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0))
    cohorts = [rng.permutation(tasks.CLIENTS)[: task.cohort_size] for _ in range(tasks.ROUNDS)]
    users = FederatedDataset(
        lambda client: Dataset(torch_side.shuffled(folder, name, client), user_id=client),
        itertools.cycle(np.concatenate(cohorts).tolist()).__next__,
        dict(enumerate(arrays["sizes"].tolist())),
    )
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=tasks.ROUNDS,
            evaluation_frequency=10**9,
            train_cohort_size=task.cohort_size,
            val_cohort_size=None,
        ),
        SimulatedBackend(users, None, postprocessors=[WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_num_epochs=1,
            local_learning_rate=tasks.LEARNING_RATE,
            local_batch_size=task.batch_size,
        ),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[clock := Clock()],
        send_metrics_to_platform=False,
    )
    if os.environ.get("RANK", "0") == "0":
        simulator = "pfl-workers" if "RANK" in os.environ else "pfl"
        tasks.report(folder, simulator, name, clock.times, network.arrays())


if __name__ == "__main__":
    for pair in tasks.TASKS.items():
        run(sys.argv[1], *pair)
