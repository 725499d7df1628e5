"""Data for the tests of the steps, made without TensorFlow."""

import numpy as np
import pandas as pd

import tff_clientdata as cd
from tff_clientdata import store
from tff_clientdata.store.values import objects

ELEMENT = {
    "n": store.Feature("int64"),
    "word": store.Feature("string", text=True),
    "tokens": store.Feature("int32", (None,)),
}


def table(sizes):
    """Returns clients of these sizes with the attribute `level`, and their rows in pandas."""
    ids, count = [f"c{len(sizes) - at}" for at in range(len(sizes))], sum(sizes)
    arrays = {
        "n": np.arange(count),
        "word": objects(f"é{row % 3}" for row in range(count)),
        "tokens": objects(np.arange(row, row + row % 4, dtype=np.int32) for row in range(count)),
    }
    with store.Writer(ELEMENT, store.Target()) as writer:
        writer.append(store.to_batch(ELEMENT, arrays), sizes)
        data = cd.ArrowClientData(writer.commit(ids))
    columns = {name: listed(values) for name, values in arrays.items()}
    frame = pd.DataFrame({"id": np.repeat(ids, sizes), **columns})
    return data.with_attributes({"level": np.arange(len(sizes)) * 10}), frame


def listed(values):
    if isinstance(values, cd.RaggedValue):
        values = values.to_list()
    if isinstance(values, np.ndarray):
        values = values.tolist()
    return [listed(own) for own in values] if isinstance(values, list) else values


def lists(data, client_id):
    """Returns a client's features as plain lists, with text as `str`."""
    return {name: listed(own) for name, own in data.arrays(client_id, text="str").items()}


def everything(data):
    return {client_id: lists(data, client_id) for client_id in data.client_ids}


def pooled(data, name):
    return [value for own in everything(data.select(name)).values() for value in own[name]]
