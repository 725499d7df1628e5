"""The loop of `examples/fedavg_fast.py`."""

import pathlib
import sys
import time
from concurrent import futures

import jax
import numpy as np

import tff_clientdata as cd
from benchmarks.simulators import tasks
from tff_clientdata.base import threads

sys.path.append(str(pathlib.Path(__file__).parents[2] / "examples"))
from fedavg_fast import train_round


def main(folder):
    cores = threads.count()
    for name, task in tasks.TASKS.items():
        arrays = tasks.load(folder, name)
        owners = np.arange(tasks.CLIENTS).repeat(arrays["sizes"])
        data = cd.from_table({"x": arrays["x"], "y": arrays["y"], "user": owners}, "user")
        sampler, weights = (
            cd.sampling.Uniform(data, task.cohort_size),
            jax.device_put(arrays["weights"]),
        )
        times = [time.perf_counter()]
        with futures.ThreadPoolExecutor(cores) as pool:
            for cohort in cd.cohorts(data, sampler, tasks.ROUNDS, task.batch_size):
                weights = train_round(weights, cohort, tasks.LEARNING_RATE, pool, cores)
                weights[0].block_until_ready()
                times.append(time.perf_counter())
        tasks.report(folder, "ours", name, times, weights)


if __name__ == "__main__":
    main(sys.argv[1])
