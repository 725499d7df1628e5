"""`from_hub`, on local folders in the hub's layout. The hub itself is never contacted."""

import io
import json
import types

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet
import pytest

import tff_clientdata as cd

datasets = pytest.importorskip("datasets")
P = cd.partition
COMMITS = "a" * 40, "b" * 40


@pytest.fixture(autouse=True)
def own_caches(tmp_path, monkeypatch):
    assert datasets.config.HF_HUB_OFFLINE
    monkeypatch.setattr("huggingface_hub.HfApi.dataset_info", None)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf")
    monkeypatch.setenv("TFF_CLIENTDATA_CACHE", str(tmp_path / "cache"))


def png(value):
    PIL.Image.new("L", (3, 2), int(value)).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": f"{value}.png"}


def repository(folder, sizes=(("train", 60), ("test", 30)), place="data/{}-00000-of-00001"):
    features = {
        "image": {"_type": "Image"},
        "character": {"_type": "ClassLabel", "names": ["a", "b", "c"]},
        "writer_id": {"_type": "Value", "dtype": "string"},
    }
    for split, size in sizes:
        rows = np.arange(size)
        table = {"image": [*map(png, rows)], "character": rows % 3}
        table |= {"writer_id": [f"w{row % 4}" for row in rows]}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        (path := folder / f"{place.format(split)}.parquet").parent.mkdir(
            exist_ok=True, parents=True
        )
        pyarrow.parquet.write_table(pa.table(table, metadata=metadata), path)
    return folder


def test_a_known_dataset_needs_no_client_column_and_is_converted_once(tmp_path, monkeypatch):
    folder = repository(tmp_path / f"datasets--flwrlabs--femnist/snapshots/{COMMITS[0]}")
    splits = cd.from_hub(folder)
    assert list(splits) == ["train", "test"] and splits["test"].client_ids == [
        "w0",
        "w1",
        "w2",
        "w3",
    ]
    assert splits["train"].arrays("w1")["image"][:, 0, 0, 0].tolist() == [*range(1, 60, 4)]
    assert splits["train"].class_names == {"character": ["a", "b", "c"]}
    origin = splits["test"].origin
    assert (origin["source"], origin["revision"], origin["split"]) == ("hub", COMMITS[0], "test")
    assert origin["steps"][0]["revision"] == COMMITS[0]
    with monkeypatch.context() as patched:
        patched.delattr(datasets, "load_dataset_builder")
        assert cd.from_hub(folder, splits=["test"])["test"].path == splits["test"].path
    repository(folder, [("test", 9)])
    assert cd.from_hub(folder)["test"].client_sizes().sum() == 9


def test_other_splits_are_dealt_to_the_training_clients(tmp_path):
    folder = repository(tmp_path / "letters")
    test, train = cd.from_hub(
        folder, partitioner=P.Pathological(3, "character", 1), splits=["test", "train"]
    ).values()
    counts = [cd.stats.label_counts(split, "character").counts for split in (train, test)]
    assert (counts[0] == 2 * counts[1]).all() and (counts[1] > 0).sum() == 3
    assert test.origin["partitioner"]["name"] == "Like" and test.client_ids == train.client_ids
    other = cd.from_hub(folder, partitioner=P.Pathological(3, "character", 1, seed=1))
    assert other["train"].path != train.path


def test_without_a_label_other_splits_follow_the_sizes(tmp_path):
    (tmp_path / "texts").mkdir()
    for split, size in [("train", 40), ("validation", 8)]:
        (tmp_path / "texts" / f"{split}.csv").write_text("n\n" + "\n".join(map(str, range(size))))
    splits = cd.from_hub(tmp_path / "texts", partitioner=P.Sizes([30, 10]))
    assert splits["validation"].client_sizes().tolist() == [6, 2]
    for count in (2, 4):  # Two functions with one name must not share a store.
        by_rest = P.Function(lambda n, count=count: n % count, "n")
        assert len(cd.from_hub(tmp_path / "texts", partitioner=by_rest)["validation"]) == count


def test_a_partial_conversion_and_unclear_requests_are_refused(tmp_path):
    partial = repository(tmp_path / "big", place="default/partial-{}/0000")
    with pytest.raises(cd.InputError, match="partial conversion"):
        cd.from_hub(partial, "writer_id")
    folder = repository(tmp_path / "partial-work" / "letters")
    for arguments, message in [
        ({}, "client_column="),
        ({"client_column": "user"}, "In the split 'train'.*'user'"),
        ({"client_column": "writer_id", "partitioner": P.IID(2)}, "not both"),
        ({"client_column": "writer_id", "revision": "main"}, "local folder"),
        ({"client_column": "writer_id", "splits": ["dev"]}, "'train', 'test'"),
    ]:
        with pytest.raises(cd.InputError, match=message):
            cd.from_hub(folder, **arguments)


def test_a_branch_is_pinned_to_its_commit(tmp_path, monkeypatch, caplog):
    """The hub is two local folders, one for each commit."""
    with pytest.raises(cd.DownloadError, match=r"did not give it \(HF_DATASETS_OFFLINE"):
        cd.from_hub("flwrlabs/femnist")
    monkeypatch.delenv("HF_DATASETS_OFFLINE")  # `datasets` has read it, and stays offline.
    folders = {
        c: repository(tmp_path / c, [("train", n)]) for c, n in zip(COMMITS, (8, 12), strict=True)
    }
    load, newest = datasets.load_dataset_builder, list(COMMITS)
    monkeypatch.setattr(
        datasets, "load_dataset_builder", lambda *_, revision: load(str(folders[revision]))
    )
    monkeypatch.setattr(
        "huggingface_hub.HfApi.dataset_info",
        lambda *_, **__: types.SimpleNamespace(sha=newest.pop(0)),
    )

    def found(**arguments):
        train = cd.from_hub("flwrlabs/femnist", **arguments)["train"]
        return train.origin["revision"], train.client_sizes().sum()

    assert [found(), found()] == [(COMMITS[0], 8), (COMMITS[1], 12)]
    assert found(revision=COMMITS[0]) == (COMMITS[0], 8) and "did not answer" not in caplog.text
    assert found() == (COMMITS[1], 12) and "did not answer" in caplog.text


def test_sound_is_kept_as_its_files(tmp_path):
    features = {"audio": {"_type": "Audio"}, "speaker_id": {"_type": "Value", "dtype": "string"}}
    table = {"audio": [{"bytes": b"RIFF", "path": "0.wav"}], "speaker_id": ["s"]}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (folder := tmp_path / "ambient-acoustic-context").mkdir()
    pyarrow.parquet.write_table(pa.table(table, metadata=metadata), folder / "train.parquet")
    assert cd.from_hub(folder)["train"].arrays("s")["audio"]["bytes"].tolist() == [b"RIFF"]
