import gzip
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tff_clientdata as cd
from tests.ingest.tables.reading import contents, saved


def test_a_folder_a_glob_and_a_list(tmp_path):
    folder = tmp_path / "parts [old]"
    two = saved(folder, "u,a,b\nc,1,x\n", "part2.csv")
    ten = saved(folder, "b;u;a\ny;c;2,5\n", "part10.csv")
    for clutter in (".DS_Store", "_SUCCESS", "README.md"):
        saved(folder, "", clutter)
    for source in (folder, folder / "part*.csv", [two, str(ten)]):
        assert contents(cd.from_table(source, "u")) == {"c": {"a": [1, 2.5], "b": ["x", "y"]}}
    assert contents(cd.from_table([ten, two], "u"))["c"]["a"] == [2.5, 1]
    with pytest.raises(cd.InputError, match="2 times"):
        cd.from_table([two, folder], "u")


def test_a_name_that_looks_like_a_pattern_is_one_file(tmp_path):
    saved(tmp_path, "u,x\nother,1\n", "a1.csv")
    assert cd.from_table(saved(tmp_path, "u,x\nown,1\n", "a[1].csv"), "u").client_ids == ["own"]


def test_formats_mix_and_folder_names_hold_columns(tmp_path):
    saved(tmp_path, "x\n0.5\n", "user=007/a.csv")
    (tmp_path / "user=a%2Fb").mkdir()
    pq.write_table(pa.table({"x": pa.array([1], "int8")}), tmp_path / "user=a%2Fb/a.parquet")
    assert contents(cd.from_table(tmp_path, "user")) == {"007": {"x": [0.5]}, "a/b": {"x": [1]}}


@pytest.mark.parametrize("name", ["absent.csv", "*.csv", "."])
def test_no_file(tmp_path, name):
    with pytest.raises(FileNotFoundError, match="There is no file at"):
        cd.from_table(tmp_path / name, "u")


def test_a_client_for_each_file_with_one_schema(tmp_path):
    saved(tmp_path, "x,y\n1,1\n", "007.csv")
    saved(tmp_path, gzip.compress(b"y,x\nlow,?\n"), "a.b.csv.gz")
    saved(tmp_path, "x,y\n", "empty.csv")
    saved(tmp_path, '{"x": 0.5, "y": "z"}', "site.2")
    saved(tmp_path, "\0\0", ".DS_Store")
    saved(tmp_path, "x,y\n1,1\n", "old/c.csv")
    assert contents(cd.from_table_per_client(tmp_path)) == {
        "007": {"x": [1], "y": ["1"]},
        "a.b": {"x": [None], "y": ["low"]},
        "empty": {"x": [], "y": []},
        "site.2": {"x": [0.5], "y": ["z"]},
    }


def test_ids_from_folders_or_from_a_dict(tmp_path):
    a, b = saved(tmp_path, "1,5\n", "a/data.csv"), saved(tmp_path, "2,9\n", "b/data.csv")
    data = cd.from_table_per_client(tmp_path / "*/data.csv", ["x", "y"], columns=["y"])
    assert contents(data) == {"a": {"y": [5]}, "b": {"y": [9]}}
    data = cd.from_table_per_client({7: [b, a]}, ["x", "y"], dtypes={"x": "string"})
    assert contents(data) == {"7": {"x": ["2", "1"], "y": [9, 5]}}


def test_files_that_disagree_are_named(tmp_path):
    saved(tmp_path, "x,y\n1,2\n", "a.csv")
    saved(tmp_path, "x,z\n1,2\n", "b.csv")
    with pytest.raises(cd.InputError, match=r"b.csv lacks \['y'\] and adds \['z'\]"):
        cd.from_table_per_client(tmp_path)
    assert cd.from_table_per_client(tmp_path, columns=["x"]).client_ids == ["a", "b"]
    with pytest.raises(cd.InputError, match=r"3 names, but .*a.csv has 2"):
        cd.from_table_per_client(tmp_path, ["p", "q", "r"])
    saved(tmp_path, "x\ty\n1\t2\n", "a.tsv")
    with pytest.raises(cd.InputError, match="both be the client 'a'"):
        cd.from_table_per_client(tmp_path)


def test_a_file_of_metadata_is_not_a_row(tmp_path):
    saved(tmp_path, "x,y\n1,2\n", "data.csv")
    saved(tmp_path, '{"version": 2}', "meta.json")
    with pytest.raises(cd.InputError, match=r"meta.json has none of the columns"):
        cd.from_table(tmp_path, partitioner=cd.partition.IID(1))


