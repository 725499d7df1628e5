import collections
import json
import tracemalloc

import numpy as np
import pytest

import tff_clientdata as cd
from tests.analysis.federations import AWKWARD, skewed, stored
from tff_clientdata.base.lazy import tf
from tff_clientdata.sources.source import source_of


def assert_counts_match_arrays(data, label="y", read=lambda arrays: arrays["y"]):
    own = [collections.Counter(read(data.arrays(i)).ravel().tolist()) for i in data.client_ids]
    expected = sorted(set().union(*own))
    labels, counts = cd.stats.label_counts(data, label)
    assert labels.tolist() == expected
    assert counts.tolist() == [[client[value] for value in expected] for client in own]
    with np.errstate(invalid="ignore"):
        gaps = counts / counts.sum(1, keepdims=True) - counts.sum(0) / counts.sum()
    np.testing.assert_allclose(
        cd.stats.label_distances(data, label), abs(gaps).sum(1) / 2, atol=1e-12
    )


@pytest.mark.parametrize(
    "values",
    [
        np.array([-5, 10**15, 3]),
        np.array([2**63 + 5, 2**63 + 6, 0], np.uint64),
        np.array([True, False]),
        np.array([0.5, -0.0, 0.0], np.float16),
        np.array([b"cat", "é".encode(), b"", b"\xff", b"cat\0"], object),
        np.array([[4], [9]], np.int32),
    ],
    ids=lambda values: str(values.dtype),
)
def test_counts_labels_of_any_type(values):
    column = values[np.random.default_rng(0).integers(len(values), size=40)]
    data = stored({"x": np.arange(40), "y": column}, [0, 10, 0, 29, 1, 0])
    assert_counts_match_arrays(data)
    json.dumps(cd.stats.summarize(data, "y").to_dict(), allow_nan=False)


@pytest.mark.parametrize("values", [np.int8([-128, 0, 127]), np.uint64([3, 4, 9]), np.int64([5])])
@pytest.mark.parametrize("scale", [1, 20_000])
def test_counts_integers_in_a_narrow_range(values, scale):
    sizes = np.array([0, 3, 0, 0, 7, 1, 4, 0]) * scale
    column = np.random.default_rng(0).choice(values, sizes.sum())
    data = stored({"x": np.zeros(len(column)), "y": column}, sizes, memory_limit=1 << 20)
    assert_counts_match_arrays(data)
    assert cd.stats.label_counts(data.select("y"), "y").labels.dtype == values.dtype


def test_counts_clients_that_span_batches():
    sizes = [3, 0, 1_500_000, 700_000, 5]
    data = stored({"y": np.arange(sum(sizes)) % 5003}, sizes, memory_limit=4 << 20)
    assert any(chunk.continued for chunk in source_of(data).chunks())
    assert_counts_match_arrays(data)


def test_counts_views_and_other_backends():
    data = skewed(12, 4)
    assert_counts_match_arrays(data.subset(["c7", "c2", "c3"]))
    assert_counts_match_arrays(data.split_examples(0.3)[1])
    assert_counts_match_arrays(data.preprocess(lambda d: d.take(2)))
    assert_counts_match_arrays(cd.zip((data, data)), "1/y", lambda arrays: arrays[1]["y"])
    pairs = cd.TestClientData({"a": ([1.0, 2.0], [7, 7]), "b": ([3.0], [9])})
    assert_counts_match_arrays(pairs, 1, lambda arrays: arrays[1])
    bare = data.preprocess(lambda d: d.map(lambda example: example["y"]))
    assert_counts_match_arrays(bare, "value", lambda array: array)


def test_summary_of_a_known_federation():
    columns = {"x": np.zeros((8, 3), np.float32), "y": np.array([0, 0, 0, 0, 0, 0, 1, 1])}
    data = stored(columns, [5, 0, 3])
    summary = cd.stats.summarize(data, "y")
    assert (summary.num_clients, summary.num_examples, summary.num_empty_clients) == (3, 8, 1)
    assert (summary.sizes.min, summary.sizes.median, summary.sizes.max) == (0, 3, 5)
    assert summary.features == {"x": "float32[3]", "y": "int64"}
    assert summary.num_bytes == 8 * 20
    assert (summary.label.values, summary.label.counts) == ([0, 1], [6, 2])
    assert summary.label.per_client.mean == 1.5
    assert summary.label.distance.min == pytest.approx(1 / 4)
    assert summary.label.distance.max == pytest.approx(5 / 12)
    assert summary.label.weighted_distance == pytest.approx(5 / 16)
    assert "3 (1 empty)" in str(summary)
    assert cd.stats.summarize(data.preprocess(lambda d: d), "y") == summary
    assert cd.stats.label_counts(data, "y").frequencies.sum(1).tolist() == [1, 0, 1]


