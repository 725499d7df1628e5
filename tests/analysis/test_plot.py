import numpy as np
import pytest

import tff_clientdata as cd
from tests.analysis.federations import AWKWARD, skewed, stored

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def texts(items):
    return [item.get_text() for item in items]


@pytest.mark.parametrize("client_axis", ["x", "y"])
def test_bars_are_the_counts(client_axis):
    data = skewed(10, 3)
    ax = plt.subplots()[1]
    assert cd.plot.labels(data, "y", ax=ax, client_axis=client_axis, label_names="abc") is ax
    legend = ax.get_legend()
    label_of = {
        tuple(patch.get_facecolor()): "abc".index(name)
        for patch, name in zip(legend.get_patches(), texts(legend.get_texts()), strict=True)
    }
    drawn, (bars,) = np.zeros((10, 3)), ax.collections
    for path, color in zip(bars.get_paths(), bars.get_facecolors(), strict=True):
        across, along = path.vertices[:4].T[:: 1 if client_axis == "x" else -1]
        drawn[round(across.mean()), label_of[tuple(color)]] = np.ptp(along)
    np.testing.assert_array_equal(drawn, cd.stats.label_counts(data, "y").counts)
    assert texts(getattr(ax, f"get_{client_axis}ticklabels")()) == data.client_ids


def test_heatmap_is_the_shares():
    data = skewed(10, 30)
    image = cd.plot.labels(data, "y", normalize=True).images[0]
    np.testing.assert_allclose(image.get_array().T, cd.stats.label_counts(data, "y").frequencies)


def test_a_large_federation_is_sampled_and_says_so():
    data = skewed(100_000, 100)
    ax = cd.plot.labels(data, "y")
    assert ax.images[0].get_array().shape == (100, 200)
    assert ax.get_xlabel().startswith("200 of 100,000 clients")
    again = cd.plot.labels(data, "y")
    np.testing.assert_array_equal(ax.images[0].get_array(), again.images[0].get_array())


def test_rare_labels_are_pooled_not_dropped():
    ax = cd.plot.labels(stored({"y": np.arange(900)}, [300] * 3), "y")
    assert ax.images[0].get_array().sum(0).tolist() == [300] * 3
    assert "700 others" in ax.get_ylabel()


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("sizes", [[5] * 40, [0] * 40, [0, 1, 2, 1024] * 10, range(3, 300)])
def test_histogram_holds_every_client(sizes, log):
    ax = cd.plot.client_sizes(stored({"y": np.zeros(sum(sizes))}, sizes), log=log)
    assert sum(bar.get_height() for bar in ax.patches) == len(sizes)


@pytest.mark.parametrize("count", [5, 400])
def test_bars_of_sizes_start_at_zero(count):
    sizes = [9000] + [1] * count
    ax = cd.plot.client_sizes(stored({"y": np.zeros(sum(sizes))}, sizes), kind="bars")
    assert ax.get_yscale() == "symlog" and ax.get_ylim()[0] == 0 and ax.get_ylim()[1] >= 9000


def test_an_empty_label_has_a_visible_name():
    data = stored({"y": np.array([b"", b"cat"], object)}, [2])
    assert texts(cd.plot.labels(data, "y").get_legend().get_texts()) == ["cat", '""']


def test_a_grid_of_axes_is_filled_row_by_row():
    axes = plt.subplots(2, 2)[1]
    cd.plot.compare(dict.fromkeys("abcd", skewed(3, 2)), "y", axes=axes)
    assert [ax.get_title() for ax in axes.flat] == list("abcd")


def test_common_mistakes_are_named():
    data = skewed(3, 2)
    with pytest.raises(TypeError, match="no option 'figsize'"):
        cd.plot.labels(data, "y", figsize=(3, 3))
    with pytest.raises(cd.InputError, match="partitioners must be a list"):
        cd.plot.partitioners(data, cd.partition.IID(2), "y")


def test_few_clients_get_a_bar_each():
    ax = cd.plot.client_sizes(stored({"y": np.zeros(7)}, [5, 0, 2]))
    assert [bar.get_height() for bar in ax.patches] == [5, 0, 2]


def test_compared_panels_share_labels_and_scale():
    one, other = stored({"y": np.array([1, 1, 5])}, [3]), stored({"y": np.array([3, 5])}, [2])
    left, right = cd.plot.compare({"a": one, "b": other}, "y", kind="heatmap").axes[:2]
    assert left.images[0].get_array().ravel().tolist() == [2, 0, 1]
    assert right.images[0].get_array().ravel().tolist() == [0, 1, 1]
    assert left.images[0].get_clim() == right.images[0].get_clim()