def test_a_folder_that_hugging_face_saved(tmp_path):
    pytest.importorskip("datasets").Dataset.from_dict({"u": ["a"], "x": [1]}).save_to_disk(tmp_path)
    assert contents(cd.from_table(tmp_path, "u")) == {"a": {"x": [1]}}


def test_only_the_files_that_hugging_face_saved_are_read(tmp_path):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"u": ["a"], "x": [1]})
    datasets.DatasetDict(train=rows, other=rows).save_to_disk(tmp_path)
    datasets.load_from_disk(tmp_path / "train").map(lambda row: {"x": 2})
    assert list(tmp_path.glob("train/cache-*.arrow"))
    for source in (tmp_path / "train", tmp_path / "train/*.arrow"):
        assert contents(cd.from_table(source, "u")) == {"a": {"x": [1]}}
    for read in (lambda folder: cd.from_table(folder, "u"), cd.from_table_per_client):
        with pytest.raises(cd.InputError, match=r"DatasetDict.*\['other', 'train'\]"):
            read(tmp_path)
    next(tmp_path.glob("train/data-*")).unlink()
    with pytest.raises(cd.InputError, match="lacks its file data-"):
        cd.from_table(tmp_path / "train", "u")


@pytest.mark.parametrize(
    "names",
    [
        ["test.csv", "train.csv"],
        ["test/a.csv", "train/a.csv"],
        ["a/test.csv", "a/train.csv"],
        ["test-00000-of-00001.csv", "train-00000-of-00002.csv", "train-00001-of-00002.csv"],
        ["mnistTrain.csv", "mnistVal.csv", "notes.csv"],
        ["adult.data", "adult.test"],
        ["split=dev/0.csv", "split=test/0.csv"],
    ],
    ids=str,
)
def test_splits_are_pooled_only_by_a_list(tmp_path, names):
    files = [saved(tmp_path, "u,x\na,1\n", name) for name in names]
    for source in (tmp_path, tmp_path / "**/*"):
        with pytest.raises(cd.InputError, match=r"several splits.*pass a list") as error:
            cd.from_table(source, "u")
        assert all(os.path.basename(name) in str(error.value) for name in names[:2])
        with pytest.raises(cd.InputError, match="several splits"):
            cd.from_table_per_client(source)
    assert cd.from_table(files, "u").client_sizes().tolist() == [len(files)]


@pytest.mark.parametrize(
    "importer", ["from_leaf", "from_hdf5", "from_fedjax", "from_dataset_grouper"]
)
def test_no_importer_pools_a_folder_of_splits(tmp_path, importer):
    for split in ("train", "test"):
        saved(tmp_path, "", f"all_data_{split}_9.json")
    with pytest.raises(cd.InputError, match="several splits"):
        getattr(cd, importer)(tmp_path)


@pytest.mark.parametrize(
    "names",
    [["ann", "dev", "test"], ["blood_test", "scan"], ["a_train", "b_train"], ["latest", "trainee"]],
    ids=str,
)
def test_a_word_in_a_name_is_no_split(tmp_path, names):
    for name in names:
        saved(tmp_path, "x\n1\n", f"{name}.csv")
    assert cd.from_table_per_client(tmp_path).client_ids == names


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_and_a_link_to_it_are_refused(tmp_path, link):
    link(saved(tmp_path, "u,x\na,1\n", "2024.csv"), tmp_path / "latest.csv")
    for read in (lambda folder: cd.from_table(folder, "u"), cd.from_table_per_client):
        with pytest.raises(cd.InputError, match=r"2024.csv and .*latest.csv"):
            read(tmp_path)
    assert cd.from_table(tmp_path / "latest.csv", "u").client_ids == ["a"]


def test_a_subfolder_for_each_client(tmp_path):
    for name, value in {"a/1.csv": 1, "a/more/2.csv": 2, "b/day.csv": 3}.items():
        saved(tmp_path, f"x\n{value}\n", name)
    assert contents(cd.from_table_per_client(tmp_path)) == {"a": {"x": [1, 2]}, "b": {"x": [3]}}
    with pytest.raises(cd.InputError, match=r"holds \['a', 'b'\].*glob"):
        cd.from_hdf5(tmp_path)
