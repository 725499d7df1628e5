"""Label tables and statistics for the partition tests."""

import numpy as np


def balanced(num_rows=5000, num_labels=10):
    """Labels in sorted order, the hardest order for a partitioner that forgets to shuffle."""
    return np.arange(num_rows) * num_labels // num_rows


def counts(partitioner, y, **others):
    """Returns the clients x labels table that the partitioner makes of column "y"."""
    ids, clients = partitioner.assign(len(y), {"y": y, **others})
    values, codes = np.unique(y, return_inverse=True)
    table = np.zeros((len(ids), len(values)), int)
    np.add.at(table, (clients[clients >= 0], codes[clients >= 0]), 1)
    return table


def skew(table):
    """The mean total variation distance between a row's client and the pooled labels."""
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return np.abs(table - expected).sum() / table.sum() / 2
