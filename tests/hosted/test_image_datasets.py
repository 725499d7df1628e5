"""FLAIR, Landmarks and iNaturalist, from small generated archives on a loopback server."""

import collections
import hashlib
import io
import json
import shutil
import types
import zipfile

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tests.hosted.mirror import tar_of

# Each image's id, its client (or the split that it is held out for), and its class.
ROWS = [
    ("0f1", "Zoë/O'Hara, Jr.", 5),
    ("a00", "10", 1),
    ("003", "Zoë/O'Hara, Jr.", 2),
    ("b7c", "9", 0),
    ("aa5", "10", 7),
    ("c11", "val", 3),
    ("012", "test", 4),
]
TRAIN = ROWS[:5]
CLIENTS = ["10", "9", "Zoë/O'Hara, Jr."]


def jpeg(image_id, size=None):
    """Noise of a size that tells the image. One of them is grey."""
    number = int(image_id, 16)
    height, width = size or (20 + number % 7, 30 + number % 11)
    noise = np.random.default_rng(number).integers(256, size=(height, width, 3), dtype=np.uint8)
    image = PIL.Image.fromarray(noise).convert("L" if image_id == "aa5" else "RGB")
    image.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def plain(array):
    return (array.shape, array.tobytes()) if array.ndim == 3 else array.tolist()


def pixels(file):
    return plain(np.asarray(PIL.Image.open(io.BytesIO(file)).convert("RGB")))


def csv_of(header, rows):
    return "\n".join([header, *(",".join(f'"{cell}"' for cell in row) for row in rows)]).encode()


class Landmarks:
    first_archive, size = "images_000.tar", None

    def __init__(self, mirror, monkeypatch, folder):
        self.mirror, self.monkeypatch, self.folder = mirror, monkeypatch, folder
        self.images = {image_id: jpeg(image_id, self.size) for image_id, _, _ in ROWS}
        self.images |= {"0ff": jpeg("0ff", self.size)}  # No list has it.

    def halves(self, name_of, mode):
        ids = sorted(self.images)
        return [
            tar_of({name_of(i): self.images[i] for i in own}, mode) for own in (ids[:4], ids[4:])
        ]

    def publish(self):
        train = csv_of("image_id,user_id,class", TRAIN)
        test = csv_of("image_id,class", [row[::2] for row in ROWS[5:]])
        with zipfile.ZipFile(both := io.BytesIO(), "w") as lists:
            lists.writestr("landmarks-user-160k/federated_train.csv", train)
            lists.writestr("landmarks-user-160k/test.csv", test)
        small = csv_of("image_id,user_id,class", TRAIN[:2])
        for name, content in [("LISTS_160K", both.getvalue()), ("TRAIN_23K", small)]:
            self.mirror.publish(self.monkeypatch, cd.gldv2, content, f"_{name}")
        self.mirror.publish(self.monkeypatch, cd.gldv2, test, "_TEST_23K")
        self.monkeypatch.setattr(cd.gldv2, "_NUM_ARCHIVES", 2)
        for number, tar in enumerate(self.halves(lambda i: f"{'/'.join(i)}/{i}.jpg", "w")):
            self.mirror.files[name := f"images_00{number}.tar"] = tar
            line = f"{hashlib.md5(tar).hexdigest()}  {name}\n"
            self.mirror.files[f"md5.images_00{number}.txt"] = line.encode()

    def load(self, **options):
        return cd.gldv2.load_data(cache_dir=self.folder / "cache", **options)

    def check(self, loaded, without=None):
        train, test = loaded
        spec = collections.OrderedDict(
            [
                ("image/decoded", tf.TensorSpec([None, None, 3], tf.uint8)),
                ("class", tf.TensorSpec([1], tf.int64)),
            ]
        )
        assert train.client_ids == CLIENTS
        assert list(train.element_type_structure.items()) == list(spec.items())
        assert test.element_spec == spec
        datasets = [*map(train.create_tf_dataset_for_client, CLIENTS), test]
        groups = [*([row for row in ROWS if row[1] == i] for i in CLIENTS), ROWS[5:]]
        for dataset, rows in zip(datasets, groups, strict=True):
            got = [[*map(plain, e.values())] for e in dataset.as_numpy_iterator()]
            assert got == [[pixels(self.images[i]), [y]] for i, _, y in rows if i != without]


