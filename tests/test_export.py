import collections
import csv
import gzip
import os
import shutil
import urllib.parse

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tff_clientdata as cd
from tests.contract.model import clients, examples, unstack
from tests.ingest.sources import encoded, noise, write_files
from tff_clientdata import export
from tff_clientdata.sources import bulk


def one(**arrays):
    return cd.TestClientData({"a": arrays})


def varied(client_id):
    def example(i):
        lengths = tf.range(i % 3)
        ragged = tf.RaggedTensor.from_row_lengths(tf.range(tf.reduce_sum(lengths)), lengths)
        return collections.OrderedDict(
            tokens=tf.range(i) - 1,
            pairs=tf.fill([i % 3, 2], client_id),
            halves=tf.reshape(tf.range(2 * i), [2, i]),
            ragged=ragged,
            deep=tf.RaggedTensor.from_row_lengths(ragged, [0, i % 3]),
            grid=tf.reshape(tf.range(i * (i % 3)), [i % 3, i]) > 1,
            sparse=tf.sparse.from_dense(tf.eye(tf.cast(i, tf.int32), 4)),
        )

    return tf.data.Dataset.range(tf.cast(tf.strings.length(client_id), tf.int64)).map(example)


@pytest.fixture(scope="module")
def variable():
    return cd.ConcreteClientData(["three", "", "ab"], varied)


@pytest.fixture(scope="module")
def typed():
    edges = [0, 127, 128, 255, 256, 2**14, 2**35, 2**63 - 1, -1, -(2**63)]
    return one(
        edges=np.array([edges, edges[::-1]]),
        flag=np.array([True, False]),
        half=np.array([0.1, -2], ml_dtypes.bfloat16),
        small=np.array([0.1, np.inf], np.float16),
        exact=np.array([0.5, np.nan]),
        large=np.array([2**63 - 1, 0], np.uint64),
        none=np.zeros((2, 0), np.int8),
        blob=np.array([b"\xff" * 300, b""], object),
    )


def as_lists(value):
    if isinstance(value, tf.SparseTensor):
        return {key: as_lists(getattr(value, key)) for key in ("indices", "values", "dense_shape")}
    return value.to_list() if isinstance(value, tf.RaggedTensor) else np.array(value).tolist()


def test_every_kind_of_feature_becomes_lists(tmp_path, variable):
    wanted = [
        {"client_id": client, **{key: as_lists(value) for key, value in example.items()}}
        for client in variable.client_ids
        for example in variable.create_tf_dataset_for_client(client)
    ]
    saved = variable.save(tmp_path / "store")
    assert export.to_arrow(variable).to_pylist() == wanted
    assert export.to_arrow(saved.subset(["ab"])).to_pylist() == wanted[5:]
    export.to_parquet(saved, tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == wanted


def test_types_are_natural(tmp_path, typed):
    export.to_parquet(typed, tmp_path / "a.parquet", "owner")
    table = pq.read_table(tmp_path / "a.parquet")
    assert table["owner"].to_pylist() == ["a", "a"]
    assert (table["flag"].type, table["flag"].to_pylist()) == (pa.bool_(), [True, False])
    assert table["half"].to_pylist() == [float(ml_dtypes.bfloat16(0.1)), -2]
    assert table["none"].to_pylist() == [[], []]
    nest = one(meta={"z": np.array([[1 + 2j]])})
    assert export.to_arrow(nest)["meta/z"].to_pylist() == [[{"real": 1, "imag": 2}]]


def test_an_unknown_rank_keeps_its_shape():
    spec = tf.TensorSpec(None, tf.int32)
    data = cd.ConcreteClientData(["a"], lambda _: tf.data.Dataset.from_tensors([[1], [2]]), spec)
    assert export.to_arrow(data)["value"].to_pylist() == [{"values": [1, 2], "shape": [2, 1]}]


def test_empty_clients_are_reported(caplog):
    pytest.importorskip("pandas")
    data = cd.TestClientData(clients({"b": 2, "none": 0, "a": 1}))
    frame = export.to_pandas(data)
    assert frame["client_id"].tolist() == ["b", "b", "a"] and frame["y"].tolist() == [0, 1, 2]
    assert "1 left out, such as 'none'" in caplog.text
    assert export.to_arrow(data.subset(["none"])).shape == (0, 4)


def test_clients_that_span_batches_keep_their_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "SCAN_BYTES", 1)
    monkeypatch.setattr("tff_clientdata.sources.source.SCAN_BYTES", 4000)
    arrays = clients({"a": 2, "giant": 700, "empty": 0, "b": 90, "last": 0})
    data = cd.TestClientData(arrays).save(tmp_path / "store", memory_limit=1 << 16)
    assert (
        export.to_arrow(data)["client_id"].to_pylist() == ["a"] * 2 + ["giant"] * 700 + ["b"] * 90
    )
    files = export.to_tfrecords(data, tmp_path / "out")
    assert read_back(files, data).client_sizes().tolist() == [2, 90, 0, 700, 0]


