import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd

Dataset = tf.data.Dataset


def values(dataset):
    return list(dataset.as_numpy_iterator())


class TestMixture:
    def mixed(self, probability, seed):
        a, b = Dataset.range(1000), Dataset.range(1000, 3000)
        return np.array(values(cd.build_dataset_mixture(a, b, probability, seed)))

    @pytest.mark.parametrize(("probability", "margin"), [(0, 0), (0.2, 0.05), (1, 0)])
    def test_it_keeps_one_of_each_pair(self, probability, margin):
        mixed = self.mixed(probability, 0)
        assert (mixed % 1000).tolist() == list(range(1000))
        assert abs((mixed < 1000).mean() - probability) <= margin

    def test_the_seed_decides(self):
        assert (self.mixed(0.5, 1) == self.mixed(0.5, np.int64(1))).all()
        assert (self.mixed(0.5, 1) != self.mixed(0.5, 2)).any()
        assert (self.mixed(0.5, None) != self.mixed(0.5, None)).any()

    @pytest.mark.parametrize("probability", [-0.1, 30, float("nan")])
    def test_what_is_no_probability(self, probability):
        with pytest.raises(cd.InputError, match="a_probability"):
            self.mixed(probability, 0)


class TestSingleLabel:
    LABELS = np.uint8([44, 1, 44])

    def test_dicts_and_tuples(self):
        dicts = Dataset.from_tensor_slices({"x": ["a", "b", "c"], "y": self.LABELS})
        assert [e["x"] for e in values(cd.build_single_label_dataset(dicts, "y", 44))] == [
            b"a",
            b"c",
        ]
        pairs = dicts.map(lambda e: (e["x"], e["y"]))
        assert values(cd.build_single_label_dataset(pairs, 0, "b")) == [(b"b", 1)]

    def test_a_label_does_not_wrap_around(self):
        with pytest.raises(cd.InputError, match=r"300.*uint8"):
            cd.build_single_label_dataset(Dataset.from_tensor_slices({"y": self.LABELS}), "y", 300)

    def test_in_a_tensorflow_1_graph(self):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            source = Dataset.from_tensor_slices({"y": self.LABELS})
            kept = cd.build_single_label_dataset(source, "y", 44)
            assert session.run(kept.reduce(0, lambda count, _: count + 1)) == 2


class TestIid:
    DATA = cd.TestClientData({str(i): {"x": list(range(6 * i, 6 * i + 6))} for i in range(4)})

    def clients(self, seed):
        windows = cd.build_synthethic_iid_datasets(self.DATA, 8, seed=seed).take(6)
        return [[int(e["x"]) for e in Dataset.zip(window)] for window in windows]

    def test_each_pass_deals_every_example_anew(self):
        first, second = np.reshape(self.clients(0), [2, 24]).tolist()
        assert sorted(first) == sorted(second) == list(range(24)) and first != second
        assert all(len({x // 6 for x in client}) > 2 for client in self.clients(0))

    def test_the_seed_decides(self):
        assert self.clients(1) == self.clients(1) != self.clients(2)
        assert self.clients(None) != self.clients(None)