class INaturalist(Landmarks):
    first_archive = "train_val_images.tar.gz"

    def publish(self):
        rows = [(*row, "cell") for row in TRAIN] + [("0ff", "NA", 6, "cell")]
        train = csv_of("image_id,user_120k,class,geo_100", rows)
        test = csv_of("image_id,class", [row[::2] for row in ROWS[5:]])
        names = {f"train_val_images/Aves/A b/{i}.jpg": file for i, file in self.images.items()}
        files = train, test, tar_of(names, "w:gz"), tar_of({"test2017/x.jpg": b"x"}, "w:gz")
        for name, file in zip(
            ("TRAIN_LIST", "TEST_LIST", "IMAGES", "MORE_IMAGES"), files, strict=True
        ):
            self.mirror.publish(self.monkeypatch, cd.inaturalist, file, f"_{name}")

    def load(self, **options):
        return cd.inaturalist.load_data(self.folder / "images", self.folder / "cache", **options)


class Flair(Landmarks):
    first_archive, size = "small_images-00.tar.gz", (256, 256)

    def publish(self):
        self.mirror.files["labels_and_metadata.json"] = json.dumps(
            [
                {
                    "user_id": client_id,
                    "image_id": image_id,
                    "labels": ["water", "animal"][: y % 3],
                    "fine_grained_labels": [f"kind {y}"],
                    "partition": client_id if client_id in ("val", "test") else "train",
                }
                for image_id, client_id, y in ROWS
            ]
        ).encode()
        self.monkeypatch.setattr(cd.flair, "_NUM_ARCHIVES", 2)
        for number, tar in enumerate(self.halves("small_images/{}.jpg".format, "w:gz")):
            self.mirror.files[f"small_images-0{number}.tar.gz"] = tar

    def load(self, **options):
        cd.flair.download_data(self.folder / "images")
        cd.flair.write_data(self.folder / "images", self.folder / "cache", **options)
        return cd.flair.load_data(self.folder / "cache")

    def check(self, loaded, without=None):
        kinds = sorted(y for _, _, y in ROWS)
        assert [split.client_ids for split in loaded] == [CLIENTS, ["val"], ["test"]]
        for split in loaded:
            assert split.class_names["label"] == ["animal", "water"]
            assert list(split.element_type_structure.items()) == [
                ("image", tf.TensorSpec([256, 256, 3], tf.uint8)),
                ("label", tf.TensorSpec([2], tf.int32)),
                ("fine_grained_label", tf.TensorSpec([7], tf.int32)),
            ]
            for client_id in split.client_ids:
                own = [(i, y) for i, client, y in ROWS if client == client_id and i != without]
                assert [[*map(plain, array)] for array in split.arrays(client_id).values()] == [
                    [pixels(self.images[i]) for i, _ in own],
                    [[y % 3 == 2, y % 3 > 0] for _, y in own],
                    [[y == kind for kind in kinds] for _, y in own],
                ]


@pytest.fixture(params=[Landmarks, INaturalist, Flair], ids=lambda kind: kind.__name__)
def hosted(request, mirror, monkeypatch, tmp_path):
    return request.param(mirror, monkeypatch, tmp_path)


def only(kind):
    return pytest.mark.parametrize("hosted", [kind], indirect=True, ids=[kind.__name__])


def test_the_listed_images_load_in_order_and_only_once(hosted, mirror, tmp_path, caplog):
    hosted.publish()
    hosted.check(hosted.load())
    assert "streaming up to about" in caplog.text and "GB of disk" in caplog.text
    assert not [*tmp_path.rglob("*.tar"), *tmp_path.rglob("*.tar.gz")]
    assert bool([*tmp_path.rglob("0ff.jpg")]) == (type(hosted) is INaturalist)
    mirror.requests.clear()
    assert hosted.load()[0].client_ids == CLIENTS and not mirror.requests


@pytest.mark.parametrize("fault", ["absent", "cut short"])
def test_a_missing_image_fails_by_default_and_can_be_left_out(hosted, mirror, fault, caplog):
    hosted.images["b7c"] = hosted.images["b7c"][:-200]
    if fault == "absent":
        del hosted.images["b7c"]
    hosted.publish()
    with pytest.raises(cd.DownloadError, match=r"1 of the \d listed.*'b7c'.*allow_missing=True"):
        hosted.load()
    mirror.requests.clear()
    loaded = hosted.load(allow_missing=True)
    hosted.check(loaded, without="b7c")
    assert not mirror.requests and loaded[0].origin["missing_images"] == 1
    assert "lacks 1 of its listed images" in caplog.text
    with pytest.raises(cd.DownloadError, match="allow_missing=True"):
        hosted.load()


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_cut_download_goes_on_from_where_it_stopped(hosted, mirror, takes_ranges):
    hosted.publish()
    name, mirror.takes_ranges = hosted.first_archive, takes_ranges
    mirror.faults[name] = [0.2, 503, 0.7]
    hosted.check(hosted.load())
    assert mirror.requests.count(name) == 4
    assert (mirror.sent[name] == len(mirror.files[name])) == takes_ranges


