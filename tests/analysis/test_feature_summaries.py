"""`stats.features` and `stats.token_counts` give what pandas, NumPy and a `Counter` give."""

import collections
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tff_clientdata as cd
from tests.clientdata import frames
from tff_clientdata.base import limits
from tff_clientdata.sources import bulk, source

pytestmark = pytest.mark.usefixtures("without_tensorflow")
each_seed = pytest.mark.parametrize("seed", frames.SEEDS)


@pytest.fixture(params=[1500, 8 << 20])
def any_pieces(request, monkeypatch):
    for module in (source, bulk):
        monkeypatch.setattr(module, "SCAN_BYTES", request.param)


def figures(column):
    return [
        column.count(),
        column.isna().sum(),
        *(column.mean(), column.std(ddof=0), column.min(), column.max()),
    ]


def levels(column):
    return sorted(collections.Counter(column[column != ""]).items())


@each_seed
def test_features(seed, any_pieces):
    frame, data = frames.make(seed)
    pooled, each = cd.stats.features(data), cd.stats.features(data, per_client=True)
    clients = [frame[frame["client"] == client_id] for client_id in data.client_ids]
    for name in ("row", "size"):
        np.testing.assert_allclose([*pooled[name].values()][:6], figures(frame[name]), atol=1e-12)
        expected = np.transpose([figures(own[name]) for own in clients])
        np.testing.assert_allclose([*each[name].values()][:6], expected, atol=1e-12)
    words = pooled["word"]
    assert [*words.levels.items()] == levels(frame["word"]) and words.mean is None
    assert (words.count, words.missing) == (
        (frame["word"] != "").sum(),
        (frame["word"] == "").sum(),
    )
    assert [[*own.items()] for own in each["word"].levels] == [levels(c["word"]) for c in clients]
    assert each["word"].missing.tolist() == [(own["word"] == "").sum() for own in clients]
    assert pd.DataFrame(pooled).loc["max", "row"] == len(frame) - 1


def test_large_numbers_lose_nothing():
    count = 200_000
    table = {"c": np.arange(count) % 3, "far": 1e9 + np.arange(count) % 2, "n": [2**63 - 1] * count}
    found = cd.stats.features(
        cd.from_table(table | {"inf": np.append(np.inf, table["c"][1:])}, "c")
    )
    assert found["far"].std == pytest.approx(0.5, rel=1e-7) and found["n"].min == 2**63 - 1
    assert (found["inf"].mean, found["inf"].min) == (np.inf, 0)


def test_features_with_many_values_in_an_example():
    x = np.random.default_rng(0).random((5, 4, 3)).astype(np.float16)
    table = {"c": [*"aabbb"], "x": x, "list": [[1], [], [2, 6], [], []], "on": x[:, 0, 0] > 0.5}
    data = cd.from_table(table, "c")
    found, x = cd.stats.features(data), x.astype(float)
    assert (found["x"].count, found["x"].std) == (60, pytest.approx(x.std()))
    assert (found["list"].mean, found["on"].mean) == (3, pytest.approx(table["on"].mean()))
    found = cd.stats.features(data, per_client=True, per_column=True)
    np.testing.assert_allclose(found["x"].mean, [x[:2].mean((0, 1)), x[2:].mean((0, 1))])
    assert found["list"].max.tolist() == [1, 6]


def test_the_channels_of_images_of_any_size(tmp_path):
    (tmp_path / "a").mkdir()
    Image.new("RGB", (1, 1), (0, 8, 200)).save(tmp_path / "a/0.png")
    Image.new("RGB", (3, 1), (4, 8, 100)).save(tmp_path / "a/1.png")
    found = cd.stats.features(cd.from_image_folder(tmp_path), per_column=True)["image"]
    assert found.mean.tolist() == [3, 8, 125] and found.count.tolist() == [4, 4, 4]


def test_free_text_has_no_levels(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LEVELS", 4)
    frame, data = frames.make(0)
    found = cd.stats.features(data)["word"]
    assert found.levels is None and found.count == (frame["word"] != "").sum()


@each_seed
@pytest.mark.parametrize("tokenize", [None, list, lambda text: np.array([*text.encode()], int)])
@pytest.mark.parametrize("cap", [None, 1, 5])
def test_token_counts(seed, tokenize, cap, any_pieces):
    rng = np.random.default_rng(seed)
    texts = ["".join(rng.choice([*"abé  \n\u2003"], rng.integers(9))) for _ in range(300)]
    owners = rng.geometric(0.3, 300)
    expected = collections.Counter()
    for client in set(owners):
        own = (
            t for at in np.flatnonzero(owners == client) for t in (tokenize or str.split)(texts[at])
        )
        expected.update({t: min(n, cap or n) for t, n in collections.Counter(own).items()})
    data = cd.from_table({"c": owners, "text": texts}, "c")
    found = cd.stats.token_counts(data, "text", tokenize, cap, top=20)
    assert [*found.items()] == sorted(expected.items(), key=lambda pair: (-pair[1], pair[0]))[:20]


def test_whitespace_is_pythons():
    text = "x".join(chr(n) for n in range(0x3100) if n <= sys.maxunicode)
    found = cd.stats.token_counts(cd.from_table({"c": ["a"], "text": [text]}, "c"), "text")
    assert found == collections.Counter(text.split())


def test_lists_of_tokens_and_bytes_are_counted():
    table = {"c": [*"aab"], "ids": [[1, 2], [], [2]], "words": [["a b"], [], ["b", "b"]]}
    data = cd.from_table(table | {"raw": [b"x y", b"", b"y"], "none": [""] * 3}, "c")
    assert cd.stats.token_counts(data, "ids") == {2: 2, 1: 1}
    assert cd.stats.token_counts(data, "words", max_per_client=1) == {"b": 2, "a": 1}
    assert cd.stats.token_counts(data, "raw") == {"y": 2, "x": 1}
    assert cd.stats.token_counts(data, "none") == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature": "size"}, "text or integers"),
        ({"feature": "word", "tokenize": str.lower}, "a list of tokens"),
        ({"feature": "word", "tokenize": lambda text: {"input_ids": [1]}}, "a list of tokens"),
        ({"feature": "word", "tokenize": lambda text: [[1]]}, "texts or integers"),
        ({"feature": "word", "max_per_client": 0}, "at least 1"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.stats.token_counts(frames.make(0)[1], **options)
