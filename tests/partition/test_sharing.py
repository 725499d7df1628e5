"""Source rows, fingerprints, origins, and partitions in files."""

import json

import numpy as np
import PIL.Image
import pytest

import tff_clientdata as cd

P = cd.partition
ROWS = np.arange(300)
TABLE = {"row": ROWS, "y": ROWS % 3, "x": np.sin(ROWS), "text": [f"é{n % 7}" for n in ROWS]}


@pytest.fixture(scope="module")
def data():
    return cd.from_table(TABLE, partitioner=P.Dirichlet(12, by="y", alpha=0.5))


def assert_knows_its_rows(data):
    rows = data.source_rows()
    assert list(rows) == data.client_ids
    for client_id, own in rows.items():
        assert own.dtype == np.int64 and own.tolist() == data.arrays(client_id)["row"].tolist()


@pytest.mark.parametrize(
    "partitioner",
    [
        P.IID(300),
        P.Sizes([5, 100], drop_remainder=True),
        P.Indices({"b": [299, 0, 7], "10": [], "9": [256, 3]}),
        P.Grouped("text", 2),
    ],
)
def test_a_partitioner_records_each_examples_row(partitioner):
    assert_knows_its_rows(cd.from_table(TABLE, partitioner=partitioner, memory_limit=1 << 16))


VIEWS = {
    "subset": lambda d: d.subset(d.client_ids[::-2]),
    "both splits": lambda d: d.split_clients(0.5)[1].split_examples(0.3)[1],
    "filter and sort": lambda d: d.filter_examples(lambda b: b["x"] > 0).sort_examples("x"),
    "concatenate": lambda d: cd.concatenate(d.split_clients(0.5)[::-1]),
    "merged parts": lambda d: cd.concatenate(d.split_examples(0.5)[::-1], merge=True),
    "merged clients": lambda d: d.merge_clients({i: int(i) % 2 for i in d.client_ids}),
    "repartition": lambda d: d.split_examples(0.5)[0].repartition(P.IID(4)),
}


@pytest.mark.parametrize("name", VIEWS)
def test_rows_follow_a_view_and_rebuild_it_from_a_file(data, name, tmp_path):
    view = VIEWS[name](data)
    assert_knows_its_rows(view)
    assert_knows_its_rows(cd.load(view.save(tmp_path / "saved").path))
    cd.verify(tmp_path / "saved")
    cd.export.to_partition(view, tmp_path / "p.json")
    rebuilt = cd.from_table(TABLE, partitioner=P.Published(tmp_path / "p.json"))
    assert rebuilt.client_ids == view.client_ids and rebuilt.fingerprint() == view.fingerprint()
    assert_knows_its_rows(rebuilt)


def test_rows_are_refused_where_they_would_be_untrue(data, tmp_path):
    other = cd.from_table(TABLE, partitioner=P.IID(2))
    remade = data.map_clients(lambda client: {"row": client["row"][::-1]})
    for unknown in (cd.from_table(TABLE, "text"), remade, cd.concatenate([data, other])):
        with pytest.raises(cd.InputError, match="source rows"):
            unknown.source_rows()
    changed = data.with_features(lambda batch: {"x": -batch["x"]})
    assert_knows_its_rows(changed)
    for view in (changed, cd.skew.label_noise(data, "y", 0.5)):
        with pytest.raises(cd.InputError, match="from before it"):
            cd.export.to_partition(view, tmp_path / "p.json")


def test_data_that_were_not_partitioned_count_their_pooled_examples(tmp_path):
    natural = cd.from_table(TABLE, "text").with_features(lambda batch: {"x": -batch["x"]})
    dealt = natural.repartition(P.IID(3))
    pooled = natural.pooled_arrays()["row"]
    assert pooled[dealt.source_rows()["1"]].tolist() == dealt.arrays("1")["row"].tolist()
    cd.export.to_partition(dealt, tmp_path / "p.json")
    rebuilt = natural.repartition(P.Published(tmp_path / "p.json"))
    assert rebuilt.fingerprint() == dealt.fingerprint()


