"""The sources that people who train models have: datasets, tuples, `.npz` and lists of images."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import tff_clientdata as cd

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(300, 6, 5, 3), dtype=np.uint8)


class Pairs:
    """Like a torchvision dataset, which is not a `Sequence` and gives Pillow images."""

    def __init__(self, item=lambda i: (Image.fromarray(PIXELS[i]), i)):
        self._item = item

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, index):
        return self._item(index)


def whole(source, **options):
    return cd.from_table(source, partitioner=cd.partition.IID(1), **options).arrays("0")


@pytest.mark.parametrize("dtypes", [None, {"image": "image"}])
@pytest.mark.parametrize("source", [Pairs(), [*zip(PIXELS, range(300), strict=True)]])
def test_items_are_rows_and_column_names_name_their_parts(source, dtypes):
    if dtypes and isinstance(source, list):
        source = [(Image.fromarray(pixels), label) for pixels, label in source]
    found = whole(source, column_names=["image", "label"], dtypes=dtypes, memory_limit=1 << 20)
    assert sorted(found["label"]) == [*range(300)]
    np.testing.assert_array_equal(found["image"], PIXELS[found["label"]])


def test_items_keep_their_structure_and_a_late_one_widens_the_types():
    x, y = whole(Pairs(lambda i: ((PIXELS[i], np.ones(1 + i // 299)), i if i < 299 else 0.5)))
    assert x[0].shape == PIXELS.shape and sorted(map(len, x[1]))[-2:] == [1, 2]
    assert y.dtype == np.float64 and 0.5 in y
    data = cd.from_table(Pairs(lambda i: {"user": i % 2, "text": f"t{i}"}), "user")
    assert data.arrays("1", text="str")["text"][:2].tolist() == ["t1", "t3"]
    assert cd.from_table([("a", 1), ("b", 2)], 0).arrays("b")["1"] == [2]


@pytest.mark.parametrize(
    ("source", "names", "message"),
    [
        (Pairs(), ["x"], "2 different names"),
        (Pairs(), ["x", "x"], "2 different names"),
        ([(1, 2), (3,)], None, "Item 1 of the dataset has the parts"),
        (Pairs(lambda i: {"x": i}), ["y"], "these have names"),
    ],
)
def test_items_that_do_not_fit_are_refused(source, names, message):
    with pytest.raises(cd.InputError, match=message):
        whole(source, column_names=names)


def test_each_client_may_have_any_kind_of_table(tmp_path):
    (tmp_path / "c.csv").write_text("y;x\n5;0.5\n")
    np.savez(tmp_path / "d.npz", x=[1.5], y=[6])
    tables = {
        "a": pd.DataFrame({"x": [1, 2], "y": [1, 2]}),
        "b": {"y": np.array([3]), "x": np.array([2.5])},
        "c": tmp_path / "c.csv",
        "d": tmp_path / "d.npz",
        "e": [],
        "f": pa.table({"x": [4.0], "y": [7]}),
        7: [{"x": 8, "y": 9}],
    }
    data = cd.from_table_per_client(tables)
    found = {i: [data.arrays(i)[name].tolist() for name in "xy"] for i in data.client_ids}
    assert found == {
        "7": [[8], [9]],
        "a": [[1, 2], [1, 2]],
        "b": [[2.5], [3]],
        "c": [[0.5], [5]],
        "d": [[1.5], [6]],
        "e": [[], []],
        "f": [[4], [7]],
    }
    with pytest.raises(cd.InputError, match=r"the table of the client 'b' lacks \['y'\]"):
        cd.from_table_per_client({"a": tables["a"], "b": {"x": [1]}})
    with pytest.raises(cd.InputError, match="client 'b': The columns must have the same number"):
        cd.from_table_per_client({"a": tables["a"], "b": {"x": [1], "y": [1, 2]}})


def test_clients_as_tuples_of_arrays_or_datasets():
    tables = {"a": (PIXELS[:2], np.arange(2)), "b": Pairs()}
    data = cd.from_table_per_client(tables, ["x", "y"])
    assert data.client_sizes().tolist() == [2, 300]
    np.testing.assert_array_equal(data.arrays("b")["x"], PIXELS)


@pytest.mark.parametrize("names", [["a.npz", "b.npz"], ["a/1.npz", "b/part.npz"]])
def test_npz_files_and_subfolders_of_them_are_clients(tmp_path, names):
    for size, name in enumerate(names, 2):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savez_compressed(tmp_path / name, x=PIXELS[:size], name=np.array(["é"] * size))
    data = cd.from_table_per_client(tmp_path)
    assert data.client_ids == ["a", "b"]
    np.testing.assert_array_equal(data.arrays("b")["x"], PIXELS[:3])
    assert data.arrays("a", text="str")["name"].tolist() == ["é", "é"]


def test_an_npz_file_that_is_no_table_is_named(tmp_path):
    np.savez(tmp_path / "pickled.npz", data={"x": [1]})
    np.savez(tmp_path / "uneven.npz", x=[1, 2], y=[1])
    with pytest.raises(cd.InputError, match=r"pickled\.npz cannot be read.*load it yourself"):
        whole(tmp_path / "pickled.npz")
    with pytest.raises(cd.InputError, match=r"uneven\.npz is not a table.*same number of rows"):
        whole(tmp_path / "uneven.npz")


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for index in range(140):
        Image.fromarray(PIXELS[index]).save(tmp_path / "photos" / f"{index}.png")
    return tmp_path


def test_a_column_names_image_files_from_the_tables_folder(photos):
    lines = [f"{i % 2},photos/{i}.png,{i}" for i in range(139)]
    lines += [r"1, photos\139.png,139", ",photos/absent.png,0"]
    (photos / "labels.csv").write_text("\n".join(["user,file,n", *lines]))
    options = {"dtypes": {"file": "image"}, "drop_missing_ids": True}
    data = cd.from_table(photos / "labels.csv", "user", **options)
    assert "image uint8[6,5,3]" in repr(data)
    np.testing.assert_array_equal(data.arrays("1")["file"], PIXELS[1:140:2])


def test_images_in_memory_are_paths_or_bytes_of_any_size(photos, monkeypatch):
    monkeypatch.chdir(photos)
    Image.fromarray(PIXELS[0, :2, :, 0]).save(grey := io.BytesIO(), "PNG")
    tables = {"a": {"file": [grey.getvalue()]}, "b": pd.DataFrame({"file": ["photos/1.png"]})}
    data = cd.from_table_per_client(tables, dtypes={"file": "image"})
    assert "image uint8[?,5,3]" in repr(data)
    np.testing.assert_array_equal(data.arrays("b")["file"][0], PIXELS[1])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("photos/none.png", r"row 2 of .*labels\.csv is 'photos/none\.png', but there is no file"),
        ("photos", "there is no file"),
        ("labels.csv", "row 2 .* is not an image"),
        ("", "row 2 .* is missing"),
    ],
)
def test_a_bad_image_is_named_with_its_row(photos, cell, message):
    (photos / "labels.csv").write_text(f"user,file\na,photos/0.png\na,{cell}\n")
    with pytest.raises(cd.InputError, match=message):
        cd.from_table(photos / "labels.csv", "user", dtypes={"file": "image"})


def test_float_dtype_is_for_every_float_column_without_its_own(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c,gap\n0.1,0.1,1,\n0.2,0.2,2,3\n")
    found = whole(tmp_path / "t.csv", float_dtype="float32", dtypes={"b": "float64"})
    assert [own.dtype.name for own in found.values()] == ["float32", "float64", "int64", "float32"]
    table = {"x": np.ones((2, 3)), "v": [np.ones(1), np.ones(2)], "l": [[[0.5]], [[1.5], []]]}
    found = whole(table, float_dtype=np.float32)
    assert found["x"].dtype == found["v"][0].dtype == found["l"][0].flat_values.dtype == np.float32
    for values in np.array([1e300]), [1e300]:
        with pytest.raises(cd.InputError, match="too large"):
            whole({"x": values}, float_dtype="float32")
    with pytest.raises(cd.InputError, match="float_dtype must be"):
        whole(table, float_dtype="int32")


@pytest.mark.parametrize(("asked", "meant"), [(3, "03"), ("3", "03"), ("007", "7"), (0, "000")])
def test_an_id_with_other_leading_zeros_is_suggested(asked, meant):
    data = cd.from_table({"user": ["03", "7", "000"], "y": [1, 2, 3]}, "user")
    with pytest.raises(cd.UnknownClientError, match=f"Did you mean '{meant}'"):
        data.arrays(asked)


def declaring_images(path, users, images, mode=None):
    """Saves a Parquet file whose metadata calls `image` an image, as Hugging Face's does."""
    declared = {"info": {"features": {"image": {"_type": "Image", "mode": mode}}}}
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = pa.table({"user": users, "image": pa.array(images, kind)})
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(declared)}), path)
    return path


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue()}


