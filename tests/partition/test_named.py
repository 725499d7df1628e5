"""Partitioners that name their own clients."""

import json

import numpy as np
import pytest

import tff_clientdata as cd

P = cd.partition
ANIMALS = np.array(["cat", "dog", "fox", "hen"])


def labels_of(data, name="y"):
    return {client: data.arrays(client)[name].tolist() for client in data.client_ids}


def pets(**clients):
    """Returns clients whose labels are the words of each text."""
    rows = [(client, word) for client, words in clients.items() for word in words.split()]
    return cd.from_table([{"user": user, "y": y} for user, y in rows], "user")


def test_label_counts_keep_their_ids():
    user = np.arange(12).repeat(5)
    train = cd.from_table({"user": user, "y": user}, "user")
    scheme = P.Distribution(cd.stats.label_counts(train, "y"), by="y")
    test = cd.from_table({"y": np.arange(24) % 12}, partitioner=scheme)
    assert labels_of(test) == {str(i): [i, i] for i in range(12)}


def test_label_counts_are_matched_by_value():
    counts = cd.stats.label_counts(pets(a="cat dog", b="fox"), "y")
    test = cd.from_table({"y": ["fox", "dog"]}, partitioner=P.Distribution(counts, "y"))
    assert labels_of(test) == {"a": [b"dog"], "b": [b"fox"]}
    other = {"y": ["dog", "fox", "hen"]}
    with pytest.raises(cd.InputError, match=r"label 'hen'.*drop_remainder=True"):
        cd.from_table(other, partitioner=P.Distribution(counts, "y"))
    lenient = P.Distribution(counts, "y", drop_remainder=True)
    assert labels_of(cd.from_table(other, partitioner=lenient)) == labels_of(test)
    with pytest.raises(cd.InputError, match="Spell the labels alike"):
        cd.from_table({"y": [0, 1, 2]}, partitioner=lenient)
    with pytest.raises(cd.InputError, match=r"label 'cat' .* needs 1 rows"):
        cd.from_table({"y": ["dog", "fox"]}, partitioner=P.Distribution(counts, "y", rescale=False))


def test_a_frame_names_its_clients_and_labels():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame([[1, 0], [0, 1]], index=[10, 9], columns=["dog", "cat"])
    table = {"y": ["cat", "dog"]}
    data = cd.from_table(table, partitioner=P.Distribution(frame, "y"))
    assert labels_of(data) == {"10": [b"dog"], "9": [b"cat"]}
    bare = cd.from_table(table, partitioner=P.Distribution(pd.DataFrame(frame.values), "y"))
    assert labels_of(bare) == {"0": [b"cat"], "1": [b"dog"]}


def test_a_series_of_concentrations_is_matched_by_label():
    pd = pytest.importorskip("pandas")
    alpha = pd.Series({"dog": 1e9, "cat": 1e-9})
    scheme = P.DirichletPerClient(1, "y", alpha, sizes=5, drop_remainder=True)
    data = cd.from_table({"y": ["cat", "dog"] * 10}, partitioner=scheme)
    assert labels_of(data) == {"0": [b"dog"] * 5}


def test_names_are_described_and_long_ones_by_their_hash():
    scheme = P.Distribution(np.eye(2), "y", client_ids=["b", 7], labels=np.array([b"x", b"y"]))
    record = json.loads(json.dumps(scheme.describe()))
    assert P.Distribution(**record["parameters"], seed=record["seed"]) == scheme
    many = P.Distribution(np.ones((10_001, 1)), "y", client_ids=range(10_001)).describe()
    assert many["parameters"]["client_ids"].startswith("10001 texts, SHA-256")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"client_ids": [1, "1"]}, "'1' more than once"),
        ({"client_ids": ["a"]}, "2 rows"),
        ({"labels": ["a", b"a"]}, "'a' more than once"),
        ({"labels": [1, 2, 3]}, "2 columns"),
    ],
)
def test_names_that_do_not_fit_the_table_are_refused(names, message):
    with pytest.raises(cd.InputError, match=message):
        P.Distribution(np.eye(2), "y", **names)


