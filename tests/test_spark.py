import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tff_clientdata as cd
from tff_clientdata.sources.source import source_of

pyspark = pytest.importorskip("pyspark")
if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
    pytest.skip("Spark needs Java", allow_module_level=True)

from pyspark.sql import functions  # noqa: E402

from tests import spark_cluster  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support"),
    pytest.mark.xdist_group("spark"),
]
ROWS = 6000


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    settings = {
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "500",
        "spark.sql.shuffle.partitions": "3",
        "spark.task.maxFailures": "3",
        **spark_cluster.SPECULATION,
    }
    with spark_cluster.cluster(tmp_path_factory.mktemp("cluster"), **settings) as session:
        yield session


@pytest.fixture(scope="module")
def table():
    """In several columns, only the last row shows the type."""
    rng, rows = np.random.default_rng(0), np.arange(ROWS)
    last = rows == ROWS - 1
    ids = np.array(["007", "7", "o'brien", "é", "A", "a", *map(str, range(100, 400))])
    return pa.table(
        {
            "user": ids[rng.zipf(1.2, ROWS) % len(ids)],
            "row": rows,
            "a.b `c`": pa.array(rows.astype(np.int32), mask=last),
            "flag": rows % 2 == 0,
            "score": pa.array(rng.random(ROWS, np.float32), mask=rows % 7 == 0),
            "text": pa.array([f"word {row}" for row in rows], mask=last),
            "blob": [rng.bytes(row % 5) for row in rows],
            "pair": [[row, -row] for row in rows],
            "tokens": [[row] * (2 + is_last) for row, is_last in zip(rows, last, strict=True)],
            "nested": [[[1] * (row % 3)] * (row % 2) for row in rows],
            "device": [{"id": row % 9, "kind": "phone"} for row in rows],
            "price": pa.array(rows / 4).cast(pa.decimal128(9, 2)),
            "day": pa.array(rows.astype(np.int32), pa.date32()),
            "time": pa.array(rows * 1_500_000, pa.timestamp("us", "UTC")),
        }
    )