def test_parquet_comes_back_through_from_table(tmp_path, variable):
    fixed = cd.TestClientData(clients()).filter_clients(min_examples=1)
    lists = variable.select(["tokens", "pairs", "ragged"]).subset(["three", "ab"])
    for data in (fixed, lists):
        export.to_parquet(data, tmp_path / "a.parquet", overwrite=True)
        back = cd.from_table(tmp_path / "a.parquet", client_column="client_id")
        assert back.client_ids == sorted(data.client_ids)
        for client in data.client_ids:
            assert unstack(back.arrays(client)) == unstack(data.arrays(client))


def test_images_leave_as_their_files(tmp_path):
    file = encoded(noise(), "JPEG")
    data = cd.from_image_folder(write_files(tmp_path / "in", {"a/0.jpg": file}))
    (record,) = tf.data.TFRecordDataset(export.to_tfrecords(data, tmp_path / "out")["a"])
    example = tf.train.Example.FromString(record.numpy())
    assert example.features.feature["image"].bytes_list.value == [file]
    export.to_parquet(data, tmp_path / "a.parquet")
    dataset = pytest.importorskip("datasets").Dataset(pq.read_table(tmp_path / "a.parquet"))
    back = cd.from_table(dataset, client_column="client_id")
    assert unstack(back.arrays("a")) == unstack(data.arrays("a"))


def read_csv(path, opener=open):
    with opener(path, "rt", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_has_a_cell_per_value(tmp_path):
    data = one(
        x=np.array([[[0.1, -1 / 3]]]),
        n=np.array([2**63 + 5], np.uint64),
        h=np.float16([0.5]),
        ok=np.array([True]),
        text=np.array(['é,"\n'.encode()], object),
    )
    export.to_csv(data, tmp_path / "a.csv.gz")
    assert read_csv(tmp_path / "a.csv.gz", gzip.open) == [
        ["client_id", "x/0/0", "x/0/1", "n", "h", "ok", "text"],
        ["a", "0.1", repr(-1 / 3), str(2**63 + 5), "0.5", "true", 'é,"\n'],
    ]


def test_formulas_stay_text(tmp_path):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "'=1"]
    safe = ["-5", "a=b", "'tis", ""]
    data = cd.TestClientData({"=id": {"=name": np.array(risky + safe)}})
    export.to_csv(data, tmp_path / "a.csv")
    header, *rows = read_csv(tmp_path / "a.csv")
    assert header == ["client_id", "'=name"]
    assert rows == [["'=id", text] for text in ["'" + text for text in risky] + safe]
    export.to_csv(data, tmp_path / "b.csv", escape_formulas=False)
    assert read_csv(tmp_path / "b.csv")[1:] == [["=id", text] for text in risky + safe]


