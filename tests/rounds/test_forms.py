"""A cohort stacked, padded, and as datasets."""

import collections
import io

import numpy as np
import pytest

import tff_clientdata as cd
from tests.rounds.made import cohort_of, joined, numbered, rows, stored
from tff_clientdata.store import Feature, RaggedValue, SparseValue
from tff_clientdata.store.values import objects


@pytest.fixture(scope="module")
def data():
    return numbered([0, 1, 9], width=100)


@pytest.fixture(scope="module")
def varied():
    a = np.array
    element = {
        "tokens": Feature("int64", (None,)),
        "text": Feature("string"),
        "ragged": Feature("int64", (None, None), "ragged", 1),
        "sparse": Feature("int64", (None,), "sparse"),
    }
    arrays = {
        "tokens": objects([a([1, 2, 3]), a([4]), a([], int)]),
        "text": objects([b"a", b"b\0", b"c"]),
        "ragged": objects(
            RaggedValue(a(values, int), (a(lengths, int),))
            for values, lengths in [([1, 2, 3], [1, 2]), ([], []), ([4], [0, 0, 1])]
        ),
        "sparse": objects(SparseValue(a([[i]]), a([7]), a([i + 1])) for i in range(3)),
    }
    return stored(element, arrays, {"a": 2, "b": 1})


def pad_tokens(batch, rng):
    width = max(map(len, batch["tokens"]))
    return np.array([np.pad(tokens, (0, width - len(tokens))) for tokens in batch["tokens"]])


class TestStacked:
    @pytest.mark.parametrize("transform", [None, lambda batch, rng: batch])
    def test_holds_the_batches_and_zeros(self, data, transform):
        cohort = cohort_of(data, epochs=2, transform=transform)
        features, mask = cohort.stacked()
        assert features["x"].shape == (3, 6, 4, 100) and features["x"].dtype == np.float32
        assert mask.dtype == bool
        assert mask.sum(axis=2).tolist() == [[0] * 6, [1, 1, 0, 0, 0, 0], [4, 4, 1] * 2]
        assert features["row"][mask].tolist() == joined(map(joined, rows(cohort).values()))
        assert (features["x"] == features["row"][..., None]).all()
        assert not features["x"][~mask].any()

    def test_padding_is_zero_in_memory_that_was_used_before(self):
        data = numbered([200, 200, 1], width=400)
        cohort_of(data, ["0", "1"]).stacked()
        features, mask = cohort_of(data, ["1", "2"]).stacked()
        assert not features["x"][~mask].any()

    def test_shapes_may_be_fixed_or_bucketed(self, data):
        cohort = cohort_of(data, batch_size=3)
        assert cohort.stacked(clients=5, steps=7)[1].shape == (5, 7, 3)
        assert cohort.stacked(bucket=True)[0]["x"].shape == (4, 4, 3, 100)
        assert cohort.stacked(clients=3, bucket=True)[1].sum() == 10
        assert cohort_of(data, batch_size=None).stacked()[1].shape == (3, 1, 9)

    @pytest.mark.parametrize("ids", [[], ["0"]])
    def test_no_examples_have_the_shapes_of_other_rounds(self, data, varied, ids):
        assert cohort_of(data, ids).stacked()[0]["x"].shape == (len(ids), 0, 4, 100)
        cohort = cohort_of(data, ids, transform=lambda b, _: b["x"].reshape(len(b["x"]), 10, -1))
        features, mask = cohort.stacked(clients=2, steps=3)
        assert features.shape == (2, 3, 4, 10, 10) and features.dtype == np.float32
        assert not mask.any()
        features, _ = cohort_of(varied, []).stacked(clients=1, steps=1, shapes={"tokens": [5]})
        assert features["tokens"].shape == (1, 1, 4, 5) and features["text"][0, 0, 0] == b""

    def test_varying_shapes_are_padded(self, varied):
        features, mask = cohort_of(varied, batch_size=2, shuffle=False).stacked()
        assert features["text"].tolist() == [[[b"a", b"b\0"]], [[b"c", b""]]]
        assert features["tokens"][mask].tolist() == [[1, 2, 3], [4, 0, 0], [0, 0, 0]]
        assert features["sparse"][mask].tolist() == [[7, 0, 0], [0, 7, 0], [0, 0, 7]]
        assert features["ragged"][mask].tolist() == [
            [[1, 0], [2, 3], [0, 0]],
            [[0, 0], [0, 0], [0, 0]],
            [[0, 0], [0, 0], [4, 0]],
        ]

    def test_their_shape_and_filling_may_be_chosen(self, varied):
        cohort = cohort_of(varied, ["a"], batch_size=2, shuffle=False)
        features, _ = cohort.stacked(bucket=True, shapes={"ragged": (5, None)}, fill={"tokens": -1})
        assert features["tokens"][0, 0].tolist() == [[1, 2, 3, -1], [4, -1, -1, -1]]
        assert features["ragged"].shape[3:] == (5, 2)

    def test_a_transform_may_give_each_batch_its_own_width(self, varied):
        cohort = cohort_of(varied, ["a"], batch_size=1, shuffle=False, transform=pad_tokens)
        assert cohort.stacked()[0].tolist() == [[[[1, 2, 3]], [[4, 0, 0]]]]
        assert [b.numpy().tolist() for b in cohort.datasets()[0]] == [[[1, 2, 3]], [[4]]]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"clients": 1}, "clients=1 is too small: this cohort needs 2"),
            ({"steps": 1}, "steps=1 is too small"),
            ({"shapes": {"tokens": [2]}}, r"shapes\['tokens'\]\[0\]=2 is too small"),
            ({"shapes": {"tokens": [4, 4]}}, "ranks"),
            ({"shapes": {"sparse": [10**12]}}, "'sparse' would be padded"),
            ({"shapes": {"token": [4]}}, "'token', but the features are"),
            ({"fill": {"tokens": 0.5}}, r"fill\['tokens'\]"),
        ],
    )
    def test_nothing_is_cut_off_or_ignored(self, varied, options, message):
        with pytest.raises(cd.InputError, match=message):
            cohort_of(varied, batch_size=1).stacked(**options)

    @pytest.mark.parametrize(
        ("transform", "message"),
        [
            (lambda b, _: b["row"][:1], "one row for each"),
            (lambda b, _: b["row"] if len(b["row"]) > 1 else b["row"] / 2, "dtypes"),
            (lambda b, _: {len(b["row"]): b["row"]}, "same features"),
        ],
    )
    def test_an_uneven_transform_is_refused(self, data, transform, message):
        with pytest.raises(cd.InputError, match=message):
            cohort_of(data, transform=transform).stacked()