@pytest.mark.parametrize("declares_length", [True, False])
def test_a_download_that_stays_cut_leaves_nothing_behind(hosted, mirror, tmp_path, declares_length):
    hosted.publish()
    mirror.faults[hosted.first_archive], mirror.declares_length = [0.3] * 20, declares_length
    with pytest.raises(cd.DownloadError, match=f"(?s){hosted.first_archive}.*Try again"):
        hosted.load()
    assert not [*tmp_path.rglob("003.jpg"), *tmp_path.rglob("*.clients")]
    mirror.faults.clear()
    hosted.check(hosted.load())


def test_a_changed_byte_is_caught_and_finished_archives_are_not_fetched_again(hosted, mirror):
    hosted.publish()
    name = hosted.first_archive.replace("0.tar", "1.tar")
    sound = mirror.files[name]
    mirror.files[name] = sound[:1000] + bytes([sound[1000] ^ 1]) + sound[1001:]
    with pytest.raises(cd.DownloadError, match=f"{name} at .* is damaged"):
        hosted.load()
    mirror.files[name] = sound
    mirror.requests.clear()
    hosted.check(hosted.load())
    assert [own for own in mirror.requests if ".tar" in own] == [name]


def test_a_full_disk_is_found_before_any_archive_is_asked_for(hosted, mirror, monkeypatch):
    hosted.publish()
    usage = types.SimpleNamespace(total=10**9, free=50_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage)
    with pytest.raises(cd.DownloadError, match="GB are needed"):
        hosted.load()
    assert not [name for name in mirror.requests if ".tar" in name]


@only(Landmarks)
def test_landmarks_takes_a_variant_a_host_and_workers(hosted, mirror, tmp_path):
    hosted.publish()
    train, test = hosted.load(gld23k=True, base_url=f"{mirror.url}/own/", num_worker=2)
    assert train.client_sizes().tolist() == [1, 1] and len(test) == 2
    paths = {"/tff/own/train/images_001.tar", "/tff/own/md5sum/train/md5.images_001.txt"}
    assert paths <= mirror.paths and not [*tmp_path.rglob("*.jpg")]
    hosted.check(hosted.load(num_worker=2))


@only(INaturalist)
def test_another_split_of_inaturalist_needs_no_download(hosted, mirror):
    hosted.publish()
    hosted.load()
    assert "test2017.tar.gz" not in mirror.requests
    mirror.requests.clear()
    train, _ = hosted.load(split=cd.inaturalist.INaturalistSplit.GEO_100)
    assert train.client_ids == ["cell"] and train.num_examples("cell") == 6 and not mirror.requests
    with pytest.raises(cd.InputError, match="USER_120K"):
        hosted.load(split="GEO_7")


@only(Flair)
def test_files_that_are_already_there_are_used(hosted, mirror, tmp_path):
    hosted.publish()
    with pytest.raises(cd.StoreError, match="download_data"):
        cd.flair.load_data(tmp_path / "cache")
    (unpacked := tmp_path / "images/small_images").mkdir(parents=True)
    for image_id in sorted(hosted.images)[4:]:
        (unpacked / f"{image_id}.jpg").write_bytes(hosted.images[image_id])
    (unpacked.parent / hosted.first_archive).write_bytes(mirror.files[hosted.first_archive])
    (unpacked.parent / "flair_metadata.json").write_bytes(mirror.files["labels_and_metadata.json"])
    hosted.check(hosted.load())
    assert not mirror.requests


@only(Flair)
def test_names_in_an_archive_are_never_paths(hosted, mirror, tmp_path):
    hosted.publish()
    members = {f"../../../{i}.jpg": file for i, file in hosted.images.items()}
    mirror.files[hosted.first_archive] = tar_of({"x/003.jpg": "../link"} | members, "w:gz")
    hosted.check(hosted.load())
    assert {path.parent.parent for path in tmp_path.rglob("*.jpg")} == {tmp_path / "images"}


def test_synthetic_clients_have_the_real_features():
    for module, shape in [(cd.gldv2, (600, 800)), (cd.inaturalist, (128, 128))]:
        image, label = module.get_synthetic().arrays("synthetic").values()
        assert image.shape == (3, *shape, 3) and label.tolist() == [[0], [1], [2]]
    shapes = [array.shape for array in cd.flair.get_synthetic().arrays("synthetic1").values()]
    assert shapes == [(3, 256, 256, 3), (3, 17), (3, 1628)]
