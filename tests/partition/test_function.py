"""A user's own function."""

import functools
import json

import numpy as np
import pytest

from tff_clientdata import partition as p
from tff_clientdata.base.errors import InputError

COLUMNS = {"age": np.array([10, 9, 100, 9]), "town": np.array([b"a", "é".encode()] * 2, object)}


def keys(partitioner):
    partitioner = p.as_partitioner(partitioner)
    ids, clients = partitioner.assign(4, {name: COLUMNS[name] for name in partitioner.columns})
    assert ids == sorted(set(ids)) and set(clients) - {-1} == set(range(len(ids)))
    json.dumps(partitioner.describe())
    return [ids[i] if i >= 0 else None for i in clients]


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda age: age, ["10", "9", "100", "9"]),
        (lambda age: 9 - age, ["-1", "0", "-91", "0"]),
        (lambda age: age > 9, ["True", "False", "True", "False"]),
        (lambda town: town, ["a", "é", "a", "é"]),
        (lambda town, *, age: np.where(town == "a", age, 0), ["10", "0", "100", "0"]),
        (lambda num_rows: np.arange(num_rows) // 2, ["0", "0", "1", "1"]),
        (lambda age, k=2, num_rows=None: age // k + num_rows, ["9", "8", "54", "8"]),
        (lambda: ["007", "7", None, "7"], ["007", "7", None, "7"]),
        (lambda age: np.ma.masked_less(age, 10), ["10", None, "100", None]),
        (functools.partial(lambda age, k: age % k, k=2), ["0", "1", "0", "1"]),
        (p.Function(np.negative, by="age"), ["-10", "-9", "-100", "-9"]),
        (p.Function(lambda *both: both[1], by=["age", "town"]), ["a", "é", "a", "é"]),
    ],
)
def test_ids_are_the_keys_own_text(fn, expected):
    assert keys(fn) == expected


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda age: 1, "one key for each of the 4 rows"),
        (lambda age: age / 2, "integers or UTF-8 text"),
        (lambda: [b"\xff"] * 4, "integers or UTF-8 text"),
        (lambda: [1, "1", 2, 2], "all of one kind"),
        (lambda: [None] * 4, "every row"),
    ],
)
def test_bad_results_are_refused(fn, message):
    with pytest.raises(InputError, match=message):
        keys(fn)


def test_the_function_cannot_change_the_examples():
    with pytest.raises(ValueError, match="read-only"):
        keys(lambda age: np.negative(age, out=age))


def test_a_partitioner_passes_through():
    iid = p.IID(2)
    assert p.as_partitioner(iid) is iid


@pytest.mark.parametrize("value", ["iid", 10, None, p.IID])
def test_anything_else_is_a_type_error(value):
    with pytest.raises(TypeError, match=r"partition\.IID\(10\)"):
        p.as_partitioner(value)
