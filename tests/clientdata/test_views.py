"""Splits, subsets, selections and combinations: what the contract suite does not state."""

import collections

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd

RNG = np.random.default_rng(0)
SIZES = RNG.integers(1, 60, 40)


@pytest.fixture(scope="module")
def data():
    clients = np.repeat(np.arange(len(SIZES)), SIZES)
    labels = RNG.choice(["cat", "dog", "eel"], len(clients), p=[0.6, 0.3, 0.1])
    return cd.from_table({"c": clients, "row": np.arange(len(clients)), "label": labels}, "c")


def rows(data):
    return {i: data.arrays(i)["row"].tolist() for i in data.client_ids}


class TestSplitClients:
    @pytest.mark.parametrize(
        ("test", "sizes"),
        [
            (0.2, [32, 8]),
            (3, [37, 3]),
            (np.int64(3), [37, 3]),
            ([0.1, 0.2], [28, 4, 8]),
            ([0.7, 0.1, 0.2], [28, 4, 8]),
            ([5, 6], [29, 5, 6]),
            ([29, 5, 6], [29, 5, 6]),
        ],
    )
    def test_parts_are_disjoint_and_complete(self, data, test, sizes):
        parts = data.split_clients(test)
        assert list(map(len, parts)) == sizes
        assert sorted(i for part in parts for i in part.client_ids) == data.client_ids

    def test_the_seed_decides(self, data):
        def held_out(seed):
            return data.split_clients(0.5, seed)[1].client_ids

        assert held_out(1) == held_out(np.int32(1)) != held_out(2)

    @pytest.mark.parametrize("test", [0, 0.0, 1.0, 40, -1, 0.001, [0.6, 0.6], "a", [], True])
    def test_an_impossible_share_is_refused(self, data, test):
        with pytest.raises(cd.InputError, match=r"test|fractions"):
            data.split_clients(test)


class TestSplitExamples:
    @pytest.mark.parametrize("options", [{}, {"stratify": "label"}, {"ordered": True}])
    @pytest.mark.parametrize("test", [0.25, 2, [0.1, 0.3]])
    def test_parts_are_disjoint_and_complete(self, data, test, options):
        parts = [rows(part) for part in data.split_examples(test, **options)]
        for client_id, own in rows(data).items():
            assert sorted(row for part in parts for row in part[client_id]) == own
            assert parts[0][client_id]
            held = np.array([len(part[client_id]) for part in parts[1:]])
            if isinstance(test, int):
                assert held == min(test, len(own) - 1)
            else:
                assert (abs(held - np.multiply(test, len(own))) <= 1 - 1 / (len(held) + 1)).all()

    def test_a_clients_split_ignores_the_other_clients(self, data):
        some = data.subset(data.client_ids[::-3])
        whole = rows(data.split_examples(0.3, 5, stratify="label")[1])
        assert rows(some.split_examples(0.3, 5, stratify="label")[1]).items() <= whole.items()
        assert rows(data.split_examples(0.3, 6, stratify="label")[1]) != whole

    def test_every_example_is_as_likely_to_be_held_out(self):
        data = cd.from_table({"c": np.arange(50_000) // 10, "row": np.arange(50_000) % 10}, "c")
        held = np.array(list(rows(data.split_examples(0.3)[1]).values()))
        assert np.abs(np.bincount(held.ravel()) / 5000 - 0.3).max() < 0.025
        assert len(np.unique(held, axis=0)) == 120  # Every choice of 3 among 10.

    def test_a_stratified_part_has_each_clients_mix(self, data):
        test = data.split_examples(0.25, stratify="label")[1]
        for client_id in data.client_ids:
            own, held = (collections.Counter(d.arrays(client_id)["label"]) for d in (data, test))
            share = held.total() / own.total()
            assert all(abs(held[label] - count * share) < 1 for label, count in own.items())

    def test_an_ordered_split_leaves_a_gap(self):
        data = cd.TestClientData({"long": {"row": list(range(20))}, "short": {"row": [0, 1, 2]}})
        train, validation, test = map(rows, data.split_examples([2, 3], ordered=True, gap=4))
        assert train == {"long": list(range(7)), "short": [0, 1, 2]}
        assert validation == {"long": [11, 12], "short": []}
        assert test == {"long": [17, 18, 19], "short": []}

    def test_membership_is_fixed_over_a_shuffled_source(self, data):
        few = data.subset(data.client_ids[:5])
        train, test = few.preprocess(lambda d: d.shuffle(100, seed=1)).split_examples(0.5)
        for client_id in few.client_ids:
            passes = [
                {
                    int(e["row"])
                    for _ in range(3)
                    for e in part.create_tf_dataset_for_client(client_id)
                }
                for part in (train, test)
            ]
            assert not passes[0] & passes[1]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"gap": 1}, "ordered=True"),
            ({"ordered": True, "stratify": "label"}, "not both"),
            ({"stratify": "absent"}, "no feature 'absent'"),
            ({"ordered": True, "gap": 100}, "no example"),
        ],
    )
    def test_bad_options(self, data, options, message):
        with pytest.raises(cd.InputError, match=message):
            data.split_examples(0.2, **options)


