"""A store that is on disk is asked for a cohort at a time."""

import itertools

import numpy as np
import pytest

from tests.rounds.made import cohort_of, stored
from tff_clientdata.base import nested
from tff_clientdata.store import Feature, readahead, values

ELEMENT = {"x": Feature("int64", (999,)), "text": Feature("string"), "n": Feature("int8", (None,))}


@pytest.fixture
def data():
    rows = np.arange(900)
    arrays = {
        "x": rows[:, None].repeat(999, 1),
        "text": values.objects(b"row %d;" % row for row in rows),
        "n": values.objects(np.full(row % 4, row % 100, np.int8) for row in rows),
    }
    return stored(ELEMENT, arrays, {"a": 2, "huge": 895, "b": 3})


@pytest.fixture
def requests(monkeypatch):
    asked, request = [], readahead.request
    monkeypatch.setattr(readahead, "request", lambda view: (asked.append(view), request(view)))
    return asked


def test_only_the_bytes_of_examples_that_are_read(data, requests, monkeypatch):
    monkeypatch.setattr(readahead, "disk_reads", itertools.count(-9).__next__)
    cohort_of(data, ["b", "huge"], max_examples=5)
    x, text, tokens = nested.leaves(data.arrays("b"))
    wanted = [x.tobytes(), b"".join(text), np.concatenate(tokens).tobytes()]
    found = [view.tobytes() for view in requests]
    assert all(own in found for own in wanted)
    assert (
        sum(map(len, found)) < 9 * x[0].nbytes
    )  # Three examples of one client, five of the other.


def test_nothing_once_the_disk_is_quiet(data, requests, monkeypatch):
    monkeypatch.setattr(readahead, "disk_reads", lambda: -1)
    cohort_of(data)
    assert requests
    requests.clear()
    cohort_of(data)
    assert not requests


def test_nothing_where_asking_costs_more_than_reading(requests, monkeypatch):
    monkeypatch.setattr(readahead, "disk_reads", itertools.count(-9).__next__)
    table = {f"c{i}": np.arange(12_000) for i in range(50)}
    sizes = {str(i): 20 for i in range(600)}
    wide = stored(dict.fromkeys(table, Feature("int64")), table, sizes)
    cohort_of(wide, wide.client_ids[::4])
    assert not requests
    cohort_of(wide, ["7"])
    assert len(requests) == 50