def test_partitioners_are_titled_by_what_differs():
    schemes = [cd.partition.IID(4, seed=seed) for seed in range(5)]
    figure = cd.plot.partitioners(skewed(20, 3), schemes, "y")
    assert [ax.get_title() for ax in figure.axes] == [f"IID\nseed={seed}" for seed in range(5)]


def test_images_of_an_endless_client():
    images = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    data = stored({"y": np.arange(3), "x": images}, [1, 2]).preprocess(lambda d: d.repeat())
    figure = cd.plot.images(data, "c1", label="y", count=3, label_names=["a", "b", "c"])
    assert [ax.get_title() for ax in figure.axes] == ["b", "c", "b"]
    np.testing.assert_array_equal(
        [ax.images[0].get_array() for ax in figure.axes], images[[1, 2, 1]]
    )


def test_flat_images():
    data = stored({"x": np.zeros((1, 64)), "z": np.zeros((1, 6))}, [1])
    assert cd.plot.images(data, "c0", "x").axes[0].images[0].get_size() == (8, 8)
    assert cd.plot.images(data, "c0", "z", shape=(2, 3)).axes[0].images[0].get_size() == (2, 3)
    with pytest.raises(cd.InputError, match="Pass shape="):
        cd.plot.images(data, "c0", "z")


def test_text_is_never_mathtext():
    name = AWKWARD[0]  # Drawing it as mathtext raises.
    labels = np.array([text.encode() for text in AWKWARD], object)
    data = stored({name: labels, "x": np.zeros((5, 8, 8))}, [1] * 5, AWKWARD)
    bars = cd.plot.labels(data, name, title=name)
    many = stored({name: np.array([f"{name}{i}".encode() for i in range(25)], object)}, [25])
    for drawn in (
        bars,
        cd.plot.labels(many, name, kind="bars"),
        cd.plot.client_sizes(data),
        cd.plot.compare({name: data}, name, kind="heatmap"),
        cd.plot.images(data, name, label=name),
    ):
        drawn.figure.draw_without_rendering()
    assert {name, r"_b\u202e\n"} <= set(texts(bars.get_legend().get_texts()))


@pytest.mark.parametrize("bad", [{"kind": "pie"}, {"order": "x"}, {"max_clients": 0}])
def test_bad_options_leave_no_figure(bad):
    with pytest.raises(cd.InputError, match=next(iter(bad))):
        cd.plot.labels(skewed(3, 2), "y", **bad)
    assert not plt.get_fignums()


def test_several_labels_are_drawn_as_labels():
    data = stored({"y": np.array([[1, 0, 1], [1, 1, 1], [0, 0, 1]])}, [2, 1])
    ax = cd.plot.labels(data, "y", kind="heatmap", label_names="abc")
    assert ax.images[0].get_array().T.tolist() == [[2, 1, 2], [0, 0, 1]]
    assert texts(ax.get_yticklabels()) == list("abc")
    assert cd.plot.labels(data, "y").get_ylabel() == "Labels"


def test_scores_are_bars_a_curve_or_points():
    few = cd.plot.scores(stored({"y": np.arange(3)}, [1] * 3), [0.9, np.nan, 0.1], name=AWKWARD[0])
    assert [bar.get_height() for bar in few.patches] == [0.1, 0.9]
    assert texts(few.get_xticklabels()) == ["c2", "c0"] and few.get_title() == "2 of 3 clients"
    data = skewed(101, 3).with_attributes({"site": [AWKWARD[0]] * 100 + ["_b"], "age": range(101)})
    scores = np.arange(101)[::-1] / 100
    curve = cd.plot.scores(data, scores)
    assert curve.lines[0].get_xydata()[51] == pytest.approx([0.5, 51 / 101])
    assert texts(curve.get_legend().get_texts())[1:] == ["median 0.5", "10th percentile 0.1"]
    groups = cd.plot.scores(data, scores, by="site")
    assert texts(groups.get_legend().get_texts()) == [f"{AWKWARD[0]} (100)", "_b (1)"]
    for by, across in [("size", data.client_sizes()), ("age", np.arange(101))]:
        points = cd.plot.scores(data, scores, by=by).lines[0].get_xydata()
        assert points.tolist() == np.column_stack([across, scores]).tolist()
    for ax in (few, groups):
        ax.figure.canvas.draw()