def test_subset_refuses_what_is_no_list_of_clients(data):
    with pytest.raises(cd.UnknownClientError, match="'nobody'"):
        data.subset(["0", "nobody"])
    with pytest.raises(cd.UnknownClientError, match=r"pass str\(id\)"):
        data.subset([0])
    with pytest.raises(cd.InputError, match="list of client ids"):
        data.subset("12")
    with pytest.raises(cd.InputError, match="At least one"):
        data.subset([])


def test_filter_clients_says_why_none_is_left(data):
    with pytest.raises(cd.InputError, match=f"to {SIZES.max()}"):
        data.filter_clients(min_examples=1000)


def test_select_takes_items_of_a_tuple():
    data = cd.TestClientData({"a": ([1], [2.0], ["x"])}).select([2, 0])
    assert [tuple(e) for e in data.create_tf_dataset_for_client("a")] == [(b"x", 1)]
    with pytest.raises(cd.InputError, match=r"features are \[0, 1\]"):
        data.select(2)


class TestZip:
    def test_it_takes_only_tuples_and_dicts(self, data):
        with pytest.raises(TypeError, match="use a tuple"):
            cd.zip({"a": [data, data]})
        with pytest.raises(TypeError, match="found set"):
            cd.zip((data, {1}))

    def test_different_ids_are_refused(self, data):
        fewer = data.subset(data.client_ids[1:])
        for parts in [(data, fewer), (fewer, data)]:
            with pytest.raises(cd.InputError, match="only some have '0'"):
                cd.zip(parts)

    def test_unequal_sizes_of_stores_are_refused_at_once(self, data):
        with pytest.raises(cd.InputError, match="equal numbers"):
            cd.zip((data, data.split_examples(1)[0]))

    @pytest.mark.parametrize(
        "cut",
        [lambda d: d.skip(1), lambda d: d.filter(lambda e: e["row"] < 0)],
        ids=["known", "not"],
    )
    def test_unequal_sizes_are_refused_on_every_path(self, data, cut):
        zipped = cd.zip((data, data.preprocess(cut)))
        for read in (zipped.create_tf_dataset_for_client, zipped.arrays, zipped.num_examples):
            with pytest.raises(cd.InputError, match="client '3'"):
                read("3")
        with pytest.raises(tf.errors.InvalidArgumentError, match="equal numbers"):
            list(zipped.create_tf_dataset_from_all_clients())


def test_concatenate_refuses_another_spec(data):
    other = cd.from_table({"c": ["new"], "row": [1.5], "label": ["cat"]}, "c")
    with pytest.raises(cd.SpecMismatchError, match=r"'new'.*'row'"):
        cd.concatenate([data, other])


def test_repartition_keeps_every_example_and_records_the_partitioner(data):
    doubled = data.preprocess(lambda d: d.repeat(2))
    dealt = doubled.repartition(cd.partition.Dirichlet(7, by="label", alpha=0.5, seed=3))
    assert len(dealt) == 7 and dealt.origin["partitioner"]["seed"] == 3
    found = sorted(row for own in rows(dealt).values() for row in own)
    assert found == sorted(2 * list(range(SIZES.sum())))


def test_the_abstract_class_names_the_ways_to_make_one():
    with pytest.raises(TypeError, match=r"from_table.*from_clients_and_tf_fn"):
        cd.ClientData()


def test_indexing_client_ids_in_a_loop_copies_nothing(data):
    held = data.client_ids
    lists = {id(data.client_ids) for _ in range(5)}
    assert len(lists) == 1 and id(held) not in lists


def test_repr_gives_clients_examples_and_features(data):
    features = "{'row': int64, 'label': string}"
    assert repr(data) == f"<ArrowClientData: 40 clients, {SIZES.sum():,} examples, {features}>"


def test_slices_of_a_ragged_tensor_pass_through_views():
    """Their spec is ragged, but a `map` sees, and by default returns, dense tensors."""
    rows = {"r": tf.ragged.constant([[1, 2], [], [3]]), "y": [0, 1, 2]}
    data = cd.ConcreteClientData(["a"], lambda _: tf.data.Dataset.from_tensor_slices(rows))
    unsized = data.preprocess(lambda d: d.filter(lambda e: e["y"] < 2))
    train = data.split_examples(1, ordered=True)[0]
    for view in unsized.select("r"), train, cd.zip({"r": unsized, "again": unsized}):
        traced = tf.function(view.serializable_dataset_fn)(tf.constant("a"))
        for dataset in view.create_tf_dataset_for_client("a"), traced:
            assert [tf.nest.flatten(e)[0].numpy().tolist() for e in dataset] == [[1, 2], []]
