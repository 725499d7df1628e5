import pytest

import tff_clientdata as cd
from tests.ingest.sources import encoded, write_files

Image = pytest.importorskip("PIL.Image")


def folder(root, *names):
    """Each image's one pixel is its position in `names`."""
    return write_files(root, {n: encoded(Image.new("L", (1, 1), i)) for i, n in enumerate(names)})


def contents(data):
    return {
        client: {name: array.ravel().tolist() for name, array in data.arrays(client).items()}
        for client in data.client_ids
    }


def test_folders_are_clients_and_litter_is_skipped(tmp_path):
    folder(
        tmp_path, "7/b.png", "7/a.PNG", "007/a.jpg", ".git/a.png", "7/._a.png", "__MACOSX/7/a.png"
    )
    write_files(tmp_path, {"README.txt": b"", "7/Thumbs.db": b"", "é o'b/.DS_Store": b""})
    assert contents(cd.from_image_folder(tmp_path)) == {
        "007": {"image": [2]},
        "7": {"image": [1, 0]},
        "é o'b": {"image": []},
    }


@pytest.mark.parametrize("layout", [None, "client/class", "class/client"])
def test_labels_are_shared_by_all_clients(tmp_path, layout):
    pairs = [("a", "dog"), ("b", "dog"), ("b", "cat")]
    step = -1 if layout == "class/client" else 1
    root = folder(tmp_path / "in", *("/".join(pair[::step]) + "/0.png" for pair in pairs))
    cd.from_image_folder(root, layout=layout, path=tmp_path / "out")
    data = cd.load(tmp_path / "out")
    assert data.origin["class_names"] == ["cat", "dog"]
    assert contents(data) == {
        "a": {"image": [0], "label": [1]},
        "b": {"image": [2, 1], "label": [0, 1]},
    }


def test_a_partitioner_deals_out_classes(tmp_path):
    folder(tmp_path, "cat/0.png", "cat/1.png", "dog/0.png", "dog/1.png")
    partitioner = cd.partition.Pathological(2, by="label", classes_per_client=1)
    data = cd.from_image_folder(tmp_path, partitioner, class_names=["dog", "eel", "cat"])
    found = sorted((sorted(c["image"]), c["label"]) for c in contents(data).values())
    assert found == [([0, 1], [2, 2]), ([2, 3], [0, 0])]
    assert data.origin["class_names"] == ["dog", "eel", "cat"] and "partitioner" in data.origin


def labelled(root):
    """Returns the class names, and the names that the labels in use stand for."""
    is_flat = any(root.glob("*/*.png"))
    data = cd.from_image_folder(root, cd.partition.IID(1) if is_flat else None)
    names = data.origin["class_names"]
    return names, [names[label] for own in contents(data).values() for label in own["label"]]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "test"),
        ("Training", "val"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train2017/images", "val2017/images"),
    ],
)
@pytest.mark.parametrize("clients", [("", ""), ("a/", "a/"), ("a/", "")])
def test_splits_side_by_side_number_their_classes_alike(tmp_path, train, test, clients):
    folder(tmp_path / train, *(f"{clients[0]}{name}/0.png" for name in ("cat", "dog", "fox")))
    folder(tmp_path / test, *(f"{clients[1]}{name}/0.png" for name in ("ant", "dog", "fox")))
    names = ["cat", "dog", "fox", "ant"]
    assert labelled(tmp_path / train) == (names, ["cat", "dog", "fox"])
    assert labelled(tmp_path / test) == (names, ["ant", "dog", "fox"])


def test_a_class_that_training_lacks_takes_none_of_its_labels(tmp_path):
    folder(tmp_path, "train/cat/0.png", "train/dog/0.png", "test/ant/0.png")
    assert labelled(tmp_path / "test") == (["cat", "dog", "ant"], ["ant"])


def test_unlabelled_splits_and_other_datasets_add_no_class(tmp_path):
    folder(tmp_path, "train/cat/0.png", "test/images/0.png", "val/0.png", "birds_test/cat/0.png")
    folder(tmp_path, "birds_test/owl/0.png")
    assert labelled(tmp_path / "train") == (["cat"], ["cat"])


def test_a_given_layout_searches_deeper_folders(tmp_path):
    folder(tmp_path, "a/0.png", "a/2024/05/1.png")
    assert contents(cd.from_image_folder(tmp_path, layout="client")) == {"a": {"image": [0, 1]}}


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["a/0.png", "a/cat/0.png"], {}, "different depths.*layout="),
        (["a/b/c/0.png"], {}, "3 folders deep.*layout="),
        (["train/cat/0.png", "test/cat/0.png"], {}, "splits.*layout="),
        (["train/0.png", "test/0.png", "unlabeled/0.png"], {}, "splits.*layout="),
        (["seg_train/cat/0.png", "seg_test/cat/0.png"], {}, "splits.*layout="),
        (["a/train/0.png", "a/test/0.png"], {}, "splits.*layout="),
        (["a/b/0.png"], {"partitioner": cd.partition.IID(1)}, "layout="),
        (["0.png"], {}, "partitioner"),
        (["a/0.png"], {"layout": "class"}, "partitioner"),
        (["a/0.png", "0.png"], {"layout": "client"}, r"0\.png needs a folder"),
        (["a/0.png"], {"layout": "user"}, "layout must be"),
        (["a/0.png"], {"channels": 2}, "channels must be"),
        (["a/cat/0.png"], {"class_names": ["dog"]}, "class_names"),
        (["a/0.txt"], {}, "no image files"),
    ],
)
def test_doubts_name_their_remedy(tmp_path, names, options, message):
    with pytest.raises(cd.InputError, match=message):
        cd.from_image_folder(folder(tmp_path, *names), **options)


def test_links_are_followed_but_not_in_circles(tmp_path):
    folder(tmp_path, "a/0.png")
    (tmp_path / "b").symlink_to(tmp_path / "a")
    assert cd.from_image_folder(tmp_path).client_sizes().tolist() == [1, 1]
    (tmp_path / "a/up").symlink_to(tmp_path)
    with pytest.raises(cd.InputError, match="links to a folder above"):
        cd.from_image_folder(tmp_path)
    with pytest.raises(FileNotFoundError):
        cd.from_image_folder(tmp_path / "absent")
