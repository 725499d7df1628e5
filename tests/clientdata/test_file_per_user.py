import pytest
import tensorflow as tf

import tff_clientdata as cd

lines = tf.data.TextLineDataset
from_dir = cd.FilePerUserClientData.create_from_dir


def values(dataset):
    return list(dataset.as_numpy_iterator())


@pytest.fixture
def folder(tmp_path):
    for name, text in {"b.txt": "3\n", "é a.txt": "1\n2\n", "a.txt": ""}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_only_visible_files_are_clients(folder):
    for name in (".DS_Store", "._b.txt", "Thumbs.db"):
        (folder / name).write_text("9\n")
    (folder / "subfolder").mkdir()
    data = from_dir(folder, lines)
    assert data.client_ids == ["a.txt", "b.txt", "é a.txt"]
    assert data.client_sizes().tolist() == [0, 1, 2]


def test_the_default_format_is_tfrecord(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "a")) as writer:
        writer.write(b"record")
    assert from_dir(tmp_path).arrays("a").tolist() == [b"record"]


@pytest.mark.parametrize("by_folder", [False, True])
def test_relative_paths_survive_a_change_of_folder(folder, monkeypatch, by_folder):
    monkeypatch.chdir(folder)
    files = {"b.txt": "b.txt"}
    data = from_dir(".", lines) if by_folder else cd.FilePerUserClientData(files, lines)
    files.clear()
    monkeypatch.chdir("/")
    assert data.arrays("b.txt").tolist() == [b"3"]
    assert b"3" in values(data.create_tf_dataset_from_all_clients())


def test_a_function_that_opens_the_file_in_python_sees_each_clients_own(folder):
    def read(path):
        with open(path) as file:
            return tf.data.Dataset.from_tensor_slices([int(line) for line in file])

    data = from_dir(folder, read)
    assert [data.arrays(i).tolist() for i in data.client_ids] == [[], [3], [1, 2]]
    with pytest.raises(cd.InputError, match="the path is symbolic"):
        data.create_tf_dataset_from_all_clients()


def test_a_function_that_takes_the_text_of_the_path_sees_each_clients_own(folder):
    data = from_dir(folder, lambda path: lines(path).map(lambda _: str(path).endswith("b.txt")))
    assert [data.arrays(i).tolist() for i in data.client_ids] == [[], [True], [False, False]]


def test_specs_are_checked(folder):
    def read(path):
        with open(path) as file:
            return tf.data.Dataset.from_tensors(tf.constant(list(file), tf.string))

    with pytest.raises(cd.SpecMismatchError, match=r"'b\.txt'"):
        from_dir(folder, read).create_tf_dataset_for_client("b.txt")
    spec = tf.TensorSpec([None], tf.string)
    assert from_dir(folder, read, spec).create_tf_dataset_for_client("b.txt").element_spec == spec


@pytest.mark.parametrize(
    ("files", "fn", "error", "message"),
    [
        (["a"], lines, TypeError, r"Expected collections\.abc\.Mapping"),
        ({}, lines, ValueError, "At least one"),
        ({"a": "f", 1: "g"}, lines, TypeError, "all text or all integers"),
        ({"a": "f"}, None, TypeError, "dataset_fn"),
        ({"a": ["f", "g"]}, lines, TypeError, "'a'.*one path"),
    ],
)
def test_bad_arguments(files, fn, error, message):
    with pytest.raises(error, match=message):
        cd.FilePerUserClientData(files, fn)


def test_a_folder_without_files(tmp_path):
    with pytest.raises(cd.InputError, match="holds no files"):
        from_dir(tmp_path)
    with pytest.raises(tf.errors.NotFoundError, match="absent"):
        from_dir(tmp_path / "absent")
