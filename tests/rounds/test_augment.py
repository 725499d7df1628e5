import io
import pickle

import numpy as np
import pytest

import tff_clientdata as cd
from tests.rounds.made import assert_distributed, cohort_of, stored
from tff_clientdata.augment import (
    CenterCrop,
    ChannelsFirst,
    Compose,
    Normalize,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
)
from tff_clientdata.store import Feature, shards
from tff_clientdata.store.values import objects

Image = pytest.importorskip("PIL.Image")
pytest.importorskip("cv2")


def applied(step, images, seed=0):
    return step({"x": images}, np.random.default_rng(seed))["x"]


def coordinates(count, height, width):
    """Images whose pixels are their own row and column, counted from 1."""
    one = np.moveaxis(np.mgrid[1 : height + 1, 1 : width + 1], 0, -1).astype(np.float32)
    return one[None].repeat(count, 0)


def pixels(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
def test_a_crop_is_a_window_of_the_padded_image(channels):
    images = pixels(40, 5, 7, *channels)
    crops = applied(RandomCrop("x", (4, 6), padding=2), images)
    for image, crop in zip(images, crops, strict=True):
        padded = np.pad(image, [(2, 2), (2, 2), (0, 0)][: image.ndim])
        windows = [padded[y : y + 4, x : x + 6] for y in range(6) for x in range(6)]
        assert any(np.array_equal(crop, window) for window in windows)


def test_every_place_and_flip_is_equally_likely():
    steps = Compose([RandomCrop("x", (3, 4), padding=1), RandomFlip("x")])
    crops = applied(steps, coordinates(20_000, 4, 6)).astype(int)
    middle = crops[:, 1, 1:3]
    tops, lefts, flips = middle[:, 0, 0] - 1, middle[..., 1].min(1) - 1, middle[..., 1].argmin(1)
    counts = np.bincount(np.ravel_multi_index((tops, lefts, flips), (4, 5, 2)), minlength=40)
    assert_distributed(counts, np.ones(40))


@pytest.mark.parametrize("channels", [(), (1,), (3,)])
def test_a_flip_mirrors_left_to_right_and_leaves_the_batch_given(channels):
    images = pixels(30, 5, 7, *channels)
    flipped = applied(RandomFlip("x"), images)
    same = [np.array_equal(*pair) for pair in zip(images, flipped, strict=True)]
    assert 0 < sum(same) < 30 and (images == pixels(30, 5, 7, *channels)).all()
    np.testing.assert_array_equal(flipped[~np.array(same)], images[~np.array(same), :, ::-1])


def test_the_middle_is_cut_out_or_padded():
    images = pixels(2, 9, 4, 3)
    wanted = np.pad(images[:, 2:8], [(0, 0), (0, 0), (1, 2), (0, 0)])
    np.testing.assert_array_equal(applied(CenterCrop("x", (6, 7)), images), wanted)
    np.testing.assert_array_equal(applied(CenterCrop("x", 2), images), images[:, 4:6, 1:3])


@pytest.mark.parametrize("scale", [1, 255])
@pytest.mark.parametrize("order", [1, -1])
def test_constants_on_either_scale_and_channels_first_at_any_place(scale, order):
    images, mean, std = pixels(3, 5, 6, 3), np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.1])
    normalize = Normalize("x", mean * scale, std * scale)
    wanted = (images / 255 - mean) / std
    np.testing.assert_allclose(applied(normalize, images), wanted, atol=1e-5)
    found = applied(Compose([normalize, ChannelsFirst("x")][::order]), images)
    assert found.dtype == np.float32 and found.flags.c_contiguous
    np.testing.assert_allclose(found, wanted.transpose(0, 3, 1, 2), atol=1e-5)


def test_floats_are_not_rescaled_and_grey_images_gain_a_first_axis():
    images = pixels(3, 5, 6) / 255
    found = applied(Compose([Normalize("x", 0.5, 0.25), ChannelsFirst("x")]), images)
    np.testing.assert_allclose(found, (images[:, None] - 0.5) / 0.25, atol=1e-6)


def boxes(step, count, height, width):
    """The top, left, height and width of each box. Enlarging keeps the pixels at the corners."""
    crops = applied(step, coordinates(count, height, width))
    first, last = crops[:, 0, 0].round(), crops[:, -1, -1].round()
    return np.concatenate([first - 1, last - first + 1], 1).astype(int).T


