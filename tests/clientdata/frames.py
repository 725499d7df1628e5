"""Random tables, as pandas frames and as clients, for tests that compare the two."""

import functools
import os

import numpy as np
import pytest

import tff_clientdata as cd

pd = pytest.importorskip("pandas")

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", 3)))


@functools.cache
def make(seed, num_clients=14, num_rows=400):
    """Returns a frame in the clients' order, and the clients, of whom the first is empty."""
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(num_clients))
    frame = pd.DataFrame(
        {
            "client": [f"c{n:03}" for n in rng.choice(num_clients, num_rows, p=weights)],
            "row": np.arange(num_rows),
            "y": rng.integers(3, size=num_rows),
            "visit": rng.integers(9, size=num_rows),
            "size": np.where(
                rng.random(num_rows) < 0.2, np.nan, rng.normal(size=num_rows).round(1)
            ),
            "word": rng.choice(["b", "a", "é", "Z", "ab", ""], num_rows),
        }
    ).sort_values("client", kind="stable", ignore_index=True)
    data = cd.from_table(frame, "client")
    nobody = cd.from_table(
        pd.concat([frame[:2].assign(client="x"), frame[:1].assign(client="a")]), "client"
    )
    return frame, cd.concatenate([nobody.split_examples(1)[1].subset(["a"]), data])


def of(data):
    """Returns clients as a frame, read one at a time."""
    clients = (
        pd.DataFrame({"client": client_id, **data.arrays(client_id, text="str")})
        for client_id in data.client_ids
        if data.num_examples(client_id)
    )
    return pd.concat(clients, ignore_index=True)


def assert_equal(data, frame):
    pd.testing.assert_frame_equal(of(data), frame.reset_index(drop=True), check_dtype=False)


def rows(data):
    return data.pooled_arrays()["row"].tolist()
