import collections

import numpy as np
import PIL.Image
import pytest

import tff_clientdata as cd

SIZES = {"a": 1000, "b": 0, "c": 50, "d": 7}


def federation(**features):
    """Clients of `SIZES`, given a function from row numbers to each feature."""
    rows = np.arange(sum(SIZES.values()))
    own = dict(zip(SIZES, np.split(rows, np.cumsum([*SIZES.values()])[:-1]), strict=True))
    table = {name: make(rows) for name, make in features.items()}
    return cd.from_table(table, partitioner=cd.partition.Indices(own))


@pytest.fixture(scope="module")
def data():
    return federation(y=lambda n: (n % 4).astype(np.int8), x=lambda n: np.zeros((len(n), 40), "f"))


def flips(data, client_id):
    arrays = data.arrays(client_id)
    pairs = zip(arrays["y_clean"].tolist(), arrays["y"].tolist(), strict=True)
    return {row: pair for row, pair in enumerate(pairs) if pair[0] != pair[1]}


def test_exactly_that_share_of_labels_changes_to_any_other_class(data):
    noisy = cd.skew.label_noise(data, "y", 0.6, clients=["a", "c"])
    assert [len(flips(noisy, i)) for i in SIZES] == [600, 0, 30, 0]
    counts = collections.Counter(flips(noisy, "a").values())
    assert len(counts) == 12 and min(counts.values()) > 30
    assert noisy.attributes["y_noise"].tolist() == [0.6, 0, 0.6, 0]
    assert noisy.arrays("a")["y"].dtype == np.int8
    assert (
        noisy.select(["y_clean", "x"]).rename({"y_clean": "y"}).fingerprint() == data.fingerprint()
    )
    step = {"label": "y", "rate": 0.6, "clients": ["a", "c"], "mapping": None, "seed": 0}
    assert noisy.origin["steps"][-1] == {"step": "label_noise", **step}


def test_a_clients_noise_depends_on_the_seed_and_grows_with_the_rate(data):
    def of(data, rate, seed=0):
        return flips(cd.skew.label_noise(data, "y", rate, seed=seed), "c")

    assert of(data, 0.2) == of(data.subset(["d", "c"]), {"c": 0.2, "d": 1}) != of(data, 0.2, seed=1)
    assert of(data, 0.2).items() < of(data, 0.4).items() and len(of(data, 1)) == 50
    twice = cd.skew.label_noise(cd.skew.label_noise(data, "y", 1), "y", 1, seed=1)
    assert twice.arrays("c")["y_clean"].tolist() == data.arrays("c")["y"].tolist()


def test_labels_of_shuffled_data_stay_with_their_examples_in_tensorflow(data):
    shuffled = data.preprocess(lambda dataset: dataset.shuffle(1000))
    noisy = cd.skew.feature_noise(cd.skew.label_noise(shuffled, "y", 0.5), "x", 1.0)
    pooled = next(noisy.create_tf_dataset_from_all_clients().batch(2000).as_numpy_iterator())
    assert (pooled["y"] != pooled["y_clean"]).sum() in (528, 529) and pooled["x"].all()


def test_tiny_clients_get_the_rate_on_average():
    data = cd.from_table({"id": np.arange(2000), "y": np.arange(2000) % 2}, "id")
    arrays = cd.skew.label_noise(data, "y", 0.3).pooled_arrays()
    assert 0.26 < (arrays["y"] != arrays["y_clean"]).mean() < 0.34


def test_a_mapping_changes_only_its_labels_and_keeps_text_and_names(data):
    noisy = cd.skew.label_noise(data, "y", 0.5, mapping={1: 9, 2: 2})
    assert list(flips(noisy, "a").values()) == [(1, 9)] * 125
    table = {"id": ["a"] * 4, "y": ["cat", "dog", "cat", "émeu"]}
    words = cd.skew.label_noise(cd.from_table(table, "id"), "y", 1, mapping={"cat": "fox"})
    assert words.arrays("a", text="str")["y"].tolist() == ["fox", "dog", "fox", "émeu"]
    named = cd.from_table(table, "id", dtypes={"y": "category"})
    noisy = cd.skew.label_noise(named, "y", 1, mapping={"cat": "dog"})
    assert noisy.arrays("a")["y"].tolist() == [1, 1, 1, 2]
    assert noisy.class_names["y"] == noisy.class_names["y_clean"] == ["cat", "dog", "émeu"]


def test_each_client_has_its_own_level_of_feature_noise(data):
    noisy = cd.skew.feature_noise(data, "x", 2.0)
    assert noisy.attributes["x_noise"].tolist() == [0.5, 1, 1.5, 2]
    spreads = [noisy.arrays(i)["x"].std() for i in "acd"]
    assert spreads == pytest.approx([0.5, 1.5, 2], rel=0.1) and noisy.arrays("a")["x"].dtype == "f"
    alone = cd.skew.feature_noise(data.subset(["c", "a"]), "x", {"a": 0, "c": 1.5})
    assert np.array_equal(alone.arrays("c")["x"], noisy.arrays("c")["x"])
    assert not alone.arrays("a")["x"].any() and noisy.source_rows()["d"][0] == 1050
    assert cd.skew.feature_noise(data, "x", 2.0, seed=1).fingerprint() != noisy.fingerprint()


