import collections
import dataclasses
import functools
import json
import lzma

import numpy as np
import pytest

import tff_clientdata as cd
from tests.contract.model import examples, plain, unstack
from tests.hosted.mirror import celeba_example, database, emnist_example, splits_of, tar_of


def cifar100_example(rng):
    image = rng.integers(256, size=(32, 32, 3), dtype=np.uint8)
    return {"coarse_label": rng.integers(20), "image": image, "label": rng.integers(100)}


def post(rng):
    text = {name: rng.bytes(5) for name in ("tags", "title", "tokens", "type")}
    return {"creation_date": b"2008-08-10 08:28:52.1 UTC", "score": rng.integers(-9, 9), **text}


def face(rng):
    return celeba_example(rng, cd.celeba.ATTRIBUTE_NAMES)


def pair(prefix):
    return [f"{prefix}_train", f"{prefix}_test"]


# For each module, what makes an example, and the splits that each set of arguments loads.
DATASETS = {
    "emnist": (emnist_example, [({}, pair("digits_only")), ({"only_digits": False}, pair("all"))]),
    "shakespeare": (
        lambda rng: {"snippets": rng.bytes(rng.integers(3))},
        [({}, ["train", "test"])],
    ),
    "cifar100": (cifar100_example, [({}, ["train", "test"])]),
    "stackoverflow": (post, [({}, ["train", "heldout", "test"])]),
    "celeba": (
        face,
        [({}, pair("split_by_clients")), ({"split_by_clients": False}, pair("split_by_examples"))],
    ),
}


@pytest.mark.parametrize("name", DATASETS)
def test_every_split_has_the_databases_clients_and_examples(name, mirror, monkeypatch, tmp_path):
    module, (make_example, variants) = getattr(cd, name), DATASETS[name]
    splits = splits_of([split for _, names in variants for split in names], make_example)
    mirror.publish(monkeypatch, module, lzma.compress(database(splits), preset=0))
    for arguments, names in variants:
        loaded = module.load_data(**arguments, cache_dir=tmp_path)
        for data, split in zip(loaded, names, strict=True):
            assert data.client_ids == sorted(splits[split])
            assert type(data.element_type_structure) is collections.OrderedDict
            assert list(data.element_type_structure) == list(splits[split]["9"][0])
            assert data.element_type_structure == module.get_synthetic().element_type_structure
            for client_id, own in splits[split].items():
                want = [plain(example) for example in own]
                assert examples(data.create_tf_dataset_for_client(client_id)) == want
                assert unstack(data.arrays(client_id)) == want
    assert len(mirror.requests) == 1


def test_the_real_shakespeare_test_split_in_the_hosted_layout(real_data, mirror, monkeypatch):
    with pytest.importorskip("h5py").File(real_data / "shakespeare_test.h5") as file:
        lines = {role: group["snippets"][:].tolist() for role, group in file["examples"].items()}
    split = {role: [{"snippets": line} for line in own] for role, own in lines.items()}
    packed = lzma.compress(database({"train": {"A": []}, "test": split}), preset=0)
    mirror.publish(monkeypatch, cd.shakespeare, packed)
    _, test = cd.shakespeare.load_data()
    assert (len(test), test.client_sizes().sum()) == (715, 2356)
    assert {role: test.arrays(role)["snippets"].tolist() for role in test.client_ids} == lines


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("emnist", {"synthetic1": 10, "synthetic2": 10}),
        ("cifar100", {"synthetic1": 5, "synthetic2": 5}),
        ("celeba", {"synthetic1": 3, "synthetic2": 3}),
        ("stackoverflow", {"synthetic_1": 3, "synthetic_2": 3, "synthetic_3": 2}),
    ],
)
def test_synthetic_data_is_fixed_and_needs_no_download(name, sizes, mirror):
    data, again = (getattr(cd, name).get_synthetic() for _ in range(2))
    assert dict(zip(data.client_ids, data.client_sizes(), strict=True)) == sizes
    assert all(unstack(data.arrays(i)) == unstack(again.arrays(i)) for i in sizes)
    assert not mirror.requests


