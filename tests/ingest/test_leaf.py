import json

import numpy as np
import pytest

import tff_clientdata as cd
from tests.ingest.sources import write_leaf
from tff_clientdata.base import nested
from tff_clientdata.sources.source import source_of

SMALL = 1 << 16  # Users are then read a few at a time.


def as_json(value):
    if isinstance(value, dict):
        columns = [as_json(column) for column in value.values()]
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(value, cd.RaggedValue):
        value = value.to_list()
    if isinstance(value, np.ndarray | list):
        return [as_json(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


def user_data(data):
    return {c: {k: as_json(v) for k, v in data.arrays(c).items()} for c in data.client_ids}


def described(data):
    return " ".join(f"{nested.path_name(p)}:{f}" for p, f in nested.items(source_of(data).features))


def tokens(i):
    return [["é", str(i), "<PAD>"]] * (1 + i // 40)


SHAPES = {
    "x:float64[4] y:int64": lambda i: ([1, 1, i / 255, 0.1], i),
    "x:string y:string": lambda i: (f'to "be"\n\0{i}', " "),
    "x:string[3] y:bool": lambda i: ([str(i), "Mon", "😀"], i % 2 == 0),
    "x:string y:float64": lambda i: (f"{i}.jpg", 1 if i < 90 else 0.5),
    "x:string y/score:int64 y/subreddit:string": lambda i: ("", {"subreddit": "a", "score": 2**62}),
    "x:string[?,3] y/count_tokens:int64[?,3] y/target_tokens:string[?,3]": lambda i: (
        tokens(i),
        {"target_tokens": tokens(i), "count_tokens": [[1, 1, 0]] * (1 + i // 40)},
    ),
    "x:ragged int64[?,?] y:int64[?]": lambda i: ([[i] * (i // 50)] * (i // 30), [i] * (i // 70)),
    "x:ragged string[2,?] y:int64[?,2]": lambda i: ([["a"], ["b"] * (i % 3)], [[i, i]] * (i // 60)),
}


@pytest.mark.parametrize("memory_limit", [None, SMALL])
@pytest.mark.parametrize("element", SHAPES)
def test_every_shape_is_read_exactly(tmp_path, element, memory_limit):
    users = {"none": {"x": [], "y": []}}
    for i in range(100):
        x, y = SHAPES[element](i)
        users[str(i)] = {"x": [x] * (1 + i % 3), "y": [y] * (1 + i % 3)}
    data = cd.from_leaf(write_leaf(tmp_path / "a.json", users), memory_limit=memory_limit)
    assert described(data) == element
    assert data.client_ids == sorted(users)
    assert user_data(data) == users


def test_dtypes_choose_other_types(tmp_path):
    file = write_leaf(tmp_path / "a.json", {"a": {"x": [[0.5, 1]], "y": [3.0]}})
    data = cd.from_leaf(file, dtypes={"x": "float32", "y": "int8"})
    assert described(data) == "x:float32[2] y:int8"
    assert user_data(data) == {"a": {"x": [[0.5, 1]], "y": [3]}}


def test_a_folder_is_one_split(tmp_path):
    first, second = {"b": {"x": [1], "y": [2]}}, {"a": {"y": [3], "x": [0.5], "raw": "text"}}
    write_leaf(tmp_path / "0.json", first, num_samples=[80], hierarchies=["Hamlet"])
    text = json.dumps({"users": ["a"], "user_data": second}, indent=2)
    (tmp_path / "1.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "._1.json").write_bytes(b"\xff")
    for source in (tmp_path, tmp_path / "*.json", [tmp_path / "1.json", tmp_path / "0.json"]):
        data = cd.from_leaf(source)
        assert user_data(data) == {"a": {"x": [0.5], "y": [3]}, **first}
        assert data.origin["hierarchies"] == {"b": "Hamlet"}


def test_a_repeated_user_names_both_files(tmp_path):
    for name in ("0.json", "1.json"):
        write_leaf(tmp_path / name, {"a": {"x": [1], "y": [1]}})
    with pytest.raises(cd.InputError, match=r"'a' is in .*0\.json and again in .*1\.json"):
        cd.from_leaf(tmp_path)


def test_a_folder_of_splits_lists_them(tmp_path):
    (tmp_path / "train").mkdir()
    with pytest.raises(cd.InputError, match=r"\['train'\].*one split"):
        cd.from_leaf(tmp_path)
    with pytest.raises(FileNotFoundError):
        cd.from_leaf(tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ('"b": {"x": [1, 2], "y": [1]}', "one entry per example.*'b'"),
        ('"b": {"x": [null], "y": [1]}', "'b'.*missing value"),
        ('"b": {"x": ["1"], "y": [1]}', "'b'.*double vs string.*one kind"),
        ('"b": {"x": [[1]], "y": [1]}', "'b'.*double vs list.*one kind"),
        ('"b": {"x": [1], "y": [true]}', "'b'.*int64 vs bool.*one kind"),
        ('"b": {"x": [1]}', "same features.*'b'"),
        ('"b": {"x": 1, "y": 1}', "must be lists"),
        ('"b": [1]', "Expected an object"),
        ('"b": {"x": [18446744073709551616], "y": [1]}', "'b'.*exactly"),
        ('"b": {"x": [9007199254740993], "y": [1]}', "would round"),
        ('"a": {"x": [1], "y": [1]}', "again"),
        ('"b": {"x": ' + "[" * 100_000, "not LEAF's JSON"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_users_are_named_and_the_old_store_is_kept(tmp_path, user, message):
    file, store = tmp_path / "a.json", tmp_path / "store"
    cd.from_leaf(write_leaf(file, {"old": {"x": [1]}}), path=store)
    file.write_text('{"user_data": {"a": {"x": [0.5], "y": [1]}, ' + user + "}}")
    with pytest.raises(cd.InputError, match=message):
        cd.from_leaf(file, path=store, overwrite=True)
    assert cd.load(store).client_ids == ["old"]


def test_other_json_and_every_truncation_are_refused(tmp_path):
    file = write_leaf(tmp_path / "a.json", {"a": {"x": [1.5], "y": ["s"]}})
    text = file.read_text()
    others = [text * 2, "[]", '{"a": 1}', text.replace('["a"]', '["a", "lost"]')]
    for bad in [*(text[:size] for size in range(len(text))), *others]:
        file.write_text(bad)
        with pytest.raises(cd.InputError, match=r"a\.json"):
            cd.from_leaf(file)


@pytest.mark.parametrize("memory_limit", [None, SMALL])
def test_the_real_file_agrees_with_json(real_data, memory_limit):
    file = real_data / "fedprox_synthetic_1_1_test.json"
    data = cd.from_leaf(file, memory_limit=memory_limit)
    assert (len(data), data.client_sizes().sum()) == (30, 1084)
    assert described(data) == "x:float64[60] y:float64"
    assert user_data(data) == json.loads(file.read_text())["user_data"]
