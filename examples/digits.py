"""scikit-learn's handwritten digits as 20 clients with uneven label mixes, for the examples."""

import argparse
import os

import numpy as np
from sklearn.datasets import load_digits

import tff_clientdata as cd


def arguments(description: str, rounds: int = 30) -> argparse.ArgumentParser:
    """Returns a parser of the options that the examples share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--store", help="a folder for the clients; by default a temporary one")
    parser.add_argument("--rounds", type=int, default=rounds)
    return parser


def load(path: str | None = None) -> tuple[cd.ClientData, dict[str, np.ndarray]]:
    """Returns the training clients and, pooled, the fifth of their examples that is held out.

    Args:
        path: The store to open, or to write if it is not there. By default a temporary one.
    """
    if path and os.path.exists(path):
        data = cd.load(path)
    else:
        pixels, labels = load_digits(return_X_y=True)
        table = {"x": (pixels / 16).astype(np.float32), "y": labels}
        partitioner = cd.partition.Dirichlet(20, by="y", alpha=0.5, min_examples=10)
        data = cd.from_table(table, partitioner=partitioner, path=path)
    train, test = data.split_examples(0.2, seed=0)
    return train, next(cd.pooled_batches(test, test.client_sizes().sum(), shuffle=False))