def test_bytes_of_a_view_are_its_own():
    data = stored({"t": np.array([b"x" * 10_000, b"y" * 100], object)}, [1, 1])
    assert 10_100 < cd.stats.summarize(data).num_bytes < 12_000
    assert 100 <= cd.stats.summarize(data.subset(["c1"])).num_bytes < 200


def test_a_random_source_is_summarized_at_one_draw():
    data = skewed(6, 3).preprocess(lambda d: d.filter(lambda _: tf.random.uniform([]) < 0.7))
    summary = cd.stats.summarize(data, "y")
    assert sum(summary.label.counts) == summary.num_examples


def test_no_examples():
    data = stored({"y": np.empty(0, np.int64)}, [0, 0])
    assert cd.stats.label_counts(data, "y").counts.shape == (2, 0)
    assert cd.stats.summarize(data, "y").label is None


def test_many_clients_and_labels_need_no_table():
    data = stored({"y": np.arange(200_000)}, np.full(100_000, 2))
    tracemalloc.start()
    summary = cd.stats.summarize(data, "y")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert summary.label.distance.mean == pytest.approx(1 - 1e-5)
    assert peak < 100e6
    with pytest.raises(cd.InputError, match="too large"):
        cd.stats.label_counts(data, "y")


def test_bad_labels_are_refused():
    data = stored({"x": np.zeros((3, 2)), "y": np.array([1, 2, np.nan])}, [2, 1])
    for label, message in [("z", r"\['x', 'y'\], not 'z'"), ("x", "argmax"), ("y", "client 'c1'")]:
        with pytest.raises(cd.InputError, match=message):
            cd.stats.summarize(data, label)
    with pytest.raises(cd.InputError, match="batched"):
        cd.stats.label_counts(
            stored({"y": np.arange(4) % 2}, [4]).preprocess(lambda d: d.batch(2)), "y"
        )
    with pytest.raises(cd.InputError, match="endless"):
        cd.stats.summarize(data.preprocess(lambda d: d.repeat()))


def test_printed_summary_has_no_control_characters():
    labels = np.array([name.encode() for name in AWKWARD], object)
    printed = str(cd.stats.summarize(stored({AWKWARD[2]: labels}, [5]), AWKWARD[2]))
    assert printed.replace("\n", "").isprintable() and r"\x1b[31mred" in printed


def test_hellinger_and_jensen_shannon_agree_with_scipy():
    scipy_distance = pytest.importorskip("scipy.spatial.distance")
    data = skewed(40, 9)
    counted = cd.stats.label_counts(data, "y")
    is_filled, pooled = data.client_sizes() > 0, counted.counts.sum(0) / counted.counts.sum()
    mixes, summary = counted.frequencies[is_filled], cd.stats.summarize(data, "y").label
    for metric, want in {
        "hellinger": [scipy_distance.euclidean(p**0.5, pooled**0.5) / 2**0.5 for p in mixes],
        "jensen_shannon": [scipy_distance.jensenshannon(p, pooled, base=2) for p in mixes],
    }.items():
        got = cd.stats.label_distances(data, "y", metric)
        assert got[is_filled] == pytest.approx(want) and np.isnan(got[~is_filled]).all()
        assert getattr(summary, metric).mean == pytest.approx(np.mean(want))
        assert not cd.stats.label_distances(
            stored({"y": np.arange(14) % 7}, [7, 7]), "y", metric
        ).any()
    with pytest.raises(cd.InputError, match="hellinger"):
        cd.stats.label_distances(data, "y", "kl")


HOT = np.array([[1, 0, 0, 1], [0, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 1]])


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        (HOT, [0, 1, 3]),
        (HOT.astype(bool), [0, 1, 3]),
        (HOT.astype(np.float32), [0, 1, 3]),
        (HOT.tolist(), [0, 1, 3]),
        ([[3, 0], [3], [], [1, 3]], [0, 1, 3]),
        ([["x", "a"], ["x"], [], ["b", "x"]], [b"a", b"b", b"x"]),
    ],
)
def test_every_label_of_an_example_counts(column, labels):
    data = cd.from_table({"id": ["p", "p", "q", "r"], "y": column}, "id")
    counted = cd.stats.label_counts(data, "y")
    assert counted.labels.tolist() == labels
    assert counted.counts.tolist() == [[1, 0, 2], [0, 0, 0], [0, 1, 1]]
    assert cd.stats.label_distances(data, "y") == pytest.approx([0.2, np.nan, 0.3], nan_ok=True)
    summary = cd.stats.summarize(data, "y")
    assert (summary.num_examples, summary.label.per_client.min) == (4, 0)


