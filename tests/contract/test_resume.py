"""The pooled iterator saves and restores exactly."""

import multiprocessing

import pytest
import tensorflow as tf

import tff_clientdata as cd
from tests.contract.cases import backends
from tests.contract.model import examples, plain, stored


def restored(dataset, path):
    iterator = iter(dataset)
    tf.train.Checkpoint(iterator=iterator).read(path).assert_consumed()
    return iterator


def saved(iterator, path):
    return tf.train.Checkpoint(iterator=iterator).write(str(path))


@pytest.mark.parametrize("seed", [None, 4])
def test_every_position_restores(case, seed, tmp_path):
    iterator = iter(case.data.create_tf_dataset_from_all_clients(seed))
    if not case.checkpointable:
        next(iterator)
        with pytest.raises(tf.errors.OpError):
            saved(iterator, tmp_path / "refused")
        return
    total = sum(map(len, case.expected.values()))
    step = 1 if total < 50 else total // 12
    seen, paths = [], {}
    for position in range(total + 1):
        if position % step == 0:
            paths[position] = saved(iterator, tmp_path / str(position))
        seen += [plain(next(iterator))] if position < total else []
    again = case.data.create_tf_dataset_from_all_clients(seed)  # Unseeded, it has another order.
    for position, path in paths.items():
        assert examples(restored(again, path)) == seen[position:]


def rest_of(store, path):
    return examples(restored(cd.load(store).create_tf_dataset_from_all_clients().batch(1), path))


def test_a_new_process_resumes_an_unseeded_pass(tmp_path):
    data = backends.case_store_of_variable_shapes(tmp_path).data.select(["name", "sparse"])
    data = data.save(tmp_path / "selected")
    iterator = iter(data.create_tf_dataset_from_all_clients().batch(1))
    for _ in range(4):
        next(iterator)
    path = saved(iterator, tmp_path / "checkpoint")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(rest_of, [data.path, path]) == examples(iterator) != []


@pytest.mark.parametrize("position", [0, 1, 7, 15])
@pytest.mark.parametrize("other", ["seed", "unseeded", "clients", "examples"])
def test_restoring_against_another_store_or_order_raises(tmp_path, other, position):
    data = stored(tmp_path)
    iterator = iter(data.create_tf_dataset_from_all_clients(seed=1))
    for _ in range(position):
        next(iterator)
    path = saved(iterator, tmp_path / "checkpoint")
    if other == "clients":
        data = data.subset(data.client_ids[::-1])
    elif other == "examples":
        data = data.preprocess(lambda d: d.map(lambda e: {**e, "y": -e["y"]})).save(tmp_path / "b")
    dataset = data.create_tf_dataset_from_all_clients({"seed": 2, "unseeded": None}.get(other, 1))
    with pytest.raises(tf.errors.OpError):
        next(restored(dataset, path))


def test_a_shuffle_inside_preprocess_resumes_without_loss(tmp_path):
    data = stored(tmp_path).preprocess(lambda d: d.shuffle(5).map(lambda e: e["y"]))
    iterator = iter(data.create_tf_dataset_from_all_clients())
    seen = [int(next(iterator)) for _ in range(7)]
    rest = restored(data.create_tf_dataset_from_all_clients(), saved(iterator, tmp_path / "c"))
    assert sorted(seen + list(map(int, rest))) == list(range(15))


def test_state_that_cannot_be_saved_fails_the_save(tmp_path):
    data = stored(tmp_path).preprocess(lambda d: d.map(lambda e: tf.random.uniform([])))
    iterator = iter(data.create_tf_dataset_from_all_clients())
    next(iterator)
    with pytest.raises(tf.errors.FailedPreconditionError, match="stateful"):
        saved(iterator, tmp_path / "checkpoint")


def test_a_seeded_shuffle_inside_preprocess_is_the_eager_one_and_resumes_exactly(tmp_path):
    data = stored(tmp_path).preprocess(lambda d: d.shuffle(3, seed=1).repeat(2).batch(2))
    everything = [example for dataset in data.datasets(seed=0) for example in examples(dataset)]
    iterator = iter(data.create_tf_dataset_from_all_clients(0))
    again = data.create_tf_dataset_from_all_clients(0)
    for position, example in enumerate(everything):
        assert examples(restored(again, saved(iterator, tmp_path / "c"))) == everything[position:]
        assert plain(next(iterator)) == example
