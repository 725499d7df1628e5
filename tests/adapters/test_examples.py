"""`ClientData.examples`, and lists of structs there and in exports."""

import io
import json
import pickle
import tracemalloc

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

import tff_clientdata as cd
from tests.rounds.made import numbered

CHATS = [
    {
        "messages": [
            {"role": "user", "content": "Où?", "calls": [], "meta": {"tags": ["a", "b"]}},
            {"role": "bot", "content": "Là", "calls": [{"n": 1}, {"n": 2}], "meta": {"tags": []}},
        ],
        "answers": {"text": ["x", "y"], "start": [1, 2]},
        "outer": {"grid": [[{"v": 0.5}], []]},
    },
    {"messages": [], "answers": {"text": ["z"], "start": [3]}, "outer": {"grid": []}},
]


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats")
    lines = [json.dumps({"user": "ann", **chat}) for chat in CHATS]
    (folder / "chats.jsonl").write_text("\n".join(lines))
    cd.from_table(folder / "chats.jsonl", "user", path=folder / "store")
    return cd.load(folder / "store")


def plain(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


VIEWS = {
    "store": lambda data: data,
    "split": lambda data: data.split_examples(0.4)[0].subset(["3", "1", "0"]),
    "selected": lambda data: data.split_examples(0.4)[1].select(["row", "x"]),
    "joined": lambda data: cd.concatenate([data.subset(["3"]), data.subset(["0", "1"])]),
    "memory": lambda data: cd.TestClientData({i: data.arrays(i) for i in data.client_ids}),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_items_are_the_rows_of_arrays(view):
    data = view(numbered([3, 0, 2, 70]))
    everyone = []
    for client_id in data.client_ids:
        arrays, examples = data.arrays(client_id), data.examples(client_id)
        rows = [{"row": row, "x": x} for row, x in zip(*arrays.values(), strict=True)]
        assert plain([examples[i] for i in range(len(examples))]) == plain(rows)
        everyone += plain(rows)
    examples = pickle.loads(pickle.dumps(data.examples()))
    assert plain(list(examples)) == everyone
    assert plain(examples[::-3]) == everyone[::-3]
    assert plain(examples.__getitems__([-1, np.int32(2), 2])) == [everyone[i] for i in (-1, 2, 2)]
    assert (examples[0]["x"].dtype, examples[0]["row"].dtype) == (np.float32, np.int64)
    for index in len(everyone), -len(everyone) - 1, 2**70:
        with pytest.raises(IndexError, match="out of range"):
            examples[index]


def test_an_item_is_the_callers_own_and_a_transform_replaces_it():
    def double(example):
        example["x"] *= 2
        return example["x"]

    examples = numbered([0, 3]).examples("1", double)
    assert plain(examples.__getitems__([1, 1])) == [[2, 2], [2, 2]] == [plain(examples[1])] * 2


def test_items_keep_tuples_and_single_values():
    pairs = cd.TestClientData({"a": ([1, 2], {"t": ["é", "b"], "raw": [b"\xff", b""]})})
    assert pairs.examples("a")[0] == (1, {"t": "é", "raw": b"\xff"})
    assert list(cd.TestClientData({"a": [4, 5]}).examples()) == [4, 5]
    with pytest.raises(cd.UnknownClientError):
        pairs.examples("b")


def test_an_item_decodes_one_image_and_a_pickle_holds_none():
    pixels = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    table = {"user": ["a"] * 300, "image": [file.getvalue()] * 300}
    data = cd.from_table(table, "user", dtypes={"image": "image"})
    examples = data.split_examples(0.1)[0].examples("a")
    np.testing.assert_array_equal(examples[5]["image"], pixels)
    assert len(pickle.dumps(examples)) < pixels.nbytes
    tracemalloc.start()
    try:
        examples[200]
        assert tracemalloc.get_traced_memory()[1] < 30 * pixels.nbytes
    finally:
        tracemalloc.stop()


def test_lists_of_structs_come_back_in_their_own_shape(chats, tmp_path):
    assert plain(list(chats.examples("ann"))) == CHATS
    assert chats.select("messages").examples()[0] == {"messages": CHATS[0]["messages"]}
    assert plain(cd.zip({"a": chats, "b": chats}).examples()[0]["b"]) == CHATS[0]
    cd.export.to_parquet(chats, tmp_path / "chats.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "chats.parquet")
    assert table.column_names[1:] == ["messages", "answers/text", "answers/start", "outer/grid"]
    assert table["messages"].to_pylist() == [chat["messages"] for chat in CHATS]
    again = cd.from_table(tmp_path / "chats.parquet", "client_id")
    assert [example["messages"] for example in again.examples()] == table["messages"].to_pylist()


def test_lists_of_structs_stay_so_through_views_and_steps(chats):
    chats = chats.select("messages")
    other = cd.from_table([{"user": "bo", "messages": CHATS[0]["messages"]}], "user")

    def shout(batch):
        fields = dict(batch["messages"])
        return {"messages": fields | {"role": [[r.upper() for r in own] for own in fields["role"]]}}

    for data in (
        chats.with_features(lambda batch: {"n": [*map(len, batch["messages"]["role"])]}),
        chats.filter_examples(lambda batch: [len(own) > 0 for own in batch["messages"]["role"]]),
        chats.map_clients(lambda client: {"messages": client["messages"]}),
        cd.concatenate([chats, other]),
        chats.repartition(cd.partition.Indices({"0": [0]})),
    ):
        assert data.examples()[0]["messages"] == CHATS[0]["messages"]
    assert chats.with_features(shout).examples()[0]["messages"][1]["role"] == "BOT"


def test_lists_of_structs_of_one_length_are_lists_too_but_spread_in_csv(tmp_path):
    points = [{"x": 1, "y": 2}, {"x": 3, "y": 4}]
    data = cd.from_table([{"user": "a", "points": points}], "user")
    assert data.examples()[0]["points"] == cd.export.to_arrow(data)["points"][0].as_py() == points
    cd.export.to_csv(data, tmp_path / "points.csv")
    assert (tmp_path / "points.csv").read_text().endswith('"a",1,3,2,4\n')


def test_a_preprocess_view_is_read_once_and_its_items_need_no_tensorflow():
    pytest.importorskip("tensorflow")
    data = numbered([5, 2]).preprocess(lambda dataset: dataset.shuffle(5).map(lambda e: e["row"]))
    examples = data.examples("0")
    assert sorted(examples) == [0, 1, 2, 3, 4] and list(examples) == list(examples)
    assert b"tfdata" not in pickle.dumps(examples)


def test_mistakes_with_a_data_loader_name_their_remedy():
    torch = pytest.importorskip("torch")
    data = cd.from_table({"x": np.zeros((4, 2, 2))}, partitioner=cd.partition.IID(2))
    with pytest.raises(cd.InputError, match=r"transform\(batch, rng\)"):
        data.examples(transform=cd.augment.Compose([cd.augment.RandomFlip("x")]))
    with pytest.raises(TypeError, match=r"data\.examples\(\)"):
        next(iter(torch.utils.data.DataLoader(data)))
    assert not np.iterable(data) and not hasattr(data, "__getitem__")