def test_resized_crops_have_a_uniform_area_a_log_uniform_ratio_and_a_uniform_place():
    step = RandomResizedCrop("x", 48, scale=(0.1, 0.4), ratio=(0.5, 2))  # Every box fits.
    tops, lefts, heights, widths = boxes(step, 3000, 48, 48)
    rng = np.random.default_rng(0)
    area, ratio = rng.uniform(0.1, 0.4, 10**6) * 48**2, 2 ** rng.uniform(-1, 1, 10**6)
    wanted = np.sqrt([area / ratio, area * ratio]).round()
    for found, own in zip(
        (heights * widths, heights / widths), (wanted.prod(0), np.divide(*wanted)), strict=True
    ):
        edges = np.quantile(own, np.linspace(0, 1, 11))
        assert_distributed(np.histogram(found, edges)[0], np.histogram(own, edges)[0])
    for starts, sides in (tops, heights), (lefts, widths):
        shares = (starts + rng.random(3000)) / (49 - sides)
        assert_distributed(np.histogram(shares, 10, (0, 1))[0], np.ones(10))


def test_where_no_box_fits_the_largest_central_one_is_used():
    step = RandomResizedCrop("x", 16, scale=(0.9, 1))
    assert boxes(step, 1, 6, 100).ravel().tolist() == [0, 46, 6, 8]
    assert boxes(step, 1, 100, 6).ravel().tolist() == [46, 0, 8, 6]


@pytest.mark.parametrize("side", [20, 36, 50, 100, 400])
@pytest.mark.parametrize("channels", [1, 3, 6])
def test_resizing_is_smoothed_as_in_pillow(side, channels):
    images = pixels(1, side, side, channels)  # Noise shows aliasing most.
    found = applied(RandomResizedCrop("x", 32, (1, 1), (1, 1)), images)[0]
    planes = [Image.fromarray(images[0, ..., own]) for own in range(channels)]
    wanted = np.stack([own.resize((32, 32), Image.Resampling.BILINEAR) for own in planes], -1)
    assert np.abs(found - wanted.astype(int)).mean() < (1 if side < 32 else 8)


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def federation(kind):
    images, sizes = pixels(120, 40, 40, 3), {"a": 70, "none": 0, "b": 1, "c": 49}
    if "varying" in kind:
        images = objects(image[: 34 + row % 5] for row, image in enumerate(images))
    shape = (None if "varying" in kind else 40, 40, 3)
    feature = Feature("uint8", shape, "image" if "files" in kind else "dense")
    arrays = {"y": np.arange(120), "x": objects(map(png, images)) if "files" in kind else images}
    return stored({"y": Feature("int64"), "x": feature}, arrays, sizes)


TRANSFORMS = [
    Compose([RandomCrop("x", 36, 2), RandomFlip("x")]),
    Compose(
        [RandomResizedCrop("x", 64), RandomFlip("x"), Normalize("x", 0, 1), ChannelsFirst("x")]
    ),
    Compose([RandomFlip("x"), Normalize("x", 0.5, 0.5)]),
]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=["crop", "resize", "same size"])
@pytest.mark.parametrize("kind", ["arrays", "files", "varying arrays", "varying files"])
def test_results_depend_on_the_seed_round_and_client_alone(kind, transform):
    data = federation(kind)

    def read(data=data, ids=None, transform=transform, **options):
        cohort = cohort_of(data, ids, epochs=2, transform=transform, **options)
        return {i: [own.tobytes() for b in batches for own in b["x"]] for i, batches in cohort}

    whole = read(threads=1)
    assert whole == read(threads=5, batch_size=9)
    assert whole == read(transform=pickle.loads(pickle.dumps(transform)))
    assert whole == read(cd.concatenate([data.subset(["c", "none"]), data.subset(["b", "a"])]))
    assert whole["c"] == read(ids=["c"])["c"]
    plain = read(shuffle=False)["a"]
    assert plain[:70] != plain[70:]
    assert read(shuffle=False, round_num=1)["a"] != plain != read(shuffle=False, seed=1)["a"]


@pytest.mark.parametrize("kind", ["arrays", "files", "varying arrays", "varying files"])
def test_a_whole_cohort_gets_what_each_batch_would(kind):
    steps = Compose([CenterCrop("x", 36), Normalize("x", 0.5, 0.2), ChannelsFirst("x")])
    data, transforms = federation(kind), (steps, lambda batch, rng: steps(batch, rng))
    whole, each = (cohort_of(data, transform=own).stacked()[0]["x"] for own in transforms)
    np.testing.assert_array_equal(whole, each)


