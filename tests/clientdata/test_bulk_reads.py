"""Reading many clients of a `preprocess` view at once gives what reading each one does."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd

SIZES = [0, 0, 5, *[3, 0, 1, 7] * 16, 300, 2, 0, 0]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rows = np.split(np.arange(sum(SIZES)), np.cumsum(SIZES)[:-1])
    clients = {f"{c:03}": {"y": y, "x": np.float32(y / 7)} for c, y in enumerate(rows)}
    return cd.TestClientData(clients).save(tmp_path_factory.mktemp("bulk") / "store")


def listed(data):
    """Each client's examples as text, since some are arrays of their own."""
    return [repr(data.arrays(client_id)) for client_id in data.client_ids]


@pytest.mark.parametrize(
    "fn",
    [
        lambda d: d.map(lambda e: e["x"] * 0.1).map(lambda x: x * 0.7),
        lambda d: d.filter(lambda e: e["y"] % 3 == 1).map(lambda e: tf.range(e["y"] % 5)),
        lambda d: d.shuffle(9, seed=1).repeat(2).batch(4),
        lambda d: d.shuffle(9, seed=1).map(lambda e: e["y"]).repeat(2),
        lambda d: d.take(len(d) // 2),
        lambda d: d.filter(lambda e: e["y"] < 0),
    ],
)
def test_a_saved_view_and_its_sizes_equal_the_clients_own(data, fn, tmp_path):
    view = data.preprocess(fn).subset(data.client_ids[::-1])
    assert listed(view.save(tmp_path / "store")) == listed(view)
    sizes = [len([*view.create_tf_dataset_for_client(i)]) for i in view.client_ids]
    assert view.client_sizes().tolist() == sizes
    assert cd.stats.summarize(view).num_examples == sum(sizes)


def test_the_function_is_not_called_for_each_client(data, tmp_path):
    calls = []
    view = data.preprocess(lambda d: calls.append(None) or d.filter(lambda e: e["y"] > 3))
    assert view.save(tmp_path / "store").client_sizes().tolist() == view.client_sizes().tolist()
    assert len(calls) < len(SIZES) // 4


def test_a_counter_still_counts_each_client(data, tmp_path):
    count = itertools.count()
    view = data.preprocess(lambda _: tf.data.Dataset.from_tensors(next(count)))
    saved = view.save(tmp_path / "store")
    assert set(np.diff([saved.arrays(i)[0] for i in saved.client_ids])) == {1}


def test_an_endless_client_is_refused(data, tmp_path):
    view = data.preprocess(lambda d: d.repeat())
    for read in view.client_sizes, lambda: view.save(tmp_path / "store"):
        with pytest.raises(cd.InputError, match="endless"):
            read()
