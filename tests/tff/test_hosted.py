"""The hosted datasets beside TFF's own loaders, both reading the same files in a cache."""

import inspect
import json
import operator

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf
import tensorflow_federated as tff
from tensorflow_federated.python.simulation.datasets import download as their_download

import tff_clientdata as cd
from tests.contract.model import examples
from tests.hosted.mirror import Mirror, database, splits_of, tar_of
from tests.hosted.test_datasets import DATASETS, WORD_LINES
from tff_clientdata.hosted import download


@pytest.fixture(autouse=True)
def mirror(monkeypatch):
    """Ours downloads from a loopback server, and TFF from nowhere."""
    monkeypatch.delattr(their_download, "_fetch_lzma_file")
    monkeypatch.setattr(tf.keras.utils, "get_file", None)
    with Mirror() as server:
        monkeypatch.setenv(download.MIRROR_VARIABLE, server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


def observed(data):
    return (
        data.client_ids,
        list(data.element_type_structure.items()),
        [examples(data.create_tf_dataset_for_client(i)) for i in data.client_ids],
        examples(data.create_tf_dataset_from_all_clients(seed=3)),
    )


@pytest.mark.parametrize("name", DATASETS)
def test_load_data_gives_what_tffs_does(name, mirror, tmp_path):
    ours, theirs = getattr(cd, name), getattr(tff.simulation.datasets, name)
    make_example, variants = DATASETS[name]
    splits = splits_of([split for _, names in variants for split in names], make_example)
    # TFF cannot read an id that has a quote.
    splits = {s: {i.replace("'", ""): rows for i, rows in own.items()} for s, own in splits.items()}
    (tmp_path / ours._ARCHIVE.name.removesuffix(".lzma")).write_bytes(database(splits))
    for arguments, _ in variants:
        got, want = (m.load_data(**arguments, cache_dir=str(tmp_path)) for m in (ours, theirs))
        assert [*map(observed, got)] == [*map(observed, want)]
    assert not mirror.requests


@pytest.mark.parametrize(
    ("kind", "content", "arguments"),
    [
        ("word", WORD_LINES, {}),
        ("word", WORD_LINES, {"vocab_size": 2}),
        ("tag", json.dumps({"z": 2, "html": 9, "a": 2}).encode(), {}),
    ],
)
def test_vocabularies_are_tffs(kind, content, arguments, mirror, monkeypatch, tmp_path):
    member = f"stackoverflow.{kind}_count"
    (tmp_path / member).write_bytes(content)
    monkeypatch.setattr(tf.keras.utils, "get_file", lambda name, **_: str(tmp_path / name))
    mirror.publish(monkeypatch, cd.stackoverflow, tar_of({member: content}), f"_{kind.upper()}S")
    ours, theirs = (
        getattr(library.stackoverflow, f"load_{kind}_counts")(cache_dir=str(tmp_path), **arguments)
        for library in (cd, tff.simulation.datasets)
    )
    assert type(ours) is type(theirs) and list(ours.items()) == list(theirs.items())


@pytest.mark.parametrize(
    "name",
    [
        "flair.download_data",
        "flair.write_data",
        "flair.load_data",
        "gldv2.load_data",
        "inaturalist.load_data",
    ],
)
def test_the_loaders_of_photos_take_tffs_arguments(name):
    def arguments(library):
        found = inspect.signature(operator.attrgetter(name)(library)).parameters.values()
        return [(p.name, str(p.default)) for p in found if p.kind != p.KEYWORD_ONLY]

    assert arguments(cd) == arguments(tff.simulation.datasets)


def test_flair_converts_a_folder_as_tff_does(tmp_path):
    rng, rows = np.random.default_rng(0), []
    (tmp_path / "images/small_images").mkdir(parents=True)
    for number in range(17):
        image = PIL.Image.new("RGB", (256, 256), (15 * number,) * 3)  # Any decoder agrees on it.
        image.save(tmp_path / f"images/small_images/{number}.jpg")
        split = ["train", "val", "test"][number % 3]
        rows.append(
            {
                "user_id": f"{split}{rng.integers(2)}",
                "image_id": str(number),
                "labels": [f"c{number}", f"c{rng.integers(17)}"],
                "fine_grained_labels": [
                    f"F{n}" if n % 2 else f"f{n}" for n in range(number, 1628, 17)
                ],
                "partition": split,
            }
        )
    (tmp_path / "flair_metadata.json").write_text(json.dumps(rows[::-1]))
    found = []
    for name, library in [("ours", cd), ("theirs", tff.simulation.datasets)]:
        library.flair.write_data(str(tmp_path), str(tmp_path / name))
        found.append([*map(observed, library.flair.load_data(str(tmp_path / name)))])
    assert found[0] == found[1]
