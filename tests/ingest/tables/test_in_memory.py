import collections
import datetime
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import tff_clientdata as cd
from tests.ingest.tables.reading import contents, plain, saved, whole
from tff_clientdata.base.lazy import tf
from tff_clientdata.store.feature import DTYPES, numpy_dtype

TABLE = {"x": [10, 20, 30, 40], "user": ["b", "a", "b", "a"], "y": [0, 0, 1, 1]}
CLIENTS = {"a": {"x": [20, 40], "y": [0, 1]}, "b": {"x": [10, 30], "y": [0, 1]}}


@pytest.mark.parametrize("dtype", sorted(DTYPES - {"string"}))
def test_arrays_come_back_bit_for_bit(dtype):
    dtype = numpy_dtype(dtype)
    raw = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 24 * dtype.itemsize)
    array = raw.astype(np.uint8).view(dtype).reshape(4, 2, 3)
    found = whole({"all": array, "strided": array[:, 1, ::2], "rows": list(array)})
    for name, given in {"all": array, "strided": array[:, 1, ::2], "rows": array}.items():
        assert (found[name].dtype, found[name].shape) == (dtype, given.shape)
        assert found[name].tobytes() == given.tobytes()


@pytest.mark.parametrize(
    ("values", "feature", "expected"),
    [
        (np.array(["é\0x", ""]), "string", ["é\0x", ""]),
        (np.array([[b"a\0b"], [b"\xff"]]), "string[1]", [["a\0b"], ["\\xff"]]),
        (np.array([1, 2], ">i4"), "int32", [1, 2]),
        (np.ma.array([1, 2], mask=[0, 1]), "float64", [1, None]),
        (np.array(["2024-01", "NaT"], "M8[M]"), "string", ["2024-01-01", ""]),
        (("a", "b"), "string", ["a", "b"]),
        (range(2), "int64", [0, 1]),
        ([1, 2**63 + 5], "uint64", [1, 2**63 + 5]),
        ([1700000000.123, 1], "float64", [1700000000.123, 1]),
        ([np.float32(0.5), None], "float32", [0.5, None]),
        ([1.0, np.nan], "float64", [1, None]),
        (["a", np.nan], "string", ["a", ""]),
        ([[1, 2], []], "int64[?]", [[1, 2], []]),
        ([[1.0, None], [np.int64(2), 3.0]], "float64[2]", [[1, None], [2, 3]]),
        ([np.int8([1, 2]), np.array([])], "int8[?]", [[1, 2], []]),
        ([np.int8([1, 2]), None], "int8[?]", [[1, 2], []]),
        ([np.ones((1, 2)), np.ones((2, 1))], "float64[?,?]", [[[1, 1]], [[1], [1]]]),
        ([np.array(["a"]), np.array(["b", "c"])], "string[?]", [["a"], ["b", "c"]]),
        (
            [datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 3)],
            "string",
            ["2024-01-02", "2024-01-02 03:00:00"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_columns_of_every_kind(values, feature, expected):
    data = cd.from_table({"u": [1, 1], "v": values}, "u")
    assert f"'v': {feature}}}" in repr(data)
    assert contents(data) == {"1": {"v": expected}}


def test_structure_and_order_are_kept():
    point = collections.namedtuple("Point", "x y")
    given = {"z": {"b": [1], "a": (np.ones(1), point(["t"], [True]))}, "a": [2]}
    found = whole(given)
    assert type(found) is collections.OrderedDict
    assert (list(found), list(found["z"])) == (["z", "a"], ["b", "a"])
    assert found["z"]["a"][1].y.tolist() == [True]


def test_columns_choose_and_order_the_features():
    assert contents(cd.from_table(TABLE, "user")) == CLIENTS
    data = cd.from_table({**TABLE, "unread": object()}, "user", columns=["y", "user"])
    assert list(contents(data)["a"].items()) == [("y", [0, 1]), ("user", ["a", "a"])]


def test_a_slash_in_a_name_is_not_nesting():
    assert list(whole({"km": [1], "km/h": [2]}, columns=["km"])) == ["km"]
    assert list(whole({"km": [1], "km/h": [2]}, columns=["km/h"])) == ["km/h"]


def test_a_partitioner_reads_columns_that_are_left_out():
    splitter = cd.partition.Pathological(2, by="user", classes_per_client=1)
    data = cd.from_table(TABLE, partitioner=splitter, columns=["x"])
    assert sorted(own["x"] for own in contents(data).values()) == [[10, 30], [20, 40]]
    assert list(data.arrays("0")) == ["x"]


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (TABLE, {}, "exactly one"),
        (TABLE, {"client_column": "user", "partitioner": cd.partition.IID(2)}, "exactly one"),
        (TABLE, {"client_column": cd.partition.IID(2)}, "pass it as partitioner="),
        (TABLE, {"client_column": "User"}, "Did you mean 'user'"),
        (TABLE, {"partitioner": cd.partition.Dirichlet(2, "label", 1)}, "names 'label'"),
        (TABLE, {"client_column": "user", "columns": ["z"]}, "columns names 'z'"),
        (TABLE, {"client_column": "user", "columns": "x"}, "must be a list"),
        (TABLE, {"client_column": "user", "dtypes": {"z": int}}, "dtypes names 'z'"),
        (TABLE, {"client_column": "user", "dtypes": {"x": "number"}}, r"dtypes\['x'\]"),
        (TABLE, {"client_column": "user", "skip_rows": 1}, "is for files"),
        ({"u": [1]}, {"client_column": "u"}, "No column is left"),
        ({"u": [], "x": []}, {"client_column": "u"}, "no rows"),
        ({"u": [1], "x": [1, 2]}, {"client_column": "u"}, "'u': 1, 'x': 2"),
        ({"u": [1], "x": 5}, {"client_column": "u"}, "'x' must have a value for each row"),
        ({"u": [1], "x": [object()]}, {"client_column": "u"}, "'x' holds .*object"),
        ({"u": [[1]], "x": [1]}, {"client_column": "u"}, "one id a row"),
        ({"u": [1, 1], "x": [2**53 + 1, 0.5]}, {"client_column": "u"}, "round"),
    ],
)
def test_bad_arguments(tmp_path, source, arguments, message):
    with pytest.raises(cd.InputError, match=message):
        cd.from_table(source, path=tmp_path / "store", **arguments)
    assert not list(tmp_path.iterdir())


def test_a_failed_overwrite_keeps_the_old_store(tmp_path):
    cd.from_table(TABLE, "user", path=tmp_path / "s")
    with pytest.raises(cd.StoreError, match="overwrite"):
        cd.from_table(TABLE, "y", path=tmp_path / "s")
    with pytest.raises(cd.InputError, match="no client id"):
        cd.from_table({"u": [None], "x": [1]}, "u", path=tmp_path / "s", overwrite=True)
    assert contents(cd.load(tmp_path / "s")) == CLIENTS


def test_arrow_tables_records_and_structured_arrays():
    table = pa.table(TABLE)
    records = np.rec.fromarrays(list(TABLE.values()), names=list(TABLE))
    rows = table.to_pylist()
    for source in (table, table.to_batches()[0], table.to_reader(1), rows, iter(rows), records):
        assert contents(cd.from_table(source, "user")) == CLIENTS


def test_pandas():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(TABLE)
    for source in (frame, frame.set_index("user"), frame.astype("category").set_axis([5, 3, 1, 0])):
        assert contents(cd.from_table(source, "user")) == CLIENTS
    columns = {
        0: (pd.array([1, None], "Int8"), [1, None]),
        "text": (["a", None], ["a", ""]),
        "mixed": ([1, "one"], ["1", "one"]),
        "time": (pd.to_datetime(["2024-01-02 03:00+01:00", None]), ["2024-01-02 02:00:00Z", ""]),
        "month": (pd.PeriodIndex(["2024-01", None], freq="M"), ["2024-01", ""]),
        "bin": (pd.cut([1, 3], [0, 2, 4]), ["(0, 2]", "(2, 4]"]),
        "fine": (
            pd.Series([pd.Timestamp(1), None], dtype=object),
            ["1970-01-01 00:00:00.000000001", ""],
        ),
        "vector": ([np.ones(2), np.zeros(2)], [[1, 1], [0, 0]]),
    }
    found = whole(pd.DataFrame({name: values for name, (values, _) in columns.items()}))
    assert {k: plain(v) for k, v in found.items()} == {str(k): v[1] for k, v in columns.items()}


def test_polars():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame(TABLE)
    for source in (frame, frame.lazy(), frame.cast({"user": pl.Categorical}), frame.to_dict()):
        assert contents(cd.from_table(source, "user")) == CLIENTS


def test_hugging_face_order_labels_and_images(tmp_path):
    datasets, pillow = pytest.importorskip("datasets"), pytest.importorskip("PIL.Image")
    pixels = np.random.default_rng(0).integers(0, 256, (4, 5, 6, 3), np.uint8)
    pillow.fromarray(pixels[0]).save(tmp_path / "0.png")
    images = [str(tmp_path / "0.png"), *map(pillow.fromarray, pixels[1:])]
    kinds = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
    table = {"image": images, "label": ["dog", "cat", "dog", "dog"]}
    dataset = datasets.Dataset.from_dict(table, datasets.Features(kinds)).select([3, 0, 1])
    data = cd.from_table(dataset, partitioner=lambda label: label)
    assert data.client_ids == ["0", "1"]
    np.testing.assert_array_equal(data.arrays("1")["image"], pixels[[3, 0]])
    with pytest.raises(cd.InputError, match=r"splits \['train'\]"):
        whole(datasets.DatasetDict(train=dataset))
    with pytest.raises(cd.InputError, match="transform"):
        whole(dataset.with_transform(lambda batch: batch))


def test_tensors_and_tf_datasets():
    tensors = {name: tf.constant(values) for name, values in TABLE.items()}
    dataset = tf.data.Dataset.from_tensor_slices(tensors)
    assert contents(cd.from_table(tensors, "user")) == CLIENTS
    assert contents(cd.from_table(dataset, "user")) == CLIENTS
    assert plain(whole({"r": tf.ragged.constant([["a"], []])})["r"]) == [["a"], []]
    with pytest.raises(ValueError, match=r"(?i)infinite|never ends|endless"):
        cd.from_table(dataset.repeat(), "user")


def test_a_dataset_that_reshuffles_is_read_once_and_keeps_its_tuples():
    pairs = tf.data.Dataset.range(9000).shuffle(9000).map(lambda n: (n, n % 3))
    data = cd.from_table(pairs, partitioner=cd.partition.Function(lambda y: y, by="1"))
    assert data.element_type_structure == pairs.element_spec
    assert sorted(data.arrays("2")[0]) == list(range(2, 9000, 3))


def test_importing_a_file_loads_no_tensorflow(tmp_path):
    path = saved(tmp_path, "u,x\na,1\n")
    code = f"""import sys, tff_clientdata as cd
cd.from_table({str(path)!r}, "u").arrays("a")
sys.exit(bool({{"tensorflow", "duckdb"}} & set(sys.modules)))"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_polars_columns_that_arrow_lacks():
    polars = pytest.importorskip("polars")
    words, numbers = (
        polars.Series(["x"], dtype=polars.Object),
        polars.Series([5], dtype=polars.Int128),
    )
    frame = polars.DataFrame({"u": ["a"], "word": words, "n": numbers})
    assert contents(cd.from_table(frame, "u")) == {"a": {"word": ["x"], "n": [5]}}


def test_keys_that_spell_the_same_name_are_refused():
    with pytest.raises(cd.InputError, match="named '1'"):
        whole([{"a": {1: 5, "1": 6}}])