def test_a_damaged_file_of_rows_is_refused(data, tmp_path):
    data.save(tmp_path / "s")
    [file] = (tmp_path / "s").glob("source_rows-*")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.chmod(0o644)
    file.write_bytes(content)
    with pytest.raises(cd.StoreError, match="source_rows"):
        cd.load(tmp_path / "s").source_rows()


def test_a_file_is_checked_against_the_table(data, tmp_path):
    cd.export.to_partition(data, file := tmp_path / "p.json")
    with pytest.raises(FileExistsError):
        cd.export.to_partition(data, file)
    shuffled = {name: np.roll(column, 1) for name, column in TABLE.items()}
    for table, cause in [(shuffled, "another order"), (TABLE | {"z": ROWS}, "same columns=")]:
        with pytest.raises(cd.InputError, match=cause):
            cd.from_table(table, partitioner=P.Published(file), path=tmp_path / "s")
    assert not (tmp_path / "s").exists()
    body = json.loads(file.read_text())
    assert body["steps"] == data.origin["steps"] and file.stat().st_size < 2000
    file.write_text(json.dumps(body["clients"]), encoding="utf-8-sig")
    assert cd.from_table(shuffled, partitioner=P.Published(file)).client_ids == data.client_ids


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": [1, 2', "cut short"),
        ('{"a": [1], "a": [2]}', "more than once"),
        ('{"a": [1.5]}', "list of integers"),
        ('{"a": [[1], 2]}', "does not list"),
        ("[[0], [1]]", "does not list"),
        ('{"format": "tff_clientdata partition", "version": 1, "clients": {"a": [0]}}', "lost"),
        ('{"format": "tff_clientdata partition", "version": 2, "fingerprint": ""}', "upgrade"),
    ],
)
def test_a_bad_file_is_refused(content, message, tmp_path):
    (tmp_path / "p.json").write_text(content)
    with pytest.raises(cd.InputError, match=message):
        P.Published(tmp_path / "p.json")


def fingerprint(**columns):
    return cd.from_table({"id": ["a", "a", "b"]} | columns, "id").fingerprint()