@pytest.fixture(scope="module")
def frame(spark, table, tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "table.parquet"
    pq.write_table(table, path, row_group_size=ROWS // 3)
    spark.conf.set("spark.sql.files.maxPartitionBytes", path.stat().st_size // 3 + 1)
    return spark.read.parquet(str(path))


def assert_equal(written, expected):
    assert spark_cluster.differences(written, expected) == []
    cd.verify(written.path)
    names = {file.name for file in source_of(written).store.manifest.files}
    assert set(os.listdir(written.path)) == names | {"manifest.json"}


def test_the_store_equals_from_tables(frame, table, tmp_path, monkeypatch):
    collected, collect = [], type(frame).collect
    monkeypatch.setattr(
        type(frame), "collect", lambda f: collected.append(collect(f)) or collected[-1]
    )
    written = cd.spark.write(frame, tmp_path / "s", "user", num_shards=3, memory_limit=1 << 18)
    assert_equal(written, cd.from_table(table, "user"))
    assert len(source_of(written).store.manifest.shards) == 3
    assert [len(rows) for rows in collected] == [3, 3]  # A row per task, not per client.
    assert str(source_of(written).features["a.b `c`"]) == "float64"
    assert str(source_of(written).features["tokens"]) == "int64[?]"


def test_a_sorted_frame_keeps_its_order_with_a_nested_id_and_options(frame, table, tmp_path):
    options = {"columns": ["time", "row"], "dtypes": {"time": "datetime64[ms]", "row": "int16"}}
    backwards = frame.orderBy(functions.desc("row"))
    written = cd.spark.write(backwards, tmp_path / "s", "device/id", **options)
    assert_equal(written, cd.from_table(table[::-1], "device/id", **options))
    assert spark_cluster.differences(written, cd.from_table(table, "device/id", **options))


def test_retried_speculative_and_killed_tasks_change_nothing(frame, table, tmp_path):
    notes = tmp_path / "notes"
    with spark_cluster.faults(frame, notes, {0: "fail", 1: "kill", 3: "stall"}):
        written = cd.spark.write(frame, tmp_path / "s", "user", num_shards=4)
    assert all(len(list(notes.glob(f"{number}-*"))) >= 2 for number in (0, 1, 3))
    assert_equal(written, cd.from_table(table, "user"))


def test_a_failed_job_leaves_the_old_store_whole(frame, tmp_path):
    old = {"user": ["a", "b"], "x": [1, 2]}
    cd.from_table(old, "user", path=tmp_path / "s")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        cd.spark.write(frame, tmp_path / "s", "user")
    with (
        spark_cluster.faults(frame, tmp_path / "notes", {1: "fail always"}),
        pytest.raises(pyspark.errors.PySparkException, match="An injected fault"),
    ):
        cd.spark.write(frame, tmp_path / "s", "user", overwrite=True, num_shards=2)
    assert_equal(cd.load(tmp_path / "s"), cd.from_table(old, "user"))


@pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs /proc")
def test_a_filesystem_that_is_not_shared_is_named(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # This path is another folder in each process.
    with pytest.raises(cd.StoreError, match="filesystem that the driver and all executors share"):
        cd.spark.write(spark.range(9).selectExpr("id", "1 x"), "/proc/self/cwd/s", "id")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("count", "columns", "message"),
    [
        (0, ["id", "1 x"], "no rows"),
        (9, ["nullif(id, 4) id", "1 x"], "row 5 of the DataFrame's partition 0.* no client id"),
        (9, ["id idd", "1 x"], "Did you mean 'idd'"),
        (9, ["id", "1 x", "2 x"], "Two columns"),
        (9, ["id", "nullif(id, 4) + 9007199254740993 x"], "would round"),
    ],
)
def test_bad_tables_are_refused_and_leave_nothing(spark, tmp_path, count, columns, message):
    with pytest.raises(cd.InputError, match=message):
        cd.spark.write(spark.range(0, count, 1, 1).selectExpr(*columns), tmp_path / "s", "id")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("later", [{"id": [1], "x": [1]}, {"id": [1, 2], "x": [1, None]}])
def test_a_frame_that_changes_between_reads_is_refused(spark, tmp_path, later):
    store = tmp_path / "s"

    def source(_):
        is_later = (tmp_path / "read").exists()
        (tmp_path / "read").touch()
        yield pa.record_batch(later if is_later else {"id": [1, 2], "x": [1, 2]})

    with pytest.raises(cd.InputError, match="changed between its two reads"):
        cd.spark.write(spark.range(0, 1, 1, 1).mapInArrow(source, "id long, x long"), store, "id")
    assert not store.exists()


def test_bad_arguments_are_refused(frame, table, tmp_path):
    with pytest.raises(TypeError, match="from_table"):
        cd.spark.write(table, tmp_path, "user")
    with pytest.raises(cd.InputError, match="num_shards"):
        cd.spark.write(frame, tmp_path, "user", num_shards=0)
    with pytest.raises(cd.InputError, match="local folder"):
        cd.spark.write(frame, "memory://bucket/s", "user")


def test_vectors_are_dense_and_rows_without_an_id_can_be_left_out(spark, tmp_path):
    vectors = pytest.importorskip("pyspark.ml.linalg").Vectors
    rows = [("a", vectors.sparse(3, {2: 7})), ("b", vectors.dense(1, 2, 3))]
    frame = spark.createDataFrame([*rows, (None, rows[0][1]), ("", rows[0][1])], ["u", "v"])
    frame.write.parquet(str(tmp_path / "saved"))
    for data in (
        cd.spark.write(frame, tmp_path / "s", "u", drop_missing_ids=True),
        cd.from_table(tmp_path / "saved", "u", drop_missing_ids=True),
    ):
        found = {client: data.arrays(client)["v"].tolist() for client in data.client_ids}
        assert found == {"a": [[0, 0, 7]], "b": [[1, 2, 3]]}


def reshaped(client, client_id, attributes, rng):
    """Its dtypes, its shapes and whether it returns anything differ between clients."""
    if client_id.startswith("1"):
        return {}
    count = len(client["row"]) + attributes["extra"]
    return {
        "draw": rng.random(count).astype(np.float64 if client_id == "é" else np.float32),
        "tokens": [[len(client_id)] * (client_id > "3")] * count,
        "text": [client["text"][0]] * count,
    }


@pytest.mark.parametrize("is_kept", [True, False])
def test_map_clients_gives_the_store_of_one_machine(spark, table, tmp_path, is_kept):
    data = cd.from_table(table, "user", path=tmp_path / "input" if is_kept else None)
    data = data.with_attributes({"extra": np.arange(len(data)) % 3})
    notes = tmp_path / "notes"
    with spark_cluster.faults(spark.range(1), notes, {0: "fail"}):
        written = cd.spark.map_clients(spark, data, reshaped, tmp_path / "s", seed=5, num_shards=4)
    expected = data.map_clients(reshaped, seed=5)
    assert_equal(written, expected)
    assert written.origin == expected.origin and (notes / "first-0").exists()
    assert np.array_equal(written.attributes["extra"], data.attributes["extra"])


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda client: {"x": [1 / (len(client["x"]) - 2)]}, "client 'b'. ZeroDivisionError"),
        (lambda _, client_id: {client_id: [1]}, r"client 'b'.* \['b'\], but before that \['a'\]"),
    ],
)
def test_a_failed_map_names_the_client_and_leaves_nothing(spark, tmp_path, fn, message):
    data = cd.from_table({"user": ["a", "b", "b"], "x": [1, 2, 3]}, "user")
    with pytest.raises(cd.InputError, match=message):
        cd.spark.map_clients(spark, data, fn, tmp_path / "s", num_shards=2)
    assert not os.listdir(tmp_path)


def test_a_function_whose_results_would_depend_on_the_tasks_is_refused(spark, table, tmp_path):
    data = cd.from_table(table, "user")
    with pytest.raises(cd.InputError, match="global random generator"):
        cd.spark.map_clients(spark, data, lambda _: {"x": np.random.rand(1)}, tmp_path / "s")


def test_read_gives_the_exported_table(spark, table):
    data = cd.from_table(table, "user").filter_examples(lambda batch: batch["row"] % 5 > 0)
    data = data.with_features(
        lambda batch: {name: batch["pair"].astype(name) for name in ("uint8", "uint64", "float16")}
    )
    found = cd.spark.read(spark, data, "who").toArrow()
    expected = cd.export.to_arrow(data, "who")
    assert found.column_names == expected.column_names
    for name in found.column_names:
        np.testing.assert_equal(found[name].to_pylist(), expected[name].to_pylist())
