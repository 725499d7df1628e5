"""`cd.flower.FederatedDataset` gives what a Flower app expects of Flower Datasets."""

import io
import pathlib
import pickle

import numpy as np
import pytest
from PIL import Image

import tff_clientdata as cd
from tests.rounds.made import numbered, stored
from tff_clientdata.store import Feature

datasets = pytest.importorskip("datasets")
PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 9, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def pictures():
    def png(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    element = {
        "file": Feature("uint8", (8, 9, 3), "image"),
        "rgb": Feature("uint8", (8, 9, 3)),
        "grey": Feature("uint8", (8, 9)),
        "small": Feature("uint8", (2, 2)),
        "label": Feature("int8").with_classes(["cat", "dog"]),
    }
    arrays = {
        "file": np.array([*map(png, PIXELS)], object),
        "rgb": PIXELS,
        "grey": PIXELS[..., 0],
        "small": PIXELS[:, :2, :2, 0],
        "label": np.int8([0, 1, 1, 0, 1, 1]),
    }
    return stored(element, arrays, {"ann": 4, "bo": 0, "cy": 2})


def test_a_partition_has_images_and_class_labels(pictures):
    fds = pickle.loads(pickle.dumps(cd.flower.FederatedDataset(pictures)))
    partition = fds.load_partition(2)
    assert type(partition) is datasets.Dataset
    assert partition.features["label"] == datasets.ClassLabel(names=["cat", "dog"])
    for name, pixels in ("file", PIXELS[4]), ("rgb", PIXELS[4]), ("grey", PIXELS[4, ..., 0]):
        assert isinstance(partition[0][name], Image.Image)
        np.testing.assert_array_equal(partition[0][name], pixels)
    assert partition[0]["small"] == PIXELS[4, :2, :2, 0].tolist()
    assert len(fds.load_partition(1)) == 0 and fds.load_partition(1).features == partition.features
    parts = fds.load_partition(0).train_test_split(
        test_size=0.5, seed=1, stratify_by_column="label"
    )
    sizes = parts.with_transform(lambda batch: {"size": [own.size for own in batch["rgb"]]})
    assert sizes["test"][0] == {"size": (9, 8)}


def test_images_names_the_arrays_that_are_images(pictures):
    first = cd.flower.FederatedDataset(pictures, images=["small"]).load_partition(0)[0]
    assert first["small"].size == (2, 2) and first["rgb"] == PIXELS[0].tolist()
    with pytest.raises(cd.InputError, match="images must be names of uint8"):
        cd.flower.FederatedDataset(pictures, images=["label"])


def test_a_partition_is_the_same_client_in_every_split_and_numbers_count_up():
    data = numbered([1] * 12)
    train, test = data.subset(sorted(data.client_ids)), data.subset(data.client_ids[::-1])
    fds = cd.flower.FederatedDataset({"train": train, "test": test}, num_partitions="12")
    assert fds.client_ids == [*map(str, range(12))]
    assert fds.partitioners["test"].num_partitions == 12
    for split in "train", "test":
        assert [fds.load_partition(str(i), split)[0]["row"] for i in range(12)] == [*range(12)]
        assert list(fds.load_split(split)["row"]) == [*range(12)]
    with pytest.raises(cd.InputError, match="Pass split="):
        fds.load_partition(0)
    with pytest.raises(cd.InputError, match="num-supernodes=12"):
        fds.load_partition(12, "train")
    with pytest.raises(cd.InputError, match="at least 0"):
        fds.load_partition(-1, "train")
    with pytest.raises(cd.InputError, match="has 10 partitions, but the data have 12"):
        cd.flower.FederatedDataset(data, num_partitions=10)


@pytest.mark.parametrize("ids", [["2"], ["0", "2"], ["0", "1", "2"]])
def test_a_split_with_other_clients_is_read_only_whole(ids):
    data = numbered([1, 1, 1])
    fds = cd.flower.FederatedDataset({"train": data.subset(["0", "1"]), "test": data.subset(ids)})
    assert list(fds.partitioners) == ["train"] and len(fds.load_partition(1)) == 1
    assert list(fds.load_split("test")["row"]) == [*map(int, ids)]
    with pytest.raises(cd.InputError, match="does not have the same clients"):
        fds.load_partition(0, "test")


def test_text_and_structs_keep_their_shape():
    row = {"messages": [{"role": "user", "content": "é"}], "answers": {"text": ["a", "b"]}}
    data = cd.from_table([{"user": "a", **row}], "user")
    assert cd.flower.FederatedDataset(data).load_partition(0)[0] == row


def test_flower_datasets_counts_the_labels_of_our_partitions(pictures):
    metrics = pytest.importorskip("flwr_datasets.metrics")
    fds = cd.flower.FederatedDataset(pictures.filter_clients(min_examples=1))
    counts = metrics.compute_counts(fds.partitioners["train"], "label", verbose_names=True)
    assert counts.to_dict("list") == {"cat": [2, 0], "dog": [2, 2]}


def test_the_recipe_follows_a_changed_partitioner(tmp_path, monkeypatch):
    page = (pathlib.Path(__file__).parents[2] / "docs" / "flower.md").read_text()
    recipe = page.split("```python")[1].split("```")[0]
    monkeypatch.chdir(tmp_path)
    labels = []
    for alpha in "0.5", "100", "0.5":
        exec(recipe.replace("alpha=0.5", f"alpha={alpha}"), names := {})
        labels.append(list(names["parts"]["train"]["label"]))
    assert labels[0] == labels[2] != labels[1]
    assert len(list(tmp_path.rglob("*.clients"))) == 2
