"""A round's memory follows what is being used, whatever the sizes of clients and examples."""

import io
from functools import partial

import numpy as np
import pytest

import tff_clientdata as cd
from tests.rounds.made import cohort_of, numbered, peak_bytes, stored
from tff_clientdata.store import Feature
from tff_clientdata.store.values import objects


def photos(sides, sizes, fixed=None):
    """Clients of black images, which take next to nothing as files."""
    pillow, files = pytest.importorskip("PIL.Image"), {}
    for side in set(sides):
        pillow.new("RGB", (side, side)).save(file := io.BytesIO(), "JPEG")
        files[side] = file.getvalue()
    element = {"x": Feature("uint8", (fixed, fixed, 3), "image")}
    return stored(element, {"x": objects(map(files.get, sides))}, sizes)


def first_batch(data, **options):
    return next(iter(cohort_of(data, batch_size=8, **options)))[1][0]


def visit(data, ids=None):
    return sum(len(batch["x"]) for _, own in cohort_of(data, ids, batch_size=2) for batch in own)


def test_the_first_batch_of_a_large_client_costs_little():
    data = photos([256] * 5000, {"a": 5000}, 256)  # 938 MiB of pixels.
    warm_up = partial(first_batch, data, max_steps=1)
    assert peak_bytes(warm_up, partial(first_batch, data)) < 20 << 20


def test_images_of_several_sizes_count_by_their_pixels():
    data = photos([2000] * 60 + [8], {"a": 60, "b": 1})  # 687 MiB, in batches of 23.
    assert peak_bytes(partial(visit, data, ["b"]), partial(visit, data)) < 170 << 20


def test_examples_far_above_the_mean_count_by_their_own_size():
    texts = objects([bytes(1 << 20)] * 8 + [b""] * 100_000)
    data = stored(
        {"x": Feature("int64", (None,))},
        {"x": objects(np.frombuffer(t, np.int64) for t in texts)},
        {"a": 8, "b": 100_000},
    )
    few, many = partial(visit, data, ["a"]), partial(visit, data, ["a"] * 100)  # 800 MiB.
    assert peak_bytes(few, many) < 500 << 20


def jitter(batch, rng):
    return {"row": batch["row"] + rng.random(len(batch["row"]))}


@pytest.mark.parametrize("transform", [None, jitter, cd.augment.RandomCrop("x", 1)])
def test_a_large_clients_batches_are_those_of_any_other(transform):
    rows = np.arange(30)
    small = np.random.default_rng(0).random((30, 2, 2))
    large = np.zeros((30, 1 << 17))  # 1 MiB each.

    def batches(**extra):
        data = cd.from_table({"row": rows, "x": small, "user": rows * 0, **extra}, "user")
        cohort = cohort_of(data, epochs=3, transform=transform)
        return next(iter(cohort))[1], cohort

    def seen(batches):
        return [(own["row"].tolist(), own.get("x", rows).tolist()) for own in batches]

    (wanted, whole), (found, cohort) = batches(), batches(large=large)
    assert isinstance(wanted, list) and not isinstance(found, list) and len(found) == 24
    assert seen([found[-1], found[3], found[17]]) == seen([wanted[-1], wanted[3], wanted[17]])
    assert seen(found) == seen(found) == seen(wanted) and seen(found[5:20:7]) == seen(
        wanted[5:20:7]
    )
    np.testing.assert_array_equal(cohort.stacked()[0]["row"], whole.stacked()[0]["row"])
    with pytest.raises(IndexError):
        found[24]


SCHEDULES = [
    {"batch_size": 20},
    {"batch_size": 20, "epochs": 5},
    {"batch_size": None, "epochs": 3},
    {"batch_size": 7, "epochs": 3, "max_steps": 11},
    {"batch_size": 7, "epochs": None, "max_steps": 5},
    {"batch_size": 6, "epochs": 3, "wrap": True},
    {"batch_size": 6, "epochs": 3, "drop_remainder": True, "max_examples": 100},
    {"batch_size": 6, "transform": jitter},
]


@pytest.mark.parametrize("bucket", [False, True])
@pytest.mark.parametrize("options", SCHEDULES)
def test_stacks_of_like_sizes_hold_every_batch_and_at_most_double(options, bucket):
    cohort = cohort_of(numbered([*range(70), 3, 3, 3, 1000]), **options)
    found = {}
    for indices, features, mask in cohort.stacked_by_size(bucket=bucket):
        assert features["row"].shape == mask.shape and (mask.mean((1, 2)) >= 0.5).all()
        assert not bucket or len(indices).bit_count() == 1
        for index, rows, real in zip(indices, features["row"], mask, strict=True):
            assert cohort.client_ids[index] not in found
            steps = [own[kept].tolist() for own, kept in zip(rows, real, strict=True) if kept.any()]
            found[cohort.client_ids[index]] = steps
    assert found == {
        i: [own["row"].tolist() for own in batches] for i, batches in cohort if batches
    }


def test_stacks_of_like_sizes_have_few_shapes():
    data = numbered(np.random.default_rng(0).lognormal(3, 1.5, 500).astype(int).tolist())
    loop = cd.cohorts(data, cd.sampling.Uniform(data, 30), 50, 16)
    assert len({mask.shape[1:] for own in loop for _, _, mask in own.stacked_by_size()}) <= 13
    assert not list(cohort_of(data, []).stacked_by_size())