def test_equally_long_lists_of_classes_are_not_taken_for_multi_hot():
    assert_counts_match_arrays(stored({"y": np.array([[0, 1], [1, 0], [5, 1]])}, [2, 1]))


def test_a_summary_shows_missing_values_and_attributes(tmp_path):
    table = {"id": list("aabc"), "kg": [np.nan, 2, np.nan, 4], "sex": ["f", "", "m", "m"]}
    data = cd.from_table(table | {"ok": [0.5] * 4, "n": range(4)}, "id").with_attributes(
        {"site": ["x", "y", "x"], "age": [30, np.nan, 41.5], "center": np.zeros((3, 2))}
    )
    summary = cd.stats.summarize(data)
    assert summary.missing == {"kg": 2, "sex": 1}
    assert summary.attributes == {
        "site": "x (2), y (1)",
        "age": "30 to 41.5, 1 missing",
        "center": "arrays of shape (2,)",
    }
    assert "kg: float64, 2 missing" in str(summary) and "site: x (2)" in str(summary)
    assert cd.stats.summarize(data.subset(["c"])).missing == {}
    data.save(url := f"memory://{tmp_path.name}/store")
    assert cd.stats.summarize(cd.load(url)).missing is None
    assert cd.stats.summarize(cd.load(url), missing=True).missing == summary.missing
    assert "not counted" in str(cd.stats.summarize(data, missing=False))
    json.dumps(summary.to_dict(), allow_nan=False)


def test_percentiles_of_scores():
    data = stored({"y": np.arange(10)}, [1, 0, 1, 8])
    scores = [0.2, np.nan, 0.4, 0.9]
    assert cd.stats.score_percentiles(data, scores, [0, 25, 50]) == pytest.approx(
        {0: 0.2, 25: 0.3, 50: 0.4}
    )
    weighted = cd.stats.score_percentiles(data, [0.2, 0, 0.4, 0.9], [0, 20, 21], weighted=True)
    assert weighted == {0: 0.2, 20: 0.4, 21: 0.9}
    assert cd.stats.score_percentiles(data, {"c3": 1, "c0": 0})[50] == 0.5
    for bad, message in [
        ([1], "4 clients"),
        ({"z": 1}, "'z'"),
        ([np.inf] * 4, "'c0'"),
        ({}, "No client"),
    ]:
        with pytest.raises(ValueError, match=message):
            cd.stats.score_percentiles(data, bad)


def test_binary_labels_of_packed_rows_are_not_taken_for_multi_hot():
    packed = cd.prepare.windows(stored({"y": np.array([0, 1, 1, 1, 0, 0, 0, 1, 0])}, [6, 3]), 3, 3)
    labels, counts = cd.stats.label_counts(packed, "y")
    assert (labels.tolist(), counts.tolist()) == ([0, 1], [[3, 3], [2, 1]])
    with pytest.raises(cd.InputError, match="before the rows are packed"):
        cd.stats.label_counts(packed.with_features(lambda batch: {"y": 1 - batch["y"]}), "y")


def test_binary_labels_that_batch_packed_are_not_taken_for_multi_hot(tmp_path):
    data = stored({"y": np.array([0, 1, 1, 1, 0, 0])}, [6])
    packed = data.preprocess(lambda d: d.batch(3, drop_remainder=True))
    packed.save(tmp_path / "store")
    dataset = packed.create_tf_dataset_for_client(packed.client_ids[0])
    table = cd.from_table(dataset, partitioner=cd.partition.IID(1))
    for own in (packed, cd.load(tmp_path / "store"), table):
        labels, counts = cd.stats.label_counts(own, "y")
        assert (labels.tolist(), counts.tolist()) == ([0, 1], [[3, 3]])
    hot = stored({"y": HOT}, [4]).preprocess(lambda d: d.batch(2).unbatch())
    assert cd.stats.label_counts(hot, "y").labels.tolist() == [0, 1, 3]