def test_draws_are_independent_across_clients_and_examples():
    table = {"x": coordinates(6000, 1, 2), "user": np.arange(6000) // 3}
    cohort = cohort_of(cd.from_table(table, "user"), batch_size=3, transform=RandomFlip("x"))
    flips = cohort.stacked()[0]["x"][:, 0, :, 0, 0, 1].astype(int) - 1
    assert_distributed(np.bincount(flips.reshape(-1, 6) @ 2 ** np.arange(6)), np.ones(64))


def test_rows_from_many_blocks_keep_their_labels(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 1)
    rows = np.arange(600)
    images = np.float32(rows)[:, None, None, None] * np.ones((32, 32, 3), np.float32)
    data = cd.from_table({"x": images, "y": rows, "user": rows % 7}, "user")
    cohort = cohort_of(data, ["5", "0", "3", "5"], transform=CenterCrop("x", 30))
    features, mask = cohort.stacked()
    assert features["x"].shape[3:] == (30, 30, 3)
    assert (features["x"][mask][:, 7, 7, 0] == features["y"][mask]).all()
    assert cohort_of(data, [], transform=CenterCrop("x", 30)).stacked()[0]["x"].shape[3] == 30


def test_other_features_may_be_padded_and_so_may_the_images_first():
    data = federation("varying files")
    for pad in {"x": 0}, None:
        cohort = cohort_of(data, transform=CenterCrop("x", 20), pad=pad)
        assert next(iter(cohort))[1][0]["x"].shape == (4, 20, 20, 3)
    element = {"x": Feature("uint8", (4, 4)), "words": Feature("int64", (None,))}
    arrays = {"x": pixels(3, 4, 4), "words": objects(map(np.arange, range(3)))}
    data = stored(element, arrays, {"a": 3})
    for ids in ["a"], []:
        features, _ = cohort_of(data, ids, transform=CenterCrop("x", 2), pad={"words": 0}).stacked()
        assert features["x"].shape[2:] == (4, 2, 2) and "words_mask" in features


def test_a_subclass_of_yours_runs_only_when_its_round_is_asked_for():
    calls = []

    class Counting(RandomFlip):
        def apply(self, images, draws):
            calls.append(len(images))
            return images

    next(
        cd.cohorts(federation("arrays"), lambda _: ["c"], 3, 49, transform=Compose([Counting("x")]))
    )
    assert calls == [49]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RandomFlip("z"), r"names no feature.*'x'"),
        (lambda: RandomFlip("y"), "needs images"),
        (lambda: RandomFlip("planar"), "needs images"),
        (lambda: RandomFlip(0.5), "feature's name"),
        (lambda: RandomCrop("x", 9), "does not fit an image of 8 by 8"),
        (lambda: RandomCrop("x", 0), "size must be"),
        (lambda: RandomCrop("x", (4, 4, 3)), "size must be"),
        (lambda: RandomCrop("x", 4, padding=-1), "padding must be"),
        (lambda: RandomResizedCrop("x", 4, scale=(0.9, 0.1)), r"scale\[1\]"),
        (lambda: RandomResizedCrop("wide", 4), "cannot resize int64"),
        (lambda: Normalize("x", [0, 0], 1), "each of 3 channels"),
        (lambda: Normalize("x", 0, 0), "std must be"),
        (lambda: Normalize("x", [], 1), "mean must be"),
        (lambda: Compose([lambda batch, rng: batch]), "your own transform"),
        (lambda: Compose([]), "list of steps"),
    ],
)
def test_mistakes_are_named_at_the_call(make, message):
    x = pixels(2, 8, 8, 3)
    table = {"x": x, "y": [0, 1], "planar": x.transpose(0, 3, 1, 2), "wide": x.astype(np.int64)}
    data = cd.from_table({**table, "user": [0, 0]}, "user")
    with pytest.raises(cd.InputError, match=message):
        cd.cohorts(data, lambda _: ["0"], 1, 2, transform=make())


def test_one_image_that_is_too_small_is_not_taken_for_damage():
    with pytest.raises(cd.InputError, match="does not fit an image of 34 by 40"):
        cohort_of(federation("varying files"), transform=RandomCrop("x", 35))