def test_a_row_that_is_left_out_needs_no_image(tmp_path):
    path = declaring_images(tmp_path / "a.parquet", ["a", None], [png(PIXELS[0]), None])
    found = cd.from_table(path, "user", drop_missing_ids=True).arrays("a")
    np.testing.assert_array_equal(found["image"], PIXELS[:1])


def test_colour_images_are_not_made_grey_by_the_mode_of_an_earlier_file(tmp_path):
    declaring_images(tmp_path / "1.parquet", ["a"], [png(PIXELS[0, ..., 0])], "L")
    declaring_images(tmp_path / "2.parquet", ["b"], [png(PIXELS[1])], "RGB")
    with pytest.raises(cd.InputError, match=r"\[6,5,3\] in row 1 of .*2.parquet"):
        cd.from_table(tmp_path, "user")


def test_the_path_of_an_image_that_a_file_declares_is_not_followed(tmp_path):
    Image.fromarray(PIXELS[0]).save(other := tmp_path / "other.png")
    path = declaring_images(tmp_path / "a.parquet", ["a"], [{"path": str(other)}])
    with pytest.raises(cd.InputError, match=r"'image' in row 1 of .* is missing"):
        cd.from_table(path, "user")


def test_a_data_frame_may_hold_pillow_images():
    frame = pd.DataFrame({"image": pd.Series([*map(Image.fromarray, PIXELS[:2])], dtype=object)})
    np.testing.assert_array_equal(whole(frame, dtypes={"image": "image"})["image"], PIXELS[:2])


def test_a_tf_dataset_may_hold_encoded_images():
    tf = pytest.importorskip("tensorflow")
    dataset = tf.data.Dataset.from_tensor_slices({"image": tf.io.encode_png(PIXELS[0])[None]})
    np.testing.assert_array_equal(whole(dataset, dtypes={"image": "image"})["image"], PIXELS[:1])
