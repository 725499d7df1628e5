"""A small federation with every kind of column, written and read without TensorFlow."""

import collections

import numpy as np

import tff_clientdata as cd
from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.store.values import objects

ELEMENT = collections.OrderedDict(
    label=store.Feature("int64", class_names=("zero", "ün")),
    pixels=store.Feature("float32", (2, 3)),
    meta={
        "flag": store.Feature("bool"),
        "pair": (store.Feature("string"), store.Feature("complex64")),
    },
    tokens=store.Feature("int32", (None,)),
    grid=store.Feature("uint8", (None, None)),
    ragged=store.Feature("string", (None, None), "ragged", ragged_rank=1),
    sparse=store.Feature("float64", (4, None), "sparse"),
)
SIZES = {"b": 3, "007": 0, "o'brien é": 9, "a": 5}


def arrays(first, size):
    rows = np.arange(first, first + size)
    return collections.OrderedDict(
        label=rows,
        pixels=(rows[:, None, None] + np.arange(6).reshape(2, 3) / 8).astype(np.float32),
        meta={
            "flag": rows % 3 == 0,
            "pair": (objects(b"row %d" % r for r in rows), (rows * (1 + 2j)).astype(np.complex64)),
        },
        tokens=objects(np.arange(r % 4, dtype=np.int32) for r in rows),
        grid=objects(np.full((r % 2, r % 3), r % 256, np.uint8) for r in rows),
        ragged=objects(
            store.RaggedValue(objects([b"x", b"%d" % r]), (np.array([2, 0]),)) for r in rows
        ),
        sparse=objects(
            store.SparseValue(np.array([[r % 4, 1]]), np.array([r / 2]), np.array([4, 2]))
            for r in rows
        ),
    )


def clients(version=0):
    starts = np.cumsum([1000 * version, *SIZES.values()])
    return {i: arrays(start, size) for (i, size), start in zip(SIZES.items(), starts, strict=False)}


def write(path, version=0, overwrite=False):
    with store.Writer(ELEMENT, store.Target(path, overwrite)) as writer:
        for client_id, own in clients(version).items():
            writer.append(store.to_batch(ELEMENT, own), [SIZES[client_id]])
        return cd.ArrowClientData(writer.commit(list(SIZES)))


def text(own):
    return repr([(path, leaf.dtype, leaf.tolist()) for path, leaf in nested.items(own)])


def expected(version=0):
    return {client_id: text(own) for client_id, own in clients(version).items()}


def contents(data):
    return {client_id: text(data.arrays(client_id)) for client_id in data.client_ids}
