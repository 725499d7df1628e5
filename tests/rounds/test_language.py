"""What language models and evaluation need of rounds: `str`, padding, and everyone once."""

import functools
import pickle

import numpy as np
import pytest

import tff_clientdata as cd
from tests.rounds.made import cohort_of, numbered

TOKENS = [[1, 2, 3], [4], [], [5, 6], [7]]
TEXTS = ["naïve", "", "日本語", "d", "e"]


@pytest.fixture(scope="module")
def data():
    table = {
        "user": ["a", "a", "a", "b", "b"],
        "tokens": TOKENS,
        "text": TEXTS,
        "words": [["é", "b"], ["c"], [], ["d"], ["e", "f", "g"]],
        "lines": [[[1], [2, 3]], [[4]], [], [[5]], [[6], []]],
        "blob": [b"\xff", b"a", b"", b"b", b"c"],
        "pair": np.ones((5, 2), np.float32),
    }
    return cd.from_table(table, "user")


def first_batch(data, **options):
    return next(iter(cohort_of(data, shuffle=False, **options)))[1][0]


def test_text_comes_as_str_on_request_and_binary_data_stay_bytes(data):
    both = cd.concatenate([data.subset(["a"]), data.subset(["b"])])
    for found in (
        data.arrays("a", text="str"),
        first_batch(both, text="str"),
        next(cd.pooled_batches(both, 3, shuffle=False, text="str")),
    ):
        assert found["text"].tolist() == TEXTS[:3]
        assert [own.tolist() for own in found["words"]] == [["é", "b"], ["c"], []]
        assert found["blob"].tolist() == [b"\xff", b"a", b""]
    assert data.arrays("a")["text"].tolist() == [text.encode() for text in TEXTS[:3]]
    with pytest.raises(cd.InputError, match="text must be one of 'bytes', 'str'"):
        data.arrays("a", text=str)


def test_strings_that_nothing_marks_as_text_are_decoded_on_request():
    data = cd.TestClientData({"a": {"t": ["é".encode()]}, "b": {"t": [b"\xff"]}})
    assert data.arrays("a", text="str")["t"].tolist() == ["é"]
    with pytest.raises(cd.InputError, match="'t' is not UTF-8 text"):
        data.arrays("b", text="str")


@pytest.mark.parametrize("transform", [None, lambda batch: batch])
def test_str_is_padded_with_str(data, transform):
    cohort = cohort_of(data, shuffle=False, text="str", transform=transform)
    stacked, _ = cohort.stacked()
    assert stacked["text"][1, 0].tolist() == ["d", "e", "", ""]
    assert stacked["words"][1, 0, 0].tolist() == ["d", "", ""]
    assert stacked["blob"][1, 0].tolist() == [b"b", b"c", b"", b""]
    assert dict(cohort.padded())["b"][0][0]["text"].tolist() == ["d", "e", "", ""]


def test_pad_fills_to_the_longest_of_each_batch_and_adds_a_mask(data):
    pad = {"tokens": -1, "lines": 0, "pair": 0, "words": "-"}
    cohort = cohort_of(data, shuffle=False, pad=pad, text="str")
    (a,), (b,) = dict(cohort).values()
    assert a["tokens"].tolist() == [[1, 2, 3], [4, -1, -1], [-1, -1, -1]]
    assert b["tokens"].tolist() == [[5, 6], [7, -1]]
    assert b["words"].tolist() == [["d", "-", "-"], ["e", "f", "g"]]
    assert a["lines"].tolist() == [[[1, 0], [2, 3]], [[4, 0], [0, 0]], [[0, 0], [0, 0]]]
    assert a["pair_mask"].tolist() == [[True, True]] * 3
    for batch in a, b, cohort.stacked(shapes={"tokens": [6]})[0]:
        np.testing.assert_array_equal(batch["tokens_mask"], batch["tokens"] != -1)
        np.testing.assert_array_equal(batch["lines_mask"], batch["lines"] != 0)
    pooled = next(cd.pooled_batches(data, 3, shuffle=False, pad={"tokens": -1}))
    np.testing.assert_array_equal(pooled["tokens"], a["tokens"])
    np.testing.assert_array_equal(pooled["tokens_mask"], a["tokens_mask"])


def test_a_transform_sees_padded_features_and_its_own_are_padded(data):
    def tokenize(batch):
        return {"n": batch["tokens_mask"].sum(1), "ids": [[*map(ord, t)] for t in batch["text"]]}

    batch = first_batch(data, text="str", transform=tokenize, pad={"tokens": 0, "ids": 0})
    assert batch["n"].tolist() == [3, 1, 0]
    assert batch["ids"].dtype == np.int64
    rows = zip(batch["ids"], batch["ids_mask"], strict=True)
    assert ["".join(map(chr, ids[mask])) for ids, mask in rows] == TEXTS[:3]


@pytest.mark.parametrize(
    ("pad", "message"),
    [
        (True, "such as {'tokens': 0}"),
        ({"token": 0}, "the features are"),
        ({"text": ""}, "not a sequence"),
        ({"tokens": 0.5}, "fits the feature's int64"),
        ({"tokens": [0]}, "fits the feature's int64"),
    ],
)
def test_a_bad_pad_is_refused_at_the_call(data, pad, message):
    with pytest.raises(cd.InputError, match=message):
        cd.cohorts(data, cd.sampling.All(data), 1, 2, pad=pad)


def test_pad_keeps_a_feature_that_has_the_name_of_its_mask():
    data = cd.from_table({"u": ["a", "a"], "t": [[1], [2, 3]], "t_mask": [1, 2]}, "u")
    with pytest.raises(cd.InputError, match="would replace the feature 't_mask'"):
        first_batch(data, pad={"t": 0})


def test_a_transform_gets_what_it_names(data):
    def got(transform):
        return first_batch(data, round_num=7, transform=transform)

    def everything(batch, random, round_num, *, client_id):
        return random.random(), client_id, round_num

    draw = got(lambda batch, rng: rng.random())
    assert got(everything) == (draw, "a", 7)
    assert got(lambda batch, client_id: client_id) == "a"
    assert got(lambda batch, round_num, rng: (round_num, rng.random())) == (7, draw)
    assert got(lambda *given: given[1].random()) == draw
    assert got(functools.partial(everything, round_num=1)) == (draw, "a", 1)


@pytest.mark.parametrize(("size", "sizes"), [(None, [5]), (2, [2, 2, 1]), (9, [5])])
def test_all_gives_everyone_once(size, sizes):
    data = numbered([1, 0, 2, 3, 1])
    sampler = pickle.loads(pickle.dumps(cd.sampling.All(data, size)))
    cohorts = [cohort.client_ids for cohort in cd.cohorts(data, sampler, None, 2)]
    assert [*map(len, cohorts)] == sizes
    assert [i for ids in cohorts for i in ids] == data.client_ids
    assert sampler(len(sampler)) == cohorts[0]
