import collections
import gc
import os
import pickle
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tests.clientdata.databases import database, run
from tests.contract.model import examples
from tff_clientdata.formats import tff_sqlite
from tff_clientdata.sources.source import source_of
from tff_clientdata.tfdata.sql import RecordReader

IDS = ["o'brien", "x''y", "x'y", "nul\0", "nul", "' OR ''='", "É", "a", "A"]
ROWS = [
    (split, client_id, f"{split} {client_id} {turn}".encode())
    for turn in range(2)
    for split in ("train", "it's")
    for client_id in IDS
]
USABLE = {
    "id": "CREATE INDEX i ON examples (client_id)",
    "id, split": 'CREATE INDEX "an ""odd"" name" ON examples (client_id, split_name)',
    "split, id": "CREATE INDEX i ON examples (split_name, client_id)",
    "sorted by record": "CREATE INDEX i ON examples (client_id, serialized_example_proto DESC)",
}
INDEXES = USABLE | {
    "none": "",
    "partial": "CREATE INDEX i ON examples (client_id) WHERE split_name = 'train'",
    "caseless": "CREATE INDEX i ON examples (client_id COLLATE NOCASE)",
    "expression": "CREATE INDEX i ON examples (lower(client_id))",
    "wal": "PRAGMA journal_mode = WAL",
}


def records(dataset):
    return list(dataset.as_numpy_iterator())


def traced(data):
    spec = tf.TensorSpec([], tf.string)
    return tf.function(data.serializable_dataset_fn, input_signature=[spec])


def save(path, clients, **options):
    cd.save_to_sql_client_data(
        list(clients), lambda i: tf.data.Dataset.from_tensor_slices(clients[i]), path, **options
    )
    return path


def spec_of(dtype, shape=()):
    return {"x": tf.TensorSpec(shape, dtype)}


