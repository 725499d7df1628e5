"""Flower's simulation, with a Ray actor on each core, no evaluation, and its polling shortened."""

import os
import sys
import time

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.simulators import tasks, torch_side

client_app, server_app = ClientApp(), ServerApp()


@client_app.train()
def train(message, context):
    folder, name = (message.content["config"][key] for key in ("folder", "task"))
    x, y = torch_side.shuffled(folder, name, int(context.node_config["partition-id"]))
    network = torch_side.Perceptron(message.content["arrays"].to_numpy_ndarrays())
    optimizer = torch.optim.SGD(network.parameters(), lr=tasks.LEARNING_RATE)
    size = tasks.TASKS[name].batch_size
    for batch in zip(x.split(size), y.split(size), strict=True):
        optimizer.zero_grad()
        network.loss(*batch).backward()
        optimizer.step()
    arrays, metrics = ArrayRecord(network.arrays()), MetricRecord({"num-examples": len(y)})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


def run(grid, folder, name, task):
    times = []
    strategy = FedAvg(
        fraction_train=task.cohort_size / tasks.CLIENTS,
        fraction_evaluate=0,
        min_train_nodes=task.cohort_size,
        min_available_nodes=tasks.CLIENTS,
    )
    result = strategy.start(
        grid,
        ArrayRecord(tasks.load(folder, name)["weights"]),
        tasks.ROUNDS,
        train_config=ConfigRecord({"folder": folder, "task": name}),
        evaluate_fn=lambda *_: times.append(time.perf_counter()),  # Before round 1, and after each.
    )
    tasks.report(folder, "flower", name, times, result.arrays.to_numpy_ndarrays())


@server_app.main()
def main(grid, context):
    grid.pull_interval = 0.01
    for pair in tasks.TASKS.items():
        run(grid, sys.argv[1], *pair)


if __name__ == "__main__":
    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": len(os.sched_getaffinity(0)), "include_dashboard": False},
    }
    run_simulation(server_app, client_app, tasks.CLIENTS, backend_config=backend)
