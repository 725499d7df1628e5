"""What views hand out is the caller's own, keeps its type, and tells the truth about itself."""

import heapq

import numpy as np
import pytest

import tff_clientdata as cd

TABLE = {
    "id": ["a", "a", "b"],
    "x": np.arange(3.0),
    "tokens": [[1, 2], [3], [4, 5, 6]],
    "sex": ["MALE", "FEMALE", "MALE"],
}


@pytest.fixture
def data():
    return cd.from_table(TABLE, "id")


def test_arrays_may_be_changed_in_place(data):
    memory = cd.TestClientData({"a": {"x": np.arange(2.0)}})
    for source in data, data.split_examples(1, ordered=True)[0], memory:
        source.arrays("a")["x"] -= 1
        assert source.arrays("a")["x"][0] == 0
    data.arrays("a")["tokens"][0] -= 1
    assert data.arrays("a")["tokens"][0].tolist() == [1, 2]


def test_each_visit_of_an_example_may_be_changed_in_place(data):
    for _ in range(2):
        ((_, batches),) = next(cd.cohorts(data, lambda _: ["b"], 1, 4, epochs=2))
        for batch in (*batches, next(cd.pooled_batches(data.subset(["b"]), 4))):
            batch["tokens"][0] -= 1
            assert batch["tokens"][0].tolist() == [3, 4, 5]


def test_a_huge_client_may_be_changed_in_place(tmp_path):
    table = {"id": np.zeros(3_000_000, np.int8), "x": np.arange(3_000_000)}
    data = cd.from_table(table, "id", path=tmp_path / "store")
    first, second = data.arrays("0")["x"], data.arrays("0")["x"]
    first -= 1
    assert first[-1] == 2_999_998 and second[-1] == data.arrays("0")["x"][-1] == 2_999_999
    cd.verify(data.path)


def test_ids_may_be_changed_by_any_means():
    data = cd.TestClientData({name: [1] for name in "adcb"})
    heapq.heapify(data.client_ids)
    list.sort(data.client_ids)
    assert data.client_ids == list("adcb")


def test_text_stays_text_through_a_function(data, tmp_path):
    view = data.preprocess(lambda d: d.filter(lambda e: e["x"] != 1))
    renamed = data.preprocess(lambda d: d.map(lambda e: {"s": e["sex"]}))
    for same in view, view.save(tmp_path / "store"), view.repartition(cd.partition.IID(1)):
        assert cd.export.to_arrow(same)["sex"].to_pylist() == ["MALE", "MALE"]
    assert cd.export.to_arrow(renamed)["s"].to_pylist() == TABLE["sex"]
    assert cd.export.to_arrow(cd.TestClientData({"a": {"s": ["é"]}}))["s"].to_pylist() == ["é"]


def test_text_that_a_function_cuts_into_bytes_is_bytes(tmp_path):
    import tensorflow as tf

    data = cd.from_table({"id": ["a", "b"], "s": ["e", "é"], "t": ["e", "é"]}, "id")
    view = data.preprocess(lambda d: d.map(lambda e: {**e, "s": tf.strings.substr(e["s"], 0, 1)}))
    for same in view, view.save(tmp_path / "store"):
        table = cd.export.to_arrow(same)
        assert table["s"].to_pylist() == [b"e", b"\xc3"] and table["t"].to_pylist() == ["e", "é"]


def test_select_does_not_rename(data):
    with pytest.raises(cd.InputError, match="list of names"):
        data.select({"x": "new"})


def test_the_origin_is_true_of_the_data_that_it_describes(tmp_path):
    data = cd.from_table({"x": np.arange(100)}, partitioner=cd.partition.IID(10))
    assert data.select("x").save(tmp_path / "same").origin["partitioner"]["name"] == "IID"
    view = data.subset(["1", "2"]).preprocess(lambda dataset: dataset.take(3))
    origin = view.save(tmp_path / "store").origin
    assert "partitioner" not in origin and origin == view.origin
    assert [step["step"] for step in origin["steps"]] == ["source", "subset", "preprocess"]
    assert origin["steps"][0]["partitioner"] == data.origin["partitioner"]


def test_concatenations_nest_to_any_depth():
    data = cd.from_table({"id": np.arange(501), "x": np.arange(501)}, "id")
    whole = data.subset(["0"])
    for number in range(1, 501):
        whole = cd.concatenate([whole, data.subset([str(number)])])
    (batch,) = cd.pooled_batches(whole, 501, shuffle=False)
    assert batch["x"].tolist() == list(range(501)) and whole.arrays("0")["x"] == [0]
    assert len(str(whole.origin)) < 100_000


@pytest.mark.parametrize("option", ["drop_remainder", "wrap"])
def test_datasets_of_full_batches_have_their_size(data, option):
    cohort = next(cd.cohorts(data, lambda _: ["a", "b"], 1, 2, **{option: True}))
    assert all(dataset.element_spec["x"].shape == [2] for dataset in cohort.datasets())