class TestReading:
    @pytest.mark.parametrize("split", ["it's", None])
    @pytest.mark.parametrize("index", INDEXES)
    def test_any_id_with_any_index_and_the_folder_is_untouched(self, tmp_path, index, split):
        path = database(tmp_path / "a?b #%41.db", ROWS, [("it's", "empty")], INDEXES[index])
        before = path.read_bytes()
        data = cd.SqlClientData(path, split)
        wanted = {
            i: [row[2] for row in ROWS if row[1] == i and split in (None, row[0])]
            for i in sorted([*IDS, "empty"])
        }
        read = traced(data)
        assert data.client_ids == list(wanted)
        assert {i: records(data.create_tf_dataset_for_client(i)) for i in wanted} == wanted
        assert {i: records(read(i)) for i in wanted} == wanted
        assert data.client_sizes().tolist() == list(map(len, wanted.values()))
        assert os.listdir(tmp_path) == [path.name] and path.read_bytes() == before

    @pytest.mark.parametrize("split", ["train", None])
    @pytest.mark.parametrize("index", INDEXES)
    def test_a_read_does_not_scan(self, tmp_path, index, split):
        rows = [("train", str(n % 1000), b"r") for n in range(5000)]
        path = database(tmp_path / "db", rows, script=INDEXES[index])
        source = source_of(cd.SqlClientData(path, split))
        in_graph = tf.function(RecordReader(source).graph_query, autograph=False)
        query = in_graph(tf.constant(7, tf.int64)).numpy().decode()
        assert query == source.queries.records(7)
        connection, steps = sqlite3.connect(path), []
        connection.set_progress_handler(lambda: steps.append(1), 1)
        assert len(connection.execute(query).fetchall()) == 5
        connection.close()
        assert len(steps) < 1000

    def test_a_client_in_very_many_pieces(self, tmp_path):
        rows = [("s", "ab"[n % 2], b"%d" % n) for n in range(160_000)]
        data = cd.SqlClientData(database(tmp_path / "db", rows))
        wanted = [row[2] for row in rows[1::2]]
        dataset = data.create_tf_dataset_for_client("b")
        assert len(dataset) == len(wanted) and data.arrays("b").tolist() == wanted
        for read in (dataset, traced(data)("b")):
            assert next(iter(read.batch(len(rows)))).numpy().tolist() == wanted

    def test_a_large_client_is_streamed(self, tmp_path):
        path = save(tmp_path / "db", {"a": {"x": np.arange(10)}, "b": {"x": np.arange(1)}})
        with mock.patch.object(tff_sqlite, "_BATCH_BYTES", 30):
            data = cd.load_and_parse_sql_client_data(path, spec_of(tf.int64))
            dataset = data.create_tf_dataset_for_client("a")
            assert len(dataset) == 10 and [int(e["x"]) for e in dataset] == list(range(10))
            assert data.save(tmp_path / "store").arrays("a")["x"].tolist() == list(range(10))

    def test_rows_that_are_only_in_the_write_ahead_log(self, tmp_path):
        path = database(tmp_path / "db", [("s", "a", b"1")], script=INDEXES["wal"])
        writer = sqlite3.connect(path)
        writer.executescript("INSERT INTO examples VALUES ('s', 'a', x'32')")
        data = cd.SqlClientData(path)
        assert data.arrays("a").tolist() == records(traced(data)("a")) == [b"1", b"2"]
        writer.close()

    def test_threads_and_another_working_folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        data = cd.SqlClientData(database("db", ROWS))
        monkeypatch.chdir("/")
        with ThreadPoolExecutor(4) as threads:
            assert [len(own) for own in threads.map(data.arrays, IDS)] == [4] * len(IDS)

    def test_arrays_need_no_tensorflow(self, tmp_path):
        code = (
            "import sys, tff_clientdata as cd; data = cd.SqlClientData(sys.argv[1]);"
            "print(data, len(data.arrays('a')), data.num_examples('a'),"
            "'tensorflow' in sys.modules)"
        )
        command = [sys.executable, "-c", code, database(tmp_path / "db", ROWS)]
        assert subprocess.check_output(command, text=True).endswith("4 4 False\n")

    def test_a_replaced_file_is_not_read_as_other_data(self, tmp_path):
        path = database(tmp_path / "db", [("s", "a", b"1"), ("s", "b", b"2")])
        data = cd.SqlClientData(path)
        read = traced(data)
        assert records(read("a")) == [b"1"]
        os.replace(database(tmp_path / "new", [("s", "b", b"2"), ("s", "a", b"1" * 9999)]), path)
        with pytest.raises(cd.InputError, match="open it again"):
            data.create_tf_dataset_for_client("a")
        with pytest.raises(tf.errors.OpError, match="open it again"):
            records(read("a"))

    @pytest.mark.parametrize("new", [{"a": [7], "b": [2]}, {"b": [2]}, {"b": [1], "a": [2]}])
    def test_a_graph_does_not_read_an_overwritten_file(self, tmp_path, new):
        path = save(tmp_path / "db", {"a": {"x": [1]}, "b": {"x": [2]}})
        read = traced(cd.SqlClientData(path))
        assert len(records(read("a"))) == 1
        save(path, {name: {"x": own} for name, own in new.items()}, allow_overwrite=True)
        with pytest.raises(tf.errors.OpError, match="open it again"):
            records(read("a"))

    @pytest.mark.parametrize("index", ["id", "none"])
    def test_a_graph_does_not_read_a_file_that_another_tool_replaced(self, tmp_path, index):
        path = database(tmp_path / "db", [("s", "a", b"1")], script=INDEXES[index])
        read = traced(cd.SqlClientData(path))
        assert records(read("a")) == [b"1"]
        os.replace(database(tmp_path / "new", [("s", "a", b"2")], script=INDEXES[index]), path)
        with pytest.raises(tf.errors.OpError, match="open it again"):
            records(read("a"))

    def test_a_url_is_copied_for_as_long_as_it_is_used(self, tmp_path):
        url = save(f"ram://{tmp_path.name}/db", {"a": {"x": [1, 2]}})
        data = cd.load_and_parse_sql_client_data(url, spec_of(tf.int32))
        assert pickle.loads(pickle.dumps(data)).arrays("a")["x"].tolist() == [1, 2]
        pooled = data.create_tf_dataset_from_all_clients()
        del data
        gc.collect()
        assert [int(example["x"]) for example in pooled] == [1, 2]
        with pytest.raises(FileNotFoundError):
            cd.SqlClientData(url + "2")