def test_escaped_cells_are_reported_with_the_way_to_keep_them(tmp_path, caplog):
    data = cd.from_table({"u": ["-Nx3", "b"], "text": ["@you", "-5"]}, "u")
    export.to_csv(data, tmp_path / "exact.csv", escape_formulas=False)
    export.to_csv(data.subset(["b"]), tmp_path / "plain.csv")
    assert not caplog.text
    assert cd.from_table(tmp_path / "exact.csv", "client_id").client_ids == ["-Nx3", "b"]
    export.to_csv(data, tmp_path / "escaped.csv")
    assert "Changed 2 cells, such as '-Nx3'" in caplog.text
    assert "escape_formulas=False" in caplog.text


def read_back(files, data):
    decoder = cd.protos.example_decoder(data.element_type_structure)
    return cd.FilePerUserClientData(files, tf.data.TFRecordDataset).preprocess(decoder)


def test_tfrecords_come_back_bit_for_bit(tmp_path, variable, typed):
    lists = variable.select(["tokens", "pairs", "halves", "ragged", "deep"])
    for data in (cd.TestClientData(clients()), typed, lists):
        back = read_back(export.to_tfrecords(data, tmp_path / "out", overwrite=True), data)
        assert back.client_ids == sorted(data.client_ids)
        for client in data.client_ids:
            assert examples(back.create_tf_dataset_for_client(client)) == unstack(
                data.arrays(client)
            )


def test_protobuf_reads_the_records(tmp_path, typed):
    record, _ = tf.data.TFRecordDataset(export.to_tfrecords(typed, tmp_path)["a"])
    features = tf.train.Example.FromString(record.numpy()).features.feature
    assert features["edges"].int64_list.value == typed.arrays("a")["edges"][0].tolist()
    assert features["exact"].float_list.value == [0.5]
    assert features["blob"].bytes_list.value == [b"\xff" * 300]


def test_any_id_gets_a_safe_name_of_its_own(tmp_path):
    short = [
        "",
        ".",
        "..",
        "../up",
        "/a",
        "a\\b",
        "CON",
        "ab",
        "Ab",
        "aB",
        "ab~1",
        "%41",
        "A",
        "-rf",
    ]
    short += ["é", "e\u0301", "É", "a\0", "a.", "a ", "*?:"]
    ids = [*short, "x" * 4000, "x" * 3999 + "X"]
    data = cd.TestClientData({client: {"n": [n]} for n, client in enumerate(ids)})
    files = export.to_tfrecords(data, tmp_path / "out")
    assert files == export.tfrecord_files(tmp_path / "out") and list(files) == ids
    assert os.listdir(tmp_path) == ["out"]
    names = [os.path.relpath(file, tmp_path / "out") for file in files.values()]
    assert len({name.lower() for name in names}) == len(ids)
    assert all(n.isascii() and len(n) < 143 and not set(n) & set('/\\:*?"<>| \0') for n in names)
    stems = (name.removeprefix("client-").removesuffix(".tfrecord") for name in names[: len(short)])
    assert [urllib.parse.unquote(stem.partition("~")[0]) for stem in stems] == short
    back = read_back(files, data)
    assert [back.arrays(client)["n"].item() for client in ids] == list(range(len(ids)))


@pytest.mark.parametrize(
    ("write", "values", "message"),
    [
        (export.to_tfrecords, [1700000000.123], "1700000000.123"),
        (export.to_tfrecords, [1e300], "float32 inf"),
        (export.to_tfrecords, [2**63 + 5], "uint64"),
        (export.to_tfrecords, [1j], "complex"),
        (export.to_csv, [b"\xff"], "not UTF-8"),
    ],
)
def test_a_refused_value_leaves_the_old_export(tmp_path, write, values, message):
    def snapshot():
        return {p: p.is_file() and p.read_bytes() for p in tmp_path.rglob("*")}

    write(one(x=[1]), tmp_path / "out")
    before = snapshot()
    with pytest.raises(cd.InputError, match=f"'x'.*{message}"):
        write(one(x=np.array(values)), tmp_path / "out", overwrite=True)
    assert snapshot() == before


