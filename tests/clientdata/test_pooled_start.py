"""The first pooled example of a large population comes without a pass over its clients."""

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd

CLIENTS = 342_000


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("backend", ["store", "function"])
def test_few_clients_are_built_or_read(backend, seed):
    built, read = [], tf.Variable(0)

    def counted(dataset):
        built.append(None)
        return dataset.map(lambda example: (example, read.assign_add(1)))

    if backend == "store":
        data = cd.from_table({"c": np.arange(CLIENTS), "x": np.arange(CLIENTS)}, "c")
    else:
        data = cd.ClientData.from_clients_and_tf_fn(range(CLIENTS), tf.data.Dataset.from_tensors)
    next(iter(data.preprocess(counted).create_tf_dataset_from_all_clients(seed)))
    assert len(built) < 10 and 0 < read.numpy() < CLIENTS // 100