def test_equal_data_have_one_fingerprint_however_they_were_made(data, tmp_path):
    in_memory = cd.TestClientData(
        {i: dict(reversed(data.arrays(i).items())) for i in data.client_ids}
    )
    halves = [data.subset(data.client_ids[:5]), data.subset(data.client_ids[5:])]
    made = [
        in_memory,
        cd.concatenate(halves),
        data.save(tmp_path / "s", memory_limit=1 << 16),
        data.with_attributes({"site": range(12)}),
        data.preprocess(lambda dataset: dataset.batch(7).unbatch()),
    ]
    assert {own.fingerprint() for own in made} == {data.fingerprint()}
    assert fingerprint(x=np.array([0.0, np.nan, 1])) == fingerprint(x=-np.array([0, np.nan, -1]))
    pixels = np.random.default_rng(0).integers(256, size=(3, 4, 5, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        PIL.Image.fromarray(image).save(tmp_path / f"{number}.png")
    files = {"id": ["a", "a", "b"], "x": [str(tmp_path / f"{n}.png") for n in range(3)]}
    assert cd.from_table(files, "id", dtypes={"x": "image"}).fingerprint() == fingerprint(x=pixels)
    lists = cd.from_table({"id": ["a", "a", "b", "c"], "x": [[1, 2], [3, 4], [5, 6], [7]]}, "id")
    assert lists.subset(["a", "b"]).fingerprint() == fingerprint(x=np.arange(1, 7).reshape(3, 2))


def test_any_difference_changes_the_fingerprint():
    x = np.array([1, 2, 3])
    found = [
        fingerprint(x=x),
        fingerprint(y=x),
        fingerprint(x=x.astype(np.uint64)),
        fingerprint(x=x[:, None]),
        fingerprint(x=x[[1, 0, 2]]),
        fingerprint(x=x, id=["a", "b", "b"]),
        fingerprint(x=x, id=["a", "a", "c"]),
        fingerprint(x=[[1], [2, 3], []]),
        fingerprint(x=[[1, 2], [3], []]),
        fingerprint(x=[[[1], [2, 3]], [[4]], [[5]]]),
        fingerprint(x=[[[1, 2], [3]], [[4]], [[5]]]),
        fingerprint(x=["ab", "c", ""]),
        fingerprint(x=["a", "bc", ""]),
        cd.from_table({"id": ["a", "a", "b"], "x": x}, "id").subset(["b", "a"]).fingerprint(),
    ]
    assert len(set(found)) == len(found)


def test_a_published_fingerprint_stays_valid():
    """Papers cite these, so no release, platform or version of NumPy may change one."""
    found = fingerprint(
        n=[1, 2, 3], x=[0.5, np.nan, -1.0], text=["é", "", "b"], ids=[[1], [], [2, 3]]
    )
    assert found == "a9cf1432a07a1e81b6589409b63e44bf96e8a85da2b7f81bf6726d78060e9215"


def test_the_origin_has_every_step_from_the_importer_on(tmp_path):
    (tmp_path / "t.csv").write_text("id;x\na;1\na;2\nb;3\nb;4\n")
    data = cd.from_table(tmp_path / "t.csv", "id", delimiter=";", dtypes={"x": np.float32})
    [first] = data.origin["steps"]
    assert first == {
        "step": "source",
        "source": "table",
        "input": ["t.csv"],
        "client_column": "id",
        "delimiter": ";",
        "dtypes": {"x": "float32"},
    }
    made = cd.skew.feature_noise(data.repartition(P.IID(2, seed=3)), "x", 0.1, seed=4)
    steps = made.split_examples(0.5, seed=5)[0].save(tmp_path / "s").origin["steps"]
    assert [step["step"] for step in steps[1:]] == [
        "repartition",
        "feature_noise",
        "split_examples",
    ]
    assert [steps[1]["partitioner"]["seed"], steps[2]["seed"], steps[3]["seed"]] == [3, 4, 5]
    assert steps[0] == first and cd.TestClientData({"a": [1]}).origin["steps"]


def test_rows_go_with_a_store_to_a_url(data, tmp_path):
    data.with_attributes({"n": range(12)}).save(url := f"memory://{tmp_path.name}/store")
    assert_knows_its_rows(cd.load(url).subset(["03"]))


def test_a_rebuilt_test_set_numbers_its_classes_as_the_training_set_did(tmp_path):
    reading, table = {"dtypes": {"y": "category"}}, {"y": ["fox", "dog"]}
    train = cd.from_table({"y": ["cat", "dog", "fox"]}, partitioner=P.IID(2), **reading)
    test = cd.from_table(table, partitioner=P.Like(train, "y"), **reading)
    cd.export.to_partition(test, tmp_path / "p.json")
    rebuilt = cd.from_table(table, partitioner=P.Published(tmp_path / "p.json"), **reading)
    assert rebuilt.class_names == train.class_names and sorted(rebuilt.pooled_arrays()["y"]) == [
        1,
        2,
    ]
    with pytest.raises(cd.InputError, match="same columns="):
        cd.from_table({"z": [1, 2]}, partitioner=P.Published(tmp_path / "p.json"))


def test_the_source_rows_of_millions_of_rows():
    rows = np.arange(2_500_000, dtype=np.int32)
    data = cd.from_table(
        {"row": rows}, partitioner=cd.partition.Sizes([900_000, 7, 1_200_000], drop_remainder=True)
    )
    found = np.concatenate(list(data.source_rows().values()))
    np.testing.assert_array_equal(found, data.pooled_arrays()["row"])
