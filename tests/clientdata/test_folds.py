"""Folds, and splits by group or stratum: no leaks, even shares, and stability under growth."""

import collections
import pickle
import tracemalloc

import numpy as np
import pytest

import tff_clientdata as cd
from tests.clientdata import frames
from tff_clientdata.sources import example_keys

pd = pytest.importorskip("pandas")

pytestmark = pytest.mark.usefixtures("without_tensorflow")
each_seed = pytest.mark.parametrize("seed", frames.SEEDS)


def population(seed, count=90):
    rng = np.random.default_rng(seed)
    homes = rng.integers(count // 2, size=count)
    table = pd.DataFrame({"site": rng.choice([*"aaaabbcde"], count)[homes], "home": homes})
    table.index = [f"p{n:05}" for n in range(count)]
    data = cd.from_table({"c": table.index.tolist(), "row": range(count)}, "c")
    return table, data.with_attributes(dict(table.items()))


def labelled(parts):
    """Returns the examples of some parts as one frame, with the number of each one's `part`."""
    return pd.concat([frames.of(own).assign(part=n) for n, own in enumerate(parts)])


def spread(table):
    return (table.max(axis=1) - table.min(axis=1)).max()


@each_seed
@pytest.mark.parametrize("options", [{}, {"stratify": "y"}, {"group": "visit"}])
def test_folds_over_examples(seed, options):
    frame, data = frames.make(seed)
    folds = data.folds(4, seed=seed, **options)
    for train, test in folds:
        is_held = frame["row"].isin(frames.rows(test))
        assert frames.rows(test) == frame["row"][is_held].tolist()
        assert frames.rows(train) == frame["row"][~is_held].tolist()
        assert train.client_ids == test.client_ids == data.client_ids
    held = labelled([test for _, test in folds])
    assert sorted(held["row"]) == sorted(frame["row"])
    if "group" in options:
        held = held.drop_duplicates(["client", "visit", "part"])
        assert not held.duplicated(["client", "visit"]).any()
    assert spread(pd.crosstab(held["client"], held["part"])) <= 1
    if "stratify" in options:
        assert spread(pd.crosstab([held["client"], held["y"]], held["part"])) <= 1


@pytest.mark.parametrize(
    "split",
    [
        lambda d: d.folds(3, stratify="word")[1][1],
        lambda d: d.folds(3, stratify="word", group="visit")[1][1],
        lambda d: d.split_examples(0.4, stratify="word", group="visit")[1],
    ],
)
def test_a_clients_part_does_not_depend_on_the_others(split, monkeypatch):
    _, data = frames.make(1)
    expected = set(frames.rows(split(data)))
    monkeypatch.setattr(example_keys, "CHUNK_ROWS", 60)
    assert set(frames.rows(split(data.subset(data.client_ids[::-1])))) == expected


def test_small_clients_fill_all_folds_alike():
    sizes = [test.client_sizes().sum() for _, test in population(0, 2000)[1].folds(4)]
    assert sum(sizes) == 2000 and min(sizes) > 430


@each_seed
@pytest.mark.parametrize("options", [{}, {"stratify": "y"}, {"ordered": True}])
def test_a_group_of_examples_stays_on_one_side(seed, options):
    frame, data = frames.make(seed)
    found = labelled(data.split_examples(0.3, seed, group="visit", **options))
    assert sorted(found["row"]) == sorted(frame["row"])
    assert found.groupby(["client", "visit"])["part"].nunique().max() == 1
    groups = found.sort_values("row").drop_duplicates(["client", "visit"]).groupby("client")["part"]
    assert (abs(groups.sum() - 0.3 * groups.size()) <= 0.5).all() and not groups.min().any()
    assert groups.is_monotonic_increasing.all() == ("ordered" in options)


def test_groups_are_stratified_by_their_commonest_label():
    visits = np.arange(120) // 3
    labels = (visits < 8) ^ (np.arange(120) % 3 == 0)
    data = cd.from_table({"c": ["a"] * 120, "visit": visits, "y": labels}, "c")
    for seed in range(5):
        held = data.split_examples(0.25, seed, stratify="y", group="visit")[1].arrays("a")["visit"]
        assert (len(held), (held < 8).sum()) == (30, 6)


@each_seed
@pytest.mark.parametrize("test", [0.3, 11, [0.2, 0.25]])
@pytest.mark.parametrize("group", [None, "home"])
def test_stratified_clients(seed, test, group):
    table, data = population(seed)
    parts = data.split_clients(test, seed, stratify="site", group=group)
    found = pd.concat([table.loc[own.client_ids].assign(part=n) for n, own in enumerate(parts)])
    assert sorted(found.index) == data.client_ids
    if group:
        found = found.drop_duplicates(["home", "part"])
        assert found["home"].is_unique
    counts = pd.crosstab(found["site"], found["part"])
    shares = np.atleast_1d(test / len(found) if test == 11 else test)
    quotas = np.outer(counts.sum(axis=1), [1 - shares.sum(), *shares])
    assert (abs(counts - quotas).iloc[:, [0, -1]] < 1.001).all(axis=None)
    assert (abs(counts.sum() - quotas.sum(axis=0)) < 1).all()
    shuffled = data.subset(data.client_ids[::-1])
    again = shuffled.split_clients(test, seed, stratify="site", group=group)
    assert [own.client_ids[::-1] for own in again] == [own.client_ids for own in parts]


@pytest.mark.parametrize(("options", "most"), [({"stratify": "site"}, 2), ({"group": "home"}, 1)])
def test_a_new_client_moves_few_others(options, most):
    table, data = population(0)
    units = table["home"] if "group" in options else table.index.to_series()
    before = None
    for count in range(40, 90):
        test = data.subset(data.client_ids[:count]).split_clients(0.3, **options)[1]
        held = set(units[test.client_ids])
        assert len(((before or held) ^ held) - {units.iloc[count - 1]}) <= most
        before = held


@each_seed
@pytest.mark.parametrize("options", [{}, {"stratify": "site"}, {"group": "home"}])
def test_folds_over_clients(seed, options):
    table, data = population(seed)
    folds = data.folds(4, "clients", seed, **options)
    for train, test in folds:
        assert train.client_ids == table.index.drop(test.client_ids).tolist()
    held = pd.concat([table.loc[own.client_ids].assign(part=n) for n, (_, own) in enumerate(folds)])
    assert sorted(held.index) == data.client_ids
    if "group" in options:
        held = held.drop_duplicates(["home", "part"])
        assert held["home"].is_unique
    assert np.ptp([*collections.Counter(held["part"]).values()]) <= 1
    assert spread(pd.crosstab(held["site"], held["part"])) <= 1 or "stratify" not in options


def test_leaving_one_out_needs_no_index_for_every_fold():
    _, data = population(0, 3000)
    tracemalloc.start()
    folds = data.folds(len(data), over="clients")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    train, test = pickle.loads(pickle.dumps(folds[7]))
    assert test.client_ids == ["p00007"] and len(train) == 2999 and peak < 3000**2


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda d: d.folds(1), "at least 2"),
        (lambda d: d.folds(2, over="rows"), "'examples', 'clients'"),
        (lambda d: d.folds(1000), "a fold with no example"),
        (lambda d: d.folds(99, over="clients"), "there are 1. clients"),
        (lambda d: d.folds(2, "clients", stratify="y"), "must name an attribute"),
        (lambda d: d.split_examples(0.5, group="size"), "group='size' is missing"),
        (lambda d: d.split_clients(0.5, group="one"), "1 groups of 'one'"),
        (lambda d: cd.zip(tuple(d.folds(2)[0][n] for n in (0, 1))), "belong together"),
    ],
)
def test_mistakes_are_named(use, message):
    data = frames.make(0)[1]
    with pytest.raises(cd.InputError, match=message):
        use(data.with_attributes({"one": [1] * len(data)}))