def test_noisy_pixels_are_clipped_and_never_repeat_in_a_large_client():
    data = federation(x=lambda n: np.full((len(n), 600), 250, np.uint8))
    pixels = cd.skew.feature_noise(data, "x", [10] * 4).arrays("a")["x"]
    assert pixels.dtype == np.uint8 and pixels.min() > 180 and 0.25 < (pixels == 255).mean() < 0.4
    assert len({row.tobytes() for row in pixels}) == 1000


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["last", "first"])
def test_rotation_agrees_with_pillow(axes):
    images = np.random.default_rng(0).random((4, 21, 21, 3), np.float32)
    data = cd.from_table({"id": list("abcd"), "x": images.transpose(axes)}, "id")
    turned = cd.skew.rotation(data, "x", [90, 30, -180])
    assert turned.attributes["x_angle"].tolist() == [90, 30, -180, 90]
    got = turned.pooled_arrays()["x"].transpose(np.argsort(axes))
    assert np.array_equal(got[[0, 3]], np.rot90(images[[0, 3]], 1, (1, 2)))
    assert np.array_equal(got[2], images[2, ::-1, ::-1])
    want = PIL.Image.fromarray(images[1, :, :, 2]).rotate(30, PIL.Image.Resampling.BILINEAR)
    assert got[1, 4:-4, 4:-4, 2] == pytest.approx(np.asarray(want)[4:-4, 4:-4], abs=1e-5)


def test_corners_keep_the_background_and_image_files_their_sizes(tmp_path):
    for name, size in [("a", (9, 6)), ("b", (5, 5))]:
        (tmp_path / name).mkdir()
        PIL.Image.new("L", size, 255).save(tmp_path / name / "0.png")
    data = cd.from_image_folder(tmp_path)
    [image] = cd.skew.rotation(data, "image", [45]).arrays("a")["image"]
    assert image.shape == (6, 9, 1) and (image == 255).all()
    [image] = cd.skew.rotation(data, "image", {"a": 90, "b": 0}, fill=7).arrays("a")["image"]
    assert image[3, :, 0].tolist() == [7, 131, 255, 255, 255, 255, 255, 131, 7]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: cd.skew.label_noise(d, "y", 30), "from 0 to 1"),
        (lambda d: cd.skew.label_noise(d, "y", [0.1, np.nan, 0, 0]), "from 0 to 1"),
        (lambda d: cd.skew.label_noise(d, "y", {"a": 0.1}), "'b'"),
        (lambda d: cd.skew.label_noise(d, "z", 0.1), "one of"),
        (lambda d: cd.skew.label_noise(d, "x", 0.1), "one class an example"),
        (lambda d: cd.skew.label_noise(d, "y", 0.1, clients="a"), "list of ids"),
        (lambda d: cd.skew.label_noise(d, "y", 0.1, clients=["nobody"]), "nobody"),
        (lambda d: cd.skew.label_noise(d, "y", 0.1, mapping={1: 300}), "cannot hold"),
        (lambda d: cd.skew.label_noise(d, "y", 0.1, mapping={"1": 2}), "the label is int8"),
        (lambda d: cd.skew.label_noise(d, "y", 0.1, mapping={7: 2}), "changes none"),
        (lambda d: cd.skew.label_noise(federation(y=np.sin), "y", 0.1), "not classes"),
        (lambda d: cd.skew.feature_noise(d, "x", -1), "sigma"),
        (lambda d: cd.skew.feature_noise(federation(x=lambda n: n > 3), "x", 1), "real numbers"),
        (lambda d: cd.skew.rotation(d, "x", [90]), "Reshape"),
    ],
)
def test_bad_arguments_are_refused(data, call, message):
    with pytest.raises(ValueError, match=message):
        call(data)


def test_a_second_label_noise_keeps_the_record_of_the_first(data):
    first = cd.skew.label_noise(data, "y", 0.6, clients=["a"])
    second = cd.skew.label_noise(first, "y", 0.2, clients=["c"])
    assert second.attributes["y_noise"].tolist() == [0.6, 0, 0.2, 0]
    assert [len(flips(second, i)) for i in SIZES] == [600, 0, 10, 0]
    third = cd.skew.label_noise(second, "y", 0.5, clients=["a"], seed=1)
    assert third.attributes["y_noise"].tolist() == [len(flips(third, "a")) / 1000, 0, 0.2, 0]


def test_a_second_feature_skew_adds_to_the_first(data):
    noisy = cd.skew.feature_noise(cd.skew.feature_noise(data, "x", [3, 0, 1, 0]), "x", [4, 0, 0, 2])
    assert noisy.attributes["x_noise"].tolist() == [5, 0, 1, 2]
    assert noisy.arrays("a")["x"].std() == pytest.approx(5, rel=0.02)
    images = federation(x=lambda n: np.tile(np.arange(4).reshape(2, 2), (len(n), 1, 1)))
    twice = cd.skew.rotation(cd.skew.rotation(images, "x", [90, 0, 90, 0]), "x", [90, 0, 0, 90])
    assert twice.attributes["x_angle"].tolist() == [180, 0, 90, 90]
    assert twice.fingerprint() == cd.skew.rotation(images, "x", [180, 0, 90, 90]).fingerprint()
