"""What the contract suite checks a `ClientData` against, and how it compares examples."""

import collections
import dataclasses
import importlib
import pathlib

import numpy as np
import tensorflow as tf

import tff_clientdata as cd
from tff_clientdata.base import nested
from tff_clientdata.store import RaggedValue, SparseValue

# An empty first client, and ids that have broken other libraries.
SIZES = {"": 0, "007": 3, "7": 1, "o'brien": 5, "x''y": 2, 'é "漢" %s\\': 4}


@dataclasses.dataclass
class Case:
    """A `ClientData`, with each client's expected examples as `plain` gives them.

    Attributes:
        strangers: Ids that must be refused, such as those that only a parent has.
        sized: Whether `len(dataset)` must work.
        checkpointable: Whether TensorFlow can save an iterator over its source ops.
    """

    data: cd.ClientData
    expected: dict
    strangers: tuple = ("nobody", "00")
    sized: bool = True
    checkpointable: bool = True


def plain(example):
    """Returns an example, from TensorFlow or NumPy, as Python values that compare bit for bit."""

    def convert(value):
        if isinstance(value, tf.RaggedTensor):
            lengths = tuple(np.diff(s.numpy()) for s in value.nested_row_splits)
            value = RaggedValue(value.flat_values, lengths)
        if isinstance(value, RaggedValue):
            return ["ragged", convert(value.flat_values), *map(list, value.nested_row_lengths)]
        if isinstance(value, tf.SparseTensor | SparseValue):
            return ["sparse", *map(convert, (value.indices, value.values, value.dense_shape))]
        value = value.numpy() if tf.is_tensor(value) else value
        array = np.asarray(value, object if type(value) is bytes else None)
        content = array.tolist() if array.dtype.hasobject else array.tobytes()
        return [array.dtype.name, array.shape, content]

    return {path: convert(leaf) for path, leaf in nested.items(example)}


def examples(dataset):
    return [plain(example) for example in dataset]


def unstack(arrays):
    count = len(nested.leaves(arrays)[0])
    return [plain(nested.map_leaves(lambda a, i=i: a[i], arrays)) for i in range(count)]


def clients(sizes=SIZES):
    """Returns each client's arrays. No two examples are equal, and keys are not sorted."""
    rng = np.random.default_rng(0)
    made, row = {}, 0
    for client_id, size in sizes.items():
        made[client_id] = collections.OrderedDict(
            y=np.arange(row, row + size),
            x=rng.normal(size=(size, 2, 3)).astype(np.float32),
            text=np.array([b"t\0" * i for i in range(size)], object),
        )
        row += size
    return made


def expected(arrays_by_client):
    return {client_id: unstack(arrays) for client_id, arrays in arrays_by_client.items()}


def stored(folder, name="store"):
    return cd.TestClientData(clients()).save(folder / name)


def all_cases():
    """Returns by name the `case_*(folder)` functions of every module in `cases/`."""
    found = {}
    for path in sorted(pathlib.Path(__file__).with_name("cases").glob("*.py")):
        module = importlib.import_module(f"tests.contract.cases.{path.stem}")
        found |= {n[5:]: fn for n, fn in vars(module).items() if n.startswith("case_")}
    return found