def test_what_a_format_cannot_hold_is_refused(tmp_path, variable):
    for write, name in [
        (export.to_csv, "tokens"),
        *((export.to_tfrecords, n) for n in ("grid", "sparse")),
    ]:
        with pytest.raises(cd.InputError, match=f"'{name}'.*to_parquet"):
            write(variable.select([name]), tmp_path / "out")
    with pytest.raises(cd.InputError, match="client_column"):
        export.to_arrow(one(client_id=[1]))
    with pytest.raises(TypeError, match="ClientData"):
        export.to_arrow("a.clients")
    with pytest.raises(TypeError, match="ClientData"):
        export.to_csv(tmp_path / "out", one(x=[1]))
    with pytest.raises(cd.InputError, match=r"\.xz\. Use \.gz"):
        export.to_csv(one(x=[1]), tmp_path / "out.csv.xz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("write", [export.to_parquet, export.to_csv, export.to_tfrecords])
def test_nothing_is_replaced_unasked(tmp_path, write):
    write(one(x=[1]), tmp_path / "new/out")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(one(x=[2]), tmp_path / "new/out")
    with pytest.raises(cd.InputError, match="overwrite must be True or False"):
        write(one(x=[2]), tmp_path / "new/out", overwrite="no")
    with pytest.raises((FileExistsError, cd.InputError), match="folder"):
        write(one(x=[2]), tmp_path / "new", overwrite=True)
    assert os.listdir(tmp_path / "new") == ["out"]


@pytest.mark.parametrize(
    ("name", "unpack", "row"),
    [
        ("a.CSV.GZ", gzip.decompress, b'"a",1'),
        ("a.tsv", bytes, b'"a"\t1'),
        ("a.tsv.gz", gzip.decompress, b'"a"\t1'),
    ],
)
def test_a_csv_file_is_what_its_suffix_says(tmp_path, name, unpack, row):
    export.to_csv(one(x=[1]), tmp_path / name)
    assert unpack((tmp_path / name).read_bytes()).splitlines()[1] == row


def test_a_kill_around_any_rename_leaves_a_whole_export_and_the_next_clears_up(
    tmp_path, monkeypatch
):
    old, new = (
        cd.TestClientData({i: {"x": [n]} for i in ids}) for n, ids in [(1, "ab"), (2, "bc")]
    )
    live, left, rename = tmp_path / "live", [], os.replace

    def copy_what_a_kill_would_leave():
        left.append(shutil.copytree(live, tmp_path / str(len(left))))

    def watched(*paths):
        copy_what_a_kill_would_leave()
        rename(*paths)
        copy_what_a_kill_would_leave()

    export.to_tfrecords(old, live / "out")
    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", watched)
        patch.setattr(os, "replace", watched)
        export.to_tfrecords(new, live / "out", overwrite=True)
    assert not all((folder / "out").exists() for folder in left)
    found = []
    for folder in left:
        unread = shutil.copytree(folder, f"{folder}-unread")
        with pytest.raises(FileExistsError, match="holds an export"):
            export.to_tfrecords(old, f"{unread}/out")
        back = read_back(export.tfrecord_files(folder / "out"), old)
        found.append({i: back.arrays(i)["x"].item() for i in back.client_ids})
        export.to_tfrecords(old, folder / "out", overwrite=True)
        assert os.listdir(folder) == ["out"]
    assert found == [{"a": 1, "b": 1}] + [{"b": 2, "c": 2}] * 3


def test_two_exports_to_one_path_do_not_mix(tmp_path, monkeypatch):
    def batches(*arguments):
        monkeypatch.undo()
        with pytest.raises(cd.StoreError, match="Another writer"):
            export.to_csv(one(x=[2]), tmp_path / "out")
        return bulk.batches(*arguments)

    monkeypatch.setattr(bulk, "batches", batches)
    export.to_csv(one(x=[1]), tmp_path / "out")
    assert (tmp_path / "out").read_text().endswith(",1\n") and os.listdir(tmp_path) == ["out"]


def test_a_users_file_in_an_export_is_kept(tmp_path):
    export.to_tfrecords(one(x=[1]), tmp_path / "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        export.to_tfrecords(one(x=[1]), tmp_path / "out", overwrite=True)
