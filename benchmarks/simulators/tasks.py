"""What all simulators train: the same clients, model, first weights and settings."""

import functools
import json
import pathlib
import statistics
from typing import NamedTuple

import numpy as np

CLIENTS, ROUNDS, HIDDEN, LEARNING_RATE = 200, 16, 64, 0.2


class Task(NamedTuple):
    """Handwritten digits of `side` by `side` pixels, for a perceptron with one hidden layer."""

    title: str
    side: int
    cohort_size: int
    batch_size: int
    is_uneven: bool


TASKS = {
    "even": Task("8x8 digits, 50 clients of 50, batches of 10", 8, 50, 10, False),
    "uneven": Task("24x24 digits, 20 uneven clients, batches of 20", 24, 20, 20, True),
}


def write(folder, name):
    """Saves noisy copies of scikit-learn's digits. The test examples come from other originals."""
    from sklearn.datasets import load_digits

    task, rng, digits = TASKS[name], np.random.default_rng(0), load_digits()
    zoom = task.side // 8
    images = (digits.images / 16 / zoom).repeat(zoom, 1).repeat(zoom, 2).reshape(-1, task.side**2)
    sizes = rng.lognormal(3.7, 0.9, CLIENTS).astype(int) + 1 if task.is_uneven else [50] * CLIENTS
    order = rng.permutation(len(images))
    train, test = rng.choice(order[400:], sum(sizes)), order[:400].repeat(5)
    x, test_x = (rng.normal(images[own], 0.1).astype(np.float32) for own in (train, test))
    first, second = (task.side**2, HIDDEN), (HIDDEN, 10)
    weights = [rng.normal(0, 0.1, own) for own in (first, first[1:], second, second[1:])]
    np.savez(
        pathlib.Path(folder, name),
        *(own.astype(np.float32) for own in weights),
        x=x,
        y=digits.target[train],
        sizes=sizes,
        test_x=test_x,
        test_y=digits.target[test],
    )


@functools.cache
def load(folder, name):
    """Returns a task's arrays by name, and its first weights under "weights"."""
    with np.load(pathlib.Path(folder, f"{name}.npz")) as file:
        return {**file, "weights": [file[f"arr_{number}"] for number in range(4)]}


def report(folder, simulator, name, times, weights):
    """Saves a run, given the time at its start and after each round, and its last weights."""
    arrays, (w1, b1, w2, b2) = load(folder, name), map(np.asarray, weights)
    guesses = (np.maximum(arrays["test_x"] @ w1 + b1, 0) @ w2 + b2).argmax(1)
    assert len(times) == ROUNDS + 1
    result = {
        "round": statistics.median(np.diff(times)),
        "total": times[-1] - times[0],
        "accuracy": (guesses == arrays["test_y"]).mean(),
    }
    pathlib.Path(folder, f"{simulator}-{name}.json").write_text(json.dumps(result))