class TestOpening:
    def test_a_missing_file_is_not_created(self, tmp_path):
        with pytest.raises(FileNotFoundError, match="absent"):
            cd.SqlClientData(tmp_path / "absent", None)
        assert not os.listdir(tmp_path)

    def test_a_misspelt_split(self, tmp_path):
        with pytest.raises(cd.InputError, match=r"""'trian'.*\["it's", 'train'\]"""):
            cd.SqlClientData(database(tmp_path / "db", ROWS), "trian")

    @pytest.mark.parametrize(
        ("script", "message"),
        [
            ("DROP TABLE client_metadata", "table `client_metadata`"),
            ("ALTER TABLE examples DROP COLUMN split_name", "missing columns.*split_name"),
            ("UPDATE client_metadata SET client_id = x'61'", "stored as TEXT"),
            ("ALTER TABLE examples RENAME TO t; CREATE VIEW examples AS SELECT * FROM t", "rowid"),
        ],
    )
    def test_another_layout(self, tmp_path, script, message):
        with pytest.raises(cd.DatabaseFormatError, match=message):
            cd.SqlClientData(database(tmp_path / "db", ROWS, script=script), None)

    @pytest.mark.parametrize("damage", [lambda b: b[:-4096], lambda b: b"\xfd7zXZ" + b])
    def test_a_file_cut_short_or_of_another_kind(self, tmp_path, damage):
        path = database(tmp_path / "db", [*ROWS, ("train", "a", bytes(20_000))])
        path.write_bytes(damage(path.read_bytes()))
        with pytest.raises(cd.DatabaseFormatError, match="cannot be read"):
            cd.SqlClientData(path, None)


def test_bulk_rows_are_those_of_the_listed_clients_in_order(tmp_path):
    unlisted = "INSERT INTO examples VALUES ('train', 'unlisted', x'00')"
    path = database(
        tmp_path / "db", ROWS, [("train", "empty")], f"{USABLE['split, id']};{unlisted}"
    )
    with mock.patch.object(tff_sqlite, "_BATCH_ROWS", 5):
        batches = [
            (i.to_pylist(), r.to_pylist()) for i, r in tff_sqlite.Split(path, "train").rows()
        ]
    assert max(len(ids) for ids, _ in batches) == 5
    found = [pair for batch in batches for pair in zip(*batch, strict=True)]
    assert found == [row[1:] for row in ROWS if row[0] == "train"]
    assert tff_sqlite.Split(path, "train").client_ids() == sorted([*IDS, "empty"])
    run(path, "UPDATE examples SET serialized_example_proto = NULL")
    with pytest.raises(cd.DatabaseFormatError, match="NULL"):
        list(tff_sqlite.Split(path, "train").rows())


class TestParsing:
    def test_a_value_out_of_range_fails_when_it_is_reached(self, tmp_path):
        path = save(tmp_path / "db", {"a": {"x": [1, 300, 2]}})
        data = cd.load_and_parse_sql_client_data(path, spec_of(tf.int8))
        dataset = data.create_tf_dataset_for_client("a")
        for read in (
            lambda: list(dataset),
            lambda: list(traced(data)("a")),
            lambda: data.arrays("a"),
        ):
            with pytest.raises(tf.errors.InvalidArgumentError, match="int8 cannot hold"):
                read()
        assert [int(example["x"]) for example in dataset.ignore_errors()] == [1, 2]

    def test_features_come_in_the_order_asked_for(self, tmp_path):
        path = save(tmp_path / "db", {"a": {"a": [1], "b": [2], "c": [3]}})
        spec = {name: tf.TensorSpec([], tf.int32) for name in "ca"}
        data = cd.load_and_parse_sql_client_data(path, spec)
        for dataset in (data.create_tf_dataset_for_client("a"), traced(data)("a")):
            assert records(dataset) == [collections.OrderedDict(c=3, a=1)]

    @pytest.mark.parametrize(
        "spec",
        [
            tf.TensorSpec([]),
            {},
            {1: tf.TensorSpec([])},
            {"x": spec_of(tf.int32)},
            {"x": tf.RaggedTensorSpec([None, None])},
            spec_of(tf.bool),
            spec_of(tf.complex64),
            spec_of(tf.int32, [None, None]),
        ],
    )
    def test_a_spec_that_the_layout_cannot_hold(self, tmp_path, spec):
        with pytest.raises(cd.ElementSpecCompatibilityError, match=r"save\(path\)"):
            cd.load_and_parse_sql_client_data(tmp_path / "absent", spec)


