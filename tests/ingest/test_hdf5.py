import numpy as np
import pytest

import tff_clientdata as cd
from tests.ingest.sources import write_hdf5
from tff_clientdata.sources.source import source_of

h5py = pytest.importorskip("h5py")


@pytest.mark.parametrize("memory_limit", [None, 1 << 16])
@pytest.mark.parametrize("group", ["examples", "examples.md"])
def test_values_and_dtypes_are_kept(tmp_path, group, memory_limit):
    rng = np.random.default_rng(0)
    clients = {
        name: {
            "pixels": rng.random((size, 5, 4), np.float32),
            "label": np.arange(size, dtype=">i4"),
            "big": np.full(size, 2**63 + 5, np.uint64),
            "flag": np.arange(size) % 2 == 0,
            "fixed": np.array([b"a\0b" * (i % 3) for i in range(size)], "S"),
            "free": np.array(["é" * i for i in range(size)], h5py.string_dtype()),
        }
        for name, size in {"007": 0, "7": 2, "é": 300, "o'b": 1}.items()
    }
    data = cd.from_hdf5(write_hdf5(tmp_path / "a.h5", clients, group), memory_limit=memory_limit)
    assert data.client_ids == sorted(clients)
    for name, wanted in clients.items():
        arrays = data.arrays(name)
        assert list(arrays) == sorted(wanted)
        assert arrays.pop("free").tolist() == [text.encode() for text in wanted["free"]]
        assert arrays.pop("fixed").tolist() == wanted["fixed"].tolist()
        for key, array in arrays.items():
            assert array.dtype.name == wanted[key].dtype.name
            np.testing.assert_array_equal(array, wanted[key])


def test_clients_that_differ_widen_the_element(tmp_path):
    clients = {
        "0": {"x": [], "y": [], "s": []},
        "a": {"x": np.ones((1, 2, 3), np.int8), "y": np.int8([-1]), "s": np.array([b"a"])},
        "b": {"x": np.ones((2, 4, 1), np.int8), "y": np.uint8([255, 0]), "s": [b"b", b"c"]},
        "c": {"x": np.ones((1, 0, 2), np.int8), "y": np.int8([3]), "s": np.array([b"\xff"])},
    }
    data = cd.from_hdf5(write_hdf5(tmp_path / "a.h5", clients))
    assert [str(f) for f in source_of(data).features.values()] == ["string", "int8[?,?]", "int16"]
    for name, wanted in clients.items():
        for key, array in data.arrays(name).items():
            assert [np.shape(row) for row in array] == [np.shape(row) for row in wanted[key]]
            assert all(map(np.array_equal, array, wanted[key]))