def test_padded_batches_take_the_least_bucket():
    data = numbered([8, 11, 9, 13, 0])
    for buckets, last in [(1, [8, 8, 8, 8]), (3, [8, 4, 2, 8])]:
        cohort = cohort_of(data, batch_size=8)
        padded = dict(cohort.padded(buckets))
        assert [len(own[-1][1]) for own in padded.values() if own] == last
        real = {i: [b["row"][mask].tolist() for b, mask in own] for i, own in padded.items()}
        assert real == rows(cohort)
        assert not any(batch["x"][~mask].any() for batch, mask in joined(padded.values()))


class TestDatasets:
    @pytest.mark.parametrize("options", [{"epochs": 3}, {"epochs": 2, "wrap": True}])
    def test_hold_the_same_batches(self, data, options):
        cohort = cohort_of(data, **options)
        found = [[b["row"].numpy().tolist() for b in dataset] for dataset in cohort.datasets()]
        assert found == list(rows(cohort).values())

    def test_follow_a_transform(self, data):
        Pair = collections.namedtuple("Pair", "x name")
        cohort = cohort_of(data, transform=lambda b, _: Pair(b["x"] > 3, b["row"].astype(str)))
        empty, single, _ = cohort.datasets()
        assert empty.element_spec == single.element_spec and not list(empty)
        assert single.element_spec.x.shape.as_list() == [None, 100]
        assert next(iter(single)).name.numpy().tolist() == [b"0"]

    @pytest.mark.parametrize("transform", [None, lambda batch, rng: batch])
    def test_varying_shapes_become_ragged(self, varied, transform):
        (batch,) = cohort_of(varied, shuffle=False, transform=transform).datasets()[0]
        assert batch["tokens"].to_list() == [[1, 2, 3], [4]]
        assert batch["ragged"].to_list() == [[[1], [2, 3]], []]
        assert batch["sparse"].indices.numpy().tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("shape", [(2, 2, 3), (None, None, 3)])
def test_images_are_decoded_in_every_form(shape):
    pillow = pytest.importorskip("PIL.Image")
    pixels = np.random.default_rng(0).integers(256, size=(5, 2, 2, 3), dtype=np.uint8)
    files = [io.BytesIO() for _ in pixels]
    for image, file in zip(pixels, files, strict=True):
        pillow.fromarray(image).save(file, "PNG")
    element = {"image": Feature("uint8", shape, "image"), "row": Feature("int64")}
    arrays = {"image": objects(file.getvalue() for file in files), "row": np.arange(5)}
    data = stored(element, arrays, {"a": 5})
    for cap in (None, 2):
        cohort = cohort_of(data, max_examples=cap)
        features, mask = cohort.stacked()
        assert (features["image"][mask] == pixels[features["row"][mask]]).all()
        for batch in cohort.datasets()[0]:
            assert (batch["image"].numpy() == pixels[batch["row"].numpy()]).all()
    for batch in cd.pooled_batches(data, 2, seed=0):
        assert (np.stack(batch["image"]) == pixels[batch["row"]]).all()