def test_a_test_set_gets_the_training_clients_label_mixes():
    rows = {"y": ANIMALS.repeat(600)}
    train = cd.from_table(rows, partitioner=P.Dirichlet(12, "y", 0.3, seed=1))
    train = train.subset(train.client_ids[::-1])
    test = cd.from_table({"y": np.tile(ANIMALS, 100)}, partitioner=P.Like(train, "y"))
    assert test.client_ids == sorted(train.client_ids) and test.client_sizes().sum() == 400
    wanted = cd.stats.label_counts(train.subset(test.client_ids), "y").counts / 6
    assert np.abs(cd.stats.label_counts(test, "y").counts - wanted).max() < 1
    assert test.origin["partitioner"]["name"] == "Like"


def test_a_client_with_none_of_the_test_labels_stays():
    like = P.Like(pets(a="cat", b="dog dog", c="dog fox"), "y")
    test = cd.from_table({"y": ["fox", "dog", "dog", "dog"]}, partitioner=like)
    assert labels_of(test) == {"a": [], "b": [b"dog"] * 2, "c": [b"fox", b"dog"]}
    with pytest.raises(cd.InputError, match="label 'hen'"):
        cd.from_table({"y": ["dog", "hen"]}, partitioner=like)


@pytest.mark.parametrize(
    ("element", "by"),
    [
        (list, "value"),
        (lambda y: (y * 0, y), "1"),
        (lambda y: {"x": y * 0, "meta": {"age": y * 0, "y": y}}, "meta/y"),
    ],
)
def test_the_training_label_may_be_anywhere_and_of_another_type(element, by):
    train = cd.TestClientData({"b": element(np.float32([5])), "a": element(np.float32([7]))})
    ids, clients = P.Like(train, by).assign(3, {by: np.uint8([5, 7, 5])})
    assert [ids[client] for client in clients] == ["b", "a", "b"]


def test_what_has_no_label_mixes_is_refused():
    train = cd.from_table({"kwh": np.arange(40) / 3}, partitioner=P.IID(2))
    with pytest.raises(cd.InputError, match="Continuous"):
        P.Like(train, "kwh")
    with pytest.raises(cd.InputError, match=r"no feature 'y'.*'kwh'"):
        P.Like(train, "y")
    with pytest.raises(cd.InputError, match="train must be a ClientData"):
        P.Like({"y": [1]}, "y")


def test_listed_rows_keep_their_ids_and_their_order():
    scheme = P.Indices({9: np.uint8([4, 0, 2]), "é": range(5, 7), 10: [1], "none": []})
    data = cd.from_table({"y": np.arange(8) * 10}, partitioner=scheme)
    assert labels_of(data) == {"10": [10], "9": [40, 0, 20], "none": [], "é": [50, 60]}
    assert data.origin["partitioner"]["parameters"]["rows"] == [4, 0, 2, 5, 6, 1]


def test_listed_rows_keep_their_order_beyond_the_memory_limit():
    count = 30_000
    source = cd.from_table(
        {"y": np.arange(count), "text": [f"{i}" * (i % 20) for i in range(count)]},
        partitioner=P.IID(50, shuffle=False),
        memory_limit=1 << 16,
    )
    order = np.random.default_rng(0).permutation(count)
    rows = {"b": order[:20_000], "a": order[20_000:29_000]}
    data = source.repartition(P.Indices(rows), memory_limit=1 << 18)
    assert labels_of(data) == {client: own.tolist() for client, own in rows.items()}
    assert labels_of(data, "text")["a"] == [b"%d" % i * (i % 20) for i in rows["a"]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"a": [0, 1], "b": [1]}, "Row 1 is listed for client 'a' and again for 'b'"),
        ({"a": [3]}, "only 3 rows"),
        ({"a": [-1]}, "client 'a' must be a list of integers"),
        ({"a": [True, False, True]}, "client 'a' must be a list of integers"),
        ({"a": [0.5]}, "client 'a' must be a list of integers"),
        ({"a": 1}, "client 'a' must be a list of integers"),
        ({1: [0], "1": [1]}, "'1' more than once"),
        ([[0], [1]], "must be a dict"),
    ],
)
def test_a_list_that_is_no_partition_of_the_table_is_refused(rows, message):
    with pytest.raises(cd.InputError, match=message):
        cd.from_table({"y": [1, 2, 3]}, partitioner=P.Indices(rows))