@pytest.mark.parametrize("memory_limit", [None, 1 << 16])
def test_clients_padded_to_their_own_lengths_keep_them(tmp_path, memory_limit):
    rng = np.random.default_rng(0)
    shapes = {f"{n:03}": (n % 4, 3 + n // 40, 2 + n // 90) for n in range(100)} | {"z": (0, 9, 9)}
    clients = {name: {"x": rng.integers(99, size=shape)} for name, shape in shapes.items()}
    data = cd.from_hdf5(write_hdf5(tmp_path / "a.h5", clients), memory_limit=memory_limit)
    for name, wanted in clients.items():
        assert [row.tolist() for row in data.arrays(name)["x"]] == wanted["x"].tolist()


def test_groups_records_and_variable_lengths(tmp_path):
    tokens = np.empty(2, h5py.vlen_dtype(np.int32))
    tokens[:] = [np.int32([1, 2]), np.int32([])]
    point = np.array([(1, 0.5), (2, 1.5)], [("n", "i2"), ("t", "f8")])
    file = write_hdf5(tmp_path / "a.h5", {"a": {"meta/point": point, "tokens": tokens}}, "x/train")
    arrays = cd.from_hdf5(file, group="x/train").arrays("a")
    assert arrays["meta"]["point"]["t"].tolist() == [0.5, 1.5]
    assert [row.tolist() for row in arrays["tokens"]] == [[1, 2], []]
    with pytest.raises(cd.InputError, match=r"\['x'\].*group="):
        cd.from_hdf5(file)


def test_variable_lengths_join_fixed_ones_and_keep_their_own_rows(tmp_path):
    tokens, grid = np.empty(2, h5py.vlen_dtype(np.int8)), np.empty((2, 2), h5py.vlen_dtype("i4"))
    tokens[:] = [np.int8([1, 2]), np.int8([3])]
    for at in np.ndindex(2, 2):
        grid[at] = np.arange(sum(at) + 1, dtype="i4")
    clients = {"a": {"t": tokens}, "b": {"t": np.int16([[300, 4, 5]])}}
    data = cd.from_hdf5(write_hdf5(tmp_path / "a.h5", clients))
    assert [[row.tolist() for row in data.arrays(c)["t"]] for c in "ab"] == [
        [[1, 2], [3]],
        [[300, 4, 5]],
    ]
    data = cd.from_hdf5(write_hdf5(tmp_path / "b.h5", {"a": {"g": grid}}))
    assert [row.to_list() for row in data.arrays("a")["g"]] == [[[0], [0, 1]], [[0, 1], [0, 1, 2]]]


@pytest.mark.parametrize(
    ("other", "message"),
    [([b"1"], "'x' is string in client 'b'"), ([[1]], "one rank"), ([0.5], "would round")],
)
def test_clients_that_no_one_type_holds_are_refused(tmp_path, other, message):
    file = write_hdf5(tmp_path / "a.h5", {"a": {"x": [2**53 + 1]}, "b": {"x": other}})
    with pytest.raises(cd.InputError, match=message):
        cd.from_hdf5(file)


def external_bytes(client, folder):
    (folder / "private").write_bytes(b"s")
    client.create_dataset("y", (1,), "u1", external=[(str(folder / "private"), 0, 1)])


BAD = {
    "same features": lambda client, _: client.create_dataset("y", data=[1]),
    "one entry per example": lambda client, _: client.create_dataset("y", data=[1, 2]),
    "no list": lambda client, _: client.create_dataset("y", data=1),
    "another file": external_bytes,
    "is a link": lambda client, _: client.update(y=h5py.ExternalLink("other.h5", "/")),
    "repeat": lambda client, _: client.update(y=client),
    "would unpack": lambda client, _: client.create_dataset("y", (1, 1 << 40), "u1", chunks=(1, 9)),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_client_is_named(tmp_path, message):
    file = write_hdf5(tmp_path / "a.h5", {"a": {"x": [1]}, "b": {"x": [1]}})
    with h5py.File(file, "a") as opened:
        BAD[message](opened["examples/b"], tmp_path)
    with pytest.raises(cd.InputError, match=message) as raised:
        cd.from_hdf5(file)
    assert "client 'b'" in str(raised.value)


def test_a_cut_file_and_repeated_clients_are_refused(tmp_path):
    file = write_hdf5(tmp_path / "a.h5", {"a": {"x": [1]}})
    with pytest.raises(cd.InputError, match="Duplicate client id 'a'"):
        cd.from_hdf5([file, write_hdf5(tmp_path / "b.h5", {"a": {"x": [2]}})])
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(cd.InputError, match=r"a\.h5 cannot be read"):
        cd.from_hdf5(file)


def test_the_real_file_agrees_with_h5py(real_data):
    data = cd.from_hdf5(real_data / "shakespeare_test.h5")
    assert (len(data), data.client_sizes().sum()) == (715, 2356)
    with h5py.File(real_data / "shakespeare_test.h5") as file:
        wanted = {name: group["snippets"][()].tolist() for name, group in file["examples"].items()}
    assert {name: data.arrays(name)["snippets"].tolist() for name in data.client_ids} == wanted
    assert sum(snippets.count(b"") for snippets in wanted.values()) == 45