class TestSaving:
    @pytest.mark.parametrize(
        "values",
        [
            np.float64([0.5, np.inf, np.nan, -0.0]),
            np.float16([0.1, 65504]),
            np.array([0.1, 3e38], tf.bfloat16.as_numpy_dtype),
            np.uint64([0, 2**63 - 1]),
            np.int64([[-(2**63)], [2**63 - 1]]),
            np.array([[b"a\0", b""], [b"\xff", b"b"]], object),
            np.zeros([2, 0], np.int32),
        ],
        ids=lambda values: f"{values.dtype}{values.shape}",
    )
    def test_values_come_back_bit_for_bit(self, tmp_path, values):
        source = tf.data.Dataset.from_tensor_slices({"x": values})
        path = save(tmp_path / "db", {"a": {"x": values}})
        data = cd.load_and_parse_sql_client_data(path, source.element_spec)
        assert examples(data.create_tf_dataset_for_client("a")) == examples(source)
        assert examples(traced(data)("a")) == examples(source)

    def test_a_shape_that_varies(self, tmp_path):
        source = tf.data.Dataset.range(3).map(
            lambda n: {"x": tf.fill([n, 2], n), "words": tf.fill([n], "w")}
        )
        cd.save_to_sql_client_data([7], lambda _: source, tmp_path / "db")
        data = cd.load_and_parse_sql_client_data(tmp_path / "db", source.element_spec)
        assert examples(data.create_tf_dataset_for_client("7")) == examples(source)

    @pytest.mark.parametrize(
        "later",
        [np.float64([1700000000.123]), np.float64([1e300]), np.uint64([2**63 + 5])],
        ids=str,
    )
    def test_a_value_that_would_change_is_refused_and_the_old_file_stays(self, tmp_path, later):
        path = save(tmp_path / "db", {"old": {"x": [1]}})
        clients = {"a": {"x": np.zeros_like(later)}, "b": {"x": later}}
        with pytest.raises(cd.ElementSpecCompatibilityError, match=r"'b'.*'x'.*save\(path\)"):
            save(path, clients, allow_overwrite=True)
        assert os.listdir(tmp_path) == ["db"] and cd.SqlClientData(path).client_ids == ["old"]

    @pytest.mark.parametrize(
        ("clients", "options", "error", "message"),
        [
            ({"a": {"x": [1]}, "b": {"x": [1.5]}}, {}, cd.ElementSpecCompatibilityError, "'b'"),
            ({"a": {"x": [True]}}, {}, cd.ElementSpecCompatibilityError, "bool"),
            ({"a": [1]}, {}, cd.ElementSpecCompatibilityError, "Mapping"),
            ({"a": {"x": [1]}}, {"split_names_by_client_id": {}}, ValueError, "No split defined"),
            ({}, {}, cd.InputError, "At least one"),
        ],
    )
    def test_bad_input_writes_nothing(self, tmp_path, clients, options, error, message):
        with pytest.raises(error, match=message):
            save(tmp_path / "db", clients, **options)
        assert not os.listdir(tmp_path)

    def test_the_file_is_indexed_and_has_true_sizes(self, tmp_path):
        clients = {"empty": {"x": []}, "a": {"x": [1, 2]}}
        connection = sqlite3.connect(save(tmp_path / "new" / "folder" / "db", clients))
        assert connection.execute("SELECT * FROM client_metadata").fetchall() == [
            ("empty", "default_split", 0),
            ("a", "default_split", 2),
        ]
        query = "EXPLAIN QUERY PLAN SELECT * FROM examples WHERE client_id = 'a'"
        assert "USING INDEX" in connection.execute(query).fetchone()[-1]
        connection.close()

    def test_features_keep_their_names_even_an_empty_one(self, tmp_path):
        path = save(tmp_path / "db", {"a": {"value": [1], "": [2], "a/b": [3]}})
        (record,) = cd.SqlClientData(path).arrays("a")
        written = tf.train.Example.FromString(record).features.feature
        assert {name: f.int64_list.value[0] for name, f in written.items()} == {
            "value": 1,
            "": 2,
            "a/b": 3,
        }

    def test_a_refusal_names_the_client_whose_value_would_change(self, tmp_path):
        exact, inexact = np.zeros((3, 2)), np.array([[0.1, 0]])
        clients = {"a": {"x": exact}, "b": {"x": exact[:0]}, "c": {"x": inexact}, "d": {"x": exact}}
        with pytest.raises(cd.ElementSpecCompatibilityError, match=r"Client 'c'.*0\.1"):
            save(tmp_path / "db", clients)

    def test_overwriting_the_file_being_read(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        save("db", {"a": {"x": [1]}, "b": {"x": [2]}})
        read = cd.load_and_parse_sql_client_data("db", spec_of(tf.int32)).serializable_dataset_fn
        with pytest.raises(FileExistsError, match="allow_overwrite"):
            cd.save_to_sql_client_data(["b"], read, "db")
        with pytest.raises(IsADirectoryError):
            cd.save_to_sql_client_data(["b"], read, ".", allow_overwrite=True)
        cd.save_to_sql_client_data(["b"], read, "db", allow_overwrite=True)
        data = cd.load_and_parse_sql_client_data("db", spec_of(tf.int32))
        assert data.client_ids == ["b"] and data.arrays("b")["x"].tolist() == [2]