def test_synthetic_digits_are_ten_different_dark_shapes_on_white():
    client = cd.emnist.get_synthetic().arrays("synthetic1")
    assert client["label"].tolist() == list(range(10))
    assert len(np.unique(client["pixels"], axis=0)) == 10
    assert np.median(client["pixels"]) == 1 and client["pixels"].min() == 0


def test_synthetic_vocabularies_count_authors():
    words, tags = (
        cd.stackoverflow.get_synthetic_word_counts(),
        cd.stackoverflow.get_synthetic_tag_counts(),
    )
    assert (words["the"], words["item"], words["vanish"]) == (3, 2, 1)
    assert (tags["git"], tags["css"]) == (2, 1)
    for counts in words, tags:
        assert list(counts.values()) == sorted(counts.values(), reverse=True)


WORDS = "stackoverflow.word_count"
WORD_LINES = ". 9\nthe\t7\ncafé 7\nzz 1\n".encode()


@pytest.fixture
def publish_words(mirror, monkeypatch):
    return functools.partial(mirror.publish, monkeypatch, cd.stackoverflow, attribute="_WORDS")


def test_word_counts_keep_the_files_order(publish_words, mirror):
    publish_words(tar_of({WORDS: WORD_LINES}))
    want = [(".", 9), ("the", 7), ("café", 7), ("zz", 1)]
    assert list(cd.stackoverflow.load_word_counts().items()) == want
    assert list(cd.stackoverflow.load_word_counts(vocab_size=2).items()) == want[:2]
    assert list(cd.stackoverflow.load_word_counts(None, 99).items()) == want
    assert len(mirror.requests) == 1


@pytest.mark.parametrize(("size", "error"), [(0, ValueError), (2.0, TypeError), ("2", TypeError)])
def test_a_bad_vocab_size_is_refused_before_any_download(size, error, mirror):
    with pytest.raises(error, match="vocab_size"):
        cd.stackoverflow.load_word_counts(vocab_size=size)
    assert not mirror.requests


def test_tag_counts_are_sorted_stably(mirror, monkeypatch):
    text = json.dumps({"z": 2, "html": 9, "a": 2}).encode()
    packed = tar_of({"stackoverflow.tag_count": text})
    mirror.publish(monkeypatch, cd.stackoverflow, packed, "_TAGS")
    assert list(cd.stackoverflow.load_tag_counts().items()) == [("html", 9), ("z", 2), ("a", 2)]


def test_a_vocabulary_that_keras_cached_is_reused_only_if_whole(publish_words, mirror, tmp_path):
    packed = tar_of({WORDS: WORD_LINES})
    publish_words(packed)
    cached = tmp_path / "home/.keras/datasets" / f"{WORDS}.tar.bz2"
    cached.parent.mkdir(parents=True)
    for content, requests in (packed, 0), (packed[:-9], 1):
        cached.write_bytes(content)
        assert len(cd.stackoverflow.load_word_counts()) == 4
        assert len(mirror.requests) == requests


def test_an_archive_writes_nothing_and_its_links_are_not_followed(publish_words, tmp_path):
    (tmp_path / "other").write_bytes(WORD_LINES)
    members = {"../../../out": b"x", str(tmp_path / "out"): b"x", WORDS: str(tmp_path / "other")}
    publish_words(tar_of(members))
    with pytest.raises(OSError, match=f"no file named {WORDS}"):
        cd.stackoverflow.load_word_counts(tmp_path / "cache")
    assert {p.name for p in tmp_path.rglob("*") if p.is_file()} <= {"other", "lock"}


def test_a_vocabulary_past_its_limit_is_refused(publish_words, monkeypatch):
    publish_words(tar_of({WORDS: WORD_LINES * 1000}))
    small = dataclasses.replace(cd.stackoverflow._WORDS, max_bytes=10_000)
    monkeypatch.setattr(cd.stackoverflow, "_WORDS", small)
    with pytest.raises(OSError, match="limit of 10,000 bytes"):
        cd.stackoverflow.load_word_counts()
